//! What the large steps of a request may allocate. Each figure is for the worst input, and counts a list that grows at
//! twice its length.

use std::io::{self, Read};

use profiler_model::{BatchLimits, FlameGraph, FlatProfile, Format, Frame};

use super::{Shortage, reserve};

/// zstd's largest window, which it allocates outside the heap.
const WINDOW_BYTES: usize = 128 << 20;
/// A regular expression, while it is compiled.
const REGEX_BYTES: usize = 8 << 20;
/// A selector with more is refused, and so the rest are text in its values.
const MAX_REGEXES: usize = 32;

/// Decoding a batch. `forms` is 1 for a flat profile, and more if it is then interned.
pub fn decoding(body: &[u8], limits: &BatchLimits, forms: usize) -> Result<usize, Shortage> {
    let unpacked = unpacked_bytes(body, limits.unpacked_bytes)?;
    // An entry takes two bytes at least.
    let entries = (24 * unpacked).min(limits.entries.saturating_mul(128));
    let buffer = (2 * unpacked).max(8 * body.len());
    Ok(buffer + unpacked.min(WINDOW_BYTES) + forms * (unpacked + entries))
}

/// Agents say it in the frame's header, and zstd holds them to that. What fails here fails no later in decoding.
fn unpacked_bytes(body: &[u8], allowed: usize) -> Result<usize, Shortage> {
    let is_one_frame = zstd::zstd_safe::find_frame_compressed_size(body) == Ok(body.len());
    if let Ok(Some(bytes)) = zstd::zstd_safe::get_frame_content_size(body)
        && is_one_frame
    {
        return Ok(usize::try_from(bytes).unwrap_or(allowed).min(allowed).min(usize::MAX >> 8));
    }
    // Four bytes make a block of 128 KiB at most.
    reserve(WINDOW_BYTES.min(allowed).min(body.len().saturating_mul(32 << 10)))?;
    let Ok(decoder) = zstd::Decoder::with_buffer(body) else { return Ok(0) };
    let mut rest = decoder.take(allowed as u64);
    _ = io::copy(&mut rest, &mut io::sink());
    Ok(allowed - usize::try_from(rest.limit()).unwrap_or(0))
}

/// Hashing a profile and writing it, if the dictionary knows nothing of it. A name is copied into the statement's
/// arguments, and from there into the connection's buffer.
pub fn storing(profile: &FlatProfile) -> usize {
    let (nodes, samples) = (profile.stacks().len(), profile.samples().len());
    let rows_of_stacks = nodes.min(samples + nodes / 16);
    let frames = 320 * profile.frames().len() + 3 * profile.text_bytes();
    let labels = profile.types().flat_map(|(series, _)| profile.labels(series));
    let labels: usize = labels.map(|(name, value)| 64 + 3 * (name.len() + value.len())).sum();
    64 * nodes + 448 * rows_of_stacks + 96 * samples + frames + 640 * profile.types().len() + labels
}

/// Compiling a selector.
pub fn parsing(selector: &str) -> usize {
    let expressions = selector.matches("=~").count() + selector.matches("!~").count();
    expressions.min(MAX_REGEXES) * REGEX_BYTES
}

/// Pruning a graph, or listing its functions or its nodes with their names.
pub fn reading(graph: &FlameGraph) -> usize {
    let frames: usize = graph.frames().iter().map(|frame| 128 + 2 * listed(frame)).sum();
    48 * graph.nodes().len() + frames
}

/// Building another tree from a graph's nodes, as a diff does.
pub fn rebuilding(graph: &FlameGraph) -> usize {
    192 * graph.nodes().len() + 2 * reading(graph)
}

/// Writing a graph out.
pub fn writing(graph: &FlameGraph, format: Format) -> usize {
    let size = graph.estimated_size(format);
    // Names are the profiled programs', so all of a name may be characters that are escaped.
    let growth: Vec<_> = graph.frames().iter().map(|frame| 5 * escapes(frame)).collect();
    let mut above = Vec::new();
    let extra = graph.nodes().iter().map(|node| {
        above.truncate(node.depth);
        above.push(above.last().unwrap_or(&0) + growth[node.frame]);
        match format {
            Format::Json | Format::Svg => growth[node.frame],
            Format::Folded if node.self_time > 0 => above[node.depth],
            Format::Folded | Format::Pprof | Format::Otlp | Format::Speedscope => 0,
        }
    });
    let bytes = extra.fold(size + growth.iter().sum::<usize>(), usize::saturating_add);
    bytes.saturating_mul(2).saturating_add(reading(graph))
}

/// What a frame's texts take in a list, before any escaping.
pub fn listed(frame: &Frame) -> usize {
    frame.view().bytes() + frame.place().map_or(0, |_| 48)
}

/// Writing a list of this estimated size as JSON, with these frames in it.
pub fn listing<'a>(bytes: usize, frames: impl Iterator<Item = &'a Frame>) -> usize {
    3 * bytes + 2 * 5 * frames.map(escapes).sum::<usize>()
}

fn escapes(frame: &Frame) -> usize {
    let place = frame.place().unwrap_or_default();
    let count = |text: &str| text.bytes().filter(|&it| IS_ESCAPED[usize::from(it)]).count();
    count(&frame.name) + count(place.file) + count(place.build)
}

/// By byte. Every name of every answer is looked through.
static IS_ESCAPED: [bool; 256] = {
    let (mut all, mut byte) = ([false; 256], 0_u8);
    while byte < 128 {
        all[byte as usize] =
            byte.is_ascii_control() || matches!(byte, b'"' | b'\'' | b'\\' | b'&' | b';');
        byte += 1;
    }
    all
};
