//! Lets ingest go first, whatever queries and rollups compute.

/// Against a thread of ingest, one with this niceness gets a quarter of a CPU.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 5;

/// Gives a function that puts the thread which calls it behind the current one. Only Linux has a priority for each
/// thread, and elsewhere it does nothing.
pub fn lowering() -> impl Fn() + Copy + Send + Sync {
    #[cfg(target_os = "linux")]
    let own = rustix::process::getpriority_process(None).ok();
    move || {
        #[cfg(target_os = "linux")]
        if let Some(own) = own {
            _ = rustix::process::setpriority_process(None, own + NICENESS);
        }
    }
}
