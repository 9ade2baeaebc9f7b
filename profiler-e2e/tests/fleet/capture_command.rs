//! `profiler-server capture`, across real agents.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use profiler_e2e::{Agent, Authority, Outcome, Process, Server, Window, formats, programs};
use profiler_e2e::{wait_for, wait_until};
use serde_json::Value;

use crate::support::totals::{assert_captured, assert_stored_until, of_capture, of_run, total};
use crate::support::{Rig, assert_mentions, await_open_window, napper, number};

/// The archive of the first capture, unpacked by `tar`.
struct Archive {
    folder: PathBuf,
    manifest: Value,
}

impl Archive {
    fn unpack(parent: &Path) -> Self {
        let mut tar = Command::new("tar");
        Outcome::of(tar.args(["-xzf", "capture-1.tar.gz"]).current_dir(parent)).assert_success();
        let folder = parent.join("capture-1");
        let manifest = fs::read(folder.join("manifest.json")).expect("a manifest");
        Self { manifest: serde_json::from_slice(&manifest).expect("it is JSON"), folder }
    }

    /// The graphs of all time, with the node that each is of. The merged one has none.
    fn graphs(&self) -> Vec<(&str, &Value)> {
        let all = self.manifest["graphs"].as_array().expect("a list").iter();
        let full = all.filter(|graph| graph["type"] == "full");
        full.map(|graph| (graph["labels"]["node"].as_str().unwrap_or_default(), graph)).collect()
    }

    fn read(&self, name: &Value) -> Vec<u8> {
        fs::read(self.folder.join(name.as_str().expect("a path"))).expect("it is in the archive")
    }
}

#[test]
fn a_capture_across_three_agents_of_which_one_is_killed_ends_partial_with_the_others_graphs() {
    let rig = Rig::start("--capture-timeout 4s");
    let nappers = [(); 3].map(|()| napper());
    await_open_window();
    let starting = [("east", 0), ("west", 1), ("doomed", 2)].map(|(node, index)| {
        let state = rig.scratch.path(node);
        let flags = format!("--window 5m --node {node} --state-dir {}", state.display());
        Process::start(&mut Agent::command(&rig.scratch, &rig.tap.url, &[&nappers[index]], &flags))
    });
    let mut agents = starting.map(Agent::of);
    let instances = agents.each_mut().map(Agent::await_registration);

    let line =
        format!(r#"capture --server {} --query {{process="naps"}} --duration 3s"#, rig.server.url);
    let mut command = Process::start(programs::server(&line).current_dir(rig.scratch.root()));
    command.await_log("Capture 1");
    wait_until("all three to run", || {
        let capture = rig.server.get("captures/1", &[]).json();
        (0..3).all(|index| capture["agents"][index]["status"] == "running")
    });
    agents[2].process.kill();
    let outcome = command.finish();
    assert_eq!(outcome.status.code(), Some(3), "{outcome:?}");
    assert_mentions(&outcome.log, "Incomplete on doomed");
    assert_mentions(&outcome.log, "2 of 3 agents complete");

    let archive = Archive::unpack(rig.scratch.root());
    assert_eq!(archive.manifest["capture"]["status"], "partial");
    assert_mentions(&archive.manifest["capture"]["error"], "doomed");
    let parts = of_capture(&rig.tap.sent(), 1);
    assert_captured(&rig.server, 1, &Window::merge(&parts));
    let [east, west] = [0, 1].map(|it| total(&Window::merge(&of_run(&parts, &instances[it]))));
    assert!([east, west].iter().all(|nanos| nanos.abs_diff(3_000_000_000) < 500_000_000));
    let graphs = archive.graphs();
    let totals: Vec<_> = graphs.iter().map(|(node, it)| (*node, number(&it["total"]))).collect();
    assert_eq!(totals, [("", east + west), ("east", east), ("west", west)]);
    for (_, graph) in graphs {
        for format in ["svg", "pprof"] {
            let names = formats::frame_names(format, &archive.read(&graph[format]));
            assert!(names.iter().any(|name| name.starts_with("short_naps")), "{graph}: {names:?}");
        }
    }
}

#[test]
fn agent_and_command_reach_a_server_with_tokens_and_a_private_authority() {
    let (rig, napper) = (Rig::start(""), napper());
    let [right, wrong] = ["right", "wrong"].map(|it| Authority::create(rig.scratch.path(it)));
    right.issue("server", "/CN=server");
    let file = |name: &str| rig.scratch.path(name).display().to_string();
    for role in ["ingest", "admin"] {
        fs::write(file(role), format!("s3cret-{role}")).unwrap();
    }
    let [certificate, key, ingest, admin, trusted] =
        ["right/server.crt", "right/server.key", "ingest", "admin", "trusted.crt"].map(file);
    let secure = Server::on(
        &rig.postgres.url(),
        &format!(
            "--tls-cert-file {certificate} --tls-key-file {key} --ingest-token-file {ingest} --admin-token-file {admin}"
        ),
    );
    assert!(secure.url.starts_with("https://"));

    fs::copy(wrong.folder.join("ca.crt"), &trusted).unwrap();
    let flags = format!("--window 250ms --ca-file {trusted} --token-file {ingest}");
    let mut agent = Agent::start(&rig.scratch, &secure.url, &[&napper], &flags);
    agent.process.await_log("give --ca-file the authority");
    let held_back = wait_for("a backlog", || Some(rig.spooled()).filter(|it| it.len() >= 3));
    assert!(rig.server.profile(&[("type", "full")]).stacks().is_empty());
    fs::copy(right.folder.join("ca.crt"), &trusted).unwrap();
    agent.await_registration();

    let capture = |token: &str| {
        let access = format!("--server {} --ca-file {trusted} --token-file {token}", secure.url);
        let mut command = programs::server(&format!("capture {access} --query {{}} --duration 1s"));
        Outcome::of(command.current_dir(rig.scratch.root()))
    };
    capture(&ingest).assert_refusal(&["403", "admin"]);
    assert_mentions(&capture(&admin).succeeded().log, "1 of 1 agents complete");
    let archive = Archive::unpack(rig.scratch.root());
    let captured = number(&archive.manifest["capture"]["agents"][0]["captured"]);
    assert_eq!(number(&archive.graphs()[0].1["total"]) / 1_000_000, captured);

    agent.stop();
    let until = held_back.last().unwrap().interval.end / 1_000_000;
    assert_stored_until(&rig.server, &held_back, &until.to_string());
}
