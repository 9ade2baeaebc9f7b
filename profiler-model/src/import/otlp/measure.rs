//! What a profile's values are, as the type that the same values get from any other format.

use std::collections::BTreeMap;

use profiler_proto::otlp::Profile;

use super::dictionary::Dictionary;
use crate::{
    ProfileType, TypeId, TypeSelection, conventions,
    import::{
        Result,
        types::{WALL, counts_samples, family, nanos},
    },
};

const NANOSECONDS: &str = "nanoseconds";

/// A type, and what a value of 1 is in its unit.
#[derive(Clone)]
pub struct Measure {
    pub id: TypeId,
    pub scale: u64,
}

impl Measure {
    /// The profile's own sample type. Time is in nanoseconds, the only unit of it that Grafana knows.
    pub fn of(profile: &Profile, dictionary: Dictionary) -> Result<Self> {
        let [name, unit] = dictionary.value_type(profile.sample_type)?;
        let [period_type, period_unit] = dictionary.value_type(profile.period_type)?;
        let given = dictionary.find(&profile.attribute_indices, &[conventions::FAMILY])?;
        if !given.is_empty() {
            return Ok(Self {
                id: TypeId::new([given, name, unit, period_type, period_unit]),
                scale: 1,
            });
        }
        let name = match name {
            "allocated_space" | "allocated_bytes" => "alloc_space",
            "allocated_objects" => "alloc_objects",
            other => other,
        };
        let scale = nanos(unit).unwrap_or(1);
        let (unit, period_unit) = (spelled(unit), spelled(period_unit));
        let no_others = BTreeMap::new();
        let id = TypeId::new(match (family(&[name], period_type, &no_others), name, unit) {
            ("wall", "wall", NANOSECONDS) => return Ok(Self { id: TypeId::new(WALL), scale }),
            ("memory", ..) => ["memory", name, unit, "space", "bytes"],
            (family, ..) => [family, name, unit, period_type, period_unit],
        });
        Ok(Self { id, scale })
    }

    /// The time that a profile stands for which counts the ticks of a clock, if it gives their period.
    pub fn as_time(&self, profile: &Profile, dictionary: Dictionary) -> Result<Option<Self>> {
        let [clock, unit] = dictionary.value_type(profile.period_type)?;
        let period = u64::try_from(profile.period).ok().filter(|&it| it > 0);
        let scale = period.zip(nanos(unit)).map(|(period, unit)| period.saturating_mul(unit));
        let id = match clock {
            _ if !counts_samples(self.id.sample_type(), self.id.sample_unit()) => None,
            "cpu" => TypeSelection::OnCpu.type_id(),
            "wall" => Some(TypeId::new(WALL)),
            _ => None,
        };
        Ok(id.zip(scale).map(|(id, scale)| Self { id, scale }))
    }

    /// `full` is a sum, and has none.
    pub fn profile_type(&self) -> Option<ProfileType> {
        ProfileType::from_type_id(self.id.clone())
    }
}

/// UCUM's units by the names that pprof gives them.
fn spelled(unit: &str) -> &str {
    match unit {
        "By" => "bytes",
        "1" => "count",
        _ if unit.starts_with('{') => "count",
        _ if nanos(unit).is_some() => NANOSECONDS,
        other => other,
    }
}
