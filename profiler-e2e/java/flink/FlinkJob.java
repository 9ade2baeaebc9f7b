package workload;

import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** The job "Order analytics", made of the independent pipelines that the arguments name. */
public final class FlinkJob {
    static final String NAME = "Order analytics";

    private FlinkJob() {}

    public static void main(String[] pipelines) {
        Work.orExit(() -> Cluster.run(NAME, environment -> add(environment, pipelines)));
    }

    static void add(StreamExecutionEnvironment environment, String[] pipelines) {
        for (String pipeline : pipelines) {
            switch (pipeline) {
                case "hot":
                    hot(environment);
                    break;
                case "slow":
                    slow(environment);
                    break;
                case "socket":
                    socket(environment);
                    break;
                case "ambiguous":
                    ambiguous(environment);
                    break;
                case "flat-out":
                    FlatOut.add(environment, false);
                    break;
                case "flat-out-uneven":
                    FlatOut.add(environment, true);
                    break;
                case "markup":
                    Work.start("<img src=x onerror=alert(1)>", FlinkJob::potter);
                    break;
                case "hard":
                    Work.orExit(() -> HardCases.add(environment));
                    break;
                default:
                    throw new IllegalArgumentException("there is no pipeline " + pipeline);
            }
        }
    }

    /** Two chained operators that cost 1:3, and after them a vertex that gets no input. */
    private static void hot(StreamExecutionEnvironment environment) {
        DataStream<Long> suspicious = source(environment, "Orders")
                .map(new Waits.Pace(30)).name("Pace orders")
                .rebalance()
                .map(new Costs.Profile()).name("Enrich with customer profile").setParallelism(2)
                .map(new Costs.History()).name("Enrich with customer history").setParallelism(2)
                .filter(order -> order < 0).name("Keep suspicious").setParallelism(2);
        discard(suspicious.rebalance().map(order -> order).name("Audit"), "Alerts");
    }

    /** A sleeping operator that holds back those before it. Large records fill the buffers soon. */
    private static void slow(StreamExecutionEnvironment environment) {
        DataStream<String> stored = source(environment, "Clicks")
                .rebalance()
                .map(click -> Work.repeat("x", 2000)).name("Decode clicks")
                .rebalance()
                .map(new Waits.SlowStore()).name("Store clicks");
        discard(stored, "Receipts");
    }

    private static void socket(StreamExecutionEnvironment environment) {
        discard(source(environment, "Products").map(new Waits.FetchPrice()).name("Fetch prices"), "Prices");
    }

    /** Chains in which a frame's depth, or its class, does not tell the operator. */
    private static void ambiguous(StreamExecutionEnvironment environment) {
        DataStream<Long> refunds = source(environment, "Refunds").map(new Waits.Pace(6)).name("Pace refunds");
        DataStream<Long> routed = refunds.rebalance().map(refund -> refund).name("Route");
        discard(routed.map(new Costs.Left()).name("Left branch"), "Left end");
        discard(routed.map(new Costs.Right()).name("Right branch"), "Right end");
        DataStream<Long> checked = refunds.rebalance()
                .map(new Costs.Twin(true)).name("First twin")
                .map(new Costs.Twin(false)).name("Second twin");
        discard(checked, "Checked");
    }

    /** No pipeline: a little work for a thread beside the job. */
    private static void potter() throws InterruptedException {
        while (true) {
            Work.burn(2 * Work.MILLISECOND);
            Thread.sleep(100);
        }
    }

    static DataStream<Long> source(StreamExecutionEnvironment environment, String name) {
        return environment.fromSequence(0, Long.MAX_VALUE - 1).name(name);
    }

    static <T> void discard(DataStream<T> stream, String name) {
        stream.sinkTo(new DiscardingSink<>()).name(name);
    }
}
