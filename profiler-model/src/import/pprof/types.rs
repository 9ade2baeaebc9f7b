//! Gives each sample type of a profile the id that Grafana's users know it by.

use super::{Options, malformed, tables::Tables};
use crate::{
    ProfileType, TypeId,
    import::{
        ImportError, Result,
        types::{counts_samples, family, is_counter, nanos},
    },
    labels::shorten_value,
};

const MAX_SAMPLE_TYPES: usize = 64;

/// The sample types of Go's heap file, and those of its mutex and block files.
const GO_FILES: [&[&str]; 2] =
    [&["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"], &["contentions", "delay"]];

/// How to work out the CPU time of a profile that does not give it in nanoseconds.
#[derive(Clone, Copy)]
pub struct CpuTime {
    pub column: usize,
    /// The nanoseconds that a value of 1 stands for, if the profile says.
    pub nanos: Option<u64>,
}

/// One value of each sample.
pub struct Column {
    pub id: TypeId,
    /// Nothing, if the column was not asked for.
    pub profile_type: Option<ProfileType>,
}

pub fn columns(tables: &Tables, options: &Options) -> Result<Vec<Column>> {
    if tables.sample_types.len() > MAX_SAMPLE_TYPES {
        return Err(malformed(format_args!("it has more than {MAX_SAMPLE_TYPES} sample types")));
    }
    let pair =
        |[name, unit]: [u64; 2]| Ok([tables.short_string(name)?, tables.short_string(unit)?]);
    let types = tables.sample_types.iter().copied().map(pair).collect::<Result<Vec<_>>>()?;
    let names: Vec<&str> = types.iter().map(|[name, _]| &**name).collect();
    if let Some(missing) = options.only.iter().find(|asked| !names.contains(&asked.as_str())) {
        return Err(ImportError::Malformed(format!(
            "the profile has no sample type {missing:?}; it has {}",
            shorten_value(&format!("{names:?}"))
        )));
    }
    let [period_type, period_unit] = pair(tables.period_type)?;
    let family = (options.family.as_deref().or(tables.family()))
        .unwrap_or_else(|| family(&names, &period_type, &options.display_names));

    let mut columns: Vec<Column> = Vec::new();
    for [name, unit] in &types {
        let id = TypeId::new([family, name, unit, &period_type, &period_unit]);
        let refusal = |why| ImportError::Malformed(format!("the type {id} {why}"));
        let mut column = Column { id: id.clone(), profile_type: None };
        if options.only.is_empty() || options.only.iter().any(|asked| asked == name) {
            column.profile_type = ProfileType::from_type_id(id.clone());
            if column.profile_type.is_none() {
                return Err(refusal(
                    "is the sum of on_cpu and off_cpu; push it under another name",
                ));
            }
            if columns.iter().any(|earlier| earlier.profile_type == column.profile_type) {
                return Err(refusal("is in the profile twice, and would be counted twice"));
            }
        }
        columns.push(column);
    }
    Ok(columns)
}

/// It comes from one column only, and from none if the profile has a column of `on_cpu`, read or not.
pub fn cpu_time(tables: &Tables, columns: &[Column]) -> Option<CpuTime> {
    let timed = columns.iter().enumerate().find_map(|(column, Column { id, .. })| {
        let nanos = nanos(id.sample_unit()).filter(|_| id.sample_type() == "cpu")?;
        Some(CpuTime { column, nanos: Some(nanos) })
    });
    let counted = || {
        columns.iter().enumerate().find_map(|(column, Column { id, .. })| {
            let unit = nanos(id.period_unit()).filter(|_| {
                counts_samples(id.sample_type(), id.sample_unit()) && id.period_type() == "cpu"
            })?;
            let period = u64::try_from(tables.period).ok().filter(|&period| period > 0);
            Some(CpuTime { column, nanos: period.map(|period| period.saturating_mul(unit)) })
        })
    };
    timed.or_else(counted).filter(|it| {
        let Column { id, profile_type } = &columns[it.column];
        id.name() == "process_cpu" && matches!(profile_type, Some(ProfileType::Imported(_)))
    })
}

/// The types that are read, and that Go's runtime would count from the program's start.
pub fn counters(columns: &[Column]) -> Vec<ProfileType> {
    let counters = columns.iter().filter(|it| is_counter(&it.id));
    counters.filter_map(|it| it.profile_type.clone()).collect()
}

pub fn are_gos(columns: &[Column]) -> bool {
    let names: Vec<_> = columns.iter().map(|it| it.id.sample_type()).collect();
    GO_FILES.contains(&names.as_slice())
}
