//! What one upload may cost, however many files it holds and however they are packed.

use std::{borrow::Cow, io::Read};

use flate2::bufread::MultiGzDecoder;

use super::{ImportError, Result, within};
use crate::{BatchLimits, Labels, Profile, batch::Limit};

/// The first bytes of a gzipped file.
pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The most that deflate makes of a byte.
const MAX_RATIO: usize = 1032;
/// What an entry takes once it is decoded.
const ENTRY_BYTES: usize = 128;

/// The limits, and how much of them is spent.
#[derive(Debug)]
pub struct Budget {
    pub(super) limits: BatchLimits,
    unpacked_bytes: usize,
    expanded_bytes: usize,
    entries: usize,
    /// Those of the entries that are only held.
    held: usize,
    has_room: fn(usize) -> bool,
}

impl Budget {
    /// The budget of one upload.
    pub fn new(limits: &BatchLimits) -> Self {
        Self {
            limits: *limits,
            unpacked_bytes: 0,
            expanded_bytes: 0,
            entries: 0,
            held: 0,
            has_room: |_| true,
        }
    }

    /// Has `has_room` asked before each step, with the bytes that the step may allocate beyond the growth of tables.
    #[must_use]
    pub fn asking(self, has_room: fn(usize) -> bool) -> Self {
        Self { has_room, ..self }
    }

    pub(super) fn ask(&self, bytes: usize) -> Result<()> {
        if (self.has_room)(bytes) { Ok(()) } else { Err(ImportError::NoMemory) }
    }

    /// Decompresses the bytes if they are gzipped. It stops one byte past the limit, so a decompression bomb costs no
    /// more than an upload at the limit.
    pub fn unpack<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let file = if bytes.starts_with(&GZIP_MAGIC) {
            self.gunzip(bytes)?.into()
        } else {
            Cow::from(bytes)
        };
        // A reader makes a copy first, such as of a push's profiles.
        self.ask(file.len())?;
        Ok(file)
    }

    fn gunzip(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        let most = self.limits.unpacked_bytes.saturating_sub(self.unpacked_bytes).saturating_add(1);
        // The last member ends with its length, unless it is damaged.
        let said = bytes.last_chunk().map_or(0, |it| u32::from_le_bytes(*it) as usize);
        let mut capacity = said.min(bytes.len().saturating_mul(MAX_RATIO)).min(most);
        let (mut reader, mut unpacked) = (MultiGzDecoder::new(bytes), Vec::new());
        // A false length must not decide whether there is room, so a small part has to bear it out.
        let mut step = capacity.min(bytes.len().saturating_mul(16)).saturating_add(1).min(most);
        while step > 0 {
            self.ask(unpacked.len() + step)?;
            unpacked.reserve_exact(step);
            let read = reader.by_ref().take(step as u64).read_to_end(&mut unpacked).map_err(|error| {
                ImportError::Malformed(format!(
                    "the gzip data is damaged or cut short ({error}); with curl, send a file by --data-binary"
                ))
            })?;
            if read < step {
                break;
            }
            if capacity < unpacked.len() {
                capacity = 2 * unpacked.len();
            }
            step = capacity.saturating_add(1).min(most) - unpacked.len();
        }
        self.unpacked_bytes += unpacked.len();
        within(Limit::UnpackedBytes, self.unpacked_bytes, self.limits.unpacked_bytes)?;
        Ok(unpacked)
    }

    /// Refuses bytes that were unpacked, and would have been too many to send as they are.
    pub fn check_as_sent(&self, bytes: &[u8]) -> Result<()> {
        within(Limit::SentBytes, bytes.len(), self.limits.sent_bytes)?;
        self.ask(4 * bytes.len())
    }

    /// Counts entries, before memory is spent on them.
    pub fn count(&mut self, entries: usize) -> Result<()> {
        self.entries = self.entries.saturating_add(entries);
        within(Limit::Entries, self.entries, self.limits.entries)?;
        self.ask(entries.saturating_mul(ENTRY_BYTES))
    }

    /// Counts the messages in protobuf's JSON, before it is read.
    pub fn count_json(&mut self, text: &[u8]) -> Result<()> {
        let (messages, bytes) = profiler_proto::json::cost(text);
        self.count(messages)?;
        self.ask(bytes + messages * ENTRY_BYTES)
    }

    /// Counts entries that a reader needs for a part of the file, until it [releases](Self::release) them.
    pub(super) fn hold(&mut self, entries: usize) -> Result<()> {
        self.held = self.held.saturating_add(entries);
        self.count(entries)
    }

    pub(super) fn release(&mut self) {
        self.entries -= std::mem::take(&mut self.held);
    }

    /// Counts one copy of them.
    pub(super) fn count_labels(&mut self, labels: &Labels) -> Result<()> {
        self.count(1 + labels.len())?;
        self.expand(labels.iter().map(|(name, value)| name.len() + value.len()).sum())
    }

    /// Counts what a reference stands for. A few bytes can name a long string or a long chain of inlined frames, again
    /// and again, which makes a bomb as well as compression does.
    pub(super) fn expand(&mut self, bytes: usize) -> Result<()> {
        self.expanded_bytes = self.expanded_bytes.saturating_add(bytes);
        within(Limit::UnpackedBytes, self.expanded_bytes, self.limits.unpacked_bytes)
    }

    /// Lets `add` add to the profile, and counts the frames, stacks and samples that are new.
    pub(super) fn grow<T>(
        &mut self,
        profile: &mut Profile,
        add: impl FnOnce(&mut Profile, &mut Self) -> Result<T>,
    ) -> Result<T> {
        let size = |it: &Profile| it.frames().len() + it.stacks().len() + it.samples().len();
        let before = size(profile);
        let added = add(profile, self)?;
        self.count(size(profile) - before).map(|()| added)
    }
}
