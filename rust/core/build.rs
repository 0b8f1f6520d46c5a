//! Generates the prost types from the committed descriptors, so no `protoc` is needed.

use prost::Message;

const DESCRIPTORS: &str = "schema/descriptors.pb";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={DESCRIPTORS}");
    let descriptors = prost_types::FileDescriptorSet::decode(&*std::fs::read(DESCRIPTORS)?)?;
    // Sorted maps keep the output repeatable; `Bytes` fields borrow from the loaded file.
    prost_build::Config::new()
        .btree_map(["."])
        .bytes(["."])
        .include_file("schema.rs")
        .compile_fds(descriptors)?;
    Ok(())
}
