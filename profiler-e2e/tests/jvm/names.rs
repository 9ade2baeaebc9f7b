//! A thread's `task` is its whole name, and never another's, while the collector moves the names.

use profiler_e2e::java::Jvm;
use profiler_e2e::programs::{shell, wrap};
use profiler_e2e::{Agent, Collector, Process, Profile, Scratch, Window, wait_until};

macro_rules! name_tests {
    ($module:ident, $jvm:expr) => {
        name_tests!($module, $jvm, "");
    };
    ($module:ident, $jvm:expr, $wrapper:literal) => {
        tests_of_one_run!(
            $module,
            crate::names::Run,
            crate::names::Run::on($jvm, $wrapper),
            names_are_whole_in_any_script,
            a_name_is_cut_at_one_kibibyte,
            a_thread_that_renames_itself_has_the_name_of_the_moment,
            a_thread_that_another_renames_gets_its_new_name,
            pools_and_kafka_streams_lose_their_numbers,
        );
    };
}

pub struct Run {
    /// Time on the CPU, before one thread renames another.
    before: Profile,
    /// The same, from a window after that.
    after: Profile,
}

impl Run {
    /// `wrapper` is a command, given as words, that starts the JVM.
    pub fn on(jvm: Jvm, wrapper: &str) -> Self {
        let scratch = Scratch::new();
        let collector = Collector::start();
        let wrapper = shell(&format!(r#"exec {wrapper} "$@""#));
        let mut names = Process::ready(&mut wrap(wrapper, &jvm.plain(&scratch, "Names")));
        let agent = Agent::start(&scratch, collector.url(), &[&names], "--frequency 997");
        collector.next_windows(1);

        names.go();
        collector.next_windows(4);
        let before = Window::merge(&collector.windows());
        names.go();
        wait_until("the renaming", || names.stdout().contains("renamed\n"));
        let after = collector.next_windows(2).remove(1).profile;
        agent.stop();

        let said = names.finish().succeeded().stdout;
        let collections = said.lines().find_map(|it| it.strip_prefix("collections ")?.parse().ok());
        assert!(collections >= Some(3_u32), "the collector has hardly run:\n{said}");
        let decoys = Window::merge(&collector.windows());
        let decoys = decoys.filter(|it| it.label("task").contains("decoy"));
        assert!(decoys.stacks().is_empty(), "another string was taken for a name:\n{decoys}");
        Self { before: before.with("state", "running"), after: after.with("state", "running") }
    }

    pub fn names_are_whole_in_any_script(&self) {
        for (method, name) in [
            ("customers", "order-enrichment-worker for customers"),
            ("products", "order-enrichment-worker for products"),
            ("latin1", "Größenberechnung für Aufträge"),
            ("north", "Обработчик заказов: север"),
            ("south", "Обработчик заказов: юг 🚀"),
        ] {
            assert_named(&self.before, method, name);
        }
    }

    pub fn a_name_is_cut_at_one_kibibyte(&self) {
        let beginning = format!("endless {}", "x".repeat(1000));
        under(&self.before, "endless").assert_share(0.95, "has the name's beginning", |it| {
            it.label("task").starts_with(&beginning) && it.label("task").len() <= 1024
        });
    }

    pub fn a_thread_that_renames_itself_has_the_name_of_the_moment(&self) {
        assert_named(&self.before, "opening", "settlement-batch opening");
        assert_named(&self.before, "closing", "settlement-batch closing");
    }

    pub fn a_thread_that_another_renames_gets_its_new_name(&self) {
        assert_named(&self.before, "renamed", "renamed-by-another at first");
        assert_named(&self.after, "renamed", "renamed-by-another at last");
    }

    pub fn pools_and_kafka_streams_lose_their_numbers(&self) {
        for (method, task) in [("pooled", "pool-1-thread"), ("forked", "ForkJoinPool-1-worker")] {
            let pool = under(&self.before, method);
            pool.assert_share(0.95, &format!("has task={task}"), |it| it.label("task") == task);
        }
        under(&self.before, "streams").assert_share(0.95, "has its task and job", |it| {
            ["task", "job", "subtask"].map(|name| it.label(name))
                == ["billing-StreamThread", "billing", "1"]
        });
    }
}

#[track_caller]
fn under(profile: &Profile, method: &str) -> Profile {
    let found = profile.under(&format!("workload.Names.{method}"));
    assert!(found.seconds() > 0.0, "{method} is missing:\n{profile}");
    found
}

/// A name that could not be read leaves the kernel's beginning of it, which is not a wrong one.
#[track_caller]
fn assert_named(profile: &Profile, method: &str, name: &str) {
    let thread = under(profile, method);
    thread.assert_share(1.0, &format!("has no other name than {name:?}"), |it| {
        name.starts_with(it.label("task").trim_end_matches(char::REPLACEMENT_CHARACTER))
    });
    thread.assert_share(0.95, &format!("has all of {name:?}"), |it| it.label("task") == name);
}
