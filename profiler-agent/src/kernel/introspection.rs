//! Asks the kernel programs how they see the agent itself, a descriptor or a wait.

use std::sync::{Mutex, Weak};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, MapData};
use aya::programs::RawTracePoint;
use aya::{Ebpf, RawTracePointRunOptions, TestRun};
use profiler_common::control::{Control, Inspection};
use profiler_unwind::FileKey;

use super::{Kernel, KernelClock, Plain, load};
use crate::sync::lock;
use crate::time::Moment;

pub struct Introspection {
    /// A thread that hangs must not keep the programs attached.
    pub(super) programs: Weak<Mutex<Ebpf>>,
    pub(super) answers: Array<MapData, Plain<Inspection>>,
}

impl Introspection {
    /// The key of the file that the agent has mapped at `address`. Without one, the kernel's tree of
    /// mappings has a shape that the programs do not know, or was changing.
    pub fn file_at(&self, address: u64) -> Option<FileKey> {
        const ATTEMPTS: usize = 3;
        let mut keys = (0..ATTEMPTS)
            .filter_map(|_| Some(FileKey(self.ask("inspect", [address, 0]).ok()?.file)));
        keys.find(|&key| key != FileKey::ANONYMOUS)
    }

    /// Whether the programs can find mappings by themselves on this kernel.
    pub fn finds_mappings(&self) -> bool {
        self.file_at(Self::finds_mappings as *const () as u64).is_some()
    }

    /// The agent's PID namespace, and the kernel's clock.
    pub(super) fn locate_agent(&self) -> Result<(Control, KernelClock)> {
        let own = KernelClock::default();
        let (before, answer, after) = (own.now().0, self.ask("inspect", [0; 2])?, own.now().0);
        let ahead = answer.now.wrapping_sub(answer.now.clamp(before, after)).cast_signed();
        let pid_level = answer.pid_level.try_into()?;
        Ok((
            Control { pid_namespace: answer.pid_namespace, pid_level, ..Control::default() },
            KernelClock { ahead },
        ))
    }

    /// `files` is from a [`Parked`](profiler_common::record::Parked), and its thread has to wait on for the answer to count.
    pub fn descriptor(&self, files: u64, descriptor: u32) -> Option<Inspection> {
        self.ask("inspect_descriptor", [files, descriptor.into()]).ok()
    }

    fn ask(&self, name: &str, arguments: [u64; 2]) -> Result<Inspection> {
        let programs = self.programs.upgrade().context("the agent is stopping")?;
        let programs = &mut *lock(&programs);
        ensure!(run(programs, name, arguments)? == 0, "the program {name} failed");
        Ok(self.answers.get(&0, 0)?.0)
    }
}

impl Kernel {
    /// Whether a wait that began at `start` goes on. See [`Parked::since_at`](profiler_common::record::Parked).
    pub fn has_lasted(&self, since_at: u64, start: Moment) -> bool {
        run(&mut lock(&self.programs), "inspect_wait", [since_at, start.0]).is_ok_and(|it| it == 0)
    }
}

fn run(programs: &mut Ebpf, name: &str, arguments: [u64; 2]) -> Result<u32> {
    let mut options = RawTracePointRunOptions::new();
    options.args[..2].copy_from_slice(&arguments);
    let program: &mut RawTracePoint = load::program(programs, name)?;
    let result =
        program.test_run(options).with_context(|| format!("cannot run the program {name}"))?;
    Ok(result.return_value)
}
