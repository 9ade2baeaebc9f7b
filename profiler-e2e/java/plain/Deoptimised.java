package workload;

import java.util.function.LongSupplier;
import java.util.function.LongUnaryOperator;

/**
 * Works below compiled frames that have been deoptimised. `descend` is compiled while `Rate` has
 * no subclass, and one is loaded while eleven calls of it are on the stack.
 */
final class Deoptimised implements LongUnaryOperator {
    static class Rate {
        long apply(long value) {
            return value;
        }
    }

    static final class Discount extends Rate {
        @Override
        long apply(long value) {
            return value - 1;
        }
    }

    private final Rate rate = new Rate();

    /** With three kinds of bottom, the call stays a call, and a fourth kind is no surprise. */
    Deoptimised() {
        LongSupplier[] bottoms = {() -> 1, () -> 2, () -> 3};
        for (int i = 0; i < 3_000_000; i++) {
            Work.sink = descend(10, bottoms[i % bottoms.length]);
        }
    }

    @Override
    public long applyAsLong(long nanoseconds) {
        return descend(10, () -> invalidateAndBurn(nanoseconds));
    }

    private long descend(int depth, LongSupplier bottom) {
        return rate.apply(depth == 0 ? bottom.getAsLong() : descend(depth - 1, bottom));
    }

    private static long invalidateAndBurn(long nanoseconds) {
        Work.orExit(() -> Class.forName("workload.Deoptimised$Discount"));
        return Work.burn(nanoseconds);
    }
}
