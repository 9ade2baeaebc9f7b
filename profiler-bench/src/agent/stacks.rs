//! Reads the stacks that perf and `offcputime` print.

use std::collections::BTreeMap;

use profiler_e2e::{Profile, Stack};

/// Each sample is a paragraph of lines `ADDRESS NAME`, innermost first.
pub fn of_perf(text: &str) -> Profile {
    let sample = |paragraph: &str| {
        let names = paragraph.lines().filter_map(|line| Some(line.trim().split_once(' ')?.1));
        stack(names, 1.0)
    };
    text.split("\n\n").filter(|it| !it.trim().is_empty()).map(sample).collect()
}

/// Each stack is a paragraph of names, innermost first, then `- THREAD (PID)`, then microseconds.
pub fn of_offcputime(text: &str) -> Profile {
    let sum = |paragraph: &str| {
        let mut lines = paragraph.trim().lines().map(str::trim);
        let micros: f64 = lines.next_back()?.parse().ok()?;
        Some(stack(lines.filter(|line| !line.starts_with('-')), micros / 1e6))
    };
    text.split("\n\n").filter_map(sum).collect()
}

fn stack<'a>(innermost_first: impl DoubleEndedIterator<Item = &'a str>, seconds: f64) -> Stack {
    Stack {
        labels: BTreeMap::new(),
        frames: innermost_first.rev().map(str::to_owned).collect(),
        seconds,
    }
}

/// The share of the weight whose stacks have one of these functions. A peer may add a suffix, or its file as a prefix.
pub fn share_through(profile: &Profile, roots: &[&str]) -> f64 {
    let is_root = |frame: &String| {
        let mut words = frame.split(|it: char| !it.is_alphanumeric() && !"_.".contains(it));
        words.any(|word| {
            roots.iter().any(|root| word == *root || word.strip_suffix("_impl") == Some(root))
        })
    };
    if profile.stacks().is_empty() {
        0.0
    } else {
        profile.share(|stack| stack.frames.iter().any(is_root))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stacks_that_reach_a_root_count() {
        let perf = of_perf(
            "\n\t1156 leaf\n\t11a0 main\n\n\t1156 leaf\n\tffff [unknown]\n\n\t10 domain\n\n\t9 main@plt\n\n",
        );
        assert_eq!(perf.stacks()[0].frames, ["main", "leaf"]);
        assert!((share_through(&perf, &["main"]) - 0.5).abs() < 1e-9);
        let waits = of_offcputime(
            "    schedule\n    main\n    -   app (7)\n        300\n\n    read\n    -   app (7)\n        100\n\n",
        );
        assert!((share_through(&waits, &["main"]) - 0.75).abs() < 1e-9);
    }
}
