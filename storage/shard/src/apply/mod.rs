//! Applying log entries. An entry's effects and its position go into one RocksDB write batch.
//! Apply reads only replicated state, and waits for no file, peer or other shard.

mod columns;
mod ingest;
mod refound;
mod reshape;
mod restore;
mod rows;

pub(crate) use self::ingest::finish_ingest;
pub use self::refound::Refounding;
pub(crate) use self::rows::Tombstone;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use concord_codec::KeyRange;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{FtsUpdate, Outcome, Position, Refusal, SetSchemas, ShardProgress};
use prost::Message;
use rocksdb::WriteBatch;
use tempfile::TempDir;

use self::reshape::Reshaping;
use crate::delta::{DeltaBatch, mark_key};
use crate::levels::{apply_update, files_of};
use crate::shard::Writing;
use crate::state::Schemas;
use crate::store::{Family, Record};
use crate::{Fault, Shard, ShardState, ShardView, Store};

/// Why a command has no effect.
enum Stop {
    Refused(Refusal),
    Failed(Fault),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

/// What one command changes. It is gathered first, so that a refusal can throw it away.
struct Change<'v> {
    shard: &'v Shard,
    before: &'v ShardView,
    batch: WriteBatch,
    /// Has an SST file of rows that goes in with the batch.
    ingested: Option<TempDir>,
    progress: ShardProgress,
    state: Option<ShardState>,
    delta: Option<DeltaBatch>,
    cleared: Vec<KeyRange>,
    reshaping: Option<Reshaping>,
    outcome: Outcome,
}

impl Store {
    /// Applies a shard's entry at `position`. One without a command only moves the position.
    pub fn apply(&self, shard: &Shard, position: Position, command: Option<Bytes>) -> Result<Outcome, Fault> {
        let command = command.map(crate::newer::decode_command).transpose()?;
        let term = position.applied.map_or(0, |applied| applied.term);
        let decided = command.as_ref().map(files_of).unwrap_or_default();
        let checkpoint = if let Some(Command::Checkpoint(checkpoint)) = command { Some(checkpoint) } else { None };

        let writing = shard.writing.lock();
        if *writing == Writing::Retired {
            return Ok(Refusal::stale(format!("shard {} is no longer on this node", shard.id)).into());
        }
        let before = shard.view();
        let mut change = Change::new(shard, &before);
        match command.map_or(Ok(()), |command| change.run(command, term)) {
            Ok(()) => {}
            Err(Stop::Refused(refusal)) => change = Change { outcome: refusal.into(), ..Change::new(shard, &before) },
            Err(Stop::Failed(fault)) => return Err(fault),
        }

        let Change { mut batch, ingested, mut progress, state, delta, cleared, reshaping, outcome, .. } = change;
        progress.position = Some(position);
        if let Some(reshaping) = reshaping {
            return self.reshape(shard, progress, reshaping).map(|()| outcome);
        }
        batch.put(Record::Progress.key(shard.id), progress.encode_to_vec());
        if let Some(state) = &state {
            batch.put(Record::Meta.key(shard.id), state.encode().encode_to_vec());
        }
        match ingested {
            Some(folder) => ingest::write_with_rows(&self.engine, shard.id, folder, &batch)?,
            None => self.engine.db.write(batch)?,
        }
        shard.publish(&before, state.map_or_else(|| before.state.clone(), Arc::new), progress, delta);
        checkpoint.into_iter().for_each(|checkpoint| shard.keep_checkpoint(checkpoint));
        if !cleared.is_empty() {
            self.engine.cleared.lock().extend(cleared);
        }
        if !decided.is_empty() {
            self.engine.files.decide(decided.into_iter());
        }
        Ok(outcome)
    }
}

impl<'v> Change<'v> {
    fn new(shard: &'v Shard, before: &'v ShardView) -> Self {
        Self {
            shard,
            before,
            batch: WriteBatch::default(),
            ingested: None,
            progress: ShardProgress { position: None, ..before.progress },
            state: None,
            delta: None,
            cleared: Vec::new(),
            reshaping: None,
            outcome: Outcome::default(),
        }
    }

    fn run(&mut self, command: Command, term: u64) -> Result<(), Stop> {
        match command {
            Command::Write(write) => self.write_rows(write),
            Command::Ingest(ingest) => self.ingest(&ingest, term),
            Command::AttachFiles(attach) => Ok(self.attach_files(&attach, term)?),
            Command::ExpireTombstones(expiry) => self.expire_tombstones(&expiry),
            Command::SetSchemas(schemas) => self.set_schemas(schemas),
            Command::FtsUpdate(update) => self.update_levels(&update, term),
            Command::SetSize(size) => {
                self.before.state.check_epoch(size.epoch)?;
                (self.progress.estimated_bytes, self.progress.unmeasured_bytes) = (size.bytes, 0);
                Ok(())
            }
            Command::Checkpoint(_) => Ok(()),
            Command::Split(split) => Ok(self.split(split)?),
            Command::BeginMerge(merge) => Ok(self.begin_merge(merge)?),
            Command::CommitMerge(commit) => Ok(self.commit_merge(commit)?),
            Command::AbortMerge(merge) => Ok(self.abort_merge(&merge)?),
            Command::FinishMerge(merge) => Ok(self.finish_merge(&merge)?),
            Command::Freeze(merge) => Ok(self.freeze(merge)?),
            Command::Thaw(merge) => Ok(self.thaw(&merge)?),
        }
    }

    fn set_schemas(&mut self, command: SetSchemas) -> Result<(), Stop> {
        let (before, set) = (&self.before.state, command.schemas.unwrap_or_default());
        before.check_epoch(command.epoch)?;
        // An equal version is taken: after a merge, some tables may be from an earlier one.
        if set.version < before.schemas.version {
            return Ok(());
        }
        let mut state = ShardState { schemas: Schemas::new(set, &before.range()), ..ShardState::clone(before) };
        state.levels.untrack_outdated(state.schemas.definitions()).map_err(Refusal::invalid)?;
        for &table_id in before.schemas.tables.keys().filter(|id| !state.schemas.tables.contains_key(id)) {
            let rows = before.table_range(table_id);
            self.before.engine().clear(&mut self.batch, &rows);
            self.cleared.push(rows);
            self.progress.unmeasured_bytes = self.progress.estimated_bytes;
        }
        self.state = Some(state);
        Ok(())
    }

    fn update_levels(&mut self, update: &FtsUpdate, term: u64) -> Result<(), Stop> {
        let before = &self.before.state;
        let legacy_tables = update.add_tracked_indexes.iter().map(|id| id.table_id);
        let mut first_keys = HashMap::new();
        for table_id in update.add_tracked_index_metas.iter().map(|meta| meta.table_id).chain(legacy_tables) {
            self.before.scan(&before.table_range(table_id), |key, _, _| {
                first_keys.insert(table_id, Bytes::copy_from_slice(key));
                Ok::<_, Fault>(false)
            })?;
        }
        let state = apply_update(before, update, term, |table_id| first_keys.get(&table_id).cloned())?;
        if state.flushed_sequence > self.progress.sequence || state.flushed_sequence < before.flushed_sequence {
            return Err(Refusal::invalid("the flush names marks that the shard does not have").into());
        }
        if state.flushed_sequence > before.flushed_sequence {
            let [from, to] =
                [before.flushed_sequence, state.flushed_sequence].map(|last| mark_key(self.shard.id, last + 1));
            self.batch.delete_range_cf(self.before.engine().family(Family::Marks), from, to);
        }
        self.state = Some(state);
        Ok(())
    }
}
