//! `profiler-server capture`

use std::{
    fs::{self, File},
    io::Read,
    net::TcpListener,
    process::{Child, Command},
};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::archive::Unpacked;
use crate::support::{
    Server, Window,
    agent::{Agent, CAPTURES, assert_fields},
    assert_mentions,
    authority::{Authority, P256},
    command, signal, wait_until,
};

/// The command, in a folder of its own.
struct Run {
    child: Child,
    folder: TempDir,
}

fn capture(url: &str, flags: &str) -> Command {
    let mut command = command();
    command.args(["capture", "--server", url]).args(flags.split(' '));
    command
}

impl Run {
    fn start(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        let child =
            command.current_dir(&folder).stdout(file("stdout")).stderr(file("stderr")).spawn();
        Self { child: child.unwrap(), folder }
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder.path().join(name)).unwrap()
    }

    fn said(&self) -> String {
        String::from_utf8(self.read("stderr")).unwrap()
    }

    fn await_words(&self, words: &str) {
        wait_until(words, || self.said().contains(words));
    }

    #[track_caller]
    fn ends(&mut self, status: i32, words: &[&str]) {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.said());
        assert_mentions(&self.said(), words);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn it_starts_waits_through_the_loss_of_a_server_and_saves_the_archive() {
    let server = Server::start(&[]);
    let (mut first, mut agent) = (server.replica(&[]), Agent::registered(&server, "a"));
    let flags = "--query {process='app'} --duration 10s --frequency 499 --depth 9";
    let mut run = Run::start(&mut capture(&format!("{},{}", first.url, server.url), flags));
    assert_fields(&agent.await_order(&server), &json!({"frequency": 499, "depth": 9}));
    agent.answer(&server, 1, 1);
    run.await_words(r#"Capture 1: {process="app"} at 499 Hz for 10 s"#);
    first.end(Signal::KILL);
    server.send(&agent.part(1, 0, true, Window::simple(0, 7)));

    run.ends(0, &["Wrote capture-1.tar.gz, with 1 of 1 agents complete"]);
    let archive = run.read("capture-1.tar.gz");
    assert_eq!(Unpacked::of(&archive, 1).stacks("merged/on_cpu.pb.gz"), ["main;work 7"]);
    assert!(run.read("stdout").is_empty());

    let mut again = Run::start(&mut capture(&server.url, "--id 1 --output -"));
    again.ends(0, &[]);
    assert!(again.read("stdout") == archive);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let server = Server::start(&[]);
    let mut agent = Agent::registered(&server, "a");
    let id = server.begin_capture("{}", "10m", &mut [&mut agent]);
    server.send(&agent.part(id, 29, false, Window::simple(0, 7)));
    let line = format!(
        "'{}' capture --server {} --id {id}",
        env!("CARGO_BIN_EXE_profiler-server"),
        server.url
    );
    let mut script = Command::new("script");
    script
        .args(["--quiet", "--return", "--command", &line, "/dev/null"])
        .stdin(std::process::Stdio::piped());
    script.env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it))).env("TERM", "xterm");
    let mut run = Run::start(&mut script);
    let screen = |run: &Run| String::from_utf8_lossy(&run.read("stdout")).into_owned();
    wait_until("there is a bar", || screen(&run).contains("%  agents: 1 running, 0 complete"));
    let shown = screen(&run);
    let percent = shown.split_once("%  agents: 1").unwrap().0.rsplit(' ').next().unwrap();
    assert_eq!(percent, "50", "{shown}");
    server.send(&agent.part(id, 30, true, Window::simple(10, 7)));
    server.age_capture(id, 700);
    run.ends(3, &[]);
}

#[test]
fn a_partial_capture_is_saved_and_a_failed_one_is_not() {
    let server = Server::start(&[]);
    let [mut a, mut dead] = ["a", "dead\x1b[2J"].map(|node| Agent::registered(&server, node));
    let id = server.begin_capture("{}", "10s", &mut [&mut a, &mut dead]);
    server.age_capture(id, 40);
    let mut run = Run::start(&mut capture(&server.url, "--id 1 -o it.tgz"));
    run.ends(1, &["capture 1 has failed", "fell silent"]);
    assert!(!run.folder.path().join("it.tgz").exists() && !run.said().contains('\x1b'));

    server.send(&a.part(id, 0, true, Window::simple(0, 7)));
    let mut run = Run::start(&mut capture(&server.url, "--id 1 -o it.tgz"));
    run.ends(3, &["Incomplete on dead [2J: it fell silent", "1 of 2 agents"]);
    assert_eq!(Unpacked::of(&run.read("it.tgz"), id).manifest["capture"]["status"], "partial");
}

