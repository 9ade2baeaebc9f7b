//! The agent agrees with async-profiler, which samples from inside the JVM. Flink ships a copy.

use std::collections::BTreeMap;
use std::fs;

use profiler_e2e::java::{AsyncProfiler, Flink, Jvm};
use profiler_e2e::{
    Agent, Collector, Profile, Record, Scratch, Stack, Window, assert_near, wait_for, wait_until,
};

use crate::flink::job::{HOT, Job};

/// CPU time of each of the two subtasks, which at 1,000 Hz makes over 5,000 samples.
const SECONDS: f64 = 3.0;
const LOOP: &str = "workload.Work.mix";

#[test]
fn each_leading_method_has_the_share_that_async_profiler_gives_it() {
    let called = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,workload.Work::mix";
    let [ours, theirs] = profiles(Jvm::jdk(17).with(called));
    assert_agree("total", [&ours, &theirs].map(|it| shares(it, usize::MAX)));
    assert_agree("self", [&ours, &theirs].map(|it| shares(it, 1)));
}

/// Both tools must guess where an inlined loop ends, and async-profiler gives much of this one to the
/// call after it. So the two are compared above the loop, and the loop with what the job does.
#[test]
fn with_the_hot_loop_inlined_its_callers_agree_and_it_keeps_its_time() {
    let [ours, theirs] = profiles(Jvm::jdk(17));
    let beside_the_loop = [LOOP, "workload.Work.cpuTime", "sun.management.ThreadImpl."];
    let [mut callers, mut reference] = [&ours, &theirs].map(|it| shares(it, usize::MAX));
    println!("the loop: {:?} and {:?}", callers.get(LOOP), reference.get(LOOP));
    for shares in [&mut callers, &mut reference] {
        shares.retain(|method, _| !beside_the_loop.iter().any(|it| method.starts_with(it)));
    }
    assert_agree("total", [callers, reference]);

    // Beside the loop there are only two readings of the clock, whose own time is in native code.
    let in_java = ours.under("workload.Costs$Measured.compute").filter(|stack| {
        stack.frames.last().is_some_and(|it| it.starts_with("workload.") || it.starts_with("sun."))
    });
    in_java.assert_share(0.95, "is in the loop", |it| it.has_calls(&[LOOP]));
}

#[test]
fn each_leading_site_allocates_the_share_that_async_profiler_gives_it() {
    compare_allocations("flat-out-uneven");
}

#[test]
fn so_it_does_where_all_records_have_one_size() {
    compare_allocations("flat-out");
}

fn compare_allocations(pipeline: &str) {
    let scratch = Scratch::new();
    let job = Job::start(&scratch, Jvm::jdk(17).with("-Xmx256m"), Flink::V2_3, pipeline);
    let (inside, file) =
        (AsyncProfiler::of(&scratch, job.process.pid()), scratch.path("theirs.folded"));
    let await_work = || {
        let latest = || {
            let printed = job.process.stdout();
            let times =
                printed.lines().filter_map(|it| it.strip_prefix("progress ")?.split(' ').nth(1));
            times.filter_map(|nanos| nanos.parse::<u64>().ok()).max()
        };
        let goal = wait_for("the job's first records", latest) + 5_000_000_000;
        wait_until("five seconds of the job's work", || latest() > Some(goal));
    };
    await_work();

    // One after the other, as async-profiler changes where the JVM's buffers end.
    let mut record = Record::new(&scratch, "--type alloc --frequency 999 --duration 10s");
    let mut agent = record.start(&job.process);
    agent.finish().assert_success();
    println!("{}", agent.log());
    // It picks objects by their size, so its counts stand for bytes. With `total` it would weigh each by its size again.
    inside.tell("start,event=alloc,alloc=256k");
    await_work();
    inside.tell(&format!("stop,collapsed,dot,file={}", file.display()));

    let theirs = Profile::from_folded(&fs::read_to_string(file).expect("it wrote the file"), &[]);
    // Its innermost frame is the object's class.
    let without_class =
        |it: &Stack| Stack { frames: it.frames[..it.frames.len() - 1].to_vec(), ..it.clone() };
    let both = [record.read(), theirs.stacks().iter().map(without_class).collect()];
    assert_agree("total", both.each_ref().map(|it| shares(it, usize::MAX)));
    assert_agree_with("org.apache.flink.", "self", both.each_ref().map(|it| shares(it, 1)));
}

