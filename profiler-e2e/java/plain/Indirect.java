package workload;

import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.LongSupplier;

/** Reaches its work through something other than a plain call. */
final class Indirect {
    private Indirect() {}

    static long throughLambda(long nanoseconds) {
        LongSupplier lambda = () -> target(nanoseconds);
        return lambda.getAsLong();
    }

    /** Up to JDK 17, the first reflective calls go through the VM's own C++. */
    static long throughReflection(long nanoseconds) {
        try {
            return (Long) Indirect.class.getDeclaredMethod("target", long.class).invoke(null, nanoseconds);
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    static long throughNativeCode(long nanoseconds) {
        return burnInC(nanoseconds);
    }

    /** Needs JDK 21. A virtual thread has no CPU clock, so this gives the time that passed. */
    static long onVirtualThread(long nanoseconds) {
        long start = System.nanoTime();
        Work.orExit(() -> {
            Object executor = Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
            ((ExecutorService) executor).submit(() -> yieldUntil(start + nanoseconds)).get();
        });
        return System.nanoTime() - start;
    }

    private static void yieldUntil(long deadline) {
        while (System.nanoTime() < deadline) {
            Work.sink = Work.mix(Work.sink, 5_000_000);
            Thread.yield();
        }
    }

    static long target(long nanoseconds) {
        return Work.burn(nanoseconds);
    }

    private static native long burnInC(long nanoseconds);
}
