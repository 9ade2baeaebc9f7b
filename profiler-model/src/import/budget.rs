//! What one upload may cost, however many files it holds and however they are packed.

use std::{borrow::Cow, io::Read};

use flate2::bufread::MultiGzDecoder;

use super::{ImportError, Result, within};
use crate::{BatchLimits, Profile, batch::Limit};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The limits, and how much of them is spent.
#[derive(Debug)]
pub struct Budget {
    pub(super) limits: BatchLimits,
    unpacked_bytes: usize,
    expanded_bytes: usize,
    entries: usize,
}

impl Budget {
    /// The budget of one upload.
    pub fn new(limits: &BatchLimits) -> Self {
        Self { limits: *limits, unpacked_bytes: 0, expanded_bytes: 0, entries: 0 }
    }

    /// Decompresses the bytes if they are gzipped. It stops one byte past the limit, so a decompression bomb costs no
    /// more than an upload at the limit.
    pub fn unpack<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if !bytes.starts_with(&GZIP_MAGIC) {
            return Ok(Cow::Borrowed(bytes));
        }
        let left = self.limits.unpacked_bytes.saturating_sub(self.unpacked_bytes);
        let mut unpacked = Vec::new();
        let mut reader = MultiGzDecoder::new(bytes).take((left as u64).saturating_add(1));
        reader.read_to_end(&mut unpacked).map_err(|error| {
            ImportError::Malformed(format!(
                "the gzip data is damaged or cut short ({error}); with curl, send a file by --data-binary"
            ))
        })?;
        self.unpacked_bytes += unpacked.len();
        within(Limit::UnpackedBytes, self.unpacked_bytes, self.limits.unpacked_bytes)?;
        Ok(Cow::Owned(unpacked))
    }

    /// Refuses bytes that were unpacked, and would have been too many to send as they are.
    pub fn check_as_sent(&self, bytes: &[u8]) -> Result<()> {
        within(Limit::SentBytes, bytes.len(), self.limits.sent_bytes)
    }

    /// Counts entries, before memory is spent on them.
    pub fn count(&mut self, entries: usize) -> Result<()> {
        self.entries = self.entries.saturating_add(entries);
        within(Limit::Entries, self.entries, self.limits.entries)
    }

    /// Counts what a reference stands for. A few bytes can name a long string or a long chain of inlined frames, again
    /// and again, which makes a bomb as well as compression does.
    pub(super) fn expand(&mut self, bytes: usize) -> Result<()> {
        self.expanded_bytes = self.expanded_bytes.saturating_add(bytes);
        within(Limit::UnpackedBytes, self.expanded_bytes, self.limits.unpacked_bytes)
    }

    /// Lets `add` add to the profile, and counts the frames, stacks and samples that are new.
    pub(super) fn grow(
        &mut self,
        profile: &mut Profile,
        add: impl FnOnce(&mut Profile, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let size = |it: &Profile| it.frames().len() + it.stacks().len() + it.samples().len();
        let before = size(profile);
        add(profile, self)?;
        self.count(size(profile) - before)
    }
}
