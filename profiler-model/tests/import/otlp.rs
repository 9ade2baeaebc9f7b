//! OTLP from others, written as JSON by hand from the specification.

use profiler_model::{
    BatchLimits, FrameKind, Labels,
    import::{
        Budget, Format, ImportError, Settings,
        otlp::{self, Encoding, Export},
    },
};
use serde_json::{Value, json};

use crate::{assert_refused, found, lines};

const SECOND: u64 = 1_000_000_000;

#[derive(Default)]
struct Request {
    strings: Vec<String>,
    tables: serde_json::Map<String, Value>,
    resources: Vec<Value>,
}

impl Request {
    fn string(&mut self, text: &str) -> usize {
        self.strings.push(text.to_owned());
        self.strings.len()
    }

    fn add(&mut self, table: &str, entry: Value) -> usize {
        let table = self.tables.entry(table).or_insert(json!([{}])).as_array_mut().unwrap();
        table.push(entry);
        table.len() - 1
    }

    fn attribute(&mut self, key: &str, text: &str) -> usize {
        let entry = json!({"keyStrindex": self.string(key), "value": {"stringValue": text}});
        self.add("attributeTable", entry)
    }

    /// Each frame is its type, its name and its file, root first.
    fn stack(&mut self, frames: &[[&str; 3]]) -> usize {
        let locations = frames.iter().rev().map(|&[frame_type, name, file]| {
            let mut location =
                json!({"attributeIndices": [self.attribute("profile.frame.type", frame_type)]});
            let [name_at, file_at] = [name, file].map(|it| self.string(it));
            if name.is_empty() {
                location["mappingIndex"] =
                    json!(self.add("mappingTable", json!({"filenameStrindex": file_at})));
            } else {
                let function = self.add(
                    "functionTable",
                    json!({"nameStrindex": name_at, "filenameStrindex": file_at}),
                );
                location["lines"] = json!([{"functionIndex": function, "line": "7"}]);
            }
            self.add("locationTable", location)
        });
        let stack = json!({"locationIndices": locations.collect::<Vec<_>>()});
        self.add("stackTable", stack)
    }

    /// `types` is `name/unit period/unit`.
    fn profile(&mut self, types: &str, period: u64, samples: &Value) -> Value {
        let mut parts =
            types.split([' ', '/']).map(|it| self.string(it)).collect::<Vec<_>>().into_iter();
        let mut next = || json!({"typeStrindex": parts.next(), "unitStrindex": parts.next()});
        json!({
            "sampleType": next(), "periodType": next(), "period": period, "samples": samples,
            "timeUnixNano": (100 * SECOND).to_string(), "durationNano": 5 * SECOND, "profileId": "00ff",
        })
    }

    fn resource(&mut self, attributes: &[(&str, &str)], profiles: &[Value]) {
        let pairs: Vec<_> = attributes
            .iter()
            .map(|(key, text)| json!({"key": key, "value": {"stringValue": text}}))
            .collect();
        self.resources.push(
            json!({"resource": {"attributes": pairs}, "scopeProfiles": [{"profiles": profiles}]}),
        );
    }

    fn bytes(&self) -> Vec<u8> {
        let mut dictionary = self.tables.clone();
        dictionary.insert(
            "stringTable".to_owned(),
            json!([&[String::new()], &self.strings[..]].concat()),
        );
        json!({"resourceProfiles": self.resources, "dictionary": dictionary})
            .to_string()
            .into_bytes()
    }

    fn read(&self) -> Result<Export, ImportError> {
        otlp::read_request(&self.bytes(), Encoding::Json, &mut Budget::new(&BatchLimits::DEFAULT))
    }

    /// With one profile of these samples, whose stack 1 is `main`.
    fn of(types: &str, period: u64, samples: &Value) -> Self {
        let mut request = Self::default();
        request.stack(&[["native", "main", ""]]);
        let profile = request.profile(types, period, samples);
        request.resource(&[], &[profile]);
        request
    }

    fn totals(&self) -> Vec<String> {
        let export = self.read().unwrap();
        let all = export.parts.iter().flat_map(|part| {
            let profile = &part.read.profile;
            profile.samples().map(|it| {
                format!("{} {}", profile.get_series(it.series).profile_type.id(), it.value)
            })
        });
        all.collect()
    }
}

