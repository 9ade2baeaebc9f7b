//! How long records may lie in the ring if none is urgent. On a quiet node, waking up is most of what the agent costs.

use std::time::Duration;

use crate::time::Moment;

/// While programs start, and may be gone in a moment.
pub const BRISK: Duration = Duration::from_millis(100);
/// While there is a runtime, which alone can name its frames, or pods, whose owners may opt out.
const WATCHFUL: Duration = Duration::from_millis(250);
const SLOW: Duration = Duration::from_secs(2);

/// `stirred` is when a program last started, ended or loaded a file that was not known.
pub fn pause(stirred: Moment, now: Moment, is_watchful: bool) -> Duration {
    let (parts, longest) = if is_watchful { (32, WATCHFUL) } else { (8, SLOW) };
    ((now - stirred) / parts).clamp(BRISK, longest)
}
