//! The installed chart, as its user sees it.

use std::time::Duration;
use std::{fs, thread};

use profiler_e2e::kubernetes::{ControlPlane, Node, deploy_path};
use profiler_e2e::{Outcome, Profile, unix_now, wait_for};
use serde_json::{Value, json};

const WORKLOADS: [&str; 3] = [
    "statefulset/cluster-profiler-postgres",
    "deployment/cluster-profiler-server",
    "daemonset/cluster-profiler-agent",
];

/// Two emulated CPUs cannot keep up with debug builds that profile each other at the default rates.
fn for_emulation() -> Value {
    let opt_out = json!({"cluster-profiler/profile": "false"});
    json!({
        "profiling": {"frequency": 19, "cpuBudget": "100%"},
        "agent": {"podAnnotations": opt_out, "extraArgs": ["--off-cpu-budget=15"]},
        "server": {
            "podAnnotations": opt_out,
            "service": {"type": "NodePort", "nodePort": Node::SERVICE_PORT},
        },
        // Hashing the password would take longer than the server waits for a connection.
        "postgres": {"podAnnotations": opt_out, "parameters": {"scram_iterations": 16}},
    })
}

/// A release in the namespace `profiler`. If the test fails, it prints the cluster's state.
pub struct Release<'a> {
    pub cluster: &'a ControlPlane,
    node: Node,
    values: Value,
    /// As the first install made it.
    read_token: String,
}

impl<'a> Release<'a> {
    /// Installs, and waits until all is ready.
    pub fn install(cluster: &'a ControlPlane, node: Node, values: Value) -> Self {
        let this_node =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [Node::NAME]});
        cluster.apply(&json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": "local"},
            "spec": {
                "capacity": {"storage": "20Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": Node::VOLUME},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [this_node]}]}},
            },
        }));
        let mut release = Self { cluster, node, values, read_token: String::new() };
        release.upgrade(&json!({}));
        release.read_token = release.token("read");
        release
    }

    /// Installs or upgrades, and waits until all is ready.
    pub fn upgrade(&mut self, changes: &Value) {
        let flags = "upgrade --install cluster-profiler --namespace profiler --create-namespace";
        let mut helm = self.cluster.client("helm", flags);
        let _files = [&for_emulation(), &self.values, changes].map(|values| {
            let file = tempfile::NamedTempFile::new().expect("a temporary file");
            fs::write(&file, values.to_string()).expect("the file exists");
            helm.arg("--values").arg(file.path());
            file
        });
        Outcome::of(helm.arg(deploy_path("chart"))).assert_success();
        self.await_rollout();
    }

    /// Waits until every pod is current and ready. None may have had to be restarted for that.
    pub fn await_rollout(&mut self) {
        for workload in WORKLOADS {
            let status = format!("rollout status {workload} --namespace profiler --timeout 10s");
            self.wait_until(&format!("{workload} to be ready"), |it| {
                for pod in it.pods("agent,server,postgres") {
                    let restarts = pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
                    assert_eq!(restarts.unwrap_or(0), 0, "{} restarted", pod["metadata"]["name"]);
                }
                it.cluster.succeeds(&status)
            });
        }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        self.node.wait_until(what, || condition(self));
    }

    /// kubectl in the release's namespace.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.cluster.kubectl(&format!("--namespace profiler {arguments}"))
    }

    /// The pods of these components, which commas separate.
    pub fn pods(&self, components: &str) -> Vec<Value> {
        let mut list = self.cluster.get("pods --namespace profiler");
        let mut pods: Vec<Value> = serde_json::from_value(list["items"].take()).expect("a list");
        let component =
            |pod: &Value| pod["metadata"]["labels"]["app.kubernetes.io/component"].clone();
        pods.retain(|pod| components.split(',').any(|name| component(pod) == name));
        pods
    }

    /// The flame graph of the whole test, unless the parameters narrow it.
    #[track_caller]
    pub fn folded(&self, parameters: &[(&str, &str)]) -> String {
        // A range may start with a window that is yet to come.
        let later = (unix_now().as_secs() + 600).to_string();
        let mut parameters = [parameters, &[("format", "folded")]].concat();
        for default in [("from", "now-3h"), ("until", later.as_str())] {
            if parameters.iter().all(|(name, _)| *name != default.0) {
                parameters.push(default);
            }
        }
        let (status, body) = self.get("flamegraph", &parameters, Some(&self.read_token));
        assert_eq!(status, 200, "{body}");
        body
    }

    #[track_caller]
    pub fn profile(&self, parameters: &[(&str, &str)], labels: &[&str]) -> Profile {
        let group_by = labels.join(",");
        let grouped = [parameters, &[("group_by", &group_by)]].concat();
        Profile::from_folded(
            &self.folded(if labels.is_empty() { parameters } else { &grouped }),
            labels,
        )
    }

    pub fn assert_stores_into_postgres(&self) {
        let mut psql = self.cluster.client("kubectl", "exec --namespace profiler");
        psql.args([WORKLOADS[0], "--", "psql", "profiles", "--tuples-only", "--command"]);
        let count = Outcome::of(psql.arg("SELECT count(*) FROM batches")).succeeded().stdout;
        assert!(count.trim().parse::<u64>().expect("a number") > 0);
    }

    pub fn assert_tokens_are_needed(&self) {
        assert_eq!(self.get("labels", &[], None).0, 401);
        assert_eq!(self.get("labels", &[], Some(&self.token("ingest"))).0, 403);
        assert_eq!(self.get("labels", &[], Some(&self.token("admin"))).0, 200);
    }

    fn token(&self, role: &str) -> String {
        let template = format!("go-template={{{{.data.{role}|base64decode}}}}");
        self.kubectl(&format!("get secret cluster-profiler-tokens --output {template}"))
    }

    /// Asks until a server answers, since the Service follows its pods a little late.
    #[track_caller]
    fn get(&self, route: &str, parameters: &[(&str, &str)], token: Option<&str>) -> (u16, String) {
        wait_for("a server to answer", || {
            let mut request = ureq::get(format!("{}/api/v1/{route}", self.node.service_url));
            if let Some(token) = token {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let request = request.query_pairs(parameters.iter().copied()).config().proxy(None);
            let request = request.http_status_as_error(false);
            let mut answer =
                request.timeout_global(Some(Duration::from_secs(40))).build().call().ok()?;
            let status = answer.status().as_u16();
            (status != 503).then_some((status, answer.body_mut().read_to_string().ok()?))
        })
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let logs = "logs --namespace profiler --selector app.kubernetes.io/name --prefix --tail 40 \
                    --ignore-errors --request-timeout 30s";
        for arguments in [
            "events --all-namespaces",
            "get pods --all-namespaces",
            logs,
            &format!("{logs} --previous"),
        ] {
            if let Ok(output) = self.cluster.client("kubectl", arguments).output() {
                eprintln!("--- kubectl {arguments}\n{}", String::from_utf8_lossy(&output.stdout));
            }
        }
    }
}
