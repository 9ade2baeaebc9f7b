//! The five-part names by which Grafana and Pyroscope's SDKs know profile types.

use std::{fmt, str::FromStr, sync::Arc};

/// `name:sample_type:sample_unit:period_type:period_unit`, such as `memory:alloc_space:bytes:space:bytes`. Only the
/// last two parts may be empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TypeId(Arc<str>);

impl TypeId {
    /// The longest part. A longer one is cut.
    pub const MAX_PART_BYTES: usize = 128;

    /// Joins any five texts. What would end a part, or the id before a selector, becomes `_`.
    pub fn new(parts: [&str; 5]) -> Self {
        const UNNAMED: [&str; 5] = ["profile", "samples", "count", "", ""];
        let parts = parts.into_iter().zip(UNNAMED).map(|(part, unnamed)| {
            let part = if part.is_empty() { unnamed } else { part };
            part[..part.floor_char_boundary(Self::MAX_PART_BYTES)].replace(is_reserved, "_")
        });
        Self(parts.collect::<Vec<_>>().join(":").into())
    }

    /// The whole id.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The family of types, such as `memory`.
    pub fn name(&self) -> &str {
        self.part(0)
    }

    /// What the values measure.
    pub fn sample_type(&self) -> &str {
        self.part(1)
    }

    /// The values' unit.
    pub fn sample_unit(&self) -> &str {
        self.part(2)
    }

    /// What passes between two samples.
    pub fn period_type(&self) -> &str {
        self.part(3)
    }

    /// The unit of that.
    pub fn period_unit(&self) -> &str {
        self.part(4)
    }

    /// Whether a profile tells what there is at one moment, and not what has happened since the last.
    pub fn is_snapshot(&self) -> bool {
        match self.sample_type() {
            "goroutine" | "goroutines" | "goroutineleak" | "threadcreate" | "live" => true,
            // What V8's heap profiler has in use.
            "space" | "objects" => self.period_type() == "space",
            other => other.starts_with("inuse_"),
        }
    }

    fn part(&self, index: usize) -> &str {
        self.0.split(':').nth(index).unwrap_or_default()
    }
}

fn is_reserved(c: char) -> bool {
    matches!(c, ':' | '{' | '}' | '"') || c.is_control()
}

impl fmt::Display for TypeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A text that [`TypeId::new`] could not have made.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a type id reads name:sample_type:sample_unit:period_type:period_unit")]
pub struct MalformedTypeId;

impl FromStr for TypeId {
    type Err = MalformedTypeId;

    fn from_str(text: &str) -> Result<Self, MalformedTypeId> {
        let is_sound = |(index, part): (usize, &str)| {
            (index > 2 || !part.is_empty())
                && part.len() <= Self::MAX_PART_BYTES
                && !part.contains(is_reserved)
        };
        let is_id = text.split(':').count() == 5 && text.split(':').enumerate().all(is_sound);
        if is_id { Ok(Self(text.into())) } else { Err(MalformedTypeId) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_parts_make_an_id_that_parses() {
        let id = TypeId::new(["perf", "cycles:u{\0}", "", "", ""]);
        assert_eq!(id.as_str(), "perf:cycles_u___:count::");
        assert_eq!(id.as_str().parse(), Ok(id));
    }

    #[test]
    fn an_id_has_five_parts_of_which_three_are_not_empty() {
        for text in ["", "cpu", "a:b:c", "a:b:c:d:e:f", "a::c:d:e", "a:b:c:d:{}"] {
            assert_eq!(text.parse::<TypeId>(), Err(MalformedTypeId), "{text}");
        }
    }
}
