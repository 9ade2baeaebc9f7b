package workload;

/** The functions that Spark's stages run. Each has a frame of its own, which tells the stage. */
final class Steps {
    private static final long TASK = 10 * Work.MILLISECOND;

    static final int COUNT = 20;

    private Steps() {}

    static long run(int step) {
        switch (step) {
            case 0: return step0();
            case 1: return step1();
            case 2: return step2();
            case 3: return step3();
            case 4: return step4();
            case 5: return step5();
            case 6: return step6();
            case 7: return step7();
            case 8: return step8();
            case 9: return step9();
            case 10: return step10();
            case 11: return step11();
            case 12: return step12();
            case 13: return step13();
            case 14: return step14();
            case 15: return step15();
            case 16: return step16();
            case 17: return step17();
            case 18: return step18();
            case 19: return step19();
            default: throw new IllegalArgumentException("there is no step " + step);
        }
    }

    static long inQuery() { return Work.burn(TASK); }

    private static long step0() { return Work.burn(TASK); }
    private static long step1() { return Work.burn(TASK); }
    private static long step2() { return Work.burn(TASK); }
    private static long step3() { return Work.burn(TASK); }
    private static long step4() { return Work.burn(TASK); }
    private static long step5() { return Work.burn(TASK); }
    private static long step6() { return Work.burn(TASK); }
    private static long step7() { return Work.burn(TASK); }
    private static long step8() { return Work.burn(TASK); }
    private static long step9() { return Work.burn(TASK); }
    private static long step10() { return Work.burn(TASK); }
    private static long step11() { return Work.burn(TASK); }
    private static long step12() { return Work.burn(TASK); }
    private static long step13() { return Work.burn(TASK); }
    private static long step14() { return Work.burn(TASK); }
    private static long step15() { return Work.burn(TASK); }
    private static long step16() { return Work.burn(TASK); }
    private static long step17() { return Work.burn(TASK); }
    private static long step18() { return Work.burn(TASK); }
    private static long step19() { return Work.burn(TASK); }
}
