//! The types `alloc` and `faults`, and kills for lack of memory.

use profiler_model::{
    ProfileType, TypeId,
    memory::{self, OomKill},
};
use serde_json::json;

use crate::support::{Server, T0, Window};
use crate::top_and_diff::table;
use crate::waits::pairs;

const JVM: &str = "source=agent,node=a,service_name=tm,process=java,jvm=1";

fn bytes(window: Window, type_id: &TypeId, labels: &str, method: &str, bytes: u64) -> Window {
    window.with(ProfileType::Imported(type_id.clone()), &pairs(labels), &["run", method], bytes)
}

pub fn killed(mut window: Window, labels: &str, pid: u32, millis: i64) -> Window {
    OomKill { pid, time: *T0 * 1000 + millis }
        .add_to(&mut window.0.profile, pairs(labels).into_iter().collect());
    window
}

fn operator(job: &str, name: &str) -> String {
    format!(
        "{JVM},job={job},job_id={job},vertex=V,vertex_id=V,subtask=0,task=V (1/1),operator={name}"
    )
}

/// Orders is paused for most of its time.
fn paused(seconds: i64) -> Window {
    Window::at(seconds)
        .spent(
            &format!("{},state=sleeping,wait=gc", operator("Orders", "Sum")),
            &["run", "sum"],
            7_000_000_000,
        )
        .spent(
            &format!("{},state=running", operator("Orders", "Parse")),
            &["run", "parse"],
            3_000_000_000,
        )
}

#[test]
fn both_types_are_in_bytes_wherever_types_go() {
    let server = Server::start(&[]);
    let window = bytes(Window::at(0), &memory::ALLOC, JVM, "render", 3000);
    server.send(&killed(bytes(window, &memory::FAULTS, JVM, "leak", 4096), JVM, 1, 0));
    assert_eq!(
        table(&server.get("/api/v1/types", &[]).json()["types"], &["id", "unit"]),
        json!([["alloc", "bytes"], ["faults", "bytes"]])
    );
    for (name, id, total) in [("alloc", &memory::ALLOC, 3000), ("faults", &memory::FAULTS, 4096)] {
        for (route, more) in [
            ("flamegraph", None),
            ("top", None),
            ("timeline", None),
            ("diff", Some(("base_query", "{}"))),
        ] {
            let answer = server
                .get(&format!("/api/v1/{route}"), &[&[("type", name)], more.as_slice()].concat())
                .json();
            assert_eq!(
                [&answer["unit"], &answer["total"]],
                [&json!("bytes"), &json!(total)],
                "{route}"
            );
        }
        let query = format!("{}{{}}", **id);
        let grafana = server
            .get("/pyroscope/render", &[("query", &query), ("from", "now-1h"), ("until", "now")])
            .json();
        assert_eq!(
            [&grafana["flamebearer"]["numTicks"], &grafana["metadata"]["units"]],
            [&json!(total), &json!("bytes")]
        );
    }
}

#[test]
fn an_operators_rate_is_over_all_of_its_jobs_time() {
    let server = Server::start(&[]);
    server.send(&bytes(paused(0), &memory::ALLOC, &operator("Orders", "Parse"), "parse", 8000));
    server.send(&paused(10));
    let job = &server.get("/api/v1/operators", &[]).json()["jobs"][0];
    let rate = json!({"bytes": 8000, "bytes_per_second": 400.0});
    assert_eq!([&job["allocation"], &job["vertices"][0]["allocation"]], [&rate; 2]);
    assert_eq!(
        table(&job["vertices"][0]["operators"], &["operator", "allocation"]),
        json!([["Sum", null], ["Parse", rate]])
    );
}

#[test]
fn a_verdict_of_gc_names_who_allocates_most_in_that_jvm_whoever_it_is() {
    let elsewhere = operator("Clicks", "Far").replace("node=a", "node=b");
    for (labels, words) in [
        (operator("Orders", "Parse"), "“Parse”"),
        (operator("Clicks", "Join"), "“Join” of the job “Clicks”"),
        (format!("{JVM},task=reporter"), "the thread “reporter”"),
    ] {
        let server = Server::start(&[]);
        let window = bytes(paused(0), &memory::ALLOC, &labels, "hoard", 3000);
        let window = bytes(window, &memory::ALLOC, &operator("Orders", "Sum"), "sum", 1000);
        server.send(&bytes(window, &memory::ALLOC, &elsewhere, "far", 9000));
        let verdict = &server.get("/api/v1/bottleneck", &[("job", "Orders")]).json()["jobs"][0];
        let (text, allocator) =
            (verdict["text"].as_str().unwrap(), &verdict["bottleneck"]["allocator"]);
        assert!(
            text.ends_with(&format!("The most is allocated by {words}, 75% of all, at hoard.")),
            "{text}"
        );
        assert_eq!(
            server.folded(&[("type", "alloc"), ("query", allocator["query"].as_str().unwrap())]),
            "run;hoard 3000\n"
        );
    }
}

#[test]
fn a_kill_is_marked_once_for_any_of_its_threads_and_only_in_its_range() {
    let server = Server::start(&[]);
    server.send(&killed(killed(paused(0), "pod=tm-0,task=a", 7, 9999), "pod=tm-0,task=b", 7, 9999));
    server.send(&killed(
        killed(paused(10), "pod=tm-0,task=c", 7, 10_001),
        "pod=tm-0,task=a",
        8,
        15_000,
    ));
    let kills = |params: &[(&str, &str)]| {
        table(
            &server.get("/api/v1/timeline", params).json()["oom_kills"],
            &["pid", "time", "labels"],
        )
    };
    let [first, second] =
        [(7, 9999), (8, 15_000)].map(|(pid, at)| json!([pid, *T0 * 1000 + at, {"pod": "tm-0"}]));
    assert_eq!(kills(&[("type", "faults")]), json!([first, second]));
    assert_eq!(kills(&[("task", "b"), ("operator", "Sum")]), json!([first]));
    assert_eq!(
        kills(&[("until", &(*T0 + 12).to_string()), ("from", &T0.to_string())]),
        json!([first])
    );
    assert_eq!(kills(&[("pod", "tm-1")]), json!([]));
}
