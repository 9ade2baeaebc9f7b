//! An admin's deletion leaves what a server would hold that had never got those samples.

use std::{ops::Range, thread};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{
    Answer, DAY, EAGER, HOUR, Server, T0, Window,
    agent::{Agent, assert_fields},
    hour, wait_until,
};

const LAZY: &str = "--rollup-delay=30d";
const ALL_TIME: (&str, &str) = ("from", "0");

fn delete(server: &Server, params: &[(&str, &str)]) -> Answer {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
    server.request("DELETE", &format!("/api/v1/profiles?{query}"), &[], &[])
}

fn unix(seconds: &Range<i64>) -> [String; 2] {
    [seconds.start, seconds.end].map(|it| (*T0 + it).to_string())
}

/// A window's start after [`T0`], its pod, and its value. Pods `a` and `b` are one service's.
type Sent = (i64, &'static str, u64);

fn send(server: &Server, (start, pod, value): Sent) {
    let service = if pod == "c" { "db" } else { "web" };
    let labels = format!("service_name={service},container=main,pod={pod}");
    server.send(&Window::at(start).spent(&labels, &["main", pod], value));
}

/// Windows in two hours, from `first` on.
fn send_some(server: &Server, random: &mut Rng, first: i64) -> Vec<Sent> {
    let draw = |_| {
        let pod = random.choice(["a", "b", "c"]).unwrap();
        (first + 10 * random.i64(0..720), pod, random.u64(1..1 << 30))
    };
    let sent: Vec<Sent> = (0..40).map(draw).collect();
    for &it in &sent {
        send(server, it);
    }
    sent
}

/// In steps of `step` from `first` on, by the owners' series and by the services'.
#[track_caller]
fn assert_holds(server: &Server, sent: &[Sent], first: i64, step: i64) {
    for start in (first..first + 2 * HOUR).step_by(step.try_into().unwrap()) {
        let seconds = start..start + step;
        let line = |pod| {
            let own = sent.iter().filter(|it| it.1 == pod && seconds.contains(&it.0));
            own.map(|it| it.2).reduce(|a, b| a + b).map(|sum| format!("main;{pod} {sum}\n"))
        };
        let expected: String = ["a", "b", "c"].into_iter().filter_map(line).collect();
        let [from, until] = unix(&seconds);
        for query in ["{}", r#"{pod!=""}"#] {
            let found = server.folded(&[("from", &from), ("until", &until), ("query", query)]);
            assert_eq!(found, expected, "{query} from {}", start - first);
        }
    }
}

/// Deletes pod `a`'s windows in `asked`, which the server must widen to `gone`.
#[track_caller]
fn delete_from(server: &Server, sent: &mut Vec<Sent>, asked: &Range<i64>, gone: &Range<i64>) {
    let [from, until] = unix(asked);
    let params = [("pod", "a"), ("from", &from), ("until", &until)];
    let total: u64 =
        sent.extract_if(.., |it| it.1 == "a" && gone.contains(&it.0)).map(|it| it.2).sum();
    let expected = json!({
        "from": (*T0 + gone.start) * 1000, "until": (*T0 + gone.end) * 1000, "series": 1,
        "types": [{"id": "on_cpu", "unit": "nanoseconds", "total": total}],
    });
    assert_fields(
        &delete(server, &[&params[..], &[("dry_run", "true")]].concat()).json(),
        &expected,
    );
    assert_fields(&delete(server, &params).json(), &expected);
    assert_eq!(delete(server, &params).json()["series"], 0);
}

#[test]
fn samples_go_from_the_queue_and_from_every_tier_and_their_neighbours_stay() {
    let (server, mut random, first) =
        (Server::start(&[LAZY]), Rng::with_seed(1), hour() - 5 * HOUR);
    let roll_up = || {
        let _worker = server.replica(&[EAGER]);
        server.session().await_rollups();
    };
    let mut sent = send_some(&server, &mut random, first);
    roll_up();
    sent.extend(send_some(&server, &mut random, first));
    let seconds = first + 1010..first + HOUR + 2050;
    delete_from(&server, &mut sent, &seconds, &seconds);
    let check = || [450, 1200, HOUR].map(|step| assert_holds(&server, &sent, first, step));
    check();
    roll_up();
    check();
}

#[test]
fn where_only_sums_are_left_whole_slots_go_and_the_answer_says_so() {
    let server = Server::start(&[EAGER, "--window-retention=1d", "--rollup-retention=3d"]);
    let (mut session, mut random) = (server.session(), Rng::with_seed(2));
    wait_until("the floors have risen", || {
        session.number("SELECT floor_ns FROM tiers WHERE tier = 1") > 0
    });
    for (days, slot, gone) in [(2, 300, 900..3000), (5, HOUR, 0..HOUR)] {
        let first = hour() - days * DAY;
        let mut sent = send_some(&server, &mut random, first);
        session.await_rollups();
        let gone = first + gone.start..first + gone.end;
        delete_from(&server, &mut sent, &(first + 1010..first + 2950), &gone);
        for step in [slot, HOUR] {
            assert_holds(&server, &sent, first, step);
        }
    }
}

#[test]
fn deletions_beside_uploads_and_rollups_lose_nothing_else() {
    let (server, first) = (Server::start(&[EAGER]), hour() - 5 * HOUR);
    let other = server.replica(&[EAGER]);
    let all_of_a = [("pod", "a"), ALL_TIME];
    let mut sent = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut random = Rng::with_seed(3);
            (0..5).flat_map(|_| send_some(&other, &mut random, first)).collect::<Vec<_>>()
        });
        while !sender.is_finished() {
            delete(&server, &all_of_a).ok();
        }
        sender.join().unwrap()
    });
    delete(&server, &all_of_a).ok();
    sent.retain(|it| it.1 != "a");
    server.session().await_rollups();
    for step in [300, HOUR] {
        assert_holds(&server, &sent, first, step);
    }
}

