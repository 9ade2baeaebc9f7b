//! For any order, repetition and lateness of batches, and any selector and range, the answer is their plain sum.

use std::{collections::BTreeMap, fmt::Write, ops::Range};

use fastrand::Rng;
use profiler_model::Selector;
use rustix::process::Signal;

use crate::support::{DAY, EAGER, HOUR, OFF, ON, SECOND, Server, T0, Window, hour, wait_until};

const LABELS: [&str; 8] =
    ["service_name", "namespace", "operator", "container", "node", "pod", "task", "subtask"];

/// A batch, and what it says.
struct Sent {
    window: Window,
    samples: Vec<Sample>,
}

struct Sample {
    is_on_cpu: bool,
    labels: Vec<(&'static str, &'static str)>,
    frames: Vec<&'static str>,
    value: u64,
}

/// All times are Unix nanoseconds.
struct World {
    random: Rng,
    /// From when windows are kept, and sums over five minutes.
    cutoffs: [i64; 2],
    /// Batches and ranges gather around these.
    landmarks: [i64; 5],
}

impl World {
    /// Often on the edge of a window, a slot or an hour, or a millisecond off it.
    fn instant(&mut self, reach: Range<i64>) -> i64 {
        let step = self.random.choice([1, 10, 10, 300, 300, HOUR]).unwrap();
        let second =
            (self.random.choice(self.landmarks).unwrap() + self.random.i64(reach)) / step * step;
        second * SECOND + self.random.choice([0, 0, 0, -1_000_000, 1_000_000]).unwrap()
    }

    fn batch(&mut self) -> Sent {
        let mut window = Window::at(0);
        window.0.start_unix_nanos = self.instant(-700..700);
        window.0.duration_nanos =
            self.random.choice([1, 10, 10, 400]).unwrap() * SECOND.unsigned_abs();
        let samples: Vec<_> = (0..self.random.usize(0..12)).map(|_| self.sample()).collect();
        for Sample { is_on_cpu, labels, frames, value } in &samples {
            window = window.with(if *is_on_cpu { ON } else { OFF }, labels, frames, *value);
        }
        Sent { window, samples }
    }

    fn sample(&mut self) -> Sample {
        let random = &mut self.random;
        let labels =
            LABELS.map(|name| (name, random.choice(["a", "a", "a", "b", ""]).unwrap())).to_vec();
        let mut frames = vec!["main"; random.choice([1, 15, 16, 31]).unwrap()];
        frames.extend((0..random.usize(..3)).map(|_| random.choice(["f", "g"]).unwrap()));
        let value = if random.bool() {
            random.u64(1..1 << 40)
        } else {
            random.u64(1..4) * 20_408_163 + random.u64(..2)
        };
        Sample { is_on_cpu: random.bool(), labels, frames, value }
    }

    /// Only where a finer tier has expired.
    fn widened(&self, range: &Range<i64>) -> Range<i64> {
        let step = |instant| match self.cutoffs.map(|cutoff| instant < cutoff) {
            [false, _] => 1,
            [true, false] => 300 * SECOND,
            [true, true] => HOUR * SECOND,
        };
        let (first, last) = (range.start, range.end - 1);
        first / step(first) * step(first)..(last / step(last) + 1) * step(last)
    }

