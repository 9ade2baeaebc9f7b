//! What each event of `perf` measures.

use foldhash::HashMap;

use crate::{ProfileType, import::recording::imported};

/// Their periods are nanoseconds of CPU time.
const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];
const CYCLES: &str = "cycles";
const MAX_EVENTS: usize = 64;

#[derive(Default)]
pub struct Events<'a> {
    /// Those that `--header` lists, with the nanoseconds between two samples.
    listed: Vec<(&'a str, Option<u64>)>,
    /// Those that give the CPU time in user space and in the kernel. A second would count it again.
    clocks: [Option<(&'a str, [bool; 2])>; 2],
    types: HashMap<&'a str, ProfileType>,
}

/// The name, and whether it counts in user space and in the kernel. `cycles:ppp` and `cpu_core/cycles/P` are both `cycles`.
fn plain(event: &str) -> (&str, [bool; 2]) {
    let is_modifiers = |text: &str| text.chars().all(|it| "ukhIGHpPSDWebRX".contains(it));
    let split = event.rsplit_once([':', '/']).filter(|it| is_modifiers(it.1));
    let (whole, modifiers) = split.unwrap_or((event, ""));
    let name = match whole.trim_end_matches('/').split_once('/') {
        Some((unit, _)) if CLOCKS.contains(&unit) || unit == CYCLES => unit,
        // An event that is given by its codes has no other name than all of them.
        Some((_, terms)) => terms.split(',').next().filter(|it| !it.contains('=')).unwrap_or(whole),
        None => whole,
    };
    let levels = ['u', 'k'].map(|level| modifiers.contains(level));
    (
        if name == "cpu-cycles" { CYCLES } else { name },
        if levels == [false; 2] { [true; 2] } else { levels },
    )
}

impl<'a> Events<'a> {
    /// Takes note of a line such as `# event : name = cpu-clock, ... sample_freq } = 99, ... freq = 1`.
    pub fn describe(&mut self, comment: &'a str) {
        let Some(rest) = comment.strip_prefix("# event : name = ") else { return };
        let (name, _) = plain(rest.split(", ").next().unwrap_or_default());
        let rate = rest.split_once("sample_freq } = ").and_then(|it| it.1.split(',').next());
        let rate = rate.and_then(|it| it.parse::<u64>().ok()).filter(|&it| it > 0);
        let nanos = if rest.split(", ").any(|it| it == "freq = 1") {
            rate.map(|hertz| 1_000_000_000 / hertz)
        } else {
            rate.filter(|_| CLOCKS.contains(&name))
        };
        if name != "dummy" && self.listed.len() < MAX_EVENTS {
            self.listed.push((name, nanos));
        }
    }

    fn takes_as_clock(&mut self, name: &'a str, levels: [bool; 2]) -> bool {
        let own = Some((name, levels));
        let is_free =
            (0..2).all(|at| !levels[at] || self.clocks[at].is_none() || self.clocks[at] == own);
        if is_free {
            self.clocks = [0, 1].map(|at| if levels[at] { own } else { self.clocks[at] });
        }
        is_free
    }

    /// A sample's type and value. `given_nanos` is the upload's word for the time between two.
    pub fn measure(
        &mut self,
        event: Option<&'a str>,
        period: Option<u64>,
        given_nanos: Option<u64>,
    ) -> Result<(ProfileType, u64), &'static str> {
        let (name, levels) = match (event, &*self.listed) {
            (Some(event), _) => plain(event),
            (None, [(only, _)]) => (*only, [true; 2]),
            _ => return Err("names no event; run perf script with -F +event,+period"),
        };
        let may_be_time = CLOCKS.contains(&name) || (name == CYCLES && period.is_none());
        if may_be_time && self.takes_as_clock(name, levels) {
            let listed = self.listed.iter().find(|it| it.0 == name).and_then(|it| it.1);
            let nanos = period.or(listed).or(given_nanos).ok_or(
                "has no period; run perf script with -F +period or --header, or give the frequency as sampleRate",
            )?;
            return Ok((ProfileType::OnCpu, nanos));
        }
        let value = match period {
            Some(period) => period,
            // A tracepoint is named `group:name`, and has a sample each time.
            None if name.contains(':') => 1,
            None => return Err("has no period; run perf script with -F +period"),
        };
        if name == "offcpu-time" {
            return Ok((ProfileType::OffCpu, value));
        }
        if self.types.len() == MAX_EVENTS && !self.types.contains_key(name) {
            return Err("names one more event than the 64 that a file may have");
        }
        let unit = if CLOCKS.contains(&name) { "nanoseconds" } else { "count" };
        let new = || imported(["perf", name, unit, name, unit]);
        Ok((self.types.entry(name).or_insert_with(new).clone(), value))
    }
}
