//! The labels that Pyroscope's Java SDK sends beside a recording, whose events name them by a `contextId`.

use foldhash::HashMap;

use crate::{
    batch::Limit,
    import::{
        Budget, ImportError, Result,
        protobuf::{Damaged, fields, numbers},
        within,
    },
};

/// `contexts = 1`, a map to messages with `labels = 1`, which is a map between ids; and `strings = 2`, a map from those.
#[derive(Default)]
pub struct Contexts<'a> {
    contexts: HashMap<u64, &'a [u8]>,
    strings: HashMap<u64, &'a [u8]>,
}

fn damaged(_: Damaged) -> ImportError {
    ImportError::Malformed("the form's part labels is damaged or cut short".to_owned())
}

fn entry(message: &[u8]) -> std::result::Result<(u64, &[u8]), Damaged> {
    fields(message).try_fold((0, &[][..]), |(key, value), field| match field? {
        (1, key) => Ok((key.number()?, value)),
        (2, value) => Ok((key, value.bytes()?)),
        _ => Ok((key, value)),
    })
}

impl<'a> Contexts<'a> {
    pub fn read(message: &'a [u8], budget: &mut Budget) -> Result<Self> {
        let mut all = Self::default();
        for field in fields(message) {
            let (map, value) = match field.map_err(damaged)? {
                (1, value) => (&mut all.contexts, value),
                (2, value) => (&mut all.strings, value),
                _ => continue,
            };
            budget.count(1)?;
            map.extend([value.bytes().and_then(entry).map_err(damaged)?]);
        }
        Ok(all)
    }

    /// The SDK forgets what is no longer in use, so an unknown one is empty.
    pub fn string(&self, id: u64, budget: &mut Budget) -> Result<&'a str> {
        let bytes = self.strings.get(&id).copied().unwrap_or_default();
        budget.expand(bytes.len())?;
        str::from_utf8(bytes).map_err(|_| damaged(Damaged))
    }

    pub fn labels(&self, id: u64, budget: &mut Budget) -> Result<Vec<(&'a str, &'a str)>> {
        let (context, mut labels) =
            (self.contexts.get(&id).copied().unwrap_or_default(), Vec::new());
        budget.expand(context.len())?;
        for field in fields(context) {
            if let (1, label) = field.map_err(damaged)? {
                let [name, value] =
                    label.bytes().and_then(|it| numbers(it, [1, 2])).map_err(damaged)?;
                labels.push((self.string(name, budget)?, self.string(value, budget)?));
                within(Limit::Labels, labels.len(), budget.limits.labels)?;
            }
        }
        labels.retain(|(name, _)| !name.is_empty());
        Ok(labels)
    }
}
