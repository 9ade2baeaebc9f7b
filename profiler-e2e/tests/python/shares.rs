//! Functions get the share of the time that they really took.

use profiler_e2e::python::Python;
use profiler_e2e::{Run, Scratch, Stack, assert_near};

pub fn check(python: Python) {
    let scratch = Scratch::new();
    let Run { profile, workload, samples } =
        Run::of(&scratch, &mut python.script(&scratch, "shares 2500"), 997, "three");
    assert!(samples >= 2000.0, "only {samples} samples");

    let running = profile.with("state", "running");
    let total = workload.measured("one") + workload.measured("three");
    for (name, function, nominal) in
        [("one", "__main__.one_part", 0.25), ("three", "__main__.Heavy.three_parts", 0.75)]
    {
        let share = running.share(|it| it.has_calls(&[function]));
        println!("{function}: {share:.3} of {samples} samples");
        assert_near(name, share, workload.measured(name) / total, 0.05);
        assert_near(name, share, nominal, 0.05);
    }
    let is_whole =
        |it: &Stack| it.is_whole() && it.has_calls(&["__main__.<module>", "__main__.main"]);
    println!("whole: {:.4}", running.share(is_whole));
    running.assert_share(0.98, "has a whole stack", is_whole);
    running.assert_share(1.0, "has no frame without a name", |it| !it.has_calls(&["[unknown]"]));
}
