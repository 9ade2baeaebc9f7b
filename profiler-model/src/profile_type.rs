//! What a series measures, and which of those a query asks for.

use std::{fmt, str::FromStr};

/// What a series measures. Batches and the database carry its [id](Self::id), so new types need no new format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ProfileType {
    /// Nanoseconds spent running.
    OnCpu,
    /// Nanoseconds spent blocked or waiting for a CPU.
    OffCpu,
}

impl ProfileType {
    /// The type's name.
    pub fn id(&self) -> &'static str {
        match self {
            Self::OnCpu => "on_cpu",
            Self::OffCpu => "off_cpu",
        }
    }

    /// The type with exactly this name.
    pub fn from_id(id: &str) -> Option<Self> {
        [Self::OnCpu, Self::OffCpu].into_iter().find(|known| known.id() == id)
    }
}

/// The profile types that a query adds up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TypeSelection {
    /// Time spent running.
    #[default]
    OnCpu,
    /// Time spent not running.
    OffCpu,
    /// Both, which is all of a thread's time.
    Full,
}

impl TypeSelection {
    /// Every selection.
    pub const ALL: [Self; 3] = [Self::OnCpu, Self::OffCpu, Self::Full];

    /// The selected types.
    pub fn types(&self) -> &'static [ProfileType] {
        match self {
            Self::OnCpu => &[ProfileType::OnCpu],
            Self::OffCpu => &[ProfileType::OffCpu],
            Self::Full => &[ProfileType::OnCpu, ProfileType::OffCpu],
        }
    }

    /// Whether series of this type are selected.
    pub fn includes(&self, profile_type: &ProfileType) -> bool {
        self.types().contains(profile_type)
    }

    /// The name that users type.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::OnCpu => "on_cpu",
            Self::OffCpu => "off_cpu",
            Self::Full => "full",
        }
    }

    /// The selection in words, for a heading.
    pub fn title(&self) -> &'static str {
        match self {
            Self::OnCpu => "On-CPU time",
            Self::OffCpu => "Off-CPU time",
            Self::Full => "On-CPU and off-CPU time",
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
#[error("{0:?} is not a profile type: use on_cpu, off_cpu or full")]
pub struct UnknownType(String);

impl FromStr for TypeSelection {
    type Err = UnknownType;

    fn from_str(text: &str) -> Result<Self, UnknownType> {
        let found = Self::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(text));
        found.ok_or_else(|| UnknownType(text.to_owned()))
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
                .contains("on_cpu, off_cpu or full")
        );
    }
}
