//! What agents tell of memory: who allocates on a JVM's heap, who touches new pages, and which processes were killed for it.

use std::sync::LazyLock;

use crate::{FrameKind, Labels, Profile, ProfileType, TypeId};

/// The [name](TypeId::name) of the type that is no profile.
pub(crate) const FACTS: &str = "memory_facts";

/// Bytes allocated on a JVM's heap.
pub static ALLOC: LazyLock<TypeId> =
    LazyLock::new(|| TypeId::new(["alloc", "alloc_space", "bytes", "space", "bytes"]));
/// Bytes of new memory that a process touched. It may have given them back since.
pub static FAULTS: LazyLock<TypeId> =
    LazyLock::new(|| TypeId::new(["faults", "touched_space", "bytes", "space", "bytes"]));
/// See [`OomKill`].
pub static OOM_KILLS: LazyLock<TypeId> =
    LazyLock::new(|| TypeId::new([FACTS, "oom_kills", "count", "", ""]));

/// Whether it is one of these three.
pub fn is_type(profile_type: &ProfileType) -> bool {
    matches!(profile_type, ProfileType::Imported(id) if [&*ALLOC, &FAULTS, &OOM_KILLS].contains(&id))
}

/// The kernel has killed a process for lack of memory. It is sent as a synthetic frame, under the labels of each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OomKill {
    /// As its node sees it.
    pub pid: u32,
    /// When the first of its threads was gone, in Unix milliseconds.
    pub time: i64,
}

impl OomKill {
    const BETWEEN: &str = " killed at ";

    /// `labels` are a thread's.
    pub fn add_to(self, profile: &mut Profile, labels: Labels) {
        let name = format!("{}{}{}", self.pid, Self::BETWEEN, self.time);
        let frame = profile.frame(&name, FrameKind::Synthetic);
        let stack = profile.stack([frame]);
        let series = profile.series(ProfileType::Imported(OOM_KILLS.clone()), labels);
        profile.add(series, stack, 1);
    }

    /// Reads that frame.
    pub fn in_frame(name: &str) -> Option<Self> {
        let (pid, time) = name.split_once(Self::BETWEEN)?;
        Some(Self { pid: pid.parse().ok()?, time: time.parse().ok()? })
    }
}
