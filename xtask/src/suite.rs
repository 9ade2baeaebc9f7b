//! The test suites: what each needs, and how it runs.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::arch::Arch;
use crate::cargo::{self, Build};
use crate::clients;
use crate::command::{Run, announce, as_root, debugging_variables};
use crate::guest::{self, Guest};
use crate::java::{self, Java};
use crate::kubernetes;
use crate::kubernetes::node::{self, Node};
use crate::setup::{self, packages};
use crate::{citus, go, page, paths, python};

/// The end-to-end tests measure CPU time, so they would disturb each other.
const ONE_AT_A_TIME: &str = "--test-threads=1";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// Every crate's own tests, and the page's; needs no root
    Unit,
    /// The server's tests on a Citus coordinator with two workers. Citus must be installed (only by name)
    Citus,
    /// Stacks, names, time and scope, on this machine's kernel
    Capture,
    /// Programs on musl, without unwind tables or with moved code, and OpenSSL
    Images,
    /// The agent's commands, flags and refusals
    Commands,
    /// Agent, server and Postgres together, read through the HTTP API
    Pipeline,
    /// Faults of agents, servers and Postgres; captures; the registry
    Fleet,
    /// Stalled mounts, volumes and locks, and what the agent says of its health
    Harm,
    /// Very many threads, binaries and mappings (with --all)
    Scale,
    /// Pod labels and opting out, against a real Kubernetes API server
    Pods,
    /// The Helm chart, the plain manifests and the alert rules
    Deploy,
    /// Grafana's Go client, the dashboards, pprof and Pyroscope's Python SDK
    Clients,
    /// Grafana's flame graph panel in Chromium (with --all)
    GrafanaPanel,
    /// The server's page in Chromium, with a Flink job
    Browser,
    /// Java stacks, thread names, rules, Flink and Spark, on JDK 17
    Jvm,
    /// The same on JDK 8, 11, 21 and 25, the other collectors, Flink 1.20 and Spark 4.3 (with --all)
    JvmMatrix,
    /// Jobs with a planted cause and their verdicts, on clusters of Flink 2.3 and Spark 3.5 (with --all)
    Jobs,
    /// The same on every other release from Flink 1.15 and Spark 3.3 on, and PyFlink (with --all)
    JobsMatrix,
    /// Python stacks, waits and thread names, on the distribution's Python
    Python,
    /// The same on Python 3.10 to 3.14, and py-spy and PySpark (with --all)
    PythonMatrix,
    /// Go's stacks and names, stripped and through cgo
    Go,
    /// The same on Go 1.19, and the refusal of 1.17 (with --all)
    GoMatrix,
    /// Names from a perf map, with Node.js (with --all)
    Node,
    /// Whole-machine mode, CPU hotplug and lockdown in a Linux 6.1 guest
    Machine,
    /// Those and the capture tests in that guest (with --all)
    #[value(name = "linux-6.1")]
    Linux6_1,
    /// The same on Linux 6.12 (with --all)
    #[value(name = "linux-6.12")]
    Linux6_12,
    /// The same on Linux 6.1 for arm64 (with --all)
    #[value(name = "linux-6.1-arm64")]
    Linux6_1Arm64,
    /// The refusal of Linux 5.10 (with --all)
    #[value(name = "linux-5.10")]
    Linux5_10,
    /// Java stacks in a Linux 6.1 guest (with --all)
    #[value(name = "jvm-6.1")]
    Jvm6_1,
    /// The same on arm64 (with --all)
    #[value(name = "jvm-6.1-arm64")]
    Jvm6_1Arm64,
    /// Python stacks in a Linux 6.1 guest (with --all)
    #[value(name = "python-6.1")]
    Python6_1,
    /// The same on arm64 (with --all)
    #[value(name = "python-6.1-arm64")]
    Python6_1Arm64,
    /// The chart on a real node in a guest, with cgroup v2 and the systemd driver (with --all)
    ClusterV2,
    /// The same with cgroup v1 and the cgroupfs driver (with --all)
    ClusterV1,
}

