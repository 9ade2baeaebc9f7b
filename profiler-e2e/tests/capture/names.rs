//! Frames read as the programmer wrote them.

use std::process::Command;

use profiler_e2e::programs::{order_service, workload};
use profiler_e2e::{Elf, Process, Record, Recording, Scratch};

#[test]
fn inlined_functions_are_frames_of_their_own() {
    let recording = Record::new(&Scratch::new(), "").command(&workload("inlined"));
    recording.assert_burned_in(&[
        "_start",
        "main",
        "real_function",
        "inlined_outer",
        "inlined_inner",
    ]);
}

#[test]
fn cpp_names_are_demangled_with_and_without_debug_information() {
    for name in ["templates", "templates-debug"] {
        let Recording { profile, .. } = Record::new(&Scratch::new(), "").command(&workload(name));
        profile.under("main").assert_share(0.9, "has the demangled name", |stack| {
            stack.frames.iter().any(|frame| frame.starts_with("shop::Basket<double>::checkout"))
        });
    }
}

#[test]
fn rust_names_are_demangled_and_lose_their_hash() {
    let scratch = Scratch::new();
    let service = Process::ready(&mut order_service());
    let mut record = Record::new(&scratch, "--duration 2s");
    record.start(&service).finish().assert_success();

    let calls = ["order_service::parse_orders", "order_service::verify_signature"];
    let parser = record.read().with("task", "parser");
    parser.assert_share(0.3, "has the demangled names", |it| it.is_whole() && it.has_calls(&calls));
}

#[test]
fn a_function_name_with_broken_utf8_keeps_what_is_readable() {
    let scratch = Scratch::new();
    Elf::burning_in(b"before\xffafter", 0).write(&scratch.path("app"));
    let recording = Record::new(&scratch, "").command(Command::new(scratch.path("app")).arg("500"));
    recording.assert_burned_in(&["_start", "main", "outer", "before\u{fffd}after"]);
}

#[test]
fn kernel_frames_have_names_and_follow_the_user_frames() {
    let recording = Record::new(&Scratch::new(), "--type off_cpu").command(&workload("naps 3"));
    let asleep = recording.profile.under("long_nap").with("state", "sleeping");
    asleep.assert_share(0.99, "goes from user space into the system call", |stack| {
        let kernel_frames = &stack.frames[stack.user_frames().len()..];
        stack.has_calls(&["main", "long_nap"])
            && kernel_frames.iter().any(|frame| frame.contains("sys_clock_nanosleep"))
            && kernel_frames.iter().all(|frame| frame.ends_with("_[k]"))
    });
    asleep.assert_share(1.0, "is free of the profiler's own frames", |stack| {
        !stack.frames.iter().any(|frame| frame.contains("bpf_") || frame.contains("kprobe"))
    });
}
