//! Sizes that shape a node's work. None of them changes an answer.

/// All of a node's deltas together hold about as much as this many full ones.
const FULL_DELTAS_MAX: usize = 3;

/// Sizes for a store. The defaults suit a server; tests shrink them to reach every path quickly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The delta is flushed at this size. It is also the most text that one step of a build reads.
    pub flush_bytes: usize,
    /// Writes wait while a shard's delta is this large, or all deltas together three times as large.
    pub delta_bytes_max: usize,
    /// Up to this many of the newest rows are matched by brute force. With more, a search indexes them itself.
    pub unindexed_rows_max: usize,
    /// Compaction cuts its output into files of about this size.
    pub file_bytes_max: u64,
    /// The cache of uncompressed rows.
    pub row_cache_bytes: usize,
    /// New rows are sorted in a buffer of this size, while the one before it is written out.
    pub row_buffer_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            flush_bytes: 32 << 20,
            delta_bytes_max: 64 << 20,
            unindexed_rows_max: 2048,
            file_bytes_max: 512 << 20,
            row_cache_bytes: 128 << 20,
            row_buffer_bytes: 32 << 20,
        }
    }
}

impl Settings {
    /// The sizes in force while a node's shards have deltas of these many bytes. Once they fill half
    /// of the node's limit, those above the average are flushed early. At the limit, their writes wait too.
    #[doc(hidden)]
    pub fn given_deltas(&self, deltas: impl Iterator<Item = usize>) -> Self {
        let (total, count) = deltas
            .filter(|&bytes| bytes > 0)
            .fold((0usize, 0usize), |(total, count), bytes| (total + bytes, count + 1));
        let limit = self.delta_bytes_max.saturating_mul(FULL_DELTAS_MAX);
        let lowered = |bytes: usize, from_total: usize| match total.checked_div(count) {
            Some(average) if total >= from_total => bytes.min(average),
            _ => bytes,
        };
        Self {
            flush_bytes: lowered(self.flush_bytes, limit / 2),
            delta_bytes_max: lowered(self.delta_bytes_max, limit),
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_deltas_are_flushed_sooner_and_then_hold_up_writes() {
        let mebibytes = |deltas: &[usize]| {
            let settings = Settings::default().given_deltas(deltas.iter().map(|size| size << 20));
            (settings.flush_bytes >> 20, settings.delta_bytes_max >> 20)
        };
        assert_eq!(mebibytes(&[]), (32, 64));
        assert_eq!(mebibytes(&[70, 1, 1, 1]), (32, 64));
        assert_eq!(mebibytes(&[10; 15]), (10, 64));
        assert_eq!(mebibytes(&[[10; 30], [0; 30]].concat()), (10, 10));
    }
}
