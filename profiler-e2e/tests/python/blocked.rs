//! Threads that blocked before the agent started, and stay so.

use profiler_e2e::python::Python;
use profiler_e2e::{Agent, Collector, Process, Scratch, assert_near, wait_until};

pub fn check(python: Python) {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let mut blocked = Process::ready(&mut python.script(&scratch, "blocked"));
    let agent = Agent::start(&scratch, collector.url(), &[&blocked], "--window 500ms");
    let window = collector.next_windows(1).remove(0);

    let run = "threading.Thread.run";
    let callback = [run, "__main__.in_callback", "native_call", "__main__.in_sleep"];
    let pool = ["concurrent.futures.thread._WorkItem.run", "__main__.in_pool", "__main__.in_sleep"];
    for (name, threads, calls, wait) in [
        ("already blocked in_sleep", 1.0, &[run, "__main__.in_sleep"][..], "timer"),
        ("already blocked in_lock", 1.0, &[run, "__main__.in_lock"], "lock"),
        ("already blocked in_read", 1.0, &[run, "__main__.in_read"], "network"),
        ("already blocked in_callback", 1.0, &callback, "timer"),
        ("Thread (in_lock)", 1.0, &[run, "__main__.in_lock"], "lock"),
        ("ThreadPoolExecutor-0", 200.0, &pool, "timer"),
        ("MainThread", 1.0, &["__main__.<module>", "__main__.main", "work.await_go"], "pipe"),
    ] {
        let (thread, seconds) = (window.profile.with("task", name), window.seconds() * threads);
        assert!(thread.seconds() > 0.0, "none is {name}: {:?}", window.profile.values("task"));
        assert_near(name, thread.seconds(), seconds, seconds * 0.05);
        thread.assert_calls(calls, seconds);
        assert_eq!(thread.values("wait"), [wait], "{thread}");
        thread.assert_share(0.98, "ends in the kernel", |it| it.user_frames() != it.frames);
    }

    blocked.go();
    wait_until("the thread's new name", || {
        collector.next_profile().under("__main__.in_callback").values("task")
            == ["renamed by another"]
    });
    agent.stop();
}
