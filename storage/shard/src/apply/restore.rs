//! Applying a restore. Rows come first, unmarked, and then the index files that speak for them.
//!
//! Both steps can be repeated, in any order with those of other key ranges. Finishing the restore
//! raises the table's version, so a step that arrives after a user's write is refused.

use concord_codec::KeyRange;
use concord_proto::Newer;
use concord_proto::internal::{AttachFiles, Ingest, RecordChunk, Refusal};
use prost::Message;

use super::{Change, Stop, Tombstone};
use crate::Fault;
use crate::levels::check_term;
use crate::store::Family;
use crate::{RECORD_CHUNK_FORMAT, ShardState};

impl Change<'_> {
    pub(super) fn restore_records(&mut self, ingest: &Ingest) -> Result<(), Stop> {
        let (engine, range) = (self.before.engine(), self.before.state.table_range(ingest.table_id));
        let data = engine.row_files.read(self.shard.id, &ingest.row_file.unwrap_or_default())?;
        // The file has the checksum that the entry names, so every replica judges it alike.
        let is_sound = |chunk: &RecordChunk| {
            chunk.format == RECORD_CHUNK_FORMAT
                && chunk.records.is_sorted_by(|a, b| a.key < b.key)
                && chunk.records.iter().all(|record| range.contains(&record.key))
        };
        let (length, chunk) = (data.len(), RecordChunk::decode(data).ok());
        let format = chunk.as_ref().map_or(0, |chunk| chunk.format);
        Newer::check_format("a row file", format, RECORD_CHUNK_FORMAT).map_err(Fault::from)?;
        if let Some(chunk) = &chunk {
            Newer::check_whole("a row file", chunk, length).map_err(Fault::from)?;
        }
        let Some(RecordChunk { records, .. }) = chunk.filter(is_sound) else {
            return Err(Refusal::invalid("the restored rows are damaged, or lie outside the shard").into());
        };

        let rows = records.iter().filter(|record| record.deleted_at.is_none());
        self.add_rows(&[], rows.map(|row| (&row.key[..], row.version, &row.cells[..])))?;
        for record in &records {
            if let Some(deleted_at) = record.deleted_at {
                let tombstone = Tombstone { version: record.version, deleted_at };
                self.batch.put_cf(engine.family(Family::Tombstones), &record.key, tombstone.encode());
            }
            self.progress.high_water_version = self.progress.high_water_version.max(record.version);
        }
        self.shard.live.lock().delta.note_write();
        Ok(())
    }

    pub(super) fn attach_files(&mut self, attach: &AttachFiles, term: u64) -> Result<(), Refusal> {
        let before = &self.before.state;
        before.check_epoch(attach.epoch)?;
        check_term(attach.leader_term, term)?;
        let (table, range) = (
            before.check_table(attach.table_id, attach.schema_version)?,
            KeyRange::new(&attach.start_key, &attach.end_key),
        );
        if !table.is_restoring() || range.is_empty() || !before.table_range(attach.table_id).covers(&range) {
            return Err(Refusal::invalid("the shard is not restoring these keys"));
        }
        let mut state = ShardState::clone(before);
        state.levels.replace_range(attach.table_id, &range, &attach.indexes)?;
        self.state = Some(state);
        Ok(())
    }
}
