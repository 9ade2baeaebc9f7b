//! Other projects' protobuf messages, generated from `proto/`.
//!
//! Those files have only the fields that are used, under the numbers and names of their protocols. Any other field is
//! skipped. Amounts that cannot be negative are `uint64` there, which is encoded as the protocols' `int64` is.

pub mod json;

macro_rules! package {
    ($name:ident, $about:literal) => {
        #[doc = $about]
        #[allow(
            missing_docs,
            clippy::all,
            clippy::pedantic,
            clippy::allow_attributes_without_reason,
            reason = "it is generated"
        )]
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".serde.rs"));
        }
    };
}

package!(otlp, "OpenTelemetry's profiles, as of opentelemetry-proto 1.10.");
package!(pprof, "pprof's `profile.proto`, as it is written.");
package!(push, "Pyroscope's `push.v1`.");
package!(querier, "Pyroscope's `querier.v1`, which Grafana calls.");
