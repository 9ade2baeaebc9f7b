//! Tokens and their roles, and the names that a server without tokens answers to.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    os::unix::fs::symlink,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use profiler_model::batch;
use profiler_server::{Audience, Role, routes};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Answer, Server, Window,
    agent::{Agent, CAPTURES},
    assert_mentions, command, failure, wait_until,
};

const INGEST: &str = "s3cret-of-the-agents";
const READ: &str = "s3cret:of+the/readers=";
const ADMIN: &str = "s3cret-of-the-admins";
const LABELS: &str = "/api/v1/labels";

fn with_every_role() -> Server {
    Server::of(command().args(["--log", "trace"]).envs([
        ("PROFILER_INGEST_TOKEN", INGEST),
        ("PROFILER_READ_TOKEN", READ),
        ("PROFILER_ADMIN_TOKEN", ADMIN),
    ]))
}

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn read(server: &Server, token: &str) -> Answer {
    server.request("GET", LABELS, &[("authorization", &format!("Bearer {token}"))], &[])
}

fn upload(server: &Server, token: &str, body: &[u8]) -> Answer {
    let login = format!("Bearer {token}");
    let headers = [("authorization", &*login), ("content-type", batch::CONTENT_TYPE)];
    server.request("POST", batch::ROUTE, &headers, body)
}

/// Who may use a route by the documentation, and not by the table that is under test.
fn documented(method: &str, path: &str) -> Audience {
    match (method, path) {
        ("GET", "/" | "/assets/{name}" | "/healthz" | "/readyz" | "/metrics") => Audience::Anyone,
        ("POST", "/api/v1/batches" | "/ingest" | "/push.v1.PusherService/Push") => {
            Audience::Only(Role::Ingest)
        }
        ("POST", _) if path == "/v1development/profiles" || path.starts_with("/opentelemetry.") => {
            Audience::Only(Role::Ingest)
        }
        ("PUT" | "DELETE", "/api/v1/agents/{instance}") => Audience::Only(Role::Ingest),
        _ if path.starts_with("/api/v1/captures") => Audience::Only(Role::Admin),
        ("POST", _) if path.starts_with("/querier.v1.") || path.starts_with("/settings.v1.") => {
            Audience::Only(Role::Read)
        }
        ("GET", _) => Audience::Only(Role::Read),
        _ => Audience::Only(Role::Admin),
    }
}

#[test]
fn every_route_and_method_lets_in_its_own_role_and_admin_and_nobody_else() {
    let (server, routes) = (with_every_role(), routes());
    assert!(routes.len() >= 11);
    let mut callers = vec![(None, None)];
    for (token, role) in [
        ("s3cret-of-nobody", None),
        (INGEST, Some(Role::Ingest)),
        (READ, Some(Role::Read)),
        (ADMIN, Some(Role::Admin)),
    ] {
        callers.extend(
            [format!("Bearer {token}"), basic(&format!("me:{token}"))].map(|it| (Some(it), role)),
        );
    }
    for pattern in routes.iter().map(|route| route.path).chain(["/no/such/route"]) {
        let name = if pattern.starts_with("/assets/") { "licences.txt" } else { "x" };
        let parts = pattern.split('/').map(|part| if part.starts_with('{') { name } else { part });
        let path = parts.collect::<Vec<_>>().join("/");
        for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"] {
            let listed = if method == "HEAD" { "GET" } else { method };
            let exists = routes.iter().any(|it| it.path == pattern && it.method == listed);
            for (login, role) in &callers {
                let refusal = match (exists.then(|| documented(listed, pattern)), *role) {
                    (Some(Audience::Anyone), _) | (Some(_), Some(Role::Admin)) => None,
                    (_, None) => Some(401),
                    (None, _) => Some(if pattern == "/no/such/route" { 404 } else { 405 }),
                    (Some(Audience::Only(needed)), Some(role)) => (role != needed).then_some(403),
                };
                let headers: Vec<_> = login.iter().map(|it| ("authorization", &**it)).collect();
                let answer = server.request(method, &path, &headers, &[]);
                let what =
                    format!("{method} {path} as {login:?}: {} {}", answer.status, answer.text());
                let found = match answer.headers.get("grpc-status").map(|it| it.to_str().unwrap()) {
                    Some("16") => 401,
                    Some("7") => 403,
                    Some("12") if !exists => 405,
                    _ => answer.status,
                };
                match refusal {
                    Some(status) => assert_eq!(found, status, "{what}"),
                    // The handler may still dislike the made-up parameters, or the missing body.
                    None => assert!([200, 400, 415].contains(&found), "{what}"),
                }
                assert!(!answer.text().contains("s3cret"), "{what}");
            }
        }
    }
    let log = server.log();
    assert!(!log.contains("s3cret") && !log.contains(&BASE64_STANDARD.encode("me:s3cret")));
    for reason in ["no_token", "unknown_token", "wrong_role"] {
        assert!(server.metric(&format!("denied_requests_total{{reason=\"{reason}\"}}")) > 0.0);
    }
}

