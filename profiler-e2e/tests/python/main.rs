//! Python stacks, waits and thread names, on the distribution's Python.

#[macro_use]
mod calls;

mod blocked;
mod garbage;
mod lifetime;
mod lines;
mod locks;
mod shares;

use profiler_e2e::python::Python;

call_tests!(calls_on_the_systems, Python::SYSTEM);

#[test]
fn functions_that_cost_one_to_three_read_25_to_75() {
    shares::check(Python::SYSTEM);
}

#[test]
fn a_shared_library_in_another_program_reads_the_same() {
    shares::check(Python::SYSTEM.shared());
}

#[test]
fn so_does_an_interpreter_under_another_name() {
    shares::check(Python::SYSTEM.renamed());
}

#[test]
fn threads_that_are_already_blocked_have_stacks_names_and_reasons() {
    blocked::check(Python::SYSTEM);
}

#[test]
fn garbage_costs_only_the_names_that_it_spoils() {
    garbage::check(Python::SYSTEM);
}

#[test]
fn lines_that_cost_one_to_three_read_25_to_75_and_those_of_a_blocked_thread_are_its_tracebacks() {
    lines::check(Python::SYSTEM);
}

#[test]
fn convoys_blame_the_holders_of_the_interpreters_lock_and_of_threadings() {
    locks::check_convoys(Python::SYSTEM);
}

#[test]
fn deadlocks_with_those_locks_are_found() {
    locks::check_deadlocks(Python::SYSTEM);
}
