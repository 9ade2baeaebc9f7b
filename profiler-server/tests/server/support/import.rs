//! The requests of Pyroscope's SDKs.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::{Answer, Server};

impl Server {
    pub fn ingest(&self, query: &str, body: &[u8]) -> Answer {
        self.request("POST", &format!("/ingest?{query}"), &[], body)
    }

    pub fn push(&self, content_type: &str, body: &[u8]) -> Answer {
        self.request("POST", "/push.v1.PusherService/Push", &[("content-type", content_type)], body)
    }
}

/// A multipart form's content type and body.
pub fn form(parts: &[(&str, &[u8])]) -> (String, Vec<u8>) {
    let mut body = Vec::new();
    for (name, content) in parts {
        let head = format!(
            "--edge\r\nContent-Disposition: form-data; name=\"{name}\"; filename=\"f\"\r\n\r\n"
        );
        body.extend([head.as_bytes(), content, b"\r\n"].concat());
    }
    body.extend(b"--edge--\r\n");
    ("multipart/form-data; boundary=edge".to_owned(), body)
}

type Labels<'a> = &'a [(&'a str, &'a str)];

/// A series for each entry, with its labels and one profile.
pub fn push_request(series: &[(Labels, &[u8])]) -> Vec<u8> {
    let series = series.iter().flat_map(|(labels, profile)| {
        let labels = labels.iter().flat_map(|(name, value)| {
            field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat())
        });
        field(1, &labels.chain(field(2, &field(1, profile))).collect::<Vec<_>>())
    });
    series.collect()
}

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    [&bytes, content].concat()
}
