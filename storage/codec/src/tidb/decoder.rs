//! Turns the entries of one Fulltext or Hybrid index into documents.
//!
//! Their restore data has every indexed column in full, so the key gives only the row's identity and
//! the columns of the primary key that the restore data lacks.

use super::collation::{self, Class};
use super::index_entry::{self, Handle, IndexEntry};
use super::key::{self, TableKey};
use super::reader::TABLE_INFO_OFFSET;
use super::row::{self, Row};
use super::{
    Cause, ColumnInfo, Datum, Entry, FileError, HandleKind, Header, IndexInfo, IndexKind, TableInfo, datum, render, tp,
};
use crate::key::push_int_handle;

/// One row, as far as one index has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawDoc {
    /// The sharding key: for Fulltext the row's record key, and for Hybrid the index's prefix, the sharding
    /// columns and the handle. Both start with the keyspace.
    pub handle: Vec<u8>,
    /// `handle[identity_start..]` is what follows `_r`, or `_i` and the index id.
    pub identity_start: usize,
    /// The id of the row's partition, or else of its table.
    pub physical_table_id: i64,
    /// The file's `commit_ts`.
    pub version: u64,
    /// Values by column id: the index's columns in its order, then the rest of the primary key. `None` is NULL.
    pub cols: Vec<(i64, Option<Datum>)>,
}

#[derive(Clone, Debug)]
struct HandleColumn {
    info: ColumnInfo,
    is_prefix: bool,
    is_indexed: bool,
}

#[derive(Clone, Debug)]
pub struct Decoder {
    keyspace_id: Option<u32>,
    commit_ts: u64,
    index_id: i64,
    /// The ids that the header knows, sorted.
    table_ids: Vec<i64>,
    index_ids: Vec<i64>,
    is_hybrid: bool,
    /// How many datums come before the handle in a key.
    key_datums: usize,
    is_common_handle: bool,
    columns: Vec<ColumnInfo>,
    /// Empty for a hidden row id.
    handle_columns: Vec<HandleColumn>,
}

impl Decoder {
    pub fn new(header: &Header, index_id: i64, keyspace_id: Option<u32>) -> Result<Decoder, FileError> {
        Decoder::plan(header, index_id, keyspace_id).map_err(|cause| cause.at(TABLE_INFO_OFFSET))
    }

    fn plan(header: &Header, index_id: i64, keyspace_id: Option<u32>) -> Result<Decoder, Cause> {
        let keyspace_id = keyspace_id.filter(|id| *id != key::NULL_KEYSPACE);
        if let Some(id) = keyspace_id.filter(|id| *id > key::KEYSPACE_ID_MAX) {
            return Err(Cause::KeyspaceOutOfRange(id));
        }
        let table = &header.table;
        let index = table.index(index_id).ok_or(Cause::MissingIndex(index_id))?;
        let handle_columns = handle_columns(table, index)?;
        let key_datums = match &index.kind {
            // A Fulltext key repeats the handle, which is one datum if it is a hidden row id.
            IndexKind::Fulltext { .. } => handle_columns.len().max(1),
            IndexKind::Hybrid(hybrid) if hybrid.sharding.is_empty() => {
                return Err(Cause::NoShardingColumns(index.name.clone()));
            }
            IndexKind::Hybrid(hybrid) => hybrid.sharding.len(),
            IndexKind::Other => return Err(Cause::UnsupportedIndex(index.name.clone())),
        };
        let mut columns: Vec<ColumnInfo> = Vec::new();
        for part in &index.columns {
            if columns.iter().all(|column| column.id != part.col_id) {
                columns.push(column(table, part.col_id)?);
            }
        }
        Ok(Decoder {
            keyspace_id,
            commit_ts: header.commit_ts,
            index_id,
            table_ids: sorted(table.partition_ids.iter().copied().chain([table.id])),
            index_ids: sorted(table.indexes.iter().map(|index| index.id)),
            is_hybrid: matches!(index.kind, IndexKind::Hybrid(_)),
            key_datums,
            is_common_handle: matches!(table.handle, HandleKind::Common { .. }),
            columns,
            handle_columns,
        })
    }

    /// `None` if the entry is of another index of the header's table.
    pub fn decode(&self, entry: &Entry<'_>) -> Result<Option<RawDoc>, FileError> {
        self.decode_pair(entry.key, entry.value).map_err(|cause| cause.at(entry.offset))
    }

