//! What a capture does on an agent.

use profiler_e2e::programs::{workload, workload_path};
use profiler_e2e::{Agent, Cgroup, Process, Schedstat, Stack, Window, assert_near, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::support::kernel::perf_events;
use crate::support::pods::{ApiServer, Pod};
use crate::support::totals::{assert_captured, assert_stored, assert_unbroken, of_capture};
use crate::support::{Rig, SECOND, assert_mentions, await_open_window, entry, now, number};

const REGULAR: f64 = 49.0;
const FINE: f64 = 997.0;

/// The on-CPU samples that the clocks' running time calls for, if only `is_fine` stacks of the capture get its frequency.
fn due_samples(windows: &[Window], id: u64, is_fine: impl Fn(&Stack) -> bool) -> f64 {
    let running = |windows: &[Window]| Window::merge(windows).with("state", "running");
    let fine = running(&of_capture(windows, id)).filter(is_fine).seconds();
    fine * FINE + (running(windows).seconds() - fine) * REGULAR
}

/// The count once the agent has read every sample that is taken by now.
fn settled_samples(agent: &Agent, profile_type: &str) -> f64 {
    agent.await_windows(2);
    agent.samples(profile_type)
}

#[test]
fn a_capture_starts_within_2_s_and_samples_only_matching_threads_faster_and_totals_stay_exact() {
    let rig = Rig::start("");
    // It is stopped at both ends, so that the samples and the windows cover the same work.
    let states = Process::ready(&mut workload("states"));
    states.freeze();
    let mut agent = rig.agent(&[&states], "--window 1s");
    agent.await_registration();
    let timers = perf_events(&agent.process);
    let tasks = ["burning", "starved", "napping"];
    let clocks = || tasks.map(|task| Schedstat::of(&states, task).running);
    let (before, stolen_before) = (clocks(), Schedstat::stolen());
    states.signal(Signal::CONT);

    let asked = now();
    let id = rig.server.start_capture(r#"{task="starved"}"#, "4s");
    wait_until("the capture's timer", || perf_events(&agent.process) > timers);
    let capture = rig.server.await_capture(id);
    assert_eq!(capture["status"], "complete", "{capture}");
    assert_eq!(capture["agents"][0]["threads"], 1);
    states.freeze();
    let stolen = Schedstat::stolen() - stolen_before;
    let samples = settled_samples(&agent, "on_cpu");
    assert_eq!(perf_events(&agent.process), timers, "the capture's timer runs on");
    agent.stop();

    let sent = rig.tap.sent();
    let stored =
        rig.server.profile(&[("type", "on_cpu"), ("group_by", "task"), ("from", "now-15m")]);
    for ((task, after), before) in tasks.into_iter().zip(clocks()).zip(before) {
        // What a hypervisor takes from a running thread is in its profile, and not on its CPU clock.
        let (used, running) = (after - before, stored.with("task", task).seconds());
        eprintln!("{task} ran for {running} s and used {used} s; {stolen} s were stolen");
        assert_near(task, running, running.clamp(used, used + stolen), 0.02 + used * 0.01);
    }
    let parts = of_capture(&sent, id);
    assert!(parts[0].interval.start - asked < 2 * SECOND, "it started late");
    let captured = Window::merge(&parts).with("task", "starved");
    assert_captured(&rig.server, id, &captured);
    let reported = number(&capture["agents"][0]["captured"]) as f64 / 1e3;
    assert_near("the thread's time", captured.seconds(), reported, 0.002);
    assert!((4.0..4.5).contains(&reported), "{capture}");
    // The thread has a tenth of its CPU, so the count would be a third without the capture, and sevenfold if its
    // neighbour were sampled as fast.
    let due = due_samples(&sent, id, |stack| stack.label("task") == "starved");
    assert_near("the number of samples", samples, due, due * 0.25);

    assert_unbroken(&sent, 5);
    assert_stored(&rig.server, &sent);
    for cut in sent[1..].iter().map(|it| &it.interval).filter(|it| it.start % SECOND != 0) {
        assert_eq!(cut.end, (cut.start / SECOND + 1) * SECOND, "a cut has moved a regular end");
    }
}

#[test]
fn the_deadline_holds_while_the_server_is_gone_and_the_agent_is_stopped() {
    let mut rig = Rig::start("");
    let burner = Process::working(&mut workload("burn 600000"));
    burner.freeze();
    await_open_window();
    let mut agent = rig.agent(&[&burner], "--window 5m");
    agent.await_registration();
    let timers = perf_events(&agent.process);
    let id = rig.server.start_capture("{}", "3s");
    burner.signal(Signal::CONT);
    rig.server.process.kill();
    wait_until("the cut at its start", || agent.metric("profiler_agent_windows_total") >= 1.0);
    let so_far = agent.samples("on_cpu");
    wait_until("the agent to go on", || agent.samples("on_cpu") > so_far);
    assert!(perf_events(&agent.process) > timers);

    agent.process.freeze();
    let frozen = now();
    wait_until("the deadline to be long past", || now() > frozen + 4 * SECOND);
    burner.freeze();
    agent.process.signal(Signal::CONT);
    agent.process.await_log("capture 1 has ended");
    wait_until("the capture's timer to stop", || perf_events(&agent.process) == timers);
    let samples = agent.samples("on_cpu");
    rig.await_spool(2);
    let parts = of_capture(&rig.spooled(), id);
    let [part] = &parts[..] else { panic!("it has {} parts", parts.len()) };
    assert!(part.captures[0].is_last);
    assert_near("its length", part.seconds(), 3.0, 0.001);

    rig.replace_server();
    rig.assert_nothing_lost_or_doubled(agent);
    assert_eq!(rig.server.await_capture(id)["status"], "complete");
    assert_captured(&rig.server, id, &part.profile);
    let due = due_samples(&rig.tap.sent(), id, |_| true);
    assert_near("the number of samples", samples, due, due * 0.15);
}

#[test]
fn a_capture_takes_waits_more_finely_outlasts_its_task_and_is_stopped_early() {
    let rig = Rig::start("");
    let [mut naps, bystander] = ["naps 10", "burn 0"].map(|it| Process::ready(&mut workload(it)));
    let mut agent = rig.agent(&[&naps, &bystander], "");
    agent.await_registration();
    let id = rig.server.start_capture(r#"{process="naps"}"#, "10m");
    let measured = naps.finish().succeeded();
    // Its 1,000 short naps last 0.5 s or more, which at the regular period is about 30 stacks.
    let stacks = settled_samples(&agent, "off_cpu");
    assert!(stacks > 400.0, "{stacks} stacks");

    rig.server.stop_capture(id);
    let capture = rig.server.await_capture(id);
    assert_eq!([&capture["status"], &capture["error"]], [&json!("complete"), &json!(null)]);
    let ended = now();
    agent.await_windows(2);
    agent.stop();
    let parts = of_capture(&rig.tap.sent(), id);
    assert!(parts.last().unwrap().interval.end < ended);
    let captured = Window::merge(&parts).with("process", "naps");
    assert_captured(&rig.server, id, &captured);
    for function in ["short_naps", "long_nap"] {
        let expected = measured.measured(function);
        assert_near(function, captured.under(function).seconds(), expected, expected * 0.1);
    }
}

#[test]
fn the_children_of_a_matching_thread_are_sampled_faster_from_their_start() {
    let rig = Rig::start("");
    let [mut family, bystander] = ["family", "burn 0"].map(|it| Process::ready(&mut workload(it)));
    let mut agent = rig.agent(&[&family, &bystander], "");
    agent.await_registration();
    let id = rig.server.start_capture(r#"{process="family"}"#, "10m");
    wait_until("the capture's first part", || !of_capture(&rig.tap.sent(), id).is_empty());
    let measured = family.finish().succeeded();
    let due = (measured.measured("child") + measured.measured("grandchild")) * FINE;
    assert_near("the number of samples", settled_samples(&agent, "on_cpu"), due, due * 0.1);

    agent.stop();
    let capture = rig.server.await_capture(id);
    assert_eq!(capture["status"], "partial");
    assert_mentions(&capture["error"], "shut down");
    let captured = rig.server.capture_profile(id, "state").with("state", "running");
    captured.assert_calls(&["main", "as_grandchild"], measured.measured("grandchild"));
}

#[test]
fn a_capture_gets_deeper_stacks_than_the_agents_own_limit_for_its_time_only() {
    let rig = Rig::start("");
    let deep = Process::working(&mut workload("recursion 100 600000"));
    let mut agent = rig.agent(&[&deep], "--max-frames 16");
    agent.await_registration();
    let nobody = rig.server.post("captures", &json!({ "query": r#"{task="absent"}"# }));
    assert_eq!(nobody.status, 422);
    assert_mentions(&String::from_utf8_lossy(&nobody.body), "no agent has a thread that matches");

    let spec = json!({ "query": "{}", "duration": "1s", "frequency": 499, "depth": 200 });
    let id = rig.server.post("captures", &spec).created()["id"].as_u64().unwrap();
    assert_eq!(rig.server.await_capture(id)["status"], "complete");
    agent.await_windows(4);
    agent.stop();

    let depth = |stack: &Stack| stack.frames.iter().filter(|frame| *frame == "descend").count();
    let captured = rig.server.capture_profile(id, "state").with("state", "running");
    captured.assert_share(0.95, "is whole", |stack| stack.is_whole() && depth(stack) == 100);
    let sent = rig.tap.sent();
    let after = Window::merge(&sent[sent.len() - 3..]).with("state", "running");
    after.assert_share(0.999, "is cut", |stack| (1..16).contains(&depth(stack)));
}

#[test]
fn a_capture_of_a_job_that_ended_earlier_in_the_window_fails_at_once() {
    let rig = Rig::start("");
    let [mut job, bystander] = ["naps 1", "burn 0"].map(|it| Process::ready(&mut workload(it)));
    await_open_window();
    let mut agent = rig.agent(&[&job, &bystander], "--window 5m");
    agent.await_registration();
    job.finish().assert_success();
    let ended = now();
    wait_until("its end to be over a second ago", || now() > ended + 3 * SECOND / 2);
    let answer = rig.server.post("captures", &json!({ "query": r#"{process="naps"}"# }));
    assert_eq!(answer.status, 422);
    assert_mentions(&String::from_utf8_lossy(&answer.body), "no agent has a thread that matches");
}

#[test]
fn a_capture_whose_timer_fails_keeps_its_depth_its_waits_and_the_regular_samples_and_is_reported() {
    let rig = Rig::start("");
    let deep = Process::working(&mut workload("recursion 100 600000"));
    deep.freeze();
    let mut naps = Process::ready(&mut workload("naps 10"));
    let flags = "--window 250ms --max-frames 16";
    let mut command = Agent::command(&rig.scratch, &rig.tap.url, &[&deep, &naps], flags);
    let mut agent = Agent::launch(command.env("LD_PRELOAD", workload_path("libno-fine-timer.so")));
    agent.await_registration();
    let id =
        rig.server.post("captures", &json!({ "query": "{}", "duration": "10m", "depth": 200 }));
    let id = id.created()["id"].as_u64().unwrap();
    wait_until("the capture's first part", || !of_capture(&rig.tap.sent(), id).is_empty());
    naps.finish().assert_success();
    // Its 1,000 short naps last 0.5 s or more, which at the regular period is about 30 stacks.
    let stacks = settled_samples(&agent, "off_cpu");
    assert!(stacks > 400.0, "{stacks} stacks");
    let so_far = agent.samples("on_cpu");
    deep.signal(Signal::CONT);
    wait_until("samples on the CPU", || agent.samples("on_cpu") > so_far + 50.0);

    rig.server.stop_capture(id);
    assert_eq!(rig.server.await_capture(id)["status"], "complete");
    wait_until("the registry to tell", || {
        entry(&rig.server, &mut agent)["drops"]["fine_timer"] == 1
    });
    assert_eq!(agent.stop().log.matches("cannot start the sampling timer").count(), 1);
    let captured = rig.server.capture_profile(id, "process,state").with("process", "recursion");
    captured.with("state", "running").assert_share(0.95, "is whole", Stack::is_whole);
}

#[test]
fn a_capture_waits_for_held_time_and_gets_it_only_of_the_pod_that_permits_that() {
    let rig = Rig::start("");
    let (api_server, scope) = (ApiServer::start(), Cgroup::v2(&rig.scratch));
    let [known, late, mut private] = [("known", 1), ("late", 2), ("private", 3)]
        .map(|(name, number)| Pod::run(&rig.scratch, &scope, name, number));
    private.object["metadata"]["annotations"] =
        serde_json::json!({"cluster-profiler/profile": "false"});
    api_server.list(Some(&[&known]));
    let mut agent = rig.agent(&[], &api_server.flags(&rig.scratch, &scope));
    agent.await_registration();
    let id = rig.server.start_capture("{}", "1s");
    wait_until("the last part", || {
        of_capture(&rig.tap.committed(), id).iter().any(|it| it.captures[0].is_last)
    });
    let capture = rig.server.get(&format!("captures/{id}"), &[]).json();
    assert_eq!(
        (&capture["status"], number(&capture["agents"][0]["threads"])),
        (&"running".into(), 1)
    );
    assert_eq!(rig.server.capture_profile(id, "process").values("process"), ["known"]);

    api_server.list(Some(&[&known, &late, &private]));
    assert_eq!(rig.server.await_capture(id)["status"], "complete");
    let captured = rig.server.capture_profile(id, "pod,container");
    assert_eq!(
        (captured.values("pod"), captured.values("container")),
        (vec!["known", "late"], vec!["main"])
    );
    let [known, late] = ["known", "late"].map(|pod| captured.with("pod", pod).seconds());
    assert_near("the late pod's time", late, known, 1e-3);
    agent.stop();
    assert_eq!(rig.server.label_values("process"), ["known", "late"]);
    assert_stored(&rig.server, &rig.tap.sent());
}
