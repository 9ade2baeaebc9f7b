package workload;

/** Has a thread that is named like a Flink task's, and no Flink. It ends with its input. */
public final class Impostor {
    private Impostor() {}

    public static void main(String[] arguments) throws Exception {
        Work.start("Parse -> Store (3/4)#0", Impostor::pretend);
        Work.awaitGo();
        Work.awaitEndOfInput();
        System.exit(0);
    }

    private static void pretend() throws InterruptedException {
        Thread.sleep(Long.MAX_VALUE);
    }
}
