package workload;

import java.util.function.LongUnaryOperator;

/**
 * Every kind of Java frame. Arguments: the milliseconds of CPU time for each scenario, and the
 * scenarios. They run in turn, each on a thread of its name, and report their time under that name.
 */
public final class Stacks {
    private Stacks() {}

    public static void main(String[] arguments) throws Exception {
        long nanoseconds = Long.parseLong(arguments[0]) * Work.MILLISECOND;
        LongUnaryOperator[] scenarios = new LongUnaryOperator[arguments.length];
        for (int i = 1; i < arguments.length; i++) {
            scenarios[i] = prepare(arguments[i]);
        }
        Work.awaitGo();
        for (int i = 1; i < arguments.length; i++) {
            String name = arguments[i];
            LongUnaryOperator scenario = scenarios[i];
            Work.start(name, () -> Work.report(name, scenario.applyAsLong(nanoseconds))).join();
        }
    }

    private static LongUnaryOperator prepare(String scenario) throws Exception {
        switch (scenario) {
            case "compiled":
                return new Compiled();
            case "interpreted":
                return new Interpreted();
            case "calls":
                return new Calls();
            case "deoptimised":
                return new Deoptimised();
            case "lambda":
                return Indirect::throughLambda;
            case "reflection":
                return Indirect::throughReflection;
            case "jni":
                System.loadLibrary("jni-burn");
                return Indirect::throughNativeCode;
            case "virtual":
                return Indirect::onVirtualThread;
            default:
                throw new IllegalArgumentException("there is no scenario " + scenario);
        }
    }
}
