//! The binary encoding, by field number alone.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use prost::encoding::{decode_varint, encode_varint};

use super::{CPU, at, path, shop};
use crate::support::Server;

const PROTO: (&str, &str) = ("content-type", "application/proto");

fn number(field: u64, value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(field << 3, &mut bytes);
    encode_varint(value.cast_unsigned(), &mut bytes);
    bytes
}

fn nested(field: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(field << 3 | 2, &mut bytes);
    encode_varint(value.as_ref().len() as u64, &mut bytes);
    [&bytes[..], value.as_ref()].concat()
}

/// The bytes of each value at this path of field numbers.
fn find(mut message: &[u8], path: &[u64]) -> Vec<Vec<u8>> {
    let Some((field, deeper)) = path.split_first() else { return vec![message.to_vec()] };
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = decode_varint(&mut message).unwrap();
        let length = match key & 7 {
            0 => message.iter().position(|byte| *byte < 0x80).unwrap() + 1,
            1 => 8,
            _ => usize::try_from(decode_varint(&mut message).unwrap()).unwrap(),
        };
        let value = message.split_off(..length).unwrap();
        if key >> 3 == *field {
            found.extend(find(value, deeper));
        }
    }
    found
}

fn texts(message: &[u8], path: &[u64]) -> Vec<String> {
    find(message, path).into_iter().map(|it| String::from_utf8(it).unwrap()).collect()
}

fn numbers(message: &[u8], path: &[u64]) -> Vec<i64> {
    let bytes = find(message, path).concat();
    let mut rest = &bytes[..];
    std::iter::from_fn(|| decode_varint(&mut rest).ok()).map(u64::cast_signed).collect()
}

fn call(server: &Server, method: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    let answer = server.request("POST", &path(method), &[PROTO], &fields.concat());
    assert_eq!(answer.ok().header("content-type"), PROTO.1);
    answer.body
}

fn select(selector: &str) -> Vec<u8> {
    [nested(1, CPU), nested(2, selector), number(3, at(0)), number(4, at(60))].concat()
}

#[test]
fn the_health_check_gets_an_empty_message_with_its_content_type() {
    assert!(
        call(&Server::start(&[]), "ProfileTypes", &[number(1, 1000), number(2, 4000)]).is_empty()
    );
}

#[test]
fn every_method_has_its_fields_under_the_protocols_numbers() {
    let server = shop();
    let types = call(&server, "ProfileTypes", &[]);
    assert_eq!(
        [1, 2, 4, 5, 6, 7].map(|field| texts(&types, &[1, field]).remove(0)),
        [CPU, "process_cpu", "cpu", "nanoseconds", "cpu", "nanoseconds"]
    );
    let sink = r#"{task="sink"}"#;
    let names =
        call(&server, "LabelNames", &[nested(1, sink), number(2, at(0)), number(3, at(60))]);
    assert_eq!(texts(&names, &[1])[2..], ["operator", "service_name", "source", "task"]);
    let range = [number(3, at(0)), number(4, at(60))].concat();
    let values =
        call(&server, "LabelValues", &[nested(1, "operator"), nested(2, sink), range.clone()]);
    assert_eq!(texts(&values, &[1]), ["Store"]);
    let sets = call(&server, "Series", &[nested(1, sink), nested(2, "operator"), range]);
    assert_eq!([1, 2].map(|field| texts(&sets, &[2, 1, field])), [["operator"], ["Store"]]);
    let stats = call(&server, "GetProfileStats", &[]);
    assert_eq!([1, 2, 3].map(|field| numbers(&stats, &[field])), [[1], [at(0)], [at(70)]]);

    let step = [&[6 << 3 | 1][..], &15_f64.to_le_bytes()].concat();
    let series =
        call(&server, "SelectSeries", &[select("{}"), nested(5, "task"), step, number(9, 1)]);
    assert_eq!(texts(&series, &[1, 1, 2]), ["sink"]);
    assert_eq!(find(&series, &[1, 2, 1]), [30_f64.to_le_bytes()]);
    assert_eq!(numbers(&series, &[1, 2, 2]), [at(15)]);

    let graph = call(&server, "SelectMergeStacktraces", &[select(sink)]);
    assert_eq!(texts(&graph, &[1, 1]), ["total", "a", "e"]);
    assert_eq!(numbers(&graph, &[1, 2, 1]), [0, 30, 0, 0, 0, 30, 0, 1, 0, 30, 30, 2]);
    let diff = call(&server, "Diff", &[nested(1, select(sink)), nested(2, select("{}"))]);
    assert_eq!([3, 4, 5, 6].map(|field| numbers(&diff, &[1, field])), [[70], [30], [30], [40]]);

    let under_d = nested(1, nested(1, "d"));
    let profile = call(&server, "SelectMergeProfile", &[select("{}"), nested(6, &under_d)]);
    assert_eq!(numbers(&profile, &[2, 2]), [1, 2]);
    let wrapped =
        call(&server, "SelectMergeStacktraces", &[select("{}"), number(6, 4), nested(7, under_d)]);
    assert_eq!(find(&wrapped, &[5, 1]), [profile]);
}

#[test]
fn a_request_may_be_gzipped_but_not_into_a_bomb() {
    let server = shop();
    let send = |body: &[u8]| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(body).unwrap();
        let headers = [PROTO, ("content-encoding", "gzip")];
        server.request("POST", &path("SelectMergeStacktraces"), &headers, &gzip.finish().unwrap())
    };
    assert_eq!(numbers(&send(&select("{}")).ok().body, &[1, 3]), [40]);
    super::refusals::assert_refused(
        &send(&vec![0; 20 << 20]),
        413,
        "resource_exhausted",
        "unpacks to more than",
    );
}
