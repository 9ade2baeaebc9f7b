//! Walks a protobuf message without copying it.
//!
//! An entry can take two bytes in a message and a hundred once decoded, so entries are counted as they come, which
//! decoding a whole message cannot do.

use prost::encoding::{WireType, decode_key, decode_varint};

/// Bytes that are no protobuf message, or a field of another type than its number calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

/// The value of one occurrence of a field.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// A varint.
    Number(u64),
    /// A string, a message or packed varints.
    Bytes(&'a [u8]),
    /// A fixed-size number, which none of our messages has.
    Fixed,
}

/// Each field's number and value. It ends after an error.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u32, Value<'_>), Damaged>> {
    std::iter::from_fn(move || {
        (!message.is_empty()).then(|| field(&mut message).inspect_err(|_| message = &[]))
    })
}

fn field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Value<'a>), Damaged> {
    let (number, wire_type) = decode_key(rest).map_err(|_| Damaged)?;
    let value = match wire_type {
        WireType::Varint => Value::Number(varint(rest)?),
        WireType::LengthDelimited => {
            let length = usize::try_from(varint(rest)?).map_err(|_| Damaged)?;
            Value::Bytes(rest.split_off(..length).ok_or(Damaged)?)
        }
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Value::Fixed).ok_or(Damaged)?,
        WireType::SixtyFourBit => rest.split_off(..8).map(|_| Value::Fixed).ok_or(Damaged)?,
        WireType::StartGroup | WireType::EndGroup => return Err(Damaged),
    };
    Ok((number, value))
}

fn varint(rest: &mut &[u8]) -> Result<u64, Damaged> {
    decode_varint(rest).map_err(|_| Damaged)
}

/// The varints with these field numbers. One that is absent is 0.
pub(super) fn numbers<const N: usize>(
    message: &[u8],
    wanted: [u32; N],
) -> Result<[u64; N], Damaged> {
    let mut found = [0; N];
    for field in fields(message) {
        let (number, value) = field?;
        if let Some(index) = wanted.iter().position(|&wanted| wanted == number) {
            found[index] = value.number()?;
        }
    }
    Ok(found)
}

impl<'a> Value<'a> {
    pub(super) fn number(self) -> Result<u64, Damaged> {
        if let Self::Number(number) = self { Ok(number) } else { Err(Damaged) }
    }

    /// The string or the message.
    pub fn bytes(self) -> Result<&'a [u8], Damaged> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Damaged) }
    }

    /// Appends a repeated field's varints, packed or not. It stops once the list is longer than `most`.
    pub(super) fn append_to(self, list: &mut Vec<u64>, most: usize) -> Result<(), Damaged> {
        match self {
            Self::Number(number) => list.extend((list.len() <= most).then_some(number)),
            Self::Bytes(mut packed) => {
                while !packed.is_empty() && list.len() <= most {
                    list.push(varint(&mut packed)?);
                }
            }
            Self::Fixed => return Err(Damaged),
        }
        Ok(())
    }
}
