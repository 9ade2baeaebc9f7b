//! Threads that blocked before the agent started, and stay so.

use profiler_e2e::java::{self, Jvm};
use profiler_e2e::{Agent, Collector, Process, Scratch, Window, assert_near};

/// A whole window of such a JVM.
pub fn window(jvm: Jvm) -> Window {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let blocked = Process::ready(&mut jvm.plain(&scratch, "Blocked"));
    let agent = Agent::start(&scratch, collector.url(), &[&blocked], "");
    let window = collector.next_windows(2).remove(1);
    agent.stop();
    window
}

pub fn check(jvm: Jvm) {
    let window = window(jvm);
    let park =
        if jvm.version() == 8 { "sun.misc.Unsafe.park" } else { "jdk.internal.misc.Unsafe.park" };
    for (name, calls, wait) in [
        ("sleep", &["workload.Blocked.inSleep", "java.lang.Thread.sleep"][..], "timer"),
        ("park", &["workload.Blocked.inPark", park], "condition"),
        ("wait", &["workload.Blocked.inWait", "java.lang.Object.wait"], "condition"),
        ("monitor", &["workload.Blocked.inMonitor"], "lock"),
        ("read", &["workload.Blocked.inRead"], "network"),
    ] {
        let thread = window.profile.with("task", &format!("already blocked in {name}"));
        assert!(thread.seconds() > 0.0, "none is in {name}: {:?}", window.profile.values("task"));
        assert_near(name, thread.seconds(), window.seconds(), window.seconds() * 0.05);
        // One waiter for a monitor wakes now and then, to look at it.
        let thread = thread.with("state", "sleeping");
        java::assert_calls(&thread, calls, window.seconds());
        assert_eq!(thread.values("wait"), [wait], "{thread}");
        thread.assert_share(0.98, "ends in the kernel", |it| it.user_frames() != it.frames);
    }
}
