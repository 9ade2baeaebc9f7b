//! Every batch counts exactly once, whoever delivers it and whatever else is under way.

use std::{collections::BTreeMap, fmt::Write, thread};

use profiler_model::{Batch, BatchLimits, batch};

use crate::support::{OFF, ON, Server, T0, Window, assert_mentions};

#[test]
fn a_batch_sent_twice_counts_once() {
    let server = Server::start(&[]);
    let mut window = Window::simple(0, 700);
    assert_eq!([server.send(&window), server.send(&window)], ["stored", "duplicate"]);
    assert_eq!(server.folded(&[]), "main;work 700\n");

    window.0.sequence = u64::MAX;
    assert_eq!(server.send(&window), "stored");
    assert_eq!(server.folded(&[]), "main;work 1400\n");
    assert_mentions(
        &server.get("/metrics", &[]).ok().text(),
        &[
            "profiler_server_batches_total{outcome=\"stored\"} 2\n",
            "profiler_server_batches_total{outcome=\"duplicate\"} 1\n",
            "profiler_server_stored_samples_total 2\n",
            "profiler_server_requests_total{route=\"/api/v1/batches\",status=\"200\"} 3\n",
        ],
    );
}

#[test]
fn two_replicas_taking_one_batch_at_once_count_it_once() {
    let server = Server::start(&[]);
    let (replica, window, mut session) =
        (server.replica(&[]), Window::simple(0, 700), server.session());
    server.send(&Window::at(0));
    thread::scope(|scope| {
        session.hold("chunks");
        let first = scope.spawn(|| server.send(&window));
        session.wait_for_blocked("INSERT INTO chunks");
        let second = scope.spawn(|| replica.send(&window));
        session.wait_for_blocked("INSERT INTO batches");
        assert!(!first.is_finished() && !second.is_finished(), "an answer came before the commit");
        session.release();
        assert_eq!([first.join().unwrap(), second.join().unwrap()], ["stored", "duplicate"]);
    });
    assert_eq!(replica.folded(&[]), "main;work 700\n");
}

#[test]
fn a_stack_whose_prefix_a_rival_inserts_first_stays_whole() {
    let server = Server::unsharded(&[]);
    let (replica, mut session) = (server.replica(&[]), server.session());
    // Sixteen frames make a row.
    let window = |letters: &str, value| {
        let frames: Vec<_> = letters.split(' ').flat_map(|name| [name; 16]).collect();
        Window::at(0).with(ON, &[], &frames, value)
    };
    // The frames and the series exist, so the two meet only at the stacks.
    server.send(&window("c b a", 1));
    thread::scope(|scope| {
        session.hold("chunks");
        scope.spawn(|| server.send(&window("a b", 20)));
        session.wait_for_blocked("INSERT INTO chunks");
        scope.spawn(|| replica.send(&window("a b c", 300)));
        session.wait_for_blocked("INSERT INTO stacks");
        session.release();
    });
    let [a, b, c] = ["a", "b", "c"].map(|name| [name; 16].join(";"));
    assert_eq!(server.folded(&[]), format!("{a};{b} 20\n{a};{b};{c} 300\n{c};{b};{a} 1\n"));
    assert_eq!(session.number("SELECT count(*) FROM stacks"), 6);
}

#[test]
fn many_writers_of_the_same_new_rows_in_different_orders_all_succeed() {
    let server = Server::start(&[]);
    let replica = server.replica(&["--cache-entries", "5"]);
    let mut expected = BTreeMap::<String, u64>::new();
    let mut writers = Vec::new();
    for writer in 0..8_u64 {
        let windows = (0..6).map(|round| {
            (0..60).fold(Window::at(round * 10), |window, step| {
                // 7 and 61 have no common factor, so each writer walks the same items from another place.
                let item = (step * 7 * (writer + 1) + writer * 13) % 61;
                let names =
                    [format!("r{round}"), format!("f{}", item % 5), format!("g{round}-{item}")];
                let process = format!("p{round}-{}", item % 9);
                *expected.entry(format!("process={process};{}", names.join(";"))).or_default() +=
                    item + 1;
                let labels = [("process", &*process), ("task", &*names[2])];
                window.with(ON, &labels, &names.each_ref().map(String::as_str), item + 1)
            })
        });
        writers.push(windows.collect::<Vec<_>>());
    }
    thread::scope(|scope| {
        for (windows, target) in writers.iter().zip([&server, &replica].into_iter().cycle()) {
            scope.spawn(move || {
                for window in windows {
                    assert_eq!(target.send(window), "stored");
                }
            });
        }
    });
    let lines = expected.iter().fold(String::new(), |mut lines, (stack, value)| {
        writeln!(lines, "{stack} {value}").unwrap();
        lines
    });
    assert_eq!(server.folded(&[("group_by", "process")]), lines);
}

