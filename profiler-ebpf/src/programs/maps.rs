//! The maps, but for the threads' storage and the ring.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray};
use aya_ebpf::macros::btf_map;
use profiler_common::control::{
    CAPTURED_PID, Control, Inspection, Loss, MAX_BARRED_PODS, MAX_FILES, MAX_LISTED_PODS,
    MAX_MOVED, MAX_POLICIES, MAX_SLABS, MAX_THRESHOLDS, MAX_WANTED, MovedCode, SLAB_PAGES,
    ThreadPolicy,
};
use profiler_common::identity::{ProcessId, ThreadId};
use profiler_common::place::PodKey;
use profiler_common::runtime::{Description, MAX_RUNTIME_THREADS, MAX_RUNTIMES};
use profiler_unwind::Rule;
use profiler_unwind::table::{PAGE_ROWS, Page, Row, Table};

#[btf_map]
static CONTROL: Array<Control, 1> = Array::new();

#[btf_map]
pub static INSPECTION: Array<Inspection, 1> = Array::new();

/// What the next pass over the tasks does with each PID.
#[btf_map]
static WANTED: HashMap<u32, u32, { MAX_WANTED as usize }> = HashMap::new();

/// The pods that are exceptions to the rule in the settings.
#[btf_map]
static PODS: HashMap<u64, u8, { MAX_LISTED_PODS as usize }, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();

/// When a task of each pod was last kept out.
#[btf_map]
static BARRED: HashMap<u64, u64, { MAX_BARRED_PODS as usize }> = HashMap::new();

/// Off-CPU thresholds above the sampling period, by PID.
#[btf_map]
static THRESHOLDS: HashMap<u32, u64, { MAX_THRESHOLDS as usize }> = HashMap::new();

/// The threads that captures look at.
#[btf_map]
static POLICIES: HashMap<
    ThreadId,
    ThreadPolicy,
    { MAX_POLICIES as usize },
    { BPF_F_NO_PREALLOC as usize },
> = HashMap::new();

/// The rules of each file, by its key.
#[btf_map]
static TABLES: HashMap<u64, Table, { MAX_FILES as usize }> = HashMap::new();

/// Code that processes have moved out of its files. Before Linux 6.1 a timer's program can use only maps that are allocated in full.
#[btf_map]
static MOVED: HashMap<u64, MovedCode, { MAX_MOVED as usize }> = HashMap::new();

/// The agent makes slabs without BTF. Linux 6.1 takes those only if the value here is no struct.
#[btf_map]
static SLABS: ArrayOfMaps<
    Array<[Row; PAGE_ROWS], { SLAB_PAGES as usize }>,
    { MAX_SLABS as usize },
> = ArrayOfMaps::new();

/// Rules that were looked up lately. A search of a table misses the CPU's caches a dozen times, and this once.
#[btf_map]
static RECENT_RULES: Array<[u64; 2], { RECENT_SLOTS as usize }> = Array::new();
const RECENT_SLOTS: u32 = 8192;

#[btf_map]
static RUNTIMES: HashMap<ProcessId, Description, { MAX_RUNTIMES as usize }> = HashMap::new();

/// The address of a runtime's own record of each thread.
#[btf_map]
static RUNTIME_THREADS: HashMap<ThreadId, u64, { MAX_RUNTIME_THREADS as usize }> = HashMap::new();

#[btf_map]
static LOSSES: PerCpuArray<u64, { Loss::ALL.len() }> = PerCpuArray::new();

/// How often each CPU's regular timer has fired. A CPU that goes offline loses its timer for good.
#[btf_map]
static TICKS: PerCpuArray<u64, 1> = PerCpuArray::new();

#[inline(always)]
pub fn count_tick() {
    if let Some(counter) = TICKS.get_ptr_mut(0) {
        // SAFETY: the counter is this CPU's, and only its timer's interrupt writes it.
        unsafe { *counter += 1 };
    }
}

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

#[inline(always)]
pub fn lacks_fine_timer() -> bool {
    control().is_some_and(|control| control.lacks_fine_timer != 0)
}

#[inline(always)]
pub fn thinning_shift() -> u32 {
    control().map_or(0, |control| control.thinning_shift as u32 % 8)
}

#[inline(always)]
pub fn wanted(pid: u32) -> u32 {
    // SAFETY: the value is copied at once, and the agent does not change the map during a pass.
    unsafe { WANTED.get(pid) }.copied().unwrap_or(0)
}

#[inline(always)]
pub fn is_listed(pod: PodKey) -> bool {
    PODS.get_ptr(pod.0).is_some()
}

/// The agent only counts these, so a full map does no harm.
#[inline(always)]
pub fn note_barred(pod: PodKey, now: u64) {
    let _ = BARRED.insert(pod.0, now, 0);
}

/// The process's raised threshold, or zero.
#[inline(always)]
pub fn threshold(process: &ProcessId, is_captured: bool) -> u64 {
    let key = if is_captured { process.pid | CAPTURED_PID } else { process.pid };
    if let Some(&Control { latest_threshold: [pid, threshold], .. }) = control()
        && pid == key.into()
    {
        return threshold;
    }
    // SAFETY: the value is copied at once, and any threshold gives unbiased weights.
    unsafe { THRESHOLDS.get(key) }.copied().unwrap_or(0)
}

#[inline(always)]
pub fn policy(thread: &ThreadId) -> ThreadPolicy {
    // SAFETY: the value is copied at once.
    unsafe { POLICIES.get(thread) }.copied().unwrap_or_default()
}

#[inline(always)]
pub fn table(file: u64) -> Option<Table> {
    // SAFETY: the value is copied at once.
    unsafe { TABLES.get(file) }.copied()
}

#[inline(always)]
pub fn moved(key: u64) -> Option<MovedCode> {
    // SAFETY: the value is copied at once.
    unsafe { MOVED.get(key) }.copied()
}

#[inline(always)]
pub fn runtime(process: &ProcessId) -> Option<&'static Description> {
    // SAFETY: any bytes are a valid description, so an entry that is reused meanwhile only ends a walk.
    unsafe { RUNTIMES.get(process) }
}

#[inline(always)]
pub fn runtime_thread(thread: &ThreadId) -> Option<u64> {
    // SAFETY: the value is copied at once.
    unsafe { RUNTIME_THREADS.get(thread) }.copied()
}

#[inline(always)]
pub fn page(number: u32) -> Option<&'static Page> {
    SLABS.get_value(number / SLAB_PAGES, &(number % SLAB_PAGES)).map(bytemuck::cast_ref)
}

/// The rule for a hash of its table and offset, which `find` gives unless it is remembered.
#[inline(always)]
pub fn recent_rule(hash: u64, find: impl FnOnce() -> Rule) -> Rule {
    let Some(slot) = RECENT_RULES.get_ptr_mut(hash as u32 % RECENT_SLOTS) else {
        return Rule::UNSUPPORTED;
    };
    // SAFETY: other CPUs write the slot too. Its first word has both the hash and the rule, so a torn one is a miss.
    let [check, rule] = unsafe { slot.read_volatile() };
    if check ^ rule == hash {
        return Rule(rule as u32);
    }
    let rule = find();
    // SAFETY: as above.
    unsafe { *slot = [hash ^ u64::from(rule.0), rule.0.into()] };
    rule
}

#[inline(always)]
pub fn count(loss: Loss) {
    if let Some(counter) = LOSSES.get_ptr_mut(loss as u32) {
        // SAFETY: the counter is this CPU's. An interrupt in between costs one count at worst.
        unsafe { *counter += 1 };
    }
}
