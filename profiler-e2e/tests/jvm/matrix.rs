//! The checks of the suite `jvm`, on the other JDKs, collectors, heap layouts and releases of Flink.

#[macro_use]
mod one_run;
mod shared_run;
#[macro_use]
mod flink;
#[macro_use]
mod frames;
#[macro_use]
#[path = "flink/hard_cases.rs"]
mod hard_cases;
#[macro_use]
mod names;
#[macro_use]
mod spark;

mod allocation;
mod blocked;
#[cfg(target_arch = "x86_64")]
mod early_8;
mod lines;
mod locks;
mod shares;

use profiler_e2e::java::Jvm;
use profiler_e2e::{Scratch, java};

frame_tests!(frames_on_8, Jvm::jdk(8));
frame_tests!(frames_on_8_c1, Jvm::jdk(8).with("-XX:TieredStopAtLevel=1"));
frame_tests!(frames_on_11, Jvm::jdk(11));
frame_tests!(frames_on_21, Jvm::jdk(21));
frame_tests!(frames_on_25, Jvm::jdk(25));

name_tests!(names_on_8, Jvm::jdk(8));
name_tests!(names_on_11, Jvm::jdk(11));
name_tests!(names_on_21, Jvm::jdk(21));
name_tests!(names_on_25, Jvm::jdk(25));
name_tests!(names_on_8_cms, Jvm::jdk(8).with("-XX:+UseConcMarkSweepGC"));
name_tests!(names_on_8_g1, Jvm::jdk(8).with("-XX:+UseG1GC"));
name_tests!(names_on_8_serial, Jvm::jdk(8).with("-XX:+UseSerialGC"));
name_tests!(names_on_17_serial, Jvm::jdk(17).with("-XX:+UseSerialGC"));
name_tests!(names_on_25_serial, Jvm::jdk(25).with("-XX:+UseSerialGC"));
name_tests!(names_on_17_parallel, Jvm::jdk(17).with("-XX:+UseParallelGC"));
name_tests!(names_on_25_parallel, Jvm::jdk(25).with("-XX:+UseParallelGC"));
name_tests!(names_on_17_shenandoah, Jvm::jdk(17).with("-XX:+UseShenandoahGC"));
name_tests!(names_on_25_shenandoah, Jvm::jdk(25).with("-XX:+UseShenandoahGC"));
name_tests!(names_on_17_zgc, Jvm::jdk(17).with("-XX:+UseZGC"));
name_tests!(names_on_21_zgc, Jvm::jdk(21).with("-XX:+UseZGC"));
name_tests!(names_on_25_zgc, Jvm::jdk(25).with("-XX:+UseZGC"));
name_tests!(names_on_8_wide_oops, Jvm::jdk(8).with("-XX:-UseCompressedOops"));
name_tests!(names_on_17_wide_oops, Jvm::jdk(17).with("-XX:-UseCompressedOops"));
name_tests!(names_on_25_wide_oops, Jvm::jdk(25).with("-XX:-UseCompressedOops"));
name_tests!(names_on_25_compact_headers, Jvm::jdk(25).with("-XX:+UseCompactObjectHeaders"));

flink_tests!(flink_1_on_8, Jvm::jdk(8), V1_20, a_legacy_source_thread_belongs_to_its_vertex);
flink_tests!(flink_1_on_11, Jvm::jdk(11), V1_20, a_legacy_source_thread_belongs_to_its_vertex);
flink_tests!(flink_2_on_25, Jvm::jdk(25), V2_3);
hard_flink_tests!(hard_flink_on_17, Jvm::jdk(17));
spark_tests!(spark_3_on_8, Jvm::jdk(8), "3.5.10");
spark_tests!(spark_4_on_21, Jvm::jdk(21), "4.3.0");

impl flink::Run {
    fn a_legacy_source_thread_belongs_to_its_vertex(&self) {
        let vertex = "Source: Invoices -> Add tax";
        let tax = self.running().under("workload.LegacyFlinkJob$Tax.map");
        tax.assert_share(0.98, "has its vertex, operator and task", |it| {
            it.label("vertex") == vertex
                && it.label("operator") == "Add tax"
                && it.label("task") == format!("Legacy Source Thread - {vertex} (1/1)")
        });
    }
}

macro_rules! on_each_jdk {
    ($check:ident: $($test:ident = $version:literal),+) => {$(
        #[test]
        fn $test() {
            $check::check(Jvm::jdk($version));
        }
    )+};
}

on_each_jdk!(blocked: blocked_on_8 = 8, blocked_on_11 = 11, blocked_on_21 = 21, blocked_on_25 = 25);
#[test]
fn an_inlined_loop_keeps_all_its_time_on_each_jdk() {
    for version in [8, 11, 21, 25] {
        shares::check_inlined_loop(Jvm::jdk(version));
    }
}

