//! The holders of monitors and of `java.util.concurrent`'s locks, and deadlocks.

use profiler_e2e::contention::{self, Convoy};
use profiler_e2e::java::Jvm;
use profiler_e2e::{Agent, Collector, Process, Scratch};

const REENTRANT: &str = "java.util.concurrent.locks.ReentrantLock$NonfairSync";

pub fn check(jvm: Jvm) {
    for (kind, class) in [("monitor", "workload.Convoy$Cache"), ("lock", REENTRANT)] {
        let scratch = Scratch::new();
        let convoy = Convoy::run(&scratch, &mut jvm.plain(&scratch, &format!("Convoy {kind}")));
        convoy.assert_blames_the_holder(
            class,
            ["workload.Convoy.longSection", "workload.Convoy.shortSection"],
        );
        convoy.assert_counts();
    }
    check_deadlocks(jvm);
}

pub fn check_deadlocks(jvm: Jvm) {
    let scratch = Scratch::new();
    let stuck = Process::ready(&mut jvm.plain(&scratch, "Deadlocked"));
    let link = |task, holder, class: &str| {
        format!("{task} in workload.Deadlocked.take waits for {holder} {class}")
    };
    let [account, ledger] = ["Account", "Ledger"].map(|it| format!("workload.Deadlocked${it}"));
    assert_eq!(
        contention::deadlocks(&scratch, &stuck, |it| it.starts_with("workload.")),
        [
            [link("credit", "debit", &account), link("debit", "credit", &ledger)],
            [
                link("lock first", "monitor first", &account),
                link("monitor first", "lock first", REENTRANT)
            ],
        ]
    );

    let collector = Collector::start();
    let agent = Agent::start(&scratch, collector.url(), &[&stuck], "");
    let asleep = collector.next_profile().with("state", "sleeping");
    agent.stop();
    for (task, wait) in
        [("executor", "idle"), ("Finalizer", "idle"), ("future", "condition"), ("debit", "lock")]
    {
        assert_eq!(
            asleep.with("task", task).values("wait"),
            [wait],
            "{}",
            asleep.with("task", task)
        );
    }
    asleep.filter(|it| !it.label("role").is_empty()).assert_share(
        0.95,
        "is idle or asleep",
        |it| matches!(it.label("wait"), "idle" | "timer"),
    );
    asleep
        .with("task", "debit")
        .assert_share(0.9, "is held by credit", |it| it.label("held_by") == "credit");
}
