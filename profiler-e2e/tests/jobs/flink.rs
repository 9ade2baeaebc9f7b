//! Flink's jobs, one after another in one cluster.

use std::collections::BTreeSet;
use std::fs;

use profiler_e2e::java::Jvm;
use profiler_e2e::{Agent, Cgroup, Profile, Scratch, Server, assert_near, unix_now};
use serde_json::Value;

use crate::session::{Loads, Session, list, number, text};

/// The last runs under a CPU limit.
pub const ALL_JOBS: &str = "healthy hot-udf hot-udf slow-sink async skew checkpoint late-barrier state serialization gc compute";
/// Their loads do not swing, so a second more or less changes no share.
const STEADY: [&str; 5] = ["slow-sink", "async", "skew", "state", "serialization"];
const GROUP_BY: &str = "vertex,operator,subtask,task,role,state,wait,activity";

struct Job {
    /// Flink's answer to `/jobs/{id}`.
    details: Value,
    flinks_loads: Loads,
    verdict: Value,
    /// The verdicts on its first seconds, of which there are more and more.
    early: Vec<Value>,
    operators: Value,
    profile: Profile,
}

pub struct Run {
    jobs: Vec<Job>,
    /// Between the first two runs of one job.
    diffs: Vec<Value>,
    tasks: Vec<String>,
    problems: Value,
}

impl Run {
    pub fn of(jvm: Jvm, version: &str, jobs: &str) -> Self {
        let scratch = Scratch::new();
        let limit = Cgroup::with_cpu_limit(&scratch);
        let server = Server::start(&scratch);
        let mut session = Session::start(&scratch, jvm, version);
        let agent = Agent::start(&scratch, &server.url, &[&session.process], "--frequency 99");
        let mut measured = Vec::new();
        for name in jobs.split(' ') {
            let details = session.run(name);
            agent.await_windows(if version.starts_with("1.15") { 6 } else { 4 });
            for pid in session.task_managers().iter().filter(|_| name == "compute") {
                fs::write(limit.path().join("cgroup.procs"), pid).expect("root may move a process");
            }
            let counts = STEADY.contains(&name).then(|| session.counts(text(&details["jid"])));
            let from = unix_now().as_secs();
            agent.await_windows(7);
            let span = [from, unix_now().as_secs()];
            measured.push((
                counts.map(|it| session.shares(&details, it)).unwrap_or_default(),
                details,
                span,
            ));
        }
        let problems = server.get("agents", &[]).json()["agents"][0]["problems"].clone();
        agent.stop();
        session.process.finish().assert_success();

        let jobs: Vec<_> = measured
            .into_iter()
            .map(|(loads, details, span)| Job::ask(&server, loads, details, span))
            .collect();
        let diffs = jobs
            .windows(2)
            .filter(|it| it[0].details["name"] == it[1].details["name"])
            .flat_map(|runs| {
                let [base, query] =
                    [0, 1].map(|run| format!("{{job_id={}, role=''}}", runs[run].details["jid"]));
                ["operator", "vertex", "task"].map(|label| {
                    server
                        .get(
                            "diff",
                            &[
                                ("base_query", &base),
                                ("query", &query),
                                ("group_by", label),
                                ("normalize", "true"),
                            ],
                        )
                        .json()
                })
            });
        Self { diffs: diffs.collect(), jobs, tasks: server.label_values("task"), problems }
    }

    fn job(&self, name: &str) -> &Job {
        self.jobs.iter().find(|it| it.details["name"] == name).expect("it has run")
    }

    /// Fails unless the job's bottleneck is an operator whose name starts so, with this cause, and has no rival.
    #[track_caller]
    fn assert_named(&self, job: &str, operator: &str, cause: &str) -> &Value {
        let verdict = &self.job(job).verdict;
        let found = &verdict["bottleneck"];
        let is_named = found["operator"].as_str().is_some_and(|it| it.starts_with(operator));
        assert!(
            is_named && found["cause"] == cause && list(&verdict["rivals"]).is_empty(),
            "{verdict:#}"
        );
        found
    }

    pub fn a_hot_function_of_sql_is_named_with_what_its_operator_computes(&self) {
        let found = self.assert_named("hot-udf", "Calc[", "compute");
        assert_eq!(found["method"], "workload.Causes$Risk.eval");
        assert_eq!(found["description"], "Calc(select=[customer, risk(total, ?) AS EXPR$1])");
        let operators = self.job("hot-udf").operators.to_string();
        assert!(
            operators.contains("where=[(note <> ?")
                && !operators.contains("Ann")
                && !operators.contains("secret"),
            "{operators}"
        );
    }

