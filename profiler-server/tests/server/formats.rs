//! Each format, read by other code than wrote it, has the same stacks and sums, whatever the names.

use std::{collections::BTreeMap, io::Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::encoding::decode_varint;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{ON, SECOND, Server, T0, Window, assert_mentions};

/// Each with the way that folded text writes it.
const NAMES: [(&str, &str); 9] = [
    ("a;b", r"a\x3bb"),
    ("a:b", "a:b"),
    (r"a\x3bb", r"a\x5cx3bb"),
    ("two\r\nlines", r"two\x0d\x0alines"),
    ("nul\0\x1b", r"nul\x00\x1b"),
    ("\"it's\" 42", "\"it's\" 42"),
    ("<script>alert(1)</script>", "<script>alert(1)</script>"),
    ("]]>&amp;", r"]]>&amp\x3b"),
    ("数据\u{fffd}\u{ffff}", "数据\u{fffd}\\xef\\xbf\\xbf"),
];

type Stacks = BTreeMap<Vec<String>, u64>;

/// Each name is a task and a function, and has a value of its own.
fn server_with_awkward_names() -> (Server, Stacks) {
    let server = Server::start(&[]);
    let samples = || NAMES.iter().map(|(name, _)| *name).zip(100..);
    server.send(&samples().fold(Window::at(0), |window, (name, value)| {
        window.with(ON, &[("task", name)], &[name, "sys_read"], value)
    }));
    let stack =
        |name: &str| vec![format!("task={name}"), name.to_owned(), "sys_read_[k]".to_owned()];
    (server, samples().map(|(name, value)| (stack(name), value)).collect())
}

/// The occurrences of one field of a protobuf message: a varint, or bytes.
fn fields(mut message: &[u8], number: u64) -> Vec<(u64, &[u8])> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (key, value) =
            (decode_varint(&mut message).unwrap(), decode_varint(&mut message).unwrap());
        let length = match key & 7 {
            0 => 0,
            2 => usize::try_from(value).unwrap(),
            other => panic!("pprof has no field of wire type {other}"),
        };
        let bytes = message.split_off(..length).unwrap();
        if key >> 3 == number {
            found.push((value, bytes));
        }
    }
    found
}

fn packed(mut bytes: &[u8]) -> Vec<u64> {
    std::iter::from_fn(|| decode_varint(&mut bytes).ok()).collect()
}

pub fn gunzip(file: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    bytes
}

fn number(message: &[u8], field: u64) -> u64 {
    fields(message, field)[0].0
}

fn bytes(message: &[u8], field: u64) -> &[u8] {
    fields(message, field)[0].1
}

fn pprof_string(profile: &[u8], index: u64) -> String {
    str::from_utf8(fields(profile, 6)[usize::try_from(index).unwrap()].1).unwrap().to_owned()
}

pub fn pprof_stacks(profile: &[u8]) -> Stacks {
    let by_id = |table, id| {
        fields(profile, table).into_iter().find(|(_, entry)| number(entry, 1) == id).unwrap().1
    };
    let name = |location| {
        pprof_string(profile, number(by_id(5, number(bytes(by_id(4, location), 4), 1)), 2))
    };
    let samples = fields(profile, 2).into_iter().map(|(_, sample)| {
        (
            packed(bytes(sample, 1)).into_iter().rev().map(name).collect(),
            packed(bytes(sample, 2))[0],
        )
    });
    samples.collect()
}

#[test]
fn pprof_follows_profile_proto() {
    let (server, expected) = server_with_awkward_names();
    let profile = gunzip(&server.graph(&[("format", "pprof"), ("group_by", "task")]).ok().body);
    assert_eq!(pprof_stacks(&profile), expected);
    let string = |index| pprof_string(&profile, index);
    assert_eq!([string(0), string(number(bytes(&profile, 1), 2))], ["", "nanoseconds"]);
    assert_eq!(
        [number(&profile, 9), number(&profile, 10)].map(u64::cast_signed),
        [*T0 * SECOND, 10 * SECOND]
    );
}

#[test]
fn speedscope_gets_one_weighted_sample_for_each_stack() {
    let (server, expected) = server_with_awkward_names();
    let file = server.graph(&[("format", "speedscope"), ("group_by", "task")]).json();
    let (frames, profile) = (&file["shared"]["frames"], &file["profiles"][0]);
    assert_eq!(
        json!([
            file["$schema"],
            profile["type"],
            profile["unit"],
            profile["startValue"],
            profile["endValue"]
        ]),
        json!([
            "https://www.speedscope.app/file-format-schema.json",
            "sampled",
            "nanoseconds",
            0,
            936
        ])
    );
    let samples: Vec<Vec<usize>> = serde_json::from_value(profile["samples"].clone()).unwrap();
    let weights: Vec<u64> = serde_json::from_value(profile["weights"].clone()).unwrap();
    let name = |index: usize| frames[index]["name"].as_str().unwrap().to_owned();
    let stacks = samples.into_iter().map(|stack| stack.into_iter().map(name).collect());
    assert_eq!(stacks.zip(weights).collect::<Stacks>(), expected);
}

