//! A payload's four runs of varints. Each is compressed alone, because like compresses with like.

use std::cell::RefCell;

use zstd::bulk::{Compressor, Decompressor};

use crate::storage::packing::{put_varint, take_varint};

/// zstd's own header eats what it would save of less.
const LEAST_COMPRESSED_BYTES: usize = 256;
/// Postgres holds no larger value, and a size beyond it is damage.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Sections<T> {
    pub stack_ids: T,
    /// Counts, and which of a series' stacks each of its windows has.
    pub positions: T,
    pub shares: T,
    pub values: T,
}

impl Sections<Vec<u8>> {
    pub fn pack(&self) -> Vec<u8> {
        thread_local! {
            // Making a context takes longer than compressing a section.
            static ZSTD: RefCell<Compressor<'static>> = RefCell::default();
        }
        let mut payload = Vec::new();
        for plain in [&self.stack_ids, &self.positions, &self.shares, &self.values] {
            let compressed = (plain.len() >= LEAST_COMPRESSED_BYTES)
                .then(|| ZSTD.with_borrow_mut(|zstd| zstd.compress(plain)).ok())
                .flatten()
                .filter(|compressed| compressed.len() < plain.len());
            let bytes = compressed.as_ref().unwrap_or(plain);
            put_varint(2 * bytes.len() as u64 + u64::from(compressed.is_some()), &mut payload);
            payload.extend(bytes);
        }
        payload
    }

    /// Reuses its buffers.
    pub fn unpack(
        &mut self,
        mut payload: &[u8],
        zstd: &mut Decompressor,
    ) -> Option<Sections<&[u8]>> {
        for plain in [&mut self.stack_ids, &mut self.positions, &mut self.shares, &mut self.values]
        {
            let head = take_varint(&mut payload)?;
            let bytes = payload.split_off(..usize::try_from(head / 2).ok()?)?;
            plain.clear();
            if head % 2 == 0 {
                plain.extend(bytes);
            } else {
                let size = zstd::zstd_safe::get_frame_content_size(bytes).ok()??;
                plain.reserve(usize::try_from(size).ok().filter(|_| size <= MAX_BYTES)?);
                zstd.decompress_to_buffer(bytes, plain).ok()?;
            }
        }
        payload.is_empty().then_some(Sections {
            stack_ids: &self.stack_ids,
            positions: &self.positions,
            shares: &self.shares,
            values: &self.values,
        })
    }
}

impl Sections<&[u8]> {
    pub fn is_empty(&self) -> bool {
        [self.stack_ids, self.positions, self.shares, self.values]
            .iter()
            .all(|rest| rest.is_empty())
    }
}
