//! What a batch and its rollups cost each node of Citus. The server's private Postgres is the coordinator.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::{Child, Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use profiler_bench::timing::{in_parallel, unix_seconds, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{
    database::Session,
    fleet::{Fleet, WINDOW_SECONDS},
    process::{SETTINGS, Server},
};

/// The first fills the dictionary, and the others are one slot of the rollups.
const WINDOWS: u64 = 31;
const SENDERS: usize = 8;
const LOAD_CITUS: &str = "shared_preload_libraries = citus";

pub fn measure(program: &Path, folder: &Path, fleet: &Fleet, counts: &[u8]) -> Result<()> {
    let origin = (unix_seconds() / 3600 - 2) * 3600 + 300 - WINDOW_SECONDS;
    let batches =
        in_parallel(thread::available_parallelism()?.get(), WINDOWS * fleet.nodes, |item| {
            Ok((item, fleet.window(item % fleet.nodes, item / fleet.nodes, origin).batch.encode()))
        })?;
    let (first, rest): (Vec<_>, Vec<_>) = batches.into_iter().partition(|it| it.0 < fleet.nodes);
    println!("Milliseconds of CPU time for a batch with its rollups, from {} nodes\n", fleet.nodes);
    println!(
        "| Workers | Server | Coordinator | All workers | Each worker |\n|---|---|---|---|---|"
    );
    for &count in [0].iter().chain(counts) {
        let mut server = Server::start(program, folder, &["--rollup-delay", "10s"])?;
        let workers = Worker::join(&mut server, count)?;
        let send = |batches: &[(u64, Vec<u8>)]| {
            in_parallel(SENDERS, batches.len() as u64, |item| {
                server.upload(&batches[usize::try_from(item)?].1)
            })?;
            server.await_rollups(unix_seconds())
        };
        let coordinator = fs::read_to_string(server.postgres_folder().join("postmaster.pid"))?;
        let coordinator = coordinator.lines().next().context("it has no process")?.parse()?;
        let spent = || -> Result<Vec<f64>> {
            let nodes =
                [coordinator].into_iter().chain(workers.iter().map(|it| it.postmaster.id()));
            [seconds_of(server.pid()?, 2)]
                .into_iter()
                .chain(nodes.map(seconds_with_children))
                .collect()
        };
        send(&first)?;
        let before = spent()?;
        send(&rest)?;
        let each = spent()?
            .into_iter()
            .zip(before)
            .map(|(after, before)| (after - before) * 1e3 / rest.len() as f64);
        let each: Vec<_> = each.collect();
        let listed: Vec<_> = each[2..].iter().map(|it| format!("{it:.1}")).collect();
        let all = each[2..].iter().fold(0.0, |sum, it| sum + it);
        println!(
            "| {count} | {:.1} | {:.1} | {all:.1} | {} |",
            each[0],
            each[1],
            listed.join(", ")
        );
    }
    Ok(())
}

/// The first two `fields` are the process's own time, and the next two that of the children that have ended.
fn seconds_of(pid: u32, fields: usize) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let times =
        stat.rsplit_once(") ").context("it has no name")?.1.split(' ').skip(11).take(fields);
    Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()?
        / rustix::param::clock_ticks_per_second() as f64)
}

fn seconds_with_children(pid: u32) -> Result<f64> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
    let live: f64 =
        children.split_whitespace().filter_map(|it| seconds_of(it.parse().ok()?, 2).ok()).sum();
    Ok(live + seconds_of(pid, 4)?)
}

struct Worker {
    postmaster: Child,
    folder: TempDir,
}

impl Worker {
    /// The server finds them as it starts again.
    fn join(server: &mut Server, count: u8) -> Result<Vec<Self>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        server.session()?.run(&format!("ALTER SYSTEM SET {LOAD_CITUS}"))?;
        server.restart_cold()?;
        let (mut coordinator, mut workers) = (server.session()?, Vec::new());
        coordinator.run("CREATE EXTENSION citus")?;
        for _ in 0..count {
            let worker = Self::start(&server.postgres_folder())?;
            coordinator.run(&format!(
                "SELECT citus_add_node('{}', 5432)",
                worker.folder.path().display()
            ))?;
            workers.push(worker);
        }
        drop(coordinator);
        server.restart_cold()?;
        Ok(workers)
    }

    /// It has the coordinator's programs and user.
    fn start(coordinator: &Path) -> Result<Self> {
        let (folder, owner) = (TempDir::new()?, fs::metadata(coordinator)?);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        chown(&folder, Some(owner.uid()), Some(owner.gid()))?;
        let options = fs::read_to_string(coordinator.join("postmaster.opts"))?;
        let program = |name: &str| {
            let mut command = Command::new(
                Path::new(options.split(' ').next().unwrap_or_default()).with_file_name(name),
            );
            command.current_dir("/").uid(owner.uid()).gid(owner.gid()).arg("-D").arg(folder.path());
            command
        };
        let made = program("initdb")
            .args(["--username=profiler", "--auth=trust", "--encoding=UTF8", "--no-locale"])
            .output()?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        let settings = [&SETTINGS[..], &[LOAD_CITUS, "listen_addresses = ''"]].concat();
        fs::write(folder.path().join("postgresql.auto.conf"), settings.join("\n"))?;
        let postmaster =
            program("postgres").arg("-k").arg(folder.path()).stderr(Stdio::null()).spawn()?;
        let url = format!("postgres:///postgres?user=profiler&host={}", folder.path().display());
        let worker = Self { postmaster, folder };
        wait_until("a worker is ready", || Ok(Session::open(&url).is_ok()))?;
        Session::open(&url)?.run("CREATE EXTENSION citus")?;
        Ok(worker)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.postmaster), Signal::QUIT);
        _ = self.postmaster.wait();
    }
}
