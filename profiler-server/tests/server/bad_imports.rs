//! A refused import gets its cause and a remedy, and leaves nothing behind.

use serde_json::Value;

use crate::support::{
    Answer, SECOND, Server, T0, assert_mentions,
    import::{form, push_request},
    pprof::{Pprof, gzip},
};

fn good() -> Pprof {
    Pprof::new("cpu/nanoseconds", "cpu/nanoseconds").with(&["main"], &[5], &[])
}

#[track_caller]
fn assert_connect_error(answer: &Answer, status: u16, code: &str, parts: &[&str]) {
    let error: Value = serde_json::from_slice(&answer.body).unwrap();
    assert_eq!((answer.status, error["code"].as_str()), (status, Some(code)), "{error}");
    assert_mentions(error["message"].as_str().unwrap(), parts);
}

#[test]
fn mistakes_in_parameters_and_files_store_nothing() {
    let server = Server::start(&[]);
    for (query, advice) in [
        ("", "name the service"),
        ("name=a%7Bb", "do not end with }"),
        ("name=api.example.com", "api.example.com.cpu"),
        ("name=a&units=bytes", "use samples, milliseconds"),
        ("name=a&sampleRate=fast", "samples a second"),
        ("name=a&format=trie", "pprof, otlp, folded or lines"),
        ("name=a&format=pprof", "not a valid pprof"),
        ("name=a&sample_types=cpu", "it is for pprof"),
        ("name=a&from=now&until=now-1s", "after until"),
        ("name=a&from=now-31d", "--retention"),
        ("name=a&from=now%2B2h", "clocks"),
        ("name=a&samplerate=9", "unknown parameter"),
    ] {
        server.ingest(query, b"main 1\n").assert_error(400, &[advice]);
    }
    let (whole, packed) = (good().bytes(), gzip(&good().bytes()));
    let deep = format!("a 1\n{} 1\n", vec!["f"; 100_000].join(";"));
    let files: [(&[u8], &[&str]); 5] = [
        (b"a 1\nb 2\nc\nd 4\n", &["line 3 ", "no count"]),
        (b"a 1\nb -2\n", &["line 2 ", "negative"]),
        (deep.as_bytes(), &["line 2 ", "4096 frames", "--max-stack-depth"]),
        (&packed[..packed.len() - 1], &["gzip", "cut short"]),
        (&whole[..whole.len() - 1], &["neither a whole pprof"]),
    ];
    for (file, parts) in files {
        server.ingest("name=a", file).assert_error(400, parts);
    }
    server.ingest("name=a&sample_types=wall", &whole).assert_error(400, &["wall", r#"["cpu"]"#]);

    let post = |header: (&str, &str), body: &[u8]| {
        server.request("POST", "/ingest?name=a", &[header], body)
    };
    let curl = ("content-type", "application/x-www-form-urlencoded");
    post(curl, b"main;a 1main;b 2").assert_error(400, &["--data-binary"]);
    post(("content-encoding", "br"), &whole).assert_error(415, &["gzip"]);
    post(("origin", "http://localhost:8080"), &whole).assert_error(403, &["web page"]);
    for (names, advice) in [
        (&["file"][..], "name the file's part profile"),
        (&["profile", "profile"], "one profile at a time"),
        (&["profile", "prev_profile"], "prev_profile"),
        (&["profile", "sample_type_config"], "malformed sample_type_config"),
    ] {
        let (content_type, body) =
            form(&names.iter().map(|&name| (name, &*whole)).collect::<Vec<_>>());
        post(("content-type", &content_type), &body).assert_error(400, &[advice]);
    }
    let (content_type, body) = form(&[("profile", &whole)]);
    post(("content-type", &content_type), &body[..body.len() - 20])
        .assert_error(400, &["cut short"]);

    assert_eq!(server.session().rows(), 0);
    assert_eq!(server.metric(r#"imports_total{outcome="refused"}"#).to_string(), "26");
    assert_mentions(&server.log(), &["refused an import: line 3 "]);
    post(curl, b"main;worker 1;a 2").ok();
}

#[test]
fn a_format_that_is_not_read_is_named_and_a_cut_file_stores_nothing() {
    let server = Server::start(&[]);
    for (file, status, parts) in [
        (&b"PERFILE2h\0\0\0"[..], 415, &["perf.data", "perf script"][..]),
        (b"PK\x03\x04\x14\0", 415, &["zip archive"]),
        (br#"{"traceEvents": []}"#, 415, &["no .cpuprofile", "--cpu-prof"]),
        (b"FLR\0\0\x02\0\x01", 400, &["JFR", "cut short"]),
        (br#"{"nodes": [{"id": 1"#, 400, &[".cpuprofile", "EOF"]),
        (b"a 1 2.000000: 5 cpu-clock:\n\t1 f (/a)\n\t2 ma", 400, &["line 3 ", "cut short"]),
    ] {
        server.ingest("name=a", file).assert_error(status, parts);
        server.ingest("name=a", &gzip(file)).assert_error(status, parts);
    }
    assert_eq!(server.session().rows(), 0);
}

#[test]
fn negative_values_are_refused_with_a_way_to_import_the_rest() {
    let server = Server::start(&[]);
    let delta = Pprof::new("alloc_space/bytes inuse_space/bytes", "space/bytes").with(
        &["f"],
        &[8, -3],
        &[],
    );
    let parts = ["negative value of inuse_space", "sample_types=alloc_space"];
    server.ingest("name=a", &delta.bytes()).assert_error(400, &parts);
    let pushed = server.push("application/proto", &push_request(&[(&[], &delta.bytes())]));
    assert_connect_error(&pushed, 400, "invalid_argument", &parts);
    assert_eq!(server.session().rows(), 0);
    let rest = server.ingest("name=a&sample_types=alloc_space", &delta.bytes()).json();
    assert_eq!(rest["types"][0]["total"], 8);
}

#[test]
fn one_bad_profile_refuses_a_whole_push() {
    let server = Server::start(&[]);
    let expired = Pprof { time_nanos: (*T0 - 31 * 86_400) * SECOND, ..good() };
    let sum = Pprof::new("wall/nanoseconds", "wall/nanoseconds");
    for (bad, cause) in [
        (b"main 1\n".to_vec(), "not a valid pprof"),
        (expired.bytes(), "--retention"),
        (sum.bytes(), "sum of on_cpu and off_cpu"),
    ] {
        let request = push_request(&[(&[], &good().bytes()), (&[("__name__", "full")], &bad)]);
        assert_connect_error(
            &server.push("application/proto", &request),
            400,
            "invalid_argument",
            &[cause],
        );
    }
    for content_type in ["application/proto", "application/json"] {
        assert_connect_error(
            &server.push(content_type, b"nonsense"),
            400,
            "invalid_argument",
            &["push request"],
        );
    }
    assert_connect_error(
        &server.push("text/plain", b"{}"),
        415,
        "invalid_argument",
        &["application/proto"],
    );
    assert_eq!(server.session().rows(), 0);
}

#[test]
fn bombs_get_413_and_the_name_of_the_limit() {
    let server = Server::start(&[
        "--max-upload-size=1MiB",
        "--max-unpacked-size=2MiB",
        "--max-batch-entries=1000",
    ]);
    // Each member unpacks to 1 MiB, and so the whole to 50 MiB.
    let bomb = gzip(&vec![b'\n'; 1 << 20]).repeat(50);
    let (content_type, in_form) = form(&[("profile", &bomb)]);
    for answer in [
        server.ingest("name=a", &bomb),
        server.ingest("name=a", &gzip(&bomb)),
        server.request("POST", "/ingest?name=a", &[("content-type", &content_type)], &in_form),
    ] {
        answer.assert_error(413, &["2097152 bytes when unpacked", "--max-unpacked-size"]);
    }
    server.ingest("name=a", &vec![b'\n'; 2 << 20]).assert_error(413, &["--max-upload-size"]);

    // One of these is within the limit, and the limit is for all of them together.
    let mut padded = good();
    padded.strings.push(vec![0; 1 << 20]);
    let padded = gzip(&padded.bytes());
    for (content_type, body, flag) in [
        ("application/proto", bomb, "--max-unpacked-size"),
        (
            "application/proto",
            push_request(&[(&[], &padded), (&[], &padded)]),
            "--max-unpacked-size",
        ),
        ("application/proto", [0x0a, 0].repeat(1001), "--max-batch-entries"),
        (
            "application/json",
            format!(r#"{{"series":[{}{{}}]}}"#, "{},".repeat(1000)).into(),
            "--max-batch-entries",
        ),
    ] {
        assert_connect_error(&server.push(content_type, &body), 413, "resource_exhausted", &[flag]);
    }
    assert_eq!(server.session().rows(), 0);
    server.push("application/proto", &push_request(&[(&[], &padded)])).ok();
}
