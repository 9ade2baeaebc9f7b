//! Starts and stops each profiler, always with a scope.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::Result;
use clap::ValueEnum;
use profiler_bench::{perf, stacks};
use profiler_e2e::{Agent, Collector, Outcome, Process, Profile, Scratch, Window};
use rustix::process::Signal;

use crate::meter::{Meter, with_children_seconds};
use crate::timers::with_tracefs;
use crate::workload::{Kind, Workload};

/// The agent's default.
const HERTZ: u32 = 49;

pub struct Programs {
    pub agent: PathBuf,
    pub probee: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Profiler {
    Agent,
    AgentOnCpu,
    ProfileBee,
    Perf,
    Offcputime,
}

impl Profiler {
    /// profile-bee and `offcputime` follow no children, and the native profilers name no Java frames.
    pub fn all_for(kind: Kind) -> Vec<Self> {
        let others: &[Self] = match kind {
            Kind::C => &[Self::AgentOnCpu, Self::ProfileBee, Self::Perf],
            Kind::Postgres => &[Self::AgentOnCpu, Self::ProfileBee, Self::Perf, Self::Offcputime],
            Kind::Flink => &[],
            Kind::Compilers => &[Self::AgentOnCpu, Self::Perf],
            Kind::Pipes | Kind::Threads => &[Self::Offcputime],
        };
        [&[Self::Agent], others].concat()
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Agent => "ours",
            Self::AgentOnCpu => "ours, on-CPU only",
            Self::ProfileBee => "profile-bee",
            Self::Perf => "perf",
            Self::Offcputime => "offcputime",
        })
    }
}

/// A profiler at work.
pub enum Running {
    Agent(Agent, Collector),
    Peer(Profiler, Process, PathBuf),
}

/// What a profiler left.
pub struct Ended {
    /// On-CPU stacks, unless it takes only others.
    pub profile: Profile,
    /// CPU time from its start to its end, without what `report_seconds` has.
    pub cpu_seconds: f64,
    /// The part of a separate report step that grows with the recording.
    pub report_seconds: f64,
}

impl Running {
    pub fn start(
        scratch: &Scratch,
        programs: &Programs,
        profiler: Profiler,
        workload: &Workload,
    ) -> Self {
        let (pid, output) = (workload.pid, scratch.path("output.folded"));
        _ = fs::remove_file(&output);
        let peer = |program: PathBuf, flags: String| {
            let mut command = with_tracefs();
            command.arg(program).args(flags.split(' ')).current_dir(scratch.root());
            Self::Peer(profiler, Process::start(&mut command), output.clone())
        };
        match profiler {
            Profiler::Agent | Profiler::AgentOnCpu => {
                let (agent, collector) =
                    start_agent(scratch, programs, profiler, &format!("--pid {pid}"));
                Self::Agent(agent, collector)
            }
            Profiler::ProfileBee => peer(
                programs.probee.clone(),
                format!("-p {pid} -t 600000 -f {HERTZ} --dwarf true -o output.folded"),
            ),
            Profiler::Perf => peer(
                "perf".into(),
                format!("{} -o output.folded", perf::record_arguments(&[pid], HERTZ)),
            ),
            Profiler::Offcputime => peer("/usr/sbin/offcputime".into(), format!("-p {pid}")),
        }
    }

    pub fn meter(&self) -> Meter {
        let (Self::Agent(Agent { process, .. }, _) | Self::Peer(_, process, _)) = self;
        Meter(process.pid())
    }

    pub fn stop(self) -> Result<Ended> {
        let (mut report_seconds, mut calibration) = (0.0, 0.0);
        let (profile, cpu_seconds) = with_children_seconds(|| match self {
            Self::Agent(agent, collector) => {
                agent.stop();
                anyhow::Ok(Window::merge(&collector.windows()).with("state", "running"))
            }
            Self::Peer(profiler, mut process, output) => {
                process.signal(Signal::INT);
                let printed = process.finish().stdout;
                Ok(match profiler {
                    Profiler::Offcputime => stacks::of_offcputime(&printed),
                    Profiler::Perf => {
                        let (text, once) = perf_script(&output, &[]);
                        (report_seconds, calibration) = with_children_seconds(|| {
                            growing_part_of_report(&output).clamp(0.0, once)
                        });
                        stacks::of_perf(&text)
                    }
                    _ => Profile::from_folded(&fs::read_to_string(output)?, &[]),
                })
            }
        });
        Ok(Ended {
            profile: profile?,
            cpu_seconds: cpu_seconds - report_seconds - calibration,
            report_seconds,
        })
    }
}

/// `flags` must hold `--pid`.
pub fn start_agent(
    scratch: &Scratch,
    programs: &Programs,
    agent: Profiler,
    flags: &str,
) -> (Agent, Collector) {
    let (collector, mut command) = (Collector::start(), Command::new(&programs.agent));
    let flags =
        format!("run --server {} --listen 127.0.0.1:0 --cpu-budget 100% {flags}", collector.url());
    command.args(flags.split(' ')).arg("--state-dir").arg(scratch.path("state"));
    command.args((agent == Profiler::AgentOnCpu).then_some("--on-cpu-only"));
    (Agent::launch(&mut command), collector)
}

fn perf_script(recording: &Path, flags: &[&str]) -> (String, f64) {
    with_children_seconds(|| Outcome::of(perf::script(recording).args(flags)).succeeded().stdout)
}

/// Twice what the second half of a recording adds. That is little beside the start-up, so each is the least of several runs.
fn growing_part_of_report(recording: &Path) -> f64 {
    let least = |flags: &[&str]| {
        (0..4).map(|_| perf_script(recording, flags).1).fold(f64::INFINITY, f64::min)
    };
    2.0 * (least(&[]) - least(&["--time", "0%-50%"]))
}
