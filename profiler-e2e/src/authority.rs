//! A certificate authority, for a cluster or a server.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Command;

use crate::Outcome;
use crate::kubernetes::{API_ADDRESS_IN_GUEST, API_SERVICE_ADDRESS};

/// It keeps `NAME.crt` and `NAME.key` in its folder, and its own under the name `ca`.
pub struct Authority {
    /// Where its files are.
    pub folder: PathBuf,
}

impl Authority {
    /// Makes the folder, and the authority in it.
    pub fn create(folder: PathBuf) -> Self {
        DirBuilder::new().mode(0o700).create(&folder).expect("a new folder");
        // The machine's own configuration would mark every certificate as an authority's.
        fs::write(folder.join("openssl.cnf"), "[req]\ndistinguished_name=name\n[name]\n")
            .expect("a new file");
        let authority = Self { folder };
        authority.request("ca", "/CN=test authority", "-addext basicConstraints=critical,CA:TRUE");
        authority
    }

    /// Issues a certificate that is good for a client, and for a server on loopback or at the cluster's addresses.
    pub fn issue(&self, name: &str, subject: &str) {
        let addresses = format!(
            "DNS:localhost,IP:127.0.0.1,IP:{API_SERVICE_ADDRESS},IP:{API_ADDRESS_IN_GUEST}"
        );
        let options = format!("-CA ca.crt -CAkey ca.key -addext subjectAltName={addresses}");
        self.request(name, subject, &options);
    }

    fn request(&self, name: &str, subject: &str, options: &str) {
        let line = format!(
            "req -x509 -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
             -days 7 -keyout {name}.key -out {name}.crt {options}"
        );
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&self.folder).args(line.split_whitespace()).args(["-subj", subject]);
        Outcome::of(&mut openssl).assert_success();
    }
}
