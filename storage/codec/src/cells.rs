//! The stored form of a row's values: for each one that is not NULL, a varint of its column id
//! and type, and then its payload. A stored row is a format byte, its version, and these cells.

use concord_proto::v1::Value;
use concord_proto::v1::value::Kind;
use prost::encoding::{decode_varint, encode_varint};

use crate::{Corrupt, decimal, temporal};

/// The first byte of a stored row.
pub const ROW_FORMAT: u8 = 1;
/// The bytes before a stored row's cells.
pub const HEADER_BYTES: usize = 9;
/// No column has this id. Its cells are the store's own, and whatever reads values passes over them.
pub const HIDDEN_COL_ID: i64 = 0;

const TYPE_BITS: u32 = 4;
const TEXT: u64 = 0;
const INT: u64 = 1;
const FLOAT: u64 = 2;
const FALSE: u64 = 3;
const TRUE: u64 = 4;
const TIMESTAMP: u64 = 5;
const UNSIGNED: u64 = 6;
const DECIMAL: u64 = 7;
const DATE: u64 = 8;
const DATETIME: u64 = 9;
const TIME: u64 = 10;

const DAMAGED: Corrupt = Corrupt("row");

/// A value that borrows its text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    /// Also bytes, as `0x` and lower-case hex, which sorts as they do.
    Text(&'a str),
    Int(i64),
    Float(f64),
    Bool(bool),
    Timestamp(i64),
    Unsigned(u64),
    /// In its ordered form.
    Decimal(&'a str),
    /// Packed as in [`temporal`].
    Date(u64),
    Datetime(u64),
    /// In microseconds.
    Time(i64),
}

impl From<Cell<'_>> for Value {
    fn from(cell: Cell<'_>) -> Self {
        let kind = match cell {
            Cell::Text(text) => Kind::Text(text.to_owned()),
            Cell::Int(number) => Kind::Int(number),
            Cell::Float(number) => Kind::Float(number),
            Cell::Bool(truth) => Kind::Bool(truth),
            Cell::Timestamp(microseconds) => Kind::Timestamp(microseconds),
            Cell::Unsigned(number) => Kind::Unsigned(number),
            Cell::Decimal(ordered) => Kind::Text(decimal::format(ordered)),
            Cell::Date(packed) => Kind::Text(temporal::format_date(packed)),
            Cell::Datetime(packed) => Kind::Text(temporal::format_datetime(packed)),
            Cell::Time(microseconds) => Kind::Text(temporal::format_time(microseconds)),
        };
        Value { kind: Some(kind) }
    }
}

/// Appends one cell.
pub fn push(cells: &mut Vec<u8>, col_id: i64, cell: Cell<'_>) {
    let mut tag = |cell_type: u64| encode_varint((col_id as u64) << TYPE_BITS | cell_type, cells);
    match cell {
        Cell::Text(text) | Cell::Decimal(text) => {
            tag(if matches!(cell, Cell::Text(_)) { TEXT } else { DECIMAL });
            encode_varint(text.len() as u64, cells);
            cells.extend(text.as_bytes());
        }
        Cell::Int(number) => {
            tag(INT);
            encode_varint(number as u64, cells);
        }
        Cell::Float(number) => {
            tag(FLOAT);
            cells.extend(number.to_le_bytes());
        }
        Cell::Bool(truth) => tag(if truth { TRUE } else { FALSE }),
        Cell::Timestamp(microseconds) => {
            tag(TIMESTAMP);
            encode_varint(microseconds as u64, cells);
        }
        Cell::Unsigned(number) => {
            tag(UNSIGNED);
            encode_varint(number, cells);
        }
        Cell::Date(packed) => {
            tag(DATE);
            encode_varint(packed, cells);
        }
        Cell::Datetime(packed) => {
            tag(DATETIME);
            encode_varint(packed, cells);
        }
        Cell::Time(microseconds) => {
            tag(TIME);
            encode_varint(microseconds as u64, cells);
        }
    }
}

/// Calls `visit` with the column id and value of each cell.
pub fn for_each<'a>(mut cells: &'a [u8], mut visit: impl FnMut(i64, Cell<'a>)) -> Result<(), Corrupt> {
    let varint = |cells: &mut &[u8]| decode_varint(cells).map_err(|_| DAMAGED);
    while !cells.is_empty() {
        let tag = varint(&mut cells)?;
        let cell = match tag & ((1 << TYPE_BITS) - 1) {
            cell_type @ (TEXT | DECIMAL) => {
                let length = varint(&mut cells)? as usize;
                let text = cells.split_off(..length).ok_or(DAMAGED)?;
                let text = simdutf8::basic::from_utf8(text).map_err(|_| DAMAGED)?;
                if cell_type == TEXT { Cell::Text(text) } else { Cell::Decimal(text) }
            }
            INT => Cell::Int(varint(&mut cells)? as i64),
            FLOAT => {
                let (bytes, rest) = cells.split_first_chunk().ok_or(DAMAGED)?;
                cells = rest;
                Cell::Float(f64::from_le_bytes(*bytes))
            }
            FALSE => Cell::Bool(false),
            TRUE => Cell::Bool(true),
            TIMESTAMP => Cell::Timestamp(varint(&mut cells)? as i64),
            UNSIGNED => Cell::Unsigned(varint(&mut cells)?),
            DATE => Cell::Date(varint(&mut cells)?),
            DATETIME => Cell::Datetime(varint(&mut cells)?),
            TIME => Cell::Time(varint(&mut cells)? as i64),
            _ => return Err(DAMAGED),
        };
        visit((tag >> TYPE_BITS) as i64, cell);
    }
    Ok(())
}

/// One column's value; `None` for NULL.
pub fn find(cells: &[u8], col_id: i64) -> Result<Option<Cell<'_>>, Corrupt> {
    let mut found = None;
    for_each(cells, |id, cell| found = if id == col_id { Some(cell) } else { found })?;
    Ok(found)
}

/// The cells of `old`, with those of the columns `col_ids` taken from `new`. The ids must ascend.
pub fn updated(old: &[u8], new: &[u8], col_ids: &[i64]) -> Result<Vec<u8>, Corrupt> {
    let mut kept = Vec::new();
    for_each(old, |col_id, cell| kept.extend(col_ids.binary_search(&col_id).is_err().then_some((col_id, cell))))?;
    for_each(new, |col_id, cell| kept.push((col_id, cell)))?;
    kept.sort_by_key(|(col_id, _)| *col_id);
    let mut cells = Vec::with_capacity(old.len() + new.len());
    kept.into_iter().for_each(|(col_id, cell)| push(&mut cells, col_id, cell));
    Ok(cells)
}

/// Appends a row as it is stored.
pub fn push_stored(stored: &mut Vec<u8>, version: u64, cells: &[u8]) {
    stored.push(ROW_FORMAT);
    stored.extend(version.to_le_bytes());
    stored.extend(cells);
}

/// A stored row's version and cells.
pub fn split_stored(stored: &[u8]) -> Result<(u64, &[u8]), Corrupt> {
    match stored.split_first_chunk::<HEADER_BYTES>() {
        Some((&[ROW_FORMAT, ref version @ ..], cells)) => Ok((u64::from_le_bytes(*version), cells)),
        _ => Err(DAMAGED),
    }
}
