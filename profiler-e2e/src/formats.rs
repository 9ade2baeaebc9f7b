//! Reads each file format with a parser that shares nothing with the profiler's writers.

use std::io::Read;

use prost::Message;

use crate::Profile;

/// Each format's name, and the ending of its files.
pub const ALL: [(&str, &str); 4] =
    [("folded", "folded"), ("json", "json"), ("svg", "svg"), ("pprof", "pb.gz")];

/// The names of the frames in a file. An SVG gives its tooltips, which begin with the names.
#[track_caller]
pub fn frame_names(format: &str, file: &[u8]) -> Vec<String> {
    let text = || str::from_utf8(file).expect("the file is UTF-8");
    match format {
        "folded" => {
            let profile = Profile::from_folded(text(), &[]);
            profile.stacks().iter().flat_map(|stack| stack.frames.clone()).collect()
        }
        "json" => json_names(text()),
        "svg" => svg_tooltips(text()),
        "pprof" => pprof_names(file),
        _ => panic!("{format} is not a format"),
    }
}

fn json_names(text: &str) -> Vec<String> {
    let graph: serde_json::Value = serde_json::from_str(text).expect("the file is JSON");
    let nodes = graph["nodes"].as_array().expect("a list of nodes");
    nodes.iter().map(|node| node["name"].as_str().expect("a name").to_owned()).collect()
}

fn svg_tooltips(text: &str) -> Vec<String> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let picture = roxmltree::Document::parse_with_options(text, options).expect("the file is XML");
    assert!(picture.root_element().has_tag_name("svg"));
    let elements = |name| picture.descendants().filter(move |node| node.has_tag_name(name));
    assert!(elements("script").count() <= 1, "there is a script besides the picture's own");
    elements("title").filter_map(|title| title.text()).map(str::to_owned).collect()
}

/// The part of `profile.proto` that holds names.
#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct Function {
    #[prost(uint32, tag = "2")]
    name: u32,
}

fn pprof_names(file: &[u8]) -> Vec<String> {
    let mut message = Vec::new();
    flate2::read::GzDecoder::new(file).read_to_end(&mut message).expect("the file is gzipped");
    let profile = Pprof::decode(message.as_slice()).expect("the file is a pprof profile");
    profile.functions.iter().map(|it| profile.strings[it.name as usize].clone()).collect()
}
