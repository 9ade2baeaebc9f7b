//! What captures need of the kernel programs: a second timer, and a focus for each of their threads.

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::programs::PerfEvent;
use aya::programs::perf_event::{
    PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy, SoftwareEvent,
};
use profiler_common::control::Focus;
use profiler_common::identity::ThreadId;

use super::{Kernel, Plain, load};

/// A sampling timer on each CPU, until it is dropped.
pub(super) struct Timer {
    _links: Vec<PerfEventLink>,
}

impl Timer {
    pub fn start(programs: &mut Ebpf, period: u64) -> Result<Self> {
        let on_cpu = load::program::<PerfEvent>(programs, "on_cpu")?;
        let cpus = aya::util::online_cpus()
            .map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))?;
        let attach = |cpu| {
            let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
            let link = on_cpu
                .attach(
                    clock,
                    PerfEventScope::AllProcessesOneCpu { cpu },
                    SamplePolicy::Period(period),
                    false,
                )
                .with_context(|| format!("cannot start the sampling timer of CPU {cpu}"))?;
            Ok(on_cpu.take_link(link)?)
        };
        Ok(Self { _links: cpus.into_iter().map(attach).collect::<Result<_>>()? })
    }
}

impl Kernel {
    /// Starts, changes or stops the captures' timer. Its period must be shorter than the regular one.
    pub fn set_fine_timer(&mut self, period: Option<u64>) -> Result<()> {
        self.fine_timer = None;
        let programs = &mut *self.programs.borrow_mut();
        self.fine_timer = period.map(|period| Timer::start(programs, period)).transpose()?;
        Ok(())
    }

    /// It takes effect with the next listing. Says whether there was room.
    pub fn set_focus(&mut self, thread: ThreadId, focus: Option<Focus>) -> bool {
        if let Some(focus) = focus {
            return self.focus.insert(Plain(thread), Plain(focus), 0).is_ok();
        }
        // It is absent if setting it failed.
        let _ = self.focus.remove(&Plain(thread));
        true
    }
}
