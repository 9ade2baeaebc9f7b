//! `/api/v1/operators` breaks jobs down into vertices, operators and subtasks.

use serde_json::{Value, json};

use crate::support::{Server, T0, Window};

fn send(server: &Server, seconds: i64, common: &str, samples: &[(&str, u64)]) {
    server.send(&samples.iter().fold(Window::at(seconds), |window, (labels, value)| {
        window.spent(&format!("{common},{labels}"), &["run"], *value)
    }));
}

fn operators(server: &Server, params: &[(&str, &str)]) -> Value {
    server.get("/api/v1/operators", params).json()
}

/// Each entry's name and total, in order.
fn totals(list: &Value, name: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|entry| json!([entry[name], entry["time"]["total"]]))
        .collect()
}

const CHAIN: &str = "process=java,job=Orders,job_id=j1,vertex=Parse -> Enrich,vertex_id=v1";

/// Two subtasks of 1000 ns each, on two nodes and in two windows. They are busy for 900 and 300 ns.
fn send_chain(server: &Server) {
    send(
        server,
        0,
        &format!("node=a,{CHAIN},subtask=0"),
        &[
            ("operator=Parse,state=running", 100),
            ("operator=Enrich,state=running", 300),
            ("operator=Enrich,state=runnable,wait=throttled", 50),
            ("operator=Enrich,state=sleeping,wait=network", 450),
            ("state=sleeping,wait=backpressure", 100),
        ],
    );
    send(
        server,
        10,
        &format!("node=b,{CHAIN},subtask=1"),
        &[
            ("operator=Parse,state=running", 100),
            ("operator=Parse,state=runnable", 80),
            ("operator=Parse,state=uninterruptible", 120),
            ("state=sleeping,wait=idle", 700),
        ],
    );
}

#[test]
fn a_chain_is_broken_down_by_state_wait_operator_and_subtask_without_reading_stacks() {
    let server = Server::start(&[]);
    send_chain(&server);
    server.send(&Window::simple(20, 5000));
    server.session().run("UPDATE chunks SET payload = ''; DELETE FROM stacks");

    let answer = operators(&server, &[]);
    assert_eq!(
        ["unit", "total", "from", "until", "shared"].map(|field| answer[field].clone()),
        [json!("nanoseconds"), json!(2000), json!(*T0 * 1000), json!((*T0 + 20) * 1000), json!([])]
    );
    assert_eq!(totals(&answer["jobs"], "job"), json!([["Orders", 2000]]));
    let vertex = &answer["jobs"][0]["vertices"][0];
    assert_eq!([&vertex["vertex"], &vertex["vertex_id"]], ["Parse -> Enrich", "v1"]);
    assert_eq!(
        vertex["time"],
        json!({
            "total": 2000, "busy": 1200, "helpers": 0,
            "states": {"running": 500, "runnable": 130, "sleeping": 1250, "uninterruptible": 120},
            "waits": {"cpu": 80, "throttled": 50, "network": 450, "backpressure": 100, "idle": 700, "unknown": 120},
        })
    );
    assert_eq!(answer["jobs"][0]["time"], vertex["time"]);
    assert_eq!(totals(&vertex["subtasks"], "subtask"), json!([["0", 1000], ["1", 1000]]));
    assert_eq!(vertex["skew"], json!({"ratio": 1.5, "subtask": "0"}));

    let links = &vertex["operators"];
    assert_eq!(totals(links, "operator"), json!([["Enrich", 800], ["Parse", 400], [null, 800]]));
    // Subtask 1 has no time in Enrich, and still counts in the mean.
    assert_eq!(links[0]["skew"], json!({"ratio": 2.0, "subtask": "0"}));
    assert_eq!(links[1]["skew"], json!({"ratio": 1.5, "subtask": "1"}));
    assert_eq!(totals(&links[1]["subtasks"], "subtask"), json!([["0", 100], ["1", 300]]));
    assert_eq!(links[2]["skew"], Value::Null);
}

