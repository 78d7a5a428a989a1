//! Compiles the `.proto` files with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FOLDER: &str = "jinni/v1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut files = fs::read_dir(FOLDER)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        // Rare fields are boxed, since millions of tasks and outcomes pass through queues.
        .boxed(".jinni.v1.Task.large_body")
        .boxed(".jinni.v1.Task.handles")
        .boxed(".jinni.v1.Outcome.large_value")
        .boxed(".jinni.v1.Outcome.handles")
        .boxed(".jinni.v1.Outcome.failure")
        .boxed(".jinni.v1.Results.host")
        .boxed(".jinni.v1.Output.host")
        .boxed(".jinni.v1.OpenLane.policy")
        .boxed(".jinni.v1.AdmitLane.policy")
        .compile_fds(descriptors)?;
    Ok(())
}
