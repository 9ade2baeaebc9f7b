//! Go's heap, mutex and block files count from their program's start. A range has what was added within it.

use std::thread;

use rustix::process::Signal;

use crate::support::{
    DAY, SECOND, Server, T0, assert_mentions,
    import::{form, push_request},
    pprof::{Mapping, Pprof},
    wait_until,
};

const ALLOCATED: &str = "memory:alloc_space:bytes:space:bytes";
const HEAP: &str = "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes";

/// As Go writes it, `second` seconds after [`T0`]: the bytes that each function has allocated so far.
fn heap(second: i64, allocated: &[(&str, i64)]) -> Pprof {
    let file = allocated.iter().fold(Pprof::new(HEAP, "space/bytes"), |file, &(name, bytes)| {
        file.with(&[name], &[bytes / 10, bytes, 1, 64], &[])
    });
    Pprof { time_nanos: (*T0 + second) * SECOND, ..file }
}

/// As on Linux, where each process has its vDSO at an address of its own.
fn of_process(process: u64, mut file: Pprof) -> Pprof {
    let name = file.string("[vdso]");
    file.mappings.push(Mapping { id: 2, start: 0x7ffc_0000_0000 + (process << 12), file: name });
    file
}

fn push(server: &Server, labels: &[(&str, &str)], file: &Pprof) {
    let labels = [&[("__name__", "memory"), ("service_name", "a")], labels].concat();
    server.push("application/proto", &push_request(&[(&labels, &file.bytes())])).ok();
}

/// Uploads the file to where its own time puts it.
fn ingest(server: &Server, name: &str, file: &Pprof) -> serde_json::Value {
    server.ingest(&format!("name={name}&from={}", file.time_nanos), &file.bytes()).json()
}

fn allocated(server: &Server, selector: &str, [from, until]: [i64; 2]) -> String {
    let [from, until] = [from, until].map(|second| (*T0 + second).to_string());
    server.folded(&[("type", ALLOCATED), ("query", selector), ("from", &from), ("until", &until)])
}

#[test]
fn successive_heap_files_give_what_was_allocated_in_the_range() {
    let mut first = Server::start(&[]);
    let files = [
        heap(0, &[("load", 1000), ("serve", 100)]),
        heap(10, &[("load", 1000), ("serve", 300)]),
        heap(20, &[("load", 1000), ("log", 40), ("serve", 700)]),
        heap(30, &[("load", 1000), ("log", 50), ("serve", 1500)]),
    ];
    push(&first, &[], &files[0]);
    let answer = ingest(&first.replica(&[]), "a", &files[1]);
    assert_eq!(answer["types"][1]["total"], 200, "{answer}");
    assert_mentions(&answer["notes"].to_string(), &["the increase since"]);
    first.end(Signal::TERM);
    let server = first.successor(&[]);
    push(&server, &[], &files[2]);
    ingest(&server, "a", &files[3]);
    // Again, by either route, and without a time.
    for file in &files {
        push(&server, &[], file);
        ingest(&server, "a", file);
        server.ingest("name=a", &file.bytes()).ok();
    }

    assert_eq!(allocated(&server, "{}", [0, 3000]), "load 1000\nlog 50\nserve 1500\n");
    assert_eq!(allocated(&server, "{}", [5, 25]), "log 40\nserve 600\n");
    assert_eq!(allocated(&server, "{}", [25, 3000]), "log 10\nserve 800\n");
    assert_eq!(server.total(&[("type", "memory:alloc_objects:count:space:bytes")]), 255);
    let (from, until) = ((*T0 + 20).to_string(), (*T0 + 21).to_string());
    let in_use =
        [("type", "memory:inuse_space:bytes:space:bytes"), ("from", &from), ("until", &until)];
    assert_eq!(server.folded(&in_use).lines().count(), 3, "what is in use is not subtracted");
}

#[test]
fn a_file_finds_its_predecessor_whatever_service_its_first_sample_names() {
    let server = Server::start(&[]);
    let mut services = ["a", "b", "c", "d", "e", "f"];
    for second in 0..6 {
        let file = services.iter().fold(Pprof::new(HEAP, "space/bytes"), |file, service| {
            file.with(&["f"], &[10, 100 + second, 1, 64], &[("service_name", service)])
        });
        ingest(&server, "app", &Pprof { time_nanos: (*T0 + 10 * second) * SECOND, ..file });
        services.rotate_left(1);
    }
    assert_eq!(allocated(&server, "{}", [0, 100]), "f 630\n");
}

#[test]
fn pods_and_restarts_each_count_from_their_own_start() {
    let server = Server::start(&[]);
    // Only its labels tell this one, and its restart shows in a value that falls, or in a stack that is gone.
    for file in [
        heap(0, &[("f", 500), ("g", 10)]),
        heap(10, &[("f", 600), ("g", 20)]),
        heap(20, &[("f", 100), ("g", 90)]),
        heap(30, &[("f", 150), ("g", 90)]),
        heap(40, &[("f", 1000)]),
    ] {
        push(&server, &[("pod", "p")], &file);
        push(
            &server,
            &[("pod", "q")],
            &Pprof { time_nanos: file.time_nanos, ..heap(0, &[("f", 70)]) },
        );
    }
    assert_eq!(allocated(&server, "{pod='p'}", [0, 60]), "f 1750\ng 110\n");
    assert_eq!(allocated(&server, "{pod='q'}", [0, 60]), "f 70\n");

    // Two replicas with the same labels, and a third process that starts above both.
    for (second, process, bytes) in
        [(0, 1, 100), (0, 2, 1000), (10, 1, 200), (10, 2, 1100), (20, 3, 5000), (30, 1, 230)]
    {
        ingest(&server, "b", &of_process(process, heap(second, &[("f", bytes)])));
    }
    assert_eq!(allocated(&server, "{service_name='b'}", [0, 60]), "f 6330\n");
    assert_eq!(allocated(&server, "{service_name='b'}", [5, 15]), "f 200\n");
}

