//! The wall clock, in the Unix nanoseconds that batches and the database use.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const NANOS_PER_MILLI: i64 = 1_000_000;
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const NANOS_PER_HOUR: i64 = 3600 * NANOS_PER_SECOND;
pub const NANOS_PER_DAY: i64 = 24 * NANOS_PER_HOUR;
/// How far ahead of the server's clock a batch may end.
pub const MAX_SKEW: Duration = Duration::from_hours(1);

pub fn now_unix_nanos() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, nanos)
}

/// Saturates at 292 years.
pub fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// Days since 1970, in UTC.
pub fn day(unix_nanos: i64) -> i32 {
    i32::try_from(unix_nanos.div_euclid(NANOS_PER_DAY))
        .expect("64-bit nanoseconds span 213,504 days")
}

/// Hours since 1970.
pub fn hour(unix_nanos: i64) -> i32 {
    i32::try_from(unix_nanos.div_euclid(NANOS_PER_HOUR))
        .expect("64-bit nanoseconds span 5,124,096 hours")
}
