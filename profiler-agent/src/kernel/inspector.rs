//! Asks the kernel programs how they see the agent itself.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, MapData};
use aya::programs::RawTracePoint;
use aya::{Ebpf, RawTracePointRunOptions, TestRun};
use profiler_common::control::{Control, Inspection};
use profiler_unwind::FileKey;
use rustix::time::{ClockId, clock_gettime};

use super::{Plain, load};

/// The kernel programs' clock. It differs from the agent's `CLOCK_MONOTONIC` in a time namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelClock {
    ahead: i64,
}

impl KernelClock {
    pub fn now(self) -> u64 {
        let time = clock_gettime(ClockId::Monotonic);
        (time.tv_sec * 1_000_000_000 + time.tv_nsec + self.ahead).cast_unsigned()
    }

    /// Converts a reading of the default clock, which is the agent's own.
    pub fn of_default(self, time: u64) -> u64 {
        time.wrapping_add_signed(self.ahead)
    }
}

pub struct Inspector {
    programs: Rc<RefCell<Ebpf>>,
    answers: Array<MapData, Plain<Inspection>>,
}

impl Inspector {
    pub(super) fn new(
        programs: Rc<RefCell<Ebpf>>,
        answers: Array<MapData, Plain<Inspection>>,
    ) -> Self {
        Self { programs, answers }
    }

    /// The key of the file that the agent has mapped at `address`. Without one, the kernel's tree of
    /// mappings has a shape that the programs do not know, or was changing.
    pub fn file_at(&self, address: u64) -> Option<FileKey> {
        const ATTEMPTS: usize = 3;
        let mut keys = (0..ATTEMPTS).filter_map(|_| Some(FileKey(self.ask(address).ok()?.file)));
        keys.find(|&key| key != FileKey::ANONYMOUS)
    }

    /// Whether the programs can find mappings by themselves on this kernel.
    pub fn finds_mappings(&self) -> bool {
        self.file_at(Self::finds_mappings as *const () as u64).is_some()
    }

    /// The agent's PID namespace, and the kernel's clock.
    pub(super) fn locate_agent(&self) -> Result<(Control, KernelClock)> {
        let own = KernelClock::default();
        let (before, answer, after) = (own.now(), self.ask(0)?, own.now());
        let ahead = answer.now.wrapping_sub(answer.now.clamp(before, after)).cast_signed();
        let pid_level = answer.pid_level.try_into()?;
        Ok((
            Control { pid_namespace: answer.pid_namespace, pid_level, ..Control::default() },
            KernelClock { ahead },
        ))
    }

    fn ask(&self, address: u64) -> Result<Inspection> {
        let mut options = RawTracePointRunOptions::new();
        options.args[0] = address;
        let mut programs = self.programs.borrow_mut();
        let program: &mut RawTracePoint = load::program(&mut programs, "inspect")?;
        let result = program.test_run(options).context("cannot run the program inspect")?;
        ensure!(result.return_value == 0, "the program inspect failed");
        Ok(self.answers.get(&0, 0)?.0)
    }
}
