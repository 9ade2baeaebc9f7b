//! Varints, and the stored form of a label set.

use profiler_model::{Labels, ProfileType, Series};

use super::{Result, StorageError};

pub use prost::encoding::encode_varint as put_varint;

#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    // Nearly all take one byte or two.
    let (value, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low - 0x80) | u64::from(high) << 7, rest),
        _ => return prost::encoding::decode_varint(bytes).ok(),
    };
    *bytes = rest;
    Some(value)
}

/// Each name and then its value, behind its length, in the order of the names. Equal sets give equal bytes.
pub fn pack_labels<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    for (name, value) in labels {
        for text in [name, value] {
            match u8::try_from(text.len()) {
                Ok(short @ ..0x80) => bytes.push(short),
                _ => put_varint(text.len() as u64, &mut bytes),
            }
            bytes.extend_from_slice(text.as_bytes());
        }
    }
    bytes
}

/// A series from the columns of its row.
pub fn unpack_series(profile_type: &str, labels: &[u8]) -> Result<Series> {
    let parts = ProfileType::from_id(profile_type).zip(unpack_labels(labels));
    let (profile_type, labels) = parts.ok_or_else(|| StorageError::damaged("a series"))?;
    Ok(Series { profile_type, labels })
}

pub fn unpack_labels(mut bytes: &[u8]) -> Option<Labels> {
    let mut labels = Labels::with_capacity(bytes.len());
    while !bytes.is_empty() {
        labels.set(take_text(&mut bytes)?, take_text(&mut bytes)?);
    }
    Some(labels)
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = usize::try_from(take_varint(bytes)?).ok()?;
    str::from_utf8(bytes.split_off(..length)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_have_the_documented_layout() {
        let labels = Labels::from_iter([("task", "a\0"), ("job", "é")]);
        let bytes = b"\x03job\x02\xc3\xa9\x04task\x02a\0";
        assert_eq!(pack_labels(labels.iter()), bytes);
        assert_eq!(unpack_labels(bytes), Some(labels));
        assert_eq!(unpack_labels(&bytes[..9]), None);
    }
}
