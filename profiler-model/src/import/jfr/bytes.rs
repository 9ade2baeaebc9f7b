//! JFR's numbers and strings.

use std::borrow::Cow;

use super::damaged;
use crate::import::Result;

/// What is left to read.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

/// A string that is not decoded yet.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Utf8(&'a [u8]),
    /// Each unit is a number.
    Utf16(&'a [u8]),
    Latin1(&'a [u8]),
    /// A key in the pool of strings.
    Pooled(u64),
}

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| damaged("a value runs past the end of its event"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// Seven bits a byte, the lowest first, but the ninth byte has eight.
    pub fn number(&mut self) -> Result<u64> {
        let mut sum = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            sum |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(sum);
            }
        }
        Ok(sum | u64::from(self.byte()?) << 56)
    }

    /// The number of the things that follow, each of which has a byte at least.
    pub fn count(&mut self) -> Result<usize> {
        let count = usize::try_from(self.number()?).ok().filter(|&count| count <= self.0.len());
        count.ok_or_else(|| damaged("a list is longer than its event"))
    }

    /// The bytes that `read` goes through.
    pub fn spanned(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<&'a [u8]> {
        let before = self.0;
        read(self)?;
        Ok(&before[..before.len() - self.0.len()])
    }

    /// A null reads as empty.
    pub fn text(&mut self) -> Result<Text<'a>> {
        Ok(match self.byte()? {
            0 | 1 => Text::Utf8(&[]),
            2 => Text::Pooled(self.number()?),
            3 => Text::Utf8(self.count().and_then(|length| self.take(length))?),
            4 => {
                let units = self.count()?;
                Text::Utf16(self.spanned(|it| (0..units).try_for_each(|_| it.number().map(drop)))?)
            }
            5 => Text::Latin1(self.count().and_then(|length| self.take(length))?),
            other => {
                return Err(damaged(format_args!("a string has the unknown encoding {other}")));
            }
        })
    }
}

impl<'a> Text<'a> {
    /// It is cut to about `most` bytes. One that is in the pool reads as empty.
    pub fn decode(self, most: usize) -> Cow<'a, str> {
        let cut = |bytes: &'a [u8]| &bytes[..bytes.len().min(most)];
        match self {
            Self::Utf8(bytes) => String::from_utf8_lossy(cut(bytes)),
            Self::Latin1(bytes) => encoding_rs::mem::decode_latin1(cut(bytes)),
            Self::Utf16(bytes) => {
                let mut rest = Bytes(cut(bytes));
                let units = std::iter::from_fn(|| rest.number().ok());
                let units: Vec<_> = units.map(|unit| unit.try_into().unwrap_or(0xfffd)).collect();
                String::from_utf16_lossy(&units).into()
            }
            Self::Pooled(_) => Cow::default(),
        }
    }
}
