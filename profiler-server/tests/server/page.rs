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

#[test]
fn jobs_lead_to_vertices_operators_and_subtasks_whose_graphs_have_the_time_shown() {
    let server = Server::start(&[]);
    let chain = |more| format!("job=<i>Orders,job_id=0123456789,vertex=Chain,vertex_id=v1,{more}");
    server.send(
        &Window::at(0)
            .spent(&chain("subtask=0,operator=Enrich"), &["enrich"], 300)
            .spent(&chain("subtask=1,operator=Parse"), &["parse"], 100)
            .spent(&chain("subtask=1,state=sleeping,wait=idle"), &["take"], 400)
            .spent(&chain("subtask=1,role=helper,state=sleeping,wait=idle"), &["nap"], 9000)
            .spent("job=<i>Orders,job_id=rerun,vertex=Later,vertex_id=v1", &["run"], 1)
            .spent("operator=pool", &["work"], 7),
    );
    let page = server.get("/", &[]).ok().text();
    assert!(!page.contains("<i>") && !page.contains("Subtask 1"));
    assert_mentions(&page, &["<td>50%</td><td>50%</td><td>0%</td><td>1.50</td>"]);

    let vertex_page = server.get(&links(&page, ">Chain (v1)<")[0], &[]).ok().text();
    assert!(!vertex_page.contains("Later"));
    for (page, name, time) in [
        (&page, ">&lt;i&gt;Orders (01234567)<", "800 ns"),
        (&page, ">Chain (v1)<", "800 ns"),
        (&page, ">Enrich<", "300 ns"),
        (&page, ">pool<", "7 ns"),
        (&vertex_page, ">(no operator)<", "400 ns"),
        (&vertex_page, ">Subtask 1<", "500 ns"),
    ] {
        let both = &links(page, name)[3];
        assert_mentions(page, &[&format!("{}\">{time}<", both.replace('&', "&amp;"))]);
        assert_mentions(&server.get(both, &[]).ok().text(), &[&format!("total ({time}")]);
    }
}

#[test]
fn a_parameter_that_the_page_would_ignore_is_refused() {
    let answer = Server::start(&[]).get("/", &[("type", "on_cpu")]);
    assert_eq!(answer.status, 400);
    assert_mentions(&answer.text(), &["unknown parameter &quot;type&quot;"]);
}
