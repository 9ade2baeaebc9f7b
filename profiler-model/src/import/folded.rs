//! Reads folded stacks, `root;...;leaf count`, as editors and shells save them.

use std::num::NonZeroU64;

use encoding_rs::Encoding;

use super::{
    Budget, ImportError, Result, check_total, frame,
    text::{self, bad, ends_in_a_count, is_digits, lines},
    within,
};
use crate::{
    Frame, FrameKind, Profile, Series, StackId,
    batch::Limit,
    format::folded::{is_trimmed, unescape},
    names::java,
};

/// What async-profiler and perf-map-agent put after a method: compiled, inlined, interpreted, or compiled by C1.
const JAVA_MARKS: [&str; 4] = ["_[j]", "_[i]", "_[0]", "_[1]"];

/// Turns a line's count into a value of the series' unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    /// This much of the unit ...
    pub value: u64,
    /// ... is this count.
    pub per_count: NonZeroU64,
}

impl Scale {
    /// Counts are in the series' unit already.
    pub const ONE: Self = Self { value: 1, per_count: NonZeroU64::MIN };

    fn apply(self, count: u64) -> u64 {
        let value = u128::from(count) * u128::from(self.value) / u128::from(self.per_count.get());
        u64::try_from(value).unwrap_or(u64::MAX)
    }

    /// The nearest count.
    fn undo(self, value: u64) -> u64 {
        let each = u128::from(self.value.max(1));
        let count = (u128::from(value) * u128::from(self.per_count.get()) + each / 2) / each;
        u64::try_from(count).unwrap_or(u64::MAX)
    }
}

/// What a line holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A stack and its count.
    Counted,
    /// A stack alone, which counts once.
    Bare,
}

/// Whether the bytes begin like text: with a byte order mark, or without the NUL that every pprof profile has.
pub fn may_be_text(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_some() || !bytes.contains(&0)
}

/// Reads every line into one series.
pub fn read(
    bytes: &[u8],
    layout: Layout,
    scale: Scale,
    Series { profile_type, labels }: Series,
    budget: &mut Budget,
) -> Result<Profile> {
    let (text, is_damaged) = text::decode(bytes, budget)?;
    if is_damaged {
        let sound = lines(&text).take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
        let number = sound.count() + 1;
        return Err(ImportError::Malformed(format!(
            "line {number} is not valid text; save the file as UTF-8"
        )));
    }
    // Go's packages have slashes too.
    let is_of_a_jvm = ["java/lang/", "java/util/", "_[j]"].iter().any(|sign| text.contains(sign));
    let mut profile = Profile::new();
    let series = profile.series(profile_type, labels);
    let (mut stacks, mut with_two_counts) = (0_usize, 0);
    for (number, line) in (1..).zip(lines(&text)) {
        let Some((stack, count)) = split(line, layout).map_err(|why| bad(number, line, why))?
        else {
            continue;
        };
        stacks += 1;
        with_two_counts += usize::from(layout == Layout::Counted && ends_in_a_count(stack));
        let value = scale.apply(count);
        if value > 0 {
            let add = |profile: &mut Profile, budget: &mut Budget| {
                let stack = intern(profile, stack, is_of_a_jvm, budget.limits.stack_depth)?;
                profile.add(series, stack, value);
                Ok(())
            };
            budget.grow(&mut profile, add).map_err(|it| it.at(format_args!("line {number}")))?;
        }
    }
    if stacks > 1 && with_two_counts == stacks {
        return Err(ImportError::Malformed(
            "every line ends in two numbers, as in a difference of two profiles; send each profile by itself, or \
             put a ; after the first number if it is part of a name"
                .to_owned(),
        ));
    }
    check_total(&profile)?;
    Ok(profile)
}

