package workload;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;

/** Functions that wait. */
final class Waits {
    private Waits() {}

    /** Lets a batch of records pass every 10 ms, once the warm-up is over. */
    static final class Pace implements MapFunction<Long, Long> {
        private static final long serialVersionUID = 1;

        private final int batch;

        Pace(int batch) {
            this.batch = batch;
        }

        @Override
        public Long map(Long record) throws InterruptedException {
            if (record >= Costs.WARM_UP && record % batch == 0) {
                Thread.sleep(10);
            }
            return record;
        }
    }

    static final class SlowStore implements MapFunction<String, String> {
        private static final long serialVersionUID = 1;

        @Override
        public String map(String record) throws InterruptedException {
            Thread.sleep(10);
            return record;
        }
    }

    /** Asks a service on loopback that takes 50 ms to answer. */
    static final class FetchPrice extends RichMapFunction<Long, Long> {
        private static final long serialVersionUID = 1;

        private transient Socket socket;

        @Override
        public void open(OpenContext context) throws IOException {
            InetAddress loopback = InetAddress.getLoopbackAddress();
            try (ServerSocket server = new ServerSocket(0, 1, loopback)) {
                socket = new Socket(loopback, server.getLocalPort());
                Socket client = server.accept();
                Work.start("price-service", () -> answer(client));
            }
        }

        @Override
        public Long map(Long record) throws IOException {
            socket.getOutputStream().write(1);
            return record + socket.getInputStream().read();
        }

        private static void answer(Socket client) throws IOException, InterruptedException {
            while (client.getInputStream().read() >= 0) {
                Thread.sleep(50);
                client.getOutputStream().write(1);
            }
        }
    }
}
