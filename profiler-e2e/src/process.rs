//! A process that a test started, and what it printed.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// It leads a process group, which is killed if the process still runs when this is dropped.
pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command` with its input open.
    pub fn start(command: &mut Command) -> Self {
        let name = format!("{command:?}");
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let handle = |file: &NamedTempFile| file.as_file().try_clone().expect("a free descriptor");
        command.stdin(Stdio::piped()).stdout(handle(&stdout)).stderr(handle(&stderr));

        // An interrupted test leaves nothing behind, though Ctrl-C does not reach other groups.
        let end_with_test =
            || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?);
        // SAFETY: the closure makes one system call. It neither allocates nor takes a lock.
        unsafe { command.process_group(0).pre_exec(end_with_test) };

        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, stdout, stderr }
    }

    /// Starts a workload, and waits until it says that it is ready.
    #[track_caller]
    pub fn ready(command: &mut Command) -> Self {
        let mut process = Self::start(command);
        process.await_output("the workload to be ready", |it| it.stdout().contains("ready\n"));
        process
    }

    /// Starts a workload, and lets it do its work.
    #[track_caller]
    pub fn working(command: &mut Command) -> Self {
        let mut process = Self::ready(command);
        process.go();
        process
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets a ready workload go on.
    pub fn go(&mut self) {
        self.send_line("");
    }

    /// Writes a line to its input.
    pub fn send_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("the input is open");
        writeln!(input, "{line}").expect("the process reads its input");
    }

    /// Signals the process alone.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is a child");
    }

    /// Signals the process and its descendants, as a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).expect("it leads a group");
    }

    /// Sends SIGSTOP, and waits until every thread has stopped. SIGCONT undoes it.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_until(&format!("{} to stop", self.name), || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("it runs");
            let mut statuses = threads
                .flatten()
                .filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
            statuses.all(|status| status.contains("State:\tT"))
        });
    }

    /// Sends SIGKILL to the process alone, and waits until it has ended.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().expect("the process is a child");
    }

    /// Whether it has not ended yet.
    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        text(&self.stderr)
    }

    /// Waits for `text` on standard error.
    #[track_caller]
    pub fn await_log(&mut self, text: &str) {
        self.await_output(&format!("{text:?} in the log"), |it| it.log().contains(text));
    }

    /// Waits for the address that agent and server log, and returns it as a URL.
    #[track_caller]
    pub fn await_url(&mut self) -> String {
        let url = |process: &Self| {
            let log = process.log();
            let (scheme, rest) = log.split_once("listening on ")?.1.split_once("://")?;
            Some(format!("{scheme}://{}", rest.split_once([' ', '/', '\n'])?.0))
        };
        self.await_output("an address in the log", |it| url(it).is_some());
        url(self).expect("a log only grows")
    }

    /// The most memory that it has had resident, in MiB.
    pub fn peak_mebibytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("it runs");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak.and_then(|kibibytes| kibibytes.trim().parse::<u64>().ok()).expect("it runs") / 1024
    }

    /// The CPU time that all of its threads have used.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).expect("it runs");
        let (_, after_name) = stat.rsplit_once(") ").expect("a name in parentheses");
        let user_and_system = after_name.split(' ').skip(11).take(2);
        let ticks: f64 = user_and_system.map(|it| it.parse::<f64>().expect("a number")).sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }

    /// Closes its input, and waits for it to end.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        self.child.stdin = None;
        let status = wait_for(&format!("{} to end", self.name), || self.status());
        let outcome = Outcome { status, stdout: self.stdout(), log: self.log() };
        assert!(!outcome.log.contains("panicked at"), "{} panicked", self.name);
        outcome
    }

    #[track_caller]
    fn await_output(&mut self, what: &str, seen: impl Fn(&Self) -> bool) {
        wait_until(what, || !self.is_running() || seen(self));
        assert!(seen(self), "{} ended while the test waited for {what}", self.name);
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process is a child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            self.signal_group(Signal::KILL);
            _ = self.child.wait();
        }
        // The test runner shows this only for a test that fails.
        let log = self.log();
        if !log.is_empty() || thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("the file exists")).into_owned()
}

/// How a process ended.
#[derive(Debug)]
pub struct Outcome {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub log: String,
}

impl Outcome {
    /// Runs a command to its end, without input.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Process::start(command).finish()
    }

    /// Fails unless the exit status is 0.
    #[track_caller]
    #[must_use]
    pub fn succeeded(self) -> Self {
        self.assert_success();
        self
    }

    /// Fails unless the exit status is 0.
    #[track_caller]
    pub fn assert_success(&self) {
        assert!(self.status.success(), "{}:\n{}{}", self.status, self.stdout, self.log);
    }

    /// Fails unless the program exited with an error, and said all of `phrases`.
    #[track_caller]
    pub fn assert_refusal(&self, phrases: &[&str]) {
        let said = format!("{}{}", self.stdout, self.log);
        assert!(self.status.code().is_some_and(|code| code != 0), "{}:\n{said}", self.status);
        for phrase in phrases {
            assert!(said.contains(phrase), "the refusal does not mention {phrase:?}:\n{said}");
        }
    }

    /// The seconds that a workload reported under `name`: the mean, if it did so several times.
    #[track_caller]
    pub fn measured(&self, name: &str) -> f64 {
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok();
        let values: Vec<_> = self.stdout.lines().filter_map(value).collect();
        assert!(!values.is_empty(), "the workload did not report {name}:\n{}", self.stdout);
        values.iter().sum::<f64>() / values.len() as f64 / 1e9
    }
}