    fn decode_pair(&self, key: &[u8], value: &[u8]) -> Result<Option<RawDoc>, Cause> {
        let key = key::strip_keyspace(key, self.keyspace_id)?;
        let Some(TableKey { table_id, index_id: Some(index_id), rest }) = TableKey::parse(key) else {
            return Err(Cause::NotIndexKey);
        };
        self.check_table(table_id)?;
        if index_id != self.index_id {
            return self.index_ids.binary_search(&index_id).map(|_| None).map_err(|_| Cause::MissingIndex(index_id));
        }
        let common_parts = self.is_common_handle.then_some(self.handle_columns.len());
        let entry = IndexEntry::split(rest, value, self.key_datums, common_parts)?;
        let physical_table_id = entry.partition_id.unwrap_or(table_id);
        self.check_table(physical_table_id)?;
        let cols = self.cols(entry.row.ok_or(Cause::NoRestoreData)?, entry.handle)?;

        let mut handle = Vec::with_capacity(key::PREFIX_BYTES_MAX + rest.len());
        if self.is_hybrid {
            key::push_prefix(&mut handle, self.keyspace_id, table_id, Some(index_id));
        } else {
            key::push_prefix(&mut handle, self.keyspace_id, physical_table_id, None);
        }
        let identity_start = handle.len();
        self.push_identity(&mut handle, &entry);
        Ok(Some(RawDoc { handle, identity_start, physical_table_id, version: self.commit_ts, cols }))
    }

    fn check_table(&self, id: i64) -> Result<(), Cause> {
        if self.table_ids.binary_search(&id).is_ok() { Ok(()) } else { Err(Cause::OtherTable(id)) }
    }

    /// The handle is encoded afresh, so that a row has one identity however its entry spells it.
    fn push_identity(&self, out: &mut Vec<u8>, entry: &IndexEntry<'_>) {
        if self.is_hybrid {
            out.extend_from_slice(entry.datums);
        }
        match entry.handle {
            Handle::Int(number) if self.is_hybrid => datum::push_int(out, number),
            Handle::Int(number) => push_int_handle(out, number),
            Handle::Common(datums) => index_entry::push_common_handle(out, datums),
        }
    }

    fn cols(&self, row: Row<'_>, handle: Handle<'_>) -> Result<Vec<(i64, Option<Datum>)>, Cause> {
        let mut cols = Vec::with_capacity(self.columns.len() + self.handle_columns.len());
        for column in &self.columns {
            cols.push((column.id, row.value(column)?));
        }
        match handle {
            Handle::Int(number) => {
                if let Some(column) = self.handle_columns.first().filter(|column| !column.is_indexed) {
                    cols.push((column.info.id, Some(Datum::Text(render::int_handle(number, &column.info)))));
                }
            }
            Handle::Common(mut datums) => {
                for column in &self.handle_columns {
                    let encoded = datum::skip(&mut datums)?;
                    if !column.is_indexed {
                        cols.push((column.info.id, column.value(encoded, row)?));
                    }
                }
            }
        }
        Ok(cols)
    }
}

impl HandleColumn {
    fn value(&self, mut encoded: &[u8], row: Row<'_>) -> Result<Option<Datum>, Cause> {
        let info = &self.info;
        let Some(cell) = row.cell(info.id) else {
            return datum::take_text(&mut encoded, info);
        };
        let mismatch = || Cause::KeyMismatch(info.name.clone());
        let cell = cell.ok_or_else(mismatch)?;
        // Older builds wrote a count of spaces in place of the text, and nothing else in a file tells them apart.
        if tp::is_string(info.tp) && collation::class(&info.collation) != Class::Opaque {
            let sort_key = datum::take_bytes(&mut encoded)?;
            let (text, in_key) = (trim_spaces(cell), trim_spaces(&sort_key));
            let agrees = if self.is_prefix { text.starts_with(in_key) } else { text == in_key };
            if !agrees {
                return Err(mismatch());
            }
        }
        row::decode_cell(cell, info).map(Some)
    }
}

fn trim_spaces(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]
}

fn sorted(ids: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut ids: Vec<i64> = ids.collect();
    ids.sort_unstable();
    ids
}

fn column(table: &TableInfo, id: i64) -> Result<ColumnInfo, Cause> {
    table.column(id).cloned().ok_or_else(|| Cause::TableInfo(format!("it has no column with id {id}")))
}

fn handle_columns(table: &TableInfo, index: &IndexInfo) -> Result<Vec<HandleColumn>, Cause> {
    let parts: Vec<(i64, bool)> = match &table.handle {
        HandleKind::Int { col_id } => vec![(*col_id, false)],
        HandleKind::Common { parts, .. } => {
            parts.iter().map(|part| (part.col_id, part.prefix_length.is_some())).collect()
        }
        HandleKind::Hidden => Vec::new(),
    };
    let mut columns: Vec<HandleColumn> = Vec::new();
    for (id, is_prefix) in parts {
        if columns.iter().any(|column| column.info.id == id) {
            return Err(Cause::TableInfo(format!("the primary key has column {id} twice")));
        }
        let is_indexed = index.columns.iter().any(|part| part.col_id == id);
        columns.push(HandleColumn { info: column(table, id)?, is_prefix, is_indexed });
    }
    Ok(columns)
}
