//! Spark's tasks carry their stage, though a thread goes on to another every 10 ms.

use profiler_e2e::java::{self, Jvm};
use profiler_e2e::{Profile, Recording, Scratch, Stack};

use crate::shared_run;

macro_rules! spark_tests {
    ($module:ident, $jvm:expr, $version:literal) => {
        tests_of_one_run!(
            $module,
            crate::spark::Run,
            crate::spark::Run::on($jvm, $version),
            tasks_of_10_ms_carry_the_right_stage,
            tasks_carry_their_application_job_group_and_sql_execution,
            task_ids_are_in_no_label,
        );
    };
}

const WORKER: &str = "Executor task launch worker";

/// What the job says about one of its stages. Labels that are not set are empty.
struct Stage {
    operator: String,
    /// No other stage runs both of these.
    methods: [String; 2],
    job_group: String,
    sql_execution_id: String,
}

impl Stage {
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split(' ').map(|it| if it == "-" { "" } else { it }).collect();
        let ["stage", id, round, step, job_group, sql_execution_id] = words[..] else {
            return None;
        };
        Some(Self {
            operator: format!("stage {id}"),
            methods: [format!("workload.SparkJob.{round}"), format!("workload.Steps.{step}")],
            job_group: job_group.to_owned(),
            sql_execution_id: sql_execution_id.to_owned(),
        })
    }

    fn ran(&self, stack: &Stack) -> bool {
        stack.has_calls(&[&self.methods[0], &self.methods[1]])
    }
}

pub struct Run {
    everything: Profile,
    /// The CPU time in the stages' own functions.
    work: Profile,
    stages: Vec<Stage>,
    application_id: String,
}

impl Run {
    pub fn on(jvm: Jvm, version: &str) -> Self {
        let scratch = Scratch::new();
        let Recording { profile, workload } =
            shared_run::to_the_end(&scratch, &mut jvm.spark(&scratch, version, "SparkJob"), 997);
        let stages: Vec<_> = workload.stdout.lines().filter_map(Stage::parse).collect();
        assert_eq!(stages.len(), 61, "{}", workload.stdout);

        let work = profile.with("state", "running");
        let work = work.filter(|stack| stages.iter().any(|stage| stage.ran(stack)));
        let burned = workload.measured("burned");
        scratch.assert_cpu_time(
            "the time in the stages' functions",
            work.seconds(),
            burned,
            burned * 0.1,
        );
        assert!(work.seconds() * 997.0 >= 2000.0, "too few samples");
        let id = workload.stdout.lines().find_map(|line| line.strip_prefix("application "));
        Self {
            everything: profile,
            work,
            stages,
            application_id: id.expect("the job tells it").to_owned(),
        }
    }

    /// Whether a stack has the `label` that its stage should give it.
    fn is_right(&self, stack: &Stack, label: &str, expected: fn(&Stage) -> &str) -> bool {
        self.stages.iter().any(|stage| stage.ran(stack) && stack.label(label) == expected(stage))
    }

    pub fn tasks_of_10_ms_carry_the_right_stage(&self) {
        let is_right = |stack: &Stack| self.is_right(stack, "operator", |it| &it.operator);
        self.work.assert_share(0.95, "has the right stage", is_right);
        self.work.assert_share(0.99, "has the right stage or none", |it| {
            is_right(it) || it.label("operator").is_empty()
        });
        self.work.assert_share(0.98, "reaches Thread.run", java::reaches_thread_run);
    }

    pub fn tasks_carry_their_application_job_group_and_sql_execution(&self) {
        self.work.assert_share(0.95, "has the job", |it| {
            it.label("job") == "Nightly report" && it.label("job_id") == self.application_id
        });
        self.work.assert_share(0.95, "has the right job group", |stack| {
            self.is_right(stack, "job_group", |it| &it.job_group)
        });
        for part in [&self.work, &self.work.under("workload.Steps.inQuery")] {
            part.assert_share(0.95, "has the right SQL execution", |stack| {
                self.is_right(stack, "sql_execution_id", |it| &it.sql_execution_id)
            });
        }
    }

    pub fn task_ids_are_in_no_label(&self) {
        self.work.assert_share(0.95, "has the worker's name", |it| it.label("task") == WORKER);
        let workers = self.everything.filter(|it| it.label("task").starts_with("Executor task"));
        let names = workers.values("task");
        assert!(names.contains(&"Executor task idle worker"), "{names:?}");
        assert!(!names.iter().any(|name| name.contains(char::is_numeric)), "{names:?}");
        self.everything.assert_share(1.0, "has no task id", |stack| {
            stack.labels.values().all(|value| !value.contains("TID"))
        });
    }
}
