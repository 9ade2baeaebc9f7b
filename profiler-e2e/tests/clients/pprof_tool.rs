//! `go tool pprof` reads what we export, and we read what it writes.

use std::fs;

use profiler_e2e::{Outcome, Scratch, Server, clients, http};
use serde_json::{Value, json};

const STACKS: &str =
    "main;parse;parse 700\nmain;parse;copy_user_[k] 200\nmain;Map -> Sink (1/2) 订单 90\nmain 10\n";

fn ingest(server: &Server, query: &str, body: &[u8]) -> Value {
    http::post(&format!("{}/ingest?{query}", server.url), "application/octet-stream", body).json()
}

fn pprof(arguments: &str) -> String {
    Outcome::of(&mut clients::tool("pprof", arguments)).succeeded().stdout
}

/// The name, self and total of each row of `-top`, whose columns are flat, flat%, sum%, cum, cum% and the name.
fn rows(report: &str) -> Value {
    let rows = report.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let number = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<u64>().ok();
        json!([words[5..].join(" "), number(words[0]), number(words[3])])
    });
    rows.collect()
}

#[test]
fn pprof_finds_our_total_and_our_leading_functions_and_writes_what_we_read() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let expected = json!([
        ["parse", 700, 900],
        ["copy_user_[k]", 200, 200],
        ["Map -> Sink (1/2) 订单", 90, 90],
        ["main", 10, 1000],
    ]);
    for (upload, id, sample_type, unit) in [
        ("name=a.cpu&units=nanoseconds", "on_cpu", "cpu", "ns"),
        ("name=a.off_cpu&units=nanoseconds", "off_cpu", "off_cpu", "ns"),
        ("name=a.alloc_space", "memory:alloc_space:bytes:space:bytes", "alloc_space", "B"),
    ] {
        ingest(&server, upload, STACKS.as_bytes());
        let query = [("type", id), ("query", r#"{service_name="a"}"#)];
        let top = server.get("top", &query).json();
        let ours = top["functions"].as_array().into_iter().flatten();
        assert_eq!(
            ours.map(|it| json!([it["name"], it["self"], it["total"]])).collect::<Value>(),
            expected
        );

        let (export, merged) = (scratch.path("export.pb.gz"), scratch.path("merged.pb.gz"));
        let file = server.get("flamegraph", &[&query[..], &[("format", "pprof")]].concat()).bytes();
        fs::write(&export, file).expect("the folder is writable");
        let report = pprof(&format!("-top -nodefraction=0 -unit={unit} {}", export.display()));
        assert!(report.contains(&format!("Type: {sample_type}\n")), "{report}");
        assert!(report.contains(&format!("of 1000{unit} total")), "{report}");
        assert_eq!(rows(&report), expected, "{report}");

        pprof(&format!(
            "-proto -output={} {file} {file}",
            merged.display(),
            file = export.display()
        ));
        let receipt = ingest(&server, "name=b", &fs::read(&merged).expect("pprof wrote it"));
        assert_eq!(
            json!([receipt["types"][0]["id"], receipt["types"][0]["total"]]),
            json!([id, 2000])
        );
    }
}
