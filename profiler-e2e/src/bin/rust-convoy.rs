//! The convoy of the harness's module `contention`, on the standard library's mutex.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Builder, sleep};
use std::time::{Duration, Instant};
use std::{fs, io};

const UNIT: Duration = Duration::from_millis(6);
const ROUNDS: u32 = 150;

#[derive(Default)]
struct Shared {
    section: usize,
    waited: [Duration; 2],
    waits: Vec<Duration>,
}

#[inline(never)]
fn long_section(shared: &mut Shared) {
    shared.section = 0;
    let start = Instant::now();
    while start.elapsed() < 3 * UNIT {}
}

#[inline(never)]
fn short_section(shared: &mut Shared) {
    shared.section = 1;
    sleep(UNIT);
}

fn report_p99(name: &str, mut all: Vec<Duration>) {
    all.sort_unstable();
    println!("{name} {}", all[all.len() * 99 / 100].as_nanos());
}

fn main() -> io::Result<()> {
    println!("ready");
    io::stdin().read_line(&mut String::new())?;
    let (mutex, is_over) = (Mutex::new(Shared::default()), AtomicBool::new(false));
    let lock = || mutex.lock().expect("no holder panics");
    let hold = || {
        for section in (0..ROUNDS).flat_map(|_| [long_section, short_section]) {
            section(&mut lock());
            sleep(UNIT / 4);
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let queue = || {
        while !is_over.load(Ordering::Relaxed) {
            let start = Instant::now();
            if mutex.try_lock().is_err() {
                let Shared { section, waited, waits } = &mut *lock();
                waited[*section] += start.elapsed();
                waits.push(start.elapsed());
            }
            sleep(UNIT / 8);
        }
        let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
        let switches = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:\t"));
        println!("switches {}", switches.unwrap_or_default());
    };
    thread::scope(|scope| {
        Builder::new().name("holder".into()).spawn_scoped(scope, hold)?;
        (0..4).try_for_each(|_| {
            Builder::new().name("waiter".into()).spawn_scoped(scope, queue).map(drop)
        })
    })?;
    let nap = |index: u32| {
        let start = Instant::now();
        sleep(Duration::from_micros(if index.is_multiple_of(40) { 30_000 } else { 300 }));
        start.elapsed()
    };
    let napper = Builder::new().name("napper".into()).spawn(move || (0..500).map(nap).collect())?;
    report_p99("naps_p99", napper.join().expect("it does not panic"));
    let Shared { waited: [long, short], waits, .. } = std::mem::take(&mut *lock());
    println!("waited {}", (long + short).as_nanos());
    println!("naps 500\nwaited_long {}\nwaited_short {}", long.as_nanos(), short.as_nanos());
    report_p99("p99", waits);
    Ok(())
}
