#!/usr/bin/env bash
# Tries each way of getting Concord in a temporary folder: the archive, `cargo install`, and a dependency.
# The last two take the commit HEAD, and no uncommitted change. `./dev check-release` runs it.
# usage: check-release.sh ARCHIVE TARGET_FOLDER
set -euo pipefail

say() { printf 'check-release: %s\n' "$*" >&2; }

(($# == 2)) || { say "usage: check-release.sh ARCHIVE TARGET_FOLDER"; exit 2; }
archive=$(realpath "$1")
# Cargo keeps a git package's output apart from a path's, so only crates from the registry are reused.
CARGO_TARGET_DIR=$(realpath "$2")
export CARGO_TARGET_DIR
root=$(realpath "$(dirname "$0")/..")
commit=$(git -C "$root" rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

run_demo() {
    timeout 120 env -i "$1" demo >demo.txt
    grep -q 'Samovar' demo.txt || { cat demo.txt >&2; say "the demo did not find the row that it wrote"; exit 1; }
}

check_archive() {
    (cd "$(dirname "$archive")" && sha256sum --check --quiet "$archive.sha256")
    mkdir unpacked
    tar --extract --file "$archive" --directory unpacked --strip-components 1
    ln -s unpacked/bin/concord linked
    run_demo ./linked
    env -i ./linked node --config unpacked/etc/concord.toml --print-config >/dev/null
    say "the archive runs the demo"
}

check_install() {
    cargo install --locked --git "file://$root" --rev "$commit" --root installed concord
    run_demo installed/bin/concord
    say "cargo install runs the demo"
}

check_embedding() {
    mkdir -p embedder/src
    git -C "$root" show "$commit:examples/one_node.rs" >embedder/src/main.rs
    # The same versions, so that what is compiled already is used again.
    git -C "$root" show "$commit:Cargo.lock" >embedder/Cargo.lock
    cat >embedder/Cargo.toml <<MANIFEST
[package]
name = "embedder"
edition = "2024"

[dependencies]
anyhow = "1"
concord = { git = "file://$root", rev = "$commit" }
serde = { version = "1", features = ["derive"] }
tempfile = "3"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
MANIFEST
    cargo build --release --manifest-path embedder/Cargo.toml
    timeout 120 env -i "$CARGO_TARGET_DIR/release/embedder"
    say "a new crate embeds a node"
}

check_archive
check_install
check_embedding
