//! A backup's manifest: a magic number, the format, the SHA-256 of the rest, and a protobuf
//! `BackupManifest`. The format also covers the chunks of rows that it names.

use concord_codec::key::KeyHead;
use concord_fts::IndexFile;
use concord_proto::internal::BackupManifest;
use concord_proto::internal::backup_manifest::Table as SavedTable;
use concord_proto::v1::{BackupChunk, BackupPiece};
use concord_shard::CHUNK_BYTES_MAX;
use prost::Message;

use super::chunks::{DIGEST_BYTES, digest};
use super::{Backup, BackupState, BackupTable};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"CNCRDBAK";
const FORMAT: u32 = 1;

pub(super) fn encode(manifest: &BackupManifest) -> Vec<u8> {
    let body = manifest.encode_to_vec();
    [&MAGIC[..], &FORMAT.to_le_bytes(), &digest(&body), &body].concat()
}

/// The manifest of the backup `id`, if it is whole, and in formats that this build reads.
pub(super) fn decode(id: &str, stored: &[u8]) -> Result<BackupManifest> {
    let damaged = || Error::invalid(format!("the manifest of backup {id} is damaged"));
    let (format, rest) = stored.strip_prefix(MAGIC).and_then(|rest| rest.split_first_chunk()).ok_or_else(damaged)?;
    let format = u32::from_le_bytes(*format);
    if format > FORMAT {
        return Err(Error::conflict(format!(
            "backup {id} has format {format}, which only a newer version of Concord reads"
        )));
    }
    let (sum, body) = rest.split_first_chunk::<DIGEST_BYTES>().ok_or_else(damaged)?;
    let manifest = (format == FORMAT && *sum == digest(body)).then(|| BackupManifest::decode(body).ok()).flatten();
    let manifest = manifest.filter(|manifest| manifest.id == id && manifest.tables.iter().all(is_whole));
    let manifest = manifest.ok_or_else(damaged)?;

    let files = manifest.tables.iter().flat_map(|table| &table.pieces).flat_map(|piece| &piece.files);
    let newest = files.map(|file| file.format).max().unwrap_or(0);
    if newest > IndexFile::FORMAT {
        return Err(Error::conflict(format!(
            "backup {id} has index files of format {newest}, which only a newer version of Concord reads"
        )));
    }
    Ok(manifest)
}

/// Whether the pieces cover the table exactly once, and have all that they refer to.
fn is_whole(table: &SavedTable) -> bool {
    let mut covered = KeyHead::FIRST_TAIL;
    for piece in &table.pieces {
        if piece.start_key != covered || piece.end_key <= piece.start_key || !has_its_parts(piece) {
            return false;
        }
        covered = &piece.end_key;
    }
    table.schema.is_some() && covered == KeyHead::END_TAIL
}

fn has_its_parts(piece: &BackupPiece) -> bool {
    let fits = |chunk: &BackupChunk| {
        chunk.sha256.len() == DIGEST_BYTES && chunk.bytes <= CHUNK_BYTES_MAX as u64 && chunk.records <= chunk.bytes
    };
    let mut references = piece.indexes.iter().flat_map(|index| &index.references);
    chunks_of_piece(piece).all(fits)
        && piece.files.iter().all(|file| file.chunks.iter().map(|chunk| chunk.bytes).sum::<u64>() == file.bytes)
        && references.all(|reference| (reference.file as usize) < piece.files.len())
}

fn chunks_of_piece(piece: &BackupPiece) -> impl Iterator<Item = &BackupChunk> {
    piece.rows.iter().chain(&piece.tombstones).chain(piece.files.iter().flat_map(|file| &file.chunks))
}

/// A chunk comes once for each piece that has it.
pub(super) fn chunks_of(tables: &[SavedTable]) -> impl Iterator<Item = &BackupChunk> {
    tables.iter().flat_map(|table| &table.pieces).flat_map(chunks_of_piece)
}

pub(super) fn name_of(table: &SavedTable) -> &str {
    table.schema.as_ref().map_or("", |schema| &schema.name)
}

pub(super) fn summarise(manifest: &BackupManifest) -> Backup {
    let summarise = |table: &SavedTable| BackupTable {
        name: name_of(table).to_owned(),
        rows: table.pieces.iter().flat_map(|piece| &piece.rows).map(|chunk| chunk.records).sum(),
        bytes: chunks_of(std::slice::from_ref(table)).map(|chunk| chunk.bytes).sum(),
    };
    let tables = manifest.tables.iter().map(summarise).collect();
    Backup { id: manifest.id.clone(), state: BackupState::Finished, tables }
}

#[cfg(test)]
mod tests {
    use concord_proto::v1::TableSchema;

    use super::*;

    #[test]
    fn pieces_must_cover_their_table_exactly_once() {
        let is_read = |borders: &[(&str, &str)]| {
            let piece = |&(start, end): &(&str, &str)| BackupPiece {
                start_key: start.into(),
                end_key: end.into(),
                ..BackupPiece::default()
            };
            let table =
                SavedTable { schema: Some(TableSchema::default()), pieces: borders.iter().map(piece).collect() };
            decode("one", &encode(&BackupManifest { id: "one".to_owned(), tables: vec![table] })).is_ok()
        };
        assert!(is_read(&[("_", "_r5"), ("_r5", "`")]));
        assert!(!is_read(&[("_", "_r5"), ("_r6", "`")]) && !is_read(&[("_", "_r5"), ("_r4", "`")]));
        assert!(!is_read(&[("_", "_r5")]) && !is_read(&[]));
    }
}
