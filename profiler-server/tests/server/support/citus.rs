//! Workers of Citus, in folders beside a private Postgres that is their coordinator.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use rustix::process::Signal;

use super::{Server, Session, output_of, signal, wait_until};

/// A backend works in its data folder, so by this path the nodes find each other's sockets in any copy of them.
const BESIDE: &str = "/proc/self/cwd/..";
const SETTINGS: &str = "shared_preload_libraries = citus
                        citus.local_hostname = '/proc/self/cwd'
                        wal_level = logical
                        shared_buffers = 16MB
                        max_worker_processes = 16
                        ";

/// `cargo xtask test citus` sets it.
pub fn is_wanted() -> bool {
    std::env::var_os("PROFILER_TEST_CITUS").is_some()
}

#[derive(Default)]
pub struct Workers {
    data_dir: PathBuf,
    running: Mutex<Vec<Child>>,
}

impl Workers {
    /// Makes and starts them, and has the coordinator load Citus. That must be stopped.
    pub fn create(data_dir: &Path, count: usize) -> Arc<Self> {
        configure(&data_dir.join("postgres"));
        let workers = Self::start(data_dir);
        (0..count).for_each(|_| _ = workers.add());
        workers
    }

    /// Starts those that the folder has, if any.
    pub fn start(data_dir: &Path) -> Arc<Self> {
        let workers = Self { data_dir: data_dir.to_owned(), running: Mutex::default() };
        let numbers = (0..9).take_while(|&number| workers.folder(number).exists());
        *workers.running.lock().unwrap() = numbers.map(|number| workers.run(number)).collect();
        Arc::new(workers)
    }

    /// Makes and starts another, and gives its number.
    pub fn add(&self) -> usize {
        let mut running = self.running.lock().unwrap();
        let (number, owner) =
            (running.len(), fs::metadata(self.data_dir.join("postgres")).unwrap());
        fs::create_dir(self.folder(number)).unwrap();
        std::os::unix::fs::chown(self.folder(number), Some(owner.uid()), Some(owner.gid()))
            .unwrap();
        let flags =
            ["--username=profiler", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        output_of(self.program("initdb", number).args(flags));
        configure(&self.folder(number));
        running.push(self.run(number));
        number
    }

    /// Makes one database of the coordinator a distributed one.
    pub fn join(&self, coordinator: &Server, database: &str) {
        let count = self.running.lock().unwrap().len();
        if count > 0 {
            Session::open(&coordinator.database_url(database)).run(&format!(
                "CREATE EXTENSION citus; SELECT citus_set_coordinator_host('{BESIDE}/postgres', 5432)"
            ));
        }
        (0..count).for_each(|number| self.join_one(number, coordinator, database));
    }

    pub fn join_one(&self, number: usize, coordinator: &Server, database: &str) {
        if database != "postgres" {
            Session::open(&self.url(number, "postgres"))
                .run(&format!("CREATE DATABASE {database}"));
        }
        Session::open(&self.url(number, database)).run("CREATE EXTENSION citus");
        let add = format!("SELECT citus_add_node('{BESIDE}/worker-{number}', 5432)");
        Session::open(&coordinator.database_url(database)).run(&add);
    }

    pub fn url(&self, number: usize, database: &str) -> String {
        format!("postgres:///{database}?user=profiler&host={}", self.folder(number).display())
    }

    pub fn kill(&self, number: usize) {
        let postmaster = &mut self.running.lock().unwrap()[number];
        kill_postgres(postmaster.id());
        postmaster.wait().unwrap();
    }

    pub fn restart(&self, number: usize) {
        self.running.lock().unwrap()[number] = self.run(number);
    }

    fn folder(&self, number: usize) -> PathBuf {
        self.data_dir.join(format!("worker-{number}"))
    }

    fn run(&self, number: usize) -> Child {
        let log = self.folder(number).with_extension("log");
        let mut postgres = self.program("postgres", number);
        postgres.args(["--listen_addresses=", "-k"]).arg(self.folder(number));
        let mut child = postgres.stderr(File::create(&log).unwrap()).spawn().unwrap();
        wait_until("a worker is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "a worker ended: {log}");
            log.contains("ready to accept")
        });
        child
    }

    /// Under root, Postgres runs as another user, who has to reach the folder.
    fn program(&self, name: &str, number: usize) -> Command {
        for passed in self.data_dir.ancestors().take(2) {
            fs::set_permissions(passed, Permissions::from_mode(0o711)).unwrap();
        }
        let options = fs::read_to_string(self.data_dir.join("postgres/postmaster.opts")).unwrap();
        let mut command =
            Command::new(Path::new(options.split(' ').next().unwrap()).with_file_name(name));
        let owner = fs::metadata(self.folder(number)).unwrap();
        command
            .env_clear()
            .current_dir("/")
            .uid(owner.uid())
            .gid(owner.gid())
            .arg("-D")
            .arg(self.folder(number));
        command
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for child in self.running.get_mut().unwrap() {
            if child.try_wait().unwrap().is_none() {
                signal(child.id(), Signal::INT);
                child.wait().unwrap();
            }
        }
    }
}

fn configure(folder: &Path) {
    let mut file = File::options().append(true).open(folder.join("postgresql.auto.conf")).unwrap();
    file.write_all(SETTINGS.as_bytes()).unwrap();
}

/// Sends SIGKILL to every process of it.
pub fn kill_postgres(postmaster: u32) {
    // While it is stopped, the ids of its children cannot pass to other processes.
    signal(postmaster, Signal::STOP);
    let state = || fs::read_to_string(format!("/proc/{postmaster}/stat")).unwrap();
    wait_until("Postgres has stopped", || state().contains(") T "));
    let children =
        fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children")).unwrap();
    for child in children.split_whitespace() {
        signal(child.parse().unwrap(), Signal::KILL);
        wait_until("a backend has ended", || fs::read_link(format!("/proc/{child}/cwd")).is_err());
    }
    signal(postmaster, Signal::KILL);
}
