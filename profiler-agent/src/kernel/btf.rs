//! Reads the running kernel's description of its own types.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow};
use btf_rs::{Backend, Btf, Struct, Type};
use profiler_common::layout::{ABSENT, Bit, Layout};
use rustix::fs::{MemfdFlags, memfd_create};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct KernelTypes {
    btf: Btf,
    /// A search by name passes over all types.
    found: RefCell<HashMap<String, Struct>>,
}

impl KernelTypes {
    /// Few of the kernel's types are needed, so they are mapped and not parsed. Only recent kernels
    /// let their file be mapped, so a copy is.
    pub fn load() -> Result<Self> {
        let mut copy = File::from(memfd_create("btf", MemfdFlags::CLOEXEC)?);
        io::copy(&mut File::open(PATH)?, &mut copy)?;
        let path = format!("/proc/self/fd/{}", copy.as_raw_fd());
        Ok(Self {
            btf: Btf::from_file_with_backend(path, Backend::Mmap)?,
            found: RefCell::default(),
        })
    }

    /// Whether the kernel has a type or function of this name.
    pub fn has(&self, name: &str) -> bool {
        self.btf.resolve_ids_by_name(name).is_ok_and(|ids| !ids.is_empty())
    }

    pub fn layout(&self) -> Result<Layout> {
        let task = |path| self.offset("task_struct", &[path]);
        let mm = |path| self.offset("mm_struct", &[path]);
        let vma = |path| self.offset("vm_area_struct", &[path]);
        let sock = |path| self.offset("sock", &[path]);
        let inode = |paths| self.offset("inode", paths);
        // The first is in real time, and the others in the load tracker's, which is close to it.
        let throttled_time = self.offset(
            "cfs_rq",
            &[
                "throttled_clock_self_time",
                "throttled_clock_pelt_time",
                "throttled_clock_task_time",
            ],
        );
        let epoll = || {
            let root = self.offset("eventpoll", &["rbr.rb_root.rb_node"])?;
            let file = self.offset("epitem", &["ffd.file", "key.file"])?;
            anyhow::Ok([root, self.offset("epitem", &["rbn"])?, file])
        };
        let [eventpoll_root, epitem_node, epitem_file] = epoll().unwrap_or([ABSENT; 3]);
        Ok(Layout {
            eventpoll_root,
            epitem_node,
            epitem_file,
            file_private: self.offset("file", &["private_data"])?,
            socket_sk: self.offset("socket", &["sk"])?,
            sock_family: sock("__sk_common.skc_family")?,
            sock_state: sock("__sk_common.skc_state")?,
            sock_daddr: sock("__sk_common.skc_daddr")?,
            sock_v6_daddr: sock("__sk_common.skc_v6_daddr").unwrap_or(ABSENT),
            sock_dport: sock("__sk_common.skc_dport")?,
            sock_max_ack_backlog: sock("sk_max_ack_backlog")?,
            sock_type: sock("sk_type")?,
            inet_sport: self.offset("inet_sock", &["inet_sport"])?,
            sb_magic: self.offset("super_block", &["s_magic"])?,
            task_state: task("__state")?,
            task_exit_state: task("exit_state")?,
            task_flags: task("flags")?,
            task_stack: task("stack")?,
            task_on_cpu: task("on_cpu")?,
            task_mm: task("mm")?,
            task_comm: task("comm")?,
            task_thread_pid: task("thread_pid")?,
            task_group_leader: task("group_leader")?,
            task_real_parent: task("real_parent")?,
            task_start_boottime: task("start_boottime")?,
            task_self_exec_id: task("self_exec_id")?,
            task_runtime: task("se.sum_exec_runtime")?,
            task_cfs_rq: task("se.cfs_rq").unwrap_or(ABSENT),
            task_thread_pointer: self
                .offset("task_struct", &["thread.fsbase", "thread.uw.tp_value"])?,
            task_in_execve: self.bit("task_struct", "in_execve")?,
            task_in_iowait: self.bit("task_struct", "in_iowait")?,
            cfs_rq_throttle_count: self.offset("cfs_rq", &["throttle_count"]).unwrap_or(ABSENT),
            cfs_rq_throttled_time: throttled_time.unwrap_or(ABSENT),
            pid_level: self.offset("pid", &["level"])?,
            pid_numbers: self.offset("pid", &["numbers"])?,
            upid_size: self.structure("upid")?.size().try_into()?,
            upid_ns: self.offset("upid", &["ns"])?,
            mm_exe_file: mm("exe_file")?,
            mm_exec_vm: mm("exec_vm")?,
            mm_start_code: mm("start_code")?,
            mm_end_code: mm("end_code")?,
            mm_start_stack: mm("start_stack")?,
            mm_vdso: mm("context.vdso")?,
            mm_lock_seq: mm("mm_lock_seq").unwrap_or(ABSENT),
            mm_maple_root: mm("mm_mt.ma_root").unwrap_or(ABSENT),
            mm_rb_root: mm("mm_rb.rb_node").unwrap_or(ABSENT),
            vma_rb: vma("vm_rb").unwrap_or(ABSENT),
            vma_start: vma("vm_start")?,
            vma_end: vma("vm_end")?,
            vma_mm: vma("vm_mm")?,
            vma_flags: self.offset("vm_area_struct", &["vm_flags", "flags"])?,
            vma_pgoff: vma("vm_pgoff")?,
            vma_file: vma("vm_file")?,
            task_files: task("files")?,
            task_signal: task("signal")?,
            signal_oom_mm: self.offset("signal_struct", &["oom_mm"])?,
            files_table: self.offset("files_struct", &["fdt"])?,
            fdtable_size: self.offset("fdtable", &["max_fds"])?,
            fdtable_files: self.offset("fdtable", &["fd"])?,
            inode_mode: inode(&["i_mode"])?,
            file_inode: self.offset("file", &["f_inode"])?,
            file_dentry: self.offset("file", &["f_path.dentry"])?,
            dentry_name: self.offset("dentry", &["d_name.name"])?,
            inode_sb: inode(&["i_sb"])?,
            inode_ino: inode(&["i_ino"])?,
            inode_size: inode(&["i_size"])?,
            inode_ctime_sec: inode(&["i_ctime_sec", "__i_ctime.tv_sec", "i_ctime.tv_sec"])?,
            inode_ctime_nsec: inode(&["i_ctime_nsec", "__i_ctime.tv_nsec", "i_ctime.tv_nsec"])?,
        })
    }

