//! Stripped programs get their names from wherever their symbols went.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};

use profiler_e2e::http::{Mock, Response};
use profiler_e2e::programs::{shell, workload_path, wrap};
use profiler_e2e::{Elf, Record, Recording, Scratch};

use crate::BURN;

/// Records a copy of a stripped `burn`, away from the debug file that the build keeps beside it.
fn record(scratch: &Scratch, record: Record, variant: &str) -> Recording {
    record.command(Command::new(scratch.install(variant, "bin/app")).arg("500"))
}

fn assert_whole_but_unnamed(recording: &Recording) {
    recording.profile.assert_share(0.7, "runs from the program's start to its leaf", |stack| {
        let own = |frame: &&String| *frame == "[app]" || frame.starts_with("[app+0x");
        own(&&stack.frames[0]) && stack.frames.iter().filter(own).count() == BURN.len()
    });
}

fn by_build_id() -> String {
    let id = Elf::of("burn").build_id();
    format!("debug/.build-id/{}/{}.debug", &id[..2], &id[2..])
}

fn with_debug_dir(scratch: &Scratch) -> Record {
    Record::new(scratch, &format!("--debug-dir {}", scratch.path("debug").display()))
}

/// A debuginfod server that has the debug file of `burn`, and the paths that it is asked for.
fn debuginfod() -> (Mock, Receiver<String>) {
    let route = format!("/buildid/{}/debuginfo", Elf::of("burn").build_id());
    let (asked, requests) = mpsc::channel();
    let server = Mock::start(move |path, _| {
        _ = asked.send(path.to_owned());
        if path == route {
            Response { status: 200, body: Elf::of("burn.debug").bytes }
        } else {
            Response::empty(404)
        }
    });
    (server, requests)
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    let scratch = Scratch::new();
    scratch.install("burn.debug", by_build_id());
    record(&scratch, with_debug_dir(&scratch), "burn-stripped").assert_burned_in(&BURN);
}

#[test]
fn a_debug_file_is_found_in_the_root_of_the_process() {
    let scratch = Scratch::new();
    let debug_file = scratch.path(by_build_id());
    let mut inside = shell(r#"mount -t tmpfs none "$1"; cp "$2" "$3"; exec "$4" 500"#);
    inside.arg(debug_file.parent().unwrap()).arg(workload_path("burn.debug")).arg(&debug_file);
    inside.arg(scratch.install("burn-stripped", "bin/app"));

    let contained = wrap(shell(r#"exec unshare --mount "$@""#), &inside);
    with_debug_dir(&scratch).command(&contained).assert_burned_in(&BURN);
}

#[test]
fn a_debuglink_leads_beside_the_program_and_into_the_debug_folders() {
    let places: [fn(&Path) -> String; 3] =
        [|_| "bin".into(), |_| "bin/.debug".into(), |root| format!("debug{}/bin", root.display())];
    for place in places {
        let scratch = Scratch::new();
        scratch.install("burn.debug", format!("{}/burn.debug", place(scratch.root())));
        record(&scratch, with_debug_dir(&scratch), "burn-debuglink").assert_burned_in(&BURN);
    }
}

#[test]
fn a_debuglink_to_another_build_gives_no_names_rather_than_wrong_ones() {
    let scratch = Scratch::new();
    scratch.install("burn-template", "bin/burn.debug");
    assert_whole_but_unnamed(&record(&scratch, Record::new(&scratch, ""), "burn-debuglink"));
}

#[test]
fn minidebuginfo_gives_names() {
    let scratch = Scratch::new();
    record(&scratch, Record::new(&scratch, ""), "burn-minidebuginfo").assert_burned_in(&BURN);
}

#[test]
fn debuginfod_gives_names_when_it_is_configured() {
    let scratch = Scratch::new();
    let (server, _) = debuginfod();
    let configured = Record::new(&scratch, &format!("--debuginfod {}", server.url));
    record(&scratch, configured, "burn-stripped").assert_burned_in(&BURN);
}

#[test]
fn without_its_flag_debuginfod_is_not_asked_and_frames_name_their_file() {
    let scratch = Scratch::new();
    let (server, requests) = debuginfod();
    // Distributions set this variable for every user.
    let mut unconfigured = Record::new(&scratch, "");
    unconfigured.agent.env("DEBUGINFOD_URLS", &server.url);

    assert_whole_but_unnamed(&record(&scratch, unconfigured, "burn-stripped"));
    assert_eq!(requests.try_recv().ok(), None);
}
