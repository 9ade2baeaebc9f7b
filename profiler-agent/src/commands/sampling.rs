//! The flags that say how to sample, which `run`, `record` and `check` share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::{Args, value_parser};
use profiler_common::control::pods;
use profiler_common::record::MAX_FRAMES;
use profiler_model::{Labels, labels};
use profiler_service::client::url;
use profiler_service::flags::parse_size;
use reqwest::Url;

use crate::collect::{CollectorOptions, Watched};
use crate::describe::Rules;
use crate::inspect::{Debuginfod, InspectOptions, SymbolOptions};
use crate::kernel::{KernelOptions, OffCpuStacks, online_cpus};
use crate::pipeline::PipelineOptions;
use crate::steer::{Board, Scope};

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct KernelFlags {
    /// On-CPU samples a second on each CPU, up to 10,000. Its period is also the lowest off-CPU threshold.
    #[arg(long, env = "PROFILER_FREQUENCY", default_value_t = 49, value_name = "HZ", value_parser = value_parser!(u32).range(1..=10_000))]
    frequency: u32,
    /// When the stack of a wait is taken.
    #[arg(long, env = "PROFILER_OFF_CPU_STACKS", default_value = "auto", value_name = "WHEN")]
    off_cpu_stacks: OffCpuStacks,
    /// Take no off-CPU time at all, and nothing of memory. Context switches then cost nothing more.
    #[arg(long, env = "PROFILER_ON_CPU_ONLY", conflicts_with = "off_cpu_stacks", value_parser = BoolishValueParser::new())]
    on_cpu_only: bool,
    /// The most user frames in a stack, up to 1,024. A deeper one keeps its innermost.
    #[arg(long, env = "PROFILER_MAX_FRAMES", default_value_t = 1024, value_name = "N", value_parser = parse_max_frames)]
    max_frames: u16,
    /// The size of the ring buffer from the kernel, from 64KiB to 1GiB, rounded up to a power of two. Default: 256KiB for each CPU, and at least 8MiB.
    #[arg(long, env = "PROFILER_RING_SIZE", value_name = "SIZE", value_parser = parse_ring_size)]
    ring_size: Option<u32>,
    /// The most kernel memory for unwind rules, which is taken 512KiB at a time.
    #[arg(long, env = "PROFILER_RULE_MEMORY", default_value = "128MiB", value_name = "SIZE", value_parser = parse_size::<u64>)]
    rule_memory: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingFlags {
    #[command(flatten)]
    kernel: KernelFlags,
    /// Off-CPU stacks a second for each CPU. Totals stay exact when the budget is reached. Default: --frequency, from 50 to 200.
    #[arg(long, env = "PROFILER_OFF_CPU_BUDGET", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    off_cpu_budget: Option<u32>,
    /// The most distinct tasks of a process in a window. The rest are summed as [other].
    #[arg(long, env = "PROFILER_MAX_TASKS", default_value_t = 2000, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[allow(clippy::doc_markdown, rustdoc::broken_intra_doc_links, reason = "it is help text")]
    max_tasks: u32,
    /// A TOML file of rules that turn the names of threads into labels.
    #[arg(long, env = "PROFILER_RULES", value_name = "FILE")]
    rules: Option<PathBuf>,
    /// A folder of separate debug files, searched in the process's root and in the agent's. Repeatable.
    #[arg(
        long,
        env = "PROFILER_DEBUG_DIR",
        default_value = "/usr/lib/debug",
        value_name = "DIR",
        value_delimiter = ','
    )]
    debug_dir: Vec<PathBuf>,
    /// A debuginfod server to ask for the debug files of stripped binaries. None is asked by default.
    #[arg(long, env = "PROFILER_DEBUGINFOD", hide_env_values = true, value_name = "URL", value_parser = url::Parser)]
    debuginfod: Option<Url>,
    /// The most debug information held at once. A file with more gets names, but no inlined frames.
    #[arg(long, env = "PROFILER_DEBUG_MEMORY", default_value = "128MiB", value_name = "SIZE", value_parser = parse_size::<u64>)]
    debug_memory: u64,
    /// The most memory for copies of binaries on volumes, which the agent does not keep open.
    #[arg(long, env = "PROFILER_VOLUME_MEMORY", default_value = "256MiB", value_name = "SIZE", value_parser = parse_size::<u64>)]
    volume_memory: u64,
    /// Keep the kernel's events in this file, for `replay`.
    #[arg(long, hide = true, value_name = "FILE")]
    record_events: Option<PathBuf>,
    /// For benchmarks: profile and rest in turns of about this length, and print their times.
    #[arg(long, hide = true, value_name = "DURATION", value_parser = profiler_model::parse_duration)]
    take_turns: Option<Duration>,
}

