//! `alloc`, against the JVM's own `getThreadAllocatedBytes`. Weights are read as gigabytes.

use profiler_e2e::java::{Jvm, reaches_thread_run};
use profiler_e2e::{Process, Record, Scratch, assert_near};

/// A small heap has small buffers, and so many samples.
pub fn check(jvm: Jvm) {
    let scratch = Scratch::new();
    let mut command = jvm.plain(&scratch, "Allocating shares 12");
    let mut workload = Process::ready(command.env("JAVA_TOOL_OPTIONS", "-Xmx128m"));
    let mut record = Record::new(&scratch, "--type alloc --frequency 1999");
    let mut agent = record.start(&workload);
    let workload = workload.finish().succeeded();
    agent.finish().assert_success();
    let (profile, log) = (record.read(), agent.log());

    let samples =
        log.split_once(" samples").and_then(|it| it.0.rsplit(' ').next()?.parse::<u32>().ok());
    assert!(samples >= Some(2000), "{log}");
    for task in ["steady", "brief"] {
        let ratio = profile.with("task", task).seconds() / workload.measured(task);
        println!("{task} has {ratio:.4} of its bytes");
        assert_near(&format!("the bytes of {task} over the JVM's count"), ratio, 1.0, 0.02);
    }
    let steady = profile.with("task", "steady");
    steady.assert_share(0.98, "is whole", reaches_thread_run);
    let [much, little, compute] = ["much", "little", "compute"].map(|method| {
        let method = format!("workload.Allocating.{method}");
        steady.share(|it| it.has_calls(&[&method]))
    });
    println!("{much:.3}, {little:.3} and {compute:.3}, in {samples:?} samples");
    assert_near("the share of much", much, 0.75, 0.05);
    assert_near("the share of little", little, 0.25, 0.05);
    assert!(compute < 0.02, "{steady}");
}
