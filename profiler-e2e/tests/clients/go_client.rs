//! Grafana's Go client of the querier, as `mcp-grafana` has it, gets the numbers of the native API.

use std::fs;

use profiler_e2e::clients::{self, CPU, FULL, OFF_CPU, tool};
use profiler_e2e::http::{self, Mock, Response};
use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Outcome, Process, Scratch, Server, assert_near, unix_now, wait_for};
use serde_json::{Value, json};

/// The client, and the two routes of Grafana that it reaches a data source through.
struct Client {
    process: Process,
    calls: u32,
    _grafana: Mock,
}

impl Client {
    fn start(server: &Server) -> Self {
        let url = server.url.clone();
        let grafana = Mock::proxy("/api/datasources/proxy/uid/it", url, |path| {
            let found =
                json!({"id": 1, "uid": "it", "name": "it", "type": "grafana-pyroscope-datasource"});
            match path {
                "/api/datasources/uid/it" => {
                    Response { status: 200, body: found.to_string().into() }
                }
                _ => Response::empty(404),
            }
        });
        let mut command = tool("mcp-grafana", "-usage-stats disabled -enabled-tools pyroscope");
        let process = Process::start(command.env("GRAFANA_URL", &grafana.url));
        let mut client = Self { process, calls: 0, _grafana: grafana };
        let me = json!({"name": "test", "version": "1"});
        client.ask(
            "initialize",
            &json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": me}),
        );
        client
    }

    fn ask(&mut self, method: &str, params: &Value) -> Value {
        self.calls += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.calls, "method": method, "params": params});
        self.process.send_line(&request.to_string());
        wait_for("the client's answer", || {
            assert!(self.process.is_running(), "the client ended");
            let said = self.process.stdout();
            let mut answers =
                said.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            answers.find(|answer| answer["id"] == self.calls)
        })
    }

    /// Gives the tool's answer, or its error.
    fn run(&mut self, tool: &str, arguments: &[&Value]) -> Result<Value, String> {
        let mut all = json!({"data_source_uid": "it"});
        for (name, value) in arguments.iter().flat_map(|it| it.as_object().expect("an object")) {
            all[name] = value.clone();
        }
        let answer = self.ask("tools/call", &json!({"name": tool, "arguments": all}));
        let text =
            answer["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{answer}"));
        if answer["result"]["isError"] == true {
            return Err(text.to_owned());
        }
        Ok(serde_json::from_str(text).expect("a tool answers in JSON"))
    }
}

