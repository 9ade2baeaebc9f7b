//! Grafana's flame graph panel, bundled into a page, and a browser to show it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use anyhow::{Context, Result};

use super::{cached, folder};
use crate::cargo;
use crate::command::Run;
use crate::paths::{self, link};
use crate::setup::{Node, packages};

pub fn ensure_panel() -> Result<()> {
    packages::ensure(packages::BROWSER)?;
    let node = Node::ensure()?;
    let source = paths::checkout().join(cargo::END_TO_END).join("panel");
    let manifest = fs::read(source.join("package.json"))?;
    let mut digest = DefaultHasher::new();
    manifest.hash(&mut digest);
    let install = |folder: &Path| {
        fs::write(folder.join("package.json"), &manifest)?;
        node.command("npm")?
            .args(["install", "--legacy-peer-deps", "--ignore-scripts", "--no-audit", "--no-fund"])
            .arg("--loglevel=error")
            .current_dir(folder)
            .run()
    };
    let modules = cached(&format!("panel-{:x}", digest.finish()), install)?.join("node_modules");

    fs::create_dir_all(folder())?;
    link(&modules, &folder().join("node_modules"))?;
    link(node.path(), &folder().join("node"))?;
    let chromium = paths::program("chromium").context("it was just installed")?;
    link(&chromium, &folder().join("chromium"))?;
    node.command(modules.join(".bin/esbuild"))?
        .args(["page.js", "--bundle", "--log-level=error", "--loader:.ttf=empty"])
        .args(["--alias:@grafana/assistant=./no-assistant.js", "--define:global=globalThis"])
        .arg("--define:process.env.NODE_ENV=\"production\"")
        .arg(format!("--outfile={}", folder().join("panel.js").display()))
        .env("NODE_PATH", &modules)
        .current_dir(source)
        .run()
}
