//! Turning sources into checked batches of rows.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use concord_codec::{EncodedRow, RowError, Table};
use concord_proto::v1::{Key, Mutation, Row};

use super::source::Records;
use super::values::Spelling;
use super::{ReadOptions, Source};
use crate::{Error, Result};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_ROWS: usize = 10_000;
/// Smaller inputs are not worth splitting a table for.
const SAMPLED_BYTES_MIN: u64 = 64 << 10;
const SAMPLES: u64 = 256;

/// Rows that fit the table.
#[derive(Default)]
pub(super) struct Batch {
    /// With their encoded keys.
    rows: Vec<(Vec<u8>, Row)>,
    /// Hashes of the rows' keys.
    pub keys: HashSet<u64>,
    /// Of the input.
    pub input_bytes: u64,
    encoded_bytes: usize,
}

impl Batch {
    /// In key order, which RocksDB takes faster. Rows with the same key stay in the order of the input.
    pub fn take_mutations(&mut self) -> Vec<Mutation> {
        self.rows.sort_by(|a, b| a.0.cmp(&b.0));
        self.rows.drain(..).map(|(_, row)| Mutation::put(row)).collect()
    }
}

/// `number` is a column for the row's number, and that number.
fn next_row(
    records: &mut Records,
    (options, spelling): (&ReadOptions, &Spelling),
    table: &Table,
    number: Option<(&String, i64)>,
) -> Result<Option<(Row, EncodedRow)>> {
    let Some(mut row) = records.next(options)? else { return Ok(None) };
    spelling.adapt(table, &mut row)?;
    if let Some((column, number)) = number {
        row = row.with(column, number);
    }
    match (table.encode_row(&row), records) {
        (Err(error @ RowError::WrongType { .. }), Records::Delimited(_)) => {
            Err(Error::invalid(format!("{error}; if that stands for no value, name it with --null")))
        }
        (encoded, _) => Ok(Some((row, encoded?))),
    }
}

/// Gives `send` the sources' rows in order, until it returns `false`. The rows before a bad one are sent.
pub(super) fn read_batches(sources: Vec<Source>, table: &Table, mut send: impl FnMut(Batch) -> bool) -> Result<()> {
    let (hasher, read, mut batch, mut rows) = (RandomState::new(), Arc::new(AtomicU64::new(0)), Batch::default(), 0);
    let mut send =
        |batch: &mut Batch| send(Batch { input_bytes: read.swap(0, Ordering::Relaxed), ..std::mem::take(batch) });
    let read_all = |mut source: Source| {
        let (mut records, spelling) = source.open(Some(table), read.clone())?;
        loop {
            let number = source.numbered.as_ref().map(|column| (column, rows + 1));
            let next = next_row(&mut records, (&source.options, &spelling), table, number);
            let place = |error: Error| error.within(format!("{}, line {}", source.name, records.line()));
            let Some((row, encoded)) = next.map_err(place)? else { return Ok(true) };
            rows += 1;
            batch.encoded_bytes += encoded.key.len() + encoded.cells.len() + size_of_val(&row.fields[..]) / 4;
            batch.keys.insert(hasher.hash_one(&encoded.key));
            batch.rows.push((encoded.key, row));
            if (batch.encoded_bytes >= BATCH_BYTES || batch.rows.len() >= BATCH_ROWS) && !send(&mut batch) {
                return Ok(false);
            }
        }
    };
    let stopped = sources.into_iter().map(read_all).find(|went_on: &Result<bool>| *went_on != Ok(true));
    send(&mut batch);
    stopped.transpose().map(drop)
}

/// The keys of rows that are spread evenly over a plain file, `total_bytes` being the size of all
/// sources. What cannot be read here is reported by the load.
pub(super) fn sample(source: &mut Source, table: &Table, total_bytes: u64) -> Option<Vec<Key>> {
    let bytes = source.bytes().filter(|_| total_bytes >= SAMPLED_BYTES_MIN)?;
    let (start, spelling) = source.open(Some(table), Arc::default()).ok()?;
    let key_after = |offset| {
        let mut text = BufReader::new(source.bytes_from(offset).ok()?.take(BATCH_BYTES as u64));
        // The first line is only the end of one.
        text.skip_until(b'\n').ok()?;
        let (_, row) =
            next_row(&mut start.resumed(Box::new(text)), (&source.options, &spelling), table, None).ok()??;
        table.decode_key(&row.key).ok()
    };
    Some((0..bytes).step_by((total_bytes / SAMPLES).max(1) as usize).filter_map(key_after).collect())
}