impl KernelFlags {
    pub fn options(&self, watch_cgroups: bool, pods: u32) -> KernelOptions {
        KernelOptions {
            period: Duration::from_secs(1) / self.frequency,
            max_frames: self.max_frames,
            ring_bytes: self
                .ring_size
                .unwrap_or_else(|| default_ring_size(online_cpus().map_or(1, |it| it.len()))),
            rule_bytes: self.rule_memory,
            off_cpu_stacks: self.off_cpu_stacks,
            on_cpu_only: self.on_cpu_only,
            sees_faults: !self.on_cpu_only,
            sees_allocations: !self.on_cpu_only,
            watch_cgroups,
            pods,
        }
    }
}

impl SamplingFlags {
    /// `node` defaults to the host's name.
    pub fn options(
        &self,
        scope: Scope,
        window: Duration,
        node: Option<&str>,
        mut fixed: Labels,
    ) -> Result<PipelineOptions> {
        let system = rustix::system::uname();
        fixed.set(
            labels::NODE,
            labels::shorten_value(node.unwrap_or(&system.nodename().to_string_lossy())),
        );
        fixed.set(labels::SOURCE, "agent");
        let debuginfod = self.debuginfod.clone().map(Debuginfod::new).transpose()?;
        let collector = CollectorOptions {
            kernel: self.kernel.options(scope.has_cgroups(), pods::IGNORED),
            scope,
            pods: None,
            window,
            off_cpu_budget: self.off_cpu_budget.unwrap_or(self.kernel.frequency.clamp(50, 200)),
            cpu_budget: 1.0,
            watched: Watched::All,
            inspect: InspectOptions {
                debug_dirs: self.debug_dir.clone(),
                volume_bytes: self.volume_memory,
                watchdog: Arc::default(),
            },
            board: Board::default(),
            calendar: Arc::default(),
            events: self.record_events.clone(),
            turns: self.take_turns,
        };
        Ok(PipelineOptions {
            collector,
            symbols: SymbolOptions { debug_bytes: self.debug_memory, debuginfod },
            labels: fixed,
            rules: Rules::load(self.rules.as_deref())?,
            max_tasks: self.max_tasks as usize,
            pods: None,
        })
    }
}

/// The ring holds about a second of each CPU's samples at the default rates.
fn default_ring_size(cpus: usize) -> u32 {
    u32::try_from(cpus << 18).unwrap_or(u32::MAX).clamp(8 << 20, 256 << 20).next_power_of_two()
}

fn parse_ring_size(text: &str) -> Result<u32, String> {
    let bytes = u32::try_from(parse_size::<u64>(text)?)
        .ok()
        .filter(|bytes| (1 << 16..=1 << 30).contains(bytes));
    bytes.map(u32::next_power_of_two).ok_or_else(|| "expected a size from 64KiB to 1GiB".to_owned())
}

fn parse_max_frames(text: &str) -> Result<u16, String> {
    let frames =
        text.parse().ok().filter(|&frames| (1..=MAX_FRAMES).contains(&usize::from(frames)));
    frames.ok_or_else(|| format!("expected a number from 1 to {MAX_FRAMES}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_grows_with_the_cpus() {
        assert_eq!(
            [2, 32, 48, 128, 8192].map(|cpus| default_ring_size(cpus) >> 20),
            [8, 8, 16, 32, 256]
        );
    }
}
