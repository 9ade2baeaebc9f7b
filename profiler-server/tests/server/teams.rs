//! A token with a selector sees only its team's series.

use std::{fmt::Write, fs};

use profiler_model::{DeadlockLink, FrameKind, ProfileType, TypeId, batch, memory, waits::BLOCKER};
use profiler_server::{Audience, Role, routes};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    formats::gunzip,
    support::{
        Answer, EAGER, HOUR, Server, T0, Window,
        agent::{AGENTS, Agent, CAPTURES, column},
        assert_mentions, command, failure, hour,
        questions::{self, JOB, VERTEX},
        wait_until,
    },
    waits::{pairs, waited},
};

const SHOP: &str = "reader-of-the-shop";
const ORDERS: &str = "reader-of-one-job";
const ADMIN: &str = "admin-of-the-shop";

/// A server with the teams' tokens, beside one without tokens that takes the uploads.
fn servers(flags: &[&str]) -> (Server, Server) {
    let open = Server::start(flags);
    let mut guarded = command();
    guarded.args(["--database-url", &open.database_url("postgres")]).envs([
        (
            "PROFILER_READ_TOKEN",
            format!("{SHOP} {{namespace=\"shop\"}}\n{ORDERS} {{job=\"orders\"}}"),
        ),
        ("PROFILER_ADMIN_TOKEN", format!("{ADMIN} {{namespace=\"shop\"}}")),
    ]);
    (open.beside(&mut guarded), open)
}

fn ask(server: &Server, token: &str, method: &str, path: &str, body: &str) -> Answer {
    let path = path.replace('{', "%7B").replace('}', "%7D").replace('"', "%22");
    server.request(method, &path, &[("authorization", &format!("Bearer {token}"))], body.as_bytes())
}

fn of_type(id: &TypeId) -> ProfileType {
    ProfileType::Imported(id.clone())
}

/// All kinds of samples. Every name of the team's own has the team's name in it.
pub fn work_of(mut window: Window, team: &str, waker: &str) -> Window {
    let place = format!(
        "source=agent,node=a,namespace={team},pod={team}-0,container=c,service_name={team},process=java"
    );
    let task = format!(
        "{place},job={team}-job,job_id={JOB},vertex=V,vertex_id={VERTEX},subtask=0,task={team}-task"
    );
    let lock = format!("{task},operator=Enrich,state=sleeping,wait=lock,held_by={team}-holder");
    let code = format!("{team}_code");
    window = window
        .spent(
            &format!("{task},operator=Enrich,state=running,{team}_label=x"),
            &["main", &code, "work"],
            700_000_000,
        )
        .spent(
            &format!("{task},state=sleeping,wait=idle,woken_by={waker}"),
            &["main", "sys_poll"],
            20_000_000,
        )
        .spent(
            &format!("{task},state=sleeping,wait=idle,woken_by={team}-holder"),
            &["main", "sys_poll"],
            3_000_000,
        )
        .spent(&lock, &["main", &code, "sys_futex"], 100_000_000)
        .spent(&format!("{place},task={team}-holder,state=running"), &["main", "hold"], 100_000_000)
        .spent(&format!("{place},task=GC,role=gc,state=running"), &["collect"], 50_000_000)
        .with(of_type(&BLOCKER), &pairs(&lock), &["main", &code, "hold"], 100_000_000)
        .with(of_type(&memory::ALLOC), &pairs(&task), &["main", &code], 4096)
        .with(of_type(&TypeId::new([team, "x", "count", "", ""])), &pairs(&place), &["main"], 1);
    let profile = &mut window.0.profile;
    let stack = [profile.frame(&code, FrameKind::Java)];
    let stack = profile.stack(stack);
    DeadlockLink { id: 7, tid: 1, holder_tid: 2 }.add_to(
        profile,
        pairs(&lock).into_iter().collect(),
        stack,
    );
    waited(window, &lock, &[(1_000_000, 100)])
}

#[test]
fn every_route_answers_a_team_as_if_no_other_had_ever_sent_anything() {
    let ((guarded, open), alone) = (servers(&[EAGER]), Server::start(&[EAGER]));
    let start = hour() - 2 * HOUR;
    // In each tier, and in the queue.
    for second in [start - 10, start, start + HOUR, 0] {
        open.send(&work_of(
            work_of(Window::at(second), "shop", "secret-task"),
            "secret",
            "shop-task",
        ));
        alone.send(&work_of(Window::at(second), "shop", "[other]"));
    }
    for second in [start - HOUR, 30] {
        open.send(&work_of(Window::at(second), "secret", "shop-task"));
    }
    open.session().await_rollups();
    alone.session().await_rollups();

    let questions = questions::all(*T0 + start - 20, *T0 + 60);
    for token in [SHOP, ADMIN] {
        questions::assert_same(&questions, (&guarded, token), (&alone, "none"));
    }
    // The comparison is worth something only where the other team would show.
    let differs =
        |it: &&questions::Question| it.ask(&open, "none").body != it.ask(&alone, "none").body;
    let differing: Vec<_> = questions.iter().filter(differs).map(|it| &it.route).collect();
    assert!(questions.iter().all(|it| differing.contains(&&it.route)), "{differing:?}");
}

