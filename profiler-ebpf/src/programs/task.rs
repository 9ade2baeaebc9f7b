//! Reads a `task_struct`.

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};
use profiler_common::clock::State;
use profiler_common::control::Control;
use profiler_common::identity::{Comm, Origin, ProcessId};
use profiler_common::layout::{ABSENT, Bit};

use super::kernel::{field, offset, read_text};

const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_DEAD: u32 = 0x80;
const TASK_WAKING: u32 = 0x200;
const TASK_NOLOAD: u32 = 0x400;
const PF_KTHREAD: u32 = 0x0020_0000;

/// A task that the verifier knows to be one: a hook's argument, or the current task.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Task(pub *mut task_struct);

/// The scheduler's own word for what a task is doing.
#[derive(Clone, Copy)]
pub struct TaskState(u32);

impl TaskState {
    #[inline(always)]
    pub fn is_dead(self) -> bool {
        self.0 & TASK_DEAD != 0
    }

    /// Whether it has blocked, and another CPU is waking it.
    #[inline(always)]
    pub fn is_waking(self) -> bool {
        self.0 & TASK_WAKING != 0
    }

    /// The state of a task that is off the CPU of its own accord.
    #[inline(always)]
    pub fn off_cpu(self) -> State {
        if self.0 & !TASK_WAKING == 0 {
            State::Runnable
        } else if self.0 & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE {
            State::Uninterruptible
        } else {
            State::Sleeping
        }
    }
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no arguments.
        Self(unsafe { bpf_get_current_task_btf() })
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    /// A direct load, for the paths that run at every switch. The offset is a load-time constant, so
    /// the verifier checks it against the kernel's types.
    #[inline(always)]
    fn load<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the kernel handles a fault in such a load, and gives zero.
        unsafe { self.0.byte_add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    fn bit(self, bit: Bit) -> bool {
        u32::from(field::<u8>(self.address(), bit.byte)) & bit.mask != 0
    }

    #[inline(always)]
    pub fn state(self) -> TaskState {
        TaskState(self.load(offset!(task_state)))
    }

    /// The state of a task that may be on any CPU.
    #[inline(always)]
    pub fn observed_state(self) -> State {
        let on_cpu = field::<u8>(self.address(), offset!(task_on_cpu));
        if on_cpu == 0 { self.state().off_cpu() } else { State::Running }
    }

    #[inline(always)]
    pub fn has_exited(self) -> bool {
        field::<u32>(self.address(), offset!(task_exit_state)) != 0
    }

    #[inline(always)]
    pub fn in_execve(self) -> bool {
        self.bit(Bit { byte: offset!(task_in_execve.byte), mask: offset!(task_in_execve.mask) })
    }

    #[inline(always)]
    pub fn in_iowait(self) -> bool {
        self.bit(Bit { byte: offset!(task_in_iowait.byte), mask: offset!(task_in_iowait.mask) })
    }

    /// The address space. Zero for a kernel thread, even one that borrows a process's.
    #[inline(always)]
    pub fn mm(self) -> u64 {
        let flags = field::<u32>(self.address(), offset!(task_flags));
        if flags & PF_KTHREAD == 0 { field(self.address(), offset!(task_mm)) } else { 0 }
    }

    #[inline(always)]
    pub fn executable(self) -> u64 {
        field(self.mm(), offset!(mm_exe_file))
    }

    /// Where the user registers are saved, at the top of the task's kernel stack.
    #[inline(always)]
    pub fn registers(self) -> u64 {
        // SAFETY: `self` is a task.
        unsafe { bpf_task_pt_regs(self.0) }.cast_unsigned()
    }

    /// Where the C library keeps the thread's own data. arm64 saves it only at a switch.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        field(self.address(), offset!(task_thread_pointer))
    }

    /// The lowest address of its kernel stack, which ends at its registers.
    #[inline(always)]
    pub fn stack(self) -> u64 {
        self.load(offset!(task_stack))
    }

    /// The queue of the task's cgroup on its CPU, and how long that has been throttled in all.
    #[inline(always)]
    pub fn run_queue(self) -> (u64, u64) {
        if offset!(cfs_rq_throttled_time) == ABSENT {
            return (0, 0);
        }
        let queue = self.load::<*const u64>(offset!(task_cfs_rq));
        let total = queue.wrapping_byte_add(offset!(cfs_rq_throttled_time) as usize);
        // SAFETY: as in `load`.
        (queue as u64, unsafe { total.read_volatile() })
    }

    #[inline(always)]
    pub fn read_comm(self, into: &mut Comm) {
        read_text(into, self.address() + u64::from(offset!(task_comm)));
    }

    #[inline(always)]
    pub fn read_executable_name(self, into: &mut Origin) {
        let dentry = field(self.executable(), offset!(file_dentry));
        read_text(&mut into.executable, field(dentry, offset!(dentry_name)));
    }

    /// Its thread id in its own PID namespace.
    #[inline(always)]
    pub fn own_tid(self) -> u32 {
        let pid = field(self.address(), offset!(task_thread_pid));
        field(pid_entry(pid, field(pid, offset!(pid_level))), 0)
    }

    #[inline(always)]
    pub fn process(self, control: &Control) -> ProcessId {
        let leader = field(self.address(), offset!(task_group_leader));
        ProcessId {
            started: field(leader, offset!(task_start_boottime)),
            pid: tid_of(leader, control),
            execs: field(self.address(), offset!(task_self_exec_id)),
        }
    }
}

/// Whether the queue that [`Task::run_queue`] gave is throttled now.
#[inline(always)]
pub fn is_throttled(queue: u64) -> bool {
    queue != 0 && field::<u32>(queue, offset!(cfs_rq_throttle_count)) != 0
}

/// The CPU time that the scheduler has counted. That of a running task lags by up to a tick.
#[inline(always)]
pub fn runtime_of(task: u64) -> u64 {
    field(task, offset!(task_runtime))
}

/// The task's id in the agent's PID namespace, or zero if it has none there.
#[inline(always)]
pub fn tid_of(task: u64, control: &Control) -> u32 {
    let pid = field(task, offset!(task_thread_pid));
    let entry = pid_entry(pid, control.pid_level);
    let visible = field::<u32>(pid, offset!(pid_level)) >= control.pid_level
        && field::<u64>(entry, offset!(upid_ns)) == control.pid_namespace;
    if visible { field(entry, 0) } else { 0 }
}

/// The same for the task's process.
#[inline(always)]
pub fn pid_of(task: u64, control: &Control) -> u32 {
    tid_of(field(task, offset!(task_group_leader)), control)
}

#[inline(always)]
pub fn parent_of(task: u64) -> u64 {
    field(task, offset!(task_real_parent))
}

/// The `upid` of a `pid` at one level of nesting: a number, then its namespace.
#[inline(always)]
pub fn pid_entry(pid: u64, level: u32) -> u64 {
    pid + u64::from(offset!(pid_numbers)) + u64::from(level) * u64::from(offset!(upid_size))
}

/// Whether the kernel has killed the task's process for lack of memory.
#[inline(always)]
pub fn is_oom_victim(task: u64) -> bool {
    field::<u64>(field(task, offset!(task_signal)), offset!(signal_oom_mm)) != 0
}
