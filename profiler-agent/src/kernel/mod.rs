//! The agent's side of the kernel programs: loading them, steering them and reading what they send.

mod btf;
mod clock;
mod hooks;
mod introspection;
pub mod kallsyms;
mod load;
mod pages;
mod pods;
pub mod records;
pub mod requirements;
mod runtime_maps;
mod timers;
mod watchpoints;

use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};
use aya::programs::Iter;
use aya_log::EbpfLogger;
use profiler_common::control::{Control, Loss, MAX_WANTED, Settings, ThreadPolicy};
use profiler_common::identity::ThreadId;
use profiler_common::place::PodKey;

pub use self::clock::KernelClock;
use self::hooks::BusyHooks;
pub use self::hooks::ResumeHook;
pub use self::introspection::Introspection;
pub use self::load::{CALLS, KernelOptions, Loaded, OffCpuStacks, load};
pub use self::pages::{PageStore, StoredTable};
use self::records::Listed;
pub use self::runtime_maps::RuntimeMaps;
use self::timers::Timers;
pub use self::timers::online_cpus;
pub use self::watchpoints::WatchCosts;
use self::watchpoints::Watchpoints;
use crate::sync::lock;
use crate::time::Moment;

/// Lets aya's maps hold a type of the shared crates.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: `bytemuck::Pod` promises more than `aya::Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The attached programs. Nothing is pinned, so they are detached when the agent ends, however it does.
pub struct Kernel {
    programs: Arc<Mutex<Ebpf>>,
    ring: RingBuf<MapData>,
    log: EbpfLogger<load::KernelLog>,
    control_map: Array<MapData, Plain<Control>>,
    control: Control,
    wanted: HashMap<MapData, u32, u32>,
    pods: HashMap<MapData, Plain<PodKey>, u8>,
    barred: HashMap<MapData, Plain<PodKey>, u64>,
    thresholds: HashMap<MapData, u32, u64>,
    policies: HashMap<MapData, Plain<ThreadId>, Plain<ThreadPolicy>>,
    hooks: BusyHooks,
    timers: Timers,
    watchpoints: Watchpoints,
    losses: PerCpuArray<MapData, u64>,
    pub settings: Settings,
    pub clock: KernelClock,
}

impl Kernel {
    pub fn steer(&mut self, change: impl FnOnce(&mut Control)) -> Result<()> {
        change(&mut self.control);
        self.control_map.set(0, Plain(self.control), 0).context("cannot steer the kernel programs")
    }

    /// Says whether every new program is to wake the agent.
    pub fn set_dozing(&mut self, is_dozing: bool) -> Result<()> {
        if self.control.is_dozing == u64::from(is_dozing) {
            return Ok(());
        }
        self.steer(|control| control.is_dozing = is_dozing.into())
    }

    /// Becomes readable when a record is urgent.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// The bytes of a [`Record`](records::Record).
    pub fn next_record(&mut self) -> Option<impl Deref<Target = [u8]>> {
        self.ring.next()
    }

    /// Reads every thread's clock, for [`records::parse_listing`]. Waits that began at `detail_from` or later come with
    /// their registers.
    pub fn read_threads(&mut self, detail_from: Moment) -> Result<Vec<u8>> {
        self.steer(|control| control.detail_from = detail_from.0)?;
        self.iterate("list_threads")
    }

    /// The same without any registers. It also gives each thread its policy.
    pub fn list_threads(&mut self) -> Result<Vec<Listed>> {
        Ok(records::parse_listing(&self.read_threads(Moment::NEVER)?))
    }

    /// It takes effect with the next listing. Says whether there was room.
    pub fn set_policy(&mut self, thread: ThreadId, policy: Option<ThreadPolicy>) -> bool {
        if let Some(policy) = policy {
            return self.policies.insert(Plain(thread), Plain(policy), 0).is_ok();
        }
        // It is absent if setting it failed.
        let _ = self.policies.remove(&Plain(thread));
        true
    }

    /// Applies a [`wanted`](profiler_common::control::wanted) action to each PID.
    pub fn change_scope(&mut self, actions: &[(u32, u32)]) -> Result<()> {
        for part in actions.chunks(MAX_WANTED as usize) {
            for (pid, action) in part {
                self.wanted.insert(pid, action, 0)?;
            }
            self.settle_scope()?;
            for (pid, _) in part {
                // A PID that was named twice is gone already.
                let _ = self.wanted.remove(pid);
            }
        }
        Ok(())
    }

    /// A task that a pass has not reached yet can fork behind it, so this repeats until nothing changes.
    pub fn settle_scope(&mut self) -> Result<()> {
        const MAX_PASSES: usize = 16;
        for _ in 0..MAX_PASSES {
            if self.iterate("change_scope")?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Raises or resets a process's off-CPU threshold. Fails if too many are raised already.
    pub fn set_threshold(&mut self, pid: u32, threshold: Option<u64>) -> bool {
        // It fails only if the agent is ending.
        let _ = self.steer(|it| it.latest_threshold = [pid.into(), threshold.unwrap_or(0)]);
        if let Some(threshold) = threshold {
            return self.thresholds.insert(pid, threshold, 0).is_ok();
        }
        // It is absent if raising it failed.
        let _ = self.thresholds.remove(&pid);
        true
    }

    /// How often `loss` has happened since the programs were loaded.
    pub fn losses(&self, loss: Loss) -> Result<u64> {
        Ok(self.losses.get(&(loss as u32), 0)?.iter().sum())
    }

    pub fn flush_log(&mut self) {
        self.log.flush();
    }

    fn iterate(&mut self, name: &str) -> Result<Vec<u8>> {
        let mut programs = lock(&self.programs);
        let program: &mut Iter = load::program(&mut programs, name)?;
        let link = program.attach().with_context(|| format!("cannot attach {name}"))?;
        let mut pass = program.take_link(link)?.into_file()?;
        drop(programs);
        let mut output = Vec::new();
        loop {
            match pass.read_to_end(&mut output) {
                Ok(_) => return Ok(output),
                // The kernel pauses after a million tasks without output.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error).with_context(|| format!("cannot run {name}")),
            }
        }
    }
}
