//! The page's files. The suite `browser` tests what it does.

use std::io::Read;

use flate2::read::GzDecoder;

use crate::support::{Server, assert_mentions};

/// `/`, and every file that it loads.
fn files(server: &Server) -> Vec<String> {
    let index = server.get("/", &[]).ok().text();
    let links = [" src=\"", " href=\""].into_iter().flat_map(|start| index.split(start).skip(1));
    let paths = links.map(|rest| {
        let link = rest.split('"').next().unwrap();
        link.strip_prefix('.').unwrap_or_else(|| panic!("{link} is not relative")).to_owned()
    });
    paths.chain(["/".to_owned()]).collect()
}

#[test]
fn the_whole_page_takes_under_400_kb_gzipped() {
    let server = Server::start(&[]);
    let files = files(&server);
    assert_mentions(&files.join(" "), &[".js", ".css"]);
    let mut size = 0;
    for path in files {
        let gzipped = server.request("GET", &path, &[("accept-encoding", "gzip, br")], &[]);
        assert_eq!(gzipped.ok().header("content-encoding"), "gzip");
        let mut text = String::new();
        GzDecoder::new(&gzipped.body[..]).read_to_string(&mut text).unwrap();
        assert_eq!(text, server.get(&path, &[]).ok().text());
        assert!(!text.contains("import("), "{path} loads a file that is not counted");
        size += gzipped.body.len();
    }
    assert!(size < 400_000, "{size} bytes");
}

#[test]
fn the_policy_allows_only_the_servers_own_files() {
    let index = Server::start(&[]).get("/", &[("view", "flame")]);
    let policy = index.ok().header("content-security-policy");
    assert_mentions(policy, &["default-src 'none'", "base-uri 'none'", "frame-ancestors 'none'"]);
    for source in policy.split(';').flat_map(|rule| rule.split_whitespace().skip(1)) {
        assert!(["'none'", "'self'", "'script'"].contains(&source), "{policy}");
    }
}

#[test]
fn only_files_whose_names_change_with_their_contents_are_cached_for_good() {
    let server = Server::start(&[]);
    for path in files(&server) {
        let answer = server.get(&path, &[]);
        assert_eq!(answer.header("cache-control").contains("immutable"), path != "/", "{path}");
    }
    server.get("/assets/index-of-another-version.js", &[]).assert_error(404, &["reload"]);
}

#[test]
fn the_bundled_libraries_notices_are_served() {
    let notices = Server::start(&[]).get("/assets/licences.txt", &[]).ok().text();
    assert_mentions(
        &notices,
        &["preact", "uplot", "d3-flame-graph", "Apache License", "Copyright"],
    );
}