#[test]
fn the_common_parameters_narrow_it_as_they_do_a_flame_graph() {
    let server = Server::start(&[]);
    send_chain(&server);
    let second_window = (*T0 + 10).to_string();
    for (param, total) in [
        (("type", "on_cpu"), 500),
        (("type", "OFF_CPU"), 1500),
        (("operator", "Parse"), 400),
        (("operator", ""), 800),
        (("query", "{wait=~'net.*'}"), 450),
        (("from", &second_window), 1000),
        (("job", "Absent"), 0),
    ] {
        assert_eq!(operators(&server, &[param])["total"], total, "{param:?}");
    }
    assert_eq!(
        operators(&server, &[("subtask", "1")])["jobs"][0]["vertices"][0]["skew"],
        Value::Null
    );
    let nothing = operators(&server, &[("from", "1000000000"), ("until", "1000002000")]);
    assert_eq!(
        nothing,
        json!({"unit": "nanoseconds", "total": 0, "from": 1_000_000_000_000_u64, "until": 1_000_002_000_000_u64, "jobs": [], "shared": []})
    );
}

#[test]
fn runs_of_one_job_stay_apart_although_their_vertex_ids_repeat() {
    let server = Server::start(&[]);
    send(
        &server,
        0,
        "job=Orders,vertex=Map",
        &[
            ("job_id=first,vertex_id=v1", 1),
            ("job_id=second,vertex_id=v1", 20),
            ("job_id=second,vertex_id=v2", 300),
        ],
    );
    let jobs = &operators(&server, &[])["jobs"];
    assert_eq!(totals(jobs, "job_id"), json!([["second", 320], ["first", 1]]));
    assert_eq!(totals(&jobs[0]["vertices"], "vertex_id"), json!([["v2", 300], ["v1", 20]]));
}

#[test]
fn stages_and_rules_have_nameless_levels() {
    let server = Server::start(&[]);
    send(
        &server,
        0,
        "node=a",
        &[
            ("job=Etl,operator=stage 1,sql_execution_id=1", 1000),
            ("job=Etl,operator=stage 1,sql_execution_id=2", 2000),
            ("job=Etl,operator=stage 2", 500),
            ("operator=pool,subtask=10", 30),
            ("operator=pool,subtask=9", 10),
            ("operator=pool,subtask=[other]", 200),
            ("operator=lone,subtask=0", 7),
            ("task=unrelated", 99_999),
        ],
    );
    let jobs = &operators(&server, &[])["jobs"];
    assert_eq!(totals(jobs, "job"), json!([["Etl", 3500], [null, 247]]));
    assert_eq!(totals(&jobs[0]["vertices"], "vertex"), json!([[null, 3500]]));
    let stages = &jobs[0]["vertices"][0]["operators"];
    assert_eq!(totals(stages, "operator"), json!([["stage 1", 3000], ["stage 2", 500]]));
    assert_eq!([&stages[0]["skew"], &stages[0]["subtasks"]], [&Value::Null, &json!([])]);

    let [pool, lone] = [0, 1].map(|index| &jobs[1]["vertices"][0]["operators"][index]);
    assert_eq!(
        totals(&pool["subtasks"], "subtask"),
        json!([["9", 10], ["10", 30], ["[other]", 200]])
    );
    assert_eq!(pool["skew"], json!({"ratio": 1.5, "subtask": "10"}));
    assert_eq!([&lone["operator"], &lone["skew"]], [&json!("lone"), &Value::Null]);
    assert_eq!(jobs[1]["vertices"][0]["skew"], Value::Null);
}

#[test]
fn only_the_idle_waits_of_helper_threads_are_left_out() {
    let server = Server::start(&[]);
    send(
        &server,
        0,
        CHAIN,
        &[
            ("state=sleeping,wait=idle", 1),
            ("role=helper,state=running", 20),
            ("role=helper,state=sleeping,wait=lock", 300),
            ("role=helper,state=sleeping,wait=idle", 4000),
        ],
    );
    let time = |params| {
        let time = &operators(&server, params)["jobs"][0]["time"];
        json!([time["total"], time["busy"], time["helpers"]])
    };
    assert_eq!(time(&[]), json!([321, 20, 320]));
    assert_eq!(time(&[("helpers", "all")]), json!([4321, 20, 4320]));
    assert_eq!(server.total(&[("type", "full")]), 4321);
    assert_eq!(server.total(&[("type", "full"), ("helpers", "active")]), 321);
}

