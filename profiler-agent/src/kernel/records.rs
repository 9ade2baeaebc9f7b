//! Decodes what the kernel programs send.

use std::sync::Arc;

use bytemuck::Pod;
use profiler_common::counts::WaitCounts;
use profiler_common::identity::ProcessId;
use profiler_common::record::{
    Allocating, CountedReading, Exec, Parked, Reading, Release, Sample, StackCopy, WholeName, kind,
};
use profiler_model::Labels;
use profiler_unwind::hotspot::JavaFrame;
use profiler_unwind::{End, Frame};

/// A stack as addresses, each part innermost first.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Trace {
    pub kernel: Vec<u64>,
    pub user: Vec<Frame>,
    pub end: End,
    /// The process whose runtimes may name the frames that no file backs, if there are any.
    pub owner: Option<ProcessId>,
    /// What its runtime knows of the work that it was taken in, beyond the thread's own labels.
    pub labels: Option<Arc<Labels>>,
    /// The class of the lock that it waits for, if its runtime knows.
    pub lock: Option<Arc<str>>,
}

impl Trace {
    pub fn new(kernel: Vec<u64>, user: Vec<Frame>, end: End) -> Self {
        Self { kernel, user, end, owner: None, labels: None, lock: None }
    }

    /// Whether its innermost frame is [`JavaFrame::Allocating`].
    pub fn is_allocating(&self) -> bool {
        let leaf = self.user.first().and_then(|&frame| JavaFrame::of(frame));
        matches!(leaf, Some(JavaFrame::Allocating { .. }))
    }

    /// How its user stack ends. A kernel thread has none, whole or not.
    pub fn user_end(&self) -> Option<End> {
        Some(self.end).filter(|&end| end != End::Root || !self.user.is_empty())
    }
}

#[derive(Clone)]
pub enum Record {
    Sample(Box<Sample>, Trace),
    StackCopy(Box<StackCopy>),
    Reading(Box<CountedReading>),
    Release(Box<Release>),
    Allocating(Box<Allocating>),
    Exec(Box<Exec>),
    WholeName(Box<WholeName>),
    CgroupChanged,
}

/// One thread of a listing.
#[derive(Clone)]
pub struct Listed {
    pub reading: Reading,
    /// Absent if it has not switched since the last window.
    pub counts: Option<Box<WaitCounts>>,
    /// Its registers and kernel stack, if it waits and they were asked for.
    pub parked: Option<Box<(Parked, Vec<u64>)>>,
}

impl Record {
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let kind: u64 = take(&mut &*bytes)?;
        let bytes = &mut bytes;
        Some(match kind {
            kind::ON_CPU
            | kind::OFF_CPU
            | kind::WAIT_STARTED
            | kind::WAIT_ENDED
            | kind::ALLOCATION
            | kind::OBJECT
            | kind::FAULT => {
                let sample: Sample = take(bytes)?;
                let mut trace = Trace::new(
                    take_many(bytes, sample.kernel_frames.into())?,
                    take_many(bytes, sample.user_frames.into())?,
                    *End::ALL.get(usize::try_from(sample.end).ok()?)?,
                );
                if let Some(leaf) = trace.user.first_mut().filter(|_| kind == kind::OBJECT) {
                    *leaf = JavaFrame::at_top(*leaf);
                }
                Self::Sample(Box::new(sample), trace)
            }
            kind::STACK_COPY => Self::StackCopy(Box::new(take(bytes)?)),
            kind::CHECKPOINT | kind::DEPARTURE => Self::Reading(Box::new(take(bytes)?)),
            kind::RELEASE => Self::Release(Box::new(take(bytes)?)),
            kind::ALLOCATING => Self::Allocating(Box::new(take(bytes)?)),
            kind::EXEC => Self::Exec(Box::new(take(bytes)?)),
            kind::WHOLE_NAME => Self::WholeName(Box::new(take(bytes)?)),
            kind::CGROUP_CHANGED => Self::CgroupChanged,
            _ => return None,
        })
    }
}

pub fn parse_listing(mut bytes: &[u8]) -> Vec<Listed> {
    let mut all = Vec::with_capacity(bytes.len() / size_of::<Reading>());
    let next = || {
        let reading: Reading = take(&mut bytes)?;
        let mut listed = Listed { reading, counts: None, parked: None };
        if reading.kind & kind::WITH_COUNTS != 0 {
            listed.counts = Some(Box::new(take(&mut bytes)?));
        }
        if reading.kind & kind::WITH_PARKED != 0 {
            let parked: Parked = take(&mut bytes)?;
            let kernel = take_many(&mut bytes, parked.kernel_frames.into())?;
            listed.parked = Some(Box::new((parked, kernel)));
        }
        Some(listed)
    };
    all.extend(std::iter::from_fn(next));
    all
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

fn take_many<T: Pod>(bytes: &mut &[u8], count: u64) -> Option<Vec<T>> {
    let all = bytes.split_off(..size_of::<T>().checked_mul(count.try_into().ok()?)?)?;
    Some(all.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}
