//! Turns a closed window's addresses into names, and its pools into labels.

mod debuginfod;
mod file;
mod kernel;
mod user;
mod weight;

use std::sync::Arc;

use profiler_common::clock::State;
use profiler_model::{FrameKind, Labels, Profile, ProfileType, StackId, labels};
use profiler_unwind::End;
use rustc_hash::FxHashMap;

pub use self::debuginfod::Debuginfod;
use self::kernel::KernelSymbols;
use self::user::UserSymbols;
use crate::label::{self, WaitReason};
use crate::metrics::Metrics;
use crate::window::{Entry, Stack};

const TRUNCATED: &str = "[truncated]";
const UNSAMPLED: &str = "[unsampled]";

pub struct SymbolOptions {
    /// The labels of every series.
    pub labels: Labels,
    /// The most debug information held at once, unpacked.
    pub debug_bytes: u64,
    pub debuginfod: Option<Debuginfod>,
}

pub struct Namer {
    labels: Labels,
    kernel: KernelSymbols,
    user: UserSymbols,
}

impl Namer {
    pub fn new(options: SymbolOptions, metrics: Arc<Metrics>) -> Self {
        let user = UserSymbols::new(options.debug_bytes, options.debuginfod, metrics);
        Self { labels: options.labels, kernel: KernelSymbols::new(), user }
    }

    pub fn profile(&mut self, entries: &[Entry]) -> Profile {
        self.user.look_up(entries.iter().filter_map(|entry| Some(&*entry.cause.as_ref()?.stack)));
        let mut profile = Profile::new();
        let mut named: FxHashMap<(*const Stack, bool), (StackId, WaitReason)> =
            FxHashMap::default();
        for entry in entries {
            let on_cpu = entry.state == State::Running;
            let (stack, reason) = if let Some(cause) = &entry.cause {
                let name = || self.stack(&cause.stack, on_cpu, &mut profile);
                let (stack, reason) =
                    *named.entry((Arc::as_ptr(&cause.stack), on_cpu)).or_insert_with(name);
                (stack, (!on_cpu).then(|| cause.reason.unwrap_or(reason)))
            } else {
                let frame = profile.frame(UNSAMPLED, FrameKind::Synthetic);
                (profile.stack([frame]), None)
            };
            let profile_type = if on_cpu { ProfileType::OnCpu } else { ProfileType::OffCpu };
            let series = profile.series(profile_type, self.labels(entry, reason));
            profile.add(series, stack, entry.nanoseconds);
        }
        self.user.tidy();
        self.kernel.tidy();
        profile
    }

    fn labels(&self, entry: &Entry, reason: Option<WaitReason>) -> Labels {
        let mut all = self.labels.clone();
        all.set(labels::PROCESS, &entry.process.process);
        if all.get(labels::SERVICE_NAME).is_none() {
            all.set(labels::SERVICE_NAME, labels::shorten_value(&entry.process.service));
        }
        all.set(labels::TASK, String::from_utf8_lossy(entry.task.bytes()));
        all.set(labels::STATE, label::state(entry.state));
        if let Some(reason) = reason {
            all.set(labels::WAIT, reason.as_str());
        }
        if let Some(waker) = entry.cause.as_ref().and_then(|cause| cause.waker) {
            all.set(labels::WOKEN_BY, label::unnumbered(&String::from_utf8_lossy(waker.bytes())));
        }
        all
    }

    /// The named stack, and the reason for waiting that its kernel frames show.
    fn stack(
        &mut self,
        stack: &Stack,
        on_cpu: bool,
        profile: &mut Profile,
    ) -> (StackId, WaitReason) {
        let (kernel, reason) = if on_cpu {
            (self.kernel.running(&stack.trace.kernel), WaitReason::Other)
        } else {
            self.kernel.waiting(&stack.trace.kernel)
        };
        let user = stack.trace.user.iter().rev().flat_map(|&frame| self.user.names(frame));
        let mut frames: Vec<(&str, FrameKind)> =
            user.map(|name| (&**name, FrameKind::Native)).collect();
        frames.extend(kernel.iter().rev().map(|name| (&**name, FrameKind::Kernel)));

        // Inlined frames can take a stack past what a server accepts.
        let excess =
            (frames.len() + 1).saturating_sub(profiler_model::BatchLimits::DEFAULT.stack_depth);
        let root = match stack.trace.end {
            End::Root if frames.is_empty() => Some(UNSAMPLED),
            End::Root if excess == 0 => None,
            _ => Some(TRUNCATED),
        };
        let frames = root
            .map(|name| (name, FrameKind::Synthetic))
            .into_iter()
            .chain(frames.into_iter().skip(excess));
        let frames: Vec<_> = frames.map(|(name, kind)| profile.frame(name, kind)).collect();
        (profile.stack(frames), reason)
    }
}

/// A function's name without what a compiler adds to its copies and parts, as in `parse.isra.0`, and
/// without the prefix of glibc's internal aliases.
fn original_name(name: &str) -> &str {
    const SUFFIXES: [&str; 6] = ["isra", "constprop", "part", "cold", "llvm", "lto_priv"];
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let name = name.split(" [clone .").next().unwrap_or(name);
    let mut dots = name.match_indices('.').map(|(at, _)| at);
    let suffix = dots.find(|&at| {
        let mut parts = name[at + 1..].split('.');
        let is_marker = |part: &str| SUFFIXES.contains(&part);
        parts.next().is_some_and(is_marker)
            && parts.all(|part| is_marker(part) || part.bytes().all(|byte| byte.is_ascii_digit()))
    });
    suffix.filter(|&at| at > 0).map_or(name, |at| &name[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compilers_copies_of_a_function_share_its_name() {
        let names = [
            "f.isra.0",
            "f.part.0.cold",
            "f.llvm.123",
            "ns::f(int) [clone .cold]",
            "main.partition",
            "os.cold.Open",
        ];
        assert_eq!(
            names.map(original_name),
            ["f", "f", "f", "ns::f(int)", "main.partition", "os.cold.Open"]
        );
    }
}
