//! The signals that end the server.

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tracing::info;

/// Tells any number of waiters that a signal asked the server to stop.
#[derive(Clone)]
pub struct Stop(watch::Receiver<bool>);

impl Stop {
    pub fn on_signals() -> anyhow::Result<Self> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // Without this, closing the terminal would leave the private Postgres running.
        let hang_up = hang_up_is_fatal().then(|| signal(SignalKind::hangup())).transpose()?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                Some(()) = async { hang_up?.recv().await } => {}
            }
            info!("stopping");
            sender.send_replace(true);
        });
        Ok(Self(receiver))
    }

    pub async fn requested(mut self) {
        // The sender only ever ends after it has sent.
        let _ = self.0.wait_for(|&stop| stop).await;
    }
}

/// Under `nohup` SIGHUP is ignored, and a handler would undo that.
fn hang_up_is_fatal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SignalKind::hangup().as_raw_value() - 1)) == 0)
}
