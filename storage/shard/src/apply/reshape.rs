//! Split and merge. Each changes key ranges and `FtsLevels` in one write batch, and copies no row
//! or file: the shards of a node share one database and one folder.
//!
//! A merge locks the target, freezes the source, and commits once every replica of the source has
//! the freeze on disk. Only the target's log decides between commit and abort, and after an abort
//! the target stays locked until the source has thawed, so no source stays frozen.

use concord_codec::KeyRange;
use concord_hooks::failpoint;
use concord_proto::internal::{CommitMerge, Merge, Refusal, ShardDescriptor, ShardProgress, Split};
use prost::Message;
use rocksdb::WriteBatch;

use super::Change;
use crate::delta::{DeltaBatch, mark_key};
use crate::shard::Writing;
use crate::store::{EVERY_REPLICA, Family, Record};
use crate::{Fault, Shard, ShardState, Store};

/// A change of key ranges that every replica has accepted.
#[allow(clippy::large_enum_variant)]
pub(super) enum Reshaping {
    Split { parent: ShardState, child: ShardState, child_progress: ShardProgress },
    Merge { merged: ShardState, source_id: u64, attempt: u64 },
}

impl ShardState {
    pub(super) fn narrowed(&self, id: u64, range: KeyRange) -> Self {
        let mut state = Self { levels: self.levels.narrowed(&self.descriptor.keyspace, &range), ..self.clone() };
        state.schemas.tables.retain(|_, table| table.range().overlaps(&range));
        let (epoch, start_key, end_key) = (self.descriptor.epoch + 1, range.start.into(), range.end.into());
        state.descriptor = ShardDescriptor { id, epoch, start_key, end_key, ..state.descriptor };
        state
    }

    /// This shard with its right neighbour's keys. A stale refusal means that it may work later.
    pub fn merged_with(&self, source: &Self) -> Result<Self, Refusal> {
        if (&self.descriptor.end_key, &self.descriptor.keyspace)
            != (&source.descriptor.start_key, &source.descriptor.keyspace)
        {
            return Err(Refusal::invalid("only a shard and its right neighbour in one keyspace can be merged"));
        }
        self.levels.check_same_layouts(&source.levels)?;
        let tables = self.schemas.tables.values().chain(source.schemas.tables.values());
        for table in
            tables.filter(|table| table.range().overlaps(&self.range()) && table.range().overlaps(&source.range()))
        {
            let version = |state: &Self| state.table(table.table_id).map(|table| table.version);
            if version(self) != version(source) || !self.levels.agree_on_table(&source.levels, table.table_id) {
                return Err(Refusal::stale(format!(
                    "a schema change or index build of table `{}` is under way",
                    table.name
                )));
            }
        }
        if self.schemas.feature_level != source.schemas.feature_level {
            return Err(Refusal::stale("an upgrade is under way"));
        }

        let mut merged = Self { merge: None, ..self.clone() };
        merged.descriptor.epoch = self.descriptor.epoch.max(source.descriptor.epoch) + 1;
        merged.descriptor.end_key.clone_from(&source.descriptor.end_key);
        merged.schemas.version = self.schemas.version.max(source.schemas.version);
        merged.schemas.tables.extend(source.schemas.tables.clone());
        merged.levels.absorb(&source.levels);
        Ok(merged)
    }
}

impl Change<'_> {
    /// Refuses unless the shard has this epoch and membership, and is part of no merge.
    fn check_free(&self, epoch: u64, membership_index: u64) -> Result<(), Refusal> {
        self.before.state.check_epoch(epoch)?;
        if self.before.state.merge.is_some() {
            return Err(Refusal::stale(format!("shard {} is being merged", self.shard.id)));
        }
        self.check_membership(membership_index)
    }

    fn check_membership(&self, index: u64) -> Result<(), Refusal> {
        let same = self.before.membership_index() == index;
        if same { Ok(()) } else { Err(Refusal::stale(format!("the replicas of shard {} have changed", self.shard.id))) }
    }

    fn edit(&mut self) -> &mut ShardState {
        self.state.get_or_insert_with(|| ShardState::clone(&self.before.state))
    }

    pub(super) fn split(&mut self, split: Split) -> Result<(), Refusal> {
        self.check_free(split.epoch, split.membership_index)?;
        let (state, range) = (&self.before.state, self.before.state.range());
        if !range.contains(&split.key) || split.key == range.start {
            return Err(Refusal::invalid("the key to split at is not inside the shard"));
        }
        // Both halves are measured again before the estimate is acted on.
        self.progress.estimated_bytes /= 2;
        self.progress.unmeasured_bytes = self.progress.estimated_bytes;
        self.reshaping = Some(Reshaping::Split {
            parent: state.narrowed(self.shard.id, KeyRange::new(&range.start, &split.key)),
            child: state.narrowed(split.child_id, KeyRange::new(&split.key, &range.end)),
            child_progress: ShardProgress { position: split.child_position, ..self.progress },
        });
        self.outcome.created_id = split.child_id;
        Ok(())
    }

    pub(super) fn begin_merge(&mut self, merge: Merge) -> Result<(), Refusal> {
        self.check_free(merge.target.as_ref().map_or(0, |target| target.epoch), merge.target_membership_index)?;
        self.edit().merge = Some(merge);
        Ok(())
    }

    pub(super) fn freeze(&mut self, merge: Merge) -> Result<(), Refusal> {
        if self.before.state.frozen_by().is_some_and(|frozen| frozen.attempt == merge.attempt) {
            return Ok(());
        }
        self.check_free(merge.source.as_ref().map_or(0, |source| source.epoch), merge.source_membership_index)?;
        let state = self.edit();
        state.descriptor.epoch += 1;
        state.merge = Some(merge);
        Ok(())
    }

    /// Also raises the epoch of a source that is not frozen yet, so that a late freeze is refused.
    pub(super) fn thaw(&mut self, merge: &Merge) -> Result<(), Refusal> {
        let state = &self.before.state;
        if state.frozen_by().is_some_and(|frozen| frozen.attempt == merge.attempt) {
            self.edit().merge = None;
        } else if merge.source.as_ref() != Some(&state.descriptor) {
            return Ok(());
        }
        self.edit().descriptor.epoch += 1;
        Ok(())
    }

    fn attempt(&self, attempt: u64) -> Result<&Merge, Refusal> {
        let merge = self.before.state.merging().filter(|merge| merge.attempt == attempt);
        merge.ok_or_else(|| Refusal::stale("the attempt to merge is over"))
    }

    pub(super) fn abort_merge(&mut self, merge: &Merge) -> Result<(), Refusal> {
        let aborted = Merge { aborted: true, ..self.attempt(merge.attempt)?.clone() };
        self.edit().merge = Some(aborted);
        Ok(())
    }

    pub(super) fn finish_merge(&mut self, merge: &Merge) -> Result<(), Refusal> {
        if !self.attempt(merge.attempt)?.aborted {
            return Err(Refusal::invalid("only an aborted merge can be finished"));
        }
        self.edit().merge = None;
        Ok(())
    }

    pub(super) fn commit_merge(&mut self, commit: CommitMerge) -> Result<(), Refusal> {
        let merge = self.attempt(commit.attempt)?;
        let source = ShardState::decode(commit.source_meta.unwrap_or_default())?;
        if merge.aborted || source.frozen_by() != Some(merge) {
            return Err(Refusal::stale("the merge was aborted, or its source is not frozen"));
        }
        self.check_membership(merge.target_membership_index)?;
        let merged = self.before.state.merged_with(&source)?;

        let (own, other) = (&mut self.progress, commit.source_progress.unwrap_or_default());
        own.sequence = own.sequence.max(other.sequence);
        own.high_water_version = own.high_water_version.max(other.high_water_version);
        own.estimated_bytes += other.estimated_bytes;
        own.unmeasured_bytes += other.unmeasured_bytes;
        self.reshaping = Some(Reshaping::Merge { merged, source_id: source.descriptor.id, attempt: commit.attempt });
        Ok(())
    }
}

