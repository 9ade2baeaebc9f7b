//! Finds the series that a deletion touches.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;
use profiler_model::{Labels, Series, labels};
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::Deletion;
use crate::storage::{
    Result, chunk::SeriesKey, dictionary::label_key, packing::unpack_series,
    rollup::services::service_of, snapshot::Keys,
};

/// Stored series, each with its owner's id.
#[derive(Default)]
pub struct Found(pub HashMap<SeriesKey, (i64, Series)>);

/// The sums of the services that some series are a part of, and all parts of those sums.
pub struct Services {
    pub sums: Found,
    pub parts: Found,
}

impl Found {
    pub async fn matching(connection: &mut PgConnection, deletion: &Deletion) -> Result<Self> {
        let keep = |it: &Series| deletion.takes(it);
        let mut found = Self::default();
        found.add(connection, &Keys::of(&deletion.selector), false, keep).await?;
        Ok(found)
    }

    pub fn owners(&self) -> Vec<i64> {
        self.0.values().map(|&(owner, _)| owner).collect::<BTreeSet<_>>().into_iter().collect()
    }

    async fn add(
        &mut self,
        connection: &mut PgConnection,
        keys: &Keys,
        is_service: bool,
        keep: impl Fn(&Series) -> bool,
    ) -> Result<()> {
        let select = format!(
            "SELECT id, owner_id, profile_type, labels FROM series WHERE {} is_service
             AND (cardinality($1) = 0 OR label_keys @> $1) AND (cardinality($2) = 0 OR label_keys && $2)",
            if is_service { "" } else { "NOT" }
        );
        // Only a plan for these very keys uses their index.
        let select = sqlx::query(AssertSqlSafe(select)).persistent(false);
        let mut rows = select.bind(&keys.all_of).bind(&keys.one_of).fetch(connection);
        while let Some(row) = rows.try_next().await? {
            let series = unpack_series(row.try_get(2)?, row.try_get(3)?)?;
            if keep(&series) {
                self.0.insert(SeriesKey(row.try_get(0)?), (row.try_get(1)?, series));
            }
        }
        Ok(())
    }
}

impl Services {
    pub async fn of(
        connection: &mut PgConnection,
        series: impl Iterator<Item = &Series>,
    ) -> Result<Self> {
        let services: HashSet<Series> = series.cloned().map(service_of).collect();
        let narrowing = [labels::SOURCE, labels::NAMESPACE, labels::SERVICE_NAME].map(String::from);
        let groups: HashSet<Labels> =
            services.iter().map(|it| it.labels.only(&narrowing)).collect();
        let (mut sums, mut parts) = (Found::default(), Found::default());
        for group in groups {
            let all_of = group.iter().map(|(name, value)| label_key(name, value)).collect();
            let keys = Keys { all_of, one_of: Vec::new() };
            sums.add(connection, &keys, true, |it| services.contains(it)).await?;
            let is_part = |it: &Series| services.contains(&service_of(it.clone()));
            parts.add(connection, &keys, false, is_part).await?;
        }
        Ok(Self { sums, parts })
    }
}
