//! Hardware watchpoints on the counters and buffers of Java threads. They live in the CPU's debug registers, and write nothing into a process.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aya::maps::{HashMap, MapData};
use aya::programs::PerfEvent;
use aya::programs::perf_event::{
    BreakpointConfig, PerfBreakpointLength, PerfBreakpointType, PerfEventConfig, PerfEventLink,
    PerfEventScope, SamplePolicy, SoftwareEvent,
};
use bytemuck::Zeroable;
use perf_event_open_sys::{bindings, ioctls, perf_event_open};
use profiler_common::identity::ThreadId;
use profiler_common::rhythm::{HITS, Listener};
use rustc_hash::FxHashMap;

use super::{Kernel, Plain, load};
use crate::sync::lock;
use crate::time::{Moment, thread_cpu_time};

pub(super) const PROGRAM: &str = "on_allocation";

/// A write that takes less has raised no exception.
const FASTEST_HIT: Duration = Duration::from_nanos(150);

pub(super) struct Watchpoints {
    /// Each stays until it is dropped.
    pub links: FxHashMap<ThreadId, PerfEventLink>,
    pub watched: HashMap<MapData, Plain<ThreadId>, u8>,
    /// Those on the tops of buffers, and what each has heard.
    pub tops: FxHashMap<ThreadId, OwnedFd>,
    pub listeners: HashMap<MapData, Plain<ThreadId>, Plain<Listener>>,
    /// An event that never fires. For the first of any thread, and after the last, the kernel patches its scheduler and stops
    /// every CPU, which must not happen at each turn.
    pub anchor: Option<PerfEventLink>,
}

/// What a watchpoint costs its thread on this machine. A hypervisor can make both many times as much.
#[derive(Clone, Copy, Debug)]
pub struct WatchCosts {
    pub hit: Duration,
    /// To leave a CPU and get one again.
    pub switch: Duration,
}

fn median(measure: impl FnMut() -> Duration) -> Duration {
    let mut all: Vec<_> = std::iter::repeat_with(measure).take(31).collect();
    all.sort_unstable();
    all[all.len() / 2]
}

fn writes_to(address: u64) -> PerfEventConfig {
    PerfEventConfig::Breakpoint(BreakpointConfig::Data {
        r#type: PerfBreakpointType::Write,
        address,
        length: PerfBreakpointLength::Len8,
    })
}

/// A watchpoint that the kernel itself turns off after [`HITS`], so that a stalled agent cannot leave it on. aya has no such limit.
fn open_limited(program: &PerfEvent, tid: u32, address: u64) -> Result<OwnedFd> {
    let checked = |result: i32| {
        if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
    };
    let mut attributes = bindings::perf_event_attr {
        size: size_of::<bindings::perf_event_attr>().try_into()?,
        type_: bindings::PERF_TYPE_BREAKPOINT,
        bp_type: bindings::HW_BREAKPOINT_W,
        ..Default::default()
    };
    attributes.sample_period = 1;
    attributes.bp_addr = address;
    attributes.bp_len = bindings::HW_BREAKPOINT_LEN_8.into();
    attributes.set_disabled(1);
    let (tid, program) = (tid.try_into()?, program.fd()?.as_fd().as_raw_fd().try_into()?);
    // SAFETY: the attributes have the size that they state, the descriptor is new, and the requests take plain numbers.
    unsafe {
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        let event = checked(perf_event_open(&raw mut attributes, tid, -1, -1, flags))?;
        let event = OwnedFd::from_raw_fd(event);
        checked(ioctls::SET_BPF(event.as_raw_fd(), program))?;
        checked(ioctls::REFRESH(event.as_raw_fd(), HITS.try_into()?))?;
        Ok(event)
    }
}

impl Kernel {
    fn open(&self, config: PerfEventConfig, scope: PerfEventScope) -> Result<PerfEventLink> {
        let programs = &mut *lock(&self.programs);
        let program = load::program::<PerfEvent>(programs, PROGRAM)?;
        let link = program.attach(config, scope, SamplePolicy::Period(1), false)?;
        Ok(program.take_link(link)?)
    }

    /// Tries a watchpoint on the calling thread, for some milliseconds. The error says why there are none.
    pub fn try_watchpoints(&mut self) -> Result<WatchCosts> {
        // Before Linux 6.6 such a thread would raise the exception for ever, and the counter does not say yet how much is added.
        ensure!(cfg!(target_arch = "x86_64"), "on arm64 a watchpoint fires before the write");
        let counter = AtomicU64::new(0);
        let write = || {
            let start = Instant::now();
            std::hint::black_box(&counter).store(1, Ordering::SeqCst);
            start.elapsed()
        };
        let switch = || {
            let start = thread_cpu_time();
            std::thread::sleep(Duration::from_micros(20));
            thread_cpu_time().saturating_sub(start)
        };
        let plain = [median(write), median(switch)];
        let own = PerfEventScope::CallingProcess { cpu: None };
        let _link = self
            .open(writes_to(counter.as_ptr() as u64), own)
            .context("the machine has no watchpoints, or a debugger holds them all")?;
        let hit = median(write).saturating_sub(plain[0]);
        ensure!(hit >= FASTEST_HIT, "the machine's watchpoints do not fire");
        let switch = median(switch).saturating_sub(plain[1]);
        self.watchpoints.anchor =
            Some(self.open(PerfEventConfig::Software(SoftwareEvent::Dummy), own)?);
        Ok(WatchCosts { hit, switch })
    }

    pub fn watch(&mut self, thread: ThreadId, tid: u32, address: u64) -> Result<()> {
        let link =
            self.open(writes_to(address), PerfEventScope::OneProcess { pid: tid, cpu: None })?;
        self.watchpoints.watched.insert(Plain(thread), 1, 0)?;
        self.watchpoints.links.insert(thread, link);
        Ok(())
    }

    /// Follows the thread's next objects. `top` is the address of its buffer's.
    pub fn listen(&mut self, thread: ThreadId, tid: u32, top: u64, now: Moment) -> Result<()> {
        let mut listener = Listener::zeroed();
        listener.began = now.0;
        self.watchpoints.listeners.insert(Plain(thread), Plain(listener), 0)?;
        let event = open_limited(load::program(&mut lock(&self.programs), PROGRAM)?, tid, top)?;
        self.watchpoints.tops.insert(thread, event);
        Ok(())
    }

    pub fn is_listening(&self, thread: ThreadId) -> bool {
        let Watchpoints { tops, listeners, .. } = &self.watchpoints;
        tops.contains_key(&thread)
            && listeners.get(&Plain(thread), 0).is_ok_and(|it| !it.0.is_over())
    }

    pub fn stop_listening(&mut self, thread: ThreadId) {
        self.watchpoints.tops.remove(&thread);
        // It is there unless the map has refused it.
        let _ = self.watchpoints.listeners.remove(&Plain(thread));
    }

    pub fn unwatch(&mut self, thread: ThreadId) {
        if self.watchpoints.links.remove(&thread).is_some() {
            // It is there if the link was.
            let _ = self.watchpoints.watched.remove(&Plain(thread));
        }
    }
}
