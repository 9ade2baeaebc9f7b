//! Loads the programs and attaches them. Until the scope is set, they record nothing.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{Map, MapError};
use aya::programs::{BtfTracePoint, Iter, KProbe, PerfEvent, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use profiler_common::control::{Control, Settings, pods};
use profiler_common::layout::{ABSENT, CgroupLayout};
use profiler_common::syscall::Calls;
use rustc_hash::FxHashMap;

use super::btf::KernelTypes;
use super::hooks::{BusyHooks, ResumeHook};
use super::requirements::{Survey, explain};
use super::{
    Introspection, Kernel, PageStore, Plain, RuntimeMaps, Timers, Watchpoints, kallsyms,
    watchpoints,
};
use crate::sync::lock;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/programs.o"));

macro_rules! numbers {
    ($($call:ident),+) => { [$(libc::$call as i16),+] };
}

#[allow(clippy::cast_possible_truncation, reason = "all are below 500")]
pub const CALLS: Calls = Calls {
    #[cfg(target_arch = "x86_64")]
    poll: numbers![SYS_poll, SYS_ppoll],
    #[cfg(target_arch = "x86_64")]
    select: numbers![SYS_select, SYS_pselect6],
    #[cfg(target_arch = "aarch64")]
    poll: numbers![SYS_ppoll, SYS_ppoll],
    #[cfg(target_arch = "aarch64")]
    select: numbers![SYS_pselect6, SYS_pselect6],
    transfer: numbers![
        SYS_read,
        SYS_readv,
        SYS_pread64,
        SYS_preadv2,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_write,
        SYS_writev,
        SYS_pwrite64,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
        SYS_accept,
        SYS_accept4,
        SYS_connect
    ],
    #[cfg(target_arch = "x86_64")]
    epoll: numbers![SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2],
    #[cfg(target_arch = "aarch64")]
    epoll: numbers![SYS_epoll_pwait, SYS_epoll_pwait, SYS_epoll_pwait2],
    futex: libc::SYS_futex as i16,
};

/// Passes the programs' log lines to the `log` facade, which `tracing` listens to.
pub(super) type KernelLog = &'static dyn log::Log;

/// When the stack of a wait is taken.
#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum OffCpuStacks {
    /// As the thread resumes if the kernel has a hook there, else at switch-out.
    Auto,
    /// As the thread resumes, when the wait's duration is known.
    Resume,
    /// As the thread leaves the CPU. Rare long waits among many short ones may then get none.
    SwitchOut,
}

#[derive(Clone, Debug)]
#[allow(clippy::struct_excessive_bools, reason = "each turns hooks on or off")]
pub struct KernelOptions {
    pub period: Duration,
    pub max_frames: u16,
    /// A power of two.
    pub ring_bytes: u32,
    pub rule_bytes: u64,
    pub off_cpu_stacks: OffCpuStacks,
    /// Leaves the scheduler without hooks.
    pub on_cpu_only: bool,
    /// Whether to take `faults`, and the stacks of `alloc`.
    pub sees_faults: bool,
    pub sees_allocations: bool,
    /// Whether the scope follows the members of cgroups.
    pub watch_cgroups: bool,
    /// One of [`pods`].
    pub pods: u32,
}

impl KernelOptions {
    fn sees_moves(&self) -> bool {
        self.watch_cgroups || self.pods != pods::IGNORED
    }
}

pub struct Loaded {
    pub kernel: Kernel,
    pub introspection: Introspection,
    pub pages: PageStore,
    pub runtime_maps: RuntimeMaps,
    pub resume_hook: ResumeHook,
    pub sees_throttling: bool,
}

