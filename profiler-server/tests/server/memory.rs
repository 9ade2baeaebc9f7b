//! Whatever arrives, a server with the default settings stays within 1.5 GB, and goes on taking agents' batches.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use flate2::{Compression, write::GzEncoder};
use profiler_model::batch;

use crate::support::{ON, Server, Window};

const MOST_BYTES: u64 = 1_500_000_000;
const MIB: usize = 1 << 20;

/// So that the machine needs the memory for only one such server.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// By the kernel's own count.
#[track_caller]
fn assert_within_limit(server: &Server) {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024;
    assert!(peak < MOST_BYTES, "the server has held {peak} bytes");
    assert_eq!(server.send(&Window::simple(0, 1)), "stored");
}

fn begin(server: &Server, head: &str) -> TcpStream {
    let mut client = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    client.write_all(head.as_bytes()).unwrap();
    client
}

fn begin_upload(server: &Server, route: &str, length: usize) -> TcpStream {
    let kind = batch::CONTENT_TYPE;
    begin(
        server,
        &format!(
            "POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
        ),
    )
}

fn ask_for_graph(server: &Server) -> TcpStream {
    begin(server, "GET /api/v1/flamegraph?format=folded HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

fn status(client: &TcpStream) -> u16 {
    let mut line = String::new();
    BufReader::with_capacity(64, client).read_line(&mut line).unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Folded, it is about this large, as each line repeats the same long names.
fn wide_graph(mib: usize) -> Window {
    let names = (0..64).map(|n| format!("{n:01000}")).collect::<Vec<_>>();
    (0..mib * 16).fold(Window::at(0), |window, leaf| {
        let leaf = leaf.to_string();
        let frames = names.iter().chain([&leaf]).map(String::as_str).collect::<Vec<_>>();
        window.with(ON, &[], &frames, 1)
    })
}

#[test]
fn small_uploads_that_unpack_to_the_limit() {
    let (_turn, server) = (turn(), Server::plain(&[]));
    // 249 MiB of names, all different.
    let mut window = Window::at(0);
    for n in 0..249 * 256 {
        window = window.with(ON, &[], &[&format!("{n:04090}")], 1);
    }
    let packed = window.0.encode();
    drop(window);
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(format!("{:04093} 1\n", 0).repeat(256).as_bytes()).unwrap();
    let text = member.finish().unwrap().repeat(249);
    assert!(packed.len() < MIB && text.len() < 4 * MIB);

    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let answer = server.post(batch::CONTENT_TYPE, &packed);
                assert!([200, 413, 429].contains(&answer.status), "{}", answer.text());
                assert!(answer.status != 413 || answer.json_of(413)["verdict"] == "split");
            });
            scope.spawn(|| {
                let answer = server.ingest("name=app", &text);
                assert!([200, 413, 429].contains(&answer.status), "{}", answer.text());
            });
        }
    });
    assert_within_limit(&server);
}

#[test]
fn otlp_requests_of_countless_tiny_entries() {
    let (_turn, server) = (turn(), Server::plain(&[]));
    let packed = |bytes: &[u8], times| {
        let mut member = GzEncoder::new(Vec::new(), Compression::fast());
        member.write_all(bytes).unwrap();
        member.finish().unwrap().repeat(times)
    };
    // A dictionary whose one stack has a million locations, 120 times; and empty resources.
    let stack = [&b"\x12\x88\x80\x40\x3a\x84\x80\x40\x0a\x80\x80\x40"[..], &vec![1; MIB]].concat();
    let nulls = [packed(b"{\"a\":[null", 1), packed(&b",0".repeat(MIB / 2), 24), packed(b"]}", 1)];
    for (content_type, body) in [
        ("application/x-protobuf", packed(&stack, 120)),
        ("application/x-protobuf", packed(&b"\x0a\x00".repeat(MIB / 2), 24)),
        ("application/json", nulls.concat()),
    ] {
        let headers = [("content-type", content_type)];
        let answer = server.request("POST", "/v1development/profiles", &headers, &body);
        assert_eq!(answer.status, 413, "{}", answer.text());
    }
    assert_within_limit(&server);
}

