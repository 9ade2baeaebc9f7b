//! The runtimes of one process, from the first sight of their files on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use profiler_common::identity::ProcessId;
use profiler_common::runtime::Description;
use profiler_unwind::FileKey;
use rustc_hash::FxHashSet;

use super::{Context, KINDS, Refusal, Runtime};
use crate::code::{Binary, Library};
use crate::kernel::RuntimeMaps;
use crate::metrics::Lost;

/// The first pause before a runtime that is still starting is looked at again. Each is half as long again.
const FIRST_PAUSE: u64 = 5_000_000;
const LONGEST_PAUSE: u64 = 500_000_000;
/// Ten minutes, as touching a large heap can take several.
const MAX_ATTEMPTS: u32 = 1200;
/// The most files of a process that are taken for clues.
const MAX_CLUES: usize = 8;
const MAX_LOGGED: usize = 4096;
const MALFORMED: &str = "its runtime's data is malformed";

enum State {
    Starting { attempts: u32, due: u64 },
    Attached(Box<dyn Runtime>),
    Refused,
}

/// A file that suggests a runtime, and what came of it.
struct Clue {
    /// An index of [`KINDS`].
    kind: usize,
    library: Library,
    state: State,
}

/// The refusals that have been logged. A program that starts again and again gets one line.
#[derive(Default)]
pub struct Logged(FxHashSet<(FileKey, String)>);

impl Logged {
    fn refusal(&mut self, id: ProcessId, binary: &Binary, reason: &str) {
        if self.0.len() >= MAX_LOGGED {
            self.0.clear();
        }
        if self.0.insert((binary.key, reason.to_owned())) {
            tracing::warn!(
                "process {} shows only native frames, as its {} is not understood: {reason}",
                id.pid,
                binary.name
            );
        }
    }
}

pub struct Process {
    id: ProcessId,
    clues: Vec<Clue>,
    /// Absent if no runtime has anything to tell the unwinder.
    description: Option<Box<Description>>,
    is_published: bool,
    /// If it is a worker, the PIDs of its parent and of that one's, as a worker may be forked by a daemon.
    pub employers: Option<[u32; 2]>,
    pub seen: u64,
}

impl Process {
    pub fn new(id: ProcessId, now: u64) -> Self {
        Self {
            id,
            clues: Vec::new(),
            description: None,
            is_published: false,
            employers: None,
            seen: now,
        }
    }

    /// Whether a file that suggests this kind of runtime has yet to be looked at.
    pub fn is_new_clue(&self, kind: usize, file: &Arc<Binary>) -> bool {
        let settles = |clue: &Clue| {
            clue.kind == kind
                && (clue.library.binary.key == file.key || !matches!(clue.state, State::Refused))
        };
        self.clues.len() < MAX_CLUES && !self.clues.iter().any(settles)
    }

    pub fn add_clue(&mut self, kind: usize, library: Library) {
        self.clues.push(Clue { kind, library, state: State::Starting { attempts: 0, due: 0 } });
        self.clues.sort_by_key(|clue| clue.kind);
    }

    /// Attaches to the runtimes that were starting and are due for another look.
    pub fn attach(&mut self, context: &mut Context, logged: &mut Logged) {
        let (id, now, mut has_changed) = (self.id, context.now, false);
        for Clue { kind, library, state } in &mut self.clues {
            let State::Starting { attempts, due } = state else { continue };
            if *due > now {
                continue;
            }
            let kind = &KINDS[*kind];
            let attached = catch_unwind(AssertUnwindSafe(|| (kind.attach)(id, library, now)));
            let reason = match attached.unwrap_or_else(|_| Err(Refusal::Unknown(MALFORMED.into())))
            {
                Ok(runtime) => {
                    (*state, has_changed) = (State::Attached(runtime), true);
                    continue;
                }
                Err(Refusal::NotYet) if *attempts < MAX_ATTEMPTS => {
                    let longer = |pause: u64, _| LONGEST_PAUSE.min(pause + pause / 2);
                    *due = now + (0..*attempts).fold(FIRST_PAUSE, longer);
                    *attempts += 1;
                    continue;
                }
                Err(Refusal::NotYet) => "it has not started".to_owned(),
                Err(Refusal::Unknown(reason)) => reason,
                Err(Refusal::Absent) => {
                    *state = State::Refused;
                    continue;
                }
            };
            logged.refusal(id, &library.binary, &reason);
            context.metrics.fall_back(kind.fallback);
            *state = State::Refused;
        }
        if has_changed {
            self.describe(context);
        }
    }

    fn describe(&mut self, context: &mut Context) {
        let mut description = Description::default();
        self.runtimes().for_each(|runtime| runtime.describe(&mut description));
        let is_empty = bytemuck::bytes_of(&description).iter().all(|&byte| byte == 0);
        self.description = (!is_empty).then(|| Box::new(description));
        self.withdraw(context.maps);
        if !self.publish(context.maps) {
            context.metrics.lose(Lost::RuntimesFull, 1);
        }
    }

    pub fn description(&self) -> Option<&Description> {
        self.description.as_deref()
    }

    /// Gives the kernel the description unless it has it, and says whether there was room.
    pub fn publish(&mut self, maps: &mut RuntimeMaps) -> bool {
        let Some(description) = &self.description else { return true };
        self.is_published = self.is_published || maps.describe(self.id, description);
        self.is_published
    }

    pub fn withdraw(&mut self, maps: &mut RuntimeMaps) {
        if std::mem::take(&mut self.is_published) {
            maps.forget(self.id);
        }
    }

    pub fn runtimes(&self) -> impl Iterator<Item = &dyn Runtime> {
        self.clues.iter().filter_map(|clue| match &clue.state {
            State::Attached(runtime) => Some(&**runtime),
            State::Starting { .. } | State::Refused => None,
        })
    }

    /// Notes who started it, while it lives.
    pub fn find_employers(&mut self) {
        if self.employers.is_none() && self.runtimes().any(Runtime::is_worker) {
            let parent = parent_of(self.id.pid).unwrap_or(0);
            self.employers = Some([parent, parent_of(parent).unwrap_or(0)]);
        }
    }

    /// When there is next something to attach to or to read.
    pub fn due(&self) -> Option<u64> {
        let dues = self.clues.iter().filter_map(|clue| match &clue.state {
            State::Starting { due, .. } => Some(*due),
            State::Attached(runtime) => runtime.due(),
            State::Refused => None,
        });
        dues.min()
    }

    /// The first answer of a runtime. Whatever garbage in a process does to its reader costs only that
    /// process's names.
    pub fn ask<T>(
        &mut self,
        context: &mut Context,
        mut question: impl FnMut(&mut dyn Runtime, &mut Context) -> Option<T>,
    ) -> Option<T> {
        for index in 0..self.clues.len() {
            let Clue { kind, state, .. } = &mut self.clues[index];
            let State::Attached(runtime) = state else { continue };
            match catch_unwind(AssertUnwindSafe(|| question(&mut **runtime, context))) {
                Ok(None) => {}
                Ok(answer) => return answer,
                Err(_) => {
                    let pid = self.id.pid;
                    tracing::warn!(
                        "process {pid} shows only native frames from now on, as {MALFORMED}"
                    );
                    context.metrics.fall_back(KINDS[*kind].fallback);
                    *state = State::Refused;
                    self.describe(context);
                }
            }
        }
        None
    }

    pub fn tell(
        &mut self,
        context: &mut Context,
        mut news: impl FnMut(&mut dyn Runtime, &mut Context),
    ) {
        self.ask(context, |runtime, context| {
            news(runtime, context);
            None::<()>
        });
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(1)?.parse().ok()
}
