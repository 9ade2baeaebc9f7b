//! V8's JSON.

use profiler_model::{
    BatchLimits, Profile,
    import::{Budget, Format, ImportError, Settings, cpuprofile},
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{Rows, assert_refused, damage, damaged, found, plain_rows, seeded, sums};

fn read(bytes: impl AsRef<[u8]>) -> Result<Profile, ImportError> {
    let mut budget = Budget::new(&BatchLimits::DEFAULT);
    cpuprofile::read(bytes.as_ref(), &Settings::default(), &mut budget).map(|it| it.profile)
}

fn node(id: usize, name: &str) -> Value {
    json!({"id": id, "callFrame": {"functionName": name, "url": ""}, "children": []})
}

/// Each row has a branch of its own, and a sample of that many microseconds.
fn file(rows: &Rows, names_parents: bool) -> Value {
    let (mut nodes, mut samples) = (vec![node(0, "(root)")], Vec::new());
    for (names, _) in rows {
        samples.push(names.iter().fold(0, |parent, name| {
            let id = nodes.len();
            nodes.push(node(id, name));
            if names_parents {
                nodes[id]["parent"] = parent.into();
            } else {
                nodes[parent]["children"].as_array_mut().unwrap().push(id.into());
            }
            id
        }));
    }
    nodes.reverse();
    let deltas: Vec<_> = rows.iter().map(|it| it.1).collect();
    json!({"nodes": nodes, "samples": samples, "timeDeltas": deltas})
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_sample_weighs_its_delta(mut rows in plain_rows(), names_parents: bool, is_pretty: bool) {
        for row in &mut rows {
            row.1 = row.1 % 100_000 + 1;
        }
        let file = file(&rows, names_parents);
        let text = if is_pretty { format!("\u{feff}{file:#}\r\n") } else { file.to_string() };
        prop_assert_eq!(Format::of(text.as_bytes()), Ok(Format::CpuProfile));
        let expected = sums(rows.into_iter().map(|(names, micros)| (names, 1000 * micros)));
        prop_assert_eq!(found(&read(text).unwrap(), |id, _| id == "on_cpu"), expected);
    }

    #[test]
    fn damage_is_read_or_refused_by_name(rows in plain_rows(), damage in damage()) {
        if let Err(error) = read(damaged(file(&rows, false).to_string().into(), &damage)) {
            prop_assert!(error.to_string().contains("cpuprofile"), "{error}");
        }
    }
}

#[test]
fn idle_time_is_no_cpu_time_and_samples_out_of_order_are_sorted() {
    let frame =
        json!({"functionName": "", "url": "file:///app/a.js", "lineNumber": 11, "columnNumber": 2});
    let nodes = json!([{"id": 1, "callFrame": frame}, node(2, "(idle)")]);
    let file = json!({"nodes": nodes, "samples": [1, 2, 1], "timeDeltas": [10, 30, -25]});
    let profile = read(file.to_string()).unwrap();
    let busy = (vec!["(anonymous) /app/a.js:12:3".to_owned()], 15_000);
    assert_eq!(found(&profile, |id, _| id == "on_cpu"), sums([busy.clone()]));
    let idle = (vec!["(idle)".to_owned()], 25_000);
    assert_eq!(found(&profile, |id, _| id.starts_with("wall:")), sums([busy, idle]));
}

#[test]
fn a_broken_tree_is_refused() {
    let linked = |id, child| json!({"id": id, "callFrame": {}, "children": [child]});
    for (nodes, deltas, cause) in [
        (json!([node(1, "a")]), json!([]), "1 samples and 0 timeDeltas"),
        (json!([node(2, "a")]), json!([1]), "refers to node 1"),
        (json!([node(1, "a"), node(1, "b")]), json!([1]), "two nodes"),
        (json!([linked(1, 2), linked(2, 1)]), json!([1]), "its own caller"),
        (json!([node(1, "a"), linked(2, 1), linked(3, 1)]), json!([1]), "two parents"),
    ] {
        let file = json!({"nodes": nodes, "samples": [1], "timeDeltas": deltas});
        assert_refused(read(file.to_string()), &[cause]);
    }
}
