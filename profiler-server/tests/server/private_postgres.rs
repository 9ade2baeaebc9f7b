//! The private Postgres lives as long as its server, and its data longer.

use std::{
    fs::{self, DirBuilder, Permissions},
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::Path,
    process::Command,
    sync::Arc,
};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::support::{Server, Window, assert_mentions, command, failure, signal, wait_until};

/// A process that has ended but that nobody has reaped does not count.
fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_signal_stops_both_and_data_and_receipts_survive() {
    let mut server = Server::start(&[]);
    let window = Window::simple(0, 700);
    server.send(&window);
    for signal in [Signal::TERM, Signal::INT] {
        let postgres = server.postgres_pid();
        assert_eq!(server.end(signal).code(), Some(0));
        assert!(!is_running(postgres));

        server = server.successor(&[]);
        assert_eq!(server.send(&window), "duplicate");
        assert_eq!(server.folded(&[]), "main;work 700\n");
    }
}

#[test]
fn a_hang_up_stops_both_unless_it_is_ignored() {
    let start = |disposition: &str| {
        let folder = Arc::new(TempDir::new().unwrap());
        let data_dir = folder.path().join("data");
        let mut env = Command::new("env");
        env.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        env.arg(disposition).arg(command().get_program());
        env.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(&data_dir);
        Server::launch(&mut env, &data_dir, folder)
    };
    let mut in_terminal = start("--default-signal=HUP");
    let postgres = in_terminal.postgres_pid();
    assert_eq!(in_terminal.end(Signal::HUP).code(), Some(0));
    assert!(!is_running(postgres));

    let under_nohup = start("--ignore-signal=HUP");
    under_nohup.signal(Signal::HUP);
    assert_eq!(under_nohup.send(&Window::simple(0, 700)), "stored");
    assert_eq!(under_nohup.total(&[]), 700);
    assert!(!under_nohup.log().contains("stopping"));
}

#[test]
fn the_folder_is_shared_with_an_agent_that_made_it_first() {
    let folder = Arc::new(TempDir::new().unwrap());
    let data_dir = folder.path().join("cluster-profiler");
    let agent = data_dir.join("agent");
    DirBuilder::new().recursive(true).mode(0o700).create(&agent).unwrap();
    fs::write(agent.join("spooled"), "a batch").unwrap();

    let mut server = Server::launch(command().arg("--data-dir").arg(&data_dir), &data_dir, folder);
    server.send(&Window::simple(0, 700));
    server.end(Signal::TERM);
    assert_eq!(server.successor(&[]).total(&[]), 700);

    assert_eq!(fs::read_to_string(agent.join("spooled")).unwrap(), "a batch");
    for path in [&data_dir, &agent] {
        let found = fs::metadata(path).unwrap();
        assert_eq!((found.mode() & 0o777, found.uid()), (0o700, geteuid().as_raw()));
    }
}

#[test]
fn an_empty_environment_variable_counts_as_unset() {
    let folder = Arc::new(TempDir::new().unwrap());
    let data_dir = folder.path().join("data");
    let mut command = command();
    command.env("PROFILER_DATA_DIR", &data_dir);
    command.env("PROFILER_DATABASE_URL", "").env("PROFILER_RETENTION", "");
    let server = Server::launch(&mut command, &data_dir, folder);
    assert_eq!(server.send(&Window::simple(0, 700)), "stored");
    assert!(is_running(server.postgres_pid()));
}

#[test]
fn the_postgres_that_a_killed_server_left_is_replaced() {
    let mut killed = Server::start(&[]);
    killed.send(&Window::simple(0, 700));
    let orphan = killed.postgres_pid();
    killed.end(Signal::KILL);
    assert!(is_running(orphan));

    let server = killed.successor(&[]);
    assert!(!is_running(orphan));
    assert_eq!(server.folded(&[]), "main;work 700\n");
}

