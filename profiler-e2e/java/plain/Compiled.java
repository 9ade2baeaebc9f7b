package workload;

import java.util.function.LongUnaryOperator;

/** Hot code whose two halves cost 1:3, and are inlined into `round`. */
final class Compiled implements LongUnaryOperator {
    private long inOnePart;
    private long inThreeParts;

    Compiled() {
        for (int i = 0; i < 50_000; i++) {
            round(50);
        }
    }

    @Override
    public long applyAsLong(long nanoseconds) {
        inOnePart = inThreeParts = 0;
        while (inOnePart + inThreeParts < nanoseconds) {
            round(100_000);
        }
        Work.report("onePart", inOnePart);
        Work.report("threeParts", inThreeParts);
        return inOnePart + inThreeParts;
    }

    private void round(long size) {
        long start = Work.cpuTime();
        Work.sink = onePart(size);
        long middle = Work.cpuTime();
        Work.sink = threeParts(size);
        inOnePart += middle - start;
        inThreeParts += Work.cpuTime() - middle;
    }

    private static long onePart(long size) {
        return inlined(size);
    }

    private static long threeParts(long size) {
        return inlined(3 * size);
    }

    private static long inlined(long size) {
        return Work.callMix(size);
    }
}
