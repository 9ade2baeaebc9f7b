//! Each `sslmode` takes and refuses the certificates that `psql` does.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use super::{
    DOCS,
    node::{Node, give_to_postgres},
};
use crate::support::{
    Server, Session, Window, assert_mentions,
    authority::{Authority, P256},
    command, failure, output_of, wait_until,
};

/// A Postgres that takes nothing but TLS on its port.
struct Encrypted {
    node: Node,
    authority: Authority,
    host: Server,
}

impl Encrypted {
    fn start() -> Self {
        let (host, authority) = (Server::plain(&[]), Authority::create());
        authority.issue("good", "ca", P256);
        // Since 3.2, OpenSSL has to be asked for version 1.
        let help = Command::new("openssl").args(["req", "-help"]).output().unwrap();
        let has_flag =
            String::from_utf8([help.stdout, help.stderr].concat()).unwrap().contains("-x509v1");
        authority.request("v1", "rsa:2048", if has_flag { "-x509v1" } else { "" });
        let mut show = Command::new("openssl");
        let text = output_of(show.args(["x509", "-text", "-in"]).arg(authority.file("v1.crt")));
        assert_mentions(&text, &["Version: 1 "]);
        Self { node: Node::copy_of(&host), authority, host }
    }

    /// `rule` ends the line of `pg_hba.conf`.
    fn present(&self, name: &str, rule: &str, settings: &str) {
        let data = self.node.data();
        for (from, to) in [
            (&*format!("{name}.crt"), "server.crt"),
            (&format!("{name}.key"), "server.key"),
            ("ca.crt", "ca.crt"),
        ] {
            fs::copy(self.authority.file(from), data.join(to)).unwrap();
            fs::set_permissions(data.join(to), fs::Permissions::from_mode(0o600)).unwrap();
            give_to_postgres(&self.host, &data.join(to));
        }
        let rules = format!("local all all trust\nhostssl all all 127.0.0.1/32 trust {rule}\n");
        fs::write(data.join("pg_hba.conf"), rules).unwrap();
        let settings = format!("ssl = on\nssl_ca_file = 'ca.crt'\n{settings}\n");
        fs::write(data.join("postgresql.auto.conf"), settings).unwrap();
        let mut session = Session::open(&self.node.url());
        let loaded = "(extract(epoch FROM pg_conf_load_time()) * 1e6)";
        let before = session.number(loaded);
        session.run("SELECT pg_reload_conf()");
        wait_until("Postgres has the certificate", || session.number(loaded) > before);
    }

    /// Files in `parameters` are the authority's.
    fn run(&self, mut program: Command, flag: &str, name: &str, parameters: &str) -> Command {
        let port = self.node.port();
        let url =
            format!("postgres://profiler@{name}:{port}/postgres?hostaddr=127.0.0.1{parameters}");
        program.args([flag, &url]).current_dir(self.authority.file(""));
        program
    }

    fn server(&self, name: &str, parameters: &str) -> Command {
        let mut server = self.run(command(), "--database-url", name, parameters);
        // What the machine's public authorities are to a real server.
        server.env("SSL_CERT_FILE", self.authority.file("public.crt"));
        server
    }

    fn psql_connects(&self, name: &str, parameters: &str) -> bool {
        let mut psql = self.run(self.host.postgres_tool("psql"), "--dbname", name, parameters);
        psql.env_clear().env("HOME", self.authority.file(""));
        psql.args(["--command", "SELECT"]).output().unwrap().status.success()
    }

    #[track_caller]
    fn assert_works(&self, name: &str, parameters: &str) {
        assert!(self.psql_connects(name, parameters));
        let server = self.host.beside(&mut self.server(name, parameters));
        let before = server.total(&[]);
        server.send(&Window::simple(0, 7));
        assert_eq!(server.total(&[]), before + 7);
    }

    #[track_caller]
    fn assert_refused(&self, name: &str, parameters: &str, cause: &str) {
        assert!(!self.psql_connects(name, parameters));
        assert_mentions(&failure(&mut self.server(name, parameters)), &[cause]);
    }
}

#[test]
fn a_version_1_certificate_serves_to_encrypt() {
    let postgres = Encrypted::start();
    postgres.present("good", "", "");
    let running = postgres.host.beside(&mut postgres.server("127.0.0.1", ""));

    postgres.present("v1", "", "");
    postgres.assert_refused("127.0.0.1", "&sslmode=disable", "no encryption");
    for parameters in ["", "&sslmode=prefer", "&sslmode=require"] {
        postgres.assert_works("127.0.0.1", parameters);
    }
    for mode in ["verify-ca", "verify-full"] {
        let parameters = format!("&sslmode={mode}&sslrootcert=ca.crt");
        postgres.assert_refused("127.0.0.1", &parameters, "version 3");
    }
    // As after a failover to a node with such a certificate.
    Session::open(&postgres.node.url()).run(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE client_addr IS NOT NULL",
    );
    assert_eq!(running.total(&[]), 21);

    postgres.present("v1", "clientcert=verify-ca", "ssl_max_protocol_version = 'TLSv1.2'");
    postgres.assert_refused("127.0.0.1", "&sslmode=require", "client certificate");
    postgres.assert_works("127.0.0.1", "&sslmode=require&sslcert=good.crt&sslkey=good.key");
}

#[test]
fn the_verifying_modes_verify() {
    let postgres = Encrypted::start();
    let documented = DOCS.lines().find(|line| line.contains("?sslmode=verify-full")).unwrap();
    let (_, parameters) = documented.trim_end_matches('\'').split_once('?').unwrap();
    let full = &format!("&{}", parameters.replace("/etc/profiler/postgres-ca.pem", "bundle.crt"));
    let of_ca = &full.replace("verify-full", "verify-ca");
    let authority = &postgres.authority;
    for name in ["public", "unknown", "other"] {
        authority.request(name, P256, "-addext basicConstraints=critical,CA:TRUE");
        authority.issue(&format!("by-{name}"), name, P256);
    }
    authority.join("bundle.crt", &["other.crt", "ca.crt"]);

    postgres.present("good", "", "");
    postgres.assert_works("127.0.0.1", full);
    postgres.assert_works("db.invalid", of_ca);
    postgres.assert_refused("db.invalid", full, "subjectAltName");
    postgres.assert_refused("127.0.0.1", "&sslmode=verify-full", "sslrootcert");
    postgres.assert_refused("127.0.0.1", "&sslmode=verify-ca&sslrootcert=absent", "sslrootcert");

    postgres.present("by-unknown", "", "");
    for parameters in [full, of_ca] {
        postgres.assert_refused("127.0.0.1", parameters, "UnknownIssuer");
    }
    // Anyone can get such a certificate for some name.
    postgres.present("by-public", "", "");
    postgres.assert_refused("db.invalid", of_ca, "UnknownIssuer");
}
