package workload;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.locks.LockSupport;

/** Threads that block before the workload is ready, and never wake. It ends with its input. */
public final class Blocked {
    private static final Object HELD = new Object();
    private static final Object SILENT = new Object();

    private Blocked() {}

    public static void main(String[] arguments) throws Exception {
        InetAddress loopback = InetAddress.getLoopbackAddress();
        try (ServerSocket server = new ServerSocket(0, 1, loopback);
                Socket socket = new Socket(loopback, server.getLocalPort())) {
            synchronized (HELD) {
                await(Work.start("already blocked in sleep", Blocked::inSleep), Thread.State.TIMED_WAITING);
                await(Work.start("already blocked in park", Blocked::inPark), Thread.State.WAITING);
                await(Work.start("already blocked in wait", Blocked::inWait), Thread.State.WAITING);
                await(Work.start("already blocked in monitor", Blocked::inMonitor), Thread.State.BLOCKED);
                awaitRead(Work.start("already blocked in read", () -> inRead(socket)));
                Work.awaitGo();
                Work.awaitEndOfInput();
                Runtime.getRuntime().halt(0);
            }
        }
    }

    private static void await(Thread thread, Thread.State state) {
        while (thread.getState() != state) {
            Thread.yield();
        }
    }

    /** To the JVM, a thread in a system call is runnable. */
    private static void awaitRead(Thread thread) {
        StackTraceElement[] stack;
        do {
            stack = thread.getStackTrace();
        } while (stack.length == 0 || !stack[0].getMethodName().matches("read0|socketRead0"));
    }

    private static void inSleep() throws InterruptedException {
        Thread.sleep(86_400_000);
    }

    private static void inPark() {
        while (true) {
            LockSupport.park();
        }
    }

    private static void inWait() throws InterruptedException {
        synchronized (SILENT) {
            while (true) {
                SILENT.wait();
            }
        }
    }

    private static void inMonitor() {
        synchronized (HELD) {
            Work.sink++;
        }
    }

    private static void inRead(Socket socket) throws IOException {
        Work.sink = socket.getInputStream().read();
    }
}
