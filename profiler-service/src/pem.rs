//! Reads certificates and keys.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_BYTES: u64 = 4 << 20;

/// Every TLS client and server needs this first.
pub fn choose_cryptography() {
    // It fails if an earlier one has done so.
    #[allow(deprecated, reason = "the post-quantum alternative is a much heavier C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The certificates in the file that `flag` names, of which there is at least one.
pub fn certificates(flag: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read(flag, file)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.ok().with_context(|| damaged(flag, file))?;
    // The parser passes over a block that does not start a line.
    ensure!(found.len() == text.matches("BEGIN CERTIFICATE-").count(), damaged(flag, file));
    ensure!(
        !found.is_empty(),
        "{flag} {} holds no certificate; it takes PEM, which has a line -----BEGIN CERTIFICATE-----",
        file.display()
    );
    Ok(found)
}

/// The first private key in the file that `flag` names.
pub fn key(flag: &str, file: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = read(flag, file)?;
    ensure!(
        !text.contains("-----BEGIN ENCRYPTED") && !text.contains("Proc-Type: 4,ENCRYPTED"),
        "{flag} {} has a passphrase; `openssl pkey -in FILE -out NEW_FILE` writes the key without it",
        file.display()
    );
    let first = PrivateKeyDer::pem_slice_iter(text.as_bytes()).next().with_context(|| {
        format!(
            "{flag} {} holds no private key; it takes PEM, which has a line such as -----BEGIN PRIVATE KEY-----",
            file.display()
        )
    })?;
    // The parser's own errors quote the file.
    first.ok().with_context(|| damaged(flag, file))
}

fn damaged(flag: &str, file: &Path) -> String {
    format!(
        "{flag} {} is damaged or cut short; copy it again, with its BEGIN and END lines, each alone and not indented",
        file.display()
    )
}

fn read(flag: &str, file: &Path) -> Result<String> {
    // The other errors repeat the name, which would then be a key.
    ensure!(
        !file.to_string_lossy().contains("-----BEGIN"),
        "{flag} takes the name of a file, and was given the PEM text itself"
    );
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {flag} {}", file.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