/// Two jobs in one JVM. The first waits for locks that its own task, the other's, and a task of a name that both have hold.
fn shared_jvm(mut window: Window) -> Window {
    let place = "node=a,namespace=shop,pod=tm-0,container=c";
    for (job, task) in
        [("orders", "own"), ("secret", "secret-task"), ("orders", "Map"), ("secret", "Map")]
    {
        window = window.spent(&format!("{place},job={job},task={task}"), &["run"], 1);
    }
    for (holder, code, value) in
        [("own", "own_code", 1), ("secret-task", "secret_code", 20), ("Map", "secret_map", 300)]
    {
        let labels = format!("{place},job=orders,task=waiter,state=sleeping,held_by={holder}");
        window = window.spent(&labels, &["wait"], value).with(
            of_type(&BLOCKER),
            &pairs(&labels),
            &[code],
            value,
        );
    }
    window
}

#[test]
fn a_holder_from_another_team_has_neither_a_name_nor_stacks_and_keeps_its_time() {
    let (guarded, open) = servers(&[]);
    open.send(&shared_jvm(Window::at(0)));
    let folded = |token, query: &str| {
        ask(&guarded, token, "GET", &format!("/api/v1/flamegraph?format=folded&{query}"), "")
            .ok()
            .text()
    };
    assert_eq!(folded(ORDERS, "type=blocker"), "[no stack] 320\nown_code 1\n");
    assert_eq!(
        folded(ORDERS, "type=off_cpu&group_by=held_by"),
        "held_by=[other];wait 320\nheld_by=own;wait 1\n"
    );
    assert_eq!(folded(ORDERS, r#"type=off_cpu&query={held_by=~"secret.*"}"#), "");
    assert_eq!(folded(ORDERS, r#"type=off_cpu&query={held_by!="secret-task"}"#), "wait 321\n");
    assert_eq!(folded(SHOP, "type=blocker"), "own_code 1\nsecret_code 20\nsecret_map 300\n");

    // What is left of the name `Map` is the first job's alone.
    let other_job = r#"/api/v1/profiles?from=0&query={job="secret"}"#;
    assert_eq!(ask(&guarded, ADMIN, "DELETE", other_job, "").json()["series"], 2);
    assert_eq!(folded(ORDERS, "type=blocker"), "[no stack] 320\nown_code 1\n");
}

#[test]
fn a_team_sees_the_agents_of_its_nodes_without_their_own_words() {
    let (guarded, open) = servers(&[]);
    for node in ["a", "b"] {
        let mut agent = Agent::new(node);
        agent.heartbeat["report"]["scope"] = json!("the cgroup secret.slice");
        agent.heartbeat["report"]["problems"] =
            json!(["pod secret/secret-0 has a JVM that cannot be read"]);
        agent.heartbeat["report"]["labels"]["team"] = json!("secret");
        agent.orders(&open);
    }
    open.send(&work_of(Window::at(0), "shop", "x").spent("node=b,namespace=secret", &["main"], 1));
    let listed = ask(&guarded, SHOP, "GET", AGENTS, "");
    assert_eq!(column(&listed.json()["agents"], "node"), json!(["a"]));
    assert!(!listed.text().contains("secret"), "{}", listed.text());
    assert_mentions(&open.get(AGENTS, &[]).text(), &["secret.slice", "secret-0"]);
}

#[test]
fn a_teams_admin_captures_only_within_its_selector_and_knows_no_other_capture() {
    let (guarded, open) = servers(&[]);
    let (mut agent, _silent) =
        (Agent::registered(&open, "a"), Agent::registered(&open, "secret-node"));
    let foreign = open.begin_capture("{}", "10s", &mut [&mut agent]);
    let started = std::thread::scope(|scope| {
        let answer = scope.spawn(|| ask(&guarded, ADMIN, "POST", CAPTURES, r#"{"query": "{}"}"#));
        let order = agent.await_order(&open);
        assert_eq!(order["query"], r#"{namespace="shop"}"#);
        agent.answer(&open, order["id"].as_u64().unwrap(), 1);
        answer.join().unwrap()
    });
    let own = started.json_of(201)["id"].as_u64().unwrap();
    // It starts within the capture.
    let window = Window::at(crate::support::now_millis() / 1000 + 1 - *T0);
    open.send(&agent.part(
        own,
        0,
        true,
        work_of(work_of(window, "shop", "secret-task"), "secret", "x"),
    ));

    let mut seen = started.text();
    for route in routes().iter().filter(|it| it.audience == Audience::Only(Role::Admin)) {
        let request = |id: u64| {
            ask(
                &guarded,
                ADMIN,
                route.method.as_str(),
                &route.path.replace("{id}", &id.to_string()),
                "",
            )
        };
        match (route.method.as_str(), route.path) {
            ("POST", CAPTURES) | ("DELETE", "/api/v1/profiles") => {}
            ("GET", CAPTURES) => {
                assert_eq!(column(&request(0).json()["captures"], "id"), json!([own]));
            }
            (_, path) => {
                assert!(path.starts_with("/api/v1/captures/{id}"), "{path} has no test");
                request(foreign).assert_error(404, &["there is no capture"]);
                let body = request(own).ok().body.clone();
                let body = if path.ends_with("archive") { gunzip(&body) } else { body };
                write!(seen, "{}", String::from_utf8_lossy(&body)).unwrap();
            }
        }
    }
    assert!(seen.contains("shop_code") && !seen.contains("secret"));
    assert_eq!(open.capture(foreign)["stopped"], Value::Null);
    let wakers = format!("{CAPTURES}/{own}/flamegraph?type=off_cpu&group_by=woken_by");
    let wakers = ask(&guarded, ADMIN, "GET", &wakers, "").ok().text();
    assert_mentions(&wakers, &["woken_by=[other]", "woken_by=shop-holder"]);
    assert!(!wakers.contains("secret"));
}

#[test]
fn a_teams_admin_deletes_only_within_its_selector_and_cannot_upload() {
    let (guarded, open) = servers(&[]);
    open.send(&work_of(work_of(Window::at(0), "shop", "secret-task"), "secret", "x"));
    let delete = |query: &str| {
        ask(&guarded, ADMIN, "DELETE", &format!("/api/v1/profiles?from=0&query={query}"), "")
    };
    assert_eq!(delete(r#"{namespace="secret"}"#).json()["series"], 0);
    delete(r#"{woken_by="secret-task"}"#).assert_error(403, &["woken_by"]);
    delete("{}").ok();
    assert_eq!(
        open.get("/api/v1/labels/namespace/values", &[]).json()["values"],
        json!(["secret"])
    );
    assert_eq!(open.total(&[]), 850_000_000);
    ask(&guarded, ADMIN, "POST", batch::ROUTE, "x").assert_error(403, &["selector", "ingest role"]);
}

#[test]
fn a_malformed_selector_stops_the_start_or_keeps_the_earlier_tokens() {
    let (open, folder) = (Server::start(&[]), TempDir::new().unwrap());
    open.send(&work_of(work_of(Window::at(0), "shop", "x"), "secret", "x"));
    let (file, next) = (folder.path().join("tokens"), folder.path().join("next"));
    let save = |selector: &str| {
        fs::write(&next, format!("{SHOP} {selector}\n")).unwrap();
        fs::rename(&next, &file).unwrap();
    };
    let with_file = |flag: &str| {
        let mut command = command();
        command.args(["--database-url", &open.database_url("postgres"), flag]).arg(&file);
        command
    };
    save("{namespace=shop}");
    assert_mentions(
        &failure(&mut with_file("--read-token-file")),
        &["line 1 has a malformed selector"],
    );
    save(r#"{namespace="shop"}"#);
    assert_mentions(&failure(&mut with_file("--ingest-token-file")), &["line 1 has a selector"]);

    let server = open.beside(&mut with_file("--read-token-file"));
    let seen =
        || ask(&server, SHOP, "GET", "/api/v1/labels/namespace/values", "").json()["values"].take();
    save(r#"{namespace="secret""#);
    server.await_metric("stale_token_files", 1);
    assert_eq!(seen(), json!(["shop"]));
    save(r#"{namespace="secret"}"#);
    wait_until("the new selector holds", || seen() == json!(["secret"]));
}

#[test]
fn a_token_that_is_in_two_files_is_held_to_the_selector_of_either() {
    let open = Server::start(&[]);
    open.send(&work_of(work_of(Window::at(0), "shop", "x"), "secret", "x"));
    let guarded =
        open.beside(command().args(["--database-url", &open.database_url("postgres")]).envs([
            ("PROFILER_READ_TOKEN", format!("{SHOP} {{namespace='shop'}}")),
            ("PROFILER_ADMIN_TOKEN", SHOP.to_owned()),
        ]));
    ask(&guarded, SHOP, "DELETE", "/api/v1/profiles?query={}&from=0", "").ok();
    assert_eq!(
        open.get("/api/v1/labels/namespace/values", &[]).json()["values"],
        json!(["secret"])
    );
}