#[test]
fn values_get_the_types_and_units_that_other_formats_give_them() {
    let ten = [
        json!({"stackIndex": 1, "timestampsUnixNano": (1..=10).collect::<Vec<_>>()}),
        json!({"stackIndex": 1, "values": ["10"]}),
        json!({"stackIndex": 1, "values": [2, 2, 3, 3], "timestampsUnixNano": [1, 2, 3, 4]}),
    ];
    for (types, period, expected) in [
        ("samples/count cpu/nanoseconds", 50, "on_cpu 500"),
        ("samples/count cpu/nanoseconds", 0, "process_cpu:samples:count:cpu:nanoseconds 10"),
        ("samples/{sample} wall/ms", 2, "wall:wall:nanoseconds:wall:nanoseconds 20000000"),
        ("cpu/milliseconds cpu/milliseconds", 10, "on_cpu 10000000"),
        ("off_cpu/nanoseconds context_switch/count", 1000, "off_cpu 10"),
        ("allocated_space/By", 0, "memory:alloc_space:bytes:space:bytes 10"),
        ("inuse_space/bytes allocated_bytes/bytes", 512, "memory:inuse_space:bytes:space:bytes 10"),
    ] {
        for sample in &ten {
            assert_eq!(Request::of(types, period, &json!([sample])).totals(), [expected]);
        }
    }
}

#[test]
fn samples_that_come_as_a_count_and_as_a_time_are_cpu_time_once() {
    let mut request = Request::default();
    let stack = request.stack(&[["go", "main.main", ""]]);
    let profiles = [("samples/count", 3), ("cpu/nanoseconds", 30)].map(|(name, value)| {
        request.profile(
            &format!("{name} cpu/nanoseconds"),
            10,
            &json!([{"stackIndex": stack, "values": [value]}]),
        )
    });
    request.resource(&[], &profiles);
    assert_eq!(request.totals(), ["process_cpu:samples:count:cpu:nanoseconds 3", "on_cpu 30"]);
}

#[test]
fn frames_get_the_agents_names_and_kinds() {
    let mut request = Request::default();
    let stack = request.stack(&[
        ["abort-marker", "", ""],
        ["native", "", "/usr/lib/libjvm.so"],
        [
            "jvm",
            "java.lang.Object a.B$$Lambda$7/0x0000000801.apply(java.lang.Object, int)",
            "B.java",
        ],
        ["jvm", "StubRoutines (1)", ""],
        ["cpython", "JSONDecoder.decode", "/usr/lib/python3.12/json/decoder.py"],
        ["rust", "_ZN4core3fmt5write17h0123456789abcdefE", ""],
        ["kernel", "vfs_read", ""],
    ]);
    let profile = request.profile("cpu/ns", 0, &json!([{"stackIndex": stack, "values": [1]}]));
    request.resource(&[], &[profile]);
    let profile = request.read().unwrap().parts.remove(0).read.profile;
    let names = "[truncated];[libjvm.so];a.B$$Lambda.apply;StubRoutines (1);json.decoder.JSONDecoder.decode;\
                 core::fmt::write;vfs_read_[k] 1";
    assert_eq!(lines(&profile), [names]);
    let kinds: Vec<_> = profile
        .leaf_first(profile.samples().next().unwrap().stack)
        .map(|it| it.kind.as_str())
        .collect();
    assert_eq!(
        kinds,
        ["kernel", "native", "python", "java", "java", "native", FrameKind::Synthetic.as_str()]
    );
}

#[test]
fn attributes_become_our_labels_and_secrets_and_ids_are_left_out() {
    let mut request = Request::default();
    let samples = ["1", "2"].map(|id| {
        let own = [
            ("thread.name", "worker"),
            ("thread.id", id),
            ("process.environment_variable.KEY", "s3cret"),
            ("process.context.label.trace_id", id),
            ("process.context.label.route", "/cart"),
        ];
        json!({"attributeIndices": own.map(|(key, text)| request.attribute(key, text)), "values": [4]})
    });
    let profile = request.profile("cpu/ns", 0, &json!(samples));
    let attributes = [
        ("service.name", "unknown_service:java"),
        ("k8s.deployment.name", "shop"),
        ("k8s.namespace.name", "prod"),
        ("k8s.pod.name", "shop-0"),
        ("k8s.pod.label.app.kubernetes.io/name", "store"),
        ("k8s.pod.annotation.last-applied", "s3cret"),
        ("k8s.pod.annotations.password", "s3cret"),
        ("k8s.pod.labels.tier", "web"),
        ("host.name", "n1"),
        ("process.command_line", "java -Dpassword=s3cret"),
    ];
    request.resource(&attributes, &[profile]);
    let profile = request.read().unwrap().parts.remove(0).read.profile;
    let expected = Labels::from_iter([
        ("service_name", "shop"),
        ("k8s.deployment.name", "shop"),
        ("namespace", "prod"),
        ("pod", "shop-0"),
        ("label_app_kubernetes_io_name", "store"),
        ("host.name", "n1"),
        ("node", "n1"),
        ("label_tier", "web"),
        ("route", "/cart"),
        ("task", "worker"),
        ("source", "push"),
    ]);
    assert_eq!(profile.all_series().map(|it| &it.1.labels).collect::<Vec<_>>(), [&expected]);
    assert_eq!(profile.total(), 8);

    // A file's upload names the service.
    let file = request.bytes();
    assert_eq!(Format::of(&file), Ok(Format::Otlp));
    let settings =
        Settings { labels: Labels::from_iter([("service_name", "copy")]), period_nanos: None };
    let read = otlp::read(&file, &settings, &mut Budget::new(&BatchLimits::DEFAULT)).unwrap();
    let is_copy = |_: &str, it: &Labels| {
        [it.get("service_name"), it.get("exported_service_name")] == [Some("copy"), Some("shop")]
    };
    assert_eq!(found(&read.profile, is_copy).into_values().sum::<u64>(), 8);
}

