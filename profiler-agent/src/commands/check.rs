//! `check`: tries everything that profiling needs, with nothing in scope.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Args;
use profiler_common::control::pods;

use super::sampling::KernelFlags;
use crate::kernel::requirements::{Finding, Survey, Verdict};
use crate::kernel::{self, Loaded, ResumeHook, WatchCosts};

const OFF_CPU_TOPICS: [&str; 3] = ["off-CPU stacks", "CPU limits", "allocations"];

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    kernel: KernelFlags,
}

impl Check {
    pub fn execute(self) -> ExitCode {
        let is_fatal = |finding: &Finding| finding.verdict == Verdict::Fatal;
        let survey = Survey::take();
        let mut findings = survey.findings.clone();
        if !findings.iter().any(is_fatal) {
            let options = self.kernel.options(true, pods::ALL_BUT_LISTED);
            let matters =
                |it: &Finding| !options.on_cpu_only || !OFF_CPU_TOPICS.contains(&it.topic);
            match kernel::load(survey, &options) {
                Ok(mut loaded) => {
                    findings.extend(describe(&mut loaded).into_iter().filter(matters));
                }
                Err(error) => {
                    findings.push(Finding::new("programs", Verdict::Fatal, format!("{error:#}")));
                }
            }
        }
        for Finding { topic, verdict, text } in &findings {
            let verdict = match verdict {
                Verdict::Fine => "ok",
                Verdict::Limited => "limited",
                Verdict::Fatal => "FAILED",
            };
            // The exit status still tells, if the reader has gone.
            let _ = writeln!(io::stdout(), "{verdict:<8}{topic:<16}{text}");
        }
        if findings.iter().any(is_fatal) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

fn describe(loaded: &mut Loaded) -> [Finding; 5] {
    let either = |topic, is_fine, fine: &str, limited: &str| {
        if is_fine {
            Finding::new(topic, Verdict::Fine, fine)
        } else {
            Finding::new(topic, Verdict::Limited, limited)
        }
    };
    let hook = match &loaded.resume_hook {
        ResumeHook::Tracepoint => "the tracepoint sched_exit_tp".to_owned(),
        ResumeHook::Kprobe(symbol) => format!("a kprobe on the return from {symbol}"),
        ResumeHook::None => String::new(),
    };
    [
        Finding::new("programs", Verdict::Fine, "loaded and attached"),
        either(
            "off-CPU stacks",
            loaded.resume_hook != ResumeHook::None,
            &format!("taken as threads resume, at {hook}"),
            "taken at switch-out, as no resume hook is in use. Totals are exact, but rare long waits among \
             many short ones may read [unsampled]. A kernel with kprobes or sched_exit_tp has such a hook",
        ),
        either(
            "mappings",
            loaded.introspection.finds_mappings(),
            "looked up in the kernel",
            "this kernel's tree of mappings is unknown, so every stack is copied to the agent, which costs \
             more and cuts stacks at 32 KiB. A newer agent may know it",
        ),
        either(
            "CPU limits",
            loaded.sees_throttling,
            "throttling is told apart from queueing",
            "this kernel has no CPU limits that the agent knows, so all waits for a CPU read wait=cpu",
        ),
        match loaded.kernel.try_watchpoints() {
            Ok(WatchCosts { hit, switch }) => Finding::new(
                "allocations",
                Verdict::Fine,
                format!(
                    "found with watchpoints, which cost {hit:.1?} a hit and {switch:.1?} a switch"
                ),
            ),
            Err(error) => Finding::new(
                "allocations",
                Verdict::Limited,
                format!("totals are right but read [unsampled], as {error:#}"),
            ),
        },
    ]
}
