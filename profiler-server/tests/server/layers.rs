//! The server's modules depend one way.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// A module may use those of later lines.
const LAYERS: [&str; 11] = [
    "lifecycle",
    "config",
    "http upkeep rollups",
    "capture_command import_command tls",
    "query ingest fleet access connections private_postgres",
    "storage fleet_storage",
    "postgres",
    "metrics",
    "memory",
    "limits scope",
    "clock pace priority rounding stop terminal validity",
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The first name of each path that begins at `crate`.
fn modules_used(source: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for rest in source.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, vec![rest]);
        for (at, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (..=0, _) => break,
                (1, '{' | ',') => starts.push(rest[at + 1..].trim_start()),
                _ => {}
            }
        }
        let name =
            |text: &str| text.chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect();
        found.extend(starts.into_iter().map(name).filter(|it: &String| !it.is_empty()));
    }
    found
}

#[test]
fn a_module_uses_only_those_below_it() {
    let layer = |module: &str| {
        let found = LAYERS.iter().position(|line| line.split(' ').any(|it| it == module));
        found.unwrap_or_else(|| panic!("{module} has no layer"))
    };
    let (root, mut uses) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), 0);
    for file in files(&root).into_iter().filter(|it| it.extension().is_some_and(|it| it == "rs")) {
        let own = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        let own = own.trim_end_matches(".rs");
        for used in modules_used(&fs::read_to_string(&file).unwrap()) {
            assert!(used == own || layer(&used) > layer(own), "{} uses {used}", file.display());
            uses += 1;
        }
    }
    assert!(uses > 100, "{uses}");
}