#[test]
fn a_profile_that_cannot_be_stored_is_rejected_whole_and_the_others_are_read() {
    let mut request = Request::default();
    let (main, deep) = (
        request.stack(&[["go", "main", ""]]),
        request.stack(&vec![["go", "f", ""]; BatchLimits::DEFAULT.stack_depth + 1]),
    );
    let long = request.attribute("sql", &"x".repeat(2000));
    let sound = json!({"stackIndex": main, "values": [1]});
    let profiles = [
        json!([sound, {"stackIndex": main, "values": [-1]}]),
        json!([sound, {"stackIndex": deep, "values": [1]}]),
        json!([sound, {"stackIndex": main, "attributeIndices": [long], "values": [1]}]),
        json!([sound]),
    ]
    .map(|samples| request.profile("cpu/ns", 0, &samples));
    request.resource(&[], &profiles);
    let export = request.read().unwrap();
    assert_eq!((export.rejected, export.parts[0].profiles), (3, 1));
    assert_eq!(request.totals(), ["on_cpu 1"]);
    let as_a_file =
        otlp::read(&request.bytes(), &Settings::default(), &mut Budget::new(&BatchLimits::DEFAULT));
    assert_refused(as_a_file, &["negative value of cpu"]);
}

#[test]
fn a_reference_to_nothing_refuses_the_request() {
    for (sample, part) in [
        (json!({"stackIndex": 9, "values": [1]}), "stack 9"),
        (json!({"stackIndex": -1, "values": [1]}), "stack -1"),
        (json!({"attributeIndices": [9], "values": [1]}), "attribute 9"),
        (json!({"linkIndex": 9, "values": [1]}), "link 9"),
        (json!({"values": [7], "timestampsUnixNano": [1, 2]}), "differ in number"),
        (json!({"stackIndex": 1}), "neither values nor timestamps"),
    ] {
        assert_refused(Request::of("cpu/ns", 0, &json!([sample])).read(), &[part]);
    }
}

#[test]
fn resources_share_a_batch_unless_they_hold_snapshots_which_belong_at_their_end() {
    let mut request = Request::default();
    for pod in ["a", "b"] {
        let profiles = ["cpu/ns", "inuse_space/bytes"]
            .map(|it| request.profile(it, 0, &json!([{"values": [1]}])));
        request.resource(&[("k8s.pod.name", pod)], &profiles);
    }
    let parts = request.read().unwrap().parts;
    let found: Vec<_> = parts
        .iter()
        .map(|it| (it.read.time_unix_nanos, it.profiles, it.process.is_some()))
        .collect();
    let [start, end] = [100, 105].map(|it| Some(it * SECOND.cast_signed()));
    assert_eq!(found, [(start, 2, false), (end, 1, true), (end, 1, true)]);
}

#[test]
fn running_totals_are_compared_only_with_those_of_the_same_origin_and_start() {
    let origins = |start: u64, age: u64| {
        let mut request = Request::default();
        let pids = ["1", "2"].map(|it| request.attribute("process.pid", it));
        let profiles = [
            ("inuse_space/bytes", 0),
            ("alloc_space/bytes", 0),
            ("alloc_space/bytes", 1),
            ("alloc_space/bytes", 1),
        ]
        .map(|(types, pid)| {
            let mut profile = request.profile(types, 0, &json!([{"values": [1]}]));
            (profile["timeUnixNano"], profile["durationNano"]) = (json!(start), json!(age));
            profile["attributeIndices"] = json!([pids[pid]]);
            profile
        });
        request.resource(&[], &profiles);
        let parts = request.read().unwrap().parts.into_iter();
        let origin = |part: otlp::Part| {
            assert_eq!(
                (part.read.counters.len(), part.read.time_unix_nanos),
                (1, Some((start + age).cast_signed()))
            );
            part.process.unwrap().attributes
        };
        parts.map(origin).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(origins(100, 5).len(), 3);
    assert_eq!(origins(100, 5), origins(100, 10));
    assert!(origins(100, 5).is_disjoint(&origins(105, 5)));
    assert_eq!(origins(100, 0), origins(105, 0));
}
