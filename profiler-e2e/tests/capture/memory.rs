//! `faults`, against the kernel's own count of the process's memory. Weights are read as gigabytes.

use profiler_e2e::programs::workload;
use profiler_e2e::{Process, Record, Scratch, assert_near};

#[test]
fn a_leak_is_told_from_churn_and_from_the_page_cache_and_huge_pages_count_at_their_size() {
    let scratch = Scratch::new();
    let recording =
        Record::new(&scratch, "--type faults").attach(Process::ready(&mut workload("growth")));
    let (profile, workload) = (&recording.profile, &recording.workload);

    assert!(workload.measured("leaker") > 0.2);
    for task in ["leaker", "reader", "writer", "huge"] {
        let (found, grown) = (profile.with("task", task).seconds(), workload.measured(task));
        println!("{task}: {found} GB, and {grown} by the kernel's count");
        // Beside it are the thread's stack and one block that is given back.
        assert!(
            (found - grown).abs() <= 0.01 * grown + 0.0003,
            "{task}: {found} and {grown}\n{profile}"
        );
    }
    let leaker = profile.with("task", "leaker");
    leaker.assert_share(0.99, "is whole", profiler_e2e::Stack::is_whole);
    assert_near("the share of the leak", leaker.share(|it| it.has_calls(&["leak"])), 1.0, 0.05);
    profile
        .with("task", "reader")
        .assert_share(0.9, "is in read_into_new", |it| it.has_calls(&["read_into_new"]));
}
