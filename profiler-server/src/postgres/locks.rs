//! The advisory locks by which replicas keep out of each other's way. Their high half spells `prof`.

/// The first of two keys. The second is a shard and a tier, so that a rollup that waits for a table holds up no upload.
pub const ATTACH: i32 = 0x7072_6f64;
pub const RETENTION: i64 = 0x7072_6f66_0000_0002;
pub const CAPTURES: i64 = 0x7072_6f66_0000_0003;
/// The first of two keys, plus a stage. The second is a hash of a shard, a slot and a work key.
pub const ROLLUPS: i32 = 0x7072_6f66;
/// Every transaction that writes ids shares it. A deletion takes it alone, to remove rows whose ids may be in a
/// cache, and so does the making of a shard.
pub const DICTIONARY: i64 = 0x7072_6f66_0000_0004;
/// The first of two keys. The second is an hour since 1970. Rollups share it, and a deletion takes it alone.
pub const HOUR: i32 = 0x7072_6f65;
/// A server holds it while it makes, migrates and distributes shards.
pub const SHARDS: i64 = 0x7072_6f66_0000_0005;
