//! `focus`, `hide` and `inverted`, on stacks whose sums can be worked out by hand.

use serde_json::json;

use crate::support::{Server, T0, Window};

fn server() -> Server {
    let server = Server::start(&[]);
    server.send(
        &Window::at(0)
            .spent("task=a", &["main", "Gson.parse", "copy"], 1)
            .spent("task=a", &["main", "Gson.parse"], 20)
            .spent("task=b", &["main", "write", "copy"], 300)
            .spent("task=b", &["copy"], 4000),
    );
    server
}

#[test]
fn stacks_are_kept_by_a_frame_lose_frames_and_turn_over() {
    let server = server();
    for (params, expected) in [
        (&[("focus", " gson.P ")][..], "main;Gson.parse 20\nmain;Gson.parse;copy 1\n"),
        (&[("focus", "/^(write|nothing)$/")], "main;write;copy 300\n"),
        (&[("focus", "G.on")], ""),
        (&[("hide", "copy")], "[hidden] 4000\nmain;Gson.parse 21\nmain;write 300\n"),
        (&[("focus", "parse"), ("hide", "parse")], "main 20\nmain;copy 1\n"),
        (
            &[("inverted", "true"), ("group_by", "task"), ("hide", "/task|main/")],
            "task=a;Gson.parse 20\ntask=a;copy;Gson.parse 1\ntask=b;copy 4000\ntask=b;copy;write 300\n",
        ),
    ] {
        assert_eq!(server.folded(params), expected, "{params:?}");
    }
    server.graph(&[("hide", "/(/")]).assert_error(400, &["parameter hide", "unclosed group"]);
    server
        .graph(&[("focus", r"/(\w{100}){100}/")])
        .assert_error(400, &["parameter focus", "size limit"]);
}

#[test]
fn pruning_comes_last_and_every_route_of_stacks_takes_the_filters() {
    let server = server();
    let graph = server.graph(&[("inverted", "true"), ("max_nodes", "4")]).json();
    let nodes: Vec<_> = graph["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["total"]]))
        .collect();
    assert_eq!(
        json!(nodes),
        json!([["total", 4321], ["copy", 4301], ["[other]", 301], ["[other]", 20]])
    );

    let from = T0.to_string();
    let ask = |route: &str, more: (&str, &str)| {
        server
            .get(
                &format!("/api/v1/{route}"),
                &[("from", &from), ("focus", "parse"), ("hide", "copy"), more],
            )
            .json()
    };
    let first = json!({"name": "Gson.parse", "kind": "native", "self": 21, "total": 21});
    assert_eq!(ask("top", ("limit", "1"))["functions"], json!([first]));
    assert_eq!(ask("lines", ("function", "main"))["total"], 21);
    let diff = ask("diff", ("base_query", r#"{task="b"}"#));
    assert_eq!([&diff["total"], &diff["base_total"]], [21, 0]);
}
