//! Where the link to the server leaves orders, and the collector its progress with them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use profiler_model::fleet::{
    self, MAX_CAPTURE_DEPTH, MAX_CAPTURE_DURATION, MAX_CAPTURE_FREQUENCY, MAX_CAPTURES, Progress,
};
use tokio::sync::Notify;

use super::Order;
use crate::sync::Wakeup;

/// Stopped and late captures are still ordered for a while, so there can be more than run at once.
const MAX_ORDERS: usize = 4 * MAX_CAPTURES;

#[derive(Clone, Debug, Default)]
pub struct Board(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    notes: Mutex<Notes>,
    decided: Notify,
    collector: OnceLock<Arc<Wakeup>>,
}

#[derive(Debug, Default)]
struct Notes {
    new: Vec<Order>,
    stops: Vec<u64>,
    known: BTreeMap<u64, Known>,
}

#[derive(Debug)]
struct Known {
    progress: Progress,
    is_over: bool,
}

impl Board {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake_through(&self, collector: Arc<Wakeup>) {
        self.0.collector.get_or_init(|| collector);
    }

    /// Posts what is new among the server's orders.
    pub fn post(&self, orders: &[fleet::Order]) {
        let notes = &mut *self.notes();
        for order in orders.iter().take(MAX_ORDERS) {
            let (id, is_stopped) = (order.id, order.is_stopped);
            if let Some(known) = notes.known.get_mut(&id) {
                if is_stopped && !std::mem::replace(&mut known.progress.is_stopped, true) {
                    notes.stops.push(id);
                }
                continue;
            }
            let has_room =
                notes.known.values().filter(|known| !known.is_over).count() < 2 * MAX_CAPTURES;
            let taken = Order::of(order).filter(|_| has_room && !is_stopped);
            let progress = Progress { id, threads: taken.is_none().then_some(0), is_stopped };
            notes.known.insert(id, Known { progress, is_over: taken.is_none() });
            notes.new.extend(taken);
        }
        if !(notes.new.is_empty() && notes.stops.is_empty()) {
            self.0.collector.get().inspect(|it| it.raise());
        }
        // A database that was made anew counts its captures from 1 again, so none is remembered for longer than it is
        // ordered. The server orders no capture that it has had the last part of.
        notes
            .known
            .retain(|id, known| !known.is_over || orders.iter().any(|order| order.id == *id));
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.notes().known.values().map(|known| known.progress).collect()
    }

    /// Whether a capture is over, and is remembered until the server no longer orders it.
    pub fn has_leftovers(&self) -> bool {
        self.notes().known.values().any(|known| known.is_over)
    }

    /// Ends when the collector has taken or declined an order.
    pub async fn decided(&self) {
        self.0.decided.notified().await;
    }

    pub(super) fn has_news(&self) -> bool {
        let notes = self.notes();
        !(notes.new.is_empty() && notes.stops.is_empty())
    }

    /// The orders and the stops that have come since the last call.
    pub(super) fn take(&self) -> (Vec<Order>, Vec<u64>) {
        let notes = &mut *self.notes();
        (std::mem::take(&mut notes.new), std::mem::take(&mut notes.stops))
    }

    pub(super) fn set_threads(&self, id: u64, threads: u32) {
        if let Some(known) = self.notes().known.get_mut(&id) {
            known.is_over = threads == 0;
            if known.progress.threads.replace(threads).is_none() {
                self.0.decided.notify_one();
            }
        }
    }

    pub(super) fn finish(&self, id: u64) {
        if let Some(known) = self.notes().known.get_mut(&id) {
            known.is_over = true;
        }
    }
}

impl Order {
    /// The limits hold whatever the server asks for.
    fn of(order: &fleet::Order) -> Option<Self> {
        let selector = order.query.parse();
        let selector =
            selector.inspect_err(|error| tracing::warn!("declining capture {}: {error}", order.id));
        Some(Self {
            id: order.id,
            selector: selector.ok()?,
            period: Duration::from_secs(1) / order.frequency.clamp(1, MAX_CAPTURE_FREQUENCY),
            depth: order.depth.unwrap_or(0).min(MAX_CAPTURE_DEPTH),
            duration: Duration::from_millis(order.duration).min(MAX_CAPTURE_DURATION),
        })
    }
}
