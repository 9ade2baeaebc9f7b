//! Reads protobuf's JSON, in which `null` is a field's default. The generated code takes that only for messages.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// The message in this text.
pub fn read<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    if !may_have_nulls(text) {
        return serde_json::from_slice(text);
    }
    let mut tree = serde_json::from_slice(text)?;
    remove_nulls(&mut tree);
    serde_json::from_value(tree)
}

/// The most messages that the text can hold, and the bytes that reading it takes besides those.
pub fn cost(text: &[u8]) -> (usize, usize) {
    let [messages, items] = [b'{', b','].map(|sign| memchr::memchr_iter(sign, text).count());
    let tree = if may_have_nulls(text) { 640 * messages + 128 * items + text.len() } else { 0 };
    (messages, 48 * items + text.len() + tree)
}

fn may_have_nulls(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"null").is_some()
}

/// `serde_json` bounds the depth.
fn remove_nulls(tree: &mut Value) {
    match tree {
        Value::Object(fields) => fields.retain(|_, field| {
            remove_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
