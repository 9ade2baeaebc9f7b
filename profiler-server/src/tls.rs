//! Serves TLS, and follows the certificate's files as they are renewed.

use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock, Weak},
    time::Duration,
};

use anyhow::{Context, anyhow};
use axum::serve::Listener;
use clap::Args;
use profiler_service::{metrics::Gauge, pem};
use rustls::{
    InconsistentKeys, ServerConfig,
    crypto::CryptoProvider,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const REFRESH: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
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

#[derive(Debug)]
struct Certificate {
    files: [PathBuf; 2],
    current: RwLock<Arc<CertifiedKey>>,
}

impl TlsFlags {
    /// Gives nothing without a certificate. `stale` is 1 while its files cannot be read again.
    pub fn acceptor(&self, stale: Gauge) -> anyhow::Result<Option<TlsAcceptor>> {
        let Some(files) = self.tls_cert_file.clone().zip(self.tls_key_file.clone()) else {
            return Ok(None);
        };
        pem::choose_cryptography();
        let files = files.into();
        let certificate =
            Arc::new(Certificate { current: RwLock::new(Arc::new(read(&files)?)), files });
        let followed = Arc::downgrade(&certificate);
        std::thread::Builder::new()
            .name("certificate".to_owned())
            .spawn(move || follow(&followed, &stale))?;
        let provider = CryptoProvider::get_default().context("no cryptography is set up")?;
        let mut config = ServerConfig::builder_with_provider(Arc::clone(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificate);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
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

fn follow(certificate: &Weak<Certificate>, stale: &Gauge) {
    let mut logged = None;
    while let Some(certificate) = certificate.upgrade() {
        let failure = read(&certificate.files).map(|new| {
            let mut current = certificate.current.write().unwrap_or_else(PoisonError::into_inner);
            if current.cert != new.cert {
                tracing::info!("serving the new certificate in {}", certificate.files[0].display());
                *current = Arc::new(new);
            }
        });
        let failure = failure.err().map(|error| format!("{error:#}"));
        if let Some(failure) = failure.as_ref().filter(|_| failure != logged) {
            tracing::error!("{failure}. The certificate that was read before stays in use");
        }
        stale.set(failure.is_some().into());
        logged = failure;
        std::thread::sleep(REFRESH);
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// Shakes hands with many clients at once, so that a slow one holds up no other.
pub struct TlsListener<L> {
    inner: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<L> TlsListener<L> {
    pub fn new(inner: L, acceptor: TlsAcceptor) -> Self {
        Self { inner, acceptor, handshakes: JoinSet::new() }
    }
}

impl<L: Listener<Io = TcpStream, Addr = SocketAddr>> Listener for TlsListener<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = self.inner.accept() => {
                    let handshake = timeout(HANDSHAKE_TIMEOUT, shake_hands(self.acceptor.clone(), stream));
                    self.handshakes.spawn(async move {
                        let stream = handshake.await.ok()?.inspect_err(|error| tracing::debug!("no TLS with {address}: {error}"));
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
    mut stream: TcpStream,
) -> io::Result<TlsStream<TcpStream>> {
    let mut buffer = [0; 4096];
    if stream.peek(&mut buffer[..1]).await? == 0 || buffer[0] == HANDSHAKE {
        return acceptor.accept(stream).await;
    }
    stream.write_all(NOT_TLS.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing on unread bytes would reset the connection, and the answer with it.
    while stream.read(&mut buffer).await? > 0 {}
    Err(io::Error::other("it sent plain text"))
}
