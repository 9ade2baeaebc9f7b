//! Builds the C and C++ workloads the way distributions build programs: optimized, and without
//! frame pointers.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Those that need no flags of their own.
const PLAIN: [&str; 23] = [
    "confined",
    "convoy",
    "crowd",
    "deadlock",
    "detours",
    "family",
    "growth",
    "habits",
    "hasty",
    "headless",
    "loader",
    "naps",
    "peers",
    "pid_reuse",
    "reader",
    "recursion",
    "shares",
    "signals",
    "states",
    "steady",
    "ticker",
    "vdso",
    "waits",
];

fn main() {
    println!("cargo::rerun-if-changed=workloads");
    let tools = Tools::for_target();

    for name in PLAIN {
        tools.compile(&format!("{name}.c"), name, "");
    }
    tools.compile("tenant.c", "tenant", "-static");
    tools.compile("inlined.c", "inlined", "-g");
    tools.compile("lines.c", "lines", "-g -fno-pie -no-pie");
    tools.compile("templates.cpp", "templates", "");
    tools.compile("templates.cpp", "templates-debug", "-g");

    tools.compile("plugin.c", "libred.so", "-shared -fPIC -DLEAF=red_leaf");
    tools.compile("plugin.c", "libtan.so", "-shared -fPIC -DLEAF=tan_leaf");
    tools.compile("plt.c", "plt", "-fplt -L. -lred -Wl,-z,lazy,-rpath,$ORIGIN");
    tools.compile("jni_burn.c", "libjni-burn.so", "-shared -fPIC");
    tools.compile("python_extension.c", "extension.abi3.so", "-shared -fPIC");
    tools.compile("embedder.c", "embedder", "-ldl");
    tools.compile("shifted_clock.c", "libshifted-clock.so", "-shared -fPIC");
    tools.compile("no_fine_timer.c", "libno-fine-timer.so", "-shared -fPIC");

    tools.compile("burn.c", "burn", "-DLEAF=leaf -g");
    tools.compile("burn.c", "burn-static", "-DLEAF=leaf -static");
    // Not position-independent, so that their different functions have the same addresses.
    tools.compile("burn.c", "burn-red", "-DLEAF=red_leaf -fno-pie -no-pie");
    tools.compile("burn.c", "burn-tan", "-DLEAF=tan_leaf -fno-pie -no-pie");
    tools.compile("burn.c", "burn-template", "-DLEAF=room_for_any_name_that_a_test_writes_here");

    strip_burn(&tools);
    build_as_others_do(&tools);
}

fn build_as_others_do(tools: &Tools) {
    const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
    tools.compile("shares.c", "shares-debug-frame", &format!("-g {NO_TABLES}"));
    tools.objcopy("--only-keep-debug --compress-debug-sections shares-debug-frame shares.debug");
    tools.objcopy(
        "--strip-all --add-gnu-debuglink=shares.debug shares-debug-frame shares-debuglink",
    );
    tools.compile("shares.c", "shares-moved", "-include mover.h -DMOVED=main");
    tools.compile("shares.c", "shares-moved-libc", "-include mover.h -DMOVED=qsort");
    // Distributions have no musl for other architectures than their own.
    if tools.prefix.is_empty() {
        for name in ["shares", "signals", "states"] {
            tools.compile_with(
                Command::new("musl-gcc"),
                &format!("{name}.c"),
                &format!("{name}-musl"),
                "",
            );
        }
        tools.compile_with(
            Command::new("musl-gcc"),
            "shares.c",
            "shares-musl-static",
            &format!("-static {NO_TABLES}"),
        );
    }
}

/// Makes a copy of `burn` without symbols for each way of finding them again.
fn strip_burn(tools: &Tools) {
    tools.objcopy("--only-keep-debug burn burn.debug");
    tools.objcopy("--strip-all burn burn-stripped");
    tools.objcopy("--add-gnu-debuglink=burn.debug burn-stripped burn-debuglink");
    tools.objcopy("--strip-debug burn.debug symbols");
    tools.run(Command::new("xz").args(["--force", "symbols"]));
    tools.objcopy("--add-section .gnu_debugdata=symbols.xz burn-stripped burn-minidebuginfo");
}

struct Tools {
    /// What a cross toolchain's programs start with.
    prefix: String,
    arch: String,
    sources: PathBuf,
    products: PathBuf,
}

impl Tools {
    fn for_target() -> Self {
        let variable = |name| env::var(name).expect("cargo sets it for build scripts");
        let arch = variable("CARGO_CFG_TARGET_ARCH");
        let native = variable("TARGET") == variable("HOST");
        Self {
            prefix: if native { String::new() } else { format!("{arch}-linux-gnu-") },
            arch,
            sources: fs::canonicalize("workloads").expect("the crate holds its workloads"),
            products: variable("OUT_DIR").into(),
        }
    }

    fn compile(&self, source: &str, product: &str, flags: &str) {
        let is_c = self.sources.join(source).extension().is_some_and(|ending| ending == "c");
        self.compile_with(self.tool(if is_c { "gcc" } else { "g++" }), source, product, flags);
    }

    fn compile_with(&self, mut compiler: Command, source: &str, product: &str, flags: &str) {
        compiler.arg("-iquote").arg(&self.sources);
        compiler.args(["-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls"]);
        compiler.args(["-Wall", "-D_GNU_SOURCE", "-pthread", "-Wl,--build-id"]);
        if self.arch == "aarch64" {
            // Return addresses on the stack carry a signature.
            compiler.arg("-mbranch-protection=pac-ret");
        }
        compiler.arg(self.sources.join(source)).args(["-o", product]);
        self.run(compiler.args(flags.split_whitespace()));
    }

    fn objcopy(&self, arguments: &str) {
        self.run(self.tool("objcopy").args(arguments.split_whitespace()));
    }

    fn tool(&self, name: &str) -> Command {
        Command::new(format!("{}{name}", self.prefix))
    }

    fn run(&self, command: &mut Command) {
        match command.current_dir(&self.products).status() {
            Ok(status) => assert!(status.success(), "{command:?} failed"),
            Err(error) => {
                panic!("cannot run {command:?}: {error}. `cargo xtask setup` installs it")
            }
        }
    }
}
