//! Puts, updates, deletes, their conditions and their versions.

use std::collections::HashMap;

use bytes::Bytes;
use concord_codec::{Corrupt, ROW_BYTES_MAX, RowError, cells, filter};
use concord_proto::internal::row_write::Condition;
use concord_proto::internal::{ExpireTombstones, Refusal, RowWrite, Write};
use concord_proto::v1::{WriteOutcome, WriteResult};
use prost::Message;
use rocksdb::WriteBatch;

use super::columns::{Incoming, Versions};
use super::{Change, Stop};
use crate::Fault;
use crate::delta::{DeltaBatch, DeltaRow, mark_key};
use crate::store::Family;

/// What a delete is taken to change, when deciding whether a shard should be measured again.
const DELETED_BYTES_GUESS: u64 = 1024;

/// What a key holds. A row outranks a tombstone, so a put need not remove one.
#[derive(Clone, Copy)]
enum Found {
    Row(u64),
    Tombstone(u64),
    Nothing,
}

enum Resolved {
    /// A late write that changes no value does not show, but its version is noted.
    Stored { version: u64, shows: bool },
    /// With the version that it found.
    Refused(u64),
}

/// What a delete leaves. A source's versions need not be times, so it has a time of its own.
#[derive(Clone, Copy)]
pub(crate) struct Tombstone {
    pub version: u64,
    pub deleted_at: u64,
}

impl Tombstone {
    pub fn decode(stored: &[u8]) -> Result<Self, Corrupt> {
        let ([version, deleted_at], []) = stored.as_chunks() else { return Err(Corrupt("tombstone")) };
        Ok(Self { version: u64::from_le_bytes(*version), deleted_at: u64::from_le_bytes(*deleted_at) })
    }

    pub(super) fn encode(self) -> Vec<u8> {
        [self.version, self.deleted_at].map(u64::to_le_bytes).concat()
    }
}

