//! The OpenAPI document says what the router and the handlers do.

use std::collections::BTreeSet;

use profiler_server::{Audience, routes};
use serde_json::{Value, json};

use crate::support::{
    Server, Window,
    agent::{Agent, CAPTURES},
};

const ID: &str = "0123456789abcdef0123456789abcdef";
/// Their own protocols define these.
const FOREIGN: [&str; 6] = [
    "/opentelemetry.",
    "/v1development/",
    "/querier.v1.",
    "/settings.v1.",
    "/push.v1.",
    "/pyroscope/",
];

fn document(server: &Server) -> Value {
    server.get("/api/openapi.json", &[]).json()
}

/// Each as its method, a path that can be asked for, and its description.
fn operations(document: &Value) -> Vec<(String, String, &Value)> {
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, methods)| {
        let path = path.replace("{job_id}", ID).replace("{vertex_id}", ID).replace("{name}", "job");
        let path = path.replace("{instance}", ID).replace("{id}", "1");
        let methods = methods.as_object().unwrap().iter();
        methods.map(move |(method, operation)| (method.to_uppercase(), path.clone(), operation))
    });
    operations.collect()
}

#[test]
fn it_lists_every_route_of_the_table_with_its_role() {
    let document = document(&Server::start(&[]));
    let mut own = routes();
    own.retain(|route| !["/", "/assets/{name}"].contains(&route.path));
    own.retain(|route| !FOREIGN.iter().any(|it| route.path.starts_with(it)));
    for route in &own {
        let operation = &document["paths"][route.path][route.method.as_str().to_lowercase()];
        assert!(
            operation["summary"].is_string(),
            "{} {} is not described",
            route.method,
            route.path
        );
        let role = match route.audience {
            Audience::Anyone => Value::Null,
            Audience::Only(role) => json!([role.to_string()]),
        };
        assert_eq!(operation["security"][0]["bearer"], role, "{}", route.path);
    }
    let ids: BTreeSet<_> =
        operations(&document).iter().map(|it| it.2["operationId"].as_str()).collect();
    assert_eq!([operations(&document).len(), ids.len()], [own.len(); 2]);
}

#[test]
fn its_parameters_are_those_that_each_route_takes() {
    let server = Server::start(&[]);
    let document = document(&server);
    for (method, path, operation) in operations(&document) {
        let parameters = operation["parameters"].as_array().into_iter().flatten();
        let listed =
            parameters.filter(|it| it["in"] == "query").map(|it| it["name"].as_str().unwrap());
        let listed: BTreeSet<_> = listed.collect();
        // Probes ignore parameters. All other routes name theirs when given one that they do not take.
        let refusal = server.request(&method, &format!("{path}?name=a&bogus=1"), &[], &[]).text();
        let taken = refusal.split_once("this route takes ").map_or("none", |(_, rest)| rest);
        let taken =
            taken.split(['.', '"']).next().unwrap().split(", ").filter(|&name| name != "none");
        assert_eq!(listed, taken.collect(), "{path}");
    }
}

/// Checks the parts of JSON Schema that the document uses, and that the value has no field beyond them.
fn fits(value: &Value, schema: &Value, document: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        let target =
            document.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} dangles"));
        return fits(value, target, document);
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        return choices.iter().any(|choice| fits(value, choice, document));
    }
    if let Some(parts) = schema["allOf"].as_array() {
        let (mut properties, mut required) = (serde_json::Map::new(), Vec::new());
        let mut parts: Vec<_> = parts.iter().collect();
        while let Some(part) = parts.pop() {
            let part = part["$ref"].as_str().map_or(part, |it| document.pointer(&it[1..]).unwrap());
            if let Some(inner) = part["allOf"].as_array() {
                parts.extend(inner);
                continue;
            }
            let own =
                part["properties"].as_object().unwrap_or_else(|| panic!("{part} is no object"));
            properties.extend(own.clone());
            required.extend(part["required"].as_array().cloned().unwrap_or_default());
        }
        let whole = json!({"type": "object", "properties": properties, "required": required});
        return fits(value, &whole, document);
    }
    let is = |kind: &str| {
        schema["type"] == kind
            || schema["type"].as_array().is_some_and(|it| it.contains(&json!(kind)))
    };
    match value {
        Value::Null => is("null"),
        Value::Bool(_) => is("boolean"),
        Value::String(_) => is("string"),
        Value::Number(number) => is(if number.is_f64() { "number" } else { "integer" }),
        Value::Array(items) => {
            is("array") && items.iter().all(|it| fits(it, &schema["items"], document))
        }
        Value::Object(fields) => {
            let mut required = schema["required"].as_array().into_iter().flatten();
            let of =
                |name| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            is("object")
                && required.all(|name| fields.contains_key(name.as_str().unwrap()))
                && fields.iter().all(|(name, field)| fits(field, of(name), document))
        }
    }
}

