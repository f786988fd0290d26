//! The delta: rows that were written since the last flush. RocksDB keeps a mark for each write,
//! with its keys. Memory keeps the rows too, so that searches and flushes need not look them up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use concord_codec::{KeyRange, cells};
use concord_fts::SourceRow;
use concord_proto::internal::DeltaMark;
use prost::Message;

use crate::store::Family;
use crate::{Fault, ShardView};

/// What a row and a batch cost in memory beyond their bytes. A small batch can keep a whole
/// network buffer alive.
const ROW_OVERHEAD_BYTES: usize = 96;
const BATCH_OVERHEAD_BYTES: usize = 1024;

pub(crate) fn mark_key(shard_id: u64, sequence: u64) -> Vec<u8> {
    [shard_id.to_be_bytes(), sequence.to_be_bytes()].concat()
}

pub(crate) fn mark_range(shard_id: u64) -> KeyRange {
    KeyRange::new(mark_key(shard_id, 0), mark_key(shard_id, u64::MAX))
}

#[derive(Clone)]
pub(crate) struct DeltaRow {
    pub key: Bytes,
    /// `None` if it was deleted.
    pub cells: Option<Bytes>,
}

impl DeltaRow {
    pub fn source(&self) -> SourceRow<'_> {
        SourceRow { key: &self.key, cells: self.cells.as_deref() }
    }
}

/// The rows of one write, in its order.
pub(crate) struct DeltaBatch {
    pub sequence: u64,
    pub table_id: i64,
    pub rows: Vec<DeltaRow>,
    pub bytes: usize,
    written_at: Instant,
}

impl DeltaBatch {
    pub fn new(sequence: u64, table_id: i64, rows: Vec<DeltaRow>) -> Self {
        let cost = |row: &DeltaRow| row.key.len() + row.cells.as_ref().map_or(0, Bytes::len) + ROW_OVERHEAD_BYTES;
        let bytes = BATCH_OVERHEAD_BYTES + rows.iter().map(cost).sum::<usize>();
        Self { sequence, table_id, rows, bytes, written_at: Instant::now() }
    }

    pub fn mark(&self) -> DeltaMark {
        let keys = self.rows.iter().map(|row| row.key.clone()).collect();
        DeltaMark { sequence: self.sequence, table_id: self.table_id, keys }
    }
}

/// The last write of each key of one table in `range`, in key order. `batches` are oldest first.
pub(crate) fn newest_rows<'b>(batches: &'b [Arc<DeltaBatch>], table_id: i64, range: &KeyRange) -> Vec<&'b DeltaRow> {
    let rows = batches.iter().filter(|batch| batch.table_id == table_id).flat_map(|batch| &batch.rows);
    let mut rows: Vec<&DeltaRow> = rows.filter(|row| range.contains(&row.key)).collect();
    rows.sort_by(|a, b| a.key.cmp(&b.key));
    rows.dedup_by(|later, kept| {
        let same = later.key == kept.key;
        if same {
            *kept = later;
        }
        same
    });
    rows
}

/// How much waits for a flush, and since when.
#[derive(Clone, Copy, Debug)]
pub struct DeltaLoad {
    pub bytes: usize,
    /// A row counts each time that it was written.
    pub rows: usize,
    /// Of the oldest row; zero if there is none.
    pub age: Duration,
    /// Since the last write.
    pub quiet: Duration,
}

pub(crate) struct Delta {
    batches: VecDeque<Arc<DeltaBatch>>,
    bytes: usize,
    rows: usize,
    last_write: Instant,
}

impl Delta {
    pub fn new(batches: Vec<DeltaBatch>) -> Self {
        let mut delta = Self { batches: VecDeque::new(), bytes: 0, rows: 0, last_write: Instant::now() };
        batches.into_iter().for_each(|batch| delta.push(batch));
        delta
    }

    /// Reads a shard's marks, and the rows that they name.
    pub fn read(view: &ShardView, shard_id: u64) -> Result<Self, Fault> {
        let mut delta = Self::new(Vec::new());
        view.for_each(Family::Marks, &mark_range(shard_id), |_, mark| {
            let DeltaMark { sequence, table_id, keys } = DeltaMark::decode(mark)?;
            let row = |key: Bytes| {
                let cells = view.stored_row(&key)?.map(|stored| Bytes::from(stored).split_off(cells::HEADER_BYTES));
                Ok::<_, Fault>(DeltaRow { key, cells })
            };
            delta.push(DeltaBatch::new(sequence, table_id, keys.into_iter().map(row).collect::<Result<_, _>>()?));
            Ok::<_, Fault>(true)
        })?;
        Ok(delta)
    }

    pub fn push(&mut self, batch: DeltaBatch) {
        self.bytes += batch.bytes;
        self.rows += batch.rows.len();
        self.last_write = batch.written_at;
        self.batches.push_back(Arc::new(batch));
    }

    /// Imported rows pass the delta by, but the shard is not quiet while they come.
    pub fn note_write(&mut self) {
        self.last_write = Instant::now();
    }

    /// Removes the batches up to and including `sequence`.
    pub fn take_flushed(&mut self, sequence: u64) -> Vec<Arc<DeltaBatch>> {
        let flushed: Vec<_> = self.batches.drain(..self.first_after(sequence)).collect();
        self.rows -= flushed.iter().map(|batch| batch.rows.len()).sum::<usize>();
        self.bytes -= flushed.iter().map(|batch| batch.bytes).sum::<usize>();
        flushed
    }

    pub fn after(&self, sequence: u64) -> Vec<Arc<DeltaBatch>> {
        self.batches.range(self.first_after(sequence)..).cloned().collect()
    }

    fn first_after(&self, sequence: u64) -> usize {
        self.batches.partition_point(|batch| batch.sequence <= sequence)
    }

    pub fn load(&self) -> DeltaLoad {
        let age = self.batches.front().map_or(Duration::ZERO, |oldest| oldest.written_at.elapsed());
        DeltaLoad { bytes: self.bytes, rows: self.rows, age, quiet: self.last_write.elapsed() }
    }
}
