//! Applying an `Ingest`. Rows with new keys go into RocksDB as one SST file, and the fragments
//! speak for them. Any other key is merged by column and enters the delta, which hides the fragment.
//!
//! RocksDB cannot ingest a file atomically with a write batch, so a synced `PendingIngest` record
//! comes first, and a restart finishes the job.

use std::fs::{self, File};

use bytes::Bytes;
use concord_codec::{Table, cells, json};
use concord_hooks::failpoint;
use concord_proto::internal::row_file::Row;
use concord_proto::internal::{Ingest, PendingIngest, Refusal, RowFile};
use prost::Message;
use rocksdb::{SstFileWriter, WriteBatch};
use tempfile::TempDir;

use super::columns::{Incoming, Versions};
use super::{Change, Stop};
use crate::delta::{DeltaRow, newest_rows};
use crate::levels::{add_fragments, check_term};
use crate::store::{Engine, Family, Record};
use crate::tuning::SST_OPTIONS;
use crate::{Fault, ShardState, row_files};

/// Less than this share of the flush size is not worth a file of its own.
const SST_SHARE_MIN: usize = 16;
/// Bounds the memory of a merge with long rows. It is no setting, as every replica must refuse alike.
const MERGED_BYTES_MAX: usize = 64 << 20;

impl Stop {
    fn in_row(self, table: &Table, key: &[u8]) -> Self {
        match (self, table.decode_key(key)) {
            (Self::Refused(refusal), Ok(key)) => {
                Refusal::new(refusal.kind(), format!("key {}: {}", json::from_key(&key), refusal.message)).into()
            }
            (stop, _) => stop,
        }
    }
}

