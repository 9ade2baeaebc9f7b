//! Gives each sample type of a profile the id that Grafana's users know it by.

use super::{Options, malformed, tables::Tables};
use crate::{
    ProfileType, TypeId,
    import::{ImportError, Result},
    labels::shorten_value,
};

const MAX_SAMPLE_TYPES: usize = 64;

/// A word in a sample type, and the family that it shows. An earlier word decides.
const FAMILIES: [(&str, &str); 7] = [
    ("off_cpu", "off_cpu"),
    ("cpu", "process_cpu"),
    ("alloc_", "memory"),
    ("inuse_", "memory"),
    ("mutex_", "mutex"),
    ("block_", "block"),
    ("goroutines", "goroutines"),
];

/// One value of each sample.
pub struct Column {
    /// The sample type, as the profile names it.
    pub name: String,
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
    let family = options.family.as_deref().unwrap_or_else(|| family(&names, &period_type, options));

    let mut columns: Vec<Column> = Vec::new();
    for [name, unit] in &types {
        let id = TypeId::new([family, name, unit, &period_type, &period_unit]);
        let refusal = |why| ImportError::Malformed(format!("the type {id} {why}"));
        let mut column = Column { name: id.sample_type().to_owned(), profile_type: None };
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

/// The first part of the ids, for a profile that came without one.
fn family<'a>(names: &[&'a str], period_type: &'a str, options: &'a Options) -> &'a str {
    if names.contains(&"wall") {
        return "wall";
    }
    let shown = names.iter().map(|&name| options.display_names.get(name).map_or(name, |it| it));
    let known = shown.chain([period_type]).find_map(|name| {
        FAMILIES.iter().find(|(word, _)| name.contains(word)).map(|&(_, family)| family)
    });
    let fallback = if period_type.is_empty() { names.first().copied() } else { Some(period_type) };
    known.or(fallback).unwrap_or_default()
}
