//! Gives the collector, the describer and the namer a thread each, so that slow debug information never holds up the
//! ring, nor keeps a window's totals from the disk.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use profiler_model::Labels;
use profiler_service::metrics::Waiting;
use tokio::sync::{mpsc as async_mpsc, oneshot, watch};

use crate::account::Divider;
use crate::binary::truncation;
use crate::collect::{Abilities, Collector, CollectorOptions};
use crate::describe::{
    Cardinality, DatedWindow, Describer, LabelledWindow, NamedWindow, PodLabeller, Rules,
    ThreadLabeller,
};
use crate::footprint::{Footprint, release_free_memory};
use crate::inspect::{Debuginfod, Namer, SymbolOptions};
use crate::kubernetes::Pods;
use crate::metrics::Metrics;
use crate::sync::Wakeup;

/// Closed windows that may wait for their names. Beyond it the collector waits, and its windows grow
/// longer while the clocks go on counting.
const BACKLOG: usize = 64;
/// A window that has no names after this long gets a draft.
const DRAFT_AFTER: Duration = Duration::from_secs(1);

pub struct PipelineOptions {
    pub collector: CollectorOptions,
    pub symbols: SymbolOptions,
    /// The labels of every series.
    pub labels: Labels,
    pub rules: Rules,
    pub max_tasks: usize,
    pub pods: Option<Pods>,
}

/// The stage between the collector and the namer.
struct Describing {
    describer: Describer,
    to_name: SyncSender<(Arc<LabelledWindow>, Waiting)>,
    drafts: async_mpsc::Sender<NamedWindow>,
    metrics: Arc<Metrics>,
}

impl Describing {
    /// It returns once either neighbour has gone.
    fn run(mut self, closed: &Receiver<(DatedWindow, Waiting)>) -> Option<()> {
        // The namer drops a window when it is done with it.
        let mut undrafted = VecDeque::<(Instant, Weak<LabelledWindow>)>::new();
        loop {
            let patience =
                undrafted.front().map(|(due, _)| due.saturating_duration_since(Instant::now()));
            match closed.recv_timeout(patience.unwrap_or(Duration::MAX)) {
                Ok((window, waiting)) => {
                    let window = Arc::new(
                        self.metrics.health.describer.work(|| self.describer.label(window)),
                    );
                    undrafted.push_back((Instant::now() + DRAFT_AFTER, Arc::downgrade(&window)));
                    self.to_name.send((window, waiting)).ok()?;
                }
                Err(RecvTimeoutError::Timeout) => self.draft(&undrafted.pop_front()?.1)?,
                // An agent that is slow to stop gets killed.
                Err(RecvTimeoutError::Disconnected) => {
                    return undrafted.iter().try_for_each(|(_, window)| self.draft(window));
                }
            }
        }
    }

    fn draft(&self, window: &Weak<LabelledWindow>) -> Option<()> {
        let Some(draft) = window.upgrade().map(|it| it.named(None)) else { return Some(()) };
        self.drafts.blocking_send(draft).ok()
    }
}

fn name_windows(
    mut namer: Namer,
    windows: Receiver<(Arc<LabelledWindow>, Waiting)>,
    output: &async_mpsc::Sender<NamedWindow>,
    metrics: &Metrics,
) {
    let (mut cardinality, mut footprint) = (Cardinality::default(), Footprint::new());
    for (window, waiting) in windows {
        drop(waiting);
        let _busy = metrics.namer.start();
        let result = metrics.health.namer.work(|| {
            let [public, private] = window.stacks();
            window.named(Some(&namer.look_up(&public, &private))).limited(&mut cardinality)
        });
        drop(window);
        let number = result.header.number;
        if output.blocking_send(result).is_err() {
            return;
        }
        footprint.tidy(number);
    }
}

pub struct Pipeline {
    pub abilities: Abilities,
    /// The start of the first window.
    pub began: std::time::Instant,
    stop: Arc<Wakeup>,
    stop_downloads: Option<watch::Sender<bool>>,
    windows: async_mpsc::Receiver<NamedWindow>,
    outcome: oneshot::Receiver<Result<()>>,
}

impl Pipeline {
    /// Returns once sampling has begun.
    pub async fn start(options: PipelineOptions, metrics: &Arc<Metrics>) -> Result<Self> {
        let PipelineOptions { mut collector, symbols, labels, rules, max_tasks, pods } = options;
        truncation::survive()?;
        let pods = pods.map(|Pods { rule, list, directory }| {
            (collector.kernel.pods, collector.pods) = (rule, Some(list));
            PodLabeller::new(directory)
        });
        let threads = ThreadLabeller {
            fixed: Arc::new(labels),
            rules,
            pods: pods.as_ref().map(PodLabeller::names),
        };
        let (divider, is_on_cpu_only) = (Divider::new(max_tasks), collector.kernel.on_cpu_only);
        let describer = Describer { threads: threads.clone(), divider, pods, is_on_cpu_only };
        let (stop, stop_downloads) =
            (Arc::new(Wakeup::new()?), symbols.debuginfod.as_ref().map(Debuginfod::stopper));
        let watchdog = Arc::clone(&collector.inspect.watchdog);
        let (closed, to_describe) = mpsc::sync_channel(1);
        let (to_name, unnamed) = mpsc::sync_channel(BACKLOG);
        let (output, windows) = async_mpsc::channel(1);
        let ((report_start, started), (report_end, outcome)) =
            (oneshot::channel(), oneshot::channel());

        let (own_stop, own) = (Arc::clone(&stop), Arc::clone(metrics));
        thread::Builder::new().name("collector".to_owned()).spawn(move || {
            let send = |window| Ok(closed.send((window, own.naming_queue.enter()))?);
            // A send fails only if the agent is ending anyway.
            match Collector::start(collector, threads, Arc::clone(&own)) {
                Ok((collector, abilities)) => {
                    release_free_memory();
                    let _ = report_start.send(Ok((abilities, collector.began())));
                    let _ = report_end
                        .send(own.health.collector.work(|| collector.run(&own_stop, send)));
                }
                Err(error) => drop(report_start.send(Err(error))),
            }
        })?;

        let describing =
            Describing { describer, to_name, drafts: output.clone(), metrics: Arc::clone(metrics) };
        thread::Builder::new()
            .name("describer".to_owned())
            .spawn(move || describing.run(&to_describe))?;

        let own = Arc::clone(metrics);
        let name = move || {
            name_windows(Namer::new(symbols, watchdog, Arc::clone(&own)), unnamed, &output, &own);
        };
        thread::Builder::new().name("namer".to_owned()).spawn(name)?;

        let (abilities, began) = started.await.context("the collector failed")??;
        Ok(Self { abilities, began, stop, stop_downloads, windows, outcome })
    }

    /// Ends the current window now, and makes it the last.
    pub fn stop(&self) {
        self.stop.raise();
    }

    /// The same, when someone is waiting for the agent to exit.
    pub fn hurry(&self) {
        self.stop();
        if let Some(stop) = &self.stop_downloads {
            stop.send_replace(true);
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