#[test]
fn the_dictionary_holds_each_thing_once_under_dense_ids_and_marks_its_use() {
    let server = Server::unsharded(&[]);
    let mut session = server.session();
    let pod = |process| [("pod", "web-0"), ("container", "web"), ("process", process)];
    let window = |leaf| {
        Window::at(0).with(ON, &pod("sh"), &["main", leaf], 1).with(OFF, &pod("java"), &["main"], 1)
    };
    server.send(&window("old"));
    for table in ["owners", "series", "frames", "stacks"] {
        session.run(&format!("UPDATE {table} SET last_used_day = last_used_day - 2"));
    }
    // Its cache is empty, like any server's on a new day.
    server.replica(&[]).send(&window("new"));

    let used_lately = format!("count(*) FILTER (WHERE last_used_day >= {})", *T0 / 86_400);
    for (table, rows, used) in
        [("owners", 1, 1), ("series", 2, 2), ("frames", 3, 2), ("stacks", 3, 2)]
    {
        let found = ["count(*)", "max(id)", &used_lately]
            .map(|what| session.number(&format!("SELECT {what} FROM {table}")));
        assert_eq!(found, [rows, rows, used], "{table}");
    }
    assert_eq!(session.number("SELECT count(*) FROM chunks"), 2);
}

#[test]
fn empty_batches_deep_stacks_and_split_windows_are_stored() {
    let server = Server::start(&[]);
    assert_eq!(server.send(&Window::at(0)), "stored");
    assert_eq!(server.total(&[]), 0);

    server.send(&Window::at(0).with(ON, &[], &["again"].repeat(4096), 5).with(ON, &[], &[], 3));
    assert_eq!(
        server.folded(&[]),
        format!("[no stack] 3\n{} 5\n", ["again"].repeat(4096).join(";"))
    );

    let whole = (1..=100)
        .fold(Window::at(10), |window, n| window.with(OFF, &[], &["main", &format!("f{n}")], n))
        .0;
    let parts =
        batch::split(whole.profile.clone(), &BatchLimits { entries: 100, ..BatchLimits::DEFAULT });
    assert!(parts.len() > 2);
    for (sequence, profile) in (0..).zip(parts) {
        server.send(&Window(Batch { sequence, profile, captures: Vec::new(), ..whole }));
    }
    assert_eq!(server.total(&[("type", "off_cpu")]), 5050);
}

#[test]
fn new_series_beyond_the_limit_lose_their_finest_labels_and_keep_their_time() {
    let server = Server::unsharded(&["--max-new-series", "2"]);
    let send = |process, series: &[(&str, &str, u64)]| {
        server.send(&series.iter().fold(Window::at(0), |window, &(job, task, value)| {
            window.with(ON, &[("process", process), ("job", job), ("task", task)], &["f"], value)
        }))
    };
    let stored = |process| {
        server.folded(&[("query", &format!("{{process='{process}'}}")), ("group_by", "job,task")])
    };
    send("noisy", &[("j", "a", 1), ("j", "b", 2), ("j", "c", 4), ("j", "d", 8)]);
    send("noisy", &[("j", "a", 16), ("k", "e", 32), ("l", "f", 64), ("m", "g", 128)]);
    send("quiet", &[("j", "z", 1)]);
    assert_eq!(
        stored("noisy"),
        "job=[other];task=[other];f 192\njob=j;task=[other];f 12\njob=j;task=a;f 17\njob=j;task=b;f 2\n\
         job=k;task=[other];f 32\n"
    );
    assert_eq!(stored("quiet"), "job=j;task=z;f 1\n");

    server.session().run("UPDATE series_quotas SET since = now() - interval '61 minutes'");
    send("noisy", &[("n", "later", 256)]);
    assert_eq!(server.total(&[("task", "later")]), 256);
}

#[test]
fn endless_spark_executions_make_a_bounded_number_of_series() {
    let server = Server::start(&["--max-new-series", "2"]);
    server.send(&(0..50).map(|n| n.to_string()).fold(Window::at(0), |window, id| {
        window.with(ON, &[("job_group", &id), ("sql_execution_id", &id)], &["f"], 1)
    }));
    // Two keep their labels, and the other 48 share one series.
    assert_eq!(server.session().number("SELECT count(*) FROM series"), 3);
    assert_eq!(server.total(&[("query", "{job_group='[other]',sql_execution_id='[other]'}")]), 48);
    assert_eq!(server.total(&[]), 50);
}
