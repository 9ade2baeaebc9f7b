//! Times the handlers of the sampling timers, which run in interrupts and count as the workload's own CPU time.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use profiler_e2e::{Outcome, programs};

/// A handler's end names only its timer, so the first half second finds those of the profilers. No other timer is traced.
const TRACE: &str = r#"
    own=/sys/kernel/tracing/instances/bench-$$
    mkdir $own
    trap 'cd /; rmdir $own' EXIT
    cd $own
    echo mono >trace_clock
    echo 0 >options/hash-ptr
    echo 'function.function == perf_swevent_hrtimer' >events/timer/hrtimer_expire_entry/filter
    echo 1 >events/timer/hrtimer_expire_entry/enable
    sleep 0.5
    timers=$(grep -o 'hrtimer=[0-9a-f]*' trace | sort -u | head -40 | sed 's/=/ == 0x/; s/$/ ||/' | tr '\n' ' ')
    echo "$timers hrtimer == 0" >events/timer/hrtimer_expire_exit/filter
    echo 1 >events/timer/hrtimer_expire_exit/enable
    echo >trace
    sleep "$1"
    echo 0 >tracing_on
    cat trace"#;

/// Runs the arguments that are added to it, in the same process.
pub fn with_tracefs() -> Command {
    let mut unshare = Command::new("unshare");
    unshare.arg("--mount");
    programs::wrap(
        unshare,
        &programs::shell(
            r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$@""#,
        ),
    )
}

/// In CPUs. It takes half a second more than `length`.
pub fn measure(length: Duration) -> f64 {
    let mut trace = programs::wrap(with_tracefs(), &programs::shell(TRACE));
    let trace = Outcome::of(trace.arg(length.as_secs_f64().to_string())).succeeded().stdout;
    seconds_in(&trace) / length.as_secs_f64()
}

/// A timer that began later than the trace counts like the others.
fn seconds_in(trace: &str) -> f64 {
    let (mut running, mut starts, mut ends, mut seconds) = (HashMap::new(), 0.0, 0.0_f64, 0.0);
    let event = |line: &'_ str| {
        let (head, rest) = line.split_once(": hrtimer_expire_")?;
        let timer = rest.split(' ').nth(1)?.to_owned();
        Some((head.rsplit(' ').next()?.parse::<f64>().ok()?, rest.starts_with("entry"), timer))
    };
    for (time, is_start, timer) in trace.lines().filter_map(event) {
        if is_start {
            running.insert(timer, time);
            starts += 1.0;
        } else if let Some(start) = running.remove(&timer) {
            (ends, seconds) = (ends + 1.0, seconds + time - start);
        }
    }
    seconds * starts / ends.max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_start_is_paired_with_the_end_of_its_own_timer() {
        let trace = "# tracer: nop
            a b-1 [000] d.h.. 9.000000: hrtimer_expire_exit: hrtimer=aa
            a b-1 [000] d.h.. 10.000000: hrtimer_expire_entry: hrtimer=aa function=f now=1
            <idle>-0 [001] d.h.. 10.250000: hrtimer_expire_entry: hrtimer=bb function=f now=1
            a b-1 [000] d.h.. 10.500000: hrtimer_expire_exit: hrtimer=aa
            <idle>-0 [001] d.h.. 11.750000: hrtimer_expire_exit: hrtimer=bb
            a b-1 [000] d.h.. 12.000000: hrtimer_expire_entry: hrtimer=cc function=f now=1";
        assert_eq!(seconds_in(trace).to_string(), "3");
    }
}
