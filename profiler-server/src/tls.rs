//! Serves TLS, and follows the certificate's files as they are renewed.

use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock, Weak},
    time::Duration,
};

use anyhow::{Context, anyhow};
use axum::{
    extract::connect_info::Connected,
    serve::{IncomingStream, Listener},
};
use clap::Args;
use profiler_service::pem;
use rustls::{
    InconsistentKeys, ServerConfig,
    crypto::CryptoProvider,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{
    connections::{Acceptor, Connection, Turns},
    metrics::CertificateMetrics,
    validity::Validity,
};

const REFRESH: Duration = Duration::from_secs(1);
/// The first byte that a TLS client sends.
const HANDSHAKE: u8 = 0x16;
/// An agent keeps its batches at this status.
const NOT_TLS: &str = concat!(
    "HTTP/1.1 426 Upgrade Required\r\nUpgrade: TLS/1.3, HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n",
    r#"{"error":"this server speaks TLS; write https:// in its address"}"#
);

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "TLS")]
pub struct TlsFlags {
    /// Serve HTTPS with this certificate, in PEM, followed by any intermediate ones. A renewed file needs no restart
    #[arg(long, env = "PROFILER_TLS_CERT_FILE", value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "PROFILER_TLS_KEY_FILE", value_name = "FILE", requires = "tls_cert_file")]
    // A key that was given in place of its file must not show in `--help`.
    #[arg(hide_env_values = true)]
    tls_key_file: Option<PathBuf>,
}

impl CertificateMetrics {
    /// A chain fails with the first of its certificates to expire.
    fn report(&self, served: &CertifiedKey) {
        let dates = served.cert.iter().filter_map(|it| {
            let unknown = |error: &_| {
                tracing::warn!("nothing will warn of a certificate's expiry, as its dates cannot be read: {error}");
            };
            Validity::of(it).inspect_err(unknown).ok()
        });
        let first = dates.min_by_key(|it| it.not_after);
        self.not_before.set(first.map_or(0, |it| it.not_before.cast_signed()));
        self.not_after.set(first.map_or(0, |it| it.not_after.cast_signed()));
    }
}

#[derive(Debug)]
struct Certificate {
    files: [PathBuf; 2],
    current: RwLock<Arc<CertifiedKey>>,
}

impl TlsFlags {
    /// Gives nothing without a certificate.
    pub fn acceptor(&self, metrics: CertificateMetrics) -> anyhow::Result<Option<TlsAcceptor>> {
        let Some(files) = self.tls_cert_file.clone().zip(self.tls_key_file.clone()) else {
            return Ok(None);
        };
        pem::choose_cryptography();
        let files = files.into();
        let first = read(&files)?;
        metrics.report(&first);
        let certificate = Arc::new(Certificate { current: RwLock::new(Arc::new(first)), files });
        let followed = Arc::downgrade(&certificate);
        std::thread::Builder::new()
            .name("certificate".to_owned())
            .spawn(move || follow(&followed, &metrics))?;
        let provider = CryptoProvider::get_default().context("no cryptography is set up")?;
        let mut config = ServerConfig::builder_with_provider(Arc::clone(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificate);
        // The first that a client offers is taken, so only those of gRPC get HTTP/2.
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
        Ok(Some(Arc::new(config).into()))
    }
}

fn read([chain, key]: &[PathBuf; 2]) -> anyhow::Result<CertifiedKey> {
    let provider = CryptoProvider::get_default().context("no cryptography is set up")?;
    let read = CertifiedKey::from_der(
        pem::certificates("--tls-cert-file", chain)?,
        pem::key("--tls-key-file", key)?,
        provider,
    );
    read.map_err(|error| match error {
        rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => anyhow!(
            "--tls-key-file {} is not the key of the first certificate in --tls-cert-file {}",
            key.display(),
            chain.display()
        ),
        other => anyhow!(
            "cannot use --tls-cert-file {} with --tls-key-file {}: {other}. The key must be RSA of 2048 to 4096 \
             bits, ECDSA on P-256 or P-384, or Ed25519, and the certificate of X.509 version 3",
            chain.display(),
            key.display()
        ),
    })
}

fn follow(certificate: &Weak<Certificate>, metrics: &CertificateMetrics) {
    let mut logged = None;
    while let Some(certificate) = certificate.upgrade() {
        let failure = read(&certificate.files).map(|new| {
            let mut current = certificate.current.write().unwrap_or_else(PoisonError::into_inner);
            if current.cert != new.cert {
                tracing::info!("serving the new certificate in {}", certificate.files[0].display());
                metrics.report(&new);
                *current = Arc::new(new);
            }
        });
        let failure = failure.err().map(|error| format!("{error:#}"));
        if let Some(failure) = failure.as_ref().filter(|_| failure != logged) {
            tracing::error!("{failure}. The certificate that was read before stays in use");
        }
        metrics.stale.set(failure.is_some().into());
        logged = failure;
        std::thread::sleep(REFRESH);
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// Shakes hands with many clients at once, so that a slow one holds up no other. One that stalls is dropped by its
/// [`Connection`].
pub struct TlsListener {
    inner: Acceptor,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<Connection>, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(inner: Acceptor, acceptor: TlsAcceptor) -> Self {
        Self { inner, acceptor, handshakes: JoinSet::new() }
    }
}

impl Connected<IncomingStream<'_, TlsListener>> for Turns {
    fn connect_info(stream: IncomingStream<'_, TlsListener>) -> Self {
        stream.io().get_ref().0.turns()
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<Connection>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = self.inner.accept() => {
                    let handshake = shake_hands(self.acceptor.clone(), stream);
                    self.handshakes.spawn(async move {
                        let stream = handshake.await.inspect_err(|error| tracing::debug!("no TLS with {address}: {error}"));
                        Some((stream.ok()?, address))
                    });
                }
                Some(done) = self.handshakes.join_next() => if let Ok(Some(connection)) = done {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }
}

async fn shake_hands(
    acceptor: TlsAcceptor,
    mut stream: Connection,
) -> io::Result<TlsStream<Connection>> {
    if stream.peek().await?.is_none_or(|first| first == HANDSHAKE) {
        return acceptor.accept(stream).await;
    }
    stream.write_all(NOT_TLS.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing on unread bytes would reset the connection, and the answer with it.
    let mut buffer = [0; 1024];
    while stream.read(&mut buffer).await? > 0 {}
    Err(io::Error::other("it sent plain text"))
}
