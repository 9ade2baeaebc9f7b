//! What a process's threads are still waiting in, and for whom.

use crate::facts::{Answer, OpenWait};
use crate::inspect::tools::Tools;
use crate::inspect::unwinder::Unwinder;
use crate::inspect::{descriptors, locks};
use crate::kernel::records::Listed;
use crate::time::Moment;

/// Leaves in `waits` those that lack rules, if the caller `is_patient`. See [`Question::OpenWaits`] for `late`.
///
/// [`Question::OpenWaits`]: crate::facts::Question::OpenWaits
pub fn inspect(
    waits: &mut Vec<Listed>,
    late: Moment,
    is_patient: bool,
    unwinder: &mut Unwinder,
    tools: &Tools,
) -> Vec<Answer> {
    let mut details = waits.iter().filter_map(|it| Some((&it.reading, &it.parked.as_ref()?.0)));
    if let Some((early, parked)) =
        details.find(|(it, parked)| parked.cursor.pc != 0 && Moment(it.clock.since) < late)
    {
        unwinder.examine_since(early, parked, tools);
    }
    let mut found = Vec::new();
    waits.retain(|Listed { reading, parked, .. }| {
        let Some(detail @ (parked, _)) = parked.as_deref() else { return false };
        let (subject, start) = (reading.subject, Moment(reading.clock.since));
        let (lock, class) = locks::awaited(&subject, parked, &mut unwinder.runtimes, tools).unzip();
        if start >= late && !lock.is_some_and(|it| it.is_retried()) {
            return false;
        }
        let Some(stack) =
            unwinder.unwind_parked(reading, detail, class.unwrap_or(0), is_patient, tools)
        else {
            return true;
        };
        let (reason, peer) =
            descriptors::reason_and_peer(subject.tid, parked, &tools.introspection);
        let wait = OpenWait {
            start,
            stack,
            reason,
            peer,
            lock,
            first_try: Moment(parked.first_try),
            holds: unwinder.runtimes.held_lock(&subject, parked.thread_pointer, tools),
            is_throttled: parked.throttled != 0,
            odds: parked.odds,
            since_at: parked.since_at,
            remote_file: descriptors::remote_file(subject.tid, parked),
        };
        found.push((subject, *parked, wait));
        false
    });
    // What reads the same twice was all true at one moment between, so a cycle among the owners is a deadlock.
    let confirmed = found.into_iter().map(|(subject, parked, mut wait)| {
        if let Some(lock) = wait.lock.as_mut().filter(|it| it.owner.is_some()) {
            let again = locks::awaited(&subject, &parked, &mut unwinder.runtimes, tools);
            if again.is_none_or(|(again, _)| again != *lock) {
                lock.owner = None;
            }
        }
        Answer::OpenWait(subject.thread, wait)
    });
    confirmed.collect()
}
