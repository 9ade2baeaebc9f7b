//! Runs etcd, the API server and, for a cluster with a node, the controllers and the scheduler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{API_ADDRESS_IN_GUEST, SERVICE_RANGE, free_ports, tool};
use crate::{Authority, Process, Scratch, wait_until};

/// An empty cluster that enforces RBAC. Its programs are killed when it is dropped.
pub struct ControlPlane {
    controllers: Vec<Process>,
    api_server: Option<Process>,
    _etcd: Process,
    etcd_url: String,
    has_controllers: bool,
    pub(super) authority: Authority,
    pub(super) port: u16,
}

impl ControlPlane {
    /// Starts only the API server, so objects stay as they are written: nothing schedules a pod,
    /// sets its status or finishes deleting it.
    #[track_caller]
    pub fn start(scratch: &Scratch) -> Self {
        Self::start_without_controllers(scratch, false)
    }

    /// Also starts the controller manager and the scheduler.
    #[track_caller]
    pub fn with_controllers(scratch: &Scratch) -> Self {
        let mut cluster = Self::start_without_controllers(scratch, true);
        let common = "--kubeconfig admin.conf --secure-port 0 --leader-elect=false";
        // An emulated node can be slow to report.
        let manager = format!(
            "{common} --root-ca-file ca.crt --service-account-private-key-file accounts.key \
             --node-monitor-grace-period 10m --flex-volume-plugin-dir volume-plugins"
        );
        cluster.controllers = vec![
            cluster.run(&mut tool("kube-controller-manager", &manager)),
            cluster.run(&mut tool("kube-scheduler", common)),
        ];
        wait_until("the controllers to work", || {
            cluster.succeeds("get serviceaccount/default configmap/kube-root-ca.crt")
        });
        cluster
    }

    #[track_caller]
    fn start_without_controllers(scratch: &Scratch, has_controllers: bool) -> Self {
        let authority = Authority::create(scratch.path("control-plane"));
        authority.issue("api-server", "/CN=api-server");
        authority.issue("accounts", "/CN=service accounts");
        authority.issue("admin", "/O=system:masters/CN=admin");

        let [port, client_port, peer_port] = free_ports();
        let [etcd_url, peer] = [client_port, peer_port].map(|it| format!("http://127.0.0.1:{it}"));
        let etcd = format!(
            "--data-dir etcd --logger zap --log-level error \
             --listen-client-urls {etcd_url} --advertise-client-urls {etcd_url} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
             --initial-cluster default={peer}"
        );
        let mut cluster = Self {
            controllers: Vec::new(),
            api_server: None,
            _etcd: Process::start(tool("etcd", &etcd).current_dir(&authority.folder)),
            etcd_url,
            has_controllers,
            authority,
            port,
        };
        let admin = json!({"client-certificate": "admin.crt", "client-key": "admin.key"});
        cluster.write_kubeconfig("admin.conf", &cluster.url(), &admin);
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
        });
        fs::write(cluster.file("audit-policy.json"), policy.to_string()).expect("a new file");
        cluster.start_api_server();
        cluster
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.file("admin.conf")
    }

    /// Writes a kubeconfig with the rights of a service account that exists.
    #[track_caller]
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.kubectl(&format!("create token {account} --namespace {namespace}"));
        let user = json!({"token": token.trim()});
        self.write_kubeconfig(&format!("{namespace}.{account}.conf"), &self.url(), &user)
    }

    /// Kills the API server. The objects stay in etcd.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server at its address, and waits until it is ready. After a restart it
    /// answers a watch from before the latest change with 410 Gone.
    #[track_caller]
    pub fn start_api_server(&mut self) {
        assert!(self.api_server.is_none(), "the API server runs already");
        // That plugin refuses pods until a controller has given their namespace an account.
        let admission =
            if self.has_controllers { "" } else { "--disable-admission-plugins ServiceAccount" };
        let arguments = format!(
            "--etcd-servers {} --bind-address 127.0.0.1 --secure-port {} \
             --advertise-address {API_ADDRESS_IN_GUEST} --service-cluster-ip-range {SERVICE_RANGE} \
             --tls-cert-file api-server.crt --tls-private-key-file api-server.key \
             --client-ca-file ca.crt --authorization-mode Node,RBAC --allow-privileged {admission} \
             --service-account-key-file accounts.crt --service-account-signing-key-file accounts.key \
             --service-account-issuer https://kubernetes.default.svc \
             --kubelet-preferred-address-types Hostname --kubelet-certificate-authority ca.crt \
             --kubelet-client-certificate admin.crt --kubelet-client-key admin.key \
             --audit-policy-file audit-policy.json --audit-log-path audit.log",
            self.etcd_url, self.port
        );
        let mut api_server = self.run(&mut tool("kube-apiserver", &arguments));
        wait_until("the API server to be ready", || {
            assert!(api_server.is_running(), "the API server ended");
            self.succeeds("get --raw /readyz") && self.succeeds("get namespace default")
        });
        self.api_server = Some(api_server);
    }

    /// What service accounts have asked so far, by the API server's own record: an audit event for
    /// each request, with `verb`, `requestURI` and `user`.
    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.file("audit.log")).unwrap_or_default();
        // The last line may be half written.
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events.filter(|event| event["stage"] == "RequestReceived").collect()
    }

    /// Paths in `user` are relative to the kubeconfig.
    pub(super) fn write_kubeconfig(&self, name: &str, server: &str, user: &Value) -> PathBuf {
        let cluster = json!({"server": server, "certificate-authority": "ca.crt"});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        });
        fs::write(self.file(name), kubeconfig.to_string()).expect("a new file");
        self.file(name)
    }

    pub(super) fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.authority.folder.join(name)
    }

    fn run(&self, command: &mut Command) -> Process {
        Process::start(command.current_dir(&self.authority.folder))
    }
}
