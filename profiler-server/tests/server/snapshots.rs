//! Snapshots are averaged over time and summed across pods, on every route and from every tier.

use serde_json::{Value, json};

use crate::support::{EAGER, HOUR, Server, T0, command, hour, pprof::Pprof};

const IN_USE: &str = "memory:inuse_space:bytes:space:bytes";
const GOROUTINES: &str = "goroutines:goroutine:count:goroutine:count";
const MIB: u64 = 1 << 20;

/// Unix seconds, from the start of an hour that is over.
fn at(seconds: i64) -> i64 {
    *T0 + hour() - 3 * HOUR + seconds
}

/// Three quarters of the memory are a cache's. Without a length the upload is an instant, as Go's heap files are.
fn push(server: &Server, service: &str, pod: &str, start: i64, length: Option<i64>, mib: u64) {
    let until = length.map(|it| format!("&until={}", at(start + it))).unwrap_or_default();
    let query = format!("name={service}.inuse_space%7Bpod={pod}%7D&from={}{until}", at(start));
    let folded = format!("main;cache {}\nmain;buffers {}\n", mib * MIB / 4 * 3, mib * MIB / 4);
    server.ingest(&query, folded.as_bytes()).ok();
}

struct Subject<'a> {
    server: &'a Server,
    type_id: &'a str,
    selector: String,
    range: [i64; 2],
}

impl<'a> Subject<'a> {
    fn new(server: &'a Server, service: &str, range: [i64; 2]) -> Self {
        Self { server, type_id: IN_USE, selector: format!("{{service_name={service:?}}}"), range }
    }

    fn get(&self, route: &str, more: &[(&str, &str)]) -> Value {
        let [from, until] = self.range.map(|it| at(it).to_string());
        let params =
            [("type", self.type_id), ("query", &self.selector), ("from", &from), ("until", &until)];
        self.server.get(&format!("/api/v1/{route}"), &[&params, more].concat()).json()
    }

    fn call(&self, method: &str, step: f64) -> Value {
        let [start, end] = self.range.map(|it| at(it) * 1000);
        let request = json!({
            "profileTypeID": self.type_id, "labelSelector": self.selector, "start": start, "end": end, "step": step,
        });
        let path = format!("/querier.v1.QuerierService/{method}");
        let headers = [("content-type", "application/json")];
        self.server.request("POST", &path, &headers, request.to_string().as_bytes()).json()
    }