    /// Returns whether the answer had any sample.
    fn check_a_query(&mut self, server: &Server, sent: &[&Sent]) -> bool {
        let ends = [self.instant(-HOUR..HOUR), self.instant(-HOUR..HOUR)];
        let range =
            ends[0].min(ends[1])..ends[0].max(ends[1]) + 1_000_000 * i64::from(ends[0] == ends[1]);
        let random = &mut self.random;
        let matchers: Vec<_> = (0..random.usize(..3))
            .map(|_| {
                let test = random
                    .choice(["=\"a\"", "=\"b\"", "=\"\"", "!=\"a\"", "=~\"a|b\"", "!~\"b\""])
                    .unwrap();
                format!("{}{test}", random.choice(LABELS).unwrap())
            })
            .collect();
        let (query, label) =
            (format!("{{{}}}", matchers.join(",")), random.choice(LABELS).unwrap());
        let (kind, is_grouped) =
            (random.choice(["on_cpu", "off_cpu", "full"]).unwrap(), random.bool());

        let (selector, counted): (Selector, _) = (query.parse().unwrap(), self.widened(&range));
        let (mut stacks, mut values, mut span) = (BTreeMap::<_, u64>::new(), BTreeMap::new(), None);
        for Sent { window, samples } in
            sent.iter().filter(|sent| counted.contains(&sent.window.0.start_unix_nanos))
        {
            for sample in
                samples.iter().filter(|it| kind == "full" || it.is_on_cpu == (kind == "on_cpu"))
            {
                if selector.matches(&sample.labels.iter().copied().collect()) {
                    let value = sample.labels.iter().find(|(name, _)| *name == label).unwrap().1;
                    let root = is_grouped.then(|| format!("{label}={value}"));
                    let frames =
                        root.into_iter().chain(sample.frames.iter().map(ToString::to_string));
                    *stacks.entry(frames.collect::<Vec<_>>()).or_default() += sample.value;
                    *values.entry(value).or_insert(0) += sample.value;
                    span = Some(window.0.range().hull(span.unwrap_or(window.0.range())));
                }
            }
        }

        let [from, until] = [range.start, range.end].map(|nanos| (nanos / 1_000_000).to_string());
        let params = [("query", &*query), ("type", kind), ("from", &from), ("until", &until)];
        let with = |more: &[(&'static str, &'static str)]| [&params[..], more].concat();
        let folded = stacks.iter().fold(String::new(), |mut text, (frames, sum)| {
            writeln!(text, "{} {sum}", frames.join(";")).unwrap();
            text
        });
        assert_eq!(
            server.folded(&with(&[("group_by", label)][..is_grouped.into()])),
            folded,
            "{params:?}"
        );

        let step = self.random.choice(["1m", "5m", "1h"]).unwrap();
        let timeline =
            server.get("/api/v1/timeline", &with(&[("group_by", label), ("step", step)])).json();
        let groups = timeline["series"].as_array().unwrap().iter();
        let groups =
            groups.map(|it| (it["labels"][label].as_str().unwrap(), it["total"].as_u64().unwrap()));
        assert_eq!(groups.collect::<BTreeMap<_, _>>(), values, "{params:?} by {label} and {step}");
        if let Some(span) = span {
            assert_eq!(
                [&timeline["from"], &timeline["until"]],
                [span.start_millis(), span.end_millis()],
                "{params:?}"
            );
        }
        span.is_some()
    }
}

/// Two servers roll up while batches arrive and queries run, and one of them is killed again and again. A trigger holds
/// the later stages back, so that queries also meet chunks in each of them for sure.
fn check(seed: u64) {
    let windows_cutoff = *T0 + hour() - 3 * HOUR;
    let minutes_cutoff = (windows_cutoff / (6 * HOUR) - 1) * 6 * HOUR;
    // Each retention ends in the middle of a partition, so no cutoff moves during the test.
    let flags = [
        format!("--window-retention={}s", *T0 - windows_cutoff - HOUR / 2),
        format!("--rollup-retention={}s", *T0 - minutes_cutoff - HOUR / 2),
    ];
    let flags = [EAGER, &flags[0], &flags[1]];
    let server = Server::start(&flags);
    let mut session = server.session();
    let cutoffs = [windows_cutoff, minutes_cutoff].map(|second| second * SECOND);
    wait_until("the floors are set", || {
        session.number("SELECT floor_ns FROM tiers WHERE tier = 1") == cutoffs[1]
    });
    let open = |stages: u8| {
        format!(
            "CREATE OR REPLACE FUNCTION hold_back() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN RETURN CASE WHEN OLD.stage < {stages} THEN OLD END; END'"
        )
    };
    session.run(&open(0));
    session.run("SET citus.enable_unsafe_triggers = on");
    session.run("CREATE TRIGGER hold_back BEFORE DELETE ON rollup_work FOR EACH ROW EXECUTE FUNCTION hold_back()");

    let landmarks =
        [minutes_cutoff - 2 * DAY, minutes_cutoff, windows_cutoff, windows_cutoff + 2 * HOUR, *T0];
    let mut world = World { random: Rng::with_seed(seed), cutoffs, landmarks };
    let batches: Vec<Sent> = (0..120).map(|_| world.batch()).collect();
    let (mut delivered, mut with_samples) = (BTreeMap::new(), 0);
    for stages in [0, 1, 2, 3, 1, 3] {
        let mut replica = server.replica(&flags);
        session.run(&open(stages));
        for _ in 0..30 {
            let index = world.random.usize(..batches.len());
            let is_repeated = delivered.insert(index, &batches[index]).is_some();
            let status = [&server, &replica][world.random.usize(..2)].send(&batches[index].window);
            assert_eq!(status, if is_repeated { "duplicate" } else { "stored" });
        }
        let sent: Vec<&Sent> = delivered.values().copied().collect();
        with_samples += (0..8).filter(|_| world.check_a_query(&replica, &sent)).count();
        replica.end(Signal::KILL);
        session.await_stages(stages, *T0 + hour());
        with_samples += (0..12).filter(|_| world.check_a_query(&server, &sent)).count();
    }
    assert!(with_samples >= 60, "only {with_samples} of 120 answers had samples");
    server.await_metric("rollup_failures_total", 0);
}

/// `SEEDS=100` tries that many.
#[test]
fn every_answer_is_the_plain_sum_of_the_batches() {
    for seed in 0..std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap()) {
        eprintln!("seed {seed}");
        check(seed);
    }
}
