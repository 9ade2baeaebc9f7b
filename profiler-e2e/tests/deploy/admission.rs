//! What a real API server makes of the chart's objects.

use std::collections::BTreeSet;

use profiler_e2e::kubernetes::{ControlPlane, deploy_path, tool};
use profiler_e2e::{Outcome, Scratch};
use serde_json::{Value, json};

use crate::rendering::{Objects, render, with_chart};

/// Values that take every optional branch, except those that need the Prometheus Operator.
pub fn everything() -> Value {
    let pod = json!({
        "priorityClassName": "system-node-critical",
        "podLabels": {"team": "1"},
        "podAnnotations": {"note": "true"},
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 1, "preference": {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}},
        ]}},
    });
    let mut program = pod.clone();
    program["extraArgs"] = json!(["--log=debug"]);
    program["extraEnv"] = json!([{"name": "PROFILER_LOG", "value": "debug"}]);
    program["extraVolumes"] = json!([{"name": "more", "emptyDir": {}}]);
    program["extraVolumeMounts"] = json!([{"name": "more", "mountPath": "/more"}]);

    let mut values = json!({
        "image": {"repository": "registry.example:5000/a/b", "digest": format!("sha256:{:064}", 0)},
        "imagePullSecrets": [{"name": "registry"}],
        "profiling": {
            "namespaces": ["shop", "1"],
            "excludeNamespaces": ["kube-system"],
            "unknownPods": "skip",
            "podLabels": ["app"],
            "labels": {"cluster": "production"},
            "rules": "# none\n",
        },
        "ingress": {
            "enabled": true,
            "className": "nginx",
            "host": "profiles.example",
            "tlsSecret": "certificate",
            "annotations": {"size": "32"},
        },
        "grafana": {"dashboards": {"enabled": true}, "datasource": {"enabled": true}},
        "agent": program,
        "server": program,
        "postgres": pod,
    });
    values["agent"]["maxUnavailable"] = json!(2);
    values["server"]["service"] = json!({"type": "NodePort", "port": 80, "nodePort": 30080});
    values["server"]["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}}]);
    values["server"]["tls"] = json!({"existingSecret": "own-certificate"});
    values["postgres"]["persistence"] = json!({"storageClass": ""});
    values
}

#[test]
fn the_api_server_takes_every_variant_and_the_plain_manifests() {
    let scratch = Scratch::new();
    let cluster = ControlPlane::start(&scratch);
    let assert_accepted = |manifests: &str| {
        let flags = "create --dry-run=server --validate=strict --warnings-as-errors";
        cluster.kubectl_with(flags, manifests).assert_success();
    };

    let external = json!({
        "postgres": {"enabled": false},
        "externalDatabase": {"existingSecret": "mine", "urlKey": "uri", "passwordKey": "password", "readUrlKey": "replica"},
        "tokens": {"existingSecret": "mine"},
    });
    let bare = json!({
        "rbac": {"create": false},
        "postgres": {"persistence": {"enabled": false}},
        "server": {"replicas": 0, "podDisruptionBudget": {"enabled": false}, "resources": null},
    });
    for values in [&json!({}), &everything(), &external, &bare] {
        assert_accepted(&render("", values));
    }
    let objects = Objects::parse(&render("", &external));
    assert!(objects.all("StatefulSet").is_empty() && objects.all("Secret").is_empty());
    let url = objects.variable("Deployment", "PROFILER_DATABASE_URL").unwrap();
    assert_eq!(url["valueFrom"]["secretKeyRef"], json!({"name": "mine", "key": "uri"}));
    let url = objects.variable("Deployment", "PROFILER_READ_DATABASE_URL").unwrap();
    assert_eq!(url["valueFrom"]["secretKeyRef"], json!({"name": "mine", "key": "replica"}));

    let longest_name = tool("helm", &format!("template a.{}", "b".repeat(51)));
    assert_accepted(&with_chart(longest_name, &json!({})).succeeded().stdout);

    let mut plain = cluster.client("kubectl", "apply --warnings-as-errors --kustomize");
    Outcome::of(plain.arg(deploy_path("manifests"))).assert_success();
    cluster.kubectl("get daemonset/cluster-profiler-agent --namespace cluster-profiler");
}

#[test]
fn only_the_agent_is_unrestricted_and_it_may_only_read_pods() {
    let scratch = Scratch::new();
    let cluster = ControlPlane::start(&scratch);
    let manifests = render("", &json!({}));
    cluster.kubectl_with("create", &manifests).assert_success();
    cluster.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted");

    let objects = Objects::parse(&manifests);
    let admit = |kind| {
        let mut spec = objects.pod(kind)["spec"].clone();
        if kind == "StatefulSet" {
            // As its controller would.
            let data = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
            spec["volumes"].as_array_mut().unwrap().push(data);
        }
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        cluster.kubectl_with("create --dry-run=server", &pod.to_string())
    };
    for kind in ["Deployment", "StatefulSet"] {
        admit(kind).assert_success();
        assert_eq!(objects.pod(kind)["spec"]["automountServiceAccountToken"], false);
    }
    let refusal = admit("DaemonSet");
    refusal.assert_refusal(&["hostPID=true", "SYS_ADMIN"]);
    for absent in ["privileged", "hostNetwork", "allowPrivilegeEscalation", "seccomp"] {
        assert!(!refusal.log.contains(absent), "{}", refusal.log);
    }
    for kind in ["DaemonSet", "Deployment", "StatefulSet"] {
        assert_eq!(objects.container(kind)["securityContext"]["readOnlyRootFilesystem"], true);
    }

    let rights = |account: &str| -> BTreeSet<String> {
        let list = format!("auth can-i --list --as system:serviceaccount:default:{account}");
        let table = cluster.kubectl(&list);
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    let (agent, anyone) = (rights("cluster-profiler-agent"), rights("anyone"));
    assert_eq!(agent.difference(&anyone).collect::<Vec<_>>(), ["pods [] [] [get list watch]"]);
}

#[test]
fn the_database_is_kept_within_the_bundled_volume() {
    let limit = |values| {
        let objects = Objects::parse(&render("", &values));
        objects.variable("Deployment", "PROFILER_MAX_STORAGE").map(|it| it["value"].clone())
    };
    assert_eq!(limit(json!({})), Some(json!("12GiB")));
    assert_eq!(limit(json!({"postgres": {"persistence": {"size": "1.5T"}}})), Some(json!("0.9TB")));
    assert_eq!(limit(json!({"server": {"maxStorage": "500Gi"}})), Some(json!("500Gi")));
    assert_eq!(limit(json!({"server": {"maxStorage": "none"}})), None);
    assert_eq!(
        limit(
            json!({"postgres": {"enabled": false}, "externalDatabase": {"existingSecret": "mine"}})
        ),
        None
    );
}