#[test]
fn a_refusal_says_what_is_needed_in_the_shape_that_the_client_expects() {
    let server = with_every_role();
    let link = server.get(LABELS, &[]);
    link.assert_error(401, &["read role", "Bearer", "password"]);
    assert!(link.header("www-authenticate").starts_with("Basic realm="));
    let script = server.request("GET", LABELS, &[("x-requested-with", "fetch")], &[]);
    script.assert_error(401, &["read role"]);
    assert!(script.header("www-authenticate").starts_with("Bearer realm="));
    read(&server, INGEST).assert_error(403, &["read role", "only the ingest role"]);
    for near_miss in
        [&READ[1..], &READ[..READ.len() - 1], &format!("{READ}x"), &READ.to_uppercase()]
    {
        read(&server, near_miss).assert_error(401, &["not one of this server's"]);
    }
    let status =
        |login: &str| server.request("GET", LABELS, &[("authorization", login)], &[]).status;
    for login in
        [format!("bearer  {READ}"), basic(&format!(":{READ}")), basic(&format!("a:{READ} "))]
    {
        assert_eq!(status(&login), 200, "{login}");
    }
    for login in [
        ADMIN,
        "Bearer",
        "Basic !",
        &basic(ADMIN),
        &basic(&format!("{ADMIN}:")),
        &format!("Digest {ADMIN}"),
    ] {
        assert_eq!(status(login), 401, "{login}");
    }

    let flink = server.get("/jobs/a/vertices/b/flamegraph", &[]);
    let body: Value = serde_json::from_slice(&flink.body).unwrap();
    assert_eq!((flink.status, body.as_object().unwrap().len()), (401, 1));
    assert_mentions(body["errors"][0].as_str().unwrap(), &["read role"]);
}

#[test]
fn an_upload_is_refused_before_its_body_and_stores_nothing() {
    let server = with_every_role();
    for expect in ["", "Expect: 100-continue\r\n"] {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
        let (route, kind) = (batch::ROUTE, batch::CONTENT_TYPE);
        write!(
            stream,
            "POST {route} HTTP/1.1\r\nContent-Type: {kind}\r\nContent-Length: 99\r\n{expect}\r\n"
        )
        .unwrap();
        let status = BufReader::new(stream).lines().next().unwrap().unwrap();
        assert_eq!(status, "HTTP/1.1 401 Unauthorized");
    }
    // It is larger than the sockets' buffers, and the client reads only when it has sent it all.
    upload(&server, READ, &vec![0; 16 << 20]).assert_error(403, &["ingest role"]);
    let window = Window::simple(0, 7).0.encode();
    upload(&server, "wrong", &window).assert_error(401, &["ingest role"]);
    assert_eq!(server.session().rows(), 0);
    assert_eq!(upload(&server, INGEST, &window).json()["status"], "stored");
}

#[test]
fn one_token_closes_every_role_even_with_allow_anonymous() {
    let server =
        Server::of(command().arg("--allow-anonymous").env("PROFILER_INGEST_TOKEN", "weak"));
    assert_eq!((server.get(LABELS, &[]).status, read(&server, "weak").status), (401, 403));
    assert_eq!(server.upload(&Window::simple(0, 1)).status, 401);
    assert_mentions(
        &server.log(),
        &["--allow-anonymous has no effect", "nobody can read", "--read-token-file", "guessed"],
    );
}

#[test]
fn tokens_are_rotated_and_revoked_without_a_restart() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("read");
    // As the kubelet updates a Secret: the file is a link, through another link that is swapped.
    symlink("data/read", &file).unwrap();
    let publish = |text: &str| {
        let version = TempDir::new_in(&folder).unwrap().keep();
        fs::write(version.join("read"), text).unwrap();
        symlink(version, folder.path().join("next")).unwrap();
        fs::rename(folder.path().join("next"), folder.path().join("data")).unwrap();
    };
    publish("\u{feff}s3cret-old\r\n");
    let server = Server::of(command().arg("--read-token-file").arg(&file));
    let statuses = || ["s3cret-old", "s3cret-new"].map(|token| read(&server, token).status);
    assert_eq!(statuses(), [200, 401]);

    publish("s3cret-new\ns3cret-old\n");
    wait_until("both tokens work", || statuses() == [200, 200]);
    publish("s3cret-new\n#s3cret-old\n");
    wait_until("the old one is revoked", || statuses() == [401, 200]);
    publish("s3cret-new s3cret-old\n");
    server.await_metric("stale_token_files", 1);
    assert_eq!(statuses(), [401, 200]);
    publish("");
    wait_until("all are revoked", || statuses() == [401, 401]);
    assert_eq!(server.get(LABELS, &[]).status, 401);
    server.await_metric("stale_token_files", 0);
    assert_mentions(&server.log(), &["line 1 has a space", "holds no token any more"]);
    assert!(!server.log().contains("s3cret"));
}