#[test]
fn neither_a_wait_at_the_mailbox_nor_a_blocked_helper_is_busy_time() {
    let server = Server::start(&[]);
    send(
        &server,
        0,
        CHAIN,
        &[
            ("state=sleeping,wait=network", 1),
            ("role=helper,state=runnable", 20),
            ("role=helper,state=runnable,wait=throttled", 300),
            ("role=helper,state=sleeping,wait=network", 4000),
            ("state=sleeping,wait=mailbox", 50_000),
        ],
    );
    let time = &operators(&server, &[])["jobs"][0]["time"];
    assert_eq!(json!([time["total"], time["busy"]]), json!([54_321, 321]));
}

#[test]
fn a_job_comes_with_the_gc_and_jit_cost_of_its_own_jvms() {
    let server = Server::start(&[]);
    let pod = |name| format!("node=a,pod={name},container=flink,process=java");
    send(
        &server,
        0,
        &pod("session"),
        &[
            ("job=Orders,job_id=j1", 1),
            ("job=Billing,job_id=j2", 2),
            ("role=gc,task=GC Thread#0,state=running", 10),
            ("role=gc,task=GC Thread#1,state=running", 20),
            ("role=gc,state=runnable", 5),
            ("role=gc,state=sleeping", 9000),
            ("role=jit,state=running", 400),
            ("role=state,state=running", 6),
            ("role=state,state=running,job=Billing,job_id=j2", 50),
        ],
    );
    // An agent's `--label job=...` reaches these threads too.
    send(
        &server,
        0,
        &format!("{},job=Audit", pod("solo")),
        &[("state=running", 4), ("role=gc", 70)],
    );
    send(&server, 0, &pod("jobless"), &[("role=gc", 800)]);

    assert_eq!(
        operators(&server, &[("job", "Orders")])["shared"],
        json!([{
            "labels": {"node": "a", "pod": "session", "container": "flink", "process": "java"},
            "jobs": [{"job": "Orders", "job_id": "j1"}],
            "gc": {"total": 35, "busy": 35, "helpers": 0, "states": {"running": 30, "runnable": 5}, "waits": {"cpu": 5}},
            "jit": {"total": 400, "busy": 400, "helpers": 0, "states": {"running": 400}, "waits": {}},
            "state": {"total": 6, "busy": 6, "helpers": 6, "states": {"running": 6}, "waits": {}},
            "checkpoint": {"total": 0, "busy": 0, "helpers": 0, "states": {}, "waits": {}},
        }])
    );
    let all = operators(&server, &[]);
    assert_eq!(all["total"], 57);
    let jvms = all["shared"].as_array().unwrap().iter();
    let jvms: Value = jvms
        .map(|jvm| {
            json!([jvm["labels"]["pod"], jvm["jobs"].as_array().unwrap().len(), jvm["gc"]["total"]])
        })
        .collect();
    assert_eq!(jvms, json!([["session", 2, 35], ["solo", 1, 70]]));
}

#[test]
fn another_jvm_of_the_same_name_is_no_part_of_a_jobs_cost() {
    let server = Server::start(&[]);
    let samples = [
        ("jvm=7-100,job=Orders", 1),
        ("jvm=7-100,role=gc", 12),
        ("jvm=9-200,role=gc", 20),
        ("role=gc", 10),
    ];
    send(&server, 0, "node=a,process=java,state=running", &samples);
    let shared = &operators(&server, &[])["shared"];
    assert_eq!(json!([shared.as_array().unwrap().len(), shared[0]["gc"]["total"]]), json!([1, 12]));
}
