//! Requests for every route that reads samples, to compare two servers by.

use profiler_server::{Audience, Role, routes};
use serde_json::json;

use super::{Answer, Server};

pub const JOB: &str = "a1b2c3d4e5f60718293a4b5c6d7e8f90";
pub const VERTEX: &str = "cbc357ccb763df2852fee8c4fc7d55f2";
const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const OFF_CPU: &str = "off_cpu:off_cpu:nanoseconds:off_cpu:nanoseconds";
/// They read no samples. The agents have tests of their own.
const OTHERS: [&str; 6] = [
    "/api/v1/agents",
    "/api/v1/settings",
    "/api/openapi.json",
    "/querier.v1.QuerierService/{method}",
    "/settings.v1.SettingsService/Get",
    "/settings.v1.SettingsService/{method}",
];

#[derive(Debug)]
pub struct Question {
    pub route: String,
    path: String,
    body: String,
}

impl Question {
    pub fn ask(&self, server: &Server, token: &str) -> Answer {
        let method = if self.body.is_empty() { "GET" } else { "POST" };
        let login = format!("Bearer {token}");
        let headers = [("authorization", &*login), ("content-type", "application/json")];
        server.request(method, &self.path, &headers, self.body.as_bytes())
    }
}

/// For a range in Unix seconds. A new route fails here until it has a question.
pub fn all(from: i64, until: i64) -> Vec<Question> {
    let questions: Vec<_> =
        own(from, until).into_iter().chain(grafanas(from * 1000, until * 1000)).collect();
    for route in routes().iter().filter(|it| it.audience == Audience::Only(Role::Read)) {
        let is_asked = questions.iter().any(|it| it.route == route.path);
        assert!(is_asked || OTHERS.contains(&route.path), "{} has no question", route.path);
    }
    questions
}

fn get(route: &str, path: &str, query: &str) -> Question {
    let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    Question { route: route.to_owned(), path: format!("{path}?{query}"), body: String::new() }
}

fn own(from: i64, until: i64) -> Vec<Question> {
    let (range, middle) = (format!("from={from}&until={until}"), from.midpoint(until));
    let mut questions = Vec::new();
    for (name, queries) in [
        (
            "flamegraph",
            &[
                "type=full&group_by=service_name",
                "type=full&group_by=pod,task,woken_by,held_by&format=folded",
                "type=off_cpu&group_by=woken_by&max_nodes=6",
                r#"type=off_cpu&query={woken_by=~"s.*"}"#,
                r#"type=off_cpu&query={woken_by="[other]"}"#,
                r#"type=full&query={namespace!="shop"}"#,
                "type=blocker&format=svg",
                "type=alloc&format=speedscope",
                "type=memory:inuse_space:bytes:space:bytes&group_by=service_name",
                "format=pprof",
                "type=full&group_by=pod&focus=work&hide=main&inverted=true",
            ][..],
        ),
        ("top", &["type=full"]),
        ("lines", &["function=work"]),
        ("waits", &["group_by=task,held_by"]),
        ("deadlocks", &["query={}"]),
        (
            "timeline",
            &[
                "type=full&group_by=namespace,woken_by",
                "type=memory:inuse_space:bytes:space:bytes&step=7s",
            ],
        ),
        ("labels", &["query={}"]),
        ("types", &["query={}"]),
        ("operators", &["query={}"]),
        ("bottleneck", &["query={}", r#"query={operator="Enrich"}"#]),
    ] {
        let route = format!("/api/v1/{name}");
        questions
            .extend(queries.iter().map(|query| get(&route, &route, &format!("{range}&{query}"))));
    }
    for label in ["pod", "task", "woken_by", "held_by"] {
        questions.push(get(
            "/api/v1/labels/{name}/values",
            &format!("/api/v1/labels/{label}/values"),
            &range,
        ));
    }
    let halves = format!("base_from={from}&base_until={middle}&from={middle}&until={until}");
    questions.push(get(
        "/api/v1/diff",
        "/api/v1/diff",
        &format!("{halves}&type=full&group_by=operator,woken_by"),
    ));
    let flink = routes().into_iter().find(|it| it.path.starts_with("/jobs/")).unwrap().path;
    questions.push(get(flink, &format!("/jobs/{JOB}/vertices/{VERTEX}/flamegraph"), &range));
    questions
}

fn grafanas(start: i64, end: i64) -> Vec<Question> {
    let select =
        |of: &str| json!({"profileTypeID": of, "labelSelector": "{}", "start": start, "end": end});
    let mut series = select(OFF_CPU);
    (series["groupBy"], series["step"]) = (json!(["woken_by"]), json!(15));
    let calls = [
        ("ProfileTypes", json!({"start": start, "end": end})),
        ("LabelNames", json!({"start": start, "end": end})),
        ("LabelValues", json!({"name": "woken_by", "start": start, "end": end})),
        ("LabelValues", json!({"name": "service_name"})),
        ("Series", json!({"start": start, "end": end})),
        ("GetProfileStats", json!({})),
        ("SelectSeries", series),
        ("SelectMergeStacktraces", select(CPU)),
        ("SelectMergeProfile", select(CPU)),
        ("Diff", json!({"left": select(CPU), "right": select(CPU)})),
    ];
    let calls = calls.into_iter().map(|(method, body)| {
        let route = format!("/querier.v1.QuerierService/{method}");
        Question { path: route.clone(), route, body: body.to_string() }
    });
    let sides =
        ["left", "right"].map(|it| format!("{it}Query={CPU}{{}}&{it}From={start}&{it}Until={end}"));
    let renders = [
        ("/pyroscope/render", format!("query={CPU}{{}}&from={start}&until={end}")),
        ("/pyroscope/render-diff", sides.join("&")),
    ];
    calls.chain(renders.map(|(route, query)| get(route, route, &query))).collect()
}

/// Each answer of the first server is a success, and has the same bytes as that of the second.
#[track_caller]
pub fn assert_same(questions: &[Question], one: (&Server, &str), other: (&Server, &str)) {
    for question in questions {
        let [found, expected] = [one, other].map(|(server, token)| question.ask(server, token));
        let [found_text, expected_text] =
            [&found, &expected].map(|it| String::from_utf8_lossy(&it.body));
        assert_eq!(found.status, 200, "{question:?}: {found_text}");
        assert!(found.body == expected.body, "{question:?}\n{found_text}\n{expected_text}");
    }
}
