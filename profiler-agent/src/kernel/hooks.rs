//! The hooks that run at every switch, wake-up or new page.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::{BtfTracePoint, KProbe};

use super::{Kernel, load};
use crate::sync::lock;

/// The hook that runs as a thread resumes.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum ResumeHook {
    Tracepoint,
    Kprobe(String),
    None,
}

pub(super) struct BusyHooks {
    tracepoints: Vec<&'static str>,
    resume: ResumeHook,
    /// Each is attached until it is dropped.
    links: Vec<Box<dyn Send>>,
}

impl BusyHooks {
    pub fn new(mut tracepoints: Vec<&'static str>, resume: ResumeHook) -> Self {
        tracepoints.extend((resume == ResumeHook::Tracepoint).then_some("resume_tracepoint"));
        Self { tracepoints, resume, links: Vec::new() }
    }

    pub fn attach(&mut self, programs: &mut Ebpf) -> Result<()> {
        for name in &self.tracepoints {
            let hook = load::program::<BtfTracePoint>(programs, name)?;
            let link = hook.attach().with_context(|| format!("cannot attach to {name}"))?;
            self.links.push(Box::new(hook.take_link(link)?));
        }
        if let ResumeHook::Kprobe(symbol) = &self.resume {
            let hook = load::program::<KProbe>(programs, "resume_kprobe")?;
            let link =
                hook.attach(symbol, 0).with_context(|| format!("cannot attach to {symbol}"))?;
            self.links.push(Box::new(hook.take_link(link)?));
        }
        Ok(())
    }
}

impl Kernel {
    /// Does without these hooks, the timers and the watchpoints for a while, which leaves the clocks wrong.
    pub fn rest<T>(&mut self, meanwhile: impl FnOnce() -> T) -> Result<T> {
        // SAFETY: these requests have no arguments. They act on the events that this thread has opened.
        let switch_events = |request| unsafe { libc::prctl(request, 0, 0, 0, 0) };
        switch_events(libc::PR_TASK_PERF_EVENTS_DISABLE);
        self.hooks.links.clear();
        // One that has reached its limit would come back without any.
        self.watchpoints.tops.clear();
        let result = meanwhile();
        self.hooks.attach(&mut lock(&self.programs))?;
        switch_events(libc::PR_TASK_PERF_EVENTS_ENABLE);
        Ok(result)
    }
}
