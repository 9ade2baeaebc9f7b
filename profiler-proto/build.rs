//! Generates the messages of `proto/`, with their JSON. It needs no `protoc`.

use std::error::Error;

use prost::Message;

const PACKAGES: [&str; 4] = ["otlp", "pprof", "push", "querier"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(PACKAGES.map(|name| format!("{name}.proto")), ["proto"])?;
    pbjson_build::Builder::new()
        .register_descriptors(&files.encode_to_vec())?
        .ignore_unknown_fields()
        .emit_fields()
        .build(&["."])?;
    Ok(prost_build::Config::new().compile_fds(files)?)
}
