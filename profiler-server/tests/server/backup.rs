//! The way that docs/scale.md gives to back up and restore.

use std::process::Command;

use crate::support::{DAY, EAGER, HOUR, Server, Window, command};

#[test]
fn a_dump_of_a_running_server_restores_with_every_total_and_goes_on() {
    let host = Server::start(&[EAGER]);
    // One is in every tier, one only in the coarsest, and one still in the queue.
    let windows = [(-3 * HOUR, 1), (-20 * DAY, 20), (HOUR / 2, 300)]
        .map(|(seconds, value)| Window::simple(seconds, value));
    for window in &windows {
        host.send(window);
    }
    let mut session = host.session();
    session.await_rollups();

    let (file, restored) = (host.data_dir.join("profiles.dump"), host.database_url("restored"));
    let succeeds = |tool: &mut Command| assert!(tool.status().unwrap().success());
    succeeds(
        host.postgres_tool("pg_dump")
            .args(["--format=custom", "--file"])
            .arg(&file)
            .arg(host.database_url("postgres")),
    );
    session.run("CREATE DATABASE restored");
    succeeds(
        host.postgres_tool("pg_restore")
            .args(["--no-owner", "--exit-on-error", "--jobs=2", "--dbname", &restored])
            .arg(&file),
    );

    let server = host.beside(command().args(["--database-url", &restored, EAGER]));
    let all = [("from", "0"), ("until", "2100-01-01T00:00:00Z")];
    assert_eq!(server.folded(&all), "main;work 321\n");
    assert_eq!(windows.each_ref().map(|window| server.send(window)), ["duplicate"; 3]);
    server.send(&Window::at(-3 * HOUR).spent("process=new", &["main", "rest"], 4000));
    crate::support::Session::open(&restored).await_rollups();
    assert_eq!(server.folded(&all), "main;rest 4000\nmain;work 321\n");
}