impl Store {
    /// Carries out a split or merge. The caller holds the shard's `writing` lock.
    pub(super) fn reshape(
        &self,
        shard: &Shard,
        mut progress: ShardProgress,
        reshaping: Reshaping,
    ) -> Result<(), Fault> {
        let mut batch = WriteBatch::default();
        match reshaping {
            Reshaping::Split { parent, child, child_progress } => {
                let (parent_delta, child_delta) =
                    (delta_within(shard, &parent.range()), delta_within(shard, &child.range()));
                let child_delta = if concord_hooks::planted("split-loses-delta") { Vec::new() } else { child_delta };
                let child_shard = self.shard(child.descriptor.id)?;
                let _child_writing = child_shard.writing.lock();
                self.put_whole(&mut batch, &parent, &progress, &parent_delta);
                self.put_whole(&mut batch, &child, &child_progress, &child_delta);
                failpoint("split-before-write");
                self.engine.db.write(batch)?;
                failpoint("split-written");

                let _shards = self.shards.write();
                child_shard.reshape(child, child_progress, child_delta);
                shard.reshape(parent, progress, parent_delta);
            }
            Reshaping::Merge { merged, source_id, attempt } => {
                let frozen = |source: &std::sync::Arc<Shard>| {
                    source.view().state.frozen_by().is_some_and(|merge| merge.attempt == attempt)
                };
                let source = self.find(source_id).filter(frozen).ok_or(Fault::NoMergeSource(source_id))?;
                let mut source_writing = source.writing.lock();
                let mut delta = delta_within(shard, &merged.range());
                for mut taken_over in delta_within(&source, &merged.range()) {
                    progress.sequence += 1;
                    taken_over.sequence = progress.sequence;
                    delta.push(taken_over);
                }
                self.put_whole(&mut batch, &merged, &progress, &delta);
                self.engine.bury(&mut batch, source_id, EVERY_REPLICA);
                failpoint("merge-before-write");
                self.engine.db.write(batch)?;
                failpoint("merge-written");

                *source_writing = Writing::Retired;
                let mut shards = self.shards.write();
                shard.reshape(merged, progress, delta);
                shards.remove(&source_id);
            }
        }
        Ok(())
    }

    pub(super) fn put_whole(
        &self,
        batch: &mut WriteBatch,
        state: &ShardState,
        progress: &ShardProgress,
        delta: &[DeltaBatch],
    ) {
        let id = state.descriptor.id;
        batch.put(Record::Meta.key(id), state.encode().encode_to_vec());
        batch.put(Record::Progress.key(id), progress.encode_to_vec());
        self.engine.clear_marks(batch, id);
        for written in delta {
            batch.put_cf(
                self.engine.family(Family::Marks),
                mark_key(id, written.sequence),
                written.mark().encode_to_vec(),
            );
        }
    }
}

pub(super) fn delta_within(shard: &Shard, range: &KeyRange) -> Vec<DeltaBatch> {
    let narrow = |batch: &DeltaBatch| {
        let rows: Vec<_> = batch.rows.iter().filter(|row| range.contains(&row.key)).cloned().collect();
        (!rows.is_empty()).then(|| DeltaBatch::new(batch.sequence, batch.table_id, rows))
    };
    shard.view_with_delta(0).1.iter().filter_map(|batch| narrow(batch)).collect()
}
