//! `alloc`, against the JVM's own `getThreadAllocatedBytes`. Weights are read as gigabytes.

use profiler_e2e::java::{Jvm, reaches_thread_run};
use profiler_e2e::{Process, Profile, Record, Recording, Scratch, assert_near};

/// A small heap has small buffers, and so many samples.
fn record(jvm: Jvm, arguments: &str) -> Recording {
    let scratch = Scratch::new();
    let mut command = jvm.plain(&scratch, &format!("Allocating {arguments}"));
    let mut workload = Process::ready(command.env("JAVA_TOOL_OPTIONS", "-Xmx128m"));
    let mut record = Record::new(&scratch, "--type alloc --frequency 1999");
    let mut agent = record.start(&workload);
    let workload = workload.finish().succeeded();
    agent.finish().assert_success();
    let (profile, log) = (record.read(), agent.log());

    let samples =
        log.split_once(" samples").and_then(|it| it.0.rsplit(' ').next()?.parse::<u32>().ok());
    assert!(samples >= Some(2000), "{log}");
    Recording { profile, workload }
}

/// If a window ends between a thread's start and its first turn, the bytes until then rightly have no site.
fn with_sites(profile: &Profile, task: &str) -> Profile {
    let all = profile.with("task", task);
    let sampled = all.filter(|it| it.frames.iter().all(|it| it != "[unsampled]"));
    assert!(sampled.seconds() >= 0.85 * all.seconds(), "{all}");
    sampled
}

/// The watchpoint pauses while a thread allocates flat out, and is on again by the time that it ends.
pub fn check_fading(jvm: Jvm) {
    let Recording { profile, workload } = record(jvm, "fading");
    let [much, little] = ["much", "little"].map(|it| workload.measured(it));
    let share =
        profile.with("task", "fading").share(|it| it.has_calls(&["workload.Allocating.little"]));
    println!("little has {share:.3} for {:.3}", little / (much + little));
    assert_near("the share of little", share, little / (much + little), 0.03);
}

/// A pause of the watchpoint is divided by only a hundred samples or two, so the run must span many.
pub fn check(jvm: Jvm) {
    let Recording { profile, workload } = record(jvm, "shares 10");
    for task in ["steady", "brief"] {
        let ratio = profile.with("task", task).seconds() / workload.measured(task);
        println!("{task} has {ratio:.4} of its bytes");
        assert_near(&format!("the bytes of {task} over the JVM's count"), ratio, 1.0, 0.02);
    }
    let exits = profile.filter(|it| it.frames.iter().any(|it| it.starts_with("JavaThread::exit")));
    assert!(exits.stacks().is_empty(), "an exit allocates nothing:\n{exits}");
    let steady = profile.with("task", "steady");
    steady.assert_share(0.98, "is whole", reaches_thread_run);
    let [much, little, compute] = ["much", "little", "compute"].map(|method| {
        let method = format!("workload.Allocating.{method}");
        steady.share(|it| it.has_calls(&[&method]))
    });
    println!("{much:.3}, {little:.3} and {compute:.3}");
    assert_near("the share of much", much, 0.75, 0.05);
    assert_near("the share of little", little, 0.25, 0.05);
    assert!(compute < 0.02, "{steady}");
}

/// Such a loop may end every buffer with the same object. Its methods are inlined, and call the same helpers.
pub fn check_rhythms(jvm: Jvm) {
    let Recording { profile, workload } = record(jvm, "rhythms");
    let shares = ["rhythm-0", "rhythm-1", "rhythm-2", "rhythm-3"].map(|task| {
        let bytes = [1, 2, 3].map(|index| workload.measured(&format!("{task}-{index}")));
        let expected = bytes.map(|it| it / bytes.iter().sum::<f64>());
        let sampled = with_sites(&profile, task);
        let found = ["one", "two", "three"].map(|method| {
            let method = format!("workload.Allocating.{method}");
            sampled.share(|it| it.has_calls(&[&method]))
        });
        println!("{task} has {found:.3?} for {expected:.3?}");
        (task, found, expected)
    });
    for (task, found, expected) in shares {
        for (found, expected) in found.into_iter().zip(expected) {
            assert_near(&format!("a share of {task}"), found, expected, 0.02);
        }
    }
}

/// A round must not be given bytes that were allocated outside it.
pub fn check_changes(jvm: Jvm) {
    let Recording { profile, workload } = record(jvm, "changes");
    for (task, method) in [("halved", "pair"), ("swollen", "array")] {
        let all = profile.with("task", task);
        let found = with_sites(&profile, task)
            .share(|it| it.has_calls(&[&format!("workload.Allocating.{method}")]));
        let expected = workload.measured(method) / all.seconds();
        println!("{method} has {found:.3} for {expected:.3}");
        assert_near(&format!("the share of {method}"), found, expected, 0.05);
    }
}
