//! `profiler-server import`: a client that uploads files, and prints where the page shows them.

use std::{
    convert::Infallible,
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::body::Bytes;
use clap::Args;
use flate2::{Compression, read::GzEncoder};
use futures_util::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use indicatif::{ProgressBar, ProgressStyle};
use profiler_model::{
    Selector,
    import::{GZIP_MAGIC, PUSH},
    labels,
    selector::Matcher,
};
use profiler_service::client::{ServerFlags, Servers};
use reqwest::{Body, Method, RequestBuilder, header::CONTENT_LENGTH};
use serde::Deserialize;

use crate::{
    clock::{self, NANOS_PER_MILLI},
    terminal::{printable, say},
};

const TIMEOUT: Duration = Duration::from_mins(10);
/// The bar moves by this much.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Args)]
#[command(
    after_help = "A file that fails does not stop the others. Exit status: 0 if all are stored, else 1."
)]
pub struct ImportCommand {
    #[command(flatten)]
    server: ServerFlags,
    /// The files, plain or gzipped. Their bytes tell the format
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The service and further labels, such as 'checkout{env=prod}' [default: each file's name, without its ending]
    #[arg(long, env = "PROFILER_NAME", value_name = "NAME")]
    name: Option<String>,
    /// When the profiles start, such as now-2h
    #[arg(long, env = "PROFILER_FROM", value_name = "TIME")]
    from: Option<String>,
    /// When they end [default: now, unless --from is given]
    #[arg(long, env = "PROFILER_UNTIL", value_name = "TIME")]
    until: Option<String>,
    /// What folded text counts, such as nanoseconds [default: samples]
    #[arg(long, env = "PROFILER_UNITS", value_name = "UNITS")]
    units: Option<String>,
    /// Samples a second, for a file that does not say
    #[arg(long, env = "PROFILER_SAMPLE_RATE", value_name = "HZ")]
    sample_rate: Option<u64>,
    /// The sample types to take from pprof, with commas between [default: all]
    #[arg(long, env = "PROFILER_SAMPLE_TYPES", value_name = "TYPES")]
    sample_types: Option<String>,
}

#[derive(Deserialize)]
struct Receipt {
    status: String,
    service_name: String,
    from: Option<i64>,
    until: Option<i64>,
    types: Vec<Stored>,
    notes: Vec<String>,
}

#[derive(Deserialize)]
struct Stored {
    id: String,
    unit: String,
    total: u64,
}

impl ImportCommand {
    pub async fn execute(self) -> Result<ExitCode> {
        let Self { server, files, name, from, until, units, sample_rate, sample_types } = self;
        let servers = Servers::new(server, "ingest")?;
        // With a fixed time, a file counts once even if it goes to a second server.
        let now = (clock::now_unix_nanos() / NANOS_PER_MILLI).to_string();
        let until = until.or(from.is_none().then_some(now));
        let rate = sample_rate.map(|rate| rate.to_string());
        let given = [
            ("from", from),
            ("until", until),
            ("units", units),
            ("sampleRate", rate),
            ("sample_types", sample_types),
        ];
        let mut status = ExitCode::SUCCESS;
        for file in &files {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.append_pair("name", &name.clone().unwrap_or_else(|| service_of(file)));
            query.extend_pairs(
                given.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))),
            );
            match upload(&servers, file, &query.finish()).await {
                Ok(receipt) => receipt.report(file, &servers)?,
                Err(error) => {
                    say(&format!("error: {}: {error:#}", file.display()));
                    status = ExitCode::FAILURE;
                }
            }
        }
        Ok(status)
    }
}

/// `shop.alloc_space.folded.gz` gives `shop.alloc_space`.
fn service_of(file: &Path) -> String {
    let unpacked = if file.extension().is_some_and(|it| it == "gz") {
        file.with_extension("")
    } else {
        file.into()
    };
    unpacked.file_stem().unwrap_or_default().to_string_lossy().replace(['{', '}'], "_")
}

async fn upload(servers: &Servers, file: &Path, query: &str) -> Result<Receipt> {
    let mut bytes = fs::read(file).context("cannot read it")?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        let plain = std::mem::take(&mut bytes);
        GzEncoder::new(&*plain, Compression::fast()).read_to_end(&mut bytes)?;
    }
    let bytes = Bytes::from(bytes);
    let bar = ProgressBar::new(bytes.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:40} {percent:>3}%  {msg}")?)
        .with_message(printable(&file.display().to_string()));
    let prepare = |request: RequestBuilder| {
        let (bytes, bar, length) = (bytes.clone(), bar.clone(), bytes.len());
        let pieces = (0..length).step_by(PIECE_BYTES).map(move |start| {
            let end = length.min(start + PIECE_BYTES);
            bar.set_position(end as u64);
            Ok::<_, Infallible>(Frame::data(bytes.slice(start..end)))
        });
        let body = Body::wrap(StreamBody::new(stream::iter(pieces)));
        request.timeout(TIMEOUT).header(CONTENT_LENGTH, length).body(body)
    };
    let read = |answer: &[u8]| serde_json::from_slice(answer).ok();
    let receipt = servers.ask(Method::POST, &format!("/ingest?{query}"), prepare, read).await;
    bar.finish_and_clear();
    Ok(receipt?)
}

impl Receipt {
    /// Only the link goes to standard output.
    fn report(&self, file: &Path, servers: &Servers) -> io::Result<()> {
        let first = self.types.iter().find(|it| it.total > 0);
        let status = if first.is_some() { &self.status } else { "no samples" };
        say(&format!("{}: {status}", file.display()));
        for Stored { id, unit, total } in &self.types {
            say(&format!("  {id}: {total} {unit}"));
        }
        for note in &self.notes {
            say(&format!("  {note}"));
        }
        let (Some(first), Some(from), Some(until)) = (first, self.from, self.until) else {
            return Ok(());
        };
        let mut selector = Selector::default();
        selector.push(Matcher::equal(labels::SERVICE_NAME, &self.service_name));
        selector.push(Matcher::equal(labels::SOURCE, PUSH));
        let mut link = servers.link("/");
        link.query_pairs_mut().extend_pairs([
            ("view", "flame"),
            ("query", &selector.to_string()),
            ("from", &from.to_string()),
            ("until", &until.to_string()),
            ("type", &first.id),
        ]);
        writeln!(io::stdout(), "{link}")
    }
}
