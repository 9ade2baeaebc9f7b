//! The advisory locks by which replicas keep out of each other's way. Their high half spells `prof`.

pub const ATTACH: i64 = 0x7072_6f66_0000_0001;
pub const RETENTION: i64 = 0x7072_6f66_0000_0002;
pub const CAPTURES: i64 = 0x7072_6f66_0000_0003;
/// The first of two keys, plus a stage. The second is a hash of a slot and a work key.
pub const ROLLUPS: i32 = 0x7072_6f66;
/// Every transaction that writes ids shares it. A deletion takes it alone, to remove rows whose ids may be in a cache.
pub const DICTIONARY: i64 = 0x7072_6f66_0000_0004;
/// The first of two keys. The second is an hour since 1970. Rollups share it, and a deletion takes it alone.
pub const HOUR: i32 = 0x7072_6f65;
