//! The rounds of loops that allocate in a rhythm. Samples in such a loop tell only its total, and a round divides that.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use profiler_common::identity::ThreadId;
use profiler_common::memory::MemoryUse;
use profiler_common::record::Sample;
use profiler_common::rhythm::Periods;
use profiler_model::FrameKind;
use rustc_hash::{FxHashMap, FxHasher};

use super::share::apportion;
use super::sites::Site;
use crate::facts::Stack;
use crate::time::Moment;

/// A round is kept for so long, and as long as there are no more than so many stacks in newer ones.
const AGE: Duration = Duration::from_mins(5);
const MAX_STACKS: usize = 4096;
/// If more than one in so many of a period's bytes is in no round, the loop has changed or there is another like it.
const STRANGERS: u64 = 5;
/// The kernel cannot look for a period before it knows it. So the first round with one also counts for so long before it.
const LOOK_BACK: Duration = Duration::from_secs(1);

struct Member {
    place: u64,
    echoes: u32,
    stack: Arc<Stack>,
    bytes: u64,
}

struct Round {
    thread: ThreadId,
    /// When the agent began to listen, which tells rounds apart, and when it was counted.
    began: u64,
    told: Moment,
    period: u32,
    members: Vec<Member>,
}

impl Round {
    fn is_whole(&self) -> bool {
        self.members.iter().map(|it| it.bytes).sum::<u64>() == u64::from(self.period)
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Rhythms(Vec<Round>);

impl Rhythms {
    /// Takes the sample of an object.
    pub fn add(&mut self, sample: &Sample, stack: Arc<Stack>) {
        let Some(place) = place_of(&stack) else { return };
        let (thread, began) = (sample.subject.thread, sample.bytes_from);
        let known = self.0.iter().rposition(|it| (it.thread, it.began) == (thread, began));
        let index = known.unwrap_or_else(|| {
            let (told, period) = (Moment(sample.at), sample.beat.period);
            self.0.push(Round { thread, began, told, period, members: Vec::new() });
            self.0.len() - 1
        });
        self.0[index].members.push(Member {
            place,
            echoes: sample.beat.echoes,
            stack,
            bytes: sample.bytes,
        });
    }

    /// Gives the bytes of each sample that is part of a round to all of that round.
    pub fn spread(&self, thread: ThreadId, sites: &mut Vec<Site>) {
        let rounds: Vec<_> =
            self.0.iter().filter(|it| it.thread == thread && it.is_whole()).collect();
        if rounds.is_empty() {
            return;
        }
        let found: Vec<_> = sites.iter().map(|site| round_of(site, &rounds)).collect();
        // By period, the bytes that are in no round and those that are in one. An object that is larger than a round says
        // nothing against that, and neither does one whose echoes tell it from all of the round's.
        let mut periods = FxHashMap::<u32, [u64; 2]>::default();
        let may_belong = |&Site { beat, .. }: &Site| {
            let alike = rounds.iter().filter(|it| it.period == beat.period);
            beat.room < beat.period.into()
                && alike.flat_map(|it| &it.members).any(|it| it.echoes == beat.echoes)
        };
        for (site, round) in sites.iter().zip(&found).filter(|it| may_belong(it.0)) {
            periods.entry(site.beat.period).or_default()[usize::from(round.is_some())] +=
                site.bytes;
        }
        let is_trusted = |&round: &usize| {
            let bytes = periods.get(&rounds[round].period);
            bytes.is_some_and(|&[strange, known]| strange <= (strange + known) / STRANGERS)
        };
        let mut gathered = FxHashMap::<usize, Site>::default();
        for (site, round) in std::mem::take(sites).into_iter().zip(found) {
            match round.filter(is_trusted) {
                Some(round) => {
                    gathered.entry(round).and_modify(|it| it.bytes += site.bytes).or_insert(site);
                }
                None => sites.push(site),
            }
        }
        for (round, site) in gathered {
            let objects: Vec<_> =
                rounds[round].members.iter().map(|it| (&it.stack, it.bytes)).collect();
            for (stack, bytes) in apportion(site.bytes, &objects) {
                sites.push(Site { stack: Arc::clone(stack), bytes, ..site.clone() });
            }
        }
    }

    /// The kernel knows only a thread's last few periods, so its older rounds have no more use.
    pub fn tidy(&mut self, now: Moment) {
        let (mut newer, mut stacks) = (FxHashMap::<ThreadId, usize>::default(), 0);
        self.0.reverse();
        self.0.retain(|round| {
            let count = newer.entry(round.thread).or_default();
            *count += usize::from(round.told < now);
            let is_wanted = *count <= Periods::KEPT && now < round.told + AGE;
            stacks += if is_wanted { round.members.len() } else { 0 };
            is_wanted && stacks <= MAX_STACKS
        });
        self.0.reverse();
    }
}

/// The nearest in time of those that have an object that the sample can be of.
fn round_of(site: &Site, rounds: &[&Round]) -> Option<usize> {
    let place = place_of(&site.stack).filter(|_| site.usage == MemoryUse::Allocated)?;
    let (at, beat) = (site.span.end, site.beat);
    let fits = |&index: &usize| {
        let Round { period, told, members, .. } = rounds[index];
        let is_too_early = || {
            (at..at + LOOK_BACK).contains(told)
                && rounds[..index].iter().all(|it| it.period != *period)
        };
        let is_it = |it: &Member| {
            it.place == place
                && it.bytes > beat.room
                && (beat.period == 0 || it.echoes == beat.echoes)
        };
        (beat.period == *period || (beat.period == 0 && is_too_early()))
            && members.iter().any(is_it)
    };
    (0..rounds.len()).filter(fits).min_by_key(|&index| rounds[index].told.0.abs_diff(at.0))
}

/// A digest of a stack's Java methods, lines and labels. It is the same on the fast and the slow path of an allocation, and in
/// each compilation. There is none if the site could not be named.
fn place_of(stack: &Stack) -> Option<u64> {
    let mut frames = stack.trace.user.iter().filter_map(|it| stack.runtime.get(it)).peekable();
    if stack.trace.is_allocating() && frames.peek()?.last()?.kind != FrameKind::Java {
        return None;
    }
    let mut hasher = FxHasher::default();
    let mut names = frames
        .flat_map(|names| names.iter().rev())
        .filter(|it| it.kind == FrameKind::Java)
        .peekable();
    names.peek()?;
    for name in names {
        (&name.exact, name.place.as_ref().map(|it| it.line)).hash(&mut hasher);
    }
    (&stack.trace.labels, stack.trace.end).hash(&mut hasher);
    Some(hasher.finish())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytemuck::Zeroable;
    use profiler_common::identity::ProcessId;
    use profiler_common::rhythm::Beat;
    use profiler_unwind::{End, FileKey, Frame};

    use super::*;
    use crate::facts::{FrameName, Stacks};
    use crate::kernel::records::Trace;

    /// One method, at an address that differs between the two paths of an allocation.
    fn stack(method: &str, offset: u64) -> Arc<Stack> {
        let frames = vec![Frame { file: FileKey(4), offset }];
        let trace =
            Trace { owner: Some(ProcessId::zeroed()), ..Trace::new(vec![], frames, End::Root) };
        let names = |_| Some([FrameName::new(method, FrameKind::Java)].into());
        Stacks::default().intern(trace, |_| None, names)
    }

    fn tell(rhythms: &mut Rhythms, second: u64, objects: &[(&str, u64)]) {
        for &(method, bytes) in objects {
            let at = second * 1_000_000_000 - 1;
            let beat = Beat { period: 64, ..Beat::default() };
            let sample = Sample { at, bytes, bytes_from: at, beat, ..Sample::zeroed() };
            rhythms.add(&sample, stack(method, 1));
        }
    }

    /// Each sample is a method, a second and a period, and stands for 800 bytes.
    fn spread(rhythms: &Rhythms, samples: &[(&str, u64, u32)]) -> String {
        spread_with(rhythms, samples, Beat::default())
    }

    /// Only the first sample has the rest of `beat`.
    fn spread_with(rhythms: &Rhythms, samples: &[(&str, u64, u32)], mut beat: Beat) -> String {
        let site = |&(method, second, period): &(&str, u64, u32)| {
            let (stack, at) = (stack(method, 2), Moment(second * 1_000_000_000));
            let beat = Beat { period, ..std::mem::take(&mut beat) };
            Site { usage: MemoryUse::Allocated, stack, bytes: 800, span: at..at, count: 0, beat }
        };
        let mut sites = samples.iter().map(site).collect();
        rhythms.spread(ThreadId::zeroed(), &mut sites);
        let mut bytes = BTreeMap::<_, u64>::new();
        for site in &sites {
            *bytes.entry(&site.stack.runtime.values().next().unwrap()[0].exact).or_default() +=
                site.bytes;
        }
        bytes
            .iter()
            .map(|(method, bytes)| format!("{method}={bytes}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_round_divides_the_samples_that_end_its_rhythm_and_no_others() {
        let mut rhythms = Rhythms::default();
        tell(&mut rhythms, 1, &[("a", 24), ("b", 24), ("c", 16)]);
        assert_eq!(spread(&rhythms, &[("a", 2, 64)]), "a=300 b=300 c=200");
        assert_eq!(spread(&rhythms, &[("a", 2, 0), ("b", 2, 48)]), "a=800 b=800");
        let with_stranger = [[("c", 2, 64); 4].as_slice(), &[("d", 2, 64)]].concat();
        assert_eq!(spread(&rhythms, &with_stranger), "a=1200 b=1200 c=800 d=800");
        assert_eq!(spread(&rhythms, &[("a", 2, 64), ("d", 2, 64)]), "a=800 d=800");
    }

    #[test]
    fn a_larger_object_of_the_same_site_keeps_its_bytes_and_so_does_a_part_of_the_round() {
        let mut rhythms = Rhythms::default();
        tell(&mut rhythms, 1, &[("a", 32), ("b", 32)]);
        let with = |(echoes, room)| {
            spread_with(&rhythms, &[("a", 2, 64)], Beat { period: 0, echoes, room })
        };
        assert_eq!([(0, 24), (0, 32), (1 << 2, 0)].map(with), ["a=400 b=400", "a=800", "a=800"]);
        let part = Beat { echoes: 1 << 2, ..Beat::default() };
        assert_eq!(spread_with(&rhythms, &[("a", 2, 64), ("a", 3, 64)], part), "a=1200 b=400");
    }

    #[test]
    fn the_first_round_counts_for_a_second_before_it_if_later_samples_bear_it_out() {
        let mut rhythms = Rhythms::default();
        tell(&mut rhythms, 5, &[("a", 32), ("b", 32)]);
        tell(&mut rhythms, 8, &[("a", 32), ("b", 32)]);
        let with = |second| spread(&rhythms, &[("a", second, 0), ("a", 6, 64)]);
        assert_eq!([3, 4, 7].map(with), ["a=1200 b=400", "a=800 b=800", "a=1200 b=400"]);
        assert_eq!(spread(&rhythms, &[("a", 4, 0)]), "a=800");
    }

    #[test]
    fn the_nearest_whole_round_counts_until_it_is_old() {
        let mut rhythms = Rhythms::default();
        tell(&mut rhythms, 1, &[("a", 32), ("b", 32)]);
        tell(&mut rhythms, 3, &[("a", 32), ("lost", 16)]);
        tell(&mut rhythms, 9, &[("a", 32), ("c", 32)]);
        assert_eq!(spread(&rhythms, &[("a", 3, 64), ("a", 8, 64)]), "a=800 b=400 c=400");
        rhythms.tidy(Moment(5_000_000_000) + AGE);
        assert_eq!(spread(&rhythms, &[("a", 3, 64)]), "a=400 c=400");
    }
}
