//! `--rules` turns any program's thread names into labels.

use std::fs;

use profiler_e2e::java::Jvm;
use profiler_e2e::programs::{agent, workload};
use profiler_e2e::{Agent, Collector, Outcome, Process, Record, Scratch, Window};

/// Writes the file, and returns the flag that names it.
fn rules(scratch: &Scratch, text: &str) -> String {
    let file = scratch.path("rules.toml");
    fs::write(&file, text).unwrap_or_else(|error| panic!("cannot write the rules: {error}"));
    format!("--rules {}", file.display())
}

#[test]
fn named_groups_become_labels_and_the_file_comes_before_the_built_in_rules() {
    let scratch = Scratch::new();
    let text = r#"
        [[rule]]
        pattern = '(?<job>\w+)/(?<operator>[\w-]+) shard (?<subtask>\d+)'
        task = "${operator} shard"

        [[rule]]
        pattern = 'pool-1-thread-(?<subtask>\d+)'
        task = "uploads"

        [[rule]]
        pattern = 'worker for (?<operator>\w+)'
    "#;
    let collector = Collector::start();
    let mut names = Process::ready(&mut Jvm::jdk(17).plain(&scratch, "Names"));
    let flags = format!("--frequency 997 {}", rules(&scratch, text));
    let agent = Agent::start(&scratch, collector.url(), &[&names], &flags);
    names.go();
    let profile = Window::merge(&collector.next_windows(3)[1..]);
    agent.stop();

    let labels = |method: &str| {
        let thread = profile.under(&format!("workload.Names.{method}"));
        ["task", "job", "operator", "subtask"].map(|name| thread.values(name).join(","))
    };
    assert_eq!(labels("shard"), ["parse-documents shard", "ingest", "parse-documents", "7"]);
    assert_eq!(labels("pooled"), ["uploads", "", "", "1,2,3"]);
    assert_eq!(labels("forked"), ["ForkJoinPool-1-worker", "", "", ""]);
    // A pattern has to match the whole name.
    assert_eq!(labels("products"), ["order-enrichment-worker for products", "", "", ""]);
}

#[test]
fn rules_apply_to_native_threads_in_a_recording() {
    let scratch = Scratch::new();
    let flags = rules(&scratch, "[[rule]]\npattern = '(?<job>burn)-(?<operator>.+)'\n");
    let recording = Record::new(&scratch, &flags).command(&workload("burn-red 500"));

    let leaf = recording.profile.under("red_leaf");
    let labels = ["task", "job", "operator"].map(|name| leaf.values(name).join(","));
    assert_eq!(labels, ["burn-red", "burn", "red"], "{}", recording.profile);
}

#[test]
fn a_bad_rule_is_refused_with_its_line() {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let waiting = Process::ready(&mut workload("burn 0"));
    for (rule, line) in [
        ("pattern = '(?<job>unclosed'", "line 5"),
        ("pattern = unquoted", "line 5"),
        ("pattern = 'x'\ntask = '${no_such_group}'", "line 6"),
        ("pattern = 'x'\ntusk = 'misspelt'", "line 6"),
    ] {
        let flag =
            rules(&scratch, &format!("[[rule]]\npattern = '(?<job>fine)'\n\n[[rule]]\n{rule}\n"));
        let mut record = agent(&format!("record {flag} -o out.svg -- touch started"));
        Outcome::of(record.current_dir(scratch.root())).assert_refusal(&["rules.toml", line]);
        assert!(!scratch.path("started").exists(), "the command ran with {rule}");
        Outcome::of(&mut Agent::command(&scratch, collector.url(), &[&waiting], &flag))
            .assert_refusal(&["rules.toml", line]);
    }
}
