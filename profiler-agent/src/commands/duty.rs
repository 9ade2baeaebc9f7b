//! What `run` does once it samples: it relays windows and heartbeats, and at the end sends what is left.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;

use super::signals::StopSignals;
use crate::fleet::Link;
use crate::metrics::Metrics;
use crate::pipeline::Pipeline;
use crate::ship::Shipper;
use crate::state_folder::StateFolder;

/// How long the last batches are tried for. What is left stays in the spool for the next agent.
const LAST_FLUSH: Duration = Duration::from_secs(10);

pub struct Duty {
    pub pipeline: Pipeline,
    pub shipper: Arc<Shipper>,
    pub link: Link,
    pub folder: StateFolder,
    pub signals: StopSignals,
    pub ready: Arc<AtomicBool>,
    pub metrics: Arc<Metrics>,
}

impl Duty {
    pub async fn serve(self) -> Result<()> {
        let Self { mut pipeline, shipper, mut link, mut folder, mut signals, ready, metrics } =
            self;
        let mut ousted = None;
        let relay = async {
            let mut guard = std::pin::pin!(folder.guard(&metrics).fuse());
            loop {
                tokio::select! {
                    window = pipeline.next() => match window {
                        Some(window) => shipper.enqueue(window),
                        None => break,
                    },
                    _ = signals.next() => pipeline.hurry(),
                    reason = &mut guard => {
                        ousted = Some(reason);
                        pipeline.hurry();
                    }
                }
            }
        };
        tokio::select! {
            () = relay => ready.store(false, Ordering::Relaxed),
            _ = shipper.keep_sending() => {}
            never = link.run() => match never {},
        }
        let leave = async {
            tokio::join!(tokio::time::timeout(LAST_FLUSH, shipper.flush()), link.deregister())
        };
        tokio::select! {
            _ = leave => {}
            _ = signals.next() => {}
        }
        let lost = shipper.save();
        if lost > 0 {
            tracing::error!("lost {lost} batches, as neither the server nor the disk took them");
        }
        if let unsent @ 1.. = shipper.unsent() - lost {
            tracing::warn!(
                "{unsent} batches stay in {} for the next agent to send",
                folder.path().display()
            );
        }
        pipeline.finish().await?;
        ousted.map_or(Ok(()), Err)
    }
}
