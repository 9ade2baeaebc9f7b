package workload;

import java.lang.management.ManagementFactory;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.locks.ReentrantLock;

/** Two threads wait for each other's monitors, and two for a monitor and a lock. Others wait for no lock at all. */
public final class Deadlocked {
    private static final class Account {}

    private static final class Ledger {}

    private static final CountDownLatch ALL_HOLD = new CountDownLatch(4);

    private Deadlocked() {}

    private static void take(Object lock, Work.Body then) throws Exception {
        if (lock instanceof ReentrantLock) {
            ((ReentrantLock) lock).lock();
            then.run();
        }
        synchronized (lock) {
            then.run();
        }
    }

    private static void takeBoth(String name, Object first, Object second) {
        Work.start(name, () -> take(first, () -> {
            ALL_HOLD.countDown();
            ALL_HOLD.await();
            take(second, () -> {});
        }));
    }

    public static void main(String[] arguments) throws Exception {
        Object account = new Account(), ledger = new Ledger(), other = new Account(), lock = new ReentrantLock();
        takeBoth("debit", account, ledger);
        takeBoth("credit", ledger, account);
        takeBoth("monitor first", other, lock);
        takeBoth("lock first", lock, other);
        Work.start("future", () -> new CompletableFuture<>().get());
        Executors.newSingleThreadExecutor(task -> new Thread(task, "executor")).submit(() -> {}).get();
        CountDownLatch ran = new CountDownLatch(1);
        new ForkJoinPool(1).execute(ran::countDown);
        ran.await();
        long[] stuck = null;
        while (stuck == null || stuck.length < 4) {
            stuck = ManagementFactory.getThreadMXBean().findDeadlockedThreads();
        }
        Work.awaitGo();
    }
}
