//! Turns stack ids back into frames and names.

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;
use profiler_model::{FrameId, FrameKind, Profile, StackId};

use super::Snapshot;
use crate::storage::{Result, StackKey, StorageError};

impl Snapshot {
    /// Interns the stacks into `profile`. The answer has an entry for each of `keys`.
    pub async fn load_stacks(
        &mut self,
        keys: &HashSet<StackKey>,
        profile: &mut Profile,
    ) -> Result<HashMap<StackKey, StackId>> {
        // `UNION` visits a shared prefix once. `LIMIT` makes each step an index lookup, where the planner
        // might otherwise scan the table once for every level.
        let mut links: HashMap<StackKey, (StackKey, i64)> = sqlx::query_as::<_, (i64, i64, i64)>(
            "WITH RECURSIVE needed AS (
                 SELECT id, prefix_id, frame_id FROM stacks WHERE id = ANY($1)
                 UNION
                 SELECT prefix.* FROM needed, LATERAL (
                     SELECT id, prefix_id, frame_id FROM stacks WHERE id = needed.prefix_id LIMIT 1
                 ) AS prefix
             )
             SELECT * FROM needed",
        )
        .bind(keys.iter().map(|key| key.0).collect::<Vec<_>>())
        .fetch(&mut *self.connection)
        .map_ok(|(id, prefix, frame)| (StackKey(id), (StackKey(prefix), frame)))
        .try_collect()
        .await?;
        let frames =
            self.load_frames(links.values().map(|&(_, frame)| frame).collect(), profile).await?;

        let damaged = || StorageError::damaged("a stack");
        let mut stacks = HashMap::from_iter([(StackKey::EMPTY, StackId::EMPTY)]);
        let mut path = Vec::new();
        for mut key in keys.iter().copied() {
            // Each link is taken out as it is followed, so even a cycle would end.
            while !stacks.contains_key(&key) {
                let (prefix, frame) = links.remove(&key).ok_or_else(damaged)?;
                path.push((key, *frames.get(&frame).ok_or_else(damaged)?));
                key = prefix;
            }
            let mut stack = stacks[&key];
            while let Some((key, frame)) = path.pop() {
                stack = profile.extend_stack(stack, frame);
                stacks.insert(key, stack);
            }
        }
        Ok(stacks)
    }

    async fn load_frames(
        &mut self,
        ids: HashSet<i64>,
        profile: &mut Profile,
    ) -> Result<HashMap<i64, FrameId>> {
        let mut rows = sqlx::query_as::<_, (i64, i16, Vec<u8>)>(
            "SELECT id, kind, name FROM frames WHERE id = ANY($1)",
        )
        .bind(ids.into_iter().collect::<Vec<_>>())
        .fetch(&mut *self.connection);
        let mut frames = HashMap::default();
        while let Some((id, code, name)) = rows.try_next().await? {
            let kind = u8::try_from(code).ok().and_then(FrameKind::from_code);
            let kind =
                kind.ok_or_else(|| StorageError::newer(format_args!("frame kind {code}")))?;
            frames.insert(id, profile.frame(&String::from_utf8_lossy(&name), kind));
        }
        Ok(frames)
    }
}