    /// The total, on which all routes must agree.
    #[track_caller]
    fn total(&self) -> u64 {
        let graph = self.get("flamegraph", &[]);
        assert_eq!(graph["average"], true);
        let others = [
            self.get("top", &[])["total"].clone(),
            self.get("timeline", &[("step", "10s")])["total"].clone(),
            self.get("timeline", &[("step", "1h"), ("group_by", "pod")])["total"].clone(),
            self.get("diff", &[("base_query", &self.selector)])["base_total"].clone(),
            self.call("SelectMergeStacktraces", 0.0)["flamegraph"]["total"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap(),
        ];
        assert!(others.iter().all(|it| *it == graph["total"]), "{} and {others:?}", graph["total"]);
        graph["total"].as_u64().unwrap()
    }

    /// The timeline's values, in MiB.
    fn levels(&self, step: &str) -> Vec<f64> {
        values(&self.get("timeline", &[("step", step)]))
    }
}

fn values(timeline: &Value) -> Vec<f64> {
    let points = timeline["series"][0]["points"].as_array().unwrap().iter();
    points.map(|it| it["value"].as_f64().unwrap() / MIB as f64).collect()
}

/// Checks the uploads while they are queued, and again from the tiers.
fn on_every_tier(upload: impl Fn(&Server), check: impl Fn(&Server)) {
    let server = Server::start(&["--rollup-delay=1h"]);
    upload(&server);
    check(&server);
    let _worker = server.replica(&[EAGER]);
    server.session().await_rollups();
    check(&server);
}

#[test]
fn a_steady_heap_reads_as_it_is_however_often_it_is_pushed() {
    let upload = |server: &Server| {
        for start in (0..600).step_by(10) {
            push(server, "windows", "a", start, Some(10), 100);
            push(server, "instants", "a", start, None, 100);
        }
    };
    on_every_tier(upload, |server| {
        for service in ["windows", "instants"] {
            for range in [[0, HOUR], [0, 600], [295, 333], [20, 21]] {
                assert_eq!(
                    Subject::new(server, service, range).total(),
                    100 * MIB,
                    "{service} {range:?}"
                );
            }
            let subject = Subject::new(server, service, [0, 600]);
            for (step, points) in [("1s", 600), ("15s", 40), ("1m", 10), ("5m", 2), ("1h", 1)] {
                assert_eq!(subject.levels(step), vec![100.0; points], "{service} {step}");
            }
            assert_eq!(values(&subject.call("SelectSeries", 15.0)), [100.0; 40]);
            let nodes = &subject.get("flamegraph", &[])["nodes"];
            assert_eq!([&nodes[2]["self"], &nodes[3]["self"]], [25 * MIB, 75 * MIB]);
        }
    });
}

#[test]
fn pods_add_up_while_they_run_together_and_not_when_one_follows_the_other() {
    let upload = |server: &Server| {
        for (name, length) in [("windows", true), ("instants", false)] {
            let send = |kind: &str, pod, starts: std::ops::Range<i64>, turn: u8, mib| {
                for start in starts.step_by(turn.into()) {
                    let length = length.then_some(turn.into());
                    push(server, &format!("{kind}-{name}"), pod, start, length, mib);
                }
            };
            // Neither their moments nor their rates agree.
            send("together", "a", 0..600, 30, 100);
            send("together", "b", 7..600, 60, 20);
            send("replaced", "a", 0..450, 30, 100);
            send("replaced", "b", 450..600, 30, 20);
        }
        for start in (0..600).step_by(60) {
            push(server, "unlabelled", "", start, Some(60), 100);
            push(server, "unlabelled", "", start + 25, Some(60), 20);
        }
        push(server, "files", "a", 0, None, 100);
        push(server, "files", "b", 40, None, 20);
    };
    on_every_tier(upload, |server| {
        for range in [[0, HOUR], [0, 600], [60, 180]] {
            for service in ["together-windows", "together-instants", "unlabelled"] {
                let subject = Subject::new(server, service, range);
                assert_eq!(subject.total(), 120 * MIB, "{service} {range:?}");
                assert_eq!(subject.levels("30s")[..4], [120.0; 4], "{service} {range:?}");
            }
        }
        assert_eq!(Subject::new(server, "files", [0, HOUR]).total(), 120 * MIB);
        for service in ["replaced-windows", "replaced-instants"] {
            let mut subject = Subject::new(server, service, [0, HOUR]);
            assert_eq!(subject.total(), (100 * 450 + 20 * 150) / 600 * MIB, "{service}");
            assert_eq!(subject.levels("150s"), [100.0, 100.0, 100.0, 20.0], "{service}");
            subject.selector = format!("{{service_name={service:?},pod=\"b\"}}");
            assert_eq!(subject.total(), 20 * MIB, "{service}");
        }
    });
}

#[test]
fn a_range_between_two_snapshots_of_a_pod_has_the_earlier_one() {
    let upload = |server: &Server| {
        for (service, is_instant) in [("windows", false), ("instants", true)] {
            let send = |pod, start, turn, mib| {
                push(server, service, pod, start, (!is_instant).then_some(turn), mib);
            };
            (0..2100).step_by(30).for_each(|start| send("fast", start, 30, 100));
            for (start, mib) in [(7, 20), (607, 40), (1207, 60)] {
                send("slow", start, 600, mib);
            }
            (10..100).step_by(30).for_each(|start| send("gone", start, 30, 1000));
        }
    };
    on_every_tier(upload, |server| {
        for service in ["windows", "instants"] {
            for (range, step, points, mib) in [
                ([305, 315], "5s", 2, 120_u8),
                ([625, 635], "5s", 2, 140),
                ([900, 1200], "1m", 5, 140),
                ([1220, 1790], "10s", 57, 160),
            ] {
                let subject = Subject::new(server, service, range);
                assert_eq!(subject.total(), u64::from(mib) * MIB, "{service} {range:?}");
                let expected = vec![f64::from(mib); points];
                assert_eq!(subject.levels(step)[..points], expected, "{service} {range:?}");
            }
            let mut slow = Subject::new(server, service, [900, 1200]);
            slow.selector = format!("{{service_name={service:?},pod=\"slow\"}}");
            let timeline = slow.get("timeline", &[]);
            assert_eq!([&timeline["from"], &timeline["until"]], [at(900) * 1000, at(1200) * 1000]);
            assert_eq!(Subject::new(server, service, [1900, 1960]).total(), 100 * MIB, "{service}");
            assert_eq!(Subject::new(server, service, [2500, 2510]).total(), 0, "{service}");
            let empty =
                Subject::new(server, service, [905, 905]).call("SelectMergeStacktraces", 0.0);
            assert!(empty["flamegraph"]["total"].as_str().is_none_or(|it| it == "0"), "{empty}");
        }
    });
}

#[test]
fn pods_that_take_turns_once_an_hour_add_up_in_a_range_of_less() {
    let upload = |server: &Server| {
        for (pod, start) in [("a", 0), ("b", 1800), ("a", 3600), ("b", 5400)] {
            push(server, "hourly", pod, start, None, 100);
        }
    };
    on_every_tier(upload, |server| {
        for range in [[1900, 5300], [1700, 4000], [3700, 3800]] {
            assert_eq!(Subject::new(server, "hourly", range).total(), 200 * MIB, "{range:?}");
        }
    });
}

#[test]
fn a_lone_file_is_no_part_of_one_that_is_uploaded_after_it() {
    let server = Server::start(&[]);
    push(&server, "files", "before", 0, None, 100);
    push(&server, "files", "after", 60, None, 20);
    assert_eq!(Subject::new(&server, "files", [60, 61]).total(), 20 * MIB);
}

#[test]
fn a_standing_snapshot_keeps_its_level_where_the_range_grows_to_a_slot() {
    let server = Server::start(&[EAGER]);
    for start in [7, 1207] {
        push(&server, "app", "slow", start, Some(1200), 20);
    }
    (600..630).step_by(10).for_each(|start| push(&server, "app", "job", start, Some(10), 100));
    let mut session = server.session();
    session.await_rollups();
    session.run(&format!("UPDATE tiers SET floor_ns = {}000000000 WHERE tier = 0", at(HOUR)));
    let levels = Subject::new(&server, "app", [800, 810]).levels("10s");
    assert_eq!(levels, [vec![120.0; 3], vec![20.0; 18]].concat());
}

#[test]
fn a_snapshot_weighs_its_length_and_time_without_any_weighs_nothing() {
    let upload = |server: &Server| {
        push(server, "uneven", "a", 0, Some(10), 100);
        push(server, "uneven", "a", 10, Some(50), 400);
        for start in (0..60).step_by(10) {
            push(server, "paused", "a", start, Some(10), 100);
            push(server, "paused", "a", 3000 + start, Some(10), 200);
            push(server, "paused", "b", 1500 + start, Some(10), 300);
        }
    };
    on_every_tier(upload, |server| {
        for range in [[0, 299], [0, 300], [0, HOUR]] {
            assert_eq!(Subject::new(server, "uneven", range).total(), 350 * MIB, "{range:?}");
        }
        let paused = Subject::new(server, "paused", [0, HOUR]);
        assert_eq!((paused.total(), paused.levels("5m")), (200 * MIB, vec![100.0, 300.0, 200.0]));
    });
}

#[test]
fn snapshots_that_come_late_and_out_of_order_change_no_level() {
    let server = Server::start(&[EAGER]);
    for first in [0, 10, 20] {
        for start in (first..300).step_by(30) {
            push(&server, "windows", "a", start, Some(10), 100);
            push(&server, "instants", "a", start, None, 100);
        }
        server.session().await_rollups();
    }
    for service in ["windows", "instants"] {
        for range in [[0, 300], [0, HOUR]] {
            let subject = Subject::new(&server, service, range);
            assert_eq!(
                (subject.total(), subject.levels("5m")),
                (100 * MIB, vec![100.0]),
                "{service}"
            );
        }
    }
}

#[test]
fn goroutines_with_a_label_count_only_for_the_snapshots_that_have_them() {
    let upload = |server: &Server| {
        for turn in 0..10 {
            let mut profile =
                Pprof::new("goroutine/count", "goroutine/count").with(&["idle"], &[7], &[]);
            if turn == 4 {
                profile = profile.with(&["serve"], &[30], &[("handler", "export")]);
            }
            server.ingest(&format!("name=api&from={}", at(10 * turn)), &profile.bytes()).ok();
        }
    };
    on_every_tier(upload, |server| {
        let types = server.get("/api/v1/types", &[("from", "now-1d")]).json();
        let type_id = types["types"][0]["id"].as_str().unwrap();
        assert!(type_id.ends_with(&GOROUTINES["goroutines".len()..]), "{type_id}");
        for range in [[0, 100], [0, HOUR]] {
            let mut subject = Subject { type_id, ..Subject::new(server, "api", range) };
            assert_eq!(subject.total(), 7 + 3);
            subject.selector = r#"{handler="export"}"#.to_owned();
            assert_eq!(subject.total(), 3);
        }
        for (range, total) in [([42, 48], 30), ([52, 58], 0), ([45, 55], 0)] {
            let selector = r#"{handler="export"}"#.to_owned();
            assert_eq!(Subject { server, type_id, selector, range }.total(), total, "{range:?}");
        }

        let mut guarded = command();
        guarded.args(["--database-url", &server.database_url("postgres")]);
        let guarded = server
            .beside(guarded.env("PROFILER_READ_TOKEN", "reader-of-exports {handler='export'}"));
        let path = format!("/api/v1/flamegraph?type={type_id}&from={}&until={}", at(0), at(100));
        let token = [("authorization", "Bearer reader-of-exports")];
        assert_eq!(guarded.request("GET", &path, &token, &[]).json()["total"], 3);
    });
}

#[test]
fn types_and_replicas_that_share_their_labels_are_told_apart() {
    let upload = |server: &Server| {
        for start in (0..600).step_by(30) {
            for (replica, delay) in [("one", 0), ("other", 7)] {
                let heap = Pprof::new("inuse_space/bytes", "space/bytes").with(&["f"], &[100], &[]);
                let goroutines =
                    Pprof::new("goroutine/count", "goroutine/count").with(&["f"], &[5], &[]);
                for (file, later) in [(heap, 0), (goroutines, 2)] {
                    let from = at(start + delay + later);
                    let query = format!("name=app%7B__session_id__={replica}%7D&from={from}");
                    server.ingest(&query, &file.bytes()).ok();
                }
            }
        }
    };
    on_every_tier(upload, |server| {
        for range in [[0, HOUR], [0, 600], [60, 180]] {
            assert_eq!(Subject::new(server, "app", range).total(), 200, "{range:?}");
        }
    });
}