#[test]
fn ctrl_c_stops_the_capture_and_saves_it_and_a_second_one_leaves() {
    let server = Server::start(&[]);
    let mut agent = Agent::registered(&server, "a");
    let mut interrupted = |id| {
        let run = Run::start(&mut capture(&server.url, "--query {} --duration 10m"));
        agent.await_order(&server);
        // The command has yet to learn the id.
        signal(run.child.id(), Signal::INT);
        agent.answer(&server, id, 1);
        wait_until("it is stopped", || server.capture(id)["stopped"].is_number());
        run
    };
    let [mut patient, mut impatient] = [interrupted(1), interrupted(2)];
    server.send(&agent.part(1, 0, true, Window::simple(0, 7)));
    patient.ends(0, &["Stopping", "Wrote capture-1.tar.gz"]);
    signal(impatient.child.id(), Signal::INT);
    impatient.ends(130, &["capture --id 2"]);
}

#[test]
fn ctrl_c_also_leaves_a_server_that_never_answers() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut run = Run::start(&mut capture(
        &format!("http://{}", listener.local_addr().unwrap()),
        "--query {}",
    ));
    let (mut request, _) = listener.accept().unwrap();
    request.read_exact(&mut [0]).unwrap();
    signal(run.child.id(), Signal::INT);
    run.await_words("Press Ctrl-C again");
    signal(run.child.id(), Signal::INT);
    run.ends(130, &[]);
}

#[test]
fn mistakes_are_named_and_start_nothing() {
    let server = Server::start(&[]);
    let refused = |flags, status, words: &[&str]| {
        Run::start(&mut capture(&server.url, flags)).ends(status, words);
    };
    refused("--query {}", 1, &["no agent is live"]);
    Agent::registered(&server, "a");
    refused("--duration 5s", 2, &["--query"]);
    refused("--id 1 --duration 5s", 2, &["--id", "--duration"]);
    refused("--query {} --duration 30", 1, &["duration", "unit"]);
    refused("--query {} --frequency 1000", 1, &["frequency", "999"]);
    refused("--query {job=}", 1, &["query"]);
    refused("--query {} -o absent/it.tgz", 1, &["absent", "--output"]);
    refused("--query {} -o stdout/it.tgz", 1, &["stdout", "--output"]);
    refused("--query {} -o new/", 1, &["is a folder"]);
    refused("--query {} -o .", 1, &["is a folder"]);
    refused("--id 9", 1, &["no capture 9"]);
    assert_eq!(server.get(CAPTURES, &[]).json(), json!({"captures": []}));
}

#[test]
fn over_tls_it_needs_the_right_authority_and_the_admin_role() {
    let (host, authority) = (Server::start(&[]), Authority::create());
    let mut agent = Agent::registered(&host, "a");
    let id = host.begin_capture("{}", "10s", &mut [&mut agent]);
    host.send(&agent.part(id, 0, true, Window::simple(0, 7)));
    authority.issue("it", "ca", P256);
    let serve = |name: &str| {
        let mut command = authority.server(&format!("{name}.crt"), &format!("{name}.key"));
        command.envs([
            ("PROFILER_ADMIN_TOKEN", "s3cret-admin"),
            ("PROFILER_READ_TOKEN", "s3cret-read"),
        ]);
        host.beside(command.args(["--database-url", &host.database_url("postgres")]))
    };
    let fetch = |url: &str, trusted: &Authority, token| {
        let mut command = capture(url, "--id 1");
        Run::start(
            command.arg("--ca-file").arg(trusted.file("ca.crt")).env("PROFILER_TOKEN", token),
        )
    };
    let server = serve("it");
    fetch(&server.url, &authority, "s3cret-admin").ends(0, &["Wrote"]);
    fetch(&server.url, &authority, "s3cret-read").ends(1, &["403", "admin", "--token-file"]);
    fetch(&server.url, &Authority::create(), "s3cret-admin").ends(1, &["certificate", "--ca-file"]);
    let plain = server.url.replace("https", "http");
    fetch(&plain, &authority, "s3cret-admin").ends(1, &["would not be encrypted"]);
    Run::start(&mut capture(&plain, "--id 1")).ends(1, &["write https://"]);
    fetch(&host.url.replace("http", "https"), &authority, "a").ends(1, &["does not speak TLS"]);
    // A plain `openssl req -x509` makes such a certificate.
    fetch(&serve("ca").url, &authority, "s3cret-admin").ends(1, &["CA:FALSE"]);
}