impl Change<'_> {
    pub(super) fn write_rows(&mut self, write: Write) -> Result<(), Stop> {
        let (state, engine) = (&self.before.state, self.before.engine());
        state.check_epoch(write.epoch)?;
        if state.check_table(write.table_id, write.schema_version)?.is_restoring() {
            return Err(Refusal::conflict("the table takes no writes until its restore is finished").into());
        }
        let range = state.table_range(write.table_id);
        if !write.rows.iter().all(|row| range.contains(&row.key)) {
            return Err(Refusal::invalid("a key lies outside the table's range in this shard").into());
        }

        // Plain puts read nothing. Other writes must see the earlier ones of their own batch.
        let reads = |row: &RowWrite| row.condition.is_some() || row.cells.is_none() || !row.updated_col_ids.is_empty();
        let mut earlier: Option<HashMap<Bytes, (Found, Option<Bytes>)>> =
            write.rows.iter().any(reads).then(HashMap::new);
        let bytes = write.rows.iter().map(|row| 2 * row.key.len() + row.cells.as_ref().map_or(0, Bytes::len) + 32);
        self.batch = WriteBatch::with_capacity_bytes(bytes.sum::<usize>() + 256);
        let (rows, tombstones) = (engine.family(Family::Rows), engine.family(Family::Tombstones));
        let (mut changed, mut stored) = (Vec::with_capacity(write.rows.len()), Vec::new());

        for mut row in write.rows {
            if let Some(predicate) = &write.only_if {
                let passes = self.before.with_row(&row.key, |_, cells| filter::passes(predicate, cells))?;
                if passes.transpose().map_err(Fault::from)? != Some(true) {
                    self.report(WriteOutcome::ConditionFailed, 0);
                    continue;
                }
            }
            let known = earlier.as_ref().and_then(|earlier| earlier.get(&row.key));
            let found = match known {
                Some((found, _)) => *found,
                None if reads(&row) => self.find(&row.key)?,
                None => Found::Nothing,
            };
            if !row.updated_col_ids.is_empty() && !matches!(found, Found::Row(_)) {
                let expects_row = matches!(row.condition, Some(Condition::IfVersion(1..)));
                self.report(if expects_row { WriteOutcome::ConditionFailed } else { WriteOutcome::Absent }, 0);
                continue;
            }
            let (version, shows) =
                match self.resolve(&mut row, found, known.and_then(|(_, cells)| cells.clone()), write.clock)? {
                    Resolved::Stored { version, shows } => (version, shows),
                    Resolved::Refused(current) => {
                        self.report(WriteOutcome::ConditionFailed, current);
                        continue;
                    }
                };
            let (outcome, now) = if let Some(row_cells) = &row.cells {
                stored.clear();
                cells::push_stored(&mut stored, version, row_cells);
                self.batch.put_cf(rows, &row.key, &stored);
                (if shows { WriteOutcome::Written } else { WriteOutcome::ConditionFailed }, Found::Row(version))
            } else {
                self.batch.delete_cf(rows, &row.key);
                self.batch.put_cf(tombstones, &row.key, Tombstone { version, deleted_at: write.clock }.encode());
                let outcome = if let Found::Row(_) = found { WriteOutcome::Deleted } else { WriteOutcome::Absent };
                (outcome, Found::Tombstone(version))
            };
            self.report(outcome, version);
            match &row.cells {
                Some(cells) => self.count_written(row.key.len() + cells.len()),
                None => self.progress.unmeasured_bytes += DELETED_BYTES_GUESS,
            }
            if let Some(earlier) = &mut earlier {
                earlier.insert(row.key.clone(), (now, row.cells.clone()));
            }
            if outcome != WriteOutcome::Absent {
                changed.push(DeltaRow { key: row.key, cells: row.cells });
            }
        }
        self.mark(write.table_id, changed);
        Ok(())
    }

    /// Checks a write's condition, and leaves in it the cells to store. `written` are those that
    /// this batch has given the row.
    fn resolve(
        &mut self,
        row: &mut RowWrite,
        found: Found,
        written: Option<Bytes>,
        clock: u64,
    ) -> Result<Resolved, Stop> {
        let next = self.next_version(row.condition, found, clock);
        let whole_row = next.map_or_else(Resolved::Refused, |version| Resolved::Stored { version, shows: true });
        let updated_col_ids = Some(&row.updated_col_ids[..]).filter(|col_ids| !col_ids.is_empty());
        let (current, version) = match (found, next, row.condition) {
            (Found::Row(current), Ok(version), _) if updated_col_ids.is_some() => (current, version),
            // It may still be newer than some columns of an imported row.
            (Found::Row(current), Err(_), Some(Condition::SourceVersion(source))) => (current, source),
            _ => return Ok(whole_row),
        };
        let old = match written {
            Some(old) => old,
            None => self.before.with_row(&row.key, |_, old| Bytes::copy_from_slice(old))?.unwrap_or_default(),
        };
        let versions = Versions::of_row(current, &old).map_err(Fault::from)?;
        let new = row.cells.as_deref().unwrap_or_default();
        let is_copied_update = updated_col_ids.is_some() && matches!(row.condition, Some(Condition::SourceVersion(_)));
        if is_copied_update || !versions.is_uniform() {
            let Some(merged) = versions.merge(&old, Incoming { version, col_ids: updated_col_ids, cells: new })? else {
                return Ok(Resolved::Refused(current));
            };
            row.cells = Some(merged.cells);
            return Ok(Resolved::Stored { version: merged.version, shows: next.is_ok() || merged.changes_values });
        }
        if next.is_ok() {
            let updated = cells::updated(&old, new, &row.updated_col_ids).map_err(Fault::from)?;
            if updated.len() > ROW_BYTES_MAX {
                return Err(Refusal::invalid(RowError::RowTooLarge(updated.len())).into());
            }
            row.cells = Some(updated.into());
        }
        Ok(whole_row)
    }

    pub(super) fn count_written(&mut self, bytes: usize) {
        self.progress.estimated_bytes += bytes as u64;
        self.progress.unmeasured_bytes += bytes as u64;
    }

    /// The version that a write gets or, if its condition fails, the version that it found.
    fn next_version(&mut self, condition: Option<Condition>, found: Found, clock: u64) -> Result<u64, u64> {
        let (row_version, any_version) = match found {
            Found::Row(version) => (version, version),
            Found::Tombstone(version) => (0, version),
            Found::Nothing => (0, 0),
        };
        let version = match condition {
            Some(Condition::IfVersion(expected)) if expected != row_version => return Err(row_version),
            Some(Condition::SourceVersion(source)) if source <= any_version => return Err(any_version),
            Some(Condition::SourceVersion(source)) => source,
            _ => clock.max(self.progress.high_water_version.saturating_add(1)),
        };
        self.progress.high_water_version = self.progress.high_water_version.max(version);
        Ok(version)
    }

    fn report(&mut self, outcome: WriteOutcome, version: u64) {
        self.outcome.results.push(WriteResult { outcome: outcome.into(), version });
    }

    fn find(&self, key: &[u8]) -> Result<Found, Fault> {
        Ok(match self.before.with_row(key, |version, _| version)? {
            Some(version) => Found::Row(version),
            None => self.tombstone(key)?.map_or(Found::Nothing, |tombstone| Found::Tombstone(tombstone.version)),
        })
    }

    pub(super) fn tombstone(&self, key: &[u8]) -> Result<Option<Tombstone>, Fault> {
        let engine = self.before.engine();
        Ok(engine
            .db
            .get_pinned_cf(engine.family(Family::Tombstones), key)?
            .as_deref()
            .map(Tombstone::decode)
            .transpose()?)
    }

    /// Puts changed rows into the delta.
    pub(super) fn mark(&mut self, table_id: i64, rows: Vec<DeltaRow>) {
        // A table with no index needs no marks, as an index's build reads the rows. But while the
        // delta has anything, it may have an older version of these rows, which must not be the last.
        let state = &self.before.state;
        let wanted =
            state.levels.of_table(table_id).next().is_some() || self.progress.sequence > state.flushed_sequence;
        if wanted && !rows.is_empty() {
            self.progress.sequence += 1;
            let batch = DeltaBatch::new(self.progress.sequence, table_id, rows);
            let marks = self.before.engine().family(Family::Marks);
            self.batch.put_cf(marks, mark_key(self.shard.id, batch.sequence), batch.mark().encode_to_vec());
            self.delta = Some(batch);
        }
    }

    pub(super) fn expire_tombstones(&mut self, expiry: &ExpireTombstones) -> Result<(), Stop> {
        self.before.state.check_epoch(self.before.state.descriptor.epoch)?;
        let range = self.before.state.range();
        for key in expiry.keys.iter().filter(|key| range.contains(key)) {
            if self.tombstone(key)?.is_some_and(|tombstone| tombstone.deleted_at < expiry.deleted_before) {
                self.batch.delete_cf(self.before.engine().family(Family::Tombstones), key);
            }
        }
        Ok(())
    }
}
