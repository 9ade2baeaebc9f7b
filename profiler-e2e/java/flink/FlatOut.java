package workload;

import java.util.concurrent.atomic.LongAdder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Sums by key as fast as two CPUs allow, with Flink's own serializers, shuffle and state. It prints
 * "progress RECORDS NANOSECONDS" every few milliseconds.
 */
final class FlatOut {
    private static final LongAdder RECORDS = new LongAdder();
    private static final String[] FOLDERS = {"/", "/shop/shoes/", "/shop/shoes/running/", "/shop/shoes/running/on-sale/"};

    private FlatOut() {}

    /** The records differ in size if it `isUneven`. Otherwise the job allocates in a strict rhythm. */
    static void add(StreamExecutionEnvironment environment, boolean isUneven) {
        FlinkJob.discard(
                FlinkJob.source(environment, "Visits")
                        .map(visit -> Tuple2.of((isUneven ? folder(visit) : "page-") + visit % 1000, visit))
                        .returns(Types.<Tuple2<String, Long>>TUPLE(Types.STRING, Types.LONG)).name("Parse visits")
                        .keyBy(visit -> visit.f0)
                        .reduce(FlatOut::sum).name("Sum by page"),
                "Totals");
    }

    private static String folder(long visit) {
        long scattered = visit * 0x9e3779b97f4a7c15L;
        return FOLDERS[(int) ((scattered ^ scattered >>> 32) * 0x9e3779b97f4a7c15L >>> 62)];
    }

    private static Tuple2<String, Long> sum(Tuple2<String, Long> sum, Tuple2<String, Long> visit) {
        RECORDS.increment();
        if (visit.f1 % 8191 == 0) {
            System.out.println("progress " + RECORDS.sum() + " " + System.nanoTime());
        }
        return Tuple2.of(sum.f0, sum.f1 + visit.f1);
    }
}
