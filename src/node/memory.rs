//! Divides a node's one memory budget among everything that can grow large.
//!
//! Each share is a ceiling. No workload fills all of them at once, so they add up to more than the budget.

use crate::StorageSettings;

pub(super) const MEMORY_BYTES_DEFAULT: u64 = 1 << 30;
/// With less, the largest write batch would leave no room for another.
pub(super) const MEMORY_BYTES_MIN: u64 = 256 << 20;
/// Larger buffers make for longer pauses and restarts, so the rest of a larger budget caches rows.
const BUFFERED_BYTES_MAX: u64 = 2 << 30;
/// A compaction's tables grow with its output, whose size does not grow with a budget above the default.
const LONG_JOB_BYTES: usize = 256 << 20;

/// What each part of a node may use.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MemoryShares {
    /// An import's chunks and a build's steps follow the flush size.
    pub storage: StorageSettings,
    pub log_buffer_bytes: usize,
    /// Writes beyond this many bytes at a time are told to retry later.
    pub write_bytes_in_flight_max: usize,
    pub flushes_at_once: usize,
    /// Compactions and steps of builds.
    pub long_jobs_at_once: usize,
}

impl MemoryShares {
    pub fn new(memory_bytes: u64, cores: usize) -> Self {
        let buffered = memory_bytes.min(BUFFERED_BYTES_MAX) as usize;
        let spare = usize::try_from(memory_bytes.saturating_sub(BUFFERED_BYTES_MAX)).unwrap_or(usize::MAX);
        let storage = StorageSettings {
            flush_bytes: buffered / 32,
            delta_bytes_max: buffered / 16,
            file_bytes_max: memory_bytes.min(MEMORY_BYTES_DEFAULT) / 2,
            row_cache_bytes: (buffered / 8).saturating_add(spare),
            row_buffer_bytes: buffered / 32,
            ..StorageSettings::default()
        };
        Self {
            storage,
            log_buffer_bytes: buffered / 64,
            write_bytes_in_flight_max: buffered / 4,
            flushes_at_once: (cores / 2).clamp(2, 4),
            long_jobs_at_once: (cores / 4).min(buffered / LONG_JOB_BYTES).clamp(1, 4),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In MiB: flush, delta, file, row cache, row buffer, log buffer and writes. Then flushes and long jobs.
    fn shares(memory_bytes: u64, cores: usize) -> ([usize; 7], [usize; 2]) {
        let shares = MemoryShares::new(memory_bytes, cores);
        let StorageSettings { flush_bytes, delta_bytes_max, file_bytes_max, row_cache_bytes, row_buffer_bytes, .. } =
            shares.storage;
        let sizes = [
            flush_bytes,
            delta_bytes_max,
            file_bytes_max as usize,
            row_cache_bytes,
            row_buffer_bytes,
            shares.log_buffer_bytes,
            shares.write_bytes_in_flight_max,
        ];
        (sizes.map(|bytes| bytes >> 20), [shares.flushes_at_once, shares.long_jobs_at_once])
    }

    #[test]
    fn the_shares_are_those_of_the_manual() {
        assert_eq!(shares(MEMORY_BYTES_MIN, 64), ([8, 16, 128, 32, 8, 4, 64], [4, 1]));
        assert_eq!(shares(MEMORY_BYTES_DEFAULT, 2), ([32, 64, 512, 128, 32, 16, 256], [2, 1]));
        assert_eq!(shares(4 << 30, 64), ([64, 128, 512, 2304, 64, 32, 512], [4, 4]));
        assert_eq!(shares(u64::MAX, 0).1, [2, 1]);
    }

    #[test]
    fn the_default_budget_gives_the_defaults_of_the_lower_layers() {
        let shares = MemoryShares::new(MEMORY_BYTES_DEFAULT, 2);
        assert_eq!(shares.storage, StorageSettings::default());
        assert_eq!(shares.log_buffer_bytes, concord_raft::HostSettings::default().log_buffer_bytes);
    }
}
