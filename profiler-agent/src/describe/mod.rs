//! A closed window and the known facts in; labelled profiles out. It touches neither processes nor files.
//!
//! Every label is decided here, and [`labels`] has their order.

mod cardinality;
mod futex;
mod labels;
mod pods;
mod profile;
mod relabel;
mod rules;
mod stacks;
mod threads;

use std::sync::Arc;
use std::time::Instant;

use profiler_common::clock::State;
use profiler_common::place::PodKey;
use profiler_model::{CaptureMark, Labels, Profile};
use rustc_hash::FxHashSet;

pub use self::cardinality::Cardinality;
pub use self::labels::{DETAIL_LABELS, FRAMEWORK_LABELS, OWN_LABELS};
pub use self::pods::{Held, PodLabeller, PodNames, Releaser};
pub use self::rules::Rules;
pub use self::threads::ThreadLabeller;
use crate::account::{ClosedWindow, Divider, Entry};
use crate::facts::{Names, Stack};
use crate::kubernetes::Missing;
use crate::time::Moment;

#[derive(Clone)]
pub struct Header {
    /// Counts the windows from 0.
    pub number: u64,
    pub start_unix_nanos: i64,
    /// The same instant, as the time since the boot.
    pub start_boot_nanos: i64,
    pub duration_nanos: u64,
    /// How much of it is dated over earlier windows.
    pub overlap_nanos: u64,
    pub closed: Instant,
    /// Their parts are numbered once it is known how many batches the window takes.
    pub captures: Vec<CaptureMark>,
}

pub struct DatedWindow {
    pub header: Header,
    pub accounts: ClosedWindow,
    /// The pods that the kernel has lately kept out.
    pub barred: Vec<PodKey>,
}

/// One that lacks only the names of its addresses.
pub struct LabelledWindow {
    header: Header,
    fixed: Arc<Labels>,
    entries: Vec<Entry>,
    held: Vec<(Held, Vec<Entry>)>,
}

pub struct NamedWindow {
    pub header: Header,
    /// What may be sent at once.
    pub profile: Profile,
    pub held: Vec<(Held, Profile)>,
    /// A draft has the totals alone. The window itself comes too, and nearly always later.
    pub is_draft: bool,
}

impl NamedWindow {
    pub fn limited(mut self, cardinality: &mut Cardinality) -> Self {
        cardinality.tidy(self.header.closed);
        for profile in self.held.iter_mut().map(|(_, it)| it).chain([&mut self.profile]) {
            cardinality.apply(profile, self.header.closed);
        }
        self
    }
}

pub struct Describer {
    pub threads: ThreadLabeller,
    pub divider: Divider,
    pub pods: Option<PodLabeller>,
    pub is_on_cpu_only: bool,
}

impl Describer {
    pub fn label(
        &mut self,
        DatedWindow { header, accounts, barred }: DatedWindow,
    ) -> LabelledWindow {
        let ClosedWindow { span, timesheet, processes, deadlocks, oom_victims, .. } = accounts;
        let names = |process| threads::process_names(&processes, process);
        let mut entries = self.divider.divide(
            timesheet,
            span.end - span.start,
            names,
            self.threads.tasks(&processes),
        );
        if self.is_on_cpu_only {
            entries.retain(|entry| entry.state == State::Running);
        }
        entries.extend(threads::job_facts(&processes));
        for deadlock in &deadlocks {
            entries.extend(threads::deadlocked(
                &processes,
                deadlock,
                self.threads.tasks(&processes),
            ));
        }
        let unix_millis = |at: Moment| {
            header.start_unix_nanos.saturating_add_unsigned(at.nanos_since(span.start)) / 1_000_000
        };
        entries.extend(threads::oom_kills(
            &processes,
            (&oom_victims, self.divider.max_tasks),
            unix_millis,
            self.threads.tasks(&processes),
        ));
        let held = self
            .pods
            .as_mut()
            .map(|it| it.label(&mut entries, header.closed, &barred))
            .unwrap_or_default();
        LabelledWindow { header, fixed: Arc::clone(&self.threads.fixed), entries, held }
    }
}

impl LabelledWindow {
    /// Its distinct stacks, and apart from them those of pods that are not known to permit anything.
    pub fn stacks(&self) -> [Vec<&Stack>; 2] {
        let mut seen = FxHashSet::default();
        [false, true].map(|is_private| {
            let held =
                self.held.iter().filter(|(held, _)| (held.missing == Missing::Pod) == is_private);
            let entries = held
                .flat_map(|(_, entries)| entries)
                .chain(self.entries.iter().filter(|_| !is_private));
            let stacks = entries.flat_map(Entry::stacks);
            stacks.filter(|stack| seen.insert(std::ptr::from_ref(*stack))).collect()
        })
    }

    /// Without names it gives a draft.
    pub fn named(&self, names: Option<&Names>) -> NamedWindow {
        let profile = |entries| match names {
            Some(names) => profile::with_stacks(&self.fixed, entries, names),
            None => profile::totals(&self.fixed, entries),
        };
        let held = self.held.iter().map(|(held, entries)| (*held, profile(entries))).collect();
        NamedWindow {
            header: self.header.clone(),
            profile: profile(&self.entries),
            held,
            is_draft: names.is_none(),
        }
    }
}