impl Change<'_> {
    pub(super) fn ingest(&mut self, ingest: &Ingest, term: u64) -> Result<(), Stop> {
        let (view, engine) = (self.before, self.before.engine());
        view.state.check_epoch(ingest.epoch)?;
        let table = view.state.check_table(ingest.table_id, ingest.schema_version)?;
        check_term(ingest.leader_term, term)?;
        if ingest.restored {
            return self.restore_records(ingest);
        }
        let mut state = ShardState::clone(&view.state);
        add_fragments(&mut state.levels, ingest)?;

        let data = engine.row_files.read(self.shard.id, &ingest.row_file.unwrap_or_default())?;
        let file = row_files::decode(data)?;
        let range = view.state.table_range(ingest.table_id);
        if !file.rows.iter().all(|row| range.contains(&row.key)) {
            return Err(Refusal::invalid("a key lies outside the table's range in this shard").into());
        }

        let keys = || file.rows.iter().map(|row| &row.key[..]);
        let (has_row, has_tombstone) =
            (view.has_keys(Family::Rows, keys())?, view.has_keys(Family::Tombstones, keys())?);
        let (_, batches) = self.shard.view_with_delta(0);
        let unflushed = newest_rows(&batches, ingest.table_id, &range);
        let (mut new, mut known, mut merged_bytes) = (Vec::new(), Vec::new(), 0);
        for ((row, has_row), has_tombstone) in file.rows.iter().zip(has_row).zip(has_tombstone) {
            if !has_row && !has_tombstone && unflushed.binary_search_by(|other| other.key.cmp(&row.key)).is_err() {
                new.push(row);
                continue;
            }
            let (merged, changed) = self.merge_row(&file, row).map_err(|stop| stop.in_row(table, &row.key))?;
            merged_bytes += merged.cells.as_ref().map_or(0, Bytes::len);
            if merged_bytes > MERGED_BYTES_MAX {
                return Err(Refusal::conflict("the rows to merge are too long; send fewer at a time").into());
            }
            known.push((merged, changed));
        }
        if new.is_empty() {
            // The fragments would hold only dead rows, and nothing has to hide them.
            known.retain(|(_, changed)| *changed);
            if known.is_empty() {
                return Ok(());
            }
        } else {
            self.state = Some(state);
            let notes = Versions::default().raised(file.version, Some(&file.col_ids)).notes();
            self.add_rows(&notes, new.iter().map(|row| (&row.key[..], file.version, &row.cells[..])))?;
        }
        self.shard.live.lock().delta.note_write();
        self.progress.high_water_version = self.progress.high_water_version.max(file.version);
        self.mark(ingest.table_id, known.into_iter().map(|(row, _)| row).collect());
        Ok(())
    }

    /// What a key that is not new holds after the import, and whether that is a change.
    fn merge_row(&mut self, file: &RowFile, row: &Row) -> Result<(DeltaRow, bool), Stop> {
        let (versions, old) =
            match self.before.with_row(&row.key, |version, old| (version, Bytes::copy_from_slice(old)))? {
                Some((version, old)) => (Versions::of_row(version, &old).map_err(Fault::from)?, Some(old)),
                None => (Versions::uniform(self.tombstone(&row.key)?.map_or(0, |tombstone| tombstone.version)), None),
            };
        let incoming = Incoming { version: file.version, col_ids: Some(&file.col_ids), cells: &row.cells };
        // A slice of the key would keep the whole file in memory.
        let key = Bytes::copy_from_slice(&row.key);
        let Some(merged) = versions.merge(old.as_deref().unwrap_or_default(), incoming)? else {
            return Ok((DeltaRow { key, cells: old }, false));
        };
        let mut stored = Vec::with_capacity(cells::HEADER_BYTES + merged.cells.len());
        cells::push_stored(&mut stored, merged.version, &merged.cells);
        self.batch.put_cf(self.before.engine().family(Family::Rows), &key, stored);
        self.count_written(key.len() + row.cells.len());
        Ok((DeltaRow { key, cells: Some(merged.cells) }, true))
    }

    /// Stores rows, each a key, version and cells, without reading or marking them. `notes` go before the cells.
    pub(super) fn add_rows<'r>(
        &mut self,
        notes: &[u8],
        rows: impl Iterator<Item = (&'r [u8], u64, &'r [u8])> + Clone,
    ) -> Result<(), Fault> {
        let engine = self.before.engine();
        let bytes: usize = rows.clone().map(|(key, _, row_cells)| key.len() + row_cells.len()).sum();
        self.count_written(bytes);

        let (mut sst, mut stored) = (None, Vec::new());
        if bytes >= (engine.settings.flush_bytes / SST_SHARE_MIN).max(1) {
            let folder = self.ingested.insert(TempDir::new_in(&engine.staging)?);
            let writer = sst.insert(SstFileWriter::create(&SST_OPTIONS));
            writer.open(folder.path().join("new").with_extension(Family::Rows.name()))?;
        }
        for (key, version, row_cells) in rows {
            stored.clear();
            cells::push_stored(&mut stored, version, notes);
            stored.extend_from_slice(row_cells);
            match &mut sst {
                Some(writer) => writer.put(key, &stored)?,
                None => self.batch.put_cf(engine.family(Family::Rows), key, &stored),
            }
        }
        Ok(sst.map_or(Ok(()), |mut writer| writer.finish())?)
    }
}

/// Moves in the rows in `folder` and writes `batch`. After a crash, both have happened or neither.
pub(super) fn write_with_rows(
    engine: &Engine,
    shard_id: u64,
    folder: TempDir,
    batch: &WriteBatch,
) -> Result<(), Fault> {
    for folder in [folder.path(), &engine.staging] {
        File::open(folder)?.sync_all()?;
    }
    let folder = folder.keep().file_name().unwrap_or_default().to_string_lossy().into_owned();
    let pending = PendingIngest { folder, batch: Bytes::copy_from_slice(batch.data()) };
    engine.db.put(Record::PendingIngest.key(shard_id), pending.encode_to_vec())?;
    engine.sync()?;
    failpoint("ingest-staged");
    finish_ingest(engine, shard_id)
}

/// Carries out a shard's pending ingest, if it has one. It can be repeated after a crash at any step.
pub(crate) fn finish_ingest(engine: &Engine, shard_id: u64) -> Result<(), Fault> {
    let Some(pending) = engine.record::<PendingIngest>(Record::PendingIngest, shard_id)? else { return Ok(()) };
    let folder = engine.staging.join(pending.folder);
    engine.move_in(&folder, Family::Rows)?;
    failpoint("ingest-moved-in");
    let mut batch = WriteBatch::from_data(&pending.batch);
    batch.delete(Record::PendingIngest.key(shard_id));
    engine.db.write(batch)?;
    engine.sync()?;
    Ok(fs::remove_dir_all(folder)?)
}
