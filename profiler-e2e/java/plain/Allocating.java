package workload;

import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Two methods allocate 3:1, in objects of different sizes, and a third only computes. With "shares" it does so for a
 * number of seconds, and with "for-ever" it prints "at UNIX_MILLISECONDS BYTES" as it goes. "leak" takes native memory
 * until it is killed. With "fading", three threads in turn call the first method flat out and then the second gently.
 */
public final class Allocating {
    private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    private static final List<ByteBuffer> LEAKED = new ArrayList<>();
    private static volatile Object kept;

    private Allocating() {}

    private static long allocated() {
        return THREADS.getThreadAllocatedBytes(Thread.currentThread().getId());
    }

    /** With its header, an array has 16 bytes more. */
    private static void much(int units) {
        for (int index = 0; index < 3 * units; index++) {
            kept = new byte[1024 - 16];
        }
    }

    private static void little(int units) {
        for (int index = 0; index < 4 * units; index++) {
            kept = new byte[256 - 16];
        }
    }

    private static void compute() {
        Work.sink = Work.mix(Work.sink, 20_000);
    }

    /** Rounds differ in length, so that no size of the JVM's buffers is in step with them. */
    private static void round() {
        int units = 1 + (int) (Work.sink >>> 58);
        much(units);
        little(units);
        compute();
    }

    private static void shares(long nanoseconds) throws Exception {
        Work.start("steady", () -> {
            for (long end = System.nanoTime() + nanoseconds; System.nanoTime() < end; ) {
                round();
            }
            Work.report("steady", allocated());
        }).join();
        AtomicLong byAll = new AtomicLong();
        for (int index = 0; index < 20; index++) {
            Work.start("brief", () -> {
                for (int turn = 0; turn < 4; turn++) {
                    Thread.sleep(10);
                    much(2000);
                }
                Thread.sleep(1);
                byAll.addAndGet(allocated());
            }).join();
        }
        Work.report("brief", byAll.get());
    }

    private static void fading() throws Exception {
        AtomicLong early = new AtomicLong();
        AtomicLong late = new AtomicLong();
        for (int index = 0; index < 3; index++) {
            Work.start("fading", () -> {
                for (long end = System.nanoTime() + 1200 * Work.MILLISECOND; System.nanoTime() < end; ) {
                    much(1000);
                }
                long before = allocated();
                for (int turn = 0; turn < 200; turn++) {
                    little(4000);
                    Thread.sleep(4);
                }
                early.addAndGet(before);
                late.addAndGet(allocated() - before);
            }).join();
        }
        Work.report("much", early.get());
        Work.report("little", late.get());
    }

    private static void forEver() {
        for (long last = 0; ; round()) {
            long now = System.currentTimeMillis();
            if (now >= last + 5) {
                System.out.println("at " + (last = now) + " " + allocated());
            }
        }
    }

    private static void leak() throws InterruptedException {
        while (true) {
            LEAKED.add(ByteBuffer.allocateDirect(1 << 20));
            Work.burn(5 * Work.MILLISECOND);
        }
    }

    public static void main(String[] arguments) throws Exception {
        Work.awaitGo();
        if (arguments[0].equals("shares")) {
            shares(Long.parseLong(arguments[1]) * 1_000_000_000);
        } else if (arguments[0].equals("fading")) {
            fading();
        } else {
            Work.start("steady", arguments[0].equals("leak") ? Allocating::leak : Allocating::forEver).join();
        }
    }
}
