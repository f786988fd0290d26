//! Making new shards out of a stopped node's replicas, after its cluster has lost a majority.

use concord_codec::KeyRange;
use concord_codec::key::NATIVE_KEYSPACE;
use concord_proto::internal::{Position, ShardDescriptor, ShardProgress};
use rocksdb::WriteBatch;

use super::reshape::delta_within;
use crate::{Fault, ShardState, Store, range_of};

/// A shard that starts anew.
pub struct Refounding {
    pub descriptor: ShardDescriptor,
    pub position: Position,
    /// The replica, which covers its range, whose rows and indexes it keeps. Without one it is empty.
    pub source: Option<u64>,
    /// The versions that it gives out are above this.
    pub high_water_version: u64,
}

impl Store {
    /// Replaces every replica with `shards`, which are in key order, durably and in one step. The
    /// store must be opened again before it is used.
    pub fn refound(&self, shards: &[Refounding]) -> Result<(), Fault> {
        let mut batch = WriteBatch::default();
        self.engine.forget_shards(&mut batch)?;
        let mut dropped = KeyRange::of_keyspace(NATIVE_KEYSPACE);
        for Refounding { descriptor, position, source, high_water_version } in shards {
            let range = range_of(descriptor);
            let (state, mut progress, delta) = match *source {
                None => (ShardState::default(), ShardProgress::default(), Vec::new()),
                Some(id) => {
                    let source = self.find(id).ok_or(Fault::Removed(id))?;
                    self.engine.clear(&mut batch, &KeyRange::new(&dropped.start, &range.start));
                    dropped.start.clone_from(&range.end);
                    let view = source.view();
                    (view.state.narrowed(id, range.clone()), view.progress.clone(), delta_within(&source, &range))
                }
            };
            progress.position = Some(position.clone());
            progress.high_water_version = progress.high_water_version.max(*high_water_version);
            progress.unmeasured_bytes = progress.estimated_bytes;
            let state = ShardState { descriptor: descriptor.clone(), merge: None, ..state };
            self.put_whole(&mut batch, &state, &progress, &delta);
        }
        self.engine.clear(&mut batch, &dropped);
        self.engine.db.write(batch)?;
        self.sync()
    }
}
