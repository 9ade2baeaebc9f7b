//! The manual's pages of flags and routes are what the programs say of themselves, and its links lead somewhere.

#![expect(clippy::unwrap_used, reason = "a harness reports any failure by failing the test")]

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use profiler_e2e::programs::{agent, in_checkout, server};
use profiler_e2e::{Outcome, Scratch, Server, http};
use serde_json::Value;

const FLAGS: &str = "# Flags

This page is generated from `--help`. Every flag has an environment variable: `--state-dir` is `PROFILER_STATE_DIR`.
Durations need a unit (`500ms`, `15m`, `30d`). Sizes are bytes, or take a unit (`8MiB`).
";

const ROUTES: &str = "# Routes

This page is generated from `/api/openapi.json`. [The API](api.md) explains selectors, ranges and errors. The routes of [Grafana](grafana.md),
and of [OpenTelemetry and Pyroscope's SDKs](import.md), are those of their own protocols.
";

#[track_caller]
fn assert_current(page: &str, generated: &str) {
    if fs::read_to_string(in_checkout(&format!("docs/{page}"))).ok().as_deref() != Some(generated) {
        fs::write(in_checkout(&format!("target/{page}")), generated).unwrap();
        panic!("docs/{page} is out of date: cp target/{page} docs/");
    }
}

fn row(cells: &[&str]) -> String {
    format!(
        "| {} |\n",
        cells.iter().map(|it| it.replace('|', "\\|")).collect::<Vec<_>>().join(" | ")
    )
}

fn table(titles: &[&str]) -> String {
    format!("\n{}|{}\n", row(titles), "---|".repeat(titles.len()))
}

/// A line of the help as the flag, its default and its meaning.
fn flag_row(line: &str) -> Option<String> {
    let (flag, text) = line.strip_prefix("  ")?.trim_start().split_once("  ")?;
    let mut text = text.trim().to_owned();
    let mut take = |key: &str| {
        let start = text.find(&format!(" [{key}: "))?;
        let end = start + text[start..].find(']')?;
        let note: String = text.drain(start..=end).collect();
        Some(note[key.len() + 4..note.len() - 1].to_owned())
    };
    let (_, default) = (take("env"), take("default").unwrap_or_default());
    let is_own = flag.starts_with('-') && !["-h,", "-V,"].iter().any(|it| flag.starts_with(it));
    is_own.then(|| row(&[&format!("`{flag}`"), &default, &text]))
}

#[test]
fn the_page_of_flags_is_the_programs_help() {
    let mut page = FLAGS.to_owned();
    let commands = [
        ("profiler-agent run", agent("run -h")),
        ("profiler-agent record", agent("record -h")),
        ("profiler-agent check", agent("check -h")),
        ("profiler-server", server("-h")),
        ("profiler-server capture", server("capture -h")),
        ("profiler-server import", server("import -h")),
    ];
    for (name, mut command) in commands {
        let help = Outcome::of(&mut command).succeeded().stdout;
        let (known, new): (Vec<_>, Vec<_>) =
            help.lines().filter_map(flag_row).partition(|it| page.contains(it));
        write!(page, "\n## {name}\n\n{}.", help.lines().next().unwrap()).unwrap();
        if !known.is_empty() {
            let flags = known
                .iter()
                .map(|it| it.split(['`', ' ']).find(|it| it.starts_with("--")).unwrap());
            write!(page, " As above, it takes `{}`.", flags.collect::<Vec<_>>().join("`, `"))
                .unwrap();
        }
        page.push('\n');
        if !new.is_empty() {
            page += &(table(&["Flag", "Default", "Meaning"]) + &new.concat());
        }
    }
    assert_current("flags.md", &page);
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The name and the meaning of each that is not in the path.
fn parameters(operation: &Value) -> impl Iterator<Item = (&str, &str)> {
    let all = operation["parameters"].as_array().into_iter().flatten();
    all.filter(|it| it["in"] == "query").map(|it| (text(&it["name"]), text(&it["description"])))
}

#[test]
fn the_page_of_routes_is_the_servers_own_description() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let api = http::get(&format!("{}/api/openapi.json", server.url), &[]).json();
    let routes = api["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, methods)| {
            let methods = methods.as_object().unwrap().iter();
            methods.map(move |(method, it)| (format!("`{} {path}`", method.to_uppercase()), it))
        })
        .collect::<Vec<_>>();
    let mut uses = BTreeMap::<_, usize>::new();
    for parameter in routes.iter().flat_map(|(_, it)| parameters(it)) {
        *uses.entry(parameter).or_default() += 1;
    }
    // Those of the one query that has nothing else.
    let common: Vec<_> = parameters(&api["paths"]["/api/v1/labels"]["get"]).collect();

    let mut page =
        ROUTES.to_owned() + &table(&["Route", "Role", "What it gives or does", "Parameters"]);
    let mut own =
        "\n## Parameters of one route\n".to_owned() + &table(&["Route", "Parameter", "Meaning"]);
    for (route, operation) in &routes {
        let all: Vec<_> = parameters(operation).collect();
        let is_query = all.contains(&common[0]) && all.iter().any(|it| it.0 == "helpers");
        let listed = all.iter().filter(|it| !is_query || it.0 == "type" || !common.contains(it));
        let names = is_query
            .then(|| "common".to_owned())
            .into_iter()
            .chain(listed.map(|it| format!("`{}`", it.0)));
        let role = text(&operation["security"][0]["bearer"][0]);
        page += &row(&[
            route,
            role,
            text(&operation["summary"]),
            &names.collect::<Vec<_>>().join(", "),
        ]);
        for (name, meaning) in all.iter().filter(|it| uses[*it] == 1) {
            own += &row(&[route, &format!("`{name}`"), meaning]);
        }
    }
    page +=
        "\n## Shared parameters\n\nThe common ones are those down to `helpers`, but for `type`.\n";
    page += &table(&["Parameter", "Meaning"]);
    let others = uses.iter().filter(|(it, count)| **count > 1 && !common.contains(it));
    let shared: Vec<_> = common.iter().chain(others.map(|(it, _)| it)).collect();
    for alike in shared.chunk_by(|a, b| a.1 == b.1) {
        let names: Vec<_> = alike.iter().map(|it| format!("`{}`", it.0)).collect();
        page += &row(&[&names.join(", "), alike[0].1]);
    }
    assert_current("routes.md", &(page + &own));
}

fn pages(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_str().unwrap();
    match fs::read_dir(path) {
        _ if name.starts_with('.') || ["target", "node_modules"].contains(&name) => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| pages(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().filter(|it| *it == "md").map(|_| path.to_owned()))
        }
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let mut headings = text.lines().filter(|it| it.starts_with('#'));
    headings
        .any(|it| it.chars().filter(is_kept).collect::<String>().trim().replace(' ', "-") == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages(&in_checkout("")) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).map(|it| it.split(')').next().unwrap());
        for target in targets.filter(|it| !it.starts_with("http")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            links += 1;
            if !file.exists() || !anchor.is_empty() && !has_heading(&file, anchor) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(links > 100 && broken.is_empty(), "of {links} links: {broken:#?}");
}
