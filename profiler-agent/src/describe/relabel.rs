//! Copies a profile under other labels.

use profiler_model::{Labels, Profile, StackId};

pub fn relabel(profile: &Profile, change: impl Fn(&mut Labels)) -> Profile {
    let mut new = Profile::new();
    let frames = profile.frames().map(|(_, frame)| new.frame_of(frame.view())).collect::<Vec<_>>();
    let mut stacks = vec![StackId::EMPTY];
    for (_, prefix, leaf) in profile.stacks() {
        stacks.push(new.extend_stack(stacks[prefix.index()], frames[leaf.index()]));
    }
    let series = profile.all_series().map(|(_, series)| {
        let mut labels = series.labels.clone();
        change(&mut labels);
        super::labels::fit(&mut labels);
        new.series(series.profile_type.clone(), labels)
    });
    let series: Vec<_> = series.collect();
    for sample in profile.samples() {
        new.add(series[sample.series.index()], stacks[sample.stack.index()], sample.value);
    }
    new
}
