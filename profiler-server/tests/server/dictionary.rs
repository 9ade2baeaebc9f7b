//! Frames, stacks, series and owners go once nothing uses them, and never while something does.

use std::thread;

use profiler_model::{Batch, FlatProfile, FrameKind, FrameView, Sample, StackId};

use crate::support::{DAY, EAGER, ON, Server, Session, T0, Window, wait_until};

const TABLES: [&str; 4] = ["owners", "series", "frames", "stacks"];

/// Pods of one release, whose code shares its first 20 frames with every other release.
fn release(name: &str, days_ago: i64) -> Window {
    (0..300).fold(Window::at(-days_ago * DAY), |window, n| {
        let (pod, function) = (format!("{name}-{}", n % 30), format!("{name}::f{n}"));
        let frames = [&["main"; 20][..], &[&function]].concat();
        window.with(ON, &[("service_name", name), ("container", "app"), ("pod", &pod)], &frames, 1)
    })
}

fn counts(session: &mut Session) -> [i64; 4] {
    TABLES.map(|table| session.number(&format!("SELECT count(*) FROM {table}")))
}

/// As if what was used today had been used then.
fn backdate(session: &mut Session, days_ago: i64) {
    for table in TABLES {
        let today = *T0 / DAY;
        session.run(&format!(
            "UPDATE {table} SET last_used_day = {} WHERE last_used_day >= {today}",
            today - days_ago
        ));
    }
}

#[test]
fn under_redeploys_the_dictionary_levels_off() {
    let host = Server::plain(&["--rollup-delay=1h"]);
    let (mut session, mut sizes) = (host.session(), Vec::new());
    for days_ago in [28, 23, 18, 13, 8, 3] {
        // Each has empty caches, as any server has for rows that were last used days ago.
        let server = host.replica(&[EAGER]);
        let name = format!("v{days_ago:02}");
        server.send(&release(&name, days_ago));
        session.await_rollups();
        backdate(&mut session, days_ago);

        let strict = host.replica(&[&format!("--retention={}d", days_ago + 1)]);
        // 30 pods and a service; a series of each; 300 functions and `main`; 300 stacks and their prefix.
        wait_until("only the last release is left", || counts(&mut session) == [31, 31, 301, 301]);
        let folded = strict.folded(&[("from", "0")]);
        assert_eq!(
            folded.lines().filter(|line| line.contains(&format!("main;{name}::f"))).count(),
            300
        );
        session.run("VACUUM");
        sizes.push(session.number(
            "pg_relation_size('stacks') + pg_relation_size('frames') + pg_relation_size('series')",
        ));
    }
    assert!(sizes[4..].iter().max() <= sizes[..4].iter().max(), "{sizes:?}");
}

/// Leaves a release's rows without any chunk, last used long ago, and not yet swept.
fn with_unused_rows(start: fn(&[&str]) -> Server) -> Server {
    let host = start(&[EAGER]);
    let mut session = host.session();
    host.send(&release("old", 20));
    session.await_rollups();
    let _strict = host.replica(&["--retention=2d"]);
    let swept = format!(
        "SELECT count(*) FROM sweeps WHERE horizon_day > {} AND last_id IS NULL",
        *T0 / DAY - 10
    );
    wait_until("all is swept", || session.number(&swept) == 4);
    assert_eq!(counts(&mut session), [31, 31, 301, 301], "rows that were used today went");
    backdate(&mut session, 20);
    host
}

fn assert_whole(host: &Server) {
    let folded = host.replica(&[]).folded(&[("group_by", "pod")]);
    assert_eq!(folded.lines().count(), 300);
    assert!(folded.contains(&format!("pod=old-7;{}old::f37 1\n", "main;".repeat(20))), "{folded}");
}

#[test]
fn rows_that_are_swept_while_a_batch_is_using_them_come_back() {
    let host = with_unused_rows(Server::plain);
    let (server, mut holder, mut session) = (host.replica(&[]), host.session(), host.session());
    thread::scope(|scope| {
        holder.hold("frames");
        scope.spawn(|| server.send(&release("old", 0)));
        // It has found its stacks, and has not marked them yet.
        session.wait_for_blocked("SELECT digest, id, last_used_day, 0 FROM frames");
        session.run("UPDATE sweeps SET horizon_day = 0");
        let _sweeper = host.replica(&[]);
        session.wait_for_blocked("SELECT id FROM frames");
        assert_eq!(session.number("SELECT count(*) FROM stacks"), 0);
        holder.release();
        let swept = "SELECT count(*) FROM sweeps WHERE horizon_day > 0";
        wait_until("all is swept", || session.number(swept) == 4);
    });
    assert_whole(&host);
}

#[test]
fn a_row_that_outlived_what_it_points_to_is_mended_by_its_next_use() {
    let host = with_unused_rows(Server::unsharded);
    // A sweep that has come this far.
    host.session()
        .run("DELETE FROM stacks WHERE prefix_id = 0; DELETE FROM frames; DELETE FROM owners");
    host.replica(&[]).send(&release("old", 0));
    assert_whole(&host);
    let orphans = "SELECT count(*) FROM series WHERE NOT is_service AND owner_id NOT IN (SELECT id FROM owners)";
    assert_eq!(host.session().number(orphans), 0);
}

#[test]
fn a_batch_may_list_a_frame_a_stack_or_a_series_twice() {
    let server = Server::start(&[EAGER]);
    let mut batch: Batch<FlatProfile> = Window::at(0).0.convert();
    for value in [1, 20] {
        let profile = &mut batch.profile;
        let (series, frame) = (
            profile.push_series(ON, [("task", "a")]),
            profile.push_frame(FrameView::new("f", FrameKind::Native)),
        );
        let stack = (0..20).fold(StackId::EMPTY, |stack, _| profile.push_stack(stack, frame));
        profile.push_sample(Sample { series, stack, value });
    }
    server.post(profiler_model::batch::CONTENT_TYPE, batch.encode()).ok();
    assert_eq!(server.folded(&[("from", "0")]), format!("{} 21\n", ["f"; 20].join(";")));
    assert_eq!(counts(&mut server.session())[2..], [1, 2]);
}