#[test]
fn files_that_race_through_two_replicas_add_up_to_the_last() {
    let server = Server::start(&[]);
    let replica = server.replica(&[]);
    thread::scope(|scope| {
        for (offset, server) in [&server, &replica, &server, &replica].into_iter().enumerate() {
            scope.spawn(move || {
                for second in (1..=40).skip(offset).step_by(3) {
                    push(server, &[], &heap(second, &[("f", second * 100)]));
                }
            });
        }
    });
    assert_eq!(allocated(&server, "{}", [0, 60]), "f 4000\n");
}

#[test]
fn differences_that_senders_made_still_add() {
    let server = Server::start(&[]);
    for second in [0, 10, 20] {
        let file = || heap(second, &[("f", 100 + second)]);
        let lasting = Pprof { duration_nanos: 10 * SECOND, ..file() };
        push(&server, &[("by", "duration")], &lasting);
        push(&server, &[("by", "alloy"), ("__delta__", "false")], &file());
        ingest(&server, "a%7Bby=parameter%7D&cumulative=false", &file());
        ingest(&server, "a%7Bby=spy%7D&spyName=gospy", &file());

        let window = format!("from={}&until={}", *T0 + second, *T0 + second + 10);
        let config = br#"{"alloc_space": {"units": "bytes"}}"#;
        let (content_type, body) =
            form(&[("profile", &file().bytes()), ("sample_type_config", config)]);
        let path = format!("/ingest?name=a%7Bby=config%7D&{window}");
        server.request("POST", &path, &[("content-type", &content_type)], &body).ok();
        let foreign =
            Pprof::new("alloc_space/bytes", "space/bytes").with(&["f"], &[100 + second], &[]);
        server.ingest(&format!("name=a%7Bby=window%7D&{window}"), &foreign.bytes()).ok();
        let text = format!("f {}\n", 100 + second);
        server.ingest("name=a.alloc_space%7Bby=text%7D", text.as_bytes()).ok();

        server.ingest(&format!("name=b%7Bby=window%7D&{window}"), &file().bytes()).ok();
        ingest(&server, "b%7Bby=parameter%7D&cumulative=true", &lasting);
    }
    let by = |service: &str| {
        server.folded(&[
            ("type", ALLOCATED),
            ("query", &super::of_service(service)),
            ("group_by", "by"),
        ])
    };
    let adding = ["alloy", "config", "duration", "parameter", "spy", "text", "window"];
    assert_eq!(by("a"), adding.map(|by| format!("by={by};f 330\n")).concat());
    assert_eq!(by("b"), "by=parameter;f 120\nby=window;f 120\n");
}

#[test]
fn mutex_and_block_files_are_cumulative_too() {
    let server = Server::start(&[]);
    let waits = |second, function, count, nanos| {
        let file = Pprof::new("contentions/count delay/nanoseconds", "contentions/count");
        let file = file.with(&[function], &[count, nanos], &[]);
        of_process(1, Pprof { time_nanos: (*T0 + second) * SECOND, ..file })
    };
    for turn in 1..=3 {
        for name in ["a.mutex_duration", "untold"] {
            ingest(&server, name, &waits(10 * turn, "Unlock", turn, 500 * turn));
        }
        for name in ["a.block_duration", "untold"] {
            ingest(&server, name, &waits(10 * turn + 1, "chanrecv", 2 * turn, 7000 * turn));
        }
        // A thousand goroutines have waited for a week, which is more than an upload may add.
        let old = waits(10 * turn, "select", 1, 1000 * 7 * DAY * SECOND + 30 * turn);
        ingest(&server, "old.block_duration", &old);
    }
    let stored = |id| server.folded(&[("type", id)]);
    assert_eq!(stored("mutex:delay:nanoseconds:contentions:count"), "Unlock 1500\n");
    assert_eq!(stored("mutex:contentions:count:contentions:count"), "Unlock 3\n");
    assert_eq!(stored("block:delay:nanoseconds:contentions:count"), "chanrecv 21000\nselect 60\n");
    assert_eq!(
        stored("contentions:delay:nanoseconds:contentions:count"),
        "Unlock 1500\nchanrecv 21000\n"
    );
}

#[test]
fn a_process_is_forgotten_once_its_last_file_has_expired() {
    let server = Server::start(&[]);
    ingest(&server, "gone", &heap(-3 * DAY, &[("f", 100)]));
    ingest(&server, "alive", &heap(-3 * DAY, &[("f", 100)]));
    ingest(&server, "alive", &heap(0, &[("f", 110)]));
    let mut session = server.session();
    let mut kept = || session.number("SELECT count(*) FROM cumulative_profiles");
    assert_eq!(kept(), 4);
    let strict = server.replica(&["--retention=2d"]);
    wait_until("one process is left", || kept() == 2);
    ingest(&strict, "alive", &heap(10, &[("f", 130)]));
    assert_eq!(allocated(&strict, "{}", [0, 60]), "f 30\n");
}
