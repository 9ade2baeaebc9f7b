//! The agent's side of the kernel programs: loading them, steering them and reading what they send.

mod btf;
mod focus;
mod inspector;
pub mod kallsyms;
mod load;
mod pages;
mod pods;
pub mod records;
pub mod requirements;
mod runtime_maps;

use std::cell::RefCell;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};
use aya::programs::Iter;
use aya_log::EbpfLogger;
use profiler_common::control::{Control, Focus, Loss, MAX_WANTED, Settings};
use profiler_common::identity::ThreadId;
use profiler_common::place::PodKey;

use self::focus::Timer;
pub use self::inspector::{Inspector, KernelClock};
pub use self::load::{KernelOptions, Loaded, OffCpuStacks, ResumeHook, load};
pub use self::pages::{PageStore, StoredTable};
use self::records::{Listed, Record};
pub use self::runtime_maps::RuntimeMaps;

/// Lets aya's maps hold a type of the shared crates.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: `bytemuck::Pod` promises more than `aya::Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The attached programs. Nothing is pinned, so they are detached when the agent ends, however it does.
pub struct Kernel {
    programs: Rc<RefCell<Ebpf>>,
    ring: RingBuf<MapData>,
    log: EbpfLogger<load::KernelLog>,
    control_map: Array<MapData, Plain<Control>>,
    control: Control,
    wanted: HashMap<MapData, u32, u32>,
    pods: HashMap<MapData, Plain<PodKey>, u8>,
    barred: HashMap<MapData, Plain<PodKey>, u64>,
    thresholds: HashMap<MapData, u32, u64>,
    focus: HashMap<MapData, Plain<ThreadId>, Plain<Focus>>,
    _timer: Timer,
    fine_timer: Option<Timer>,
    losses: PerCpuArray<MapData, u64>,
    pub settings: Settings,
    pub clock: KernelClock,
}

impl Kernel {
    pub fn steer(&mut self, change: impl FnOnce(&mut Control)) -> Result<()> {
        change(&mut self.control);
        self.control_map.set(0, Plain(self.control), 0).context("cannot steer the kernel programs")
    }

    /// Becomes readable when a record is urgent.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    pub fn next_record(&mut self) -> Option<Record> {
        loop {
            if let Some(record) = Record::parse(&self.ring.next()?) {
                return Some(record);
            }
        }
    }

    /// Reads every thread's clock. Waits that began at `detail_from` or later come with their registers.
    pub fn list_threads(&mut self, detail_from: u64) -> Result<Vec<Listed>> {
        self.steer(|control| control.detail_from = detail_from)?;
        Ok(records::parse_listing(&self.iterate("list_threads")?))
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
        let mut programs = self.programs.borrow_mut();
        let program: &mut Iter = load::program(&mut programs, name)?;
        let link = program.attach().with_context(|| format!("cannot attach {name}"))?;
        let mut pass = program.take_link(link)?.into_file()?;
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
