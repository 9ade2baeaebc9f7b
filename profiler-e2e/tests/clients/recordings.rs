//! `profiler-server import` of what the JDK, async-profiler, perf and Node.js record, against their own sums.

use std::{fs, path::Path, process::Command};

use profiler_e2e::{
    Outcome, Scratch, Server, clients, http,
    java::{AsyncProfiler, Jvm},
    programs,
};
use serde_json::Value;

const ALLOCATED: &str = "memory:alloc_space:bytes:space:bytes";
const DELAY: &str = "mutex:delay:nanoseconds:contentions:count";
const WALL: &str = "wall:wall:nanoseconds:wall:nanoseconds";

fn output(command: &mut Command) -> String {
    Outcome::of(command).succeeded().stdout
}

fn import(server: &Server, files: &[&Path]) -> Outcome {
    Outcome::of(programs::server(&format!("import --server {}", server.url)).args(files))
}

/// Imports the file, and gives what its link shows of a type: each stack under its thread, and its value.
fn imported(server: &Server, file: &Path) -> impl Fn(&str) -> Vec<(String, u64)> {
    let link = import(server, &[file]).succeeded().stdout;
    let query = link.trim().strip_prefix(&format!("{}/?view=flame&", server.url)).expect("a link");
    let (range, _) = query.split_once("&type=").expect("it names a type");
    let url = format!("{}/api/v1/flamegraph?{range}&format=folded&group_by=task", server.url);
    move |id| {
        let text = http::get(&format!("{url}&type={id}"), &[]).text();
        let rows = text.lines().filter_map(|line| line.rsplit_once(' '));
        rows.map(|(stack, value)| (stack.to_owned(), value.parse().expect("a number"))).collect()
    }
}

#[track_caller]
fn assert_total(rows: &[(String, u64)], part: &str, expected: u64) {
    assert!(expected > 0, "nothing was recorded in {part:?}");
    let total: u64 = rows.iter().filter(|it| it.0.contains(part)).map(|it| it.1).sum();
    assert_eq!(total, expected, "in {part:?} of {rows:?}");
}

fn printed(file: &Path, class: &str) -> Vec<Value> {
    let mut jfr = Jvm::jdk(17).tool("jfr");
    jfr.args(["print", "--json", "--stack-depth", "64", "--events", class]).arg(file);
    let all: Value = serde_json::from_str(&output(&mut jfr)).expect("it is JSON");
    all["recording"]["events"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["values"].clone())
        .collect()
}

fn sum(events: &[Value], field: &str) -> u64 {
    events.iter().filter_map(|it| it[field].as_u64()).sum()
}

/// From `PT0.1S`.
fn nanos(event: &Value) -> u64 {
    let seconds = event["duration"].as_str().expect("a text").trim_matches(['P', 'T', 'S']);
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    format!("{whole}{fraction:0<9}").parse().expect("under a minute")
}

#[test]
fn jfr_gives_the_totals_of_jfr_print() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let agent = AsyncProfiler::library(&scratch);
    let agent = format!(
        "-agentpath:{}=start,event=itimer,interval=10ms,alloc,lock=1ms,file=async.jfr",
        agent.display()
    );
    let own = "-XX:StartFlightRecording=settings=profile,filename=jdk.jfr";
    for (name, flag) in [("jdk.jfr", own), ("async.jfr", &agent)] {
        output(Jvm::jdk(17).plain(&scratch, "Recorded").env("JAVA_TOOL_OPTIONS", flag));
        let file = scratch.path(name);
        let graph = imported(&server, &file);
        let events = printed(&file, "ExecutionSample,ObjectAllocation*,JavaMonitorEnter");
        let having = |field| events.iter().filter(move |it| it.get(field).is_some());

        assert_total(&graph("on_cpu"), "", having("state").count() as u64 * 10_000_000);
        let is_at_work = |event: &&Value| event["stackTrace"].to_string().contains(r#""work""#);
        let calls = "java.lang.Thread.run;workload.Recorded$$Lambda.run;workload.Recorded.lambda$main$0;workload.Recorded.work";
        let at_work = having("state").filter(is_at_work).count() as u64;
        assert_total(
            &graph("on_cpu"),
            &format!("task=the recorded worker;{calls}"),
            at_work * 10_000_000,
        );

        let outside: Vec<_> =
            events.iter().filter(|it| it.get("tlabSize").is_none()).cloned().collect();
        let bytes =
            sum(&events, "weight") + sum(&events, "tlabSize") + sum(&outside, "allocationSize");
        assert_total(&graph(ALLOCATED), "", bytes);
        assert_total(&graph(DELAY), "", having("monitorClass").map(nanos).sum());
    }
}

#[test]
fn perf_script_gives_the_total_of_perf_report_with_any_fields() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let perf = |arguments: &str| {
        let mut perf = Command::new("perf");
        perf.args(arguments.split(' ')).current_dir(scratch.root());
        perf
    };
    let mut record = perf("record --no-buildid-cache --no-bpf-event -e cpu-clock -F 999 -g sh -c");
    output(record.arg("i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"));
    let report = output(&mut perf("report -i perf.data --stdio --no-children -g none --sort comm"));
    let total = report.lines().find_map(|line| line.strip_prefix("# Event count (approx.): "));
    let total = total.expect("it has a total").parse().expect("a number");
    for (name, options) in [
        ("plain", "script"),
        ("long", "script --header --ns --show-task-events -F +pid,+misc"),
        ("short", "script -F comm,tid,period,event,ip,sym"),
        ("flat", "script --hide-call-graph"),
    ] {
        let file = scratch.path(format!("{name}.txt"));
        fs::write(&file, output(perf(options).args(["-i", "perf.data"])))
            .expect("the folder is writable");
        assert_total(&imported(&server, &file)("on_cpu"), "task=sh;", total);
    }

    let refused = import(&server, &[&scratch.path("perf.data"), &scratch.path("plain.txt")]);
    assert!(!refused.status.success() && refused.stdout.contains("plain"), "{}", refused.stdout);
    assert!(refused.log.contains("perf script --header"), "{}", refused.log);
}

#[test]
fn a_cpuprofile_gives_the_time_up_to_its_last_sample() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let (script, file) = (scratch.path("a.js"), scratch.path("a.cpuprofile"));
    let source = "function spin() { let x = 1; for (let i = 0; i < 5e7; i++) x = x * 31 % 1009; return x }\nspin()";
    fs::write(&script, source).expect("the folder is writable");
    let mut node = clients::tool("node", "--cpu-prof --cpu-prof-name a.cpuprofile a.js");
    output(node.current_dir(scratch.root()));
    let own: Value =
        serde_json::from_slice(&fs::read(&file).expect("it was written")).expect("it is JSON");
    let times = own["timeDeltas"].as_array().into_iter().flatten().scan(0, |time, delta| {
        *time += delta.as_i64()?;
        Some(*time)
    });
    let rows = imported(&server, &file)(WALL);
    assert_total(&rows, "", times.max().unwrap_or(0).unsigned_abs() * 1000);
    let spin = format!(";spin {}:1:14", script.display());
    assert!(rows.iter().any(|it| it.0.ends_with(&spin)), "{rows:?}");
}