#[test]
fn a_pod_that_should_have_opted_out_leaves_every_list_and_capture_and_can_come_back() {
    let server = Server::start(&[EAGER]);
    let other = server.replica(&[]);
    let vault = "service_name=vault,container=main,pod=vault-0";
    let window = |start| {
        Window::at(start).spent(vault, &["unseal"], 1).spent(
            "service_name=web,pod=web-0",
            &["serve"],
            20,
        )
    };
    let mut agent = Agent::registered(&server, "n");
    let id = server.begin_capture("{}", "10s", &mut [&mut agent]);
    other.send(&agent.part(id, 0, true, window(0)));
    other.send(&window(hour() - 2 * HOUR));
    server.session().await_rollups();

    let answer = delete(&server, &[("pod", "vault-0"), ALL_TIME]).json();
    assert_eq!(answer["captures"], json!([id]));
    assert_eq!(
        [server.folded(&[ALL_TIME]), server.captured(id, &[])],
        ["serve 40\n", "serve 20\n"]
    );
    for (label, left) in [("pod", "web-0"), ("service_name", "web")] {
        // Without a range, Grafana's lists read no samples.
        let (path, body) = ("/querier.v1.QuerierService/LabelValues", json!({"name": label}));
        let headers = [("content-type", "application/json")];
        let listed: Value =
            other.request("POST", path, &headers, body.to_string().as_bytes()).json();
        assert_eq!(listed["names"], json!([left]));
    }
    let named =
        "SELECT count(*) FROM (SELECT labels FROM series UNION ALL SELECT labels FROM owners) AS it
                 WHERE position('vault' IN labels) > 0";
    assert_eq!(server.session().number(named), 0);

    // That replica had the series' id in its cache.
    other.send(&window(10));
    assert_eq!(server.folded(&[("pod", "vault-0")]), "unseal 1\n");
}

#[test]
fn one_type_goes_alone_and_snapshots_keep_their_level() {
    let (server, start) = (Server::start(&[EAGER]), *T0 + hour() - 2 * HOUR);
    for second in (start..start + 60).step_by(10) {
        let push = |name: &str, text: &[u8]| {
            server.ingest(&format!("name={name}&from={second}&until={}", second + 10), text).ok();
        };
        push("app", b"main 1\n");
        push("app.inuse_space", if second == start + 20 { b"main 9000\n" } else { b"main 100\n" });
    }
    server.session().await_rollups();
    let in_use = ("type", "memory:inuse_space:bytes:space:bytes");
    let [from, until] = [20, 30].map(|it| (start + it).to_string());
    delete(&server, &[("query", "{}"), in_use, ("from", &from), ("until", &until)]).ok();
    assert_eq!([server.total(&[ALL_TIME, in_use]), server.total(&[ALL_TIME])], [100, 60_000_000]);
}

#[test]
fn what_a_deletion_or_a_dry_run_rewrites_costs_no_history_under_max_storage() {
    let (server, mut random) = (Server::plain(&[EAGER]), Rng::with_seed(4));
    for hours in 2..6 {
        let window = (0..8000).fold(Window::at(hour() - hours * HOUR), |window, n| {
            let frames = [n / 100, n % 100].map(|it: i32| it.to_string());
            window.spent("task=kept", &[&frames[0], &frames[1]], random.u64(1..1 << 40))
        });
        server.send(&(0..6).fold(window, |it, n| it.spent(&format!("task={n}"), &["main"], 1)));
    }
    let mut session = server.session();
    session.await_rollups();
    session.run("VACUUM");
    let limit = session.number("pg_database_size(current_database())");
    // No room is reused while it lasts.
    let mut dump = server.session();
    dump.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM tiers");
    for (task, dry_run) in (0..6).flat_map(|n| [(n, "true"), (n, "false")]) {
        delete(&server, &[("task", &task.to_string()), ("dry_run", dry_run), ALL_TIME]).ok();
    }
    assert!(session.number("pg_database_size(current_database())") > limit + 3_000_000);
    let limited = server.replica(&["--max-storage", &limit.to_string()]);
    limited.await_metric("database_bytes_max", limit.try_into().unwrap());
    assert!(!limited.log().contains("before its time"), "{}", limited.log());
}

#[test]
fn a_request_that_may_be_a_slip_deletes_nothing() {
    let server = Server::start(&[]);
    send(&server, (0, "a", 1));
    for (params, mentions) in [
        (&[ALL_TIME][..], "{}"),
        (&[("pod", ""), ALL_TIME], "query"),
        (&[("query", "{}")], "from"),
        (&[("query", "{}"), ("pod", ""), ALL_TIME], "pod"),
        (&[("query", "{}"), ("dry_run", ""), ALL_TIME], "dry_run"),
        (&[("query", "{}"), ("dryrun", "true"), ALL_TIME], "dryrun"),
    ] {
        delete(&server, params).assert_error(400, &[mentions]);
    }
    assert_eq!(server.total(&[]), 1);
}
