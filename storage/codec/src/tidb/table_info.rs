//! A TiDB table as a file's header describes it, with columns named by id rather than by position.

use super::{Cause, table_json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableInfo {
    pub id: i64,
    pub name: String,
    pub columns: Vec<ColumnInfo>,
    pub indexes: Vec<IndexInfo>,
    pub handle: HandleKind,
    /// Empty if the table is not partitioned.
    pub partition_ids: Vec<i64>,
}

/// What identifies a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HandleKind {
    /// A primary key of one integer column.
    Int { col_id: i64 },
    /// Any other clustered primary key. `version` is that of its index values.
    Common { parts: Vec<IndexColumn>, version: u8 },
    /// A row id that belongs to no column.
    Hidden,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexColumn {
    pub col_id: i64,
    /// Set if the key holds only the start of the value.
    pub prefix_length: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnInfo {
    pub id: i64,
    pub name: String,
    /// One of the codes in [`super::tp`].
    pub tp: u8,
    pub unsigned: bool,
    /// The length or precision, or -1.
    pub flen: i64,
    /// The scale or the digits of a second's fraction, or -1.
    pub decimal: i32,
    /// In lower case and never empty: defaults are filled in.
    pub collation: String,
    /// The members of an ENUM or SET.
    pub elems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexInfo {
    pub id: i64,
    pub name: String,
    pub columns: Vec<IndexColumn>,
    pub kind: IndexKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IndexKind {
    Fulltext { parser_type: String, ngram_size: Option<u32> },
    Hybrid(HybridInfo),
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HybridInfo {
    pub fulltext: Vec<HybridText>,
    pub has_vector: bool,
    pub sharding: Vec<IndexColumn>,
}

/// One full-text part of a Hybrid index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HybridText {
    pub col_ids: Vec<i64>,
    pub analyzer: Option<String>,
    pub tokenizer: Option<String>,
    pub ngram_size: Option<u32>,
    pub token_filters: Vec<String>,
}

impl TableInfo {
    /// Reads TiDB's JSON. In the result, ids are distinct and every column that is referred to exists.
    pub fn from_json(json: &[u8]) -> Result<TableInfo, Cause> {
        table_json::parse(json).map_err(Cause::TableInfo)
    }

    pub fn column(&self, id: i64) -> Option<&ColumnInfo> {
        self.columns.iter().find(|column| column.id == id)
    }

    pub fn index(&self, id: i64) -> Option<&IndexInfo> {
        self.indexes.iter().find(|index| index.id == id)
    }

    /// The Fulltext and Hybrid indexes.
    pub fn search_indexes(&self) -> impl Iterator<Item = &IndexInfo> {
        self.indexes.iter().filter(|index| !matches!(index.kind, IndexKind::Other))
    }
}
