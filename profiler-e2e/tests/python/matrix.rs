//! Every version of Python, those that the agent does not read, py-spy and PySpark.

#[macro_use]
mod calls;

mod blocked;
mod garbage;
mod lines;
mod locks;
mod py_spy;
mod shares;
mod spark;
mod unknown;

macro_rules! version_tests {
    ($($module:ident: $version:literal),+) => {$(
        mod $module {
            use profiler_e2e::python::Python;

            const PYTHON: Python = Python::conda($version);

            call_tests!(calls, Python::conda($version));

            #[test]
            fn functions_that_cost_one_to_three_read_25_to_75() {
                crate::shares::check(PYTHON);
            }

            #[test]
            fn a_shared_library_in_another_program_reads_the_same() {
                crate::shares::check(PYTHON.shared());
            }

            #[test]
            fn threads_that_are_already_blocked_have_stacks_names_and_reasons() {
                crate::blocked::check(PYTHON);
            }

            #[test]
            fn lines_that_cost_one_to_three_read_25_to_75_and_those_of_a_blocked_thread_are_its_tracebacks() {
                crate::lines::check(PYTHON);
            }

            #[test]
            fn convoys_blame_the_holders_of_the_interpreters_lock_and_of_threadings() {
                crate::locks::check_convoys(PYTHON);
            }

            #[test]
            fn deadlocks_with_those_locks_are_found() {
                crate::locks::check_deadlocks(PYTHON);
            }

            #[test]
            fn garbage_costs_only_the_names_that_it_spoils() {
                crate::garbage::check(PYTHON);
            }
        }
    )+};
}

version_tests!(on_3_10: "3.10", on_3_11: "3.11", on_3_12: "3.12", on_3_13: "3.13", on_3_14: "3.14");
