//! What the user has chosen: which pods to profile, and which of their labels to pass on.

use profiler_common::control::pods;
use profiler_model::labels::of_pod_label;

use super::pod::Pod;

/// What becomes of a pod that the API server has not told of.
#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum UnknownPods {
    /// Profile it, and keep that on the node until it is known not to have opted out.
    Hold,
    /// Profile it, and soon send that without Kubernetes' labels, though it may have opted out.
    Profile,
    /// Leave it alone until it is known.
    Skip,
}

/// A pod label that is passed on.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct LabelKey {
    /// As Kubernetes writes it.
    pub key: String,
    /// As a selector does.
    pub name: String,
}

impl LabelKey {
    pub fn new(key: &str) -> Self {
        Self { key: key.to_owned(), name: of_pod_label(key) }
    }
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// If there are any, nothing outside them is profiled.
    pub namespaces: Vec<String>,
    pub excluded_namespaces: Vec<String>,
    pub unknown: UnknownPods,
    pub labels: Vec<LabelKey>,
}

impl Policy {
    pub(super) fn permits(&self, pod: &Pod) -> bool {
        !pod.has_opted_out
            && (self.namespaces.is_empty() || self.namespaces.contains(&pod.namespace))
            && !self.excluded_namespaces.contains(&pod.namespace)
    }

    pub fn samples_unknown(&self) -> bool {
        self.unknown != UnknownPods::Skip
    }

    /// Whether the processes outside all pods are profiled.
    pub(super) fn permits_node(&self) -> bool {
        self.namespaces.is_empty()
    }

    /// The kernel's rule is the one for unknown pods, so that it holds from a pod's first instruction.
    pub fn kernel_rule(&self) -> u32 {
        if self.samples_unknown() { pods::ALL_BUT_LISTED } else { pods::ONLY_LISTED }
    }
}
