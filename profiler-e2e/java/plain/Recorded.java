package workload;

/** Computes, allocates and waits for a monitor for a second, in a thread that runs a lambda. */
public final class Recorded {
    private static final Object LOCK = new Object();
    private static volatile Object kept;

    private static void work() {
        long end = System.nanoTime() + 1_000_000_000L;
        while (System.nanoTime() < end) {
            long[] numbers = new long[20_000];
            for (int i = 1; i < numbers.length; i++) {
                numbers[i] = (numbers[i - 1] * 31 + i) % 1009;
            }
            kept = numbers;
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        Thread worker = new Thread(() -> {
            synchronized (LOCK) {
                work();
            }
        }, "the recorded worker");
        synchronized (LOCK) {
            worker.start();
            while (worker.getState() != Thread.State.BLOCKED) {
                Thread.sleep(1);
            }
            Thread.sleep(100);
        }
        worker.join();
    }
}
