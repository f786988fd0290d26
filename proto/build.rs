//! Generates the messages, services and descriptors. protox parses the files, so the build needs no `protoc`.

use std::path::PathBuf;

use prost::Message;

/// Sorted, so that every build makes the same code.
fn files_in(folder: &str) -> std::io::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    Ok(files)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=concord");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let (public, internal) = (files_in("concord/v1")?, files_in("concord/internal")?);
    let all = protox::compile(public.iter().chain(&internal), ["."])?;
    std::fs::write(out.join("public.pb"), protox::compile(&public, ["."])?.encode_to_vec())?;
    std::fs::write(out.join("all.pb"), all.encode_to_vec())?;
    tonic_prost_build::configure()
        .bytes(".concord.internal")
        .btree_map(".concord.internal")
        .skip_debug([".concord.v1.CreatedToken"])
        .compile_fds(all)?;
    Ok(())
}
