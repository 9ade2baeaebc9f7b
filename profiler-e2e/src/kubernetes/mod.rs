//! A real Kubernetes control plane on loopback, the tools that talk to it, and a node in a guest.

mod client;
mod control_plane;
mod node;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

pub use self::control_plane::ControlPlane;
pub use self::node::{Cgroups, Node};
use crate::Scratch;
use crate::http::{Mock, Response};

/// The cluster's Service addresses. They are routed only inside a guest.
const SERVICE_RANGE: &str = "10.96.0.0/24";

/// The `kubernetes` Service has the first address of the range.
pub(crate) const API_SERVICE_ADDRESS: &str = "10.96.0.1";

/// Where a guest finds the API server.
pub(crate) const API_ADDRESS_IN_GUEST: &str = "10.0.2.100";

/// One of the programs that xtask installs, such as `promtool`, with arguments given as words.
///
/// It inherits no variables, so it knows neither the user's clusters nor a proxy.
pub fn tool(name: &str, arguments: &str) -> Command {
    let path = folder().join("bin").join(name);
    assert!(path.exists(), "{} is missing: use `cargo xtask test`", path.display());
    let mut command = Command::new(path);
    command.env_clear().args(arguments.split_whitespace());
    command
}

/// A file or folder of `deploy/` in the checkout.
pub fn deploy_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("deploy").join(name)
}

/// Where xtask leaves what the tests need.
fn folder() -> PathBuf {
    let test = std::env::current_exe().expect("/proc is mounted");
    test.ancestors().nth(3).expect("a test is in cargo's folder").join("kubernetes")
}

/// A port of loopback that was free a moment ago, for programs that cannot take port 0.
fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| std::net::TcpListener::bind("127.0.0.1:0").expect("a port"));
    listeners.map(|listener| listener.local_addr().expect("it is bound").port())
}

/// A mock, and the flags that make an agent ask it. Agents have metrics of pods only with an API server to ask, whatever
/// it answers.
pub fn refusing_api_server(scratch: &Scratch) -> (Mock, String) {
    let (api_server, path) = (Mock::start(|_, _| Response::empty(403)), scratch.path("kubeconfig"));
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": api_server.url}}],
    });
    std::fs::write(&path, kubeconfig.to_string()).expect("the scratch folder is writable");
    (api_server, format!("--kubernetes --node a --kubeconfig {}", path.display()))
}
