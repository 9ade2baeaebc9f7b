//! A label without an end of values goes, and takes no other label and no time with it.

use rustix::process::Signal;

use crate::support::{ON, Server, Window, import::push_request, pprof::Pprof};

/// A sample of 10 ms for each number, with the labels that `labels` gives it.
fn requests(
    numbers: std::ops::Range<u32>,
    labels: impl Fn(u32) -> Vec<(String, String)>,
) -> Vec<u8> {
    let file = numbers.fold(Pprof::new("cpu/nanoseconds", "/"), |file, number| {
        let labels = labels(number);
        let labels: Vec<_> = labels.iter().map(|(name, value)| (&**name, &**value)).collect();
        file.with(&["f"], &[10_000_000], &labels)
    });
    file.bytes()
}

fn label(name: &str, value: impl std::fmt::Display) -> (String, String) {
    (name.to_owned(), value.to_string())
}

fn series(server: &Server) -> i64 {
    server.session().number("SELECT count(*) FROM series WHERE NOT is_service")
}

/// In samples of 10 ms.
fn samples(server: &Server, selector: &str) -> u64 {
    server.total(&[("query", selector)]) / 10_000_000
}

#[test]
fn ids_of_single_requests_make_no_series() {
    let server = Server::start(&[]);
    let spans = requests(0..50_000, |number| vec![label("span_id", number)]);
    server.ingest("name=a%7Benv=prod%7D", &spans).ok();
    let names =
        ["trace_id", "profile_id", "spanId", "TraceID", "span id", "dd.trace_id", "X-Request-Id"];
    for name in names {
        let on_samples = requests(0..3, |number| vec![label(name, number)]);
        let labels = [("service_name", "a"), ("env", "prod"), (name, "pushed")];
        server.push("application/proto", &push_request(&[(&labels, &on_samples)])).ok();
        let query = format!("name=a%7Benv=prod,{}=7%7D", name.replace(' ', "+"));
        server.ingest(&query, b"f 1\n").ok();
    }
    assert_eq!((samples(&server, "{env='prod'}"), series(&server)), (50_028, 1));

    server.ingest("name=a%7Bmerge_request_id=1,span_name=GET%7D", b"f 1\n").ok();
    assert_eq!(samples(&server, "{merge_request_id='1',span_name='GET'}"), 1);
}

#[test]
fn past_the_quota_only_the_label_with_too_many_values_goes() {
    const QUOTA: &str = "--max-new-series=500";
    let mut first = Server::start(&[QUOTA]);
    let carts = |numbers| {
        requests(numbers, |number| {
            // `visit` is a second id, under a name that nothing knows.
            vec![label("cart", number), label("visit", number), label("endpoint", number % 20)]
        })
    };
    first.ingest("name=a%7Benv=prod,pod=p%7D", &carts(0..6000)).ok();
    first.replica(&[QUOTA]).ingest("name=a%7Benv=dev,pod=q%7D", &carts(6000..6100)).ok();
    first.end(Signal::TERM);
    let server = first.successor(&[QUOTA]);
    server.ingest("name=a%7Benv=test,team=x,cart=new%7D", b"f 1\n").ok();
    server.ingest("name=a%7Benv=prod,pod=p%7D", &carts(7..8)).ok();
    server.ingest("name=b%7Bcart=new%7D", b"f 1\n").ok();

    for (selector, expected) in [
        ("{env='prod',pod='p'}", 6001),
        ("{env='prod',endpoint='3'}", 300),
        ("{env='dev',pod='q',endpoint='3',cart='[other]',visit='[other]'}", 5),
        ("{env='test',team='x',cart='[other]'}", 1),
        ("{cart='7',visit='7'}", 2),
        ("{service_name='b',cart='new'}", 1),
    ] {
        assert_eq!(samples(&server, selector), expected, "{selector}");
    }
    assert_eq!(series(&server), 500 + 20 + 20 + 1 + 1);
}

#[test]
fn a_label_that_grows_by_one_value_an_upload_is_found_too() {
    let server = Server::start(&["--max-new-series=8"]);
    let upload = |labels: String| server.ingest(&format!("name=a%7B{labels}%7D"), b"f 1\n").json();
    for number in 0..8 {
        upload(format!("env={},run={number}", ["prod", "dev"][number % 2]));
    }
    // The upload that meets the limit is not to blame.
    upload("env=test,zone=b".to_owned());
    for number in 8..30 {
        upload(format!("env=prod,run={number}"));
    }
    assert_eq!(
        server.folded(&[("query", "{run!~'[0-7]'}"), ("group_by", "env,run,zone")]),
        "env=prod;run=[other];zone=;f 220000000\nenv=test;run=;zone=b;f 10000000\n"
    );
    assert_eq!(series(&server), 10);
}

#[test]
fn endless_names_of_labels_go_and_the_usual_ones_stay() {
    let server = Server::start(&["--max-new-series=100"]);
    let names = requests(0..1000, |number| {
        vec![label(&format!("user_{number}"), "yes"), label("zone", number % 2)]
    });
    server.ingest("name=a%7Benv=prod%7D", &names).ok();
    assert_eq!((samples(&server, "{env='prod',zone='1'}"), series(&server)), (500, 102));
}

#[test]
fn labels_that_run_wild_in_turn_make_a_bounded_number_of_series() {
    let server = Server::start(&["--max-new-series=10"]);
    for turn in 0..12 {
        let name = format!("id{turn}");
        server.ingest("name=a", &requests(0..100, |number| vec![label(&name, number)])).ok();
    }
    assert_eq!((samples(&server, "{service_name='a'}"), series(&server)), (1200, 41));
}

#[test]
fn any_label_of_an_agents_is_bounded() {
    let server = Server::unsharded(&["--max-new-series=10"]);
    for batch in 0..2 {
        server.send(&(0..300).fold(Window::at(0), |window, number| {
            let (tenant, task) = (format!("{batch}-{number}"), ["reader", "writer"][number % 2]);
            let labels = [("process", "app"), ("job", "j"), ("task", task), ("tenant", &tenant)];
            window.with(ON, &labels, &["f"], 10_000_000)
        }));
    }
    assert_eq!((samples(&server, "{job='j',task='writer'}"), series(&server)), (300, 12));
}
