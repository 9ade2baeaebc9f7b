//! Go's stacks and names, on its current release.

#[macro_use]
mod checks;

go_tests!("1.26");
