//! The advisory locks by which replicas keep out of each other's way. Their high half spells `prof`.

pub const ATTACH: i64 = 0x7072_6f66_0000_0001;
pub const RETENTION: i64 = 0x7072_6f66_0000_0002;
pub const CAPTURES: i64 = 0x7072_6f66_0000_0003;
/// The first of two keys, plus a stage. The second is a hash of a slot and a lot.
pub const ROLLUPS: i32 = 0x7072_6f66;
