//! Grafana divides a point by its step, which is no multiple of the agent's window.

use profiler_e2e::clients::{self, CPU, FULL};
use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Process, Scratch, Server, assert_near, unix_now, wait_until};
use rustix::process::{Pid, setpriority_process};
use serde_json::json;

#[test]
fn a_steady_load_of_one_core_reads_as_one_core_at_every_step_of_15_s_from_windows_of_10_s() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let burner = Process::working(&mut workload("burn 300000"));
    // The load is one core only if nothing else on the machine takes its turn.
    setpriority_process(Pid::from_raw(burner.pid().cast_signed()), -20).unwrap();
    let _agent = Agent::start(&scratch, &server.url, &[&burner], "--window 10s");

    // Four whole windows.
    let from = (unix_now().as_secs() / 10 + 1) * 10;
    wait_until("the last window", || server.between(from + 30, from + 40).seconds() > 0.0);

    for offset_millis in [0, 3_217, 5_000, 9_999] {
        let start = (from + 15) * 1000 + offset_millis;
        for (type_id, tolerance) in [(CPU, 0.05), (FULL, 0.01)] {
            let request = json!({"profileTypeID": type_id, "start": start, "end": (from + 40) * 1000, "step": 15});
            let answer = clients::call(&server, "SelectSeries", &request).json();
            let points = answer["series"][0]["points"].as_array().unwrap();
            let times: Vec<_> = points.iter().map(|point| point["timestamp"].clone()).collect();
            assert_eq!(times, [start, start + 15_000].map(|time| time.to_string()));
            for point in points {
                let cores = point["value"].as_f64().unwrap() / 15e9;
                assert_near(&format!("{type_id} at {point}"), cores, 1.0, tolerance);
            }
        }
    }
}
