//! What a series measures, and which of those a query asks for.

use std::{fmt, slice, str::FromStr, sync::LazyLock};

use crate::{TypeId, job_fact, memory, waits};

const NANOSECONDS: &str = "nanoseconds";
/// Grafana shows exactly this id as cores.
const ON_CPU: [&str; 5] = ["process_cpu", "cpu", NANOSECONDS, "cpu", NANOSECONDS];
const OFF_CPU: [&str; 5] = ["off_cpu", "off_cpu", NANOSECONDS, "off_cpu", NANOSECONDS];
const FULL: [&str; 5] = ["full", "wall", NANOSECONDS, "wall", NANOSECONDS];

/// The agents' other profiles, each with its heading. Users know them by their ids' [names](TypeId::name).
static NAMED: [(&LazyLock<TypeId>, &str); 4] = [
    (&waits::BLOCKER, "Lock holders"),
    (&waits::COUNT, "Waits"),
    (&memory::ALLOC, "Allocations"),
    (&memory::FAULTS, "New memory"),
];

fn title_if_named(id: &TypeId) -> Option<&'static str> {
    NAMED.iter().find(|(known, _)| ***known == *id).map(|(_, title)| *title)
}

/// What a series measures. Batches and the database carry its [id](Self::id), so new types need no new format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ProfileType {
    /// Nanoseconds spent running.
    OnCpu,
    /// Nanoseconds spent blocked or waiting for a CPU.
    OffCpu,
    /// Anything else, in its own unit: what another profiler measured, a [job's facts](crate::JobFact), [more of waits](waits), or [memory].
    Imported(TypeId),
}

impl ProfileType {
    /// The type's name.
    pub fn id(&self) -> &str {
        match self {
            Self::OnCpu => "on_cpu",
            Self::OffCpu => "off_cpu",
            Self::Imported(id) => id.as_str(),
        }
    }

    /// The type with exactly this name.
    pub fn from_id(id: &str) -> Option<Self> {
        let known = [Self::OnCpu, Self::OffCpu].into_iter().find(|known| known.id() == id);
        known.or_else(|| Self::from_type_id(id.parse().ok()?).filter(|found| found.id() == id))
    }

    /// The type under which samples with this id are stored. The id of `full` names a sum, and has none.
    ///
    /// CPU time is CPU time, whichever clock paced its samples, so the period does not count here.
    pub fn from_type_id(id: TypeId) -> Option<Self> {
        let measures =
            |parts: [&str; 5]| id.as_str().split(':').take(3).eq(parts.into_iter().take(3));
        if measures(ON_CPU) {
            Some(Self::OnCpu)
        } else if measures(OFF_CPU) {
            Some(Self::OffCpu)
        } else if id.as_str().split(':').eq(FULL) {
            None
        } else {
            Some(Self::Imported(id))
        }
    }

    /// The unit of the values.
    pub fn unit(&self) -> &str {
        match self {
            Self::OnCpu | Self::OffCpu => NANOSECONDS,
            Self::Imported(id) => id.sample_unit(),
        }
    }

    /// Whether its series hold facts for the server to read, and no profile.
    pub fn is_facts(&self) -> bool {
        matches!(self, Self::Imported(id) if [job_fact::FACTS, waits::FACTS, memory::FACTS].contains(&id.name()))
    }

    /// Whether its profiles are [snapshots](TypeId::is_snapshot).
    pub fn is_snapshot(&self) -> bool {
        matches!(self, Self::Imported(id) if id.is_snapshot())
    }
}

/// The profile types that a query adds up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TypeSelection {
    /// Time spent running.
    #[default]
    OnCpu,
    /// Time spent not running.
    OffCpu,
    /// Both, which is all of a thread's time.
    Full,
    /// One other type.
    Imported(TypeId),
    /// Every type. Their units differ, so this is for lists, and never for sums.
    Any,
}

impl TypeSelection {
    /// The selections of the time that agents measure.
    pub const ALL: [Self; 3] = [Self::OnCpu, Self::OffCpu, Self::Full];

    /// The agents' other profiles.
    pub fn others() -> impl Iterator<Item = Self> {
        NAMED.iter().map(|(id, _)| Self::Imported(TypeId::clone(id)))
    }

    /// The selection with this name, in any letter case, or with this [type id](Self::type_id).
    pub fn from_id(text: &str) -> Result<Self, UnknownType> {
        if let Ok(named) = text.parse() {
            return Ok(named);
        }
        let id = text.parse().map_err(|_| UnknownType {
            text: text.to_owned(),
            others: ", or an imported type's id, such as memory:alloc_space:bytes:space:bytes",
        })?;
        Ok(ProfileType::from_type_id(id).map_or(Self::Full, Self::from))
    }

