//! `run`: profiles until it is told to stop, and ships every window.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use profiler_model::fleet::Report;
use profiler_model::{labels, parse_duration};
use profiler_service::client::{ServerFlags, Servers};
use profiler_service::flags::parse_size;
use uuid::Uuid;

use super::kubernetes::KubernetesFlags;
use super::relay::Relay;
use super::sampling::SamplingFlags;
use super::signals::StopSignals;
use super::status;
use crate::collect::Watched;
use crate::describe::{OWN_LABELS, Releaser};
use crate::fleet::{self, Link, Reporter};
use crate::kernel::requirements::Survey;
use crate::kubernetes::{self, PodMetrics};
use crate::metrics::Metrics;
use crate::pipeline::Pipeline;
use crate::ship::{Shipper, Spool};
use crate::state_folder::StateFolder;
use crate::steer::Scope;

/// This leaves a series room for the labels that come from Kubernetes and from frameworks.
const MAX_FIXED_LABELS: usize = labels::MAX_LABELS / 2;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    server: ServerFlags,
    /// Profile this process and its descendants. Repeatable. Without --pid or --cgroup, the whole machine.
    #[arg(long, env = "PROFILER_PID", value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pid: Vec<u32>,
    /// Profile the processes in this cgroup and below it, on v1 or v2. Repeatable.
    #[arg(long, env = "PROFILER_CGROUP", value_name = "PATH", value_delimiter = ',')]
    cgroup: Vec<PathBuf>,
    /// Add a label to every profile, 32 at most. It may be `service_name`. Repeatable, and pairs may be separated by commas.
    #[arg(long, env = "PROFILER_LABEL", value_name = "NAME=VALUE", value_parser = parse_labels)]
    label: Vec<FixedLabels>,
    /// The value of the node label. Default: the host's name.
    #[arg(long, env = "PROFILER_NODE", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// The time that one batch covers, from 250ms to 5m.
    #[arg(long, env = "PROFILER_WINDOW", default_value = "10s", value_name = "DURATION", value_parser = parse_window)]
    window: Duration,
    /// Where batches are kept until the server has them. One agent uses it at a time.
    #[arg(
        long,
        env = "PROFILER_STATE_DIR",
        default_value = "/var/lib/cluster-profiler/agent",
        value_name = "DIR"
    )]
    state_dir: PathBuf,
    /// The most that unsent and held batches may take up. The oldest go first.
    #[arg(long, env = "PROFILER_SPOOL_SIZE", default_value = "256MiB", value_name = "SIZE", value_parser = parse_size::<u64>)]
    spool_size: u64,
    /// The share of the machine's CPU time above which the agent takes fewer samples. 100% turns that off.
    #[arg(long, env = "PROFILER_CPU_BUDGET", default_value = "2%", value_name = "PERCENT", value_parser = parse_share)]
    cpu_budget: f64,
    /// The share of the machine's CPU time for finding where JVMs allocate. With 0% they have only totals, in captures too.
    #[arg(long, env = "PROFILER_ALLOCATION_BUDGET", default_value = "0.1%", value_name = "PERCENT", value_parser = parse_budget)]
    allocation_budget: f64,
    /// Where to serve /healthz, /readyz and /metrics.
    #[arg(long, env = "PROFILER_LISTEN", default_value = "127.0.0.1:7071", value_name = "ADDRESS", value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

