//! Certificates, made by OpenSSL.

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use super::output_of;

pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// It keeps `NAME.crt` and `NAME.key` in its folder, and its own under the name `ca`.
pub struct Authority(TempDir);

impl Authority {
    pub fn create() -> Self {
        let authority = Self(TempDir::new().unwrap());
        // The machine's own configuration would mark every certificate as an authority's.
        fs::write(authority.file("openssl.cnf"), "[req]\ndistinguished_name=name\n[name]\n")
            .unwrap();
        authority.request("ca", P256, "-addext basicConstraints=critical,CA:TRUE");
        authority
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Issues a certificate for 127.0.0.1.
    pub fn issue(&self, name: &str, signer: &str, key_type: &str) {
        let options =
            format!("-CA {signer}.crt -CAkey {signer}.key -addext subjectAltName=IP:127.0.0.1");
        self.request(name, key_type, &options);
    }

    pub fn request(&self, name: &str, key_type: &str, options: &str) {
        self.openssl(&format!(
            "req -x509 -config openssl.cnf -newkey {key_type} -noenc -days 7 -subj /CN={name} \
             -keyout {name}.key -out {name}.crt {options}"
        ));
    }

    pub fn openssl(&self, line: &str) {
        output_of(Command::new("openssl").current_dir(&self.0).args(line.split_whitespace()));
    }

    /// Writes the files one after another into a new one.
    pub fn join(&self, name: &str, parts: &[&str]) {
        let bytes: Vec<u8> = parts.iter().flat_map(|it| fs::read(self.file(it)).unwrap()).collect();
        fs::write(self.file(name), bytes).unwrap();
    }

    /// A server's command with these files.
    pub fn server(&self, certificate: &str, key: &str) -> Command {
        let mut command = super::command();
        command.arg("--tls-cert-file").arg(self.file(certificate));
        command.arg("--tls-key-file").arg(self.file(key));
        command
    }
}