    pub fn two_runs_of_one_statement_match_in_a_diff(&self) {
        let runs = self.jobs.iter().filter(|it| it.details["name"] == "hot-udf");
        let names: BTreeSet<_> =
            runs.map(|it| text(&it.verdict["bottleneck"]["operator"])).collect();
        assert_eq!((names.len(), self.diffs.len()), (2, 3), "{names:?}");
        for diff in &self.diffs {
            // What only one side has is missing from the other in a node, and so in all that it calls.
            let is_new = |node: &&Value| node["base_total"] == 0 && node["parent"] == 0;
            let unmatched: f64 =
                list(&diff["nodes"]).iter().filter(is_new).map(|it| number(&it["total"])).sum();
            assert!(unmatched < 0.05 * number(&diff["total"]), "{diff}");
            let generated = list(&diff["nodes"])
                .iter()
                .filter(|it| text(&it["name"]).starts_with("StreamExecCalc"));
            let generated =
                generated.max_by_key(|it| it["total"].as_u64()).expect("the statement has one");
            let [now, before] = ["total", "base_total"].map(|side| number(&generated[side]));
            assert_near("the generated code's time", before, now, now * 0.15);
        }
    }

    pub fn a_healthy_job_gets_no_verdict_from_its_start_on(&self) {
        let job = self.job("healthy");
        assert_eq!(job.verdict["verdict"], "none", "{:#}", job.verdict);
        for verdict in &job.early {
            assert_eq!(verdict["bottleneck"], Value::Null, "{verdict:#}");
        }
    }

    pub fn a_slow_sink_holds_up_the_vertices_before_it(&self) {
        let found = self.assert_named("slow-sink", "Store", "network");
        assert_eq!(found["method"], "workload.Generation$Sink.write");
        let held: Vec<_> = list(&found["holds_up"]).iter().map(|it| text(&it["vertex"])).collect();
        assert_eq!(held, ["Format", "Source: Numbers"]);
    }

    pub fn a_full_async_queue_is_the_lookups(&self) {
        let found = self.assert_named("async", "Lookup", "async");
        assert!(number(&found["causes"]["async"]) > 0.8, "{found:#}");
        assert_eq!(found["holds_up"][0]["vertex"], "Source: Numbers");
    }

    pub fn one_hot_key_is_skew(&self) {
        let found = self.assert_named("skew", "Score", "skew");
        let sleeps = self.job("skew").profile.under("workload.Causes$Score.map");
        sleeps
            .assert_share(0.9, "is of that subtask", |it| found["subtask"] == it.label("subtask"));
    }

    pub fn a_checkpoint_waits_for_rocksdbs_flush(&self) {
        let found = self.assert_named("checkpoint", "Remember", "checkpoint");
        assert!(text(&found["method"]).starts_with("org.rocksdb."), "{found:#}");
    }

    pub fn the_threads_of_state_and_checkpoints_are_their_vertexs(&self) {
        let profile = &self.job("checkpoint").profile;
        for (role, task) in [
            ("state", "rocksdb:high"),
            ("checkpoint", "AsyncOperations"),
            ("checkpoint", "Flink-RocksDBStateDataTransfer"),
        ] {
            let threads = profile.filter(|it| {
                it.label("task").starts_with(task) && it.label("vertex") == "Remember -> Report"
            });
            assert_eq!(threads.values("role"), [role], "{task} in {:?}", profile.values("task"));
        }
        let resting = profile
            .filter(|it| it.label("task").starts_with("rocksdb:low"))
            .with("state", "sleeping");
        assert!(resting.values("wait").contains(&"idle"), "{resting}");
    }

    pub fn a_late_barrier_is_a_wait_for_the_checkpoint_and_no_work(&self) {
        let job = self.job("late-barrier");
        let waits = job.profile.with("wait", "checkpoint").with("role", "");
        let late = waits.with("operator", "Dawdle").seconds();
        let aligning = waits.with("vertex", "Merge").with("activity", "alignment").seconds();
        assert_near("the sleep in checkpoints", late, 3.5, 1.0);
        assert_near("the alignment", aligning, late, late * 0.2);
        let merge = list(&job.verdict["vertices"])
            .iter()
            .find(|it| it["vertex"] == "Merge")
            .expect("it is there");
        assert!(number(&merge["idle"]) > 0.8, "{merge}");
    }

