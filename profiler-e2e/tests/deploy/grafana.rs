//! The chart's `ConfigMaps` for Grafana's sidecars.

use std::fs;

use profiler_e2e::kubernetes::deploy_path;
use serde_json::json;

use crate::rendering::{Objects, render};

fn shipped(name: &str) -> String {
    fs::read_to_string(deploy_path("grafana").join(name)).expect("it is in the checkout")
}

#[test]
fn the_sidecars_get_the_shipped_files_with_the_address_of_the_service_and_no_token() {
    assert!(Objects::parse(&render("", &json!({}))).all("ConfigMap").is_empty());
    let values = json!({
        "server": {"service": {"port": 80}},
        "grafana": {
            "namespace": "monitoring",
            "dashboards": {"enabled": true, "annotations": {"grafana_folder": "Profiles: all"}},
            "datasource": {"enabled": true},
        },
    });
    let objects = Objects::parse(&render("--namespace profiles", &values));
    let labelled = |label: &str| {
        let mut maps = objects.all("ConfigMap").into_iter();
        let map = maps.find(|it| it["metadata"]["labels"][label] == "1").unwrap();
        assert_eq!(map["metadata"]["namespace"], "monitoring");
        map
    };
    let stale = "copy the file from deploy/grafana/ to deploy/chart/files/grafana/";

    let dashboards = labelled("grafana_dashboard");
    assert_eq!(dashboards["metadata"]["annotations"]["grafana_folder"], "Profiles: all");
    let expected = json!({
        "cluster-profiler-health.json": shipped("dashboards/cluster-profiler/health.json"),
        "cluster-profiler-operators.json": shipped("dashboards/cluster-profiler/operators.json"),
    });
    assert!(dashboards["data"] == expected, "{stale}");

    let url = "http://cluster-profiler-server.profiles.svc:80";
    assert!(
        objects.all("Service").iter().any(|it| it["metadata"]["name"] == "cluster-profiler-server")
    );
    let file = shipped("datasources/cluster-profiler.yaml").replace("$PROFILER_SERVER", url);
    assert_eq!(
        labelled("grafana_datasource")["data"],
        json!({"cluster-profiler.yaml": file}),
        "{stale}"
    );
    let parsed =
        Objects::parse(&(file.replace("apiVersion: 1", "apiVersion: test/v1") + "kind: File"));
    let source = &parsed.only("File")["datasources"][0];
    assert_eq!(
        [&source["url"], &source["secureJsonData"]["basicAuthPassword"]],
        [url, "$PROFILER_READ_TOKEN"]
    );
}
