//! JSON as a flat list of nodes, so that deep stacks break no parser.

use serde::Serialize;

use crate::{Build, Coverage, CoverageFields, FlameGraph, Frame};

/// A call tree as a flat list.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = FlameGraph))]
pub struct Document<'a> {
    /// The unit of the values: `nanoseconds`, unless the type is an imported one.
    unit: &'a str,
    total: u64,
    #[serde(flatten)]
    coverage: CoverageFields,
    /// Present if some function has several. Their lines are not added up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    several_builds: Vec<Build<'a>>,
    /// Depth first. Node 0 is the root.
    nodes: Vec<Node<'a>>,
}

/// One box of a flame graph.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Node<'a> {
    #[serde(flatten)]
    frame: FrameFields<'a>,
    /// The caller's index. The root has none.
    parent: Option<usize>,
    /// In this frame and all that it called.
    total: u64,
    /// In this frame alone.
    #[serde(rename = "self")]
    self_time: u64,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
struct FrameFields<'a> {
    name: &'a str,
    /// `native`, `kernel`, `java`, `python` or `synthetic`.
    kind: &'a str,
    #[serde(flatten)]
    place: PlaceFields<'a>,
}

/// A frame's place, if lines were asked for and its own is known.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PlaceFields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    /// A caller's is that of its call.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    /// The version of the code that the line is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    build: Option<&'a str>,
}

impl<'a> From<&'a Frame> for PlaceFields<'a> {
    fn from(frame: &'a Frame) -> Self {
        let place = frame.place().unwrap_or_default();
        let [file, build] =
            [place.file, place.build].map(|it| Some(it).filter(|it| !it.is_empty()));
        Self { file, line: Some(place.line).filter(|&it| it > 0), build }
    }
}

/// Each frame is serialised once, and its nodes only add their numbers.
pub(super) fn render(graph: &FlameGraph, coverage: Coverage) -> Vec<u8> {
    let heads = graph.frames().iter().map(|frame| {
        let fields = FrameFields {
            name: &frame.to_string(),
            kind: frame.kind.as_str(),
            place: frame.into(),
        };
        left_open(&fields, "}")
    });
    let heads: Vec<_> = heads.collect();
    let document = Document {
        unit: graph.unit(),
        total: graph.total(),
        coverage: coverage.into(),
        several_builds: graph.several_builds().list(),
        nodes: Vec::new(),
    };
    let (mut text, mut digits) = (left_open(&document, "]}"), itoa::Buffer::new());
    text.reserve(graph.nodes().iter().map(|node| heads[node.frame].len() + 56).sum());
    for node in graph.nodes() {
        text.extend([
            &*heads[node.frame],
            r#","parent":"#,
            node.parent.map_or("null", |it| digits.format(it)),
        ]);
        text.extend([r#","total":"#, digits.format(node.total)]);
        text.extend([r#","self":"#, digits.format(node.self_time), "},"]);
    }
    text.pop();
    (text + "]}").into_bytes()
}

fn left_open(value: &impl Serialize, end: &str) -> String {
    let mut text = serde_json::to_string(value).expect("strings and integers always serialize");
    text.truncate(text.len() - end.len());
    text
}
