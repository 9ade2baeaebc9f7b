package workload;

import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.executor.TaskMetrics;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.types.DataTypes;

/**
 * The application "Revenue", with two executor processes. For each line of input it runs a join in which nearly
 * all rows have one key, with a slow function after it, and prints "done". For each stage it prints Spark's own figures:
 * "stage ID RUN_MILLISECONDS TASKS MEDIAN LONGEST SLOWEST_PARTITION CALL_SITE".
 */
public final class SkewedJoin {
    private SkewedJoin() {}

    public static void main(String[] arguments) {
        Work.orExit(SkewedJoin::run);
        System.exit(0);
    }

    private static void run() throws Exception {
        SparkSession session = SparkSession.builder()
                .appName("Revenue")
                .master("local-cluster[2,1,1024]")
                .config("spark.driver.host", "127.0.0.1")
                .config("spark.driver.bindAddress", "127.0.0.1")
                .config("spark.ui.enabled", "false")
                .config("spark.executor.extraClassPath", System.getProperty("java.class.path").split(":")[0])
                .config("spark.shuffle.readHostLocalDisk", "false")
                .config("spark.shuffle.spill.numElementsForceSpillThreshold", "50000")
                .config("spark.sql.autoBroadcastJoinThreshold", "-1")
                .config("spark.sql.shuffle.partitions", "8")
                .config("spark.sql.adaptive.coalescePartitions.enabled", "false")
                .getOrCreate();
        session.sparkContext().setLogLevel("ERROR");
        session.udf().register("score", new Score(), DataTypes.LongType);
        session.range(0, 400_000, 1, 4).selectExpr("IF(id % 20 > 0, 0, id % 9973) k", "id v", "sha2(string(id), 256) h")
                .createOrReplaceTempView("facts");
        session.range(0, 10_000, 1, 2).selectExpr("id k", "id % 50 g").createOrReplaceTempView("groups");
        query(session, 0);
        session.sparkContext().addSparkListener(new Figures());
        System.out.println("application " + session.sparkContext().applicationId());
        System.out.println("ready");
        while (System.in.read() >= 0) {
            session.sparkContext().setJobDescription("SELECT revenue WHERE owner = 'Ann'");
            query(session, 1);
            session.sparkContext().listenerBus().waitUntilEmpty();
            System.out.println("done");
        }
        session.stop();
    }

    private static void query(SparkSession session, int isSlow) {
        session.sql("SELECT g, sum(score(v + g + " + isSlow + "000000)), max(length(h)) FROM facts JOIN groups USING (k) GROUP BY g")
                .collectAsList();
    }

    /** From a million on it takes 10 microseconds on any machine, and so the common key at least 3.8 s. */
    static final class Score implements UDF1<Long, Long> {
        private static final long serialVersionUID = 1;

        // Spark reads this clock on both sides of a task's start, and no stack tells on which side the thread then
        // waits for a CPU.
        static {
            ManagementFactory.getThreadMXBean().setThreadCpuTimeEnabled(false);
        }

        @Override
        public Long call(Long value) {
            long score = Work.callMix(1);
            for (long end = System.nanoTime() + 10_000; value >= 1_000_000 && System.nanoTime() < end; ) {
                score = Work.callMix(1_000);
            }
            return score & 1023;
        }
    }

    private static final class Figures extends SparkListener {
        /** Each task's milliseconds in its thread, and its partition. */
        private final Map<Integer, List<long[]>> tasks = new ConcurrentHashMap<>();

        @Override
        public void onTaskEnd(SparkListenerTaskEnd task) {
            TaskMetrics metrics = task.taskMetrics();
            long time = metrics.executorDeserializeTime() + metrics.executorRunTime() + metrics.resultSerializationTime();
            tasks.computeIfAbsent(task.stageId(), it -> new ArrayList<>()).add(new long[] {time, task.taskInfo().partitionId()});
        }

        @Override
        public void onStageCompleted(SparkListenerStageCompleted event) {
            StageInfo stage = event.stageInfo();
            List<long[]> own = tasks.get(stage.stageId());
            Collections.sort(own, (one, other) -> Long.compare(one[0], other[0]));
            long[] longest = own.get(own.size() - 1);
            System.out.printf("stage %d %d %d %d %d %d %s%n", stage.stageId(), stage.taskMetrics().executorRunTime(),
                    own.size(), own.get((own.size() - 1) / 2)[0], longest[0], longest[1], stage.name());
        }
    }
}