#[test]
fn answers_and_errors_fit_their_schemas() {
    let server = Server::start(&[]);
    let task = format!("job=j,job_id={ID},vertex=v,vertex_id={ID},operator=o");
    let window = Window::at(0)
        .spent(&format!("{task},subtask=0"), &["main", "work"], 5_000_000)
        .spent(&format!("{task},subtask=1,state=runnable"), &["main"], 3_000_000)
        .spent("role=gc", &["collect"], 1);
    let mut agent = Agent { instance: ID.parse().unwrap(), ..Agent::new("a") };
    agent.heartbeat["report"]["drops"] = json!({"ring_full": 1});
    agent.orders(&server);
    let id = server.begin_capture(r#"{job="j"}"#, "10m", &mut [&mut agent]);
    let window =
        crate::waits::stuck(crate::waits::waited(window, "task=a", &[(5, 1)]), 1, ["a", "b"]);
    let window = agent.part(id, 0, false, crate::allocations::killed(window, "task=a", 1, 0));
    server.send(&window);
    let document = document(&server);
    let mut described = operations(&document);
    described.retain(|it| it.2["tags"][0] != "Server");
    // The agent's goodbye comes last.
    described.sort_by_key(|it| it.0 == "DELETE");
    for (method, path, operation) in described {
        let good = match (&*method, &*path) {
            (_, "/api/v1/batches") => server.upload(&window),
            (_, "/ingest") => server.ingest("name=a", b"main 1\n"),
            (_, "/api/v1/lines") => server.get(&path, &[("function", "main")]),
            (_, "/api/v1/diff") => server.get(&path, &[("base_query", "{}")]),
            (_, "/api/v1/profiles") => server.request(
                &method,
                &format!("{path}?query=%7B%7D&from=0&dry_run=true"),
                &[],
                &[],
            ),
            ("PUT", _) => agent.beat(&server, 0),
            ("POST", CAPTURES) => {
                server.offer_capture(&json!({"query": "{}"}), &mut [(&mut agent, 1)])
            }
            _ => server.request(&method, &path, &[], &[]),
        };
        assert!(good.status < 300, "{method} {path}: {}", good.text());
        let bad = server.request(&method, &format!("{path}?bogus=1"), &[], &[]);
        let mut answers = vec![(good.status.to_string(), good), ("default".to_owned(), bad)];
        if (&*method, &*path) == ("POST", CAPTURES) {
            let wishes = [("409", "{}"), ("422", r#"{node="b"}"#)];
            answers.extend(wishes.map(|(status, query)| {
                (status.to_owned(), server.ask_for_capture(&json!({"query": query})))
            }));
        }
        for (status, answer) in answers {
            let response = operation["responses"]
                .get(&status)
                .unwrap_or_else(|| panic!("{path} has no {status}"));
            if answer.status == 204 {
                assert!(response["content"].is_null(), "{path}");
                continue;
            }
            let kind = answer.header("content-type");
            let schema = &response["content"][kind]["schema"];
            assert!(schema.is_object(), "{path} answers with {kind}");
            if kind == "application/json" {
                let answer = answer.json_of(answer.status);
                assert!(
                    fits(&answer, schema, &document),
                    "{path} answers {answer}, and not {schema}"
                );
            }
        }
    }
}
