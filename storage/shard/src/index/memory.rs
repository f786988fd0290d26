//! The delta's segments in memory. They are merged like the digits of a counter, so there are few
//! of them, and each row is indexed only a few times before it is flushed.

use std::sync::Arc;

use concord_codec::KeyRange;
use concord_fts::{FileWriter, IndexFile, Part};

use crate::delta::{DeltaBatch, DeltaRow, newest_rows};
use crate::{Fault, TrackedIndex};

/// This many segments of one size class become one of the next.
const FAN_IN: usize = 4;
/// Brute force is no quicker than indexing for more text than this.
const UNINDEXED_BYTES_MAX: usize = 32 << 10;

struct MemoryPart {
    /// The marks that it covers.
    first_sequence: u64,
    last_sequence: u64,
    rows: usize,
    part: Arc<Part>,
}

#[derive(Default)]
pub(super) struct MemoryParts {
    /// Oldest first.
    parts: Vec<MemoryPart>,
}

fn size_class(rows: usize) -> u32 {
    rows.max(1).ilog(FAN_IN)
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

        self.absorb_smaller(pending.len());
        let batches = self.uncovered(batches);
        let rows: Vec<_> = newest_rows(batches, table_id, built).into_iter().map(DeltaRow::source).collect();
        let mut writer = FileWriter::new(Vec::new());
        if let (Some(_), Some(first), Some(last)) =
            (writer.add_rows(tracked.meta(), tracked.parser(), &rows)?, batches.first(), batches.last())
        {
            let segment = IndexFile::from_bytes(writer.finish(0)?.0)?.segment(tracked.meta())?;
            let part = Arc::new(Part::new(Arc::new(segment), built.clone()));
            self.parts.push(MemoryPart {
                first_sequence: first.sequence,
                last_sequence: last.sequence,
                rows: rows.len(),
                part,
            });
        }
        Ok(Vec::new())
    }

    fn uncovered<'b>(&self, batches: &'b [Arc<DeltaBatch>]) -> &'b [Arc<DeltaBatch>] {
        let covered = self.parts.last().map_or(0, |newest| newest.last_sequence);
        &batches[batches.partition_point(|batch| batch.sequence <= covered)..]
    }

    /// Drops the newest segments that should become one with a new one of `rows` rows.
    fn absorb_smaller(&mut self, mut rows: usize) {
        loop {
            let class = size_class(rows);
            let newest = || self.parts.iter().rev();
            let smaller = newest().take_while(|memory| size_class(memory.rows) < class).count();
            let alike = newest().take_while(|memory| size_class(memory.rows) == class).count();
            let absorbed = if alike + 1 >= FAN_IN { alike } else { smaller };
            if absorbed == 0 {
                return;
            }
            rows += self.parts.drain(self.parts.len() - absorbed..).map(|memory| memory.rows).sum::<usize>();
        }
    }
}
