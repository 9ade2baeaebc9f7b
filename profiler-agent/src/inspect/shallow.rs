//! Answers from what the kernel has sent alone, for a process that cannot be inspected.

use std::sync::Arc;

use profiler_common::record::kind;
use profiler_unwind::{End, FileKey};

use crate::binary::Binary;
use crate::facts::{Answer, Inquiry, OpenWait, Question, Stacks, WaitReason};
use crate::inspect::unwinder::weave;
use crate::kernel::CALLS;
use crate::kernel::records::{Listed, Trace};
use crate::time::Moment;

/// A sample keeps the native frames that the kernel found, and an open wait gets its kernel frames. `binary` gives the
/// files that are known already.
pub fn answer(
    Inquiry { subject, question }: Inquiry,
    stacks: &mut Stacks,
    binary: impl Fn(FileKey) -> Option<Arc<Binary>>,
    answers: &mut Vec<Answer>,
) {
    match question {
        Question::Stack(sample, mut trace) if sample.kind != kind::WAIT_STARTED => {
            weave(&mut trace);
            answers.push(Answer::Stack(sample, stacks.intern(trace, binary, |_| None)));
        }
        Question::OpenWaits(round, waits, late) => {
            for Listed { reading, parked, .. } in waits {
                let parked = parked.filter(|_| Moment(reading.clock.since) < late);
                let Some((parked, kernel)) = parked.map(|it| *it) else { continue };
                // That ending also has it tried again in the next window.
                let end = if parked.cursor.pc == 0 { End::Root } else { End::RulesMissing };
                let is_classified = parked.watches != 0 || parked.syscall.listing(&CALLS).is_none();
                let reason = WaitReason::of_call(
                    &parked.syscall,
                    &CALLS,
                    parked.watches,
                    parked.in_iowait != 0,
                );
                let wait = OpenWait {
                    start: Moment(reading.clock.since),
                    stack: stacks.intern(Trace::new(kernel, Vec::new(), end), &binary, |_| None),
                    reason: reason.filter(|_| is_classified),
                    peer: parked.peer.known(),
                    lock: None,
                    first_try: Moment(parked.first_try),
                    holds: None,
                    is_throttled: parked.throttled != 0,
                    odds: parked.odds,
                    since_at: parked.since_at,
                    remote_file: None,
                };
                answers.push(Answer::OpenWait(reading.subject.thread, wait));
            }
            answers.push(Answer::Done(subject.process, round.number));
        }
        Question::Tasks(round, ..) => answers.push(Answer::Done(subject.process, round.number)),
        _ => {}
    }
}
