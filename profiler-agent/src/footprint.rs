//! Gives back memory that the agent has had a use for only once.

use std::ffi::{c_int, c_void};
use std::fs;
use std::time::{Duration, Instant};

/// By then all the code of the start has run.
const FIRST_WINDOWS: u64 = 2;
/// What every window needs would only have to be faulted in again. So memory is given back if a window has taken so many more
/// pages than the last, and else seldom.
const MORE_PAGES: u64 = 256;
const SELDOM: Duration = Duration::from_mins(2);

pub struct Footprint {
    pages: u64,
    released_at: Instant,
}

impl Footprint {
    pub fn new() -> Self {
        Self { pages: 0, released_at: Instant::now() }
    }

    /// The window with this number has been named.
    pub fn tidy(&mut self, window: u64) {
        let before = std::mem::replace(&mut self.pages, own_pages().unwrap_or(0));
        let is_due = self.released_at.elapsed() >= SELDOM;
        if is_due {
            self.released_at = Instant::now();
        }
        if is_due || self.pages >= before + MORE_PAGES {
            release_free_memory();
            release_debug_files();
        }
        if is_due || window <= FIRST_WINDOWS {
            release_own_code();
        }
    }
}

/// Those that are resident and no file's.
fn own_pages() -> Option<u64> {
    let text = fs::read_to_string("/proc/self/statm").ok()?;
    let mut counts = text.split(' ').skip(1).map(|it| it.parse::<u64>().ok());
    counts.next()??.checked_sub(counts.next()??)
}

/// Once it has freed a large block, glibc lets each thread's heap keep twice as much at its end, where `malloc_trim` does
/// not reach. Every thread would come to hold the most that it has ever needed. Setting the limit keeps it where it is.
pub fn keep_heaps_short() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
    }
}

/// glibc keeps freed memory unless asked, and parsing BTF or debug information frees a lot.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The parser keeps a debug file mapped after it has unpacked it. Nothing else on a node reads such files.
fn release_debug_files() {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let range = |line: &str| {
        let (start, end) = line.strip_suffix(".debug")?.split_once(" r--s ")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    for range in String::from_utf8_lossy(&maps).lines().filter_map(range) {
        // SAFETY: this advice changes no contents, whatever has come to be mapped there.
        unsafe { libc::madvise(range.start as *mut c_void, range.len(), libc::MADV_PAGEOUT) };
    }
}

/// Most of the code that has run does not run again soon. Its pages are unmapped and marked as the first to be
/// reclaimed, so that they leave the container's working set. One that is needed after all costs a fault.
fn release_own_code() {
    extern "C" fn release(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid object, with so many headers.
        let (base, headers) = unsafe {
            let object = &*object;
            (
                object.dlpi_addr,
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        let page = rustix::param::page_size() as u64;
        for segment in
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
        {
            let start = base + segment.p_vaddr;
            let (start, end) =
                (start.next_multiple_of(page), (start + segment.p_memsz) / page * page);
            let length = end.saturating_sub(start).try_into().unwrap_or(0);
            for advice in [libc::MADV_COLD, libc::MADV_DONTNEED] {
                // SAFETY: these whole pages have never been written, so they come back from the file as they are.
                unsafe { libc::madvise(start as *mut c_void, length, advice) };
            }
        }
        // The first object is the program itself.
        1
    }
    // SAFETY: the callback needs no data.
    unsafe { libc::dl_iterate_phdr(Some(release), std::ptr::null_mut()) };
}
