//! The file formats of a flame graph.

mod calls;
pub(crate) mod folded;
mod json;
mod otlp;
pub(crate) mod pprof;
mod speedscope;
mod svg;
mod text;

use std::{fmt, path::Path, str::FromStr};

pub use json::{Document as JsonGraph, Node as JsonNode, PlaceFields};
pub use pprof::message as pprof_message;
pub use svg::SCRIPT as SVG_SCRIPT;
pub use text::{Markup, Nanoseconds, Utc};

use crate::{Coverage, Detail, FlameGraph};

/// A way to write a flame graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// A flat list of nodes.
    #[default]
    Json,
    /// One `frame;frame value` line for each stack.
    Folded,
    /// A picture that zooms and searches in a browser.
    Svg,
    /// Gzipped `profile.proto`.
    Pprof,
    /// OpenTelemetry's `ProfilesData`, in protobuf.
    Otlp,
    /// The JSON of the viewer speedscope.
    Speedscope,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 6] =
        [Self::Json, Self::Folded, Self::Svg, Self::Pprof, Self::Otlp, Self::Speedscope];

    /// The format that a file's name ends in.
    pub fn from_path(path: impl AsRef<Path>) -> Option<Self> {
        let name = path.as_ref().file_name()?.to_string_lossy().to_ascii_lowercase();
        let fitting = Self::ALL.into_iter().filter(|format| name.ends_with(format.extension()));
        fitting.max_by_key(|format| format.extension().len())
    }

    /// The name that users type.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Folded => "folded",
            Self::Svg => "svg",
            Self::Pprof => "pprof",
            Self::Otlp => "otlp",
            Self::Speedscope => "speedscope",
        }
    }

    /// The ending of a file's name, with its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Json => ".json",
            Self::Folded => ".folded",
            Self::Svg => ".svg",
            Self::Pprof => ".pb.gz",
            Self::Otlp => ".otlp",
            Self::Speedscope => ".speedscope.json",
        }
    }

    /// The detail of a graph in this format, given whether lines are asked for. pprof and OTLP have them unless told
    /// otherwise, as their readers merge by function themselves.
    pub fn detail(self, lines: Option<bool>) -> Detail {
        match (self, lines) {
            (Self::Pprof | Self::Otlp, None | Some(true)) => Detail::Inlining,
            (_, Some(true)) => Detail::Lines,
            _ => Detail::Functions,
        }
    }

    /// The media type.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json | Self::Speedscope => "application/json",
            Self::Folded => "text/plain; charset=utf-8",
            Self::Svg => "image/svg+xml",
            Self::Pprof => "application/octet-stream",
            Self::Otlp => "application/x-protobuf",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A name that is no format.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a format: use json, folded, svg, pprof, otlp or speedscope")]
pub struct UnknownFormat(String);

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(text: &str) -> Result<Self, UnknownFormat> {
        let found = Self::ALL.into_iter().find(|format| format.as_str().eq_ignore_ascii_case(text));
        found.ok_or_else(|| UnknownFormat(text.to_owned()))
    }
}

pub(crate) fn render(
    graph: &FlameGraph,
    format: Format,
    title: &str,
    coverage: Coverage,
) -> Vec<u8> {
    match format {
        Format::Json => json::render(graph, coverage),
        Format::Folded => folded::Folded(graph).to_string().into_bytes(),
        Format::Svg => svg::Svg { graph, title, coverage }.to_string().into_bytes(),
        Format::Pprof => pprof::render(graph, title, coverage),
        Format::Otlp => otlp::render(graph, coverage),
        Format::Speedscope => speedscope::render(graph, title),
    }
}

pub(crate) fn estimated_size(graph: &FlameGraph, format: Format) -> usize {
    // For the current node and each of its ancestors, the length of the names down to it.
    let mut paths = Vec::new();
    let sizes = graph.nodes().iter().map(|node| {
        let frame = graph.frame(node);
        let name = frame.name.len() + frame.place().map_or(0, |place| place.build.len() + 16);
        paths.truncate(node.depth);
        let path = paths.last().map_or(0, |above| above + name + 1);
        paths.push(path);
        match format {
            Format::Json => name + 80 + frame.place().map_or(0, |place| place.file.len() + 24),
            Format::Svg if svg::is_drawn(graph, node) => 2 * name + 220,
            Format::Folded if node.self_time > 0 => path + 12,
            Format::Pprof | Format::Speedscope if node.self_time > 0 => 8 * node.depth + 64,
            Format::Otlp if node.self_time > 0 => 8 * node.depth + 160,
            Format::Svg | Format::Folded | Format::Pprof | Format::Otlp | Format::Speedscope => 0,
        }
    });
    sizes.fold(0, usize::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_follows_the_ending_of_the_file() {
        assert_eq!(Format::from_path("a.json/cpu.SVG"), Some(Format::Svg));
        assert_eq!(Format::from_path("cpu.pb.gz"), Some(Format::Pprof));
        assert_eq!(Format::from_path("cpu.folded"), Some(Format::Folded));
        assert_eq!(Format::from_path("cpu.speedscope.json"), Some(Format::Speedscope));
        assert_eq!(Format::from_path("cpu.json"), Some(Format::Json));
        assert_eq!(Format::from_path("cpu.gz"), None);
    }
}
