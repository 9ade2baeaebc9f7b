//! Reads the text of `perf script`: a line for each sample, and below it the frames, innermost first.

mod events;
mod line;

use foldhash::HashMap;

use self::{
    events::Events,
    line::{Call, Head},
};
use super::{
    Budget, Recording, Result, Settings,
    recording::{Recorder, Thread},
    text::{self, bad, ends_in_a_count, lines},
    within,
};
use crate::{
    FrameId, FrameView, Place, ProfileType, StackId, batch::Limit, format::folded::is_trimmed,
};

const NO_LINE: &str =
    "is no sample or frame of perf script; leave out its warnings, and fields such as registers";

fn is_comment(line: &str) -> bool {
    line.split(is_trimmed).find(|word| !word.is_empty()) == Some("#")
}

/// With their numbers. The header quotes the recorded command, which may have several lines; those are left out.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut is_in_command = false;
    (1..).zip(lines(text)).filter(move |(_, line)| {
        if line.starts_with("# cmdline : ") {
            is_in_command = true;
        } else if is_in_command {
            is_in_command = !line.starts_with("# event : ")
                && Head::parse(line).is_none_or(|it| it.nanos.is_none());
        }
        !is_in_command
    })
}

/// Whether a text starts as `perf script` does, and not as folded stacks.
pub(super) fn is_script(head: &str) -> bool {
    let first =
        numbered_lines(head).map(|it| it.1).find(|it| !it.trim().is_empty() && !is_comment(it));
    let first = first.unwrap_or_default().trim_end();
    Head::parse(first).is_some_and(|head| {
        if ends_in_a_count(first) {
            head.nanos.is_some() && !first.contains(';')
        } else {
            head.is_certain()
        }
    })
}

/// A frame's line, and the line below it if that names its source.
type Entry<'a> = (&'a str, Option<&'a str>);

struct Sample<'a> {
    /// Nothing, if it is not counted.
    counted: Option<(Thread, ProfileType, u64)>,
    /// The frame on its own line, which counts only if there is no call chain.
    own: Option<Entry<'a>>,
    chain: Vec<Entry<'a>>,
}

struct Reader<'a, 'b> {
    recorder: Recorder<'b>,
    period_nanos: Option<u64>,
    events: Events<'a>,
    threads: HashMap<&'a str, Thread>,
    frames: HashMap<Entry<'a>, FrameId>,
    sample: Option<Sample<'a>>,
    /// Of the first and the last sample.
    times: Option<(u64, u64)>,
    idle: usize,
    names_files: bool,
}

/// Reads every sample but the idle task's.
pub fn read(bytes: &[u8], settings: &Settings, budget: &mut Budget) -> Result<Recording> {
    // The kernel cuts a thread's name at 15 bytes, even within a character.
    let (text, _) = text::decode(bytes, budget)?;
    let mut reader = Reader {
        recorder: Recorder::new(settings, budget),
        period_nanos: settings.period_nanos,
        events: Events::default(),
        threads: HashMap::default(),
        frames: HashMap::default(),
        sample: None,
        times: None,
        idle: 0,
        names_files: false,
    };
    let mut last = (0, "");
    for (number, line) in numbered_lines(&text) {
        reader.take(number, line).map_err(|error| error.at(format_args!("line {number}")))?;
        last = (number, line);
    }
    if reader.is_cut_short(last.1) {
        return Err(bad(last.0, last.1, "ends within a sample; the file is cut short"));
    }
    reader.end_sample()?;
    let idle =
        (reader.idle > 0).then(|| format!("{} samples of the idle task are left out", reader.idle));
    let duration = reader.times.map_or(0, |(first, last)| last - first);
    reader.recorder.finish(duration, idle.into_iter().collect())
}

