//! A task's waits carry their reason, which a thread dump does not tell.

use profiler_e2e::Profile;

use super::Run;

pub const BACK_PRESSURED: &str = "Decode clicks";
pub const IDLE: &str = "Audit -> Alerts: Writer";
const SLOW: &str = "Store clicks -> Receipts: Writer";

impl Run {
    /// Fails unless the task thread with this label is blocked for most of the time, for `reason`.
    #[track_caller]
    fn assert_blocked(&self, label: &str, value: &str, reason: &str) -> Profile {
        let thread = self.task_threads().with(label, value);
        let blocked = thread.with("state", "sleeping");
        assert!(blocked.seconds() > self.seconds / 2.0, "{value} is hardly blocked:\n{thread}");
        blocked.assert_share(0.95, &format!("has wait={reason}"), |it| it.label("wait") == reason);
        blocked.with("wait", reason)
    }

    pub fn a_socket_read_is_a_wait_for_the_network(&self) {
        let reads = self.assert_blocked("operator", "Fetch prices", "network");
        let function = "workload.Waits$FetchPrice.map";
        reads.assert_share(0.98, "is in the function", |it| it.has_calls(&[function]));
        let all = self.profile.under(function);
        all.assert_share(0.95, "is off the CPU", |it| it.label("state") != "running");
    }

    pub fn a_sleeping_operator_waits_for_a_timer(&self) {
        let sleeps = self.assert_blocked("operator", "Store clicks", "timer");
        assert_eq!(sleeps.values("vertex"), [SLOW]);
    }

    pub fn the_vertex_before_a_slow_one_shows_backpressure(&self) {
        let waits = self.assert_blocked("vertex", BACK_PRESSURED, "backpressure");
        // The mailbox also wakes by itself, and a wait that is still open has no waker.
        let woken = waits.filter(|it| !it.label("woken_by").is_empty());
        let slow = self.profile.with("vertex", SLOW);
        let tasks = slow.values("task");
        woken.assert_share(0.8, "is ended by the slow vertex", |it| {
            tasks.contains(&it.label("woken_by"))
        });
    }

    pub fn a_vertex_without_input_is_idle(&self) {
        self.assert_blocked("vertex", IDLE, "idle");
    }
}
