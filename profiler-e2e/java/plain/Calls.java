package workload;

import java.util.function.LongUnaryOperator;

/** Tiny methods that cannot be inlined, so that most samples hit prologues, epilogues and stubs. */
final class Calls implements LongUnaryOperator {
    interface Step {
        long enter(long value);
    }

    abstract static class Link implements Step {
        Step next = value -> value;

        abstract long leave(long value);
    }

    static final class Add extends Link {
        @Override
        public long enter(long value) {
            return next.enter(value) + 1;
        }

        @Override
        long leave(long value) {
            return value + 3;
        }
    }

    static final class Flip extends Link {
        @Override
        public long enter(long value) {
            return ~next.enter(value);
        }

        @Override
        long leave(long value) {
            return ~value;
        }
    }

    static final class Triple extends Link {
        @Override
        public long enter(long value) {
            return next.enter(value) * 3;
        }

        @Override
        long leave(long value) {
            return value * 3;
        }
    }

    private final Link[] links = new Link[9];

    /** In this order each kind is followed by all three, which defeats the inline caches. */
    Calls() {
        String order = "AAFATFFTT";
        for (int i = links.length - 1; i >= 0; i--) {
            char kind = order.charAt(i);
            links[i] = kind == 'A' ? new Add() : kind == 'F' ? new Flip() : new Triple();
            if (i + 1 < links.length) {
                links[i].next = links[i + 1];
            }
        }
    }

    @Override
    public long applyAsLong(long nanoseconds) {
        long start = Work.cpuTime();
        long used;
        do {
            for (int i = 0; i < 1000; i++) {
                Work.sink = dispatch(i);
            }
        } while ((used = Work.cpuTime() - start) < nanoseconds);
        return used;
    }

    private long dispatch(long value) {
        for (Link link : links) {
            value = link.leave(link.enter(value));
        }
        return value;
    }
}
