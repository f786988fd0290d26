//! Entries of ordinary indexes, whose values come from the key unless restore data overrides them.
//! An import refuses such indexes, so only the tests against TiDB's vectors read them.
//!
//! Restore data "v4", in a value of version 0, has every indexed column in full. Restore data "v5", in a
//! value of version 1, has only what the keys of indexed and handle columns lose.

use super::collation::{self, Class};
use super::index_entry::{Handle, IndexEntry};
use super::key::TableKey;
use super::row::{self, Row};
use super::{Cause, ColumnInfo, Datum, datum, render};

/// The longest VARCHAR.
const TRAILING_SPACES_MAX: u64 = 65_535;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrdinaryEntry {
    pub table_id: i64,
    pub index_id: i64,
    pub partition_id: Option<i64>,
    pub values: Vec<Option<Datum>>,
    pub handle: HandleValues,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HandleValues {
    Int(i64),
    Common(Vec<Option<Datum>>),
}

/// `key` has no keyspace prefix. `handle_columns` is `None` for an int handle.
pub fn decode(
    key: &[u8],
    value: &[u8],
    columns: &[ColumnInfo],
    handle_columns: Option<&[ColumnInfo]>,
) -> Result<OrdinaryEntry, Cause> {
    let Some(TableKey { table_id, index_id: Some(index_id), rest }) = TableKey::parse(key) else {
        return Err(Cause::NotIndexKey);
    };
    let entry = IndexEntry::split(rest, value, columns.len(), handle_columns.map(<[ColumnInfo]>::len))?;
    let (v4, v5) = if entry.value_version == 0 { (entry.row, None) } else { (None, entry.row) };
    let values = match v4 {
        Some(row) => columns.iter().map(|column| row.value(column)).collect::<Result<Vec<_>, Cause>>()?,
        None => restore_all(entry.datums, columns, v5)?,
    };
    let handle = match entry.handle {
        Handle::Int(number) => HandleValues::Int(number),
        Handle::Common(datums) => HandleValues::Common(restore_all(datums, handle_columns.unwrap_or_default(), v5)?),
    };
    Ok(OrdinaryEntry { table_id, index_id, partition_id: entry.partition_id, values, handle })
}

fn restore_all(mut datums: &[u8], columns: &[ColumnInfo], v5: Option<Row<'_>>) -> Result<Vec<Option<Datum>>, Cause> {
    columns.iter().map(|column| restore(datum::skip(&mut datums)?, column, v5)).collect()
}

fn restore(mut encoded: &[u8], column: &ColumnInfo, v5: Option<Row<'_>>) -> Result<Option<Datum>, Cause> {
    let is_null = matches!(encoded, [0]);
    let Some(row) = v5.filter(|_| !is_null && collation::needs_restoring(column)) else {
        return datum::take_text(&mut encoded, column);
    };
    if collation::class(&column.collation) == Class::Opaque {
        return row.value(column);
    }
    let cell = row.cell(column.id).flatten().ok_or_else(|| Cause::MissingColumn(column.name.clone()))?;
    let spaces = row::unsigned(cell)?;
    if spaces > TRAILING_SPACES_MAX {
        return Err(Cause::Malformed("count of trailing spaces").in_column(&column.name));
    }
    let mut bytes = datum::take_bytes(&mut encoded)?;
    bytes.resize(bytes.len() + spaces as usize, b' ');
    Ok(Some(render::string(&bytes, column)))
}
