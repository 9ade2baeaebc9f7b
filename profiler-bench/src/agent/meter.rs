//! Reads what a running process costs: its CPU time, its kernel programs' time, and its memory.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};
use aya::programs::ProgramType;

/// The agent runs those whose names start so in its own threads, whose CPU time has them already.
const RUN_BY_THE_AGENT: [&str; 3] = ["list_threads", "change_scope", "inspect"];
/// The one program of a perf event that no timer runs.
const OF_WATCHPOINTS: &str = "on_allocation";

pub struct Meter(pub u32);

impl Meter {
    /// Of all of its threads, in user space and in system calls.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the variable that it is given.
        let failed = unsafe {
            libc::clock_getcpuclockid(self.0.try_into()?, &raw mut clock) != 0
                || libc::clock_gettime(clock, &raw mut time) != 0
        };
        ensure!(!failed, "process {} has ended", self.0);
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    }

    /// Without those of timers. It advances only while the kernel keeps statistics.
    pub fn kernel_seconds(&self) -> Result<f64> {
        let own = self.objects("prog_id")?;
        let programs = aya::programs::loaded_programs().flatten().filter(|program| {
            let name = program.name_as_str().unwrap_or_default();
            let is_of_event = program.program_type() == ProgramType::PerfEvent.into();
            own.contains_key(&program.id().into())
                && !RUN_BY_THE_AGENT.iter().any(|it| name.starts_with(it))
                && (!is_of_event || name == OF_WATCHPOINTS)
        });
        Ok(programs.map(|program| program.run_time().as_secs_f64()).sum())
    }

    /// What is resident, and its maps. A map that is also mapped counts once.
    pub fn megabytes(&self) -> Result<f64> {
        let (mut kibibytes, mut is_map) = (0, false);
        for line in fs::read_to_string(format!("/proc/{}/smaps", self.0))?.lines() {
            if line.split(' ').next().is_some_and(|first| !first.ends_with(':')) {
                is_map = line.ends_with("anon_inode:bpf-map");
            } else if !is_map {
                kibibytes += field(line, "Rss").unwrap_or(0);
            }
        }
        Ok((kibibytes * 1024) as f64 / 1e6 + self.map_megabytes()?)
    }

    pub fn map_megabytes(&self) -> Result<f64> {
        let maps = self.objects("map_id")?;
        Ok(maps.values().filter_map(|it| field(it, "memlock")).sum::<u64>() as f64 / 1e6)
    }

    /// The most that has been resident.
    pub fn peak_megabytes(&self) -> Result<f64> {
        self.status_megabytes("VmHWM")
    }

    /// What is resident and belongs to no file.
    pub fn heap_megabytes(&self) -> Result<f64> {
        self.status_megabytes("RssAnon")
    }

    fn status_megabytes(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        Ok(field(&status, name).unwrap_or(0) as f64 * 1024.0 / 1e6)
    }

    /// Whether it has attached a kernel program, or opened a timer.
    pub fn has_hook(&self) -> Result<bool> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.0))?.flatten();
        let mut targets = descriptors.filter_map(|it| fs::read_link(it.path()).ok());
        Ok(targets.any(|it| {
            ["anon_inode:bpf_link", "anon_inode:[perf_event]"].iter().any(|hook| it == **hook)
        }))
    }

    /// Its descriptors, and the files that it has mapped.
    pub fn open_files(&self) -> Result<usize> {
        let count =
            |folder| anyhow::Ok(fs::read_dir(format!("/proc/{}/{folder}", self.0))?.count());
        Ok(count("fd")? + count("map_files")?)
    }

    /// What the kernel says of each descriptor that has this id.
    fn objects(&self, id: &str) -> Result<BTreeMap<u64, String>> {
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.0))?.flatten();
        let texts = entries.filter_map(|entry| fs::read_to_string(entry.path()).ok());
        Ok(texts.filter_map(|text| Some((field(&text, id)?, text))).collect())
    }
}

/// The result of `work`, and the CPU time of the child processes that it waited for.
pub fn with_children_seconds<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let used = || {
        // SAFETY: zeros are a valid `rusage`, and the call writes only to it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
            usage
        };
        [usage.ru_utime, usage.ru_stime]
            .map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6)
            .iter()
            .sum::<f64>()
    };
    let before = used();
    (work(), used() - before)
}

fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_touched_is_counted() {
        let meter = Meter(std::process::id());
        let before = meter.megabytes().unwrap();
        let held = std::hint::black_box(vec![1_u8; 50_000_000]);
        let gained = meter.megabytes().unwrap() - before;
        assert!((49.0..60.0).contains(&gained), "{gained} for {}", held.len());
    }
}