enum Kind {
    Unit,
    Citus,
    /// The end-to-end test of the suite's name, as root on this machine.
    Host,
    Guest(&'static Guest),
    /// A control plane on this machine, and its node in a guest.
    Cluster(&'static Node),
}

impl Suite {
    pub fn selection(only: Option<Self>, all: bool) -> Vec<Self> {
        let selected = |suite: &Self| {
            only.map_or((all && *suite != Self::Citus) || suite.is_default(), |only| only == *suite)
        };
        Self::value_variants().iter().copied().filter(selected).collect()
    }

    fn is_default(self) -> bool {
        !matches!(
            self,
            Self::Citus
                | Self::Linux6_1
                | Self::Linux6_12
                | Self::Linux6_1Arm64
                | Self::Linux5_10
                | Self::Scale
                | Self::GrafanaPanel
                | Self::JvmMatrix
                | Self::Jobs
                | Self::Node
                | Self::JobsMatrix
                | Self::Jvm6_1
                | Self::Jvm6_1Arm64
                | Self::PythonMatrix
                | Self::GoMatrix
                | Self::Python6_1
                | Self::Python6_1Arm64
                | Self::ClusterV2
                | Self::ClusterV1
        )
    }

    fn name(self) -> String {
        self.to_possible_value().expect("no suite is hidden").get_name().to_owned()
    }

    fn kind(self) -> Kind {
        match self {
            Self::Unit => Kind::Unit,
            Self::Citus => Kind::Citus,
            Self::Capture
            | Self::Images
            | Self::Commands
            | Self::Pipeline
            | Self::Fleet
            | Self::Harm
            | Self::Scale
            | Self::Pods
            | Self::Deploy
            | Self::Clients
            | Self::Browser
            | Self::GrafanaPanel
            | Self::Jvm
            | Self::JvmMatrix
            | Self::Jobs
            | Self::JobsMatrix
            | Self::Python
            | Self::PythonMatrix
            | Self::Go
            | Self::GoMatrix
            | Self::Node => Kind::Host,
            Self::Machine => Kind::Guest(&guest::MACHINE),
            Self::Linux6_1 => Kind::Guest(&guest::LINUX_6_1),
            Self::Linux6_12 => Kind::Guest(&guest::LINUX_6_12),
            Self::Linux6_1Arm64 => Kind::Guest(&guest::LINUX_6_1_ARM64),
            Self::Linux5_10 => Kind::Guest(&guest::LINUX_5_10),
            Self::Jvm6_1 => Kind::Guest(&guest::JVM_6_1),
            Self::Jvm6_1Arm64 => Kind::Guest(&guest::JVM_6_1_ARM64),
            Self::Python6_1 => Kind::Guest(&guest::PYTHON_6_1),
            Self::Python6_1Arm64 => Kind::Guest(&guest::PYTHON_6_1_ARM64),
            Self::ClusterV2 => Kind::Cluster(&node::CGROUP_V2),
            Self::ClusterV1 => Kind::Cluster(&node::CGROUP_V1),
        }
    }

    fn java(self) -> Option<&'static Java> {
        match self {
            Self::Jvm | Self::Jobs => Some(&java::DEFAULT),
            Self::JobsMatrix => Some(&java::RELEASES),
            Self::Clients | Self::GrafanaPanel | Self::Browser => Some(&java::DEMO),
            Self::JvmMatrix => Some(&java::MATRIX),
            Self::PythonMatrix => Some(&java::SPARK),
            Self::Jvm6_1 | Self::Jvm6_1Arm64 => Some(&java::PLAIN),
            _ => None,
        }
    }

    /// Installs the other projects' programs that the suite runs.
    fn prepare_tools(self) -> Result<()> {
        match self {
            Self::Clients => clients::ensure().and_then(|()| go::ensure_workloads(go::CURRENT)),
            Self::GrafanaPanel => clients::ensure_panel(),
            Self::Browser => page::ensure_browser(),
            Self::Python | Self::Jobs => python::ensure_default(),
            Self::JobsMatrix => python::ensure_flink(),
            Self::PythonMatrix => python::ensure_matrix(),
            Self::Go => go::ensure_workloads(go::CURRENT),
            Self::GoMatrix => go::OLDER.into_iter().try_for_each(go::ensure_workloads),
            Self::Node => {
                std::fs::create_dir_all(paths::target().join("node"))?;
                paths::link(
                    setup::node::Node::ensure()?.path(),
                    &paths::target().join("node/program"),
                )
            }
            Self::Pods => kubernetes::CONTROL_PLANE.ensure(),
            Self::Deploy => {
                kubernetes::CONTROL_PLANE.ensure()?;
                kubernetes::ensure_promtool()
            }
            Self::ClusterV2 => node::CGROUP_V2.download(),
            Self::ClusterV1 => node::CGROUP_V1.download(),
            _ => Ok(()),
        }
    }

    fn guest(self) -> Option<&'static Guest> {
        if let Kind::Guest(guest) = self.kind() { Some(guest) } else { None }
    }

