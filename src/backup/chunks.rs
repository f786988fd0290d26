//! A chunk's name and stored form: the SHA-256 of its content, and one zstd frame.

use concord_proto::v1::BackupChunk;
use concord_shard::CHUNK_BYTES_MAX;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

const COMPRESSION_LEVEL: i32 = 3;
pub(super) const DIGEST_BYTES: usize = 32;

pub(super) fn digest(content: &[u8]) -> [u8; DIGEST_BYTES] {
    Sha256::digest(content).into()
}

pub(crate) fn describe(content: &[u8], records: u64) -> BackupChunk {
    BackupChunk { sha256: digest(content).to_vec(), bytes: content.len() as u64, records }
}

pub(crate) fn compress(content: &[u8]) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(content, COMPRESSION_LEVEL)?)
}

pub(crate) fn decompress(compressed: &[u8]) -> Result<Vec<u8>> {
    let unfit = |_| Error::invalid(format!("a chunk is not a zstd frame of at most {CHUNK_BYTES_MAX} bytes"));
    zstd::bulk::decompress(compressed, CHUNK_BYTES_MAX).map_err(unfit)
}

/// Whether these bytes are the stored form of `chunk`.
pub(super) fn is_sound(chunk: &BackupChunk, compressed: &[u8]) -> bool {
    decompress(compressed).is_ok_and(|content| describe(&content, chunk.records) == *chunk)
}
