//! Installs Kubernetes' programs, which Debian lacks, from conda-forge.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::command::{Run, announce};
use crate::guest::debian;
use crate::paths;
use crate::setup::conda;
use crate::setup::packages;

/// Packages that are installed together, in a folder of the cache.
pub struct Tools {
    /// The folder's name. It changes with the versions.
    name: &'static str,
    packages: &'static [&'static str],
    /// Paths in the folder.
    programs: &'static [&'static str],
}

pub const CONTROL_PLANE: Tools = Tools {
    name: "control-plane-1.34",
    packages: &["etcd=3", "kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm=4"],
    programs: &[
        "bin/etcd",
        "bin/kube-apiserver",
        "bin/kube-controller-manager",
        "bin/kube-scheduler",
        "bin/kubectl",
        "bin/helm",
    ],
};

pub const NODE: Tools = Tools {
    name: "node-1.34",
    packages: &["kubernetes-node=1.34", "cni-plugins=1", "coredns=1"],
    programs: &[
        "bin/kubelet",
        "bin/kube-proxy",
        "bin/coredns",
        "lib/cni/bridge",
        "lib/cni/host-local",
        "lib/cni/loopback",
    ],
};

impl Tools {
    /// Installs the programs if they are missing, and links them where the tests look.
    pub fn ensure(&self) -> Result<()> {
        packages::ensure(&[packages::OPENSSL])?;
        self.install()?.iter().try_for_each(|program| link(program))
    }

    /// Gives the programs' paths.
    pub fn install(&self) -> Result<Vec<PathBuf>> {
        let prefix = paths::cache()?.join("kubernetes").join(self.name);
        let programs: Vec<_> = self.programs.iter().map(|path| prefix.join(path)).collect();
        if programs.iter().all(|program| program.exists()) {
            return Ok(programs);
        }
        let packages = self.packages.join(", ");
        ensure!(
            paths::program("micromamba").is_some(),
            "Kubernetes' programs are missing. Put micromamba on PATH to get conda-forge's \
             {packages}, or put {} in {}",
            self.programs.join(", "),
            prefix.display()
        );
        announce!("Installing conda-forge's {packages} in {}", prefix.display());
        // They are Go programs, which need no other package.
        conda::create(&prefix)?.arg("--no-deps").args(self.packages).run()?;
        Ok(programs)
    }
}

/// Debian 12 has it in the package of the Prometheus server, and installing that would start one.
pub fn ensure_promtool() -> Result<()> {
    if let Some(installed) = paths::program("promtool") {
        return link(&installed);
    }
    let unpack = |archive: &debian::Archive| archive.unpack(&["prometheus"]);
    link(&debian::fetch("prometheus", "bookworm", Arch::host()?, unpack)?.join("usr/bin/promtool"))
}

fn link(program: &Path) -> Result<()> {
    let folder = super::folder().join("bin");
    fs::create_dir_all(&folder)?;
    paths::link(program, &folder.join(program.file_name().context("a program has a name")?))
}
