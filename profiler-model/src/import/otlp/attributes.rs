//! Turns attributes into labels.

use std::borrow::Cow;

use crate::{
    Labels, conventions,
    import::{Budget, Result, is_request_id, pushed_labels},
    labels::{CONTAINER, NODE, PROCESS, SERVICE_NAME, of_pod_label},
};

/// How the keys start that may hold secrets, or whose values would make a series for each process or thread.
const LEFT_OUT: [&str; 13] = [
    "process.command",
    "process.environment_variable.",
    "process.title",
    "process.pid",
    "process.parent_pid",
    "process.vpid",
    "process.creation.",
    "container.command",
    "thread.id",
    "cpu.logical_number",
    "pprof.",
    "profile.",
    "__",
];

/// The conventions have the first, and the collector writes the second.
const POD_LABELS: [&str; 2] = ["k8s.pod.label.", "k8s.pod.labels."];
/// What the eBPF profiler puts before the labels that a program gives its work.
const PROGRAMS_OWN: &str = "process.context.label.";

/// OpenTelemetry's name for a service that has none, which a program's name may follow.
const UNKNOWN_SERVICE: &str = "unknown_service";
/// Holds the service that a file names, if its upload names one too.
const FILES_SERVICE: &str = "exported_service_name";

/// A label, and the others that stand in for it, as they do for the agent.
const STAND_INS: [(&str, &[&str]); 3] = [
    (
        SERVICE_NAME,
        &[
            "k8s.deployment.name",
            "k8s.statefulset.name",
            "k8s.daemonset.name",
            "k8s.cronjob.name",
            "k8s.job.name",
            PROCESS,
        ],
    ),
    (NODE, &["host.name"]),
    (CONTAINER, &["container.name"]),
];

/// Whether an attribute becomes a label. The time that it takes does not depend on the key's length.
pub fn is_kept((key, text): (&str, &str)) -> bool {
    let mut parts = key[..key.floor_char_boundary(64)].split('.');
    let is_annotation =
        parts.next() == Some("k8s") && matches!(parts.nth(1), Some("annotation" | "annotations"));
    let key = key.strip_prefix(PROGRAMS_OWN).unwrap_or(key);
    let is_left_out = is_annotation || LEFT_OUT.iter().any(|start| key.starts_with(start));
    !(key.is_empty() || text.is_empty() || is_left_out || is_request_id(key))
}

/// Adds those of the attributes that are [kept](is_kept).
pub fn add<'a>(
    labels: Labels,
    attributes: impl IntoIterator<Item = (&'a str, &'a str)>,
    budget: &Budget,
) -> Result<Labels> {
    attributes.into_iter().filter(|&it| is_kept(it)).try_fold(labels, |labels, (key, text)| {
        let name: Cow<str> = match POD_LABELS.iter().find_map(|it| key.strip_prefix(it)) {
            Some(key) => of_pod_label(key).into(),
            None => {
                conventions::label_of(key).or(key.strip_prefix(PROGRAMS_OWN)).unwrap_or(key).into()
            }
        };
        pushed_labels(labels, [(&*name, text)], budget)
    })
}

/// Fills in what is missing. An upload that names its service has the last word on that.
pub fn complete(mut labels: Labels, of_upload: &Labels) -> Labels {
    for (name, others) in STAND_INS {
        let is_given = labels.get(name).is_some_and(|it| !it.starts_with(UNKNOWN_SERVICE));
        let other = others.iter().find_map(|it| labels.get(it)).filter(|_| !is_given);
        if let Some(value) = other.map(str::to_owned) {
            labels.set(name, value);
        }
    }
    if let Some(service) = of_upload.get(SERVICE_NAME) {
        let own = labels.get(SERVICE_NAME).filter(|it| ![service, UNKNOWN_SERVICE].contains(it));
        let own = own.unwrap_or_default().to_owned();
        labels.set(FILES_SERVICE, own);
        labels.set(SERVICE_NAME, service);
    }
    labels
}