on_each_jdk!(lines: lines_on_8 = 8, lines_on_11 = 11, lines_on_21 = 21, lines_on_25 = 25);
on_each_jdk!(locks: locks_on_8 = 8, locks_on_11 = 11, locks_on_21 = 21, locks_on_25 = 25);

#[test]
fn locks_in_a_deadlock_have_owners_and_classes_in_each_layout_of_the_heap() {
    for (version, flags) in [
        (17, "-XX:+UseZGC"),
        (17, "-XX:-UseCompressedOops -XX:-UseCompressedClassPointers"),
        (21, "-XX:+UnlockExperimentalVMOptions -XX:LockingMode=2"),
        (25, "-XX:+UseZGC"),
        (25, "-XX:+UseShenandoahGC"),
        (25, "-XX:+UseCompactObjectHeaders"),
        (25, "-XX:LockingMode=1"),
    ] {
        eprintln!("JDK {version} {flags}");
        locks::check_deadlocks(Jvm::jdk(version).with(flags));
    }
}

on_each_jdk!(shares: shares_on_8 = 8, shares_on_11 = 11, shares_on_21 = 21, shares_on_25 = 25);

#[test]
fn each_collectors_threads_have_their_role_on_8() {
    // Builds differ in what they call them.
    let starts = ["ParGC", "GC ", "CMS", "G1", "Gang worker", "Concurrent Mark"];
    for flags in ["-XX:+UseParallelGC", "-XX:+UseConcMarkSweepGC", "-XX:+UseG1GC"] {
        let profile = blocked::window(Jvm::jdk(8).with(flags)).profile;
        let others = profile.filter(|it| it.label("role") != "gc");
        let is_collectors = |task: &&str| starts.iter().any(|start| task.starts_with(start));
        assert_eq!(others.values("task").into_iter().find(is_collectors), None, "{flags}");
        let collectors = profile.with("role", "gc");
        assert!(collectors.values("task").iter().any(is_collectors), "{flags}:\n{profile}");
    }
}

#[test]
fn a_virtual_thread_shows_its_frames_under_the_name_of_its_carrier() {
    for version in [21, 25] {
        let scratch = Scratch::new();
        let mut command = Jvm::jdk(version).plain(&scratch, "Stacks 2000 virtual");
        let profile = shared_run::to_the_end(&scratch, &mut command, 199).profile;

        let carriers = profile.with("state", "running").with("task", "ForkJoinPool-1-worker");
        // Once it has resumed, its outer frames are in the heap and not on the stack.
        let calls = ["java.lang.VirtualThread.runContinuation", "workload.Indirect.yieldUntil"];
        carriers.assert_share(0.9, "is in the virtual thread", |it| it.has_calls(&calls));
        profile.with("task", "virtual").assert_share(0.98, "is whole", java::reaches_thread_run);
    }
}

macro_rules! allocation_tests {
    ($check:ident: $($name:ident = $version:literal $flags:literal),+) => {$(
        #[test]
        fn $name() {
            allocation::$check(Jvm::jdk($version).with($flags));
        }
    )+};
}

allocation_tests!(
    check:
    allocation_on_8_g1 = 8 "-XX:+UseG1GC",
    allocation_on_8_parallel = 8 "-XX:+UseParallelGC",
    allocation_on_11_serial = 11 "-XX:+UseSerialGC",
    allocation_on_17_g1 = 17 "-XX:+UseG1GC",
    allocation_on_17_parallel = 17 "-XX:+UseParallelGC",
    allocation_on_17_zgc = 17 "-XX:+UseZGC",
    allocation_on_21_shenandoah = 21 "-XX:+UseShenandoahGC",
    allocation_on_25_g1 = 25 "-XX:+UseG1GC",
    allocation_on_25_parallel = 25 "-XX:+UseParallelGC",
    allocation_on_25_zgc = 25 "-XX:+UseZGC"
);

allocation_tests!(
    check_rhythms:
    rhythms_on_8_parallel = 8 "-XX:+UseParallelGC",
    rhythms_on_8_with_c1_alone = 8 "-XX:TieredStopAtLevel=1",
    rhythms_on_11_interpreted = 11 "-Xint",
    rhythms_on_17_g1 = 17 "-XX:+UseG1GC",
    rhythms_on_21_shenandoah = 21 "-XX:+UseShenandoahGC",
    rhythms_on_25_zgc = 25 "-XX:+UseZGC",
    rhythms_on_25_with_compact_headers = 25 "-XX:+UseCompactObjectHeaders"
);

allocation_tests!(
    check_changes:
    changes_of_a_rhythm_on_17_serial = 17 "-XX:+UseSerialGC",
    changes_of_a_rhythm_on_25_g1 = 25 "-XX:+UseG1GC"
);

#[test]
fn allocation_that_fades_on_25() {
    allocation::check_fading(Jvm::jdk(25));
}