#[test]
fn senders_that_stop_short_of_the_end() {
    let (_turn, server) = (turn(), Server::start(&[]));
    let nearly_all = vec![b' '; 32 * MIB - 1];
    let senders = (0..64)
        .map(|n| {
            let route = if n < 40 { "/ingest?name=app" } else { batch::ROUTE };
            if n == 40 {
                // It is read to its end, and only then found to be no batch.
                server
                    .post(batch::CONTENT_TYPE, &nearly_all[..8 * MIB])
                    .assert_error(400, &["zstd"]);
            }
            let mut sender = begin_upload(&server, route, 32 * MIB);
            // One that is refused may be cut off.
            _ = sender.write_all(&nearly_all);
            sender
        })
        .collect::<Vec<_>>();
    let refused = ["agent", "import"]
        .map(|it| server.metric(&format!("memory_refusals_total{{class=\"{it}\"}}")));
    assert!(refused[0] + refused[1] > 0.0);
    assert_within_limit(&server);
    drop(senders);
}

#[test]
fn clients_that_stop_reading_a_graph() {
    let (_turn, server) = (turn(), Server::start(&[]));
    server.send(&wide_graph(60));
    let clients = (0..40)
        .map(|_| {
            let client = ask_for_graph(&server);
            (status(&client), client)
        })
        .collect::<Vec<_>>();
    assert_eq!(clients[0].0, 200);
    assert!(clients.iter().all(|(status, _)| [200, 429].contains(status)));
    assert_within_limit(&server);
}

#[test]
fn memory_that_unsent_answers_hold_gives_429_until_their_clients_leave() {
    let server = Server::start(&["--max-memory=300MB", "--client-timeout=10m"]);
    server.send(&wide_graph(20));
    let mut clients = Vec::new();
    while clients.last().is_none_or(|client| status(client) == 200) {
        assert!(clients.len() < 15);
        clients.push(ask_for_graph(&server));
    }
    let refusal = server.graph(&[("format", "folded")]);
    refusal.assert_error(429, &["--max-memory"]);
    assert_eq!(refusal.header("retry-after"), "1");
    assert_eq!(server.send(&Window::simple(0, 1)), "stored");
    drop(clients);
    crate::support::wait_until("there is memory again", || status(&ask_for_graph(&server)) == 200);
}

#[test]
fn a_query_that_could_never_fit_is_told_to_narrow_itself() {
    let server = Server::start(&["--max-memory=128MB"]);
    server.send(&wide_graph(50));
    server.graph(&[("format", "folded")]).assert_error(422, &["--max-memory", "narrow"]);
    assert_eq!(server.total(&[]), 50 * 16);
}

#[test]
fn clients_that_stall_are_dropped() {
    let server = Server::start(&["--client-timeout=1s"]);
    server.send(&wide_graph(30));
    let mut clients = [
        begin(&server, ""),
        begin(&server, "GET /healthz HTTP/1.1\r\nHost: loc"),
        begin_upload(&server, batch::ROUTE, 100),
        ask_for_graph(&server),
    ];
    for (phase, count) in [("head", 2), ("body", 1), ("answer", 1)] {
        server.await_metric(&format!("stalled_clients_total{{phase=\"{phase}\"}}"), count);
    }
    assert_eq!(status(&clients[2]), 408);
    for client in &mut clients {
        let mut rest = Vec::new();
        // It ends, with a reset or without.
        _ = client.read_to_end(&mut rest);
        assert!(rest.len() < 29 * MIB);
    }
}

#[test]
fn imports_that_stall_or_wait_keep_no_agent_out() {
    let server = Server::unsharded(&["--client-timeout=10m", "--max-concurrent-uploads=4"]);
    let stalled =
        (0..100).map(|_| begin_upload(&server, "/ingest?name=app", 100)).collect::<Vec<_>>();
    assert_eq!(server.send(&Window::simple(0, 1)), "stored");
    let mut session = server.session();
    thread::scope(|scope| {
        // The agent's series and stack are cached, and those of the imports are not.
        session.hold("frames");
        for _ in 0..4 {
            scope.spawn(|| server.ingest("name=app", b"new 1\n").status);
        }
        server.await_metric("workers_busy{pool=\"import\"}", 4);
        server.ingest("name=app", b"main 1\n").assert_error(429, &["--max-concurrent-uploads"]);
        assert_eq!(server.send(&Window::simple(10, 1)), "stored");
        session.release();
    });
    drop(stalled);
}
