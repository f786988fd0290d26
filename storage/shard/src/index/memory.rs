//! The delta in memory. A search only cuts the newest rows into tokens, and matches them by brute
//! force. Segments are made of them beside the searches, and merged so that there are few, and each
//! row is indexed only a few times.

use std::sync::Arc;

use bytes::Bytes;
use concord_codec::KeyRange;
use concord_fts::{CutRow, FileWriter, IndexFile, Part};

use crate::delta::{DeltaBatch, DeltaRow, newest_rows};
use crate::{Fault, TrackedIndex};

/// A segment is merged with the newer ones once they are this many times its size together.
const MERGE_RATIO: usize = 3;
/// With this many segments, merging has fallen behind, and a search does it.
const PARTS_MAX: usize = 32;
/// A longer row counts as several unindexed ones.
const ROW_BYTES_MAX: usize = 1 << 10;
/// Unindexed rows are due for a segment at one part in this many of their limit.
const DUE_SHARE: usize = 8;

/// The marks above `after`, up to and including `last`.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    pub after: u64,
    pub last: u64,
}

pub(super) struct MemoryPart {
    marks: Marks,
    rows: usize,
    pub part: Arc<Part>,
}

impl MemoryPart {
    /// Of the batches that have these marks. `None` if they have no row in `range`.
    pub fn new(
        tracked: &TrackedIndex,
        marks: Marks,
        batches: &[Arc<DeltaBatch>],
        range: &KeyRange,
    ) -> Result<Option<Self>, Fault> {
        let rows = newest_rows(between(batches, marks.after, marks.last), tracked.meta().key().table_id, range);
        let rows: Vec<_> = rows.into_iter().map(DeltaRow::source).collect();
        let mut writer = FileWriter::new(Vec::new());
        if writer.add_rows(tracked.meta(), tracked.parser(), &rows)?.is_none() {
            return Ok(None);
        }
        let segment = IndexFile::from_bytes(writer.finish(0)?.0)?.segment(tracked.meta())?;
        Ok(Some(Self { marks, rows: rows.len(), part: Arc::new(Part::new(Arc::new(segment), range.clone())) }))
    }
}

/// The batches with marks above `after`, up to and including `last`.
pub(super) fn between(batches: &[Arc<DeltaBatch>], after: u64, last: u64) -> &[Arc<DeltaBatch>] {
    let [start, end] = [after, last].map(|sequence| batches.partition_point(|batch| batch.sequence <= sequence));
    &batches[start..end.max(start)]
}

/// A write that is in no segment yet.
pub(crate) struct UnindexedRow {
    pub key: Bytes,
    /// Its cells, and their tokens; `None` if it was deleted.
    pub text: Option<(Bytes, CutRow)>,
}

impl UnindexedRow {
    fn new(tracked: &TrackedIndex, row: &DeltaRow) -> Result<Self, Fault> {
        let cut = |cells: &Bytes| CutRow::new(tracked.meta(), tracked.parser(), cells).map(|cut| (cells.clone(), cut));
        Ok(Self { key: row.key.clone(), text: row.cells.as_ref().map(cut).transpose()? })
    }

    /// This keeps its cells alive, so no others are at their address.
    fn is(&self, row: &DeltaRow) -> bool {
        let place = |cells: &Bytes| cells.as_ptr_range();
        self.key == row.key && self.text.as_ref().map(|(cells, _)| place(cells)) == row.cells.as_ref().map(place)
    }
}

/// How many rows these count as, for the time that it takes to cut and to match them.
pub(super) fn weigh<'r>(rows: impl Iterator<Item = &'r DeltaRow>) -> usize {
    rows.map(|row| 1 + row.cells.as_ref().map_or(0, Bytes::len) / ROW_BYTES_MAX).sum()
}

#[derive(Default)]
pub(super) struct MemoryParts {
    range: KeyRange,
    flushed_sequence: u64,
    /// Oldest first. Each starts where the one before ends, and the first at `flushed_sequence`.
    parts: Vec<MemoryPart>,
    /// In key order.
    pub unindexed: Vec<Arc<UnindexedRow>>,
    /// What [`weigh`] makes of their writes.
    pub unindexed_weight: usize,
    /// The newest mark of the unindexed rows, if they are due for a segment.
    due_sequence: Option<u64>,
}

