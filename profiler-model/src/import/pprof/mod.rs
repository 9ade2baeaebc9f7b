//! Reads pprof's `profile.proto`. Each sample type becomes a profile type, and string labels become labels.

mod tables;
mod types;

use std::{borrow::Cow, collections::BTreeMap, fmt};

use foldhash::HashMap;

use self::{
    tables::{Line, Tables},
    types::{Column, CpuTime},
};
use super::{
    Budget, FRAME_COST, ImportError, Result, check_total, frame, is_request_id,
    protobuf::{Damaged, fields, numbers},
    pushed_labels, within,
};
use crate::{
    FrameId, FrameView, Labels, Place, Profile, ProfileType, SeriesId, StackId, batch::Limit,
    labels::MAX_NAME_BYTES,
};

/// The time between two CPU samples, if neither the file nor the upload says.
const USUAL_PERIOD_NANOS: u64 = 10_000_000;

/// What an upload says about its profile.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The labels of every series. A sample's own replace those of the same name.
    pub labels: Labels,
    /// The first part of the types' ids. Without it, that follows from the sample types.
    pub family: Option<String>,
    /// Other names for sample types, which tell families apart that have the same ones.
    pub display_names: BTreeMap<String, String>,
    /// The sample types to read. Without any, all are read.
    pub only: Vec<String>,
    /// The time between two CPU samples, for a file that counts them and has no period.
    pub period_nanos: Option<u64>,
}

/// A file's samples, and what it says of their time.
#[derive(Clone, Debug)]
pub struct Pprof {
    /// The samples.
    pub profile: Profile,
    /// When they were taken, if the file says.
    pub time_unix_nanos: Option<i64>,
    /// Over how long, or 0.
    pub duration_nanos: i64,
    /// Whether the CPU time rests on the usual period, for want of any other.
    pub assumes_period: bool,
    /// The types that a program may count from its start.
    pub counters: Vec<ProfileType>,
    /// Whether the sample types are exactly those of Go's heap, mutex or block file.
    pub has_gos_types: bool,
    /// What the file shows of the process that wrote it.
    pub process: Process,
}

/// The same in every file of one process.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// The program's, if it is given.
    pub build_id: String,
    /// The address of the vDSO, which Linux draws at random for each process, or 0.
    pub vdso: u64,
}

/// Whether the bytes are a protobuf message with a table of strings, as every profile is.
pub fn may_be_pprof(bytes: &[u8]) -> bool {
    fields(bytes).try_fold(false, |found, field| field.map(|(number, _)| found || number == 6))
        == Ok(true)
}

/// Reads a profile that is not compressed.
pub fn read(bytes: &[u8], options: &Options, budget: &mut Budget) -> Result<Pprof> {
    let tables = Tables::read(bytes, budget)?;
    let columns = types::columns(&tables, options)?;
    // An export of ours holds exactly the type that it names.
    let cpu_time = types::cpu_time(&tables, &columns).filter(|_| tables.family().is_none());
    let period = |it: CpuTime| it.nanos.or(options.period_nanos);
    let mut reader = Reader {
        cpu_time: cpu_time.map(|it| (it.column, period(it).unwrap_or(USUAL_PERIOD_NANOS))),
        tables: &tables,
        labels: &options.labels,
        frames: HashMap::default(),
        series: HashMap::default(),
        is_negative: vec![false; columns.len()],
        negative_samples: 0,
        columns,
    };
    let mut profile = Profile::new();
    for (number, sample) in (1..).zip(&tables.samples) {
        (budget.grow(&mut profile, |profile, budget| reader.add(sample, profile, budget)))
            .map_err(|error| error.at(format_args!("sample {number}")))?;
    }
    reader.refuse_negative_values()?;
    check_total(&profile)?;
    Ok(Pprof {
        profile,
        time_unix_nanos: Some(tables.time_nanos).filter(|&time| time > 0),
        duration_nanos: tables.duration_nanos.max(0),
        assumes_period: cpu_time.is_some_and(|it| period(it).is_none()),
        counters: types::counters(&reader.columns),
        has_gos_types: types::are_gos(&reader.columns),
        process: tables.process(),
    })
}

fn malformed(reason: impl fmt::Display) -> ImportError {
    ImportError::Malformed(format!("this is not a valid pprof profile: {reason}"))
}

impl From<Damaged> for ImportError {
    fn from(_: Damaged) -> Self {
        malformed("it is not protobuf, or is damaged or cut short")
    }
}

/// The strings of a label's name and value.
type Label = [u64; 2];

/// Interns only what samples use.
struct Reader<'a> {
    tables: &'a Tables<'a>,
    labels: &'a Labels,
    columns: Vec<Column>,
    /// The column from which CPU time is worked out, and the nanoseconds of each of its counts.
    cpu_time: Option<(usize, u64)>,
    frames: HashMap<Line, FrameId>,
    /// For a sample's labels, the series of each column that is read, and then that of `cpu_time`.
    series: HashMap<Vec<Label>, Vec<Option<SeriesId>>>,
    is_negative: Vec<bool>,
    negative_samples: usize,
}

