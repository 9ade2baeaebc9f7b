//! Pauses between tries.

use std::time::Duration;

use uuid::Uuid;

const FIRST: Duration = Duration::from_millis(250);

/// Between half of the pause and all of it, so that a fleet does not come back in step.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + f64::from(Uuid::new_v4().as_bytes()[0]) / 510.0)
}

/// Pauses that double.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: FIRST, longest }
    }

    /// Pauses for what the server has asked for, and then its own time.
    pub async fn pause(&mut self, asked_for: Option<Duration>) {
        tokio::time::sleep(asked_for.unwrap_or_default() + jittered(self.next)).await;
        self.next = self.longest.min(self.next * 2);
    }

    /// Says whether there had been a pause since the last reset.
    pub fn reset(&mut self) -> bool {
        std::mem::replace(&mut self.next, FIRST) > FIRST
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn jitter_spreads_a_pause_over_its_second_half() {
        let pause = Duration::from_secs(8);
        let pauses: BTreeSet<_> = (0..1000).map(|_| jittered(pause)).collect();
        assert!(pauses.iter().all(|it| (pause / 2..=pause).contains(it)), "{pauses:?}");
        assert!(pauses.len() > 100, "{pauses:?}");
    }
}
