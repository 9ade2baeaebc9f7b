//! Tells the kernel which processes are in scope. It passes the scope on at every fork by itself.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, process};

use anyhow::{Context, Result, bail};
use profiler_common::control::wanted;
use profiler_common::place::PodKey;
use rustc_hash::FxHashSet;

use crate::kernel::Kernel;
use crate::kubernetes::PodList;

/// How often cgroups are read without cause, in case the kernel's notice of a change was lost.
const POLL: Duration = Duration::from_secs(10);
/// The least time between two readings.
const PAUSE: Duration = Duration::from_millis(50);
/// On a node with many threads and many moves, passes for pods' sake take at most one part in so many of a
/// CPU, and are at most so far apart.
const PASS_SHARE: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub enum Scope {
    WholeMachine,
    /// The next child that the agent starts, from its exec on, and its descendants.
    Command,
    Chosen {
        pids: Vec<u32>,
        cgroups: Vec<PathBuf>,
    },
}

impl Scope {
    /// Checks that the processes and the cgroups exist.
    pub fn chosen(pids: &[u32], cgroups: &[PathBuf]) -> Result<Self> {
        for &pid in pids {
            require_process(pid)?;
        }
        let cgroups = cgroups.iter().map(|path| cgroup_folder(path)).collect::<Result<_>>()?;
        Ok(Self::Chosen { pids: pids.to_vec(), cgroups })
    }

    fn lack(&self) -> Option<String> {
        let Self::Chosen { pids, cgroups } = self else { return None };
        let pids = pids.iter().map(|pid| format!("process {pid} and its descendants have exited"));
        let causes: Vec<_> = pids
            .chain(cgroups.iter().map(|it| format!("cgroup {} has none", it.display())))
            .collect();
        let remedy = if cgroups.is_empty() {
            "Restart the agent with a PID that lives, or follow a cgroup"
        } else {
            "Check --cgroup"
        };
        Some(format!("no process is left in its scope: {}. {remedy}", causes.join(", ")))
    }

    pub fn has_cgroups(&self) -> bool {
        matches!(self, Self::Chosen { cgroups, .. } if !cgroups.is_empty())
    }
}

fn require_process(pid: u32) -> Result<()> {
    let status = fs::read(format!("/proc/{pid}/status")).ok().with_context(|| {
        format!("--pid {pid}: no such process. Give its PID as the agent's PID namespace sees it")
    })?;
    let status = String::from_utf8_lossy(&status);
    match status.lines().find_map(|line| line.strip_prefix("Tgid:")).map(str::trim) {
        Some(process) if process != pid.to_string() => {
            bail!(
                "--pid {pid} is a thread: use its process, --pid {process}, and select the thread by its task label"
            )
        }
        _ => Ok(()),
    }
}

/// Takes a folder of any cgroup hierarchy, or a cgroup v2 path as `/proc/PID/cgroup` shows it.
fn cgroup_folder(path: &Path) -> Result<PathBuf> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let mounted =
        ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|root| Path::new(root).join(relative));
    let mut candidates = [path.to_owned()].into_iter().chain(mounted);
    candidates
        .find(|folder| !path.as_os_str().is_empty() && folder.join("cgroup.procs").is_file())
        .with_context(|| {
            format!(
                "--cgroup {}: no such cgroup. Give a folder that has a cgroup.procs file, such as \
             /sys/fs/cgroup/system.slice/NAME.service",
                path.display()
            )
        })
}

/// Keeps the kernel's scope in step with the members of the cgroups, and with the list of pods.
pub struct Membership {
    /// What to say if no process is in scope, unless that is no fault.
    lack: Option<String>,
    cgroups: Vec<PathBuf>,
    pods: Option<PodList>,
    /// How long after a reading a move waits for the next.
    pause: Duration,
    read_at: Instant,
    has_changed: bool,
}

impl Membership {
    pub fn apply(scope: Scope, pods: Option<PodList>, kernel: &mut Kernel) -> Result<Self> {
        let mut membership = Self {
            lack: scope.lack(),
            cgroups: Vec::new(),
            pods,
            pause: PAUSE,
            read_at: Instant::now(),
            has_changed: true,
        };
        membership.list_pods(kernel)?;
        match scope {
            Scope::WholeMachine => {
                kernel.steer(|control| control.whole_machine = 1)?;
                kernel.settle_scope()?;
            }
            Scope::Command => kernel.steer(|control| control.launcher = process::id())?,
            Scope::Chosen { pids, cgroups } => {
                kernel.change_scope(
                    &pids.iter().map(|&pid| (pid, wanted::TREE)).collect::<Vec<_>>(),
                )?;
                membership.cgroups = cgroups;
                membership.reconcile(kernel)?;
            }
        }
        Ok(membership)
    }

    pub fn lack(&self) -> Option<&str> {
        self.lack.as_deref()
    }

    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    /// Whether no move waits for [`Membership::refresh`].
    pub fn is_settled(&self) -> bool {
        !self.has_changed
    }

    pub fn follows_pods(&self) -> bool {
        self.pods.is_some()
    }

    pub fn refresh(&mut self, kernel: &mut Kernel) -> Result<()> {
        let elapsed = self.read_at.elapsed();
        if elapsed >= PAUSE
            && self.pods.as_ref().is_some_and(|pods| pods.has_changed().unwrap_or(false))
        {
            self.list_pods(kernel)?;
            self.reconcile(kernel)?;
        } else if elapsed >= if self.has_changed { self.pause } else { POLL } {
            self.reconcile(kernel)?;
        }
        Ok(())
    }

    /// The pods that the kernel keeps out. Each reading comes across those that still run.
    pub fn barred_pods(&self, kernel: &mut Kernel) -> Result<Vec<PodKey>> {
        if self.pods.is_none() {
            return Ok(Vec::new());
        }
        kernel.barred_pods(kernel.clock.now() - 2 * POLL)
    }

    fn list_pods(&mut self, kernel: &mut Kernel) -> Result<()> {
        let list = self.pods.as_mut().map(|pods| Arc::clone(&pods.borrow_and_update()));
        list.map_or(Ok(()), |list| kernel.list_pods(&list))
    }

    fn reconcile(&mut self, kernel: &mut Kernel) -> Result<()> {
        self.read_at = Instant::now();
        self.has_changed = false;
        if self.pods.is_some() {
            kernel.settle_scope()?;
        }
        if self.cgroups.is_empty() {
            self.pause = (self.read_at.elapsed() * PASS_SHARE).clamp(PAUSE, LONGEST_PAUSE);
            return Ok(());
        }
        // In this order, a process that is listed and is no member has left; it cannot be a new child.
        let listing = kernel.list_threads()?;
        let followed: FxHashSet<u32> =
            listing.iter().map(|listed| listed.reading.subject.process.pid).collect();
        let members = self.read_members();
        let joined = members.difference(&followed).map(|&pid| (pid, wanted::MEMBER));
        let left = followed.difference(&members).map(|&pid| (pid, wanted::RELEASE));
        kernel.change_scope(&joined.chain(left).collect::<Vec<_>>())
    }

    /// The processes in the cgroups and below them. One that has been removed has none, until it is back.
    fn read_members(&self) -> FxHashSet<u32> {
        let (mut members, mut folders) = (FxHashSet::default(), self.cgroups.clone());
        while let Some(folder) = folders.pop() {
            let pids = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            // A process of another PID namespace is listed as zero.
            members.extend(
                pids.lines().filter_map(|line| line.parse::<u32>().ok()).filter(|&pid| pid != 0),
            );
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        members
    }
}
