//! Generates the messages and services. protox parses the files, so the build needs no `protoc`.

const FILES: [&str; 11] = [
    "concord/v1/schema.proto",
    "concord/v1/rows.proto",
    "concord/v1/search.proto",
    "concord/v1/admin.proto",
    "concord/v1/imports.proto",
    "concord/internal/raft.proto",
    "concord/internal/shard.proto",
    "concord/internal/file.proto",
    "concord/internal/search.proto",
    "concord/internal/catalog.proto",
    "concord/internal/peer.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=concord");
    tonic_prost_build::configure()
        .bytes(".concord.internal")
        .btree_map(".concord.internal")
        .compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
