//! OpenTelemetry's semantic conventions, and the labels and kinds that they stand for here.

use crate::{
    FrameKind,
    labels::{CONTAINER, NAMESPACE, NODE, POD, PROCESS, SERVICE_NAME, TASK},
};

/// The instrumentation scope of our own exports, whose frames are named already.
pub const SCOPE: &str = "cluster-profiler";
/// A profile's attribute with the first part of its type's id.
pub const FAMILY: &str = "__name__";
/// A location's attribute.
pub const FRAME_TYPE: &str = "profile.frame.type";
/// A mapping's attribute in our own exports. A class's or a Python function's build is no executable's id.
pub const BUILD: &str = "cluster_profiler.build";
/// The attributes that may tell a mapping's build. An earlier one decides.
pub const BUILDS: [&str; 4] = [
    BUILD,
    "process.executable.build_id.gnu",
    "process.executable.build_id.go",
    "process.executable.build_id.htlhash",
];

/// Attributes, and the labels that mean the same.
const LABELS: [(&str, &str); 7] = [
    ("service.name", SERVICE_NAME),
    ("k8s.namespace.name", NAMESPACE),
    ("k8s.pod.name", POD),
    ("k8s.container.name", CONTAINER),
    ("k8s.node.name", NODE),
    ("process.executable.name", PROCESS),
    ("thread.name", TASK),
];

const FRAME_TYPES: [(&str, FrameKind); 5] = [
    ("native", FrameKind::Native),
    ("kernel", FrameKind::Kernel),
    ("jvm", FrameKind::Java),
    ("cpython", FrameKind::Python),
    ("synthetic", FrameKind::Synthetic),
];

pub fn label_of(attribute: &str) -> Option<&'static str> {
    LABELS.iter().find(|it| it.0 == attribute).map(|it| it.1)
}

pub fn attribute_of(label: &str) -> Option<&'static str> {
    LABELS.iter().find(|it| it.1 == label).map(|it| it.0)
}

/// Go, Rust and other runtimes' frames are native, as the agent's are.
pub fn kind_of(frame_type: &str) -> FrameKind {
    FRAME_TYPES.iter().find(|it| it.0 == frame_type).map_or(FrameKind::Native, |it| it.1)
}

pub fn frame_type_of(kind: FrameKind) -> &'static str {
    FRAME_TYPES.iter().find(|it| it.1 == kind).expect("the table has every kind").0
}