#[track_caller]
fn assert_agree(measure: &str, both: [BTreeMap<String, f64>; 2]) {
    assert_agree_with("workload.", measure, both);
}

/// A method of `package` must be among the leading ones.
#[track_caller]
fn assert_agree_with(package: &str, measure: &str, [ours, theirs]: [BTreeMap<String, f64>; 2]) {
    let leading: Vec<_> = ours.iter().chain(&theirs).filter(|(_, it)| **it >= 0.05).collect();
    assert!(leading.iter().any(|(method, _)| method.starts_with(package)), "{leading:?}");
    for (method, _) in leading {
        let [ours, theirs] = [&ours, &theirs].map(|it| it.get(method).copied().unwrap_or(0.0));
        println!("{measure:5} {:5.1}% {:5.1}% {method}", ours * 100.0, theirs * 100.0);
        assert_near(&format!("the {measure} share of {method}"), ours, theirs, 0.05);
    }
}

/// The agent's and async-profiler's. Both sample the same seconds, since what is inlined where changes
/// as the JVM compiles.
fn profiles(jvm: Jvm) -> [Profile; 2] {
    let scratch = Scratch::new();
    let job = Job::start(&scratch, jvm, Flink::V2_3, "hot");
    let collector = Collector::start();
    let agent = Agent::start(&scratch, collector.url(), &[&job.process], "--frequency 997");
    let inside = AsyncProfiler::of(&scratch, job.process.pid());
    let file = scratch.path("async-profiler.folded");

    inside.tell("start,event=cpu,interval=1ms,threads");
    let earlier = collector.windows().len();
    job.await_work(SECONDS);
    inside.tell(&format!("stop,collapsed,threads,dot,file={}", file.display()));
    agent.stop();

    let ours = Window::merge(&collector.windows()[earlier..]).with("state", "running");
    let ours = ours.filter(|stack| stack.label("task").starts_with(HOT));
    assert!(ours.seconds() * 997.0 >= 5000.0, "the agent has too few samples:\n{ours}");
    // These weights are counts, which `from_folded` takes for nanoseconds.
    let theirs = Profile::from_folded(&fs::read_to_string(file).expect("it wrote the file"), &[]);
    let theirs = theirs.filter(|stack| stack.frames[0].starts_with(&format!("[{HOT}")));
    assert!(theirs.seconds() * 1e9 >= 5000.0, "async-profiler has too few samples:\n{theirs}");
    [ours, theirs]
}

/// Each method's share of the stacks that have it among their `innermost` Java frames.
fn shares(profile: &Profile, innermost: usize) -> BTreeMap<String, f64> {
    let mut shares = BTreeMap::new();
    for stack in profile.stacks() {
        let mut methods: Vec<_> = java_methods(stack).rev().take(innermost).collect();
        methods.sort_unstable();
        methods.dedup();
        for method in methods {
            *shares.entry(method).or_default() += stack.seconds / profile.seconds();
        }
    }
    shares
}

/// async-profiler keeps the numbers in the name of a lambda's class.
fn java_methods(stack: &Stack) -> impl DoubleEndedIterator<Item = String> {
    let packages = ["java.", "jdk.", "sun.", "org.", "workload."];
    let frames = stack.frames.iter().filter(move |it| packages.iter().any(|p| it.starts_with(p)));
    frames.map(|frame| {
        let mark = ["$$Lambda", "LambdaForm$MH", "LambdaForm$DMH", "GeneratedConstructorAccessor"]
            .into_iter()
            .find_map(|it| Some(frame.find(it)? + it.len()));
        match (mark, frame.rsplit_once('.')) {
            (Some(end), Some((_, method))) => format!("{}.{method}", &frame[..end]),
            _ => frame.clone(),
        }
    })
}
