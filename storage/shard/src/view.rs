//! A shard at one point of its log: its rows and its metadata, which later writes leave alone.

use std::sync::Arc;

use concord_codec::{KeyRange, cells};
use concord_proto::Newer;
use concord_proto::internal::{Position, ShardProgress, SnapshotHeader};
use rocksdb::{DB, ReadOptions, SnapshotWithThreadMode};

use crate::snapshot::SNAPSHOT_FORMAT;
use crate::store::{Engine, Family};
use crate::{Fault, ShardState};

type Snapshot<'e> = SnapshotWithThreadMode<'e, DB>;

self_cell::self_cell!(
    struct OwnedSnapshot {
        owner: Arc<Engine>,
        #[covariant]
        dependent: Snapshot,
    }
);

/// A consistent, unchanging picture of one shard.
pub struct ShardView {
    snapshot: OwnedSnapshot,
    pub(crate) state: Arc<ShardState>,
    pub(crate) progress: ShardProgress,
    /// Changes when the state was replaced, and did not grow out of the view before.
    pub(crate) lineage: u64,
}

impl ShardView {
    /// No write to the shard may run at the same time.
    pub(crate) fn take(engine: &Arc<Engine>, state: Arc<ShardState>, progress: ShardProgress, lineage: u64) -> Self {
        Self { snapshot: OwnedSnapshot::new(engine.clone(), |engine| engine.db.snapshot()), state, progress, lineage }
    }

    pub fn state(&self) -> &ShardState {
        &self.state
    }

    /// `None` for a replica that still waits for its first snapshot.
    pub fn position(&self) -> Option<&Position> {
        self.progress.position.as_ref()
    }

    /// The index of the last log entry in this view.
    pub fn applied_index(&self) -> u64 {
        self.position().and_then(|position| position.applied).map_or(0, |applied| applied.index)
    }

    /// The log index of the membership in this view.
    pub fn membership_index(&self) -> u64 {
        self.position().and_then(|position| position.membership_log_id).map_or(0, |id| id.index)
    }

    /// An estimate of the size of the rows, and how far off it may be.
    pub fn estimated_bytes(&self) -> (u64, u64) {
        (self.progress.estimated_bytes, self.progress.unmeasured_bytes)
    }

    /// All of the shard's metadata, as a snapshot carries it.
    pub fn header(&self) -> SnapshotHeader {
        SnapshotHeader {
            format: SNAPSHOT_FORMAT,
            meta: Some(self.state.encode()),
            progress: Some(self.progress.clone()),
        }
    }

    /// The sequence number of the newest delta mark, and that of the newest flushed one.
    pub fn sequences(&self) -> (u64, u64) {
        (self.progress.sequence, self.state.flushed_sequence)
    }

    /// Calls `read` with a row's version and cells, if there is such a row.
    pub fn with_row<T>(&self, key: &[u8], read: impl FnOnce(u64, &[u8]) -> T) -> Result<Option<T>, Fault> {
        let Some(stored) = self.snapshot.borrow_dependent().get_pinned_cf(self.engine().family(Family::Rows), key)?
        else {
            return Ok(None);
        };
        let (version, cells) = self.split_row(&stored)?;
        Ok(Some(read(version, cells)))
    }

    /// Calls `visit(key, version, cells)` for each row in `range`, until it returns `false`.
    pub fn scan<E: From<Fault>>(
        &self,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], u64, &[u8]) -> Result<bool, E>,
    ) -> Result<(), E> {
        self.for_each(Family::Rows, range, |key, stored| {
            let (version, cells) = self.split_row(stored)?;
            visit(key, version, cells)
        })
    }

    /// About how many bytes the rows in `range` take on disk. Recent writes may not count yet.
    pub fn approximate_bytes(&self, range: &KeyRange) -> u64 {
        let ranges = [rocksdb::Range::new(&range.start, &range.end)];
        self.engine().db.get_approximate_sizes_cf(self.engine().family(Family::Rows), &ranges).iter().sum()
    }

    /// A stored row's version and cells.
    fn split_row<'s>(&self, stored: &'s [u8]) -> Result<(u64, &'s [u8]), Fault> {
        if let Some(format) = stored.first().filter(|&&format| format > cells::ROW_FORMAT) {
            let newer = self.engine().newer.get_or_init(|| Newer::new(format!("a row of format {format}")));
            return Err(newer.clone().into());
        }
        Ok(cells::split_stored(stored)?)
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.snapshot.borrow_owner()
    }

    pub(crate) fn stored_row(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let stored = self.snapshot.borrow_dependent().get_cf(self.engine().family(Family::Rows), key)?;
        stored.as_deref().map(|stored| self.split_row(stored)).transpose()?;
        Ok(stored)
    }

    /// Says of each key whether the family has it. The keys ascend, so a run of absent ones costs one seek.
    pub(crate) fn has_keys<'k>(
        &self,
        family: Family,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<Vec<bool>, Fault> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(self.state.descriptor.end_key.to_vec());
        options.fill_cache(false);
        let mut records = self.snapshot.borrow_dependent().raw_iterator_cf_opt(self.engine().family(family), options);
        let mut found = Vec::new();
        for key in keys {
            if records.key().is_some_and(|current| current < key) {
                records.next();
            }
            if found.is_empty() || records.key().is_some_and(|current| current < key) {
                records.seek(key);
            }
            found.push(records.key() == Some(key));
        }
        Ok(records.status().map(|()| found)?)
    }

    pub(crate) fn for_each<E: From<Fault>>(
        &self,
        family: Family,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool, E>,
    ) -> Result<(), E> {
        if range.is_empty() {
            return Ok(());
        }
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(range.end.clone());
        // A long scan would push the rows that searches return out of the cache.
        options.fill_cache(false);
        let mut records = self.snapshot.borrow_dependent().raw_iterator_cf_opt(self.engine().family(family), options);
        records.seek(&range.start);
        while let Some((key, value)) = records.item()
            && visit(key, value)?
        {
            records.next();
        }
        Ok(records.status().map_err(Fault::from)?)
    }
}
