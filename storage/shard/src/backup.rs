//! A table's keys in one view, as a backup takes them: index metadata, and chunks of rows,
//! tombstones and index files.
//!
//! Whether a chunk ends after a record depends on that record, so a change to some rows leaves the
//! other chunks as the last backup has them.

use std::sync::Arc;

use bytes::Bytes;
use concord_codec::key::KeyHead;
use concord_codec::version::SOURCE_VERSION_MAX;
use concord_codec::{KEY_BYTES_MAX, KeyRange, Table, cells};
use concord_fts::IndexFile;
use concord_proto::internal::record_chunk::Record;
use concord_proto::internal::{FileInfo, FileReference, RecordChunk, Refusal};
use concord_proto::v1::{BackupFile, BackupIndex, BackupPiece, BackupReference, ChunkSource};
use prost::Message;

use crate::apply::Tombstone;
use crate::levels::narrow;
use crate::store::Family;
use crate::{Fault, Prepared, ReadError, Shard, ShardView};

/// The version of [`RecordChunk`].
pub const RECORD_CHUNK_FORMAT: u32 = 1;
/// No chunk is larger: the longest row fits after [`CHUNK_BYTES_FULL`].
pub const CHUNK_BYTES_MAX: usize = 16 << 20;
const CHUNK_BYTES_MEAN: u64 = 1 << 20;
/// A chunk ends here if no key has ended it. It is also the size of a file's chunks.
const CHUNK_BYTES_FULL: usize = 4 << 20;
/// A tail has a few bytes before the key's values.
const TAIL_BYTES_MAX: usize = KEY_BYTES_MAX + 16;
/// Writes count on from a source's highest version. The room above this keeps the shard's versions growing.
const VERSION_MAX: u64 = SOURCE_VERSION_MAX + SOURCE_VERSION_MAX / 2;

/// What a backup stores as one object, before compression.
pub struct Chunk {
    pub content: Vec<u8>,
    pub records: u64,
    /// Where the next one starts.
    pub next: Option<Vec<u8>>,
}

/// Keeps a view and its files readable, whatever becomes of the shard.
pub struct PinnedPiece {
    view: Arc<ShardView>,
    head: KeyHead,
    range: KeyRange,
    files: Vec<Arc<IndexFile>>,
    tamperings: u64,
}

impl Shard {
    /// Pins the newest view for a table's keys from the tail `start` on. The delta's rows there are
    /// indexed into one more file, which no shard lists.
    pub fn pin_piece(&self, table_id: i64, start: &[u8]) -> Result<(PinnedPiece, BackupPiece), ReadError> {
        let (store, head) = (&self.engine.files, KeyHead::of(table_id));
        let (tamperings, (view, batches)) = (store.notice_tampering(), self.view_with_delta(0));
        let range = head.range(start, KeyHead::END_TAIL).intersection(&view.state.range());
        let tracked = || view.state.levels.of_table(table_id);
        // Compaction may remove these while the delta is indexed.
        let _hold = store.hold(view.state.levels.files().map(|file| file.id));
        let mut prepared = Prepared::default();
        let unflushed = prepared.write_delta(&view, &batches, tracked(), &range)?;

        let (mut infos, mut indexes) = (Vec::new(), Vec::new());
        for (index, unflushed) in tracked().zip(unflushed) {
            let references = unflushed.iter().chain(&index.references).filter_map(|listed| narrow(listed, &range));
            let (_, unbuilt) = index.divide(range.clone());
            let unbuilt = unbuilt.intersection(&range);
            indexes.push(BackupIndex {
                tracked: Some(index.meta().into()),
                parser_type: index.parser().versioned_name(),
                references: references.map(|reference| describe(&reference, &head, &mut infos)).collect(),
                unbuilt_from: (!unbuilt.is_empty()).then(|| head.tail(&unbuilt.start).to_vec()),
            });
        }
        let files = infos.iter().map(|info| store.get(info)).collect::<Result<_, _>>()?;
        let described = |info: &FileInfo| BackupFile {
            format: IndexFile::FORMAT,
            bytes: info.bytes,
            crc32: info.crc32,
            chunks: Vec::new(),
        };
        let piece = BackupPiece {
            start_key: head.tail(&range.start).to_vec(),
            end_key: head.tail(&range.end).to_vec(),
            indexes,
            files: infos.iter().map(described).collect(),
            ..BackupPiece::default()
        };
        Ok((PinnedPiece { view, head, range, files, tamperings }, piece))
    }
}

