//! Java stacks, thread names, rules, Flink and Spark, on JDK 17 with default flags.

#[macro_use]
mod one_run;
mod shared_run;
#[macro_use]
mod flink;
#[macro_use]
mod frames;
#[macro_use]
mod names;
#[macro_use]
mod spark;

mod allocation;
mod async_profiler;
mod blocked;
mod fallbacks;
mod lifetime;
mod lines;
mod locks;
mod rules;
mod shares;

use profiler_e2e::java::Jvm;

frame_tests!(frames_on_17, Jvm::jdk(17));
name_tests!(names_on_17, Jvm::jdk(17));
name_tests!(names_in_a_pid_namespace, Jvm::jdk(17), "unshare --pid --fork --mount-proc");
flink_tests!(flink_2_on_17, Jvm::jdk(17), V2_3);
spark_tests!(spark_3_on_17, Jvm::jdk(17), "3.5.10");

#[test]
fn threads_that_are_already_blocked_have_stacks_names_and_reasons() {
    blocked::check(Jvm::jdk(17));
}

#[test]
fn inlined_methods_that_cost_one_to_three_read_25_to_75() {
    shares::check(Jvm::jdk(17));
}

#[test]
fn an_inlined_loop_keeps_all_its_time_wherever_its_descriptors_lie() {
    shares::check_inlined_loop(Jvm::jdk(17));
}

#[test]
fn lines_that_cost_one_to_three_read_25_to_75_and_those_of_blocked_threads_are_jstacks() {
    lines::check(Jvm::jdk(17));
}

#[test]
fn convoys_blame_the_holders_of_monitors_and_locks_and_deadlocks_are_found() {
    locks::check(Jvm::jdk(17));
}

#[test]
fn methods_that_allocate_three_to_one_read_75_to_25_and_totals_are_the_jvms() {
    allocation::check(Jvm::jdk(17));
}

#[test]
fn loops_that_allocate_in_a_strict_rhythm_have_their_true_shares() {
    allocation::check_rhythms(Jvm::jdk(17));
}

#[test]
fn what_is_allocated_beside_a_rhythm_keeps_its_own_site() {
    allocation::check_changes(Jvm::jdk(17));
}

#[test]
fn what_a_thread_does_last_does_not_get_the_bytes_of_its_earlier_pauses() {
    allocation::check_fading(Jvm::jdk(17));
}
