//! The stacks of blocked Java threads, on other kernels and architectures.

mod blocked;

use profiler_e2e::java::Jvm;

#[test]
fn threads_that_are_already_blocked_have_stacks_names_and_reasons() {
    blocked::check(Jvm::jdk(17));
}