    fn structure(&self, name: &str) -> Result<Struct> {
        if let Some(found) = self.found.borrow().get(name) {
            return Ok(found.clone());
        }
        let types = self.btf.resolve_types_by_name(name).unwrap_or_default();
        let found = types.into_iter().find_map(as_struct);
        let found = found.with_context(|| format!("this kernel has no struct {name}"))?;
        self.found.borrow_mut().insert(name.to_owned(), found.clone());
        Ok(found)
    }

    /// The offset in bytes of the first of the dotted `paths` that this kernel has.
    pub(super) fn offset(&self, structure: &str, paths: &[&str]) -> Result<u32> {
        Ok(self.bit_offset(structure, paths)? / 8)
    }

    fn bit(&self, structure: &str, name: &str) -> Result<Bit> {
        let offset = self.bit_offset(structure, &[name])?;
        Ok(Bit { byte: offset / 8, mask: 1 << (offset % 8) })
    }

    fn bit_offset(&self, structure: &str, paths: &[&str]) -> Result<u32> {
        let root = self.structure(structure)?;
        let follow = |path: &&str| {
            let start = (0, Some(root.clone()));
            let end = path.split('.').try_fold(start, |(offset, parent), name| {
                let (inner, member) = self.member(&parent?, name)?;
                Some((offset + inner, member))
            });
            end.map(|(offset, _)| offset)
        };
        paths.iter().find_map(follow).ok_or_else(|| {
            let field = paths.join(" or ");
            anyhow!(
                "this kernel's struct {structure} has no {field}; a newer agent may know its layout"
            )
        })
    }

    /// A member's offset in bits, and its type if that is a struct. It looks inside unnamed members.
    fn member(&self, parent: &Struct, name: &str) -> Option<(u32, Option<Struct>)> {
        parent.members.iter().find_map(|member| {
            let inner = || {
                self.btf.chained_type_iter(member).find(|kind| !is_alias(kind)).and_then(as_struct)
            };
            match self.btf.resolve_name(member).unwrap_or_default().as_str() {
                "" => {
                    let (offset, found) = self.member(&inner()?, name)?;
                    Some((member.bit_offset() + offset, found))
                }
                own if own == name => Some((member.bit_offset(), inner())),
                _ => None,
            }
        })
    }
}

fn is_alias(kind: &Type) -> bool {
    matches!(kind, Type::Typedef(_) | Type::Const(_) | Type::Volatile(_) | Type::TypeTag(_))
}

fn as_struct(kind: Type) -> Option<Struct> {
    match kind {
        Type::Struct(structure) | Type::Union(structure) => Some(structure),
        _ => None,
    }
}
