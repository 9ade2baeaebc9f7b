//! Control groups that a test creates, on machines with either version or both.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::{Process, Scratch};

/// A new cgroup, removed when dropped. Declare it before the processes that join it.
pub struct Cgroup {
    path: PathBuf,
    /// Held so that a hierarchy that the test mounted outlives the group.
    hierarchy: Option<Hierarchy>,
}

impl Cgroup {
    /// In the machine's v1 `cpu` hierarchy, or else in a v1 hierarchy without controllers.
    pub fn v1(scratch: &Scratch) -> Self {
        Self::create(Hierarchy::v1_cpu().unwrap_or_else(|| Hierarchy::mount(scratch, "cgroup")))
    }

    /// In the v2 hierarchy.
    pub fn v2(scratch: &Scratch) -> Self {
        Self::create(Hierarchy::v2(scratch))
    }

    /// A group that may use 20 ms of CPU time in every 100 ms, wherever the `cpu` controller is.
    pub fn with_cpu_limit(scratch: &Scratch) -> Self {
        if let Some(hierarchy) = Hierarchy::v1_cpu() {
            let group = Self::create(hierarchy);
            write(&group.path.join("cpu.cfs_period_us"), "100000");
            write(&group.path.join("cpu.cfs_quota_us"), "20000");
            return group;
        }
        let hierarchy = Hierarchy::v2(scratch);
        write(&hierarchy.root.join("cgroup.subtree_control"), "+cpu");
        let group = Self::create(hierarchy);
        write(&group.path.join("cpu.max"), "20000 100000");
        group
    }

    /// A group whose processes are killed once they have taken so many more bytes.
    pub fn with_memory_limit(scratch: &Scratch, bytes: u64) -> Self {
        let (hierarchy, [limit, swap]) =
            if let Some(hierarchy) = Hierarchy::find("cgroup", "memory") {
                (hierarchy, ["memory.limit_in_bytes", "memory.swappiness"])
            } else {
                let hierarchy = Hierarchy::v2(scratch);
                write(&hierarchy.root.join("cgroup.subtree_control"), "+memory");
                (hierarchy, ["memory.max", "memory.swap.max"])
            };
        let group = Self::create(hierarchy);
        write(&group.path.join(limit), &bytes.to_string());
        write(&group.path.join(swap), "0");
        group
    }

    /// A group inside this one, at any depth. Those in between go when this one does.
    #[must_use]
    pub fn child(&self, name: &str) -> Self {
        let path = self.path.join(name);
        fs::create_dir_all(&path).expect("root may create cgroups");
        Self { path, hierarchy: None }
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Moves a process here.
    pub fn add(&self, process: &Process) {
        write(&self.path.join("cgroup.procs"), &process.pid().to_string());
    }

    /// How long its limit has held it back, by the kernel's account.
    pub fn throttled_seconds(&self) -> f64 {
        let statistics = fs::read_to_string(self.path.join("cpu.stat")).expect("it has a limit");
        let seconds = statistics.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_time", nanoseconds) => Some(nanoseconds.parse::<f64>().ok()? / 1e9),
            ("throttled_usec", microseconds) => Some(microseconds.parse::<f64>().ok()? / 1e6),
            _ => None,
        });
        seconds.expect("cpu.stat counts throttled time")
    }

    fn create(hierarchy: Hierarchy) -> Self {
        let folder = tempfile::Builder::new().prefix("profiler-e2e-").tempdir_in(&hierarchy.root);
        Self { path: folder.expect("root may create cgroups").keep(), hierarchy: Some(hierarchy) }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.path) {
            eprintln!("cannot remove {}: {error}", self.path.display());
        }
        self.hierarchy = None;
    }
}

struct Hierarchy {
    root: PathBuf,
    mounted_by_test: bool,
}

impl Hierarchy {
    fn v1_cpu() -> Option<Self> {
        Self::find("cgroup", "cpu")
    }

    fn v2(scratch: &Scratch) -> Self {
        Self::find("cgroup2", "rw").unwrap_or_else(|| Self::mount(scratch, "cgroup2"))
    }

    fn find(file_system: &str, option: &str) -> Option<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts").expect("/proc is mounted");
        mounts.lines().find_map(|line| {
            let [_, root, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            (kind == file_system && options.split(',').any(|it| it == option))
                .then(|| Self { root: root.into(), mounted_by_test: false })
        })
    }

    fn mount(scratch: &Scratch, file_system: &str) -> Self {
        let root = scratch.path(file_system);
        fs::create_dir(&root).expect("a new folder");
        let options = (file_system == "cgroup").then_some(c"none,name=profiler-e2e");
        mount("none", &root, file_system, MountFlags::empty(), options).expect("root may mount");
        Self { root, mounted_by_test: true }
    }
}

impl Drop for Hierarchy {
    fn drop(&mut self) {
        if self.mounted_by_test {
            _ = unmount(&self.root, UnmountFlags::DETACH);
        }
    }
}

/// A cgroup's files cannot be removed, and need not be.
fn remove_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            remove_tree(&path)?;
        }
    }
    fs::remove_dir(folder)
}

fn write(file: &Path, value: &str) {
    fs::write(file, value)
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", file.display()));
}
