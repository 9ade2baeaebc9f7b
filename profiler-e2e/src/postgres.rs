//! A Postgres that outlives servers, and that a test can kill or hold up.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::programs::postgres_search_path;
use crate::{Outcome, Process, Scratch, wait_until};

const NOBODY: u32 = 65534;

/// It listens only on a socket in its own folder.
pub struct Postgres {
    folder: PathBuf,
    postmaster: Process,
}

impl Postgres {
    /// Makes a cluster with the user `test`, and starts it.
    pub fn create(scratch: &Scratch) -> Self {
        let folder = scratch.path("postgres");
        DirBuilder::new().mode(0o700).create(&folder).expect("a new folder");
        chown(&folder, Some(NOBODY), Some(NOBODY)).expect("root may give it away");
        let flags =
            ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        Outcome::of(program("initdb", &folder).args(flags)).assert_success();
        Self { postmaster: start(&folder, &[]), folder }
    }

    /// Of the database `postgres`.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// Of another database.
    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://test@localhost/{database}?host={}", self.folder.display())
    }

    /// Sends SIGKILL to every process of it.
    pub fn kill(&mut self) {
        self.postmaster.freeze();
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.postmaster.pid()));
        let children: Vec<i32> = children
            .expect("it runs")
            .split_whitespace()
            .map(|pid| pid.parse().expect("a PID"))
            .collect();
        for &child in &children {
            // Its parent is stopped, so its id cannot have passed to another process.
            kill_process(Pid::from_raw(child).expect("a PID"), Signal::KILL)
                .expect("root may signal it");
        }
        let has_ended = |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_err();
        wait_until("the backends to end", || children.iter().all(has_ended));
        self.postmaster.kill();
    }

    /// Starts it again after [`Self::kill`].
    pub fn restart(&mut self, variables: &[(&str, PathBuf)]) {
        self.postmaster = start(&self.folder, variables);
        assert!(self.postmaster.log().contains("automatic recovery in progress"));
    }

    /// Runs `sql`, and gives its answer as text.
    pub fn ask(&self, sql: &str) -> String {
        Outcome::of(self.psql().args(["--command", sql])).succeeded().stdout.trim().to_owned()
    }

    /// Runs `sql` in a transaction that stays open until the process is dropped.
    pub fn hold(&self, sql: &str) -> Process {
        let mut session = Process::start(&mut self.psql());
        session.send_line(&format!("BEGIN; {sql}; SELECT 'held';"));
        wait_until("the locks", || !session.is_running() || session.stdout().contains("held"));
        assert!(session.is_running());
        session
    }

    /// Returns once a batch is half written: it has its receipt, and waits to add its chunks.
    pub fn stall_ingest(&self) -> Process {
        let session = self.hold("LOCK TABLE chunks IN SHARE MODE");
        let stalled = "SELECT count(*) FROM pg_locks AS wanted JOIN pg_locks AS held USING (pid)
            WHERE NOT wanted.granted AND held.relation = 'batches'::regclass AND held.mode = 'RowExclusiveLock'";
        wait_until("a batch to be half written", || self.ask(stalled) != "0");
        session
    }

    /// One of its programs, set up to connect to it.
    pub fn tool(&self, name: &str) -> Command {
        program(name, &self.folder)
    }

    fn psql(&self) -> Command {
        let mut psql = self.tool("psql");
        psql.args(["--no-psqlrc", "--tuples-only", "--set=ON_ERROR_STOP=1", "postgres", "test"]);
        psql
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.postmaster.is_running() {
            self.postmaster.signal(Signal::QUIT);
            wait_until("Postgres to stop", || !self.postmaster.is_running());
        }
    }
}

fn start(folder: &Path, variables: &[(&str, PathBuf)]) -> Process {
    let mut postgres = program("postgres", folder);
    postgres.envs(variables.iter().cloned());
    let mut postmaster = Process::start(postgres.args(["--listen_addresses=", "-k"]).arg(folder));
    postmaster.await_log("ready to accept connections");
    postmaster
}

fn program(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("PATH", postgres_search_path());
    command.env("PGDATA", folder).env("PGHOST", folder).current_dir("/").uid(NOBODY).gid(NOBODY);
    command
}
