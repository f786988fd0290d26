//! What all of a node's shards hold in memory and on disk, for its metrics.

use std::collections::HashMap;
use std::time::Duration;

use crate::Store;
use crate::store::Family;

/// Sums over a node's replicas.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// A row counts each time that it was written.
    pub delta_rows: u64,
    pub delta_bytes: u64,
    /// Of the oldest row in any delta.
    pub delta_age: Duration,
    /// A file counts once, however many shards and indexes list it.
    pub index_files: u64,
    pub index_file_bytes: u64,
    /// Listed, and yet to be fetched or verified.
    pub index_files_missing: u64,
    pub table_file_bytes: u64,
    pub memtable_bytes: u64,
    pub row_cache_bytes: u64,
}

impl Store {
    /// Reads only memory.
    pub fn usage(&self) -> Usage {
        let property = |family: Family, name: &str| {
            self.engine.db.property_int_value_cf(self.engine.family(family), name).ok().flatten().unwrap_or(0)
        };
        // The families share one cache.
        let row_cache_bytes = property(Family::Rows, "rocksdb.block-cache-usage");
        let mut usage = Usage { row_cache_bytes, ..Usage::default() };
        for family in Family::ALL {
            usage.table_file_bytes += property(family, "rocksdb.live-sst-files-size");
            usage.memtable_bytes += property(family, "rocksdb.size-all-mem-tables");
        }

        let mut files: HashMap<u64, u64> = HashMap::new();
        for shard in self.shards() {
            let (delta, view) = (shard.delta_load(), shard.view());
            usage.delta_rows += delta.rows as u64;
            usage.delta_bytes += delta.bytes as u64;
            usage.delta_age = usage.delta_age.max(delta.age);
            files.extend(view.state().levels().files().map(|file| (file.id, file.bytes)));
        }
        Usage {
            index_files: files.len() as u64,
            index_file_bytes: files.values().sum(),
            index_files_missing: files.keys().filter(|&&id| !self.files().is_open(id)).count() as u64,
            ..usage
        }
    }
}
