//! With `server.tls`, everything that calls the servers speaks HTTPS.

use profiler_e2e::Scratch;
use profiler_e2e::kubernetes::ControlPlane;
use serde_json::{Value, json};

use crate::rendering::{Objects, render, with_chart};

const HOST: &str = "cluster-profiler-server.profiles.svc";

fn with_tls(tls: &Value) -> Objects {
    let values = json!({
        "server": {"tls": tls},
        "ingress": {"enabled": true, "host": "profiles.example"},
        "serviceMonitor": {"enabled": true},
        "grafana": {"datasource": {"enabled": true}},
    });
    Objects::parse(&render("--namespace profiles", &values))
}

fn find<'a>(list: &'a Value, field: &str, value: &Value) -> &'a Value {
    list.as_array().into_iter().flatten().find(|it| it[field] == *value).expect("it is in the list")
}

/// Follows a variable that names a file to the Secret and the key that the kubelet makes it from.
fn source(objects: &Objects, kind: &str, variable: &str) -> Option<[Value; 2]> {
    let (folder, file) = objects.variable(kind, variable)?["value"].as_str()?.rsplit_once('/')?;
    let mount = find(&objects.container(kind)["volumeMounts"], "mountPath", &json!(folder));
    // The kubelet never updates a file that is mounted by itself.
    assert!(mount["subPath"].is_null());
    let secret = &find(&objects.pod(kind)["spec"]["volumes"], "name", &mount["name"])["secret"];
    Some([
        secret["secretName"].clone(),
        find(&secret["items"], "path", &json!(file))["key"].clone(),
    ])
}

fn data_source(objects: &Objects) -> Value {
    let file = objects.only("ConfigMap")["data"]["cluster-profiler.yaml"].as_str().expect("a file");
    let file = file.replace("apiVersion: 1", "apiVersion: test/v1") + "kind: File";
    Objects::parse(&file).only("File")["datasources"][0].clone()
}

#[test]
fn every_client_has_the_scheme_of_the_servers() {
    for (tls, scheme) in [(json!({"existingSecret": "mine"}), "https"), (Value::Null, "http")] {
        let (objects, url) = (with_tls(&tls), format!("{scheme}://{HOST}:7070"));
        assert_eq!(objects.variable("DaemonSet", "PROFILER_SERVER").unwrap()["value"], url);
        assert_eq!(data_source(&objects)["url"], url);
        for probe in ["livenessProbe", "readinessProbe"] {
            let of = |kind| &objects.container(kind)[probe]["httpGet"]["scheme"];
            assert_eq!([of("Deployment"), of("DaemonSet")], [&scheme.to_uppercase(), "HTTP"]);
        }

        let mut services = objects.all("Service").into_iter();
        let service = services.find(|it| it["metadata"]["name"] == "cluster-profiler-server");
        let port = &service.unwrap()["spec"]["ports"][0];
        assert_eq!(port["targetPort"], objects.container("Deployment")["ports"][0]["name"]);
        let path = &objects.only("Ingress")["spec"]["rules"][0]["http"]["paths"][0];
        let scrape = &objects.only("ServiceMonitor")["spec"]["endpoints"][0];
        assert_eq!(
            [&port["name"], &path["backend"]["service"]["port"]["name"], &scrape["port"]],
            [scheme; 3]
        );
        assert_eq!(scrape["scheme"].as_str().unwrap_or("http"), scheme);
        assert!(objects.only("PodMonitor")["spec"]["podMetricsEndpoints"][0]["scheme"].is_null());
    }
}

#[test]
fn only_the_servers_get_the_key_and_their_clients_get_the_authority() {
    let objects = with_tls(&json!({"existingSecret": "mine", "caKey": "root.pem"}));
    for (kind, variable, key) in [
        ("Deployment", "PROFILER_TLS_CERT_FILE", "tls.crt"),
        ("Deployment", "PROFILER_TLS_KEY_FILE", "tls.key"),
        ("DaemonSet", "PROFILER_CA_FILE", "root.pem"),
    ] {
        assert_eq!(source(&objects, kind, variable).unwrap(), ["mine", key]);
    }
    assert!(!objects.only("DaemonSet").to_string().contains("tls.key"));
    let volume = find(&objects.pod("Deployment")["spec"]["volumes"], "name", &json!("tls"));
    assert_eq!(find(&volume["secret"]["items"], "path", &json!("ca.crt"))["key"], "root.pem");
    let scrape = |objects: &Objects| {
        objects.only("ServiceMonitor")["spec"]["endpoints"][0]["tlsConfig"].clone()
    };
    assert_eq!(
        scrape(&objects),
        json!({"serverName": HOST, "ca": {"secret": {"name": "mine", "key": "root.pem"}}})
    );
    let grafana = data_source(&objects);
    assert_eq!(grafana["jsonData"], json!({"tlsAuthWithCACert": true, "minStep": "15s"}));
    assert_eq!(grafana["secureJsonData"]["tlsCACert"], "$PROFILER_CA");

    let public = with_tls(&json!({"existingSecret": "mine", "caKey": ""}));
    assert!(!public.only("DaemonSet").to_string().contains("mine"));
    assert_eq!(source(&public, "DaemonSet", "PROFILER_CA_FILE"), None);
    assert_eq!(scrape(&public), json!({"serverName": HOST}));
    assert_eq!(data_source(&public)["jsonData"], json!({"minStep": "15s"}));
}

#[test]
fn an_upgrade_turns_it_on_and_the_notes_give_the_name_for_the_certificate() {
    let scratch = Scratch::new();
    let cluster = ControlPlane::start(&scratch);
    let install = |secret: &str| {
        let flags = "upgrade --install --create-namespace --namespace profiles cluster-profiler";
        let values = json!({"server": {"tls": {"existingSecret": secret}}});
        with_chart(cluster.client("helm", flags), &values).succeeded().stdout
    };
    assert!(install("").contains("Open http://127.0.0.1:7070"));
    let notes = install("mine");
    assert!(notes.contains("Open https://127.0.0.1:7070") && notes.contains(HOST), "{notes}");
    let ports = &cluster.get("service/cluster-profiler-server -n profiles")["spec"]["ports"];
    assert_eq!(
        *ports,
        json!([{"name": "https", "port": 7070, "protocol": "TCP", "targetPort": "http"}])
    );
}