pub fn load(survey: Survey, options: &KernelOptions) -> Result<Loaded> {
    let types = survey.require()?;
    if options.on_cpu_only {
        return load_with(&types, options, ResumeHook::None).map_err(explain);
    }
    let hook = match options.off_cpu_stacks {
        OffCpuStacks::SwitchOut => ResumeHook::None,
        OffCpuStacks::Auto | OffCpuStacks::Resume => find_resume_hook(&types),
    };
    let required = options.off_cpu_stacks == OffCpuStacks::Resume;
    let remedy = "this kernel has no usable hook where threads resume: use --off-cpu-stacks auto";
    anyhow::ensure!(hook != ResumeHook::None || !required, remedy);
    match load_with(&types, options, hook.clone()) {
        // Whether a function can be probed shows only by trying.
        Err(error) if matches!(hook, ResumeHook::Kprobe(_)) && !required => {
            tracing::debug!("retrying without the kprobe: {error:#}");
            load_with(&types, options, ResumeHook::None)
        }
        result => result,
    }
    .map_err(explain)
}

fn find_resume_hook(types: &KernelTypes) -> ResumeHook {
    if types.has("btf_trace_sched_exit_tp") {
        return ResumeHook::Tracepoint;
    }
    // The compiler may have renamed the function, as to `finish_task_switch.isra.0`.
    let symbol = kallsyms::find(|_, name| {
        let is_it = name.split('.').next() == Some("finish_task_switch") && !name.contains(".cold");
        if is_it { ControlFlow::Break(name.to_owned()) } else { ControlFlow::Continue(()) }
    });
    symbol.map_or(ResumeHook::None, ResumeHook::Kprobe)
}

fn load_with(
    types: &KernelTypes,
    options: &KernelOptions,
    resume_hook: ResumeHook,
) -> Result<Loaded> {
    let settings = Settings {
        period: options.period.as_nanos().try_into()?,
        max_frames: options.max_frames.into(),
        ring_bytes: options.ring_bytes.into(),
        address_mask: address_mask(),
        page_shift: rustix::param::page_size().ilog2().into(),
        stacks_at_switch_out: (resume_hook == ResumeHook::None).into(),
        on_cpu_only: options.on_cpu_only.into(),
        watch_cgroups: options.watch_cgroups.into(),
        pods: options.pods,
        cgroups: match options.pods {
            pods::IGNORED => CgroupLayout::default(),
            _ => super::pods::layout(types)?,
        },
        calls: CALLS,
    };
    let layout = types.layout()?;
    let btf = Btf::from_sys_fs()?;
    let mut programs = EbpfLoader::new()
        .btf(None)
        .allow_unsupported_maps()
        .override_global("SETTINGS", &Plain(settings), true)
        .override_global("LAYOUT", &Plain(layout), true)
        .map_max_entries("RING", options.ring_bytes)
        .load(OBJECT)
        .context("cannot create the kernel programs' maps")?;

    verify(&mut programs, &btf, &resume_hook, options)?;
    let shared = Arc::new(Mutex::new(programs));
    let answers = take(&mut lock(&shared), "INSPECTION")?;
    let introspection = Introspection { programs: Arc::downgrade(&shared), answers };
    let (place, clock) = introspection.locate_agent()?;
    let copies_all = (!introspection.finds_mappings()).into();

    let programs = &mut *lock(&shared);
    let pages = PageStore::new(
        take(programs, "TABLES")?,
        take(programs, "MOVED")?,
        take(programs, "SLABS")?,
        options.rule_bytes,
    )?;
    let runtime_maps = RuntimeMaps {
        runtimes: Mutex::new(take(programs, "RUNTIMES")?),
        threads: Mutex::new(take(programs, "RUNTIME_THREADS")?),
        handovers: take(programs, "HANDOVERS")?,
    };
    let ticks = take(programs, "TICKS")?;
    let mut kernel = Kernel {
        programs: Arc::clone(&shared),
        ring: take(programs, "RING")?,
        log: EbpfLogger::init(programs)?,
        control_map: take(programs, "CONTROL")?,
        control: Control::default(),
        wanted: take(programs, "WANTED")?,
        pods: take(programs, "PODS")?,
        barred: take(programs, "BARRED")?,
        thresholds: take(programs, "THRESHOLDS")?,
        policies: take(programs, "POLICIES")?,
        timers: Timers::start(programs, ticks, settings.period)?,
        watchpoints: Watchpoints {
            links: FxHashMap::default(),
            watched: take(programs, "WATCHED")?,
            tops: FxHashMap::default(),
            listeners: take(programs, "LISTENERS")?,
            anchor: None,
        },
        hooks: BusyHooks::new(busy_tracepoints(options).collect(), resume_hook.clone()),
        losses: take(programs, "LOSSES")?,
        settings,
        clock,
    };
    kernel.steer(|control| *control = Control { copies_all, ..place })?;
    kernel.hooks.attach(programs)?;
    for name in tracepoints(options) {
        let hook = program::<BtfTracePoint>(programs, name)?;
        hook.attach().with_context(|| format!("cannot attach to {name}"))?;
    }
    Ok(Loaded {
        kernel,
        introspection,
        pages,
        runtime_maps,
        resume_hook,
        sees_throttling: layout.cfs_rq_throttled_time != ABSENT,
    })
}

