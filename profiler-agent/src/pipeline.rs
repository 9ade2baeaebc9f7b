//! Runs the collector and the namer, each on a thread of its own, so that slow debug information never
//! holds up the ring.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use profiler_model::{CaptureMark, Profile};
use profiler_service::metrics::Waiting;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::{mpsc as async_mpsc, oneshot, watch};

use crate::code::truncation;
use crate::collect::{Abilities, Collector, CollectorOptions};
use crate::kubernetes::Pods;
use crate::metrics::Metrics;
use crate::symbols::{Debuginfod, Namer, SymbolOptions};
use crate::window::ClosedWindow;

/// Closed windows that may wait for their names. Beyond it the collector waits, and its windows grow
/// longer while the clocks go on counting.
pub const BACKLOG: usize = 64;
/// Debug information nests, and its parser recurses.
const NAMER_STACK_BYTES: usize = 64 << 20;

pub struct NamedWindow {
    pub start_unix_nanos: i64,
    pub duration_nanos: u64,
    pub closed: Instant,
    pub profile: Profile,
    pub captures: Vec<CaptureMark>,
}

pub struct Pipeline {
    pub abilities: Abilities,
    stop: Arc<OwnedFd>,
    stop_downloads: Option<watch::Sender<bool>>,
    stop_waiting: Option<Arc<AtomicBool>>,
    windows: async_mpsc::Receiver<NamedWindow>,
    outcome: oneshot::Receiver<Result<()>>,
}

impl Pipeline {
    /// Returns once sampling has begun.
    pub async fn start(
        mut options: CollectorOptions,
        symbols: SymbolOptions,
        pods: Option<Pods>,
        metrics: &Arc<Metrics>,
    ) -> Result<Self> {
        truncation::survive()?;
        let (mut labeller, stop_waiting) = pods
            .map(|Pods { rule, list, labeller }| {
                (options.kernel.pods, options.pods) = (rule, Some(list));
                options.captures.pods = Some(labeller.names());
                let stopper = labeller.stopper();
                (labeller, stopper)
            })
            .unzip();
        options.captures.labels = symbols.labels.clone();
        let stop_downloads = symbols.debuginfod.as_ref().map(Debuginfod::stopper);
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let (closed, to_name) = mpsc::sync_channel::<(ClosedWindow, Waiting)>(BACKLOG);
        let (output, windows) = async_mpsc::channel(1);
        let ((report_start, started), (report_end, outcome)) =
            (oneshot::channel(), oneshot::channel());

        let (own_stop, own_metrics) = (Arc::clone(&stop), Arc::clone(metrics));
        thread::Builder::new().name("collector".to_owned()).spawn(move || {
            let queue = own_metrics.naming_queue.clone();
            let send = |window| Ok(closed.send((window, queue.enter()))?);
            // A send fails only if the agent is ending anyway.
            match Collector::start(options, own_metrics) {
                Ok((collector, abilities)) => {
                    release_free_memory();
                    let _ = report_start.send(Ok(abilities));
                    let _ = report_end.send(collector.run(&own_stop, send));
                }
                Err(error) => drop(report_start.send(Err(error))),
            }
        })?;

        let own_metrics = Arc::clone(metrics);
        thread::Builder::new().name("namer".to_owned()).stack_size(NAMER_STACK_BYTES).spawn(
            move || {
                let mut namer = Namer::new(symbols, Arc::clone(&own_metrics));
                for (mut window, waiting) in to_name {
                    if let Some(labeller) = &mut labeller {
                        labeller.label(&mut window);
                    }
                    let ClosedWindow {
                        start_unix_nanos,
                        duration_nanos,
                        closed,
                        entries,
                        captures,
                        ..
                    } = window;
                    drop(waiting);
                    let _busy = own_metrics.namer.start();
                    let window = NamedWindow {
                        start_unix_nanos,
                        duration_nanos,
                        closed,
                        profile: namer.profile(&entries),
                        captures,
                    };
                    if output.blocking_send(window).is_err() {
                        return;
                    }
                    release_free_memory();
                }
            },
        )?;

        let abilities = started.await.context("the collector failed")??;
        Ok(Self { abilities, stop, stop_downloads, stop_waiting, windows, outcome })
    }

    /// Ends the current window now, and makes it the last.
    pub fn stop(&self) {
        // An eventfd takes any number of small writes.
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
    }

    /// The same, when someone is waiting for the agent to exit.
    pub fn hurry(&self) {
        self.stop();
        if let Some(stop) = &self.stop_downloads {
            stop.send_replace(true);
        }
        if let Some(stop) = &self.stop_waiting {
            stop.store(true, Ordering::Relaxed);
        }
    }

    /// The next window, until the last has come or a thread has failed.
    pub async fn next(&mut self) -> Option<NamedWindow> {
        self.windows.recv().await
    }

    /// Why the windows ended.
    pub async fn finish(self) -> Result<()> {
        self.stop();
        self.outcome.await.context("the collector failed")?
    }
}

/// glibc keeps freed memory unless asked, and parsing BTF or debug information frees a lot.
fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
