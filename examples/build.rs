//! Generates the greeter's client and server, as any tonic project does.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=greeter/greeter.proto");
    let descriptors = protox::compile(["greeter.proto"], ["greeter"])?;
    Ok(tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?)
}