    pub fn reading_state_is_the_back_ends_time(&self) {
        assert_eq!(
            self.assert_named("state", "Recall", "state")["method"],
            "org.rocksdb.RocksDB.get"
        );
    }

    pub fn kryo_is_serialization(&self) {
        let found = self.assert_named("serialization", "Wrap", "serialization");
        assert!(text(&found["method"]).contains(".kryo."), "{found:#}");
    }

    pub fn a_full_heap_is_the_collectors_fault(&self) {
        let found = self.assert_named("gc", "Hoard", "gc");
        assert_eq!(
            [&found["method"], &found["allocator"]["method"]],
            ["workload.Causes$Hoard.map"; 2]
        );
        assert_eq!(found["allocator"]["operator"], "Hoard");
        let jvms = list(&self.job("gc").operators["shared"]);
        let mut costs: Vec<_> = jvms.iter().map(|it| number(&it["gc"]["total"])).collect();
        costs.sort_by(f64::total_cmp);
        assert!(
            costs.len() == 2 && costs[1] > 10.0 * costs[0],
            "each TaskManager has its own: {jvms:#?}"
        );
    }

    pub fn a_cpu_limit_throttles(&self) {
        assert_eq!(
            self.assert_named("compute", "Crunch", "throttled")["method"],
            "workload.Causes$Crunch.map"
        );
    }

    pub fn ids_and_edges_are_those_of_the_rest_api(&self) {
        for Job { details, operators, .. } in &self.jobs {
            let job = &operators["jobs"][0];
            assert_eq!([&job["job"], &job["job_id"]], [&details["name"], &details["jid"]]);
            let nodes = list(&details["plan"]["nodes"]).iter();
            let expected = nodes.flat_map(|node| {
                node["inputs"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|input| (text(&input["id"]), text(&node["id"])))
            });
            let found = list(&job["edges"]).iter().map(|it| (text(&it["from"]), text(&it["to"])));
            assert_eq!(found.collect::<BTreeSet<_>>(), expected.collect(), "{}", details["name"]);
        }
    }

    pub fn busy_idle_and_backpressure_agree_with_the_rest_api(&self) {
        let steady = self.jobs.iter().filter(|it| STEADY.contains(&text(&it.details["name"])));
        let vertices: Vec<_> = steady
            .flat_map(|job| list(&job.verdict["vertices"]).iter().map(move |it| (job, it)))
            .collect();
        assert!(vertices.len() >= 2);
        for (job, vertex) in vertices {
            for (name, flinks) in ["busy", "idle", "backpressure"]
                .into_iter()
                .zip(job.flinks_loads[text(&vertex["vertex_id"])])
            {
                let what = format!("{name} of {} in {}", vertex["vertex"], job.details["name"]);
                println!("{what}: {:.3}, and Flink has {flinks:.3}", number(&vertex[name]));
                assert_near(&what, number(&vertex[name]), flinks, 0.05);
            }
        }
    }

    pub fn no_task_holds_an_attempts_id_and_no_field_is_missing(&self) {
        let has_id = |task: &&String| {
            task.contains(")#")
                || task.split(|it: char| !it.is_ascii_hexdigit()).any(|it| it.len() >= 32)
        };
        assert_eq!(self.tasks.iter().find(has_id), None);
        assert_eq!(list(&self.problems), [Value::Null; 0]);
    }
}

impl Job {
    fn ask(server: &Server, flinks_loads: Loads, details: Value, span: [u64; 2]) -> Self {
        let query = format!("{{job_id={}}}", details["jid"]);
        let verdict = |[from, until]: [u64; 2]| {
            let parameters =
                [("query", &query), ("from", &from.to_string()), ("until", &until.to_string())];
            server.get("bottleneck", &parameters.map(|(name, value)| (name, value.as_str()))).json()
                ["jobs"][0]
                .clone()
        };
        let start = details["start-time"].as_u64().expect("a job has one") / 1000;
        let early = (start + 1..span[0]).map(|until| verdict([start, until])).collect();
        let [from, until] = span.map(|it| it.to_string());
        let parameters = [("query", query.as_str()), ("from", &from), ("until", &until)];
        let operators = server.get("operators", &parameters).json();
        let profile = server
            .profile(&[&parameters[..], &[("type", "full"), ("group_by", GROUP_BY)]].concat());
        let verdict = verdict(span);
        println!("{}: {}", details["name"], verdict["text"]);
        Self { details, flinks_loads, verdict, early, operators, profile }
    }
}