#[test]
fn json_folded_text_and_selectors_keep_every_name_apart() {
    let (server, expected) = server_with_awkward_names();
    let graph = server.graph(&[("group_by", "task")]).json();
    let (mut paths, mut stacks) = (vec![Vec::new()], Stacks::new());
    for node in &graph["nodes"].as_array().unwrap()[1..] {
        let mut path: Vec<String> =
            paths[usize::try_from(node["parent"].as_u64().unwrap()).unwrap()].clone();
        path.push(node["name"].as_str().unwrap().to_owned());
        stacks.extend(
            node["self"].as_u64().filter(|&time| time > 0).map(|time| (path.clone(), time)),
        );
        paths.push(path);
    }
    assert_eq!(stacks, expected);

    let tasks = server.get("/api/v1/labels/task/values", &[]).json();
    for ((name, escaped), value) in NAMES.into_iter().zip(100..) {
        assert_eq!(server.folded(&[("task", name)]), format!("{escaped};sys_read_[k] {value}\n"));
        assert!(tasks["values"].as_array().unwrap().contains(&json!(name)));
    }
    assert_eq!(server.folded(&[("group_by", "task")]).lines().count(), NAMES.len());
}

#[test]
fn svg_is_well_formed_to_scale_and_runs_only_its_own_script() {
    let (server, _) = server_with_awkward_names();
    let answer = server.graph(&[("format", "svg"), ("query", r#"{task!="</title><script>\x00"}"#)]);
    assert_eq!(answer.ok().header("content-type"), "image/svg+xml");
    let text = answer.text();
    let svg = roxmltree::Document::parse(&text).unwrap();

    let scripts: Vec<_> = svg.descendants().filter(|node| node.has_tag_name("script")).collect();
    assert_eq!(scripts.len(), 1);
    let hash = BASE64_STANDARD.encode(Sha256::digest(scripts[0].text().unwrap()));
    assert_mentions(
        answer.header("content-security-policy"),
        &["default-src 'none'", &format!("'sha256-{hash}'")],
    );

    // The values are 100 to 108, which add up to 936. Only the name that starts with a quote sorts before this one.
    let tooltip = svg
        .descendants()
        .find(|node| node.text() == Some("<script>alert(1)</script> (106 ns, 11.32%)"));
    let frame = tooltip.unwrap().parent().unwrap();
    assert_eq!(
        ["x", "width"].map(|name| frame.attribute(name).unwrap()),
        ["11.217949%", "11.324786%"]
    );
    assert_eq!(
        svg.descendants().filter(|node| node.attribute("class") == Some("frame")).count(),
        1 + 2 * NAMES.len()
    );
}

#[test]
fn max_nodes_keeps_totals_exact_and_leaves_folded_text_alone() {
    let server = Server::start(&[]);
    let leaves = [("big", 100), ("small", 20), ("tiny", 3)];
    server.send(&leaves.iter().fold(Window::at(0), |window, (leaf, value)| {
        window.with(ON, &[], &["main", leaf], *value)
    }));
    assert_eq!(
        server.graph(&[("max_nodes", "4")]).json(),
        json!({
            "unit": "nanoseconds", "total": 123, "from": *T0 * 1000, "until": (*T0 + 10) * 1000,
            "nodes": [
                {"name": "total", "kind": "synthetic", "parent": null, "total": 123, "self": 0},
                {"name": "main", "kind": "native", "parent": 0, "total": 123, "self": 0},
                {"name": "big", "kind": "native", "parent": 1, "total": 100, "self": 100},
                {"name": "[other]", "kind": "synthetic", "parent": 1, "total": 23, "self": 23},
            ],
        })
    );
    assert_eq!(server.folded(&[("max_nodes", "2")]), "main;big 100\nmain;small 20\nmain;tiny 3\n");

    let nothing = |format| server.graph(&[("task", "nobody"), ("format", format)]);
    assert_eq!(nothing("json").json()["nodes"].as_array().unwrap().len(), 1);
    assert_eq!(nothing("folded").ok().text(), "");
    assert_mentions(&nothing("svg").ok().text(), &["No samples"]);
    assert_eq!(nothing("speedscope").json()["profiles"][0]["samples"], json!([]));
    assert!(nothing("pprof").ok().body.starts_with(&[0x1f, 0x8b]));
}
