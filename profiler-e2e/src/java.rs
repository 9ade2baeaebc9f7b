//! Commands that run the Java workloads, which xtask has compiled into `target/java`.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Outcome, Profile, Scratch, Stack, programs};

/// The outermost Java frame of a thread that was given a `Runnable`.
pub const THREAD_RUN: &str = "java.lang.Thread.run";

/// A JDK, and the flags that it runs with.
#[derive(Clone, Copy)]
pub struct Jvm {
    version: u32,
    /// What follows the version in its folder's name.
    update: &'static str,
    flags: &'static str,
}

/// A release of Flink.
#[derive(Clone, Copy)]
pub enum Flink {
    /// Its job also has a legacy source.
    V1_20,
    /// The current one.
    V2_3,
}

impl Flink {
    /// The folder of its job's classes. Its own jars are in `jars` there.
    pub fn folder(self) -> PathBuf {
        prepared(match self {
            Self::V1_20 => "flink-1.20.5",
            Self::V2_3 => "flink-2.3.0",
        })
    }
}

impl Jvm {
    /// This feature release, with default flags.
    pub fn jdk(version: u32) -> Self {
        Self { version, update: "", flags: "" }
    }

    /// An update of JDK 8 that tells the kernel none of its threads' names. It is there only for x86-64.
    pub fn early_8() -> Self {
        Self { update: "u112", ..Self::jdk(8) }
    }

    /// `flags` are given as words.
    #[must_use]
    pub fn with(self, flags: &'static str) -> Self {
        Self { flags, ..self }
    }

    /// Its feature release.
    pub fn version(self) -> u32 {
        self.version
    }

    /// One of the JDK's programs, such as `jcmd`.
    pub fn tool(self, name: &str) -> Command {
        Command::new(
            prepared(&format!("jdk-{}{}", self.version, self.update)).join("bin").join(name),
        )
    }

    /// A class of `java/plain` with its arguments, given as words: `plain("Stacks 500 lambda")`.
    pub fn plain(self, scratch: &Scratch, line: &str) -> Command {
        let mut java = self.java(scratch, &prepared("plain"));
        java.arg(format!("-Djava.library.path={}", programs::workload_path("").display()));
        java.args(format!("workload.{line}").split_whitespace());
        java
    }

    /// The Flink job, with the pipelines that are given as words.
    pub fn flink(self, scratch: &Scratch, flink: Flink, pipelines: &str) -> Command {
        let mut java = self.java(scratch, &flink.folder());
        java.arg(match flink {
            Flink::V1_20 => "workload.LegacyFlinkJob",
            Flink::V2_3 => "workload.FlinkJob",
        });
        java.args(pipelines.split_whitespace());
        java
    }

    /// The cluster of the jobs with a planted cause, on a release such as `1.18.1`.
    pub fn flink_session(self, scratch: &Scratch, version: &str) -> Command {
        let mut java = self.java(scratch, &prepared(&format!("flink-{version}")));
        java.args(self.opening("java.lang java.util")).arg("workload.Session");
        java
    }

    /// A class of `java/spark` on a release such as `3.5.10`.
    pub fn spark(self, scratch: &Scratch, version: &str, class: &str) -> Command {
        let classes = prepared(&format!("spark-{version}"));
        // Executors are started from the jars in Spark's home, and leave their files there.
        std::os::unix::fs::symlink(classes.join("jars"), scratch.path("spark/jars"))
            .expect("a new link");
        let mut java = self.java(scratch, &classes);
        java.args(self.opening("sun.nio.ch java.nio java.lang.invoke java.util"))
            .arg(format!("workload.{class}"));
        java.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_DIRS", scratch.root());
        java.env("SPARK_HOME", scratch.path("spark"));
        java.env("SPARK_SCALA_VERSION", if version.starts_with('3') { "2.12" } else { "2.13" });
        java
    }

    /// The flags that the frameworks' own launchers give for these packages.
    fn opening(self, packages: &str) -> impl Iterator<Item = String> {
        let packages = packages.split(' ').filter(move |_| self.version > 8);
        packages.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED"))
    }

    fn java(self, scratch: &Scratch, classes: &Path) -> Command {
        let mut java = self.tool("java");
        java.args(self.flags.split_whitespace())
            .arg(format!("-Djava.io.tmpdir={}", scratch.root().display()))
            .args(["-cp", &format!("{0}:{0}/jars/*", classes.display())])
            .current_dir(scratch.root());
        java
    }
}

/// The copy of async-profiler that Flink ships, for a JVM of JDK 17.
pub struct AsyncProfiler {
    library: PathBuf,
    pid: u32,
}

impl AsyncProfiler {
    /// The JVM loads it with the first request.
    pub fn of(scratch: &Scratch, pid: u32) -> Self {
        Self { library: Self::library(scratch), pid }
    }

    /// Unpacks it.
    pub fn library(scratch: &Scratch) -> PathBuf {
        let platform = if cfg!(target_arch = "aarch64") { "linux-arm64" } else { "linux-x64" };
        let name = format!("{platform}/libasyncProfiler.so");
        let library = scratch.path(&name);
        if !library.exists() {
            let mut extract = Jvm::jdk(17).tool("jar");
            extract.arg("xf").arg(Flink::V2_3.folder().join("jars/flink-dist-2.3.0.jar")).arg(name);
            Outcome::of(extract.current_dir(scratch.root())).assert_success();
        }
        library
    }

    /// Sends it a request such as `start,event=cpu`.
    #[track_caller]
    pub fn tell(&self, request: &str) {
        let mut jcmd = Jvm::jdk(17).tool("jcmd");
        jcmd.args([&self.pid.to_string(), "JVMTI.agent_load"]).arg(&self.library);
        let said = Outcome::of(jcmd.arg(format!("\"{request}\""))).succeeded().stdout;
        assert!(said.contains("return code: 0"), "{request}: {said}");
    }
}

/// Whether a stack passes through [`THREAD_RUN`].
pub fn reaches_thread_run(stack: &Stack) -> bool {
    stack.has_calls(&[THREAD_RUN])
}

/// Fails unless the last of `calls` [took](Profile::assert_took) these `seconds`, and 98% of that weight
/// has stacks from [`THREAD_RUN`] through all of `calls`.
#[track_caller]
pub fn assert_calls(profile: &Profile, calls: &[&str], seconds: f64) {
    let found = profile.assert_took(calls.last().expect("a method to look for"), seconds);
    let calls = [&[THREAD_RUN], calls].concat();
    found.assert_share(0.98, &format!("passes through {calls:?}"), |it| it.has_calls(&calls));
}

fn prepared(name: &str) -> PathBuf {
    programs::prepared(&format!("java/{name}"))
}