/// Whether counts that were read as samples, at `scale`, look like the nanoseconds of our own files.
///
/// The text cannot say. But a sampler sees most stacks a few times only, while next to nothing that is timed takes
/// under a microsecond. What that leaves open is a short file of large round numbers, as a script writes them.
pub fn looks_like_nanoseconds(profile: &Profile, scale: Scale) -> bool {
    if profile.frames().any(|(_, frame)| &*frame.name == Frame::UNSAMPLED) {
        return true;
    }
    let mut counts: Vec<u64> = profile.samples().map(|it| scale.undo(it.value)).collect();
    let middle = counts.len() / 2;
    if counts.is_empty() || *counts.select_nth_unstable(middle).1 < 1000 {
        return false;
    }
    let total = scale.undo(profile.total());
    let is_measured = counts.iter().all(|&count| count >= 1000)
        && counts.iter().any(|count| !count.is_multiple_of(10));
    // Every wait ends in the scheduler.
    let are_waits = profile.samples().all(|it| {
        profile.leaf_first(it.stack).next().is_some_and(|leaf| leaf.kind == FrameKind::Kernel)
    });
    total >= 1_000_000 || (total >= 100_000 && is_measured) || are_waits
}

/// A line's stack and count, unless it is blank or a comment.
fn split(line: &str, layout: Layout) -> std::result::Result<Option<(&str, u64)>, &'static str> {
    if line.contains('\0') {
        return Err(
            "holds a NUL byte; save the file as UTF-8, or as UTF-16 with a byte order mark",
        );
    }
    let content = line.trim_matches(is_trimmed);
    if content.is_empty() || content == "#" || content.starts_with("# ") {
        return Ok(None);
    }
    if layout == Layout::Bare {
        return Ok(Some((content, 1)));
    }
    // Only the end is trimmed here, because a space and a count is a sample without frames.
    let (stack, count) = (line.trim_end_matches(is_trimmed).rsplit_once(char::is_whitespace))
        .ok_or("has no count; a line is frame;frame;frame, a space and a whole number")?;
    match count.parse() {
        Ok(count) => Ok(Some((stack.trim_matches(is_trimmed), count))),
        Err(_) if is_digits(count) => Err("has a count of 2^64 or more"),
        Err(_) if count.strip_prefix(['-', '−']).is_some_and(is_digits) => {
            Err("has a negative count, which a flame graph cannot show")
        }
        Err(_) => Err("does not end in a count; write a whole number, in digits alone"),
    }
}

/// Some profilers end a stack with `;`, so nothing between two of those is no frame.
fn intern(
    profile: &mut Profile,
    stack: &str,
    is_of_a_jvm: bool,
    max_depth: usize,
) -> Result<StackId> {
    let mut id = StackId::EMPTY;
    for (depth, name) in (1..).zip(stack.split(';').filter(|name| !name.is_empty())) {
        within(Limit::StackDepth, depth, max_depth)?;
        let name = unescape(name);
        let leaf = match is_of_a_jvm.then(|| java_method(&name)).flatten() {
            Some(method) => profile.frame(&method, FrameKind::Java),
            None => profile.frame_of(frame(&name)),
        };
        id = profile.extend_stack(id, leaf);
    }
    Ok(id)
}

/// The agent's name for `a/B.run`, `a.B.run_[j]` or `La/B;::run`, whose `;` has become a `:`.
fn java_method(name: &str) -> Option<String> {
    let marked = JAVA_MARKS.iter().find_map(|mark| name.strip_suffix(mark));
    let bare = marked.unwrap_or(name);
    if let Some((class, method)) = bare.split_once(":::") {
        return Some(format!("{}.{method}", java::class(class.strip_prefix('L').unwrap_or(class))));
    }
    let is_in_a_package = bare.split_once('/').is_some_and(|(first, _)| {
        !first.is_empty() && first.chars().all(|it| it.is_alphanumeric() || it == '_')
    });
    let is_method = marked.is_some() || is_in_a_package || bare.contains("$$Lambda");
    java::method(bare).filter(|_| is_method && !bare.contains([' ', ':']) && !bare.starts_with('/'))
}