/// Adds the reference's file to `files`, unless it is there.
fn describe(reference: &FileReference, head: &KeyHead, files: &mut Vec<FileInfo>) -> BackupReference {
    let file = reference.file.unwrap_or_default();
    let place = files.iter().position(|known| *known == file).unwrap_or(files.len());
    if place == files.len() {
        files.push(file);
    }
    let FileReference { level, run, documents, deleted_keys, bytes, narrowed, .. } = *reference;
    let (start_key, end_key) = (head.tail(&reference.start_key).to_vec(), head.tail(&reference.end_key).to_vec());
    BackupReference { file: place as u32, start_key, end_key, level, run, documents, deleted_keys, bytes, narrowed }
}

impl PinnedPiece {
    pub fn view(&self) -> &ShardView {
        &self.view
    }

    /// The chunk at a position, which is empty for the first. `None` if there is none.
    pub fn chunk(&self, source: ChunkSource, file: u32, position: &[u8]) -> Result<Option<Chunk>, ReadError> {
        match source {
            ChunkSource::Rows => Ok(self.records(Family::Rows, position)?),
            ChunkSource::Tombstones => Ok(self.records(Family::Tombstones, position)?),
            ChunkSource::File => {
                self.view.engine().files.unless_tampered(self.tamperings, || Ok(self.stretch(file, position)))
            }
        }
    }

    fn stretch(&self, file: u32, position: &[u8]) -> Option<Chunk> {
        let offset = if position.is_empty() { 0 } else { u64::from_be_bytes(position.try_into().ok()?) };
        let rest = self.files.get(file as usize)?.bytes().get(offset as usize..).filter(|rest| !rest.is_empty())?;
        let (content, after) = rest.split_at(rest.len().min(CHUNK_BYTES_FULL));
        let next = (!after.is_empty()).then(|| (offset + content.len() as u64).to_be_bytes().to_vec());
        Some(Chunk { content: content.to_vec(), records: 0, next })
    }

    fn records(&self, family: Family, position: &[u8]) -> Result<Option<Chunk>, Fault> {
        let range = self.head.range(position, KeyHead::END_TAIL).intersection(&self.range);
        let (mut records, mut bytes, mut has_ended, mut next) = (Vec::new(), 0, false, None);
        self.view.for_each(family, &range, |key, stored| {
            let tail = self.head.tail(key);
            if has_ended {
                next = Some(tail.to_vec());
                return Ok::<_, Fault>(false);
            }
            let key = Bytes::copy_from_slice(tail);
            let record = if family == Family::Rows {
                let (version, row_cells) = cells::split_stored(stored)?;
                Record { key, version, cells: Bytes::copy_from_slice(row_cells), deleted_at: None }
            } else {
                let Tombstone { version, deleted_at } = Tombstone::decode(stored)?;
                Record { key, version, cells: Bytes::new(), deleted_at: Some(deleted_at) }
            };
            let record_bytes = record.encoded_len();
            bytes += record_bytes;
            has_ended = bytes >= CHUNK_BYTES_FULL || ends_chunk(tail, record_bytes);
            records.push(record);
            Ok(true)
        })?;
        let count = records.len() as u64;
        let content = RecordChunk { format: RECORD_CHUNK_FORMAT, records }.encode_to_vec();
        Ok((count > 0).then_some(Chunk { content, records: count, next }))
    }
}

/// True for a share of keys that grows with the record's size.
fn ends_chunk(tail: &[u8], record_bytes: usize) -> bool {
    // A CRC is linear, which shows in keys that count up. The product's high half mixes its bits.
    let hash = u64::from(crc32fast::hash(tail)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    hash % CHUNK_BYTES_MEAN < record_bytes as u64
}

/// Checks a chunk from a backup, and adds its records to `records` with their keys in `table`.
pub fn unpack_records(table: &Table, content: Bytes, records: &mut Vec<Record>) -> Result<(), Refusal> {
    let unfit = |problem: &str| Refusal::invalid(format!("a chunk of rows cannot be restored: {problem}"));
    let chunk = RecordChunk::decode(content).ok().filter(|chunk| chunk.format == RECORD_CHUNK_FORMAT);
    let head = KeyHead::of(table.table_id);
    for record in chunk.ok_or_else(|| unfit("it is damaged, or has a newer format"))?.records {
        let key = Bytes::from(head.key(&record.key));
        let is_row = record.deleted_at.is_none();
        if record.key.len() > TAIL_BYTES_MAX
            || !table.range().contains(&key)
            || (is_row && table.decode_key(&key).is_err())
        {
            return Err(unfit("a key is not one of the table's"));
        } else if records.last().is_some_and(|last| last.key >= key) {
            return Err(unfit("its keys do not ascend"));
        } else if record.version > VERSION_MAX {
            return Err(unfit("a version is out of range"));
        } else if cells::for_each(&record.cells, |_, _| {}).is_err() {
            return Err(unfit("a row is damaged"));
        }
        records.push(Record { key, ..record });
    }
    Ok(())
}
