//! From decoded documents to rows.

use std::sync::Arc;

use concord_proto::internal::Refusal;

use super::merge::{check_by_name, merge};
use super::plan::{refuse, schema_for};
use super::{PARTITION_ID, ROW_ID};
use crate::cells::Cell;
use crate::tidb::collation::BINARY;
use crate::tidb::identity::{int_handle, typed};
use crate::tidb::{HandleKind, IndexInfo, IndexKind, RawDoc, TableInfo, tp};
use crate::typed::{Given, Typed};
use crate::{EncodedRow, RowError, Table, key};

/// Encodes the documents of one TiDB index as rows of a table.
pub struct RowMapper {
    table: Arc<Table>,
    /// TiDB's column ids, ascending, each with its position among the table's columns.
    positions: Vec<(i64, usize)>,
    /// The positions of key columns whose values are left to another index.
    left_out: Vec<usize>,
    col_ids: Vec<i64>,
}

impl RowMapper {
    pub fn new(table: Arc<Table>, info: &TableInfo, index_id: i64) -> Result<Self, Refusal> {
        let index = info.search_indexes().find(|index| index.id == index_id);
        let index =
            index.ok_or_else(|| refuse(info, format!("it has no Fulltext or Hybrid index with id {index_id}")))?;
        let mut wanted = schema_for(info, index, table.origin.as_ref().and_then(|origin| origin.keyspace_id))?;
        let key_col_ids = wanted.identity_col_ids();
        wanted.columns.retain(|column| key_col_ids.contains(&column.col_id) || holds(index, column.col_id));
        // The table may have changed since the job was planned.
        if table.origin.is_some() {
            merge(&table, &wanted)?;
        } else {
            check_by_name(&table, &wanted)?;
        }

        let (mut positions, mut left_out, mut col_ids) = (Vec::new(), Vec::new(), Vec::new());
        for column in &wanted.columns {
            let col_id = if table.origin.is_some() { column.col_id } else { table.column(&column.name)?.col_id };
            let gone = || Refusal::conflict(format!("table `{}` no longer has column `{}`", table.name, column.name));
            let position = table.position(col_id).ok_or_else(gone)?;
            positions.push((column.col_id, position));
            if comes_better_elsewhere(info, index, column.col_id) {
                left_out.push(position);
            } else {
                col_ids.push(col_id);
            }
        }
        col_ids.sort_unstable();
        Ok(Self { table, positions, left_out, col_ids })
    }

    /// The ids, in the table, of the columns that this index's rows bring. They ascend.
    pub fn col_ids(&self) -> &[i64] {
        &self.col_ids
    }

    pub fn encode(&self, doc: &RawDoc) -> Result<EncodedRow, RowError> {
        let mut given: Vec<Given> = vec![None; self.table.columns.len()];
        for (col_id, datum) in &doc.cols {
            let Some(position) = self.position(*col_id).filter(|_| *col_id < ROW_ID) else { continue };
            given[position] = match datum {
                Some(datum) => typed(&self.table.columns[position], datum)?.map(Some),
                None => Some(None),
            };
        }
        let mut raw = doc.handle.get(doc.identity_start..).unwrap_or_default().to_vec();
        let hidden = [(ROW_ID, int_handle(&raw)), (PARTITION_ID, Some(doc.physical_table_id))];
        for (col_id, number) in hidden {
            if let Some(position) = self.position(col_id) {
                given[position] = number.map(|number| Some(Typed::Cell(Cell::Int(number))));
            }
        }
        if self.position(PARTITION_ID).is_some() {
            key::push_int_handle(&mut raw, doc.physical_table_id);
        }

        let key = match self.table.key_of(&given) {
            computed if self.table.origin.is_none() => computed?,
            Ok(computed) if computed == self.table.key_from_raw(&raw)? => computed,
            Ok(_) => return Err(RowError::UnexpectedKey(hex::encode(raw))),
            // A write with these values is refused too, so it cannot miss the row.
            Err(_) => self.table.key_from_raw(&raw)?,
        };
        self.left_out.iter().for_each(|&position| given[position] = None);
        Ok(EncodedRow { key, cells: self.table.cells_of(&given)? })
    }

    fn position(&self, tidb_col_id: i64) -> Option<usize> {
        self.positions.binary_search_by_key(&tidb_col_id, |&(col_id, _)| col_id).ok().map(|at| self.positions[at].1)
    }
}

fn holds(index: &IndexInfo, col_id: i64) -> bool {
    index.columns.iter().any(|column| column.col_id == col_id)
}

/// Whether this index may know a key column only in part, from the handle, while another that fills
/// the same rows has it whole. If both brought it, the order of their tasks would decide its value.
fn comes_better_elsewhere(info: &TableInfo, index: &IndexInfo, col_id: i64) -> bool {
    let (HandleKind::Common { parts, version }, Some(column)) = (&info.handle, info.column(col_id)) else {
        return false;
    };
    let is_cut = parts.iter().any(|part| part.col_id == col_id && part.prefix_length.is_some());
    let may_lose = tp::is_string(column.tp) && (is_cut || (*version == 0 && column.collation != BINARY));
    let is_fulltext = |index: &IndexInfo| matches!(index.kind, IndexKind::Fulltext { .. });
    may_lose
        && is_fulltext(index)
        && !holds(index, col_id)
        && info.search_indexes().any(|other| is_fulltext(other) && holds(other, col_id))
}
