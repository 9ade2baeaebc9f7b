//! The alert rules are sound, fire when they should, and name what the programs really serve.

use std::fs;
use std::path::{Path, PathBuf};

use profiler_e2e::kubernetes::{deploy_path, refusing_api_server, tool};
use profiler_e2e::programs::in_checkout;
use profiler_e2e::programs::{shell, words, workload};
use profiler_e2e::{Agent, Outcome, Process, Scratch, Server, http, wait_until};
use profiler_model::{Labels, Selector};

fn rules() -> PathBuf {
    deploy_path("chart/files/alerts.yaml")
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).expect("the file is in the checkout")
}

#[test]
fn every_alert_is_valid_documented_and_fires_only_when_it_should() {
    let cases = in_checkout("profiler-e2e/tests/deploy/alerts.test.yaml");
    let checked =
        Outcome::of(tool("promtool", "check rules --lint-fatal").arg(rules())).succeeded();
    Outcome::of(tool("promtool", "test rules").arg(&cases)).assert_success();

    let [rules, cases, docs] =
        [rules(), cases, in_checkout("docs/monitoring.md")].map(|path| read(&path));
    let alerts: Vec<_> =
        rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(checked.stdout.contains(&format!(" {} rules found", alerts.len())), "{checked:?}");
    for alert in alerts {
        assert!(cases.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test case");
        assert!(docs.contains(&format!("`{alert}`")), "{alert} is not documented");
    }
}

/// Each `profiler_...` in `text`, with the braces that follow it.
fn series_in(text: &str) -> impl Iterator<Item = (&str, Selector)> {
    text.match_indices("profiler_").map(|(start, _)| {
        let text = &text[start..];
        let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, rest) = text.split_at(length.unwrap_or(text.len()));
        // A space or a range follows the closing brace.
        let end = rest.find("\"} ").into_iter().chain(rest.find("\"}[")).min();
        let braces = end.filter(|_| rest.starts_with('{')).map_or("{}", |end| &rest[..end + 2]);
        (name, braces.parse().expect("a selector"))
    })
}

#[test]
fn both_programs_serve_clean_metrics_with_every_series_that_an_alert_names() {
    let scratch = Scratch::new();
    // Every query times out, which gives the series of failed ones.
    let server = Server::start_with(&scratch, "--query-timeout 1ns");
    let states = Process::ready(&mut workload("states"));
    let (_api_server, flags) = refusing_api_server(&scratch);
    let agent = Agent::start(&scratch, &server.url, &[&states], &flags);
    wait_until("a batch", || agent.metric(r#"profiler_agent_batches_total{result="sent"}"#) > 0.0);
    wait_until("a failed query", || server.get("flamegraph", &[]).status == 504);

    let mut found = Vec::new();
    let scrapes =
        [&agent.url, &server.url].map(|url| http::get(&format!("{url}/metrics"), &[]).text());
    for scrape in &scrapes {
        fs::write(scratch.path("scrape"), scrape).unwrap();
        let mut check = shell(r#"exec "$@" < scrape"#);
        check.args(words(&tool("promtool", "check metrics"))).current_dir(scratch.root());
        Outcome::of(&mut check).assert_success();

        for line in scrape.lines().filter(|line| !line.starts_with('#')) {
            let (series, _value) = line.rsplit_once(' ').unwrap();
            let (name, braces) = series.split_at(series.find('{').unwrap_or(series.len()));
            let pairs =
                braces.trim_matches(['{', '}']).split(',').filter_map(|it| it.split_once('='));
            found.push((
                name,
                pairs.map(|(label, value)| (label, value.trim_matches('"'))).collect::<Labels>(),
            ));
        }
    }
    let (rules, docs) = (read(&rules()), read(&in_checkout("docs/monitoring.md")));
    assert!(series_in(&rules).count() > 20);
    for (name, selector) in series_in(&rules) {
        let is_served = found.iter().any(|(it, labels)| *it == name && selector.matches(labels));
        assert!(is_served, "nothing serves {name}{selector}");
    }
    for family in
        scrapes.iter().flat_map(|it| it.lines()).filter_map(|it| it.strip_prefix("# TYPE "))
    {
        let name = family.split(' ').next().unwrap().splitn(3, '_').nth(2).unwrap();
        let is_documented = ['`', '{'].iter().any(|end| docs.contains(&format!("`{name}{end}")));
        assert!(is_documented, "{family} is not documented");
    }
}
