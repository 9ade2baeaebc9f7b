//! Two minutes of a cluster whose every figure is known, as its agent would have sent them.

use profiler_e2e::{Server, http, unix_now};
use profiler_model::batch::{CONTENT_TYPE, Piece};
use profiler_model::memory::{ALLOC, FAULTS, OomKill};
use profiler_model::waits::{BLOCKER, WaitDurations};
use profiler_model::{
    Batch, DeadlockLink, FrameKind, FrameView, JobFact, Labels, Place, Profile, ProfileType,
    StackId,
};
use uuid::Uuid;

const MILLI: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLI;
const WINDOW: u64 = 10 * SECOND;
const MEBIBYTE: u64 = 1 << 20;

/// Gives their start, in Unix milliseconds. That is the tenth-last whole minute.
pub fn send(server: &Server) -> u64 {
    let (from, instance) = ((unix_now().as_secs() / 60 - 10) * 60 * SECOND, Uuid::new_v4());
    for sequence in 0..12 {
        let start_unix_nanos = (from + sequence * WINDOW).try_into().unwrap();
        let mut profile = Profile::new();
        checkout(&mut profile);
        deadlock(&mut profile);
        if sequence < 6 {
            spark(&mut profile);
            resizer(&mut profile, (sequence == 5).then_some(start_unix_nanos / 1_000_000 + 7000));
        }
        let batch = Batch {
            instance,
            sequence,
            piece: Piece::WHOLE,
            start_unix_nanos,
            duration_nanos: WINDOW,
            overlap_nanos: 0,
            profile,
            captures: Vec::new(),
        };
        let url = format!("{}/api/v1/batches", server.url);
        http::post(&url, CONTENT_TYPE, &batch.encode()).bytes();
    }
    from / MILLI
}

/// `more` is written `name=value,name=value`.
fn labels(service: &str, more: &str) -> Labels {
    let all =
        format!("node=a,namespace=shop,service_name={service},pod={service}-0,process=java,{more}");
    all.split(',').map(|pair| pair.split_once('=').unwrap()).collect()
}

/// Frames are written `package.Class.method:line;…`, root first.
fn stack(profile: &mut Profile, frames: &str) -> StackId {
    let frames = format!("java.lang.Thread.run:840;{frames}");
    let ids = frames
        .split(';')
        .map(|frame| {
            let (name, line) = frame.split_once(':').unwrap();
            let file = format!("{}.java", name.rsplit('.').nth(1).unwrap());
            let place = Place {
                line: line.parse().unwrap(),
                file: &*file,
                build: "v7",
                ..Place::default()
            };
            profile.frame_of(FrameView { name, kind: FrameKind::Java, place: Some(place) })
        })
        .collect::<Vec<_>>();
    profile.stack(ids)
}

fn add(profile: &mut Profile, of: ProfileType, labels: &Labels, frames: &str, value: u64) {
    let (stack, series) = (stack(profile, frames), profile.series(of, labels.clone()));
    profile.add(series, stack, value);
}

/// A thread that computes for 40% of its time and waits for a lock for the rest, and that lock's holder.
fn checkout(profile: &mut Profile) {
    let own = |more| labels("checkout", more);
    let running = own("task=http-worker,state=running");
    let total = "shop.Checkout.handle:27;shop.Cart.total";
    add(profile, ProfileType::OnCpu, &running, &format!("{total}:3"), 3 * SECOND);
    add(profile, ProfileType::OnCpu, &running, &format!("{total}:9;shop.Tax.of:12"), SECOND);
    let receipt = "shop.Checkout.handle:31;shop.Receipt.render:58";
    for (id, bytes) in [(&ALLOC, 100 * MEBIBYTE), (&FAULTS, 10 * MEBIBYTE)] {
        add(
            profile,
            ProfileType::Imported((**id).clone()),
            &own("task=http-worker"),
            receipt,
            bytes,
        );
    }

    let locked =
        own("task=http-worker,state=sleeping,wait=lock,held_by=price-refresher,lock=shop.Prices");
    add(profile, ProfileType::OffCpu, &locked, &format!("{total}:2;shop.Prices.of:20"), 6 * SECOND);
    let reload = "shop.Prices.reload:44;shop.Database.query:71";
    add(profile, ProfileType::Imported(BLOCKER.clone()), &locked, reload, 6 * SECOND);
    let mut durations = WaitDurations::default();
    durations.add(20 * MILLI, 200);
    durations.add(2 * SECOND, 1);
    durations.add_to(profile, locked);

    let asking = own("task=price-refresher,state=sleeping,wait=network,peer=shop/postgres:5432");
    add(profile, ProfileType::OffCpu, &asking, reload, WINDOW);
    let mut durations = WaitDurations::default();
    durations.add(SECOND, 10);
    durations.add_to(profile, asking);
}

fn deadlock(profile: &mut Profile) {
    for ([task, other], [tid, holder_tid], line) in
        [(["debit", "credit"], [11, 12], 17), (["credit", "debit"], [12, 11], 23)]
    {
        let more =
            format!("task={task},state=sleeping,wait=lock,held_by={other},lock=shop.Account");
        let (labels, frames) = (labels("ledger", &more), format!("shop.Ledger.{task}:{line}"));
        add(profile, ProfileType::OffCpu, &labels, &frames, WINDOW);
        let stack = stack(profile, &frames);
        DeadlockLink { id: 1, tid, holder_tid }.add_to(profile, labels, stack);
    }
}

/// Two cores' work, on a stage with one task that takes far longer than the others.
fn spark(profile: &mut Profile) {
    let own = |more: &str| labels("executor", &format!("job=Nightly report,job_id=app-7,{more}"));
    let operator = || "stage 4".to_owned();
    for more in ["", ",subtask=5"] {
        let running =
            own(&format!("task=Executor task launch worker,operator=stage 4,state=running{more}"));
        add(profile, ProfileType::OnCpu, &running, "shop.Report.join:88", WINDOW);
    }
    let queued = own("task=Executor task launch worker,operator=stage 4,state=runnable,wait=cpu");
    add(profile, ProfileType::OffCpu, &queued, "shop.Report.join:88", MILLI);
    let slow = JobFact::SlowTask {
        operator: operator(),
        subtask: "5".into(),
        millis: 60_000,
        has_ended: false,
    };
    for (fact, count) in [
        (JobFact::Description { operator: operator(), text: "SortMergeJoin".into() }, 1),
        (JobFact::Task { operator: operator(), millis: 2000 }, 5),
        (slow, 1),
    ] {
        fact.add_to(profile, own("process=java"), count);
    }
}

/// A process that grows until it is killed.
fn resizer(profile: &mut Profile, killed: Option<i64>) {
    let (own, decode) = (labels("resizer", "task=main"), "shop.Images.decode:33");
    add(
        profile,
        ProfileType::OnCpu,
        &labels("resizer", "task=main,state=running"),
        decode,
        WINDOW / 2,
    );
    add(profile, ProfileType::Imported(FAULTS.clone()), &own, decode, 512 * MEBIBYTE);
    if let Some(time) = killed {
        OomKill { pid: 4242, time }.add_to(profile, own);
    }
}
