//! Builds rules on a thread of its own, so that a large file does not hold up the samples.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::{io, panic, thread};

use profiler_unwind::FileKey;
use profiler_unwind::table::Row;
use rustix::event::{EventfdFlags, eventfd};

use crate::code::Binary;
use crate::code::elf::Elf;

pub struct Builder {
    requests: mpsc::Sender<Arc<Binary>>,
    results: mpsc::Receiver<(FileKey, Vec<Row>)>,
    ready: Arc<OwnedFd>,
}

impl Builder {
    pub fn start() -> io::Result<Self> {
        let ready = Arc::new(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE,
        )?);
        let (requests, inbox) = mpsc::channel::<Arc<Binary>>();
        let (outbox, results) = mpsc::sync_channel(4);
        let signal = Arc::clone(&ready);
        thread::Builder::new().name("rules".to_owned()).spawn(move || {
            for binary in inbox {
                let rows =
                    panic::catch_unwind(|| rows_of(&binary)).ok().flatten().unwrap_or_default();
                if outbox.send((binary.key, rows)).is_err()
                    || rustix::io::write(&signal, &1_u64.to_ne_bytes()).is_err()
                {
                    return;
                }
            }
        })?;
        Ok(Self { requests, results, ready })
    }

    pub fn request(&self, binary: Arc<Binary>) {
        // The thread ends only after this builder is dropped.
        let _ = self.requests.send(binary);
    }

    /// Readable while there are results.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }

    pub fn next(&self) -> Option<(FileKey, Vec<Row>)> {
        rustix::io::read(&self.ready, &mut [0; 8]).ok()?;
        self.results.try_recv().ok()
    }
}

fn rows_of(binary: &Binary) -> Option<Vec<Row>> {
    Some(super::build(&Elf::parse(&binary.pin.as_ref()?.open().ok()?)?))
}