impl Reader<'_> {
    fn add(&mut self, sample: &[u8], profile: &mut Profile, budget: &mut Budget) -> Result<()> {
        let (mut locations, mut values, mut labels) = (Vec::new(), Vec::new(), Vec::new());
        for field in fields(sample) {
            match field? {
                (1, ids) => ids.append_to(&mut locations, budget.limits.stack_depth)?,
                (2, numbers) => numbers.append_to(&mut values, self.columns.len())?,
                (3, label) => {
                    // A label without a string has a number, such as an allocation's size, and names nothing.
                    labels.extend(Some(numbers(label.bytes()?, [1, 2])?).filter(|it| it[1] != 0));
                    within(Limit::Labels, labels.len(), budget.limits.labels)?;
                }
                _ => {}
            }
        }
        if values.len() != self.columns.len() {
            return Err(malformed("a sample does not have one value for each sample type"));
        }
        let mut is_negative = false;
        for (index, value) in values.iter_mut().enumerate() {
            if self.columns[index].profile_type.is_none() {
                *value = 0;
            } else if value.cast_signed() < 0 {
                (is_negative, self.is_negative[index]) = (true, true);
            }
        }
        self.negative_samples += usize::from(is_negative);
        if is_negative || values.iter().all(|&value| value == 0) {
            return Ok(());
        }

        if let Some((column, nanos)) = self.cpu_time {
            values.push(values[column].saturating_mul(nanos));
        }
        // Before the look-up, so that samples which differ only in these cost no series each.
        labels.retain(|&[name, _]| !self.is_request_id(name));

        let stack = self.stack(&locations, profile, budget)?;
        if !self.series.contains_key(&labels) {
            let series = self.new_series(&labels, profile, budget)?;
            self.series.insert(labels.clone(), series);
        }
        for (series, value) in self.series[&labels].iter().zip(values) {
            if let Some(series) = *series {
                profile.add(series, stack, value);
            }
        }
        Ok(())
    }

    fn is_request_id(&self, name: u64) -> bool {
        let name = self.tables.bytes(name).ok().filter(|name| name.len() <= MAX_NAME_BYTES);
        name.and_then(|name| str::from_utf8(name).ok()).is_some_and(is_request_id)
    }

    fn stack(
        &mut self,
        leaf_first: &[u64],
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<StackId> {
        let (mut stack, mut depth) = (StackId::EMPTY, 0);
        for &location in leaf_first.iter().rev() {
            let lines = self.tables.location(location)?;
            depth += lines.len();
            within(Limit::StackDepth, depth, budget.limits.stack_depth)?;
            budget.expand(FRAME_COST * lines.len())?;
            for &line in lines.iter().rev() {
                let leaf = match self.frames.get(&line) {
                    Some(&known) => known,
                    None => self.new_frame(line, profile, budget)?,
                };
                stack = profile.extend_stack(stack, leaf);
            }
        }
        Ok(stack)
    }

    fn new_frame(
        &mut self,
        line: Line,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<FrameId> {
        let name = self.tables.name(line.name)?;
        let place = self.tables.place(&name, line.place);
        let named = line.kind.map_or_else(|| frame(&name), |kind| FrameView::new(&name, kind));
        let frame = FrameView { place: place.as_ref().map(Place::view), ..named };
        budget.expand(frame.bytes())?;
        budget.ask(frame.bytes())?;
        Ok(*self.frames.entry(line).or_insert(profile.frame_of(frame)))
    }

    fn new_series(
        &self,
        own: &[Label],
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<Vec<Option<SeriesId>>> {
        // pprof lets a label have several values, and a series does not.
        let mut values = BTreeMap::<Cow<str>, Vec<Cow<str>>>::new();
        for &[name, value] in own {
            budget.expand(self.tables.bytes(name)?.len() + self.tables.bytes(value)?.len())?;
            values.entry(self.tables.string(name)?).or_default().push(self.tables.string(value)?);
        }
        let joined: Vec<_> = values.into_iter().map(|(name, all)| (name, all.join(","))).collect();
        let pairs = joined.iter().map(|(name, value)| (&**name, &**value));
        let labels = pushed_labels(self.labels.clone(), pairs, budget)?;

        let types = self.columns.iter().map(|column| column.profile_type.clone());
        let series = types.chain(self.cpu_time.map(|_| Some(ProfileType::OnCpu))).map(|read| {
            let Some(profile_type) = read else { return Ok(None) };
            budget.count_labels(&labels)?;
            Ok(Some(profile.series(profile_type, labels.clone())))
        });
        series.collect()
    }

    fn refuse_negative_values(&self) -> Result<()> {
        if self.negative_samples == 0 {
            return Ok(());
        }
        let names = |negative: bool| {
            let columns = self.columns.iter().zip(&self.is_negative);
            (columns.filter(|(column, is)| column.profile_type.is_some() && **is == negative))
                .map(|(column, _)| column.id.sample_type().to_owned())
                .collect()
        };
        Err(ImportError::Negative {
            samples: self.negative_samples,
            negative: names(true),
            others: names(false),
        })
    }
}