    /// The [ids](ProfileType::id) of the selected types, unless every type is selected.
    pub fn ids(&self) -> Option<Vec<&str>> {
        const BOTH: &[ProfileType; 2] = &[ProfileType::OnCpu, ProfileType::OffCpu];
        let types = match self {
            Self::OnCpu => slice::from_ref(&BOTH[0]),
            Self::OffCpu => slice::from_ref(&BOTH[1]),
            Self::Full => BOTH,
            Self::Imported(id) => return Some(vec![id.as_str()]),
            Self::Any => return None,
        };
        Some(types.iter().map(ProfileType::id).collect())
    }

    /// Whether series of this type are selected.
    pub fn includes(&self, profile_type: &ProfileType) -> bool {
        match (self, profile_type) {
            (Self::Imported(selected), ProfileType::Imported(id)) => selected == id,
            (Self::OnCpu | Self::Full, ProfileType::OnCpu)
            | (Self::OffCpu | Self::Full, ProfileType::OffCpu)
            | (Self::Any, _) => true,
            _ => false,
        }
    }

    /// The name that users type.
    pub fn as_str(&self) -> &str {
        match self {
            Self::OnCpu => "on_cpu",
            Self::OffCpu => "off_cpu",
            Self::Full => "full",
            Self::Imported(id) if title_if_named(id).is_some() => id.name(),
            Self::Imported(id) => id.as_str(),
            Self::Any => "any",
        }
    }

    /// The name by which Grafana and pprof know the selection. Every type together has none.
    pub fn type_id(&self) -> Option<TypeId> {
        match self {
            Self::OnCpu => Some(TypeId::new(ON_CPU)),
            Self::OffCpu => Some(TypeId::new(OFF_CPU)),
            Self::Full => Some(TypeId::new(FULL)),
            Self::Imported(id) => Some(id.clone()),
            Self::Any => None,
        }
    }

    /// The unit of the values. Every type together has none.
    pub fn unit(&self) -> &str {
        match self {
            Self::OnCpu | Self::OffCpu | Self::Full => NANOSECONDS,
            Self::Imported(id) => id.sample_unit(),
            Self::Any => "",
        }
    }

    /// Whether it is one type, whose profiles are [snapshots](TypeId::is_snapshot).
    pub fn is_snapshot(&self) -> bool {
        matches!(self, Self::Imported(id) if id.is_snapshot())
    }

    /// The selection in words, for a heading.
    pub fn title(&self) -> &str {
        match self {
            Self::OnCpu => "On-CPU time",
            Self::OffCpu => "Off-CPU time",
            Self::Full => "On-CPU and off-CPU time",
            Self::Imported(id) => title_if_named(id).unwrap_or(id.sample_type()),
            Self::Any => "Every type",
        }
    }
}

impl From<ProfileType> for TypeSelection {
    fn from(profile_type: ProfileType) -> Self {
        match profile_type {
            ProfileType::OnCpu => Self::OnCpu,
            ProfileType::OffCpu => Self::OffCpu,
            ProfileType::Imported(id) => Self::Imported(id),
        }
    }
}

impl fmt::Display for TypeSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A name that selects no profile type.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{text:?} is not a profile type: use on_cpu, off_cpu, full, blocker, wait_count, alloc or faults{others}"
)]
pub struct UnknownType {
    text: String,
    others: &'static str,
}

/// Takes only the names of the agents' types.
impl FromStr for TypeSelection {
    type Err = UnknownType;

    fn from_str(text: &str) -> Result<Self, UnknownType> {
        let found = Self::ALL
            .into_iter()
            .chain(Self::others())
            .find(|known| known.as_str().eq_ignore_ascii_case(text));
        found.ok_or_else(|| UnknownType { text: text.to_owned(), others: "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selections_parse_in_any_letter_case() {
        assert_eq!("OFF_cpu".parse(), Ok(TypeSelection::OffCpu));
        assert_eq!("Full".parse(), Ok(TypeSelection::Full));
        assert!(
            "cpu"
                .parse::<TypeSelection>()
                .unwrap_err()
                .to_string()
                .contains("on_cpu, off_cpu, full")
        );
    }

    #[test]
    fn a_type_id_selects_what_has_that_id() {
        let memory = TypeSelection::from_id("memory:alloc_space:bytes:space:bytes").unwrap();
        assert_eq!(memory.unit(), "bytes");
        for selection in
            TypeSelection::ALL.into_iter().chain(TypeSelection::others()).chain([memory])
        {
            let id = selection.type_id().unwrap();
            assert_eq!(TypeSelection::from_id(id.as_str()), Ok(selection));
        }
        assert!(TypeSelection::from_id("any").is_err());
    }

    #[test]
    fn cpu_time_is_stored_under_one_name() {
        let id = "process_cpu:cpu:nanoseconds::";
        assert_eq!(ProfileType::from_type_id(id.parse().unwrap()), Some(ProfileType::OnCpu));
        assert_eq!(ProfileType::from_id(id), None);
    }
}
