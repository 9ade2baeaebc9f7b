//! The page at `/` leads to the graphs.

use crate::support::{OFF, ON, Server, Window, assert_mentions};

/// The links in the table row that has this text.
fn links(page: &str, name: &str) -> Vec<String> {
    let row = page.lines().find(|line| line.starts_with("<tr>") && line.contains(name)).unwrap();
    row.split("href=\"")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&"))
        .collect()
}

#[test]
fn an_empty_page_shows_the_agent_command_and_a_mistake_its_reason() {
    let server = Server::start(&[]);
    assert_mentions(
        &server.get("/", &[]).ok().text(),
        &[&format!("profiler-agent run --server {}", server.url)],
    );

    let mistake = server.get("/", &[("query", "\"><script>"), ("from", "")]);
    assert_eq!(mistake.status, 400);
    assert_mentions(
        &mistake.text(),
        &["parameter query: expected {", "value=\"&quot;&gt;&lt;script&gt;\""],
    );
}

#[test]
fn each_row_links_to_its_three_graphs_and_names_stay_text() {
    let server = Server::start(&[]);
    let odd = [("service_name", "shop"), ("process", "app"), ("task", "<script>\"&'\n\0")];
    let window = Window::at(0).with(ON, &odd, &["run"], 100).with(OFF, &odd, &["wait"], 20);
    server.send(&window.with(ON, &[("process", "db"), ("task", "vacuum")], &["sweep"], 3));

    let answer = server.get("/", &[]);
    let page = answer.ok().text();
    assert_mentions(answer.header("content-security-policy"), &["default-src 'none'"]);
    assert_mentions(&page, &[">shop<", ">app<", ">db<", ">vacuum<"]);
    assert!(!page.contains("<script") && !page.contains('\0'));

    let links = links(&page, "&lt;script&gt;");
    let [narrowed, on_cpu, off_cpu, full] =
        [0, 1, 2, 3].map(|index| server.get(&links[index], &[]).ok().text());
    assert!(narrowed.contains(">shop<") && !narrowed.contains(">db<"));
    assert_mentions(&on_cpu, &["total (100 ns"]);
    assert_mentions(&off_cpu, &["total (20 ns"]);
    assert_mentions(&full, &["total (120 ns"]);
}