#[test]
fn after_both_are_killed_a_reused_process_id_is_neither_trusted_nor_signalled() {
    let mut killed = Server::start(&[]);
    killed.send(&Window::simple(0, 700));
    let postgres = killed.postgres_pid();
    killed.end(Signal::KILL);
    signal(postgres, Signal::KILL);
    wait_until("Postgres has ended", || !is_running(postgres));

    let mut bystander = Command::new("sleep").arg("600").spawn().unwrap();
    let pid_file = killed.data_dir.join("postgres/postmaster.pid");
    let stale = fs::read_to_string(&pid_file).unwrap().replacen(
        &postgres.to_string(),
        &bystander.id().to_string(),
        1,
    );
    fs::write(&pid_file, stale).unwrap();

    let folded = killed.successor(&[]).folded(&[]);
    let untouched = bystander.try_wait().unwrap().is_none();
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
    assert!(untouched);
    assert_eq!(folded, "main;work 700\n");
}

#[test]
fn a_postgres_that_dies_is_started_again() {
    let server = Server::start(&[]);
    server.send(&Window::simple(0, 700));
    signal(server.postgres_pid(), Signal::KILL);
    wait_until("the server notices", || server.log().contains("starting it again"));
    let restarted = || fs::read_to_string(server.data_dir.join("postgres.log.old")).is_ok();
    wait_until("it is back", || restarted() && server.graph(&[]).status == 200);
    assert_eq!(server.send(&Window::simple(10, 1)), "stored");
    assert_eq!(server.total(&[]), 701);
}

#[test]
fn a_second_server_on_the_same_folder_is_refused_and_harms_nothing() {
    let server = Server::start(&[]);
    let postgres = server.postgres_pid();
    let said = failure(command().arg("--data-dir").arg(&server.data_dir));
    assert_mentions(&said, &["another profiler-server", "--data-dir"]);
    assert!(is_running(postgres));
    assert_eq!(server.send(&Window::simple(0, 1)), "stored");
}

#[test]
fn it_is_reachable_only_through_its_own_folder() {
    let server = Server::start(&[]);
    assert_eq!(server.session().number("length(current_setting('listen_addresses'))"), 0);
    assert_eq!(
        fs::metadata(server.data_dir.join("postgres")).unwrap().permissions().mode() & 0o777,
        0o700
    );
}

#[test]
fn a_long_odd_path_below_a_closed_folder_works() {
    let folder = Arc::new(TempDir::new().unwrap());
    fs::set_permissions(folder.path(), Permissions::from_mode(0o700)).unwrap();
    let relative = Path::new(&"longer than a socket's path, \"and\" $odd ".repeat(4)).join("dätä");
    let mut command = command();
    command.current_dir(folder.path()).arg("--data-dir").arg(&relative);
    let server = Server::launch(&mut command, &folder.path().join(relative), folder);
    server.send(&Window::simple(0, 700));
    assert_eq!(server.total(&[]), 700);
    assert!(is_running(server.postgres_pid()));
}

#[test]
fn an_ordinary_user_gets_a_database_in_their_home_folder() {
    const NOBODY: u32 = 65_534;
    let home = Arc::new(TempDir::new().unwrap());
    // The checkout may be out of that user's reach.
    let program = home.path().join("profiler-server");
    assert!(
        Command::new("cp").arg(command().get_program()).arg(&program).status().unwrap().success()
    );
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", home.path()).args(["--listen", "localhost:0"]);
    if geteuid().is_root() {
        std::os::unix::fs::chown(home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    let server =
        Server::launch(&mut command, &home.path().join(".local/share/cluster-profiler"), home);
    server.send(&Window::simple(0, 700));
    assert_eq!(server.total(&[]), 700);
    assert!(is_running(server.postgres_pid()));
}

#[test]
fn data_of_another_major_version_asks_for_that_version() {
    let mut server = Server::start(&[]);
    server.end(Signal::TERM);
    fs::write(server.data_dir.join("postgres/PG_VERSION"), "99\n").unwrap();
    let said = failure(command().arg("--data-dir").arg(&server.data_dir));
    assert_mentions(&said, &["Postgres 99", "apt-get install postgresql-99"]);
}