/// Those that keep the scope and the names.
fn tracepoints(options: &KernelOptions) -> impl Iterator<Item = &'static str> {
    ["task_newtask", "sched_process_exec", "task_rename", "sched_process_exit"]
        .into_iter()
        .chain(options.on_cpu_only.then_some("sched_process_free"))
        .chain(options.sees_moves().then_some("cgroup_attach_task"))
}

fn busy_tracepoints(options: &KernelOptions) -> impl Iterator<Item = &'static str> {
    let scheduler = ["sched_switch", "sched_waking"].into_iter().filter(|_| !options.on_cpu_only);
    scheduler.chain(options.sees_faults.then_some("mm_page_alloc"))
}

fn verify(
    programs: &mut Ebpf,
    btf: &Btf,
    resume_hook: &ResumeHook,
    options: &KernelOptions,
) -> Result<()> {
    let refused = |name: &str| format!("the kernel refused the program {name}");
    for name in tracepoints(options).chain(busy_tracepoints(options)) {
        program::<BtfTracePoint>(programs, name)?.load(name, btf).with_context(|| refused(name))?;
    }
    for name in ["change_scope", "list_threads"] {
        program::<Iter>(programs, name)?.load("task", btf).with_context(|| refused(name))?;
    }
    for name in ["inspect", "inspect_descriptor", "inspect_wait"] {
        program::<RawTracePoint>(programs, name)?.load().with_context(|| refused(name))?;
    }
    for name in
        options.sees_allocations.then_some(watchpoints::PROGRAM).into_iter().chain(["on_cpu"])
    {
        program::<PerfEvent>(programs, name)?.load().with_context(|| refused(name))?;
    }
    match resume_hook {
        ResumeHook::Tracepoint => {
            program::<BtfTracePoint>(programs, "resume_tracepoint")?.load("sched_exit_tp", btf)
        }
        ResumeHook::Kprobe(_) => program::<KProbe>(programs, "resume_kprobe")?.load(),
        ResumeHook::None => Ok(()),
    }
    .with_context(|| refused("resume"))
}

/// On arm64 the bits above an address may hold an authentication code. The stack lies at the top of the
/// address space, so its address shows how many bits there are.
fn address_mask() -> u64 {
    if cfg!(target_arch = "x86_64") {
        return u64::MAX;
    }
    // SAFETY: the call has no preconditions. The kernel puts these bytes on the first stack.
    let on_stack = unsafe { libc::getauxval(libc::AT_RANDOM) };
    on_stack.next_power_of_two() - 1
}

pub(super) fn program<'a, P>(programs: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(programs.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
}

fn take<M: TryFrom<Map, Error = MapError>>(programs: &mut Ebpf, name: &str) -> Result<M> {
    Ok(programs.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
}