impl<'a> Reader<'a, '_> {
    fn take(&mut self, number: usize, line: &'a str) -> Result<()> {
        let content = line.trim_matches(is_trimmed);
        if content.is_empty() {
            return Ok(());
        }
        if is_comment(content) {
            self.events.describe(content);
            return Ok(());
        }
        // An address is padded to 16 characters. So is a thread's name, which may be hexadecimal too, as `cc1` is.
        let call = Call::parse(content).filter(|_| line.starts_with(char::is_whitespace));
        let head = if line.starts_with('\t') && call.is_some() {
            None
        } else {
            Head::parse(line.trim_start_matches('\u{feff}'))
        };
        let head = head.filter(|it| it.is_certain() || (call.is_none() && it.period.is_some()));
        if let Some(head) = head {
            if Call::parse(head.rest).is_some_and(|it| it.has_other_fields()) {
                return Err(bad(
                    number,
                    line,
                    "has more than a frame; leave out fields such as addr, uregs and insn",
                ));
            }
            self.end_sample()?;
            return self.start_sample(&head, |why| bad(number, line, why));
        }
        let sample = self.sample.as_mut().ok_or_else(|| bad(number, line, NO_LINE))?;
        if let Some(call) = call {
            self.names_files |= call.file.is_some();
            sample.chain.push((content, None));
            return within(
                Limit::StackDepth,
                sample.chain.len(),
                self.recorder.budget.limits.stack_depth,
            );
        }
        let above = sample.chain.last_mut().or(sample.own.as_mut()).filter(|it| it.1.is_none());
        match above
            .filter(|_| line.starts_with(char::is_whitespace) && line::source(content).is_some())
        {
            Some((_, source)) => *source = Some(content),
            None => return Err(bad(number, line, NO_LINE)),
        }
        Ok(())
    }

    fn start_sample(
        &mut self,
        head: &Head<'a>,
        refuse: impl Fn(&str) -> super::ImportError,
    ) -> Result<()> {
        // `--show-task-events` and the like print the recording's other records.
        let is_record = [head.event.unwrap_or_default(), head.rest]
            .iter()
            .any(|it| it.starts_with("PERF_RECORD_"));
        if is_record {
            return Ok(());
        }
        let (measured, value) =
            self.events.measure(head.event, head.period, self.period_nanos).map_err(refuse)?;
        // The time of an off-CPU sample is made up.
        if let Some(time) = head.nanos.filter(|_| measured != ProfileType::OffCpu) {
            let (first, last) = self.times.unwrap_or((time, time));
            self.times = Some((first.min(time), last.max(time)));
        }
        self.idle += usize::from(head.is_idle());
        let counted =
            if head.is_idle() { None } else { Some((self.thread(head.comm)?, measured, value)) };
        let own = Call::parse(head.rest).map(|_| (head.rest, None));
        self.sample = Some(Sample { counted, own, chain: Vec::new() });
        Ok(())
    }

    fn thread(&mut self, name: &'a str) -> Result<Thread> {
        match self.threads.get(name) {
            Some(&known) => Ok(known),
            None => Ok(*self.threads.entry(name).or_insert(self.recorder.thread(name, &[])?)),
        }
    }

    fn end_sample(&mut self) -> Result<()> {
        let Some(Sample { counted: Some((thread, measured, value)), own, chain }) =
            self.sample.take()
        else {
            return Ok(());
        };
        let entries = own.filter(|_| chain.is_empty()).into_iter().chain(chain.into_iter().rev());
        let frames = entries.map(|entry| self.frame(entry)).collect::<Result<Vec<_>>>()?;
        let stack = self.recorder.stack(StackId::EMPTY, frames)?;
        self.recorder.add(thread, &measured, stack, value)
    }

    fn frame(&mut self, entry: Entry<'a>) -> Result<FrameId> {
        if let Some(&known) = self.frames.get(&entry) {
            return Ok(known);
        }
        self.recorder.budget.count(1)?;
        let call = Call::parse(entry.0).expect("it was read before");
        let (name, kind) = call.name();
        let place = entry.1.and_then(line::source).map(|(file, line, is_inlined)| Place {
            line,
            file,
            is_inlined: is_inlined || call.is_inlined(),
            ..Place::default()
        });
        let frame = self.recorder.frame(FrameView { name: &name, kind, place })?;
        Ok(*self.frames.entry(entry).or_insert(frame))
    }

    /// Editors take the line breaks off a file's end, so only a line that is not whole tells.
    fn is_cut_short(&self, last_line: &str) -> bool {
        let lacks_file = |&(call, source): &Entry| {
            source.is_none() && Call::parse(call).is_some_and(|call| call.file.is_none())
        };
        self.names_files
            && !last_line.is_empty()
            && self
                .sample
                .as_ref()
                .is_some_and(|it| it.chain.last().or(it.own.as_ref()).is_none_or(lacks_file))
    }
}
