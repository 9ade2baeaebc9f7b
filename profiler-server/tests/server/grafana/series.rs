use serde_json::{Value, json};

use super::{CPU, FULL, OFF_CPU, at, call, select, shop};
use crate::support::{Server, Window};

/// The points of the only series, as (milliseconds, value).
fn points(server: &Server, start: i64, end: i64, step: f64) -> Vec<(i64, f64)> {
    let request = select(CPU, "{}", &json!({"start": start, "end": end, "step": step}));
    let answer = call(server, "SelectSeries", &request).json();
    let [series] = &answer["series"].as_array().unwrap()[..] else { panic!("{answer}") };
    assert_eq!(series["labels"], json!([]));
    let point = |it: &Value| {
        (it["timestamp"].as_str().unwrap().parse().unwrap(), it["value"].as_f64().unwrap())
    };
    series["points"].as_array().unwrap().iter().map(point).collect()
}

#[test]
fn one_core_is_one_core_at_every_step_wherever_the_range_starts() {
    let server = Server::start(&[]);
    for start in (-120..120).step_by(10) {
        server.send(&Window::simple(start, 10_000_000_000));
    }
    for (offset, step_millis) in
        [(0, 15_000), (3_217, 15_000), (9_999, 15_000), (1, 500), (7_000, 60_000)]
    {
        let (start, step) = (at(0) + i64::from(offset), f64::from(step_millis) / 1e3);
        let expected: Vec<_> = (0..=100_000 / step_millis)
            .map(|index| (start + i64::from(index * step_millis), step * 1e9))
            .collect();
        assert_eq!(points(&server, start, start + 100_000, step), expected, "{offset} {step}");
    }
}

#[test]
fn a_point_covers_the_step_before_it_and_empty_steps_are_left_out() {
    let server = Server::start(&[]);
    server.send(&Window::simple(10, 1000));
    server.send(&Window::simple(50, 70));
    let mut long = Window::simple(-290, 2900);
    long.0.duration_nanos = 290_000_000_000;
    server.send(&long);
    assert_eq!(
        points(&server, at(0), at(74), 15.0),
        [(at(0), 150.0), (at(15), 500.0), (at(30), 500.0), (at(60), 70.0)]
    );
    assert_eq!(points(&server, at(15), at(15), 15.0), [(at(15), 500.0)]);
}

#[test]
fn any_label_groups_and_the_limit_keeps_the_largest() {
    let server = shop();
    let totals = |type_id, more: Value| {
        let mut request = select(type_id, "{}", &more);
        request["step"] = 60.into();
        let answer = call(&server, "SelectSeries", &request).json();
        let describe = |series: &Value| {
            let values =
                series["labels"].as_array().unwrap().iter().map(|it| it["value"].as_str().unwrap());
            format!("{} {}", values.collect::<Vec<_>>().join("/"), series["points"][0]["value"])
        };
        answer["series"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>()
    };
    assert_eq!(
        totals(CPU, json!({"groupBy": ["task", "operator"]})),
        ["Enrich/main 10.0", "Store/sink 30.0"]
    );
    assert_eq!(totals(CPU, json!({"group_by": ["operator"], "limit": "1"})), ["Store 30.0"]);
    assert_eq!(totals(FULL, json!({"groupBy": ["wait"]})), [" 40.0", "lock 500.0"]);
    assert_eq!(totals(OFF_CPU, json!({"groupBy": ["__name__"]})), ["off_cpu 500.0"]);
    assert!(totals(CPU, json!({"labelSelector": r#"{task="none"}"#})).is_empty());
}

#[test]
fn an_agent_that_stopped_before_the_range_does_not_hide_what_is_pushed() {
    let server = Server::start(&[]);
    server.send(&Window::at(-60).spent("service_name=shop,source=agent", &["main"], 7));
    server.send(&Window::at(10).spent("service_name=shop,source=push", &["main"], 900));
    assert_eq!(points(&server, at(0), at(60), 30.0), [(at(30), 900.0)]);
}