impl MemoryParts {
    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.parts.iter().map(|memory| &memory.part)
    }

    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut Arc<Part>> {
        self.parts.iter_mut().map(|memory| &mut memory.part)
    }

    /// The newest mark that the files and the first `count` segments cover.
    fn covered_by(&self, count: usize) -> u64 {
        self.parts[..count].last().map_or(self.flushed_sequence, |newest| newest.marks.last)
    }

    /// Drops the segments that a flush has made redundant. If it ended inside one, the rest of
    /// that one must be indexed again, and so must all that came after.
    pub fn forget_flushed(&mut self, flushed_sequence: u64) {
        if std::mem::replace(&mut self.flushed_sequence, flushed_sequence) != flushed_sequence {
            self.parts.retain(|memory| memory.marks.last > flushed_sequence);
            if self.parts.first().is_some_and(|oldest| oldest.marks.after < flushed_sequence) {
                self.parts.clear();
            }
            (self.unindexed, self.due_sequence) = (Vec::new(), None);
        }
    }

    /// Cuts the rows that no segment covers, or indexes them if they are too many.
    pub fn catch_up(
        &mut self,
        tracked: &TrackedIndex,
        batches: &[Arc<DeltaBatch>],
        built: &KeyRange,
        unindexed_rows_max: usize,
    ) -> Result<(), Fault> {
        if self.range != *built {
            (self.range, self.parts) = (built.clone(), Vec::new());
        }
        let last = batches.last().map_or(self.flushed_sequence, |newest| newest.sequence);
        let (uncovered, table_id) =
            (between(batches, self.covered_by(self.parts.len()), last), tracked.meta().key().table_id);
        // A row counts each time that it was written, as each must be sorted.
        let weight = weigh(uncovered.iter().filter(|batch| batch.table_id == table_id).flat_map(|batch| &batch.rows));
        let mut known = std::mem::take(&mut self.unindexed).into_iter().peekable();
        if weight <= unindexed_rows_max {
            let cut = |row: &DeltaRow| {
                while known.next_if(|known| known.key < row.key).is_some() {}
                known.next_if(|known| known.is(row)).map_or_else(|| UnindexedRow::new(tracked, row).map(Arc::new), Ok)
            };
            self.unindexed =
                newest_rows(uncovered, table_id, built).into_iter().map(cut).collect::<Result<_, Fault>>()?;
            self.unindexed_weight = weight;
            self.due_sequence = (weight > unindexed_rows_max / DUE_SHARE).then_some(last);
            return Ok(());
        }

        (self.unindexed_weight, self.due_sequence) = (0, None);
        if self.parts.len() >= PARTS_MAX {
            self.parts.truncate(self.first_to_merge(0).unwrap_or(0));
        }
        let marks = Marks { after: self.covered_by(self.parts.len()), last };
        self.parts.extend(MemoryPart::new(tracked, marks, batches, built)?);
        Ok(())
    }

    fn first_to_merge(&self, unindexed_rows: usize) -> Option<usize> {
        let mut newer = unindexed_rows + self.parts.iter().map(|memory| memory.rows).sum::<usize>();
        self.parts.iter().position(|memory| {
            newer -= memory.rows;
            newer >= MERGE_RATIO * memory.rows
        })
    }

    /// The marks that should become one segment, and its key range.
    pub fn due_merge(&self) -> Option<(Marks, KeyRange)> {
        let count = self.parts.len();
        let (first, last) = match self.due_sequence {
            Some(last) => (self.first_to_merge(self.unindexed.len()).unwrap_or(count), last),
            None => (self.first_to_merge(0)?, self.covered_by(count)),
        };
        Some((Marks { after: self.covered_by(first), last }, self.range.clone()))
    }

    /// Puts a segment in place of all that has its marks, unless it no longer fits between the others.
    pub fn replace(&mut self, merged: MemoryPart) {
        let Marks { after, last } = merged.marks;
        let [start, end] = [after, last].map(|sequence| self.parts.partition_point(|own| own.marks.last <= sequence));
        let fits = self.covered_by(start) == after && self.parts.get(end).is_none_or(|next| next.marks.after == last);
        if fits && *merged.part.range() == self.range {
            self.parts.splice(start..end, [merged]);
            self.due_sequence = None;
        }
    }
}
