//! The names of processes, kept for as long as their time is being counted.

use std::fs;
use std::sync::Arc;

use profiler_common::identity::{Origin, ProcessId};
use rustc_hash::FxHashMap;

/// The `process` of kernel threads, which have no executable.
const KERNEL: &str = "[kernel]";
/// How often a process's cgroup is read again, in case it was moved.
const REFRESH: u64 = 30_000_000_000;

#[derive(Debug, Eq, Hash, PartialEq)]
pub struct ProcessNames {
    pub process: String,
    pub service: String,
}

struct Known {
    names: Arc<ProcessNames>,
    unit: Option<String>,
    looked_up: u64,
    seen: u64,
}

#[derive(Default)]
pub struct Processes(FxHashMap<ProcessId, Known>);

impl Processes {
    pub fn observe(&mut self, id: ProcessId, origin: &Origin, now: u64) {
        if let Some(known) = self.0.get_mut(&id).filter(|known| now < known.looked_up + REFRESH) {
            known.seen = now;
            return;
        }
        // A process that is gone was most likely where its parent is.
        let remembered = || [id, origin.parent].iter().find_map(|id| self.0.get(id))?.unit.clone();
        let unit = match cgroups_of(id) {
            Some(cgroups) => service_unit(&cgroups).map(str::to_owned),
            None => remembered(),
        };
        let process = match origin.executable.bytes() {
            [] => KERNEL.to_owned(),
            name => String::from_utf8_lossy(name).into_owned(),
        };
        let names = Arc::new(ProcessNames {
            service: unit.clone().unwrap_or_else(|| process.clone()),
            process,
        });
        self.0.insert(id, Known { names, unit, looked_up: now, seen: now });
    }

    pub fn names(&self, id: ProcessId) -> Option<Arc<ProcessNames>> {
        self.0.get(&id).map(|known| Arc::clone(&known.names))
    }

    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|_, known| known.seen >= time);
    }
}

/// The text of `/proc/PID/cgroup`, unless the process has exited.
fn cgroups_of(id: ProcessId) -> Option<String> {
    let cgroups = fs::read(format!("/proc/{}/cgroup", id.pid)).ok()?;
    // Read afterwards, this shows that the PID had not been reused.
    let stat = fs::read(format!("/proc/{}/stat", id.pid)).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
    let (state, threads, ticks) =
        (*fields.first()?, *fields.get(17)?, fields.get(19)?.parse::<u64>().ok()?);
    let started = id.started / (1_000_000_000 / rustix::param::clock_ticks_per_second());
    let has_exited = matches!(state, "Z" | "X") && threads == "1";
    (ticks == started && !has_exited).then(|| String::from_utf8_lossy(&cgroups).into_owned())
}

/// The systemd service that a process belongs to. One in a scope, such as a login session or a
/// container, belongs to none, even if a service lies further up.
fn service_unit(cgroups: &str) -> Option<&str> {
    let paths = ["name=systemd", ""].into_iter().flat_map(|controller| {
        cgroups.lines().filter_map(move |line| {
            line.split_once(':')?.1.strip_prefix(controller)?.strip_prefix(':')
        })
    });
    let mut units = paths
        .flat_map(|path| path.rsplit('/'))
        .filter_map(|part| Some((part, part.rsplit_once('.')?.1)));
    let (unit, kind) = units.find(|(_, kind)| matches!(*kind, "service" | "scope"))?;
    (kind == "service").then_some(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_unit_counts_if_it_is_a_service() {
        let cases = [
            ("0::/system.slice/nginx.service\n", Some("nginx.service")),
            ("0::/system.slice/systemd-udevd.service/udev\n", Some("systemd-udevd.service")),
            (
                "4:cpu:/x.service\n1:name=systemd:/system.slice/cron.service\n0::/\n",
                Some("cron.service"),
            ),
            ("0::/user.slice/user-1.slice/user@1.service/app.slice/term.scope\n", None),
            ("0::/\n", None),
        ];
        for (cgroups, unit) in cases {
            assert_eq!(service_unit(cgroups), unit, "{cgroups}");
        }
    }
}
