//! Where the running kernel keeps the fields that the programs read.
//!
//! rustc emits no CO-RE relocations, so the agent looks the offsets up in the kernel's BTF and passes
//! them as a constant.

use bytemuck::{Pod, Zeroable};

/// The offset of a field that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

/// A one-bit field.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Bit {
    /// The offset of its byte.
    pub byte: u32,
    /// Its mask in that byte.
    pub mask: u32,
}

/// Byte offsets, each named for its struct and its field.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "the names are the kernel's")]
pub struct Layout {
    pub task_state: u32,
    pub task_exit_state: u32,
    pub task_flags: u32,
    pub task_stack: u32,
    pub task_on_cpu: u32,
    pub task_mm: u32,
    pub task_files: u32,
    pub task_signal: u32,
    pub signal_oom_mm: u32,
    pub task_comm: u32,
    pub task_thread_pid: u32,
    pub task_group_leader: u32,
    pub task_real_parent: u32,
    pub task_start_boottime: u32,
    pub task_self_exec_id: u32,
    pub task_runtime: u32,
    pub task_cfs_rq: u32,
    pub task_thread_pointer: u32,
    pub task_in_execve: Bit,
    pub task_in_iowait: Bit,
    pub cfs_rq_throttle_count: u32,
    /// [`ABSENT`] without CPU limits in the kernel, and then the other `cfs_rq` offsets are too.
    pub cfs_rq_throttled_time: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub mm_exe_file: u32,
    pub mm_exec_vm: u32,
    pub mm_start_code: u32,
    pub mm_end_code: u32,
    pub mm_start_stack: u32,
    pub mm_vdso: u32,
    /// [`ABSENT`] without a lock for each mapping, which came with Linux 6.4.
    pub mm_lock_seq: u32,
    /// [`ABSENT`] before Linux 6.1.
    pub mm_maple_root: u32,
    /// [`ABSENT`] from Linux 6.1 on.
    pub mm_rb_root: u32,
    pub vma_rb: u32,
    pub vma_start: u32,
    pub vma_end: u32,
    pub vma_mm: u32,
    pub vma_flags: u32,
    pub vma_pgoff: u32,
    pub vma_file: u32,
    pub files_table: u32,
    pub fdtable_size: u32,
    pub fdtable_files: u32,
    pub inode_mode: u32,
    pub file_inode: u32,
    pub file_private: u32,
    /// [`ABSENT`] if the kernel's epoll instances have a shape that is not known.
    pub eventpoll_root: u32,
    pub epitem_node: u32,
    pub epitem_file: u32,
    pub sb_magic: u32,
    pub socket_sk: u32,
    pub sock_family: u32,
    pub sock_state: u32,
    pub sock_daddr: u32,
    /// [`ABSENT`] without IPv6 in the kernel.
    pub sock_v6_daddr: u32,
    pub sock_dport: u32,
    pub sock_max_ack_backlog: u32,
    pub sock_type: u32,
    pub inet_sport: u32,
    pub file_dentry: u32,
    pub dentry_name: u32,
    pub inode_sb: u32,
    pub inode_ino: u32,
    pub inode_size: u32,
    pub inode_ctime_sec: u32,
    pub inode_ctime_nsec: u32,
}

/// The way from a task to the names of its cgroups, which is needed only where pods are followed.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupLayout {
    /// `task_struct.cgroups`
    pub task_cgroups: u32,
    /// `css_set.cgrp_links`
    pub set_links: u32,
    /// `cgrp_cset_link.cgrp_link`
    pub link_list: u32,
    /// `cgrp_cset_link.cgrp`
    pub link_cgroup: u32,
    /// `cgroup.kn`
    pub cgroup_node: u32,
    /// `kernfs_node.name`
    pub node_name: u32,
    /// `kernfs_node.parent`
    pub node_parent: u32,
}
