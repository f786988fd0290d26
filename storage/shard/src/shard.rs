//! One replica's state in memory, and the hand-over of each new view from apply to readers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use concord_fts::IndexKey;
use concord_proto::internal::{ShardMeta, ShardProgress};
use concord_proto::v1::{IndexState, LevelStatus, ShardIndexStatus};
use parking_lot::Mutex;

use crate::delta::{Delta, DeltaBatch, DeltaLoad, newest_rows};
use crate::index::IndexCache;
use crate::store::{Engine, Record};
use crate::{Fault, ShardState, ShardView};

/// The newest view, with the delta that belongs to it.
pub(crate) struct Live {
    pub view: Arc<ShardView>,
    pub delta: Delta,
}

/// A checkpoint that nobody has asked for by then is let go.
const CHECKPOINT_AGE_MAX: Duration = Duration::from_secs(60);

#[derive(PartialEq, Eq)]
pub(crate) enum Writing {
    Open,
    /// The replica was removed or merged away. Its keys may be another's by now.
    Retired,
}

/// One replica of a shard.
pub struct Shard {
    pub(crate) id: u64,
    pub(crate) engine: Arc<Engine>,
    /// Held from a change in RocksDB until its view is published.
    pub(crate) writing: Mutex<Writing>,
    pub(crate) live: Mutex<Live>,
    pub(crate) indexes: Mutex<HashMap<IndexKey, Arc<Mutex<IndexCache>>>>,
    /// Held while segments of the delta are merged.
    pub(crate) merging: Mutex<()>,
    checkpoints: Mutex<HashMap<u64, (Arc<ShardView>, Instant)>>,
}

impl Shard {
    pub(crate) fn open(engine: Arc<Engine>, id: u64) -> Result<Self, Fault> {
        let live = Mutex::new(read_live(&engine, id, 0)?);
        Ok(Self {
            id,
            engine,
            writing: Mutex::new(Writing::Open),
            live,
            indexes: Mutex::default(),
            merging: Mutex::default(),
            checkpoints: Mutex::default(),
        })
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Everything that this replica has applied.
    pub fn view(&self) -> Arc<ShardView> {
        self.live.lock().view.clone()
    }

    pub fn delta_load(&self) -> DeltaLoad {
        self.live.lock().delta.load()
    }

    /// The newest view, and its delta's batches after `sequence`.
    pub(crate) fn view_with_delta(&self, sequence: u64) -> (Arc<ShardView>, Vec<Arc<DeltaBatch>>) {
        let live = self.live.lock();
        (live.view.clone(), live.delta.after(sequence))
    }

    /// Shows readers what was just written to RocksDB.
    pub(crate) fn publish(
        &self,
        before: &ShardView,
        state: Arc<ShardState>,
        progress: ShardProgress,
        batch: Option<DeltaBatch>,
    ) {
        let view = Arc::new(ShardView::take(&self.engine, state.clone(), progress, before.lineage));
        let mut live = self.live.lock();
        let outdated = (std::mem::replace(&mut live.view, view), live.delta.take_flushed(state.flushed_sequence));
        batch.into_iter().for_each(|batch| live.delta.push(batch));
        drop(live);
        drop(outdated);
        if !Arc::ptr_eq(&state, &before.state) {
            self.release_outdated_indexes(&state);
        }
    }

    /// Starts anew from what RocksDB has.
    pub(crate) fn reload(&self) -> Result<(), Fault> {
        self.restart(read_live(&self.engine, self.id, self.view().lineage + 1)?);
        Ok(())
    }

    /// Shows readers a state with another key range, which was just written to RocksDB.
    pub(crate) fn reshape(&self, state: ShardState, progress: ShardProgress, delta: Vec<DeltaBatch>) {
        let view = ShardView::take(&self.engine, Arc::new(state), progress, self.view().lineage + 1);
        self.restart(Live { view: Arc::new(view), delta: Delta::new(delta) });
    }

    fn restart(&self, live: Live) {
        let outdated = std::mem::replace(&mut *self.live.lock(), live);
        drop(outdated);
        self.indexes.lock().clear();
    }

    /// Moves the view to a new RocksDB snapshot, as an old one keeps other shards' garbage alive.
    pub(crate) fn renew_view(&self) {
        let (writing, view) = (self.writing.lock(), self.view());
        if *writing == Writing::Open {
            self.publish(&view, view.state.clone(), view.progress.clone(), None);
        }
        self.release_outdated_indexes(&view.state);
        self.checkpoints.lock().retain(|_, (_, taken)| taken.elapsed() < CHECKPOINT_AGE_MAX);
    }

    pub(crate) fn keep_checkpoint(&self, checkpoint: u64) {
        self.checkpoints.lock().insert(checkpoint, (self.view(), Instant::now()));
    }

    pub(crate) fn take_checkpoint(&self, checkpoint: u64) -> Option<Arc<ShardView>> {
        self.checkpoints.lock().remove(&checkpoint).map(|(view, _)| view)
    }

    /// What this replica has of one index.
    pub fn index_status(&self, key: IndexKey) -> ShardIndexStatus {
        let (view, batches) = self.view_with_delta(0);
        let table = view.state.table_range(key.table_id);
        let mut status = ShardIndexStatus {
            shard_id: self.id,
            state: IndexState::Building.into(),
            unindexed_rows: newest_rows(&batches, key.table_id, &table).len() as u64,
            ..ShardIndexStatus::default()
        };
        let Some(index) = view.state.levels.get(key) else { return status };
        status.tracked = Some(index.meta().into());
        if index.is_built() {
            status.set_state(IndexState::Ready);
            status.progress = 1.0;
        } else {
            let (built, unbuilt) = index.divide(table);
            let [built, unbuilt] = [built, unbuilt].map(|range| view.approximate_bytes(&range) as f64);
            status.progress = (built / (built + unbuilt + 1.0)).min(0.99);
        }
        for level in 0..=1 {
            let references = || index.references.iter().filter(|reference| reference.level == level);
            status.levels.push(LevelStatus {
                level,
                files: references().count() as u64,
                bytes: references().map(|reference| reference.bytes).sum(),
                documents: references().map(|reference| reference.documents).sum(),
            });
        }
        status
    }
}

fn read_live(engine: &Arc<Engine>, id: u64, lineage: u64) -> Result<Live, Fault> {
    let meta: ShardMeta = engine.record(Record::Meta, id)?.unwrap_or_default();
    crate::newer::check_meta(&meta)?;
    let state = Arc::new(ShardState::decode(meta).map_err(Fault::Metadata)?);
    let view = ShardView::take(engine, state, engine.record(Record::Progress, id)?.unwrap_or_default(), lineage);
    Ok(Live { delta: Delta::read(&view, id)?, view: Arc::new(view) })
}
