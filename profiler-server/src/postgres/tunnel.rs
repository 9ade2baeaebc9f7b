//! Speaks TLS to Postgres where the driver would not do as `psql` does, and hands the driver a plain socket.
//!
//! The driver takes no verifier of ours, and its own differ in two ways. Without verifying they still parse the
//! certificate, and so refuse X.509 version 1. And with `verify-ca` they trust the public authorities beside
//! `sslrootcert`, which lets in anyone who has a certificate for any name.

use std::{io, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional_with_sizes},
    net::{TcpStream, UnixListener, UnixStream},
    time::timeout,
};
use tokio_rustls::TlsConnector;

/// The protocol's `SSLRequest`.
const ASK_FOR_TLS: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 64 << 10;

/// The far end. The certificates and the key are each a file's path or PEM text.
#[derive(Clone)]
pub struct Tunnel {
    is_possible: bool,
    mode: PgSslMode,
    name: String,
    address: (String, u16),
    authorities: Option<String>,
    identity: Option<(String, String)>,
}

impl Tunnel {
    /// The driver does not give back all that it has read from the URL's `parameters` and from the environment.
    pub fn new(options: &PgConnectOptions, parameters: &str) -> Self {
        let setting = |names: &[&str], variable| {
            let given = form_urlencoded::parse(parameters.as_bytes());
            let given = given.filter(|(name, _)| names.contains(&&**name)).last();
            given.map(|(_, value)| value.into_owned()).or_else(|| std::env::var(variable).ok())
        };
        let name = options.get_host().trim_matches(['[', ']']).to_owned();
        let host = setting(&["hostaddr"], "PGHOSTADDR").unwrap_or_else(|| name.clone());
        let is_tcp = options.get_socket().is_none() && !host.starts_with('/');
        Self {
            is_possible: is_tcp && cfg!(target_os = "linux"),
            mode: options.get_ssl_mode(),
            name,
            address: (host, options.get_port()),
            authorities: setting(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT"),
            identity: setting(&["sslcert", "ssl-cert"], "PGSSLCERT")
                .zip(setting(&["sslkey", "ssl-key"], "PGSSLKEY")),
        }
    }

    pub fn is_required(&self) -> bool {
        self.is_possible && matches!(self.mode, PgSslMode::VerifyCa) && self.authorities.is_some()
    }

    /// Whether the driver has refused a certificate that nobody asked it to check.
    pub fn gets_past(&self, error: &sqlx::Error) -> bool {
        self.is_possible
            && matches!(self.mode, PgSslMode::Prefer | PgSslMode::Require)
            && matches!(error, sqlx::Error::Io(cause) if is_about_certificate(cause))
    }

    /// Listens for as long as the runtime runs, and gives the options that lead through it.
    pub fn open(self, direct: &PgConnectOptions) -> sqlx::Result<PgConnectOptions> {
        let connector = self.connector().map_err(sqlx::Error::Tls)?;
        // An abstract name needs no folder that may be written to.
        let folder = format!("\0cluster-profiler-{}", uuid::Uuid::new_v4());
        let listener = UnixListener::bind(format!("{folder}/.s.PGSQL.{}", direct.get_port()))?;
        let own_pid = std::process::id().cast_signed();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    // Any process can reach such a name, and must not borrow the client certificate.
                    Ok((near, _)) if near.peer_cred().is_ok_and(|it| it.pid() == Some(own_pid)) => {
                        tokio::spawn(self.clone().carry(near, connector.clone()));
                    }
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
                }
            }
        });
        Ok(direct.clone().socket(folder).ssl_mode(PgSslMode::Disable))
    }

    fn connector(&self) -> Result<TlsConnector, sqlx::error::BoxDynError> {
        let mut roots = None;
        if let Some(authorities) = self.authorities.as_ref().filter(|_| self.is_required()) {
            let roots = roots.insert(RootCertStore::empty());
            for certificate in CertificateDer::pem_slice_iter(&pem("sslrootcert", authorities)?) {
                roots.add(certificate?)?;
            }
        }
        profiler_service::pem::choose_cryptography();
        let provider =
            Arc::clone(CryptoProvider::get_default().ok_or("no cryptography is set up")?);
        let verifier = Verifier { roots, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &self.identity {
            Some((chain, key)) => config.with_client_auth_cert(
                CertificateDer::pem_slice_iter(&pem("sslcert", chain)?)
                    .collect::<Result<_, _>>()?,
                PrivateKeyDer::from_pem_slice(&pem("sslkey", key)?)?,
            )?,
            None => config.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }

    /// The driver learns of a failure from its own end, so none is reported here.
    async fn carry(self, mut near: UnixStream, connector: TlsConnector) -> io::Result<()> {
        let far = timeout(CONNECT_TIMEOUT, self.connect(connector)).await;
        match far.unwrap_or_else(|late| Err(late.into())) {
            Ok(mut far) => {
                copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES)
                    .await?;
            }
            Err(error) => {
                near.write_all(&error_response(&describe(&error))).await?;
                // The driver reads that only after it has written its first message.
                tokio::io::copy(&mut near, &mut tokio::io::sink()).await?;
            }
        }
        Ok(())
    }

    async fn connect(&self, connector: TlsConnector) -> io::Result<Box<dyn Stream>> {
        let mut far = TcpStream::connect(&self.address).await?;
        far.set_nodelay(true)?;
        far.write_all(&ASK_FOR_TLS).await?;
        match (far.read_u8().await?, self.mode) {
            (b'S', _) => {
                let name = ServerName::try_from(self.name.clone()).map_err(io::Error::other)?;
                Ok(Box::new(connector.connect(name, far).await?))
            }
            (b'N', PgSslMode::Prefer) => Ok(Box::new(far)),
            _ => Err(io::Error::other("server does not support TLS")),
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

fn pem(parameter: &str, path_or_text: &str) -> Result<Vec<u8>, String> {
    if path_or_text.trim_start().starts_with("-----BEGIN") {
        return Ok(path_or_text.into());
    }
    std::fs::read(path_or_text).map_err(|error| format!("cannot read {parameter}: {error}"))
}

/// The protocol's `ErrorResponse`, with the code of a connection that could not be made.
fn error_response(message: &str) -> Vec<u8> {
    let fields = format!("SFATAL\0C08001\0M{message}\0\0");
    let length = u32::try_from(4 + fields.len()).unwrap_or(u32::MAX);
    [b"E", &length.to_be_bytes()[..], fields.as_bytes()].concat()
}

fn is_about_certificate(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

/// Adds the remedy to the refusal of a certificate.
pub fn describe(error: &io::Error) -> String {
    if is_about_certificate(error) {
        format!(
            "{error}; to be verified it must be of X.509 version 3 and no authority's own, be signed by one in \
             sslrootcert, and for verify-full have the host in its subjectAltName"
        )
    } else {
        error.to_string()
    }
}

/// It never looks at the name. Without `roots` it takes any certificate, and then the handshake's signature would
/// prove nothing either.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