    fn run(self, build: &Build, filter: Option<&str>) -> Result<()> {
        let arguments: Vec<_> = [ONE_AT_A_TIME].into_iter().chain(filter).collect();
        self.prepare_tools()?;
        match self.kind() {
            Kind::Unit => run_unit_tests(build, filter),
            Kind::Citus => citus::test(build, filter),
            Kind::Host => run_as_root(build.end_to_end_test(&self.name())?, &arguments),
            Kind::Cluster(node) => {
                ensure!(filter.is_none(), "this suite is a single test, and takes no filter");
                node.assemble(build)?;
                run_as_root(build.end_to_end_test("cluster")?, &[node.name])
            }
            Kind::Guest(guest) if guest.arch == Arch::host()? => guest.test(build, &arguments),
            Kind::Guest(guest) => {
                guest.test(&Build::for_foreign(guest.arch, guest.tests)?, &arguments)
            }
        }
    }
}

/// Installs and downloads all that the suites need, so that nothing fails for want of it later.
pub fn prepare(suites: &[Suite]) -> Result<()> {
    prepare_all_but_tools(suites)?;
    suites.iter().try_for_each(|suite| suite.prepare_tools())
}

/// The tools take micromamba, and a machine without it can still run the other suites.
fn prepare_all_but_tools(suites: &[Suite]) -> Result<()> {
    let guests: Vec<_> = suites.iter().filter_map(|suite| suite.guest()).collect();
    let mut needed: Vec<_> = guests.iter().flat_map(|guest| guest.packages()).collect();
    let with_server = [
        Suite::Unit,
        Suite::Citus,
        Suite::Commands,
        Suite::Pipeline,
        Suite::Fleet,
        Suite::Harm,
        Suite::Pods,
        Suite::Deploy,
        Suite::Clients,
        Suite::Browser,
        Suite::GrafanaPanel,
        Suite::Jvm,
        Suite::JvmMatrix,
        Suite::Jobs,
        Suite::JobsMatrix,
    ];
    if suites.iter().any(|suite| with_server.contains(suite)) {
        needed.push(packages::POSTGRES);
    }
    if suites.contains(&Suite::Unit) || suites.contains(&Suite::Citus) {
        needed.extend(packages::SERVER_CLIENTS);
        needed.extend(packages::ORACLES);
    }
    if suites.contains(&Suite::Fleet) || suites.contains(&Suite::Images) {
        needed.push(packages::OPENSSL);
    }
    if suites.contains(&Suite::Harm) {
        needed.push(packages::BINDFS);
    }
    setup::ensure(&needed)?;
    if suites.contains(&Suite::Citus) {
        citus::require()?;
    }
    suites.iter().filter_map(|suite| suite.java()).try_for_each(Java::prepare)?;
    guests
        .iter()
        .try_for_each(|guest| guest.download().and_then(|_| guest.download_runtime()).map(drop))
}

/// Runs every suite, also after one has failed, and closes with a summary.
pub fn run(suites: &[Suite], filter: Option<&str>) -> Result<()> {
    prepare_all_but_tools(suites)?;
    let host = Arch::host()?;
    let foreign = |suite: &Suite| suite.guest().is_some_and(|guest| guest.arch != host);
    announce!("Building the programs and tests");
    // A guest of another architecture has a build of its own.
    let build = if suites.iter().all(foreign) { Build::default() } else { Build::for_host()? };

    let mut summary = Vec::new();
    let mut failed = Vec::new();
    for suite in suites {
        let (name, start) = (suite.name(), Instant::now());
        announce!("Running the suite {name}");
        let outcome = suite.run(&build, filter);
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        summary.push(format!("{name:<16} {verdict:<6} {:>5} s", start.elapsed().as_secs()));
        if let Err(error) = outcome {
            eprintln!("{error:#}");
            failed.push(name);
        }
    }
    announce!("Summary\n{}", summary.join("\n"));
    ensure!(failed.is_empty(), "to run one again: cargo xtask test {} [FILTER]", failed.join("|"));
    Ok(())
}

fn run_as_root(test: &Path, arguments: &[&str]) -> Result<()> {
    as_root("env")?.args(debugging_variables()).arg(test).args(arguments).run()
}

/// `cargo test` could leave out the end-to-end crate only by selecting fewer packages, which
/// would change the dependencies' features. So the tests that are already built run directly.
fn run_unit_tests(build: &Build, filter: Option<&str>) -> Result<()> {
    let mut failed = Vec::new();
    for test in build.executables().iter().filter(|it| it.is_test && !it.is_end_to_end()) {
        announce!("{}", test.path.display());
        let mut command = Command::new(&test.path);
        command.current_dir(&test.package_folder).env("CARGO_MANIFEST_DIR", &test.package_folder);
        if !command.args(filter).status()?.success() {
            failed.push(test.name.as_str());
        }
    }
    if let Err(error) = page::run_unit_tests(filter) {
        eprintln!("{error:#}");
        failed.push("web");
    }
    cargo::command().args(["test", "--doc"]).args(cargo::WHOLE_WORKSPACE).args(filter).run()?;
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}