impl Run {
    pub async fn execute(self) -> Result<ExitCode> {
        let scope_in_words = self.describe_scope();
        let whole_machine = self.pid.is_empty() && self.cgroup.is_empty();
        let scope = if whole_machine {
            Scope::WholeMachine
        } else {
            Scope::chosen(&self.pid, &self.cgroup)?
        };
        let fixed: profiler_model::Labels =
            self.label.iter().flat_map(|list| list.0.iter().cloned()).collect();
        ensure!(
            fixed.len() <= MAX_FIXED_LABELS,
            "--label: at most {MAX_FIXED_LABELS} labels can be added"
        );
        let mut options = self.sampling.options(scope, self.window, self.node.as_deref(), fixed)?;
        options.collector.cpu_budget = self.cpu_budget;
        options.collector.watched = Watched::Within(self.allocation_budget);
        options.collector.kernel.sees_allocations &= self.allocation_budget > 0.0;
        let mut metrics = Metrics::new();
        let cluster = match self.kubernetes.policy(&options.labels, &options.rules)? {
            Some(policy) => {
                let api = self.kubernetes.api(self.node.as_deref()).await?;
                Some((api, policy, PodMetrics::new(metrics.registry())))
            }
            None => None,
        };
        let servers = Arc::new(Servers::new(self.server, "ingest")?);
        // A missing privilege comes first, as it would also be why the state folder cannot be written.
        Survey::require_privileges()?;

        let mut signals = StopSignals::listen()?;
        let (metrics, instance) = (Arc::new(metrics), Uuid::new_v4());
        let ready = status::serve(self.listen, Arc::clone(&metrics)).await?;
        let folder = tokio::select! {
            folder = StateFolder::take(&self.state_dir, instance) => folder?,
            _ = signals.next() => return Ok(ExitCode::SUCCESS),
        };
        let spool = Spool::open(&self.state_dir, self.spool_size, Arc::clone(&metrics))?;
        options.pods = match cluster {
            Some((api, policy, metrics)) => {
                Some(kubernetes::follow(api, policy, &self.state_dir, self.window, metrics).await)
            }
            None => None,
        };
        let directory = options.pods.as_ref().map(|pods| Arc::clone(&pods.directory));
        let releaser = directory.clone().map(Releaser);
        let shipper = Arc::new(Shipper::new(
            instance,
            spool,
            releaser,
            Arc::clone(&servers),
            Arc::clone(&metrics),
        ));
        let (board, calendar) =
            (options.collector.board.clone(), Arc::clone(&options.collector.calendar));
        let labels = options.labels.clone();
        let pipeline = Pipeline::start(options, &metrics).await?;
        ready.store(true, Ordering::Relaxed);
        tracing::info!("profiling {scope_in_words}, and sending to {}", servers.describe());

        let link = Link {
            servers,
            instance,
            predecessors: folder.predecessors().to_vec(),
            report: fleet::report(&labels, &scope_in_words, &pipeline.abilities),
            reporter: Reporter::new(Arc::clone(&metrics), Arc::clone(&shipper), directory),
            shipper: Arc::clone(&shipper),
            board,
            calendar,
        };
        Relay { pipeline, shipper, link, folder, signals, ready, metrics }
            .serve()
            .await
            .map(|()| ExitCode::SUCCESS)
    }

    fn describe_scope(&self) -> String {
        let pids = self.pid.iter().map(|pid| format!("process {pid}"));
        let parts: Vec<String> = pids
            .chain(self.cgroup.iter().map(|path| format!("cgroup {}", path.display())))
            .collect();
        if parts.is_empty() { Report::WHOLE_MACHINE.to_owned() } else { parts.join(", ") }
    }
}

#[derive(Clone)]
struct FixedLabels(Vec<(String, String)>);

/// A comma starts a new pair only if a name and `=` follow it, so a value can hold commas.
fn parse_labels(text: &str) -> Result<FixedLabels, String> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in text.split(',') {
        match (part.split_once('='), pairs.last_mut()) {
            (Some((name, value)), None) => pairs.push((name.to_owned(), value.to_owned())),
            (Some((name, value)), _) if labels::is_plain_name(name) => {
                pairs.push((name.to_owned(), value.to_owned()));
            }
            (_, Some((_, value))) => value.extend([",", part]),
            (None, None) => return Err("expected NAME=VALUE, such as env=prod".to_owned()),
        }
    }
    for (name, value) in &mut pairs {
        labels::validate_name(name).map_err(|error| error.to_string())?;
        if OWN_LABELS.contains(&name.as_str()) {
            let remedy = if name == labels::NODE { "use --node" } else { "choose another name" };
            return Err(format!("the agent sets the label {name} itself: {remedy}"));
        }
        if value.is_empty() {
            return Err(format!(
                "the label {name} has no value: expected NAME=VALUE, such as env=prod"
            ));
        }
        *value = labels::shorten_value(value).to_owned();
    }
    Ok(FixedLabels(pairs))
}

fn parse_window(text: &str) -> Result<Duration, String> {
    let window = parse_duration(text).map_err(|error| error.to_string())?;
    let is_sensible = (Duration::from_millis(250)..=Duration::from_mins(5)).contains(&window);
    is_sensible.then_some(window).ok_or_else(|| "expected a duration from 250ms to 5m".to_owned())
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
    let share = percent.filter(|&it| it > 0.0 && it <= 100.0).map(|it| it / 100.0);
    share.ok_or("expected a percentage above 0 and up to 100, such as 0.5%")
}

fn parse_budget(text: &str) -> Result<f64, &'static str> {
    let share = text.strip_suffix('%').and_then(|it| it.parse::<f64>().ok()).map(|it| it / 100.0);
    let is_usable = |&it: &f64| it == 0.0 || (1e-5..=1.0).contains(&it);
    share.filter(is_usable).ok_or("expected 0%, or a percentage from 0.001 to 100, such as 0.1%")
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:7071".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_separate_labels_but_may_also_be_part_of_a_value() {
        let pairs = parse_labels("env=prod,note=a, b,c,zone=x=y").unwrap().0;
        let pairs: Vec<_> =
            pairs.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(pairs, [("env", "prod"), ("note", "a, b,c"), ("zone", "x=y")]);
    }
}