/// Reads `1.50s` or `20.00ms`, and gives the seconds with what rounding may have changed.
fn seconds(text: &str) -> (f64, f64) {
    let units = [("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9), ("s", 1.0)];
    let read = |(unit, scale): (&str, f64)| {
        Some((text.strip_suffix(unit)?.parse::<f64>().ok()? * scale, scale * 0.0051))
    };
    units.into_iter().find_map(read).unwrap_or_else(|| panic!("{text} is no time"))
}

/// Profiles threads that run, nap and starve, and gives three whole seconds of that.
fn profile_states(scratch: &Scratch, server: &Server) -> [u64; 2] {
    let states = Process::ready(&mut workload("states"));
    let agent = Agent::start(scratch, &server.url, &[&states], "");
    let from = unix_now().as_secs() + 1;
    agent.await_windows(6);
    agent.stop();
    [from, from + 3]
}

#[test]
fn grafanas_client_lists_what_was_profiled_and_gets_the_totals_of_the_native_api() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let span = profile_states(&scratch, &server);
    let [from, until] = span.map(|seconds| {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        humantime::format_rfc3339(time).to_string()
    });
    let range = json!({"start_rfc_3339": from, "end_rfc_3339": until});
    let mut client = Client::start(&server);

    let mut types = client.run("list_pyroscope_profile_types", &[&range]).unwrap();
    // Whether the workload takes a new page in that time is up to the kernel.
    types.as_array_mut().unwrap().retain(|it| !it.as_str().unwrap().starts_with("faults:"));
    assert_eq!(types, json!([CPU, OFF_CPU, "wait_count:waits:count:waits:count", FULL]));
    let mut names = client.run("list_pyroscope_label_names", &[&range]).unwrap();
    names.as_array_mut().unwrap().retain(|name| !name.as_str().unwrap().starts_with("__"));
    assert_eq!(names, server.get("labels", &[("from", &from), ("until", &until)]).json()["values"]);
    let tasks =
        client.run("list_pyroscope_label_values", &[&range, &json!({"name": "task"})]).unwrap();
    assert_eq!(tasks, json!(server.label_values("task")));

    let selector = r#"{task=~"burning|napping|starved"}"#;
    for (type_id, native_type) in [(CPU, "on_cpu"), (OFF_CPU, "off_cpu"), (FULL, "full")] {
        let asked =
            [("type", native_type), ("query", selector), ("from", &from), ("until", &until)];
        let query =
            json!({"profile_type": type_id, "matchers": selector, "group_by": ["task"], "step": 1});
        let answer = client.run("query_pyroscope", &[&range, &query]).unwrap();

        let (table, native) = (answer["profile"].as_str().unwrap(), server.profile(&asked));
        let (total, rounding) =
            seconds(table.lines().next().unwrap().strip_prefix("Total: ").unwrap());
        assert_near(native_type, total, native.seconds(), rounding);
        let rows: Vec<_> =
            table.lines().skip_while(|line| !line.ends_with("function")).skip(1).collect();
        assert!(rows.len() > 3, "{table}");
        for row in rows {
            let words: Vec<_> = row.split_whitespace().collect();
            let ((found, rounding), function) = (seconds(words[3]), words[5..].join(" "));
            assert_near(&function, found, native.under(&function).seconds(), rounding);
        }

        let timeline =
            server.get("timeline", &[&asked[..], &[("group_by", "task")]].concat()).json();
        let [found, expected] =
            [&answer["metrics"], &timeline].map(|it| it["series"].as_array().unwrap());
        assert!(expected.len() >= 2, "{timeline}");
        for expected in expected {
            let series = found.iter().find(|it| it["labels"] == expected["labels"]).unwrap();
            // The point at the range's start has the step before the range.
            let points = series["points"].as_array().unwrap().iter();
            let within = points.filter(|point| point[0].as_u64().unwrap() > span[0] * 1000);
            assert_eq!(
                within.map(|point| point[1].as_u64().unwrap()).sum::<u64>(),
                expected["total"]
            );
        }
    }

    let mut profile = |more: Value| {
        client.run(
            "query_pyroscope",
            &[&range, &json!({"profile_type": CPU, "query_type": "profile"}), &more],
        )
    };
    let dot = profile(json!({"format": "dot"})).unwrap();
    assert!(dot["profile"].as_str().unwrap().contains("N1 -> N2"), "{dot}");
    for format in ["table", "dot"] {
        let nothing =
            profile(json!({"matchers": r#"{task="none"}"#, "format": format})).unwrap_err();
        assert!(nothing.contains("empty profile"), "{nothing}");
    }
    let mistake = profile(json!({"matchers": "{task=burning}"})).unwrap_err();
    assert!(mistake.contains("invalid_argument: label_selector: expected a value"), "{mistake}");
}

#[test]
fn pprof_reads_what_drilldown_exports() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let [from, until] = profile_states(&scratch, &server);
    let mut request = Vec::new();
    prost::encoding::string::encode(1, &FULL.to_owned(), &mut request);
    prost::encoding::uint64::encode(3, &(from * 1000), &mut request);
    prost::encoding::uint64::encode(4, &(until * 1000), &mut request);
    let url = format!("{}/querier.v1.QuerierService/SelectMergeProfile", server.url);
    fs::write(scratch.path("export"), http::post(&url, "application/proto", &request).bytes())
        .unwrap();

    let mut pprof = clients::tool("pprof", "-top -unit ns");
    let top = Outcome::of(pprof.arg(scratch.path("export")).env("HOME", scratch.root()))
        .succeeded()
        .stdout;
    let [from, until] = [from, until].map(|it| it.to_string());
    let native =
        server.get("flamegraph", &[("type", "full"), ("from", &from), ("until", &until)]).json();
    for part in ["Type: wall", &format!(" of {}ns total", native["total"]), "never_wake"] {
        assert!(top.contains(part), "{part} is not in {top}");
    }
}
