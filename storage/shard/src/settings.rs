//! Sizes that shape a node's work. None of them changes an answer.

/// Sizes for a store. The defaults suit a server; tests shrink them to reach every path quickly.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The delta is flushed at this size. It is also the most text that one step of a build reads.
    pub flush_bytes: usize,
    /// Writes wait while the delta is this large.
    pub delta_bytes_max: usize,
    /// Up to this many of the newest rows are matched by brute force, and not indexed in memory.
    pub unindexed_rows_max: usize,
    /// Compaction cuts its output into files of about this size.
    pub file_bytes_max: u64,
    /// RocksDB's cache of uncompressed rows.
    pub row_cache_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            flush_bytes: 32 << 20,
            delta_bytes_max: 96 << 20,
            unindexed_rows_max: 16,
            file_bytes_max: 512 << 20,
            row_cache_bytes: 128 << 20,
        }
    }
}
