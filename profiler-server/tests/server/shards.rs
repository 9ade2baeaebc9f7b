//! Several shards answer as one does, and more can be added.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{
    support::{EAGER, HOUR, Server, T0, Window, hour, questions, wait_until},
    teams::work_of,
};

const NO_ROLLUPS: &str = "--rollup-delay=99y";

/// Agents whose windows cover a part of what their service pushes, and snapshots in uneven turns. Both make values that
/// are not whole. Each service meets the stacks in another order.
fn send_a_fleet(servers: [&Server; 2], start: i64) {
    let mut random = fastrand::Rng::with_seed(24);
    for (turn, second) in
        [start - 10, start, start + 23, start + HOUR, 0, 11].into_iter().enumerate()
    {
        for team in ["shop", "bank", "mail", "maps"] {
            let mut window = work_of(Window::at(second), team, "scheduler");
            window.0.sequence = turn as u64;
            let mut lines: Vec<_> =
                (0..12).map(|leaf| format!("main;f{leaf} {}\n", random.u64(1..5000))).collect();
            random.shuffle(&mut lines);
            let (from, length) = (*T0 + second + 3, random.i64(7..=10));
            for server in servers {
                server.send(&window);
                for (kind, units) in [("cpu", "nanoseconds"), ("inuse_space", "bytes")] {
                    let import = format!(
                        "name={team}.{kind}&units={units}&from={from}&until={}",
                        from + length + 1
                    );
                    server.ingest(&import, lines.concat().as_bytes()).ok();
                }
            }
        }
    }
}

#[test]
fn every_route_gives_the_same_bytes_as_with_one_shard_before_and_after_the_rollups() {
    let (sharded, plain, start) =
        (Server::start(&[NO_ROLLUPS]), Server::plain(&[NO_ROLLUPS]), hour() - 2 * HOUR);
    send_a_fleet([&sharded, &plain], start);
    assert_eq!(sharded.session().number("SELECT count(*) FROM frames WHERE name = 'work'"), 3);

    let questions = questions::all(*T0 + start - 20, *T0 + 60);
    questions::assert_same(&questions, (&sharded, "none"), (&plain, "none"));
    for server in [&sharded, &plain] {
        let _worker = server.replica(&[EAGER]);
        server.session().await_rollups();
    }
    questions::assert_same(&questions, (&sharded, "none"), (&plain, "none"));
}

#[test]
fn a_timeline_from_rollups_does_not_depend_on_which_shards_a_services_pods_are_in() {
    let (servers, start) = ([Server::start(&[EAGER]), Server::plain(&[EAGER])], hour() - 3 * HOUR);
    for pod in 0..12 {
        let labels = format!("service_name=web,pod=p{pod},container=c");
        let window = Window::at(start + 293 * pod).spent(&labels, &["main"], 1_000_003);
        let again = Window::at(start + 293 * pod + 97).spent(&labels, &["main"], 7);
        for server in &servers {
            server.send(&window);
            server.send(&again);
        }
    }
    for server in &servers {
        server.session().await_rollups();
    }
    for (step, early) in [("7m", 0), ("70m", HOUR / 2 + HOUR / 12)] {
        let [from, until] = [-early, 2 * HOUR].map(|it| (*T0 + start + it).to_string());
        let params = [("from", &*from), ("until", &until), ("step", step)];
        let [sharded, plain] =
            servers.each_ref().map(|it| it.get("/api/v1/timeline", &params).json());
        assert_eq!((&sharded, &plain["total"]), (&plain, &(12 * 1_000_010).into()));
    }
}

/// Runs `change` while agents send batches of 1 ns, each until it is acknowledged. It gets a function that waits for
/// more of them. In the end each has counted once, and counts no more when it is sent again.
pub fn under_ingest(server: &Server, change: impl FnOnce(&dyn Fn())) {
    let (is_over, acknowledged, start) =
        (AtomicBool::new(false), AtomicU64::new(0), hour() - 2 * HOUR);
    let from = (*T0 + start).to_string();
    let range = [("from", &*from)];
    let agent = |agent: u64| {
        let mut sent = Vec::new();
        while !is_over.load(Relaxed) {
            let number = sent.len() as u64;
            let leaf = format!("f{agent}_{number}");
            let labels = format!("service_name=s,process=p{agent},task=t{}", number % 7);
            let mut window =
                Window::at(start + number.cast_signed() / 2).spent(&labels, &["main", &leaf], 1);
            (window.0.instance, window.0.sequence) =
                (uuid::Uuid::from_u64_pair(2, 8 * agent + number % 8), number);
            wait_until("a batch is acknowledged", || {
                let answer = server.upload(&window);
                assert!([200, 503].contains(&answer.status), "{}", answer.text());
                answer.status == 200
            });
            acknowledged.fetch_add(1, Relaxed);
            sent.push((window, format!("main;{leaf} 1\n")));
        }
        sent
    };
    let reader = || {
        while !is_over.load(Relaxed) {
            let (before, answer) = (acknowledged.load(Relaxed), server.graph(&range));
            assert!(
                answer.status == 503 || answer.json()["total"].as_u64().unwrap() >= before,
                "a total is too small"
            );
        }
    };
    let sent: Vec<_> = std::thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        let agents = [0, 1].map(|number| scope.spawn(move || agent(number)));
        scope.spawn(reader);
        let more = || {
            let enough = acknowledged.load(Relaxed) + 20;
            wait_until("more batches are stored", || acknowledged.load(Relaxed) >= enough);
        };
        more();
        change(&more);
        more();
        is_over.store(true, Relaxed);
        agents.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    for (window, _) in &sent {
        assert_eq!(server.send(window), "duplicate");
    }
    let mut expected: Vec<_> = sent.into_iter().map(|it| it.1).collect();
    expected.sort_by(|one, other| one.split(' ').next().cmp(&other.split(' ').next()));
    assert_eq!(server.folded(&range), expected.concat());
    server.session().await_rollups();
    assert_eq!(server.folded(&range), expected.concat());
}

/// Ends the threads of a test that has failed.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn shards_that_are_added_under_ingest_take_new_batches_and_no_batch_counts_twice() {
    let server = Server::unsharded(&[EAGER]);
    under_ingest(&server, |more| {
        drop(server.replica(&["--shards=4"]));
        wait_until("every shard has samples", || {
            more();
            server.session().number("SELECT count(*) FROM frames WHERE name = 'main'") == 4
        });
    });
    drop(server.replica(&["--shards=2"]));
    assert_eq!(server.session().number("SELECT count(*) FROM shards"), 4);
}

#[test]
fn ids_that_a_sequence_hands_out_again_replace_no_row() {
    let server = Server::unsharded(&[]);
    let window = |name: &str| Window::at(0).spent(&format!("process={name}"), &[name], 1);
    for name in ["a", "b", "c"] {
        server.send(&window(name));
    }
    server.session().run("SELECT setval(oid, 1, false) FROM pg_class WHERE relname ~ '^(owners|series|frames|stacks)_id_seq'");
    assert_eq!(server.send(&window("d")), "stored");
    assert_eq!(
        server.folded(&[("group_by", "process")]),
        "process=a;a 1\nprocess=b;b 1\nprocess=c;c 1\nprocess=d;d 1\n"
    );
}
