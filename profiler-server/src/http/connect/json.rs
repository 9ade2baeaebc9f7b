//! Where protobuf's JSON differs from serde's: `null` is a field's default, 64-bit integers are written as strings,
//! any number may be read from one, and bytes are base64.
//!
//! A field's two spellings are a matter of `rename_all = "camelCase"` and an `alias`.

use std::str::FromStr;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
pub use profiler_model::format::quoted::{all_quoted, quoted};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// Reads a string, a list or a message.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(field)?.unwrap_or_default())
}

/// Reads an integer or a double.
pub fn number<'de, D: Deserializer<'de>, T: FromStr + Default>(field: D) -> Result<T, D::Error> {
    let text = match Value::deserialize(field)? {
        Value::Null => return Ok(T::default()),
        Value::String(text) => text,
        other => other.to_string(),
    };
    // A whole number may be written with a fraction or an exponent, which a double's `Display` leaves out.
    let plain = || text.parse::<f64>().ok()?.to_string().parse().ok();
    (text.parse().ok().or_else(plain))
        .ok_or_else(|| D::Error::custom(format_args!("{text:.40} is not a number that fits here")))
}

/// Reads an enum, given the names of its values from 0 on.
pub fn enumeration<'de, D: Deserializer<'de>>(field: D, names: &[&str]) -> Result<i32, D::Error> {
    match Value::deserialize(field)? {
        Value::String(name) => {
            let found = (0..).zip(names).find(|(_, known)| **known == name);
            found.map(|(value, _)| value).ok_or_else(|| {
                D::Error::custom(format_args!("{name:.40} is none of {}", names.join(", ")))
            })
        }
        other => number(other).map_err(D::Error::custom),
    }
}

/// Reads base64 in either alphabet, with or without padding.
pub fn bytes<'de, D: Deserializer<'de>>(field: D) -> Result<Vec<u8>, D::Error> {
    let text: String = or_default(field)?;
    let alphabet = if text.contains(['-', '_']) { alphabet::URL_SAFE } else { alphabet::STANDARD };
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    (GeneralPurpose::new(&alphabet, config).decode(text))
        .map_err(|error| D::Error::custom(format_args!("bytes must be in base64: {error}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_integer_may_be_quoted_or_have_an_exponent_but_no_fraction() {
        for given in [json!(1500), json!("1500"), json!(1.5e3), json!("1.5e3")] {
            assert_eq!(number::<_, i64>(given).unwrap(), 1500);
        }
        assert_eq!(number::<_, i64>(json!("9223372036854775807")).unwrap(), i64::MAX);
        assert_eq!(number::<_, i64>(Value::Null).unwrap(), 0);
        for given in [json!(1.5), json!("soon"), json!(true), json!(1e30), json!([1])] {
            assert!(number::<_, i64>(given).is_err());
        }
    }

    #[test]
    fn an_enum_goes_by_name_or_by_number() {
        let read =
            |given: Value| enumeration(given, &["ZERO", "ONE"]).map_err(|error| error.to_string());
        assert_eq!([json!("ONE"), json!(1), Value::Null].map(read), [Ok(1), Ok(1), Ok(0)]);
        assert_eq!(read(json!("TWO")), Err("TWO is none of ZERO, ONE".to_owned()));
    }

    #[test]
    fn bytes_come_in_either_alphabet() {
        for given in ["+/8=", "+/8", "-_8"] {
            assert_eq!(bytes(json!(given)).unwrap(), [0xfb, 0xff]);
        }
        assert!(bytes(json!("not base64")).is_err());
    }
}
