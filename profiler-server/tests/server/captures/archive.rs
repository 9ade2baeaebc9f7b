//! The archive, as the system's `tar` unpacks it.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    formats::{gunzip, pprof_stacks},
    support::{
        ON, Server, T0, Window,
        agent::{Agent, CAPTURES, assert_fields},
        output_of,
    },
};

pub struct Unpacked {
    /// The paths in it, below its one top folder.
    paths: Vec<String>,
    root: PathBuf,
    pub manifest: Value,
    _folder: TempDir,
}

impl Unpacked {
    pub fn of(archive: &[u8], id: u64) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("it.tar.gz"), archive).unwrap();
        let listed =
            output_of(Command::new("tar").current_dir(&folder).args(["-xvzf", "it.tar.gz"]));
        let top = format!("capture-{id}/");
        let paths =
            listed.lines().map(|path| path.strip_prefix(&top).unwrap().to_owned()).collect();
        let root = folder.path().join(top);
        let manifest =
            serde_json::from_slice(&fs::read(root.join("manifest.json")).unwrap()).unwrap();
        Self { paths, root, manifest, _folder: folder }
    }

    fn from(server: &Server, id: u64) -> Self {
        let answer = server.get(&format!("{CAPTURES}/{id}/archive"), &[]);
        assert_eq!(answer.ok().header("content-type"), "application/gzip");
        assert!(answer.header("content-disposition").contains(&format!("\"capture-{id}.tar.gz\"")));
        Self::of(&answer.body, id)
    }

    /// The stacks of a pprof file, as folded text.
    pub fn stacks(&self, path: &str) -> Vec<String> {
        let stacks = pprof_stacks(&gunzip(&fs::read(self.root.join(path)).unwrap()));
        stacks.iter().map(|(frames, value)| format!("{} {value}", frames.join(";"))).collect()
    }

    /// The text of an SVG file, which must be well-formed.
    fn drawing(&self, path: &str) -> String {
        let file = fs::read_to_string(self.root.join(path)).unwrap();
        let document = roxmltree::Document::parse(&file).unwrap();
        let titles = document.descendants().filter(|it| it.has_tag_name("title"));
        titles.filter_map(|it| it.text()).collect()
    }

    fn graphs(&self) -> &[Value] {
        self.manifest["graphs"].as_array().unwrap()
    }
}

#[test]
fn it_has_the_merged_graphs_those_of_each_pod_and_process_and_a_manifest() {
    let server = Server::start(&[]);
    let [mut a, mut b, mut dead] = ["a", "b", "dead"].map(|node| Agent::registered(&server, node));
    let id = server.begin_capture("{}", "10s", &mut [&mut a, &mut b, &mut dead]);
    let pod = "node=a,namespace=shop,pod=web-0";
    let window = Window::at(0).spent(&format!("{pod},process=java"), &["main", "serve"], 1).spent(
        &format!("{pod},process=envoy,state=sleeping"),
        &["main", "poll"],
        20,
    );
    server.send(&a.part(id, 0, true, window));
    server.send(&b.part(
        id,
        0,
        true,
        Window::at(10).spent("node=b,process=sshd", &["main", "serve"], 300),
    ));
    server.age_capture(id, 40);

    let archive = Unpacked::from(&server, id);
    assert_eq!(archive.manifest["capture"], server.capture(id));
    assert_eq!(archive.manifest["capture"]["status"], "partial");
    let span = json!({"version": 1, "unit": "nanoseconds", "from": *T0 * 1000, "until": (*T0 + 20) * 1000});
    assert_fields(&archive.manifest, &span);

    let mut paths = BTreeSet::from(["manifest.json".to_owned()]);
    for (folder, labels, on, off) in [
        ("merged", json!({}), 301, 20),
        ("pods/shop_web-0", json!({"namespace": "shop", "pod": "web-0"}), 1, 20),
        ("processes/b_sshd", json!({"node": "b", "process": "sshd"}), 300, 0),
    ] {
        for (kind, on, off) in [("on_cpu", on, 0), ("off_cpu", 0, off), ("full", on, off)] {
            let (svg, pprof) = (format!("{folder}/{kind}.svg"), format!("{folder}/{kind}.pb.gz"));
            let entry = json!({"labels": labels, "type": kind, "unit": "nanoseconds", "total": on + off, "svg": svg, "pprof": pprof});
            assert!(archive.graphs().contains(&entry), "{entry} is not in {}", archive.manifest);
            let stacks = [("poll", off), ("serve", on)].into_iter().filter(|it| it.1 > 0);
            let stacks: Vec<_> =
                stacks.map(|(leaf, value)| format!("main;{leaf} {value}")).collect();
            assert_eq!(archive.stacks(&pprof), stacks, "{pprof}");
            let drawing = archive.drawing(&svg);
            assert_eq!(
                [drawing.contains("serve"), drawing.contains("poll")],
                [on > 0, off > 0],
                "{svg}"
            );
            paths.extend([svg, pprof]);
        }
    }
    assert_eq!(BTreeSet::from_iter(archive.paths), paths);
}

#[test]
fn hostile_names_get_harmless_folders_of_their_own() {
    let server = Server::start(&[]);
    let mut agent = Agent::registered(&server, "a");
    let id = server.begin_capture(r#"{task!="</title>\x00"}"#, "10s", &mut [&mut agent]);
    let (long, longer) = ("x".repeat(1023), "x".repeat(1024));
    let names = [
        "..",
        ".",
        "../../escape",
        "/absolute",
        "a\\b",
        "a/b",
        "a_b",
        "A_B",
        "-rf",
        "$(id) `id`",
        "two\nlines",
        "nul\0",
        "数据",
        "<svg>&",
        &long,
        &longer,
    ];
    let window = names.iter().zip(1..).fold(Window::at(0), |window, (&name, value)| {
        window.with(ON, &[("namespace", name), ("pod", name)], &["pod"], value).with(
            ON,
            &[("process", name)],
            &["process"],
            value,
        )
    });
    server.send(&agent.part(id, 0, true, window.with(ON, &[], &["nameless"], 99)));

    let archive = Unpacked::from(&server, id);
    let distinct: BTreeSet<_> = archive.paths.iter().map(|path| path.to_lowercase()).collect();
    assert_eq!([archive.paths.len(), distinct.len()], [(2 * names.len() + 2) * 6 + 1; 2]);
    for path in &archive.paths {
        let is_plain = |part: &str| {
            (1..=255).contains(&part.len())
                && !part.starts_with(['.', '-'])
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
        };
        assert!(path.split('/').all(is_plain) && Path::new(path).iter().count() <= 3, "{path}");
    }
    for (name, value) in names.iter().zip(1..) {
        for label in ["pod", "process"] {
            let is_it = |it: &&Value| it["labels"][label] == *name && it["type"] == "on_cpu";
            let graph = archive.graphs().iter().find(is_it).unwrap();
            assert_eq!(
                archive.stacks(graph["pprof"].as_str().unwrap()),
                [format!("{label} {value}")]
            );
            assert!(archive.drawing(graph["svg"].as_str().unwrap()).contains(label));
        }
    }
}
