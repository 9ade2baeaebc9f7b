package workload;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;

/** Functions that compute, and the CPU time that each subtask of them has measured. */
final class Costs {
    /** Records below this come at full speed and cost little, so that the chain gets compiled. */
    static final long WARM_UP = 100_000;

    private static final Map<String, LongAdder> USED = new ConcurrentHashMap<>();

    private static final Map<String, LongSupplier> WATCHED = new ConcurrentHashMap<>();

    static volatile boolean isMeasuring;

    private Costs() {}

    static boolean areWarm() {
        return USED.values().stream().allMatch(used -> used.sum() > 0);
    }

    static void reset() {
        USED.values().forEach(LongAdder::reset);
        WATCHED.replaceAll((name, counter) -> {
            long start = counter.getAsLong();
            return () -> counter.getAsLong() - start;
        });
        isMeasuring = true;
    }

    /** Has the report say what a counter of nanoseconds gained. */
    static void watch(String name, LongSupplier counter) {
        WATCHED.put(name, counter);
    }

    /** Prints lines such as "Profile/0 1500000", for subtask 0 of the function `Profile`. */
    static void report() {
        USED.forEach((name, used) -> Work.report(name, used.sum()));
        WATCHED.forEach((name, gain) -> Work.report(name, gain.getAsLong()));
    }

    abstract static class Measured extends RichMapFunction<Long, Long> {
        private static final long serialVersionUID = 1;

        /** The CPU time of one part of a record's cost, in nanoseconds. */
        private static final long PART = 25_000;

        private transient LongAdder used;

        /** The rounds that take that long. One copy of the loop may be compiled a quarter slower than another. */
        private long pace = 25_000;

        @Override
        public void open(OpenContext context) {
            int subtask = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
            used = USED.computeIfAbsent(getClass().getSimpleName() + "/" + subtask, name -> new LongAdder());
        }

        final Long compute(Long record, long parts, boolean loopIsCalled) {
            boolean warm = record >= WARM_UP;
            long rounds = parts * (warm ? pace : 25);
            long start = Work.cpuTime();
            Work.sink = loopIsCalled ? Work.callMix(rounds) : Work.mix(record, rounds);
            long time = warm ? Work.cpuTime() - start : 0;
            used.add(time);
            pace += warm ? Long.signum(parts * PART - time) * pace / 256 : 0;
            return record;
        }
    }

    /** Costs nothing, and shows when the warm-up is over. */
    static final class Free extends Measured {
        private static final long serialVersionUID = 1;

        @Override
        public Long map(Long record) {
            return compute(record, 0, true);
        }
    }

    static final class Profile extends Measured {
        private static final long serialVersionUID = 1;

        @Override
        public Long map(Long record) {
            return compute(record, 1, false);
        }
    }

    static final class History extends Measured {
        private static final long serialVersionUID = 1;

        @Override
        public Long map(Long record) {
            return compute(record, 3, false);
        }
    }

    static final class Left extends Measured {
        private static final long serialVersionUID = 1;

        @Override
        public Long map(Long record) {
            return compute(record, 1, true);
        }
    }

    static final class Right extends Measured {
        private static final long serialVersionUID = 1;

        @Override
        public Long map(Long record) {
            return compute(record, 3, true);
        }
    }

    /** One class for two operators. Only the method below `map` shows which of them runs. */
    static final class Twin extends Measured {
        private static final long serialVersionUID = 1;

        private final boolean isFirst;

        Twin(boolean isFirst) {
            this.isFirst = isFirst;
        }

        @Override
        public Long map(Long record) {
            return isFirst ? first(record) : second(record);
        }

        private Long first(Long record) {
            return compute(record, 1, true);
        }

        private Long second(Long record) {
            return compute(record, 3, true);
        }
    }
}
