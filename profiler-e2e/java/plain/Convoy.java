package workload;

import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** The convoy of src/contention.rs, on a "monitor" or a "lock". */
public final class Convoy {
    private static final long UNIT = 6 * Work.MILLISECOND;

    private static final class Cache {}

    private static final Cache CACHE = new Cache();
    private static final ReentrantLock LOCK = new ReentrantLock();
    private static final long[] WAITED = new long[2];
    private static final List<Long> WAITS = new ArrayList<>();
    private static boolean isMonitor;
    private static int section;
    private static volatile boolean isOver;

    private Convoy() {}

    private static void locked(Runnable body) {
        if (isMonitor) {
            synchronized (CACHE) {
                body.run();
            }
            return;
        }
        LOCK.lock();
        body.run();
        LOCK.unlock();
    }

    private static void longSection() {
        section = 0;
        for (long start = System.nanoTime(); System.nanoTime() - start < 3 * UNIT; ) {
            Work.sink = Work.mix(Work.sink, 1000);
        }
    }

    private static void shortSection() {
        section = 1;
        LockSupport.parkNanos(UNIT);
    }

    private static void hold() {
        for (int round = 0; round < 300; round++) {
            locked(round % 2 == 0 ? Convoy::longSection : Convoy::shortSection);
            LockSupport.parkNanos(UNIT / 4);
        }
        isOver = true;
    }

    private static void queue() throws Exception {
        while (!isOver) {
            long start = System.nanoTime();
            locked(() -> {
                long waited = System.nanoTime() - start;
                if (waited > 100_000) {
                    WAITED[section] += waited;
                    WAITS.add(waited);
                }
            });
            LockSupport.parkNanos(UNIT / 8);
        }
        for (String line : Files.readAllLines(Paths.get("/proc/thread-self/status"))) {
            if (line.startsWith("voluntary")) {
                Work.report("switches", Long.parseLong(line.split("\t")[1]));
            }
        }
    }

    private static void takeNaps() throws Exception {
        List<Long> naps = new ArrayList<>();
        for (int index = 0; index < 500; index++) {
            long start = System.nanoTime();
            Thread.sleep(index % 40 == 0 ? 30 : 1);
            naps.add(System.nanoTime() - start);
        }
        Work.report("naps", naps.size());
        reportP99("naps_p99", naps);
    }

    private static void reportP99(String name, List<Long> all) {
        Collections.sort(all);
        Work.report(name, all.get(all.size() * 99 / 100));
    }

    public static void main(String[] arguments) throws Exception {
        isMonitor = arguments[0].equals("monitor");
        Work.awaitGo();
        List<Thread> threads = new ArrayList<>();
        for (int index = 0; index <= 4; index++) {
            threads.add(index == 0 ? Work.start("holder", Convoy::hold) : Work.start("waiter", Convoy::queue));
        }
        for (Thread thread : threads) {
            thread.join();
        }
        Work.start("napper", Convoy::takeNaps).join();
        Work.report("waited", WAITED[0] + WAITED[1]);
        Work.report("waited_long", WAITED[0]);
        Work.report("waited_short", WAITED[1]);
        reportP99("p99", WAITS);
    }
}