#[test]
fn the_tokens_of_agents_and_admins_are_rotated_too() {
    let folder = TempDir::new().unwrap();
    let publish = |version: &str| {
        for role in ["ingest", "admin"] {
            fs::write(folder.path().join(role), format!("s3cret-{role}-{version}")).unwrap();
        }
    };
    publish("old");
    let flags = ["--ingest-token-file=ingest", "--admin-token-file=admin"];
    let server = Server::of(command().current_dir(&folder).args(flags));
    let agent = Agent::new("a");
    let statuses = |version: &str| {
        let ask = |role, method, path: &str, body: &str| {
            let login = format!("Bearer s3cret-{role}-{version}");
            server.request(method, path, &[("authorization", &login)], body.as_bytes()).status
        };
        [
            ask("ingest", "PUT", &agent.path(), &agent.heartbeat.to_string()),
            ask("admin", "GET", CAPTURES, ""),
        ]
    };
    assert_eq!([statuses("old"), statuses("new")], [[200; 2], [401; 2]]);
    publish("new");
    wait_until("the new ones work", || statuses("new") == [200; 2]);
    assert_eq!(statuses("old"), [401; 2]);
}

#[test]
fn tokens_that_cannot_be_used_stop_the_start_and_are_not_shown() {
    let folder = TempDir::new().unwrap();
    let empty = folder.path().join("empty");
    fs::write(&empty, "\n").unwrap();
    let empty = empty.to_str().unwrap();
    let (file, variable) = ("PROFILER_READ_TOKEN_FILE", "PROFILER_READ_TOKEN");
    for (settings, advice) in [
        (&[(file, empty)][..], &["--read-token-file", empty, "holds no token"][..]),
        (&[(file, READ)], &["--read-token-file names no file", variable]),
        (&[(variable, " \n")], &[variable, "holds no token"]),
        (&[(variable, "Bearer s3cret")], &[variable, "line 1 has a space"]),
        (&[(file, empty), (variable, READ)], &["both --read-token-file and PROFILER_READ_TOKEN"]),
    ] {
        let settings = || settings.iter().copied();
        let said = failure(command().envs(settings()).arg("--data-dir").arg(folder.path()));
        assert_mentions(&said, advice);
        let help = command().envs(settings()).arg("--help").output().unwrap().stdout;
        let help = String::from_utf8(help).unwrap();
        assert!(help.contains(file) && !format!("{said}{help}").contains("s3cret"), "{said}{help}");
    }
}

#[test]
fn a_server_without_tokens_answers_only_to_names_that_no_other_site_can_have() {
    let server = Server::start(&["--allow-host", "Profiler.test,other.test:80"]);
    let under = |host, path| server.request("GET", path, &[("host", host)], &[]);
    // A tunnel's local end has any port, and any address.
    for host in [
        "localhost",
        "LOCALHOST.:8080",
        "app.localhost:1",
        "127.0.0.1:9",
        "[::1]:9",
        "192.0.2.1:9",
        "profiler.test:443",
        "other.test",
    ] {
        assert_eq!(under(host, LABELS).status, 200, "{host}");
    }
    under("rebound.test:7070", LABELS).assert_error(421, &["--allow-host rebound.test "]);
    for host in
        ["localhost.rebound.test", "127.0.0.1.rebound.test", "notlocalhost", "a.profiler.test"]
    {
        assert_eq!(under(host, LABELS).status, 421, "{host}");
    }
    under("rebound.test", "/healthz").ok();
    server.await_metric(r#"denied_requests_total{reason="unknown_host"}"#, 5);
}

#[test]
fn no_answer_but_the_pages_own_files_may_be_cached() {
    let server = Server::start(&[]);
    server.send(&Window::simple(0, 1));
    for route in routes().iter().filter(|it| it.path != "/" && !it.path.starts_with("/assets/")) {
        let path = route.path.replace(['{', '}'], "");
        let answer = server.request(route.method.as_str(), &path, &[], &[]);
        assert_eq!(answer.header("cache-control"), "no-store", "{path}");
    }
}
