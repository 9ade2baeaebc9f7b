//! The two requests that the agent makes of the API server, both for the pods of one node.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use kube::api::{ListParams, VersionMatch, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::object::{Event, List, Refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server ends a watch after this long. One that lasts beyond [`REQUEST_TIMEOUT`] has a dead connection,
/// which nothing else would show.
const WATCH_SECONDS: u32 = 60;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_LIST_BYTES: u64 = 1 << 30;
const CHUNK_BYTES: usize = 64 << 10;
/// etcd takes no object of a tenth of this.
const MAX_EVENT_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it answers {}: {}", .0.code, .0.message)]
    Refused(Refusal),
    #[error("{0:#}")]
    NoAnswer(anyhow::Error),
    #[error("its answer is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Failure {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            Self::NoAnswer(_) | Self::Malformed(_) => None,
        }
    }

    fn of(error: impl Into<anyhow::Error>) -> Self {
        // Each layer of the client repeats the text of the one below.
        Self::NoAnswer(anyhow!("{}", error.into().root_cause()))
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused(Refusal { code: status.code, message: status.message })
            }
            error => Self::of(error),
        }
    }
}

pub struct Api {
    client: Client,
    pods: Request,
    pub node: String,
}

/// The body of an answer.
pub struct Answer {
    body: Pin<Box<dyn AsyncBufRead + Send>>,
    deadline: Instant,
}

impl Api {
    /// Reads the configuration, and contacts nothing yet. Without a file it is that of the agent's pod.
    pub async fn new(kubeconfig: Option<&Path>, node: String) -> Result<Self> {
        profiler_service::pem::choose_cryptography();
        let client = match kubeconfig {
            Some(path) => async { client(configuration_in(path).await?) }
                .await
                .with_context(|| format!("--kubeconfig {}", path.display())),
            None => Config::incluster().map_err(flat).and_then(client).context(
                "--kubernetes needs to run in a pod that has its service account's token, or else \
                 --kubeconfig FILE",
            ),
        };
        Ok(Self { client: client?, pods: Request::new("/api/v1/pods"), node })
    }

    fn selector(&self) -> String {
        format!("spec.nodeName={}", self.node)
    }

    /// The pods at `version` or later, which the server has in its cache. Without a version it may have to
    /// read every pod of the cluster.
    pub async fn list(&self, version: Option<&str>) -> Result<List, Failure> {
        let mut parameters = ListParams::default().fields(&self.selector());
        if let Some(version) = version {
            parameters = parameters.at(version).matching(VersionMatch::NotOlderThan);
        }
        let request = self.pods.list(&parameters).map_err(Failure::of)?;
        Answer::to(self.client.request_stream(request)).await?.into_list().await
    }

    pub async fn watch(&self, version: &str) -> Result<Answer, Failure> {
        let parameters = WatchParams::default().fields(&self.selector()).timeout(WATCH_SECONDS);
        let request = self.pods.watch(&parameters, version).map_err(Failure::of)?;
        Answer::to(self.client.request_stream(request)).await
    }
}

impl Answer {
    async fn to(
        request: impl Future<Output = kube::Result<impl AsyncBufRead + Send + 'static>>,
    ) -> Result<Self, Failure> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let body = timeout_at(deadline, request).await.map_err(Failure::of)??;
        Ok(Self { body: Box::pin(body), deadline })
    }

    /// Decodes a list as it comes, since nearly all of it is skipped. The server's cache gives no pages.
    async fn into_list(self) -> Result<List, Failure> {
        let (send, chunks) = mpsc::channel(1);
        let reader = io::BufReader::new(Chunks { chunks, current: Cursor::default() });
        let decoded = spawn_blocking(|| serde_json::from_reader(reader));
        let mut body = self.body.take(MAX_LIST_BYTES);
        loop {
            let mut chunk = vec![0; CHUNK_BYTES];
            let length = within(self.deadline, body.read(&mut chunk)).await?;
            chunk.truncate(length);
            // The decoder hangs up at a mistake.
            if length == 0 || send.send(chunk).await.is_err() {
                break;
            }
        }
        drop(send);
        Ok(decoded.await.map_err(Failure::of)??)
    }

    /// The next event of a watch, until the server ends it.
    pub async fn next_event(&mut self) -> Result<Option<Event>, Failure> {
        let mut line = Vec::new();
        let mut body = (&mut self.body).take(MAX_EVENT_BYTES);
        let length = within(self.deadline, body.read_until(b'\n', &mut line)).await?;
        Ok((length > 0).then(|| serde_json::from_slice(&line)).transpose()?)
    }
}

/// A body as a blocking thread reads it. It ends when the sender goes.
struct Chunks {
    chunks: mpsc::Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.chunks.blocking_recv().unwrap_or_default());
        }
        Read::read(&mut self.current, into)
    }
}

async fn within(
    deadline: Instant,
    read: impl Future<Output = io::Result<usize>>,
) -> Result<usize, Failure> {
    timeout_at(deadline, read).await.map_err(Failure::of)?.map_err(Failure::of)
}

async fn configuration_in(path: &Path) -> Result<Config> {
    let file = Kubeconfig::read_from(path).map_err(flat)?;
    let mut clusters = file.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let names_proxy = clusters.any(|cluster| cluster.proxy_url.is_some());
    let mut config =
        Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(flat)?;
    // `HTTPS_PROXY` is for the way out of the cluster.
    config.proxy_url = config.proxy_url.filter(|_| names_proxy);
    Ok(config)
}

fn client(mut config: Config) -> Result<Client> {
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // The watch has a backoff of its own, and counts every request.
    config.default_retry = false;
    let agent = concat!("profiler-agent/", env!("CARGO_PKG_VERSION"));
    config.headers.push((reqwest::header::USER_AGENT, agent.try_into()?));
    Client::try_from(config).map_err(flat)
}

/// The library's errors already end in their causes, which a chain would repeat.
fn flat(error: impl std::error::Error) -> anyhow::Error {
    anyhow!("{error}")
}
