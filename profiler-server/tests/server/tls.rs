//! TLS, with OpenSSL's certificates and `curl` as the client.

use std::{fs, net::TcpStream, process::Command};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{
    Server, Window, assert_mentions,
    authority::{Authority, P256},
    command, failure, output_of, wait_until,
};

/// The body of a 200, or else `curl`'s exit status.
fn curl(server: &Server, path: &str, trusted: &Authority, flags: &[&str]) -> Result<String, i32> {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--fail", "--noproxy", "*", "--cacert"]);
    let done =
        curl.arg(trusted.file("ca.crt")).args(flags).arg(format!("{}{path}", server.url)).output();
    let done = done.unwrap();
    match done.status.code().unwrap() {
        0 => Ok(String::from_utf8(done.stdout).unwrap()),
        other => Err(other),
    }
}

const UNTRUSTED: i32 = 60;

#[test]
fn uploads_and_queries_go_over_tls_and_plain_http_is_told_so() {
    let authority = Authority::create();
    authority.issue("it", "ca", P256);
    let mut server = Server::of(&mut authority.server("it.crt", "it.key"));
    let address = server.url.strip_prefix("https://").unwrap().to_owned();
    // Clients that say nothing hold up neither other clients nor the stop.
    let _silent = [(); 3].map(|()| TcpStream::connect(&address).unwrap());

    fs::write(authority.file("batch"), Window::simple(0, 7).0.encode()).unwrap();
    let (body, kind) = (authority.file("batch"), profiler_model::batch::CONTENT_TYPE);
    let upload =
        ["-H", &format!("Content-Type: {kind}"), "--data-binary", &format!("@{}", body.display())];
    assert_eq!(
        curl(&server, "/api/v1/batches", &authority, &upload).unwrap(),
        r#"{"status":"stored"}"#
    );
    for version in [&["--tls-max", "1.2"][..], &["--tlsv1.3"]] {
        let folded = curl(&server, "/api/v1/flamegraph?format=folded", &authority, version);
        assert_eq!(folded.unwrap(), "main;work 7\n");
    }

    server.url = format!("http://{address}");
    server.upload(&Window::simple(0, 1)).assert_error(426, &["https://"]);
    assert!(server.end(Signal::TERM).success() && !server.log().contains("dropping"));
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart_and_a_broken_one_is_not() {
    let [old, new] = [(); 2].map(|()| Authority::create());
    old.issue("it", "ca", P256);
    new.issue("it", "ca", P256);
    let server = Server::of(&mut old.server("it.crt", "it.key"));
    let reports = |trusted, stale| {
        let line = format!("profiler_server_stale_certificate {stale}\n");
        curl(&server, "/metrics", trusted, &[]).is_ok_and(|text| text.contains(&line))
    };
    assert!(reports(&old, 0));
    assert_eq!(curl(&server, "/healthz", &new, &[]), Err(UNTRUSTED));

    fs::rename(new.file("it.crt"), old.file("it.crt")).unwrap();
    wait_until("half a renewal is reported", || reports(&old, 1));
    assert_mentions(&server.log(), &["is not the key of", "stays in use"]);
    fs::rename(new.file("it.key"), old.file("it.key")).unwrap();
    wait_until("the new one is served", || reports(&new, 0));
    assert_eq!(curl(&server, "/healthz", &old, &[]), Err(UNTRUSTED));
    fs::remove_file(old.file("it.key")).unwrap();
    wait_until("the missing file is reported", || reports(&new, 1));
}

#[test]
fn the_expiry_of_the_certificate_that_is_served_is_a_metric() {
    let authority = Authority::create();
    let issue = |days: i64| {
        authority.request(
            "it",
            P256,
            &format!("-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -days {days}"),
        );
        let mut ask = Command::new("sh");
        ask.args(["-c", r#"date +%s -d "$(openssl x509 -noout -enddate -in "$0" | cut -d= -f2)""#]);
        format!(
            "certificate_expiry_timestamp_seconds {}",
            output_of(ask.arg(authority.file("it.crt")))
        )
    };
    let first = issue(3);
    let server = Server::of(&mut authority.server("it.crt", "it.key"));
    let reports =
        |line: &str| curl(&server, "/metrics", &authority, &[]).is_ok_and(|it| it.contains(line));
    assert!(reports(&first), "{first}");
    // Dates from 2050 on are written in another form.
    let renewed = issue(20_000);
    wait_until("the renewal is reported", || reports(&renewed));
}

#[test]
fn chains_kinds_of_key_and_files_from_other_systems_are_served() {
    let (host, authority) = (Server::start(&[]), Authority::create());
    authority.request(
        "middle",
        P256,
        "-CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:TRUE",
    );
    authority.issue("leaf", "middle", P256);
    authority.join("all.pem", &["leaf.key", "leaf.crt", "middle.crt"]);
    authority.issue("rsa", "ca", "rsa:2048");
    authority.openssl("pkey -in rsa.key -traditional -out pkcs1.key");
    authority.issue("ed", "ca", "ed25519");
    authority.issue("ec", "ca", "ec -pkeyopt ec_paramgen_curve:P-384");
    authority.openssl("pkey -in ec.key -traditional -out sec1.key");
    authority.openssl("x509 -in ec.crt -text -out described.crt");
    let all = fs::read_to_string(authority.file("all.pem")).unwrap();
    let windows = format!("\u{feff}{}", all.replace('\n', "\r\n"));
    let windows: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(authority.file("windows.pem"), windows).unwrap();

    for (certificate, key) in [
        ("all.pem", "all.pem"),
        ("windows.pem", "windows.pem"),
        ("rsa.crt", "pkcs1.key"),
        ("ed.crt", "ed.key"),
        ("described.crt", "sec1.key"),
    ] {
        let mut command = authority.server(certificate, key);
        let server = host.beside(command.args(["--database-url", &host.database_url("postgres")]));
        assert_eq!(
            curl(&server, "/healthz", &authority, &[]).as_deref(),
            Ok("ok\n"),
            "{certificate}"
        );
    }
}

#[test]
fn files_that_cannot_be_used_stop_the_start_and_no_key_is_shown() {
    let (authority, data) = (Authority::create(), TempDir::new().unwrap());
    authority.issue("it", "ca", P256);
    authority.issue("weak", "ca", "rsa:1024");
    authority.join("reversed.crt", &["ca.crt", "it.crt"]);
    authority.openssl("x509 -in it.crt -outform DER -out it.der");
    authority.openssl("pkey -in it.key -aes256 -passout pass:word -out locked.key");
    authority
        .openssl("pkey -in it.key -aes256 -passout pass:word -traditional -out old-locked.key");
    let key = fs::read_to_string(authority.file("it.key")).unwrap();
    fs::write(authority.file("cut.key"), &key[..120]).unwrap();
    let chain = fs::read_to_string(authority.file("reversed.crt")).unwrap();
    fs::write(authority.file("glued.crt"), chain.replace("-----\n-----", "----------")).unwrap();

    for (certificate, key_file, advice) in [
        ("absent", "it.key", &["cannot read --tls-cert-file", "absent"][..]),
        ("it.key", "it.crt", &["--tls-cert-file", "holds no certificate"]),
        ("it.der", "it.key", &["it.der", "takes PEM"]),
        ("it.crt", "it.crt", &["--tls-key-file", "holds no private key"]),
        ("it.crt", "cut.key", &["cut.key", "cut short"]),
        ("glued.crt", "it.key", &["glued.crt", "each alone"]),
        ("it.crt", "locked.key", &["passphrase", "openssl pkey"]),
        ("it.crt", "old-locked.key", &["passphrase", "openssl pkey"]),
        ("reversed.crt", "it.key", &["is not the key of the first certificate"]),
        ("weak.crt", "weak.key", &["weak.key", "2048"]),
    ] {
        let said =
            failure(authority.server(certificate, key_file).arg("--data-dir").arg(data.path()));
        assert_mentions(&said, advice);
        assert!(!said.contains(key.lines().nth(1).unwrap()), "{said}");
    }
    // The key itself, in place of its file's name.
    let mut pasted = command();
    pasted
        .env("PROFILER_TLS_CERT_FILE", authority.file("it.crt"))
        .env("PROFILER_TLS_KEY_FILE", &key);
    let said = failure(pasted.arg("--data-dir").arg(data.path()));
    assert_mentions(&said, &["--tls-key-file", "name of a file"]);
    let help = String::from_utf8(pasted.arg("--help").output().unwrap().stdout).unwrap();
    assert!(!format!("{said}{help}").contains(key.lines().nth(1).unwrap()), "{said}{help}");

    let alone = failure(command().args(["--tls-cert-file", "a", "--data-dir"]).arg(data.path()));
    assert_mentions(&alone, &["--tls-key-file"]);
    assert_eq!(fs::read_dir(&data).unwrap().count(), 0);
}
