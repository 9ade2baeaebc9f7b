package workload;

import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntConsumer;

/**
 * Two methods allocate 3:1, in objects of different sizes, and a third only computes. With "shares" it does so for a
 * number of seconds, and with "for-ever" it prints "at UNIX_MILLISECONDS BYTES" as it goes. "leak" takes native memory
 * until it is killed. With "fading", three threads in turn call the first method flat out and then the second gently.
 * With "rhythms", threads in turn run loops that allocate the same objects in the same order. With "changes", a thread
 * leaves out half of its round after a while, and another now and then has a much larger array in its.
 */
public final class Allocating {
    private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    private static final List<ByteBuffer> LEAKED = new ArrayList<>();
    private static final byte[] TEXT = new byte[200];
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

    private static final class Pair {
        Object first;
        Object second;
    }

    private static void pair() {
        kept = new Pair();
    }

    private static void array(int bytes) {
        kept = new byte[bytes - 16];
    }

    private static void boxed() {
        kept = new Object();
    }

    private static void copy() {
        kept = Arrays.copyOf(TEXT, 100);
    }

    private static void one(int kind) {
        switch (kind) {
            case 0: pair(); break;
            case 1: array(1024); break;
            case 2: array(4096); break;
            default: copy();
        }
    }

    private static void two(int kind) {
        switch (kind) {
            case 0: pair(); break;
            case 1: array(1024); array(1024); array(1024); break;
            case 2: array(12288); break;
            default: for (int index = 0; index < 40; index++) { pair(); }
        }
    }

    private static void three(int kind) {
        if (kind == 0 || kind == 3) {
            boxed();
        }
    }

    /** Reports each method's bytes in a round, by the JVM's count, less what counting allocates. */
    private static void rhythm(int kind, long nanoseconds) {
        List<Runnable> parts = Arrays.asList(() -> { }, () -> one(kind), () -> two(kind), () -> three(kind));
        long[] bytes = new long[parts.size()];
        for (int index = 0; index < 2 * bytes.length; index++) {
            long before = allocated();
            parts.get(index % bytes.length).run();
            bytes[index % bytes.length] = allocated() - before;
        }
        for (int index = 1; index < bytes.length; index++) {
            Work.report("rhythm-" + kind + "-" + index, bytes[index] - bytes[0]);
        }
        for (long end = System.nanoTime() + nanoseconds; System.nanoTime() < end; ) {
            rounds(kind);
        }
    }

    private static void rounds(int kind) {
        for (int index = 0; index < 500; index++) {
            one(kind);
            two(kind);
            three(kind);
        }
    }

    private static void number() {
        kept = new long[1];
    }

    private static void rounds(long milliseconds, IntConsumer round) {
        for (long end = System.nanoTime() + milliseconds * Work.MILLISECOND; System.nanoTime() < end; ) {
            for (int index = 0; index < 100_000; index++) {
                round.accept(index);
            }
        }
    }

    /** Reports the bytes of `pair` in the one thread, and of `array` in the other. */
    private static void changes() throws Exception {
        Work.start("halved", () -> {
            long[] pairs = new long[1];
            for (int phase = 0; phase < 20; phase++) {
                boolean isWhole = phase % 2 == 0;
                rounds(200, index -> {
                    number();
                    if (isWhole) {
                        pair();
                        pairs[0] += 24;
                    }
                });
            }
            Work.report("pair", pairs[0]);
        }).join();
        Work.start("swollen", () -> {
            long[] arrays = new long[1];
            rounds(3000, index -> {
                int bytes = index == 0 ? 4 << 20 : 32;
                array(bytes);
                pair();
                arrays[0] += bytes;
            });
            Work.report("array", arrays[0]);
        }).join();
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
        } else if (arguments[0].equals("rhythms")) {
            for (int index = 0; index < 4; index++) {
                int kind = index;
                Work.start("rhythm-" + kind, () -> rhythm(kind, 2500 * Work.MILLISECOND)).join();
            }
        } else if (arguments[0].equals("changes")) {
            changes();
        } else if (arguments[0].equals("fading")) {
            fading();
        } else {
            Work.start("steady", arguments[0].equals("leak") ? Allocating::leak : Allocating::forEver).join();
        }
    }
}
