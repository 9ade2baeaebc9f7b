//! A capture as a tar.gz: its graphs, merged and for each pod or process, and a manifest.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use flate2::{Compression, write::GzEncoder};
use profiler_model::{
    FlameGraph, Format, Labels, Profile, Sample, TimeRange, TypeSelection,
    labels::{NAMESPACE, NODE, POD, PROCESS},
};
use serde::Serialize;

use super::{Capture, Results, ResultsError};
use crate::memory::{self, costs};

const MANIFEST_VERSION: u32 = 1;
/// The most bytes that a label's value gives to a folder's name.
const MAX_NAME_BYTES: usize = 64;

#[derive(Serialize)]
struct Manifest<'a> {
    version: u32,
    capture: &'a Capture,
    unit: &'static str,
    from: i64,
    until: i64,
    graphs: Vec<Graph>,
}

#[derive(Serialize)]
struct Graph {
    /// Whose it is. The merged graphs have none.
    labels: BTreeMap<String, String>,
    r#type: String,
    unit: String,
    total: u64,
    svg: String,
    pprof: String,
}

struct Archive {
    tar: tar::Builder<GzEncoder<Vec<u8>>>,
    root: String,
    covered: TimeRange,
    max_bytes: usize,
    graphs: Vec<Graph>,
}

/// `max_bytes` bounds each graph, and the archive.
pub fn pack(
    Results { capture, profile, covered }: &Results,
    max_bytes: usize,
) -> Result<Vec<u8>, ResultsError> {
    let whole = memory::used();
    let mut archive = Archive {
        tar: tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast())),
        root: format!("capture-{}", capture.id),
        covered: *covered,
        max_bytes,
        graphs: Vec::new(),
    };
    archive.add_graphs("merged", &Labels::new(), &capture.query, profile)?;

    let mut folders = BTreeSet::new();
    for (place, samples) in by_place(profile) {
        let (kind, names) = if place.get(POD).is_some() {
            ("pods", [NAMESPACE, POD])
        } else {
            ("processes", [NODE, PROCESS])
        };
        let name = names.map(|name| harmless(place.get(name).unwrap_or_default())).join("_");
        // Some file systems ignore letter case.
        let folder = (1..=folders.len() + 1)
            .map(|number| {
                if number == 1 {
                    format!("{kind}/{name}")
                } else {
                    format!("{kind}/{name}-{number}")
                }
            })
            .find(|folder| folders.insert(folder.to_ascii_lowercase()));
        memory::reserve(whole)?;
        let mut own = Profile::new();
        own.merge_samples(profile, samples);
        archive.add_graphs(
            &folder.unwrap_or_default(),
            &place,
            &format!("{} in {place}", capture.query),
            &own,
        )?;
    }

    let (from, until, graphs) =
        (covered.start_millis(), covered.end_millis(), std::mem::take(&mut archive.graphs));
    let manifest =
        Manifest { version: MANIFEST_VERSION, capture, unit: "nanoseconds", from, until, graphs };
    archive.add(
        "manifest.json",
        &in_memory(serde_json::to_vec_pretty(&manifest).map_err(io::Error::from)),
    );
    Ok(in_memory(archive.tar.into_inner().and_then(GzEncoder::finish)))
}

fn by_place(profile: &Profile) -> BTreeMap<Labels, Vec<Sample>> {
    let places: Vec<Labels> = (profile.all_series())
        .map(|(_, it)| {
            it.labels.only(if it.labels.get(POD).is_some() {
                &[NAMESPACE, POD]
            } else {
                &[NODE, PROCESS]
            })
        })
        .collect();
    let mut samples = BTreeMap::<&Labels, Vec<Sample>>::new();
    let is_profile = |it: &Sample| !profile.get_series(it.series).profile_type.is_facts();
    for sample in profile.samples().filter(is_profile) {
        samples.entry(&places[sample.series.index()]).or_default().push(sample);
    }
    samples.into_iter().map(|(place, samples)| (place.clone(), samples)).collect()
}

/// A name that means nothing to a shell or a file system, and does not start with a dot or a dash.
fn harmless(value: &str) -> String {
    let keep = |(index, letter): (usize, char)| {
        if letter.is_ascii_alphanumeric() || (letter == '-' || letter == '.') && index > 0 {
            letter
        } else {
            '_'
        }
    };
    value.trim_end_matches('.').chars().take(MAX_NAME_BYTES).enumerate().map(keep).collect()
}

fn in_memory<T>(outcome: io::Result<T>) -> T {
    outcome.expect("writing harmless names into memory cannot fail")
}

impl Archive {
    fn add_graphs(
        &mut self,
        folder: &str,
        place: &Labels,
        subject: &str,
        profile: &Profile,
    ) -> Result<(), ResultsError> {
        let has = |types: &TypeSelection| {
            profile.all_series().any(|(_, it)| types.includes(&it.profile_type))
        };
        for types in &TypeSelection::ALL
            .into_iter()
            .chain(TypeSelection::others().filter(has))
            .collect::<Vec<_>>()
        {
            let mut total = 0;
            let title = format!("{} of {subject}", types.title());
            let [svg, pprof] = [Format::Svg, Format::Pprof]
                .map(|it| format!("{folder}/{}{}", types.as_str(), it.extension()));
            for (format, path) in [(Format::Svg, &svg), (Format::Pprof, &pprof)] {
                let graph = FlameGraph::within(
                    profile,
                    types,
                    &[],
                    format.detail(None),
                    memory::keep_room,
                )?;
                total = graph.total();
                if graph.estimated_size(format).max(self.tar.get_ref().get_ref().len())
                    > self.max_bytes
                {
                    return Err(ResultsError::TooLarge(self.max_bytes));
                }
                memory::reserve(
                    costs::writing(&graph, format) + self.tar.get_ref().get_ref().len(),
                )?;
                self.add(path, &graph.render(format, &title, self.covered));
            }
            let labels =
                place.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            self.graphs.push(Graph {
                labels,
                r#type: types.as_str().to_owned(),
                unit: types.unit().to_owned(),
                total,
                svg,
                pprof,
            });
        }
        Ok(())
    }

    fn add(&mut self, path: &str, bytes: &[u8]) {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime((self.covered.start_millis() / 1000).unsigned_abs());
        in_memory(self.tar.append_data(&mut header, format!("{}/{path}", self.root), bytes));
    }
}
