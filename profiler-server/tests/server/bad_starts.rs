//! A server that cannot start says why and what to do.

use std::{fs, net::TcpListener};

use tempfile::TempDir;

use crate::support::{Server, assert_mentions, command, failure};

#[test]
fn bad_flags_are_explained() {
    let folder = TempDir::new().unwrap();
    let refusal =
        |flags: &[&str]| failure(command().arg("--data-dir").arg(folder.path()).args(flags));
    assert_mentions(&refusal(&["--retention", "30"]), &["--retention", "need a unit"]);
    assert_mentions(&refusal(&["--max-upload-size", "big"]), &["--max-upload-size", "32MiB"]);
    assert_mentions(&refusal(&["--log", "verbose"]), &["--log", "error, warn, info or debug"]);
    assert_mentions(&refusal(&["--listen", "7070"]), &["--listen", "127.0.0.1:7070"]);
    assert_mentions(&refusal(&["--listen", "0.0.0.0:0"]), &["--allow-anonymous"]);
    assert_mentions(
        &refusal(&["--database-url", "postgres:///a"]),
        &["--database-url", "--data-dir"],
    );
    let from_environment =
        failure(command().arg("--data-dir").arg(folder.path()).env("PROFILER_QUERY_TIMEOUT", "5"));
    assert_mentions(&from_environment, &["--query-timeout", "need a unit"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_port_in_use_is_named() {
    let (folder, taken) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let said = failure(command().args(["--listen", &address, "--data-dir"]).arg(folder.path()));
    assert_mentions(&said, &[&address, "in use", "--listen"]);
}

#[test]
fn an_unreachable_database_is_named_without_its_password() {
    // It has the port but hangs up on everyone, so the test can reach nothing else.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let folder = TempDir::new().unwrap();
    let no_socket = folder.path().to_str().unwrap();
    for (url, advice) in [
        (format!("postgres://me:hunter2@{address}/profiles"), &*address),
        (
            format!("postgres:///profiles?host={no_socket}&pasword=hunter2"),
            "Check that Postgres is running",
        ),
        (format!("postgres://me:1/hunter2@{address}/profiles"), "percent-encode"),
        (
            "postgres://me:hunter2@127.0.0.1:port/profiles".to_owned(),
            "postgres://USER:PASSWORD@HOST:PORT/DATABASE",
        ),
        (
            format!("mysql://me:hunter2@{address}/profiles"),
            "postgres://USER:PASSWORD@HOST:PORT/DATABASE",
        ),
    ] {
        let said = failure(command().args(["--log", "trace"]).env("PROFILER_DATABASE_URL", &url));
        assert_mentions(&said, &["--database-url", advice]);
        assert!(!said.contains("hunter2"), "{said}");
    }
    let help = command()
        .arg("--help")
        .env("PROFILER_DATABASE_URL", "postgres://me:hunter2@db/a")
        .output()
        .unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    assert!(help.contains("PROFILER_DATABASE_URL") && !help.contains("hunter2"), "{help}");
}

#[test]
fn a_missing_postgres_and_an_unusable_folder_are_explained() {
    let folder = TempDir::new().unwrap();
    let start_in = |name| {
        let mut command = command();
        command.arg("--data-dir").arg(folder.path().join(name));
        command
    };
    let said = failure(start_in("new").arg("--postgres-bin").arg(folder.path()));
    assert_mentions(&said, &["was not found", "apt-get install postgresql", "--database-url"]);

    fs::write(folder.path().join("file"), "").unwrap();
    assert_mentions(&failure(&mut start_in("file")), &["cannot use", "--data-dir"]);
}

#[test]
fn a_database_that_is_missing_taken_or_newer_is_refused() {
    let server = Server::start(&[]);
    let refusal =
        |database| failure(command().args(["--database-url", &server.database_url(database)]));
    assert_mentions(&refusal("absent"), &["\"absent\" does not exist", "--database-url"]);

    server.session().run("CREATE DATABASE shop");
    crate::support::Session::open(&server.database_url("shop"))
        .run("CREATE TABLE owners (name text)");
    assert_mentions(&refusal("shop"), &["\"owners\" already exists", "empty database"]);

    server.session().run("INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)");
    assert_mentions(&refusal("postgres"), &["migration 9999", "Upgrade the server"]);
}
