//! The delta's segments in memory. A search indexes only what was written since the last. Segments
//! are merged beside the searches, so that there are few, and each row is indexed only a few times.

use std::ops::RangeInclusive;
use std::sync::Arc;

use concord_codec::KeyRange;
use concord_fts::{FileWriter, IndexFile, Part};

use crate::delta::{DeltaBatch, DeltaRow, newest_rows};
use crate::{Fault, TrackedIndex};

/// A segment is merged with the newer ones once they are this many times its size together.
const MERGE_RATIO: usize = 3;
/// With this many segments, merging has fallen behind, and a search does it.
const PARTS_MAX: usize = 32;
/// Brute force is no quicker than indexing for more text than this.
const UNINDEXED_BYTES_MAX: usize = 32 << 10;

pub(super) struct MemoryPart {
    /// The marks that it covers.
    first_sequence: u64,
    last_sequence: u64,
    rows: usize,
    pub part: Arc<Part>,
}

impl MemoryPart {
    /// `None` if the batches have no row in `range`.
    pub fn new(tracked: &TrackedIndex, batches: &[Arc<DeltaBatch>], range: &KeyRange) -> Result<Option<Self>, Fault> {
        let rows = newest_rows(batches, tracked.meta().key().table_id, range);
        let rows: Vec<_> = rows.into_iter().map(DeltaRow::source).collect();
        let mut writer = FileWriter::new(Vec::new());
        let (Some(_), Some(first), Some(last)) =
            (writer.add_rows(tracked.meta(), tracked.parser(), &rows)?, batches.first(), batches.last())
        else {
            return Ok(None);
        };
        let segment = IndexFile::from_bytes(writer.finish(0)?.0)?.segment(tracked.meta())?;
        let part = Arc::new(Part::new(Arc::new(segment), range.clone()));
        Ok(Some(Self { first_sequence: first.sequence, last_sequence: last.sequence, rows: rows.len(), part }))
    }
}

#[derive(Default)]
pub(super) struct MemoryParts {
    /// Oldest first.
    parts: Vec<MemoryPart>,
}

impl MemoryParts {
    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.parts.iter().map(|memory| &memory.part)
    }

    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut Arc<Part>> {
        self.parts.iter_mut().map(|memory| &mut memory.part)
    }

    /// Drops the segments that a flush has made redundant. If it ended inside one, the rest of
    /// that one must be indexed again, and so must all that came after.
    pub fn forget_flushed(&mut self, flushed_sequence: u64) {
        self.parts.retain(|memory| memory.last_sequence > flushed_sequence);
        if self.parts.first().is_some_and(|oldest| oldest.first_sequence <= flushed_sequence) {
            self.parts.clear();
        }
    }

    /// Indexes the batches that no segment covers, unless they are few: then it returns their rows.
    pub fn catch_up(
        &mut self,
        tracked: &TrackedIndex,
        batches: &[Arc<DeltaBatch>],
        built: &KeyRange,
        unindexed_rows_max: usize,
    ) -> Result<Vec<DeltaRow>, Fault> {
        if self.parts().any(|part| part.range() != built) {
            self.parts.clear();
        }
        let table_id = tracked.meta().key().table_id;
        let pending = newest_rows(self.uncovered(batches), table_id, built);
        let text_bytes: usize = pending.iter().flat_map(|row| &row.cells).map(|cells| cells.len()).sum();
        if pending.len() <= unindexed_rows_max && text_bytes <= UNINDEXED_BYTES_MAX {
            return Ok(pending.into_iter().cloned().collect());
        }

        if self.parts.len() >= PARTS_MAX {
            self.parts.truncate(self.first_to_merge().unwrap_or(0));
        }
        self.parts.extend(MemoryPart::new(tracked, self.uncovered(batches), built)?);
        Ok(Vec::new())
    }

    fn uncovered<'b>(&self, batches: &'b [Arc<DeltaBatch>]) -> &'b [Arc<DeltaBatch>] {
        let covered = self.parts.last().map_or(0, |newest| newest.last_sequence);
        &batches[batches.partition_point(|batch| batch.sequence <= covered)..]
    }

    fn first_to_merge(&self) -> Option<usize> {
        let mut newer: usize = self.parts.iter().map(|memory| memory.rows).sum();
        self.parts.iter().position(|memory| {
            newer -= memory.rows;
            newer >= MERGE_RATIO * memory.rows
        })
    }

    /// The marks of the segments that should become one, and their key range.
    pub fn due_merge(&self) -> Option<(RangeInclusive<u64>, KeyRange)> {
        let (first, last) = (&self.parts[self.first_to_merge()?], self.parts.last()?);
        Some((first.first_sequence..=last.last_sequence, first.part.range().clone()))
    }

    /// Puts a segment in place of those that cover the same marks and keys, if they are still here.
    pub fn replace(&mut self, merged: MemoryPart) {
        let first = self.parts.iter().position(|memory| memory.first_sequence == merged.first_sequence);
        let last = self.parts.iter().position(|memory| memory.last_sequence == merged.last_sequence);
        if let Some((first, last)) =
            first.zip(last).filter(|&(first, _)| self.parts[first].part.range() == merged.part.range())
        {
            self.parts.splice(first..=last, [merged]);
        }
    }
}
