//! Looking things up in a table's schema.

use crate::internal::Refusal;
use crate::v1::{Column, ColumnType, FtsFieldLayout, FullTextIndexDef, TableSchema};

impl ColumnType {
    /// Every type that a column can have.
    pub const ALL: [ColumnType; 11] = [
        Self::Text,
        Self::Int,
        Self::Float,
        Self::Bool,
        Self::Timestamp,
        Self::Unsigned,
        Self::Decimal,
        Self::Date,
        Self::Datetime,
        Self::Time,
        Self::Bytes,
    ];

    /// The name that users write.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unspecified",
            Self::Text => "text",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Timestamp => "timestamp",
            Self::Unsigned => "unsigned",
            Self::Decimal => "decimal",
            Self::Date => "date",
            Self::Datetime => "datetime",
            Self::Time => "time",
            Self::Bytes => "bytes",
        }
    }
}

impl FtsFieldLayout {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "Unspecified",
            Self::LegacyBody => "LegacyBody",
            Self::ColIdString => "ColIdString",
        }
    }
}

impl FullTextIndexDef {
    /// The indexed columns in DDL order, from either encoding.
    pub fn logical_col_ids(&self) -> &[i64] {
        if self.col_ids.is_empty() { std::slice::from_ref(&self.col_id) } else { &self.col_ids }
    }
}

impl TableSchema {
    /// Ends the name of a table until its restore is finished. No other name can have it.
    pub const RESTORING: &str = " (restoring)";

    pub fn is_restoring(&self) -> bool {
        self.name.ends_with(Self::RESTORING)
    }

    /// As in SQL, the letter case of a column's name does not matter.
    pub fn column(&self, name: &str) -> Result<&Column, Refusal> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact
            .or_else(|| self.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase()))
            .ok_or_else(|| {
                let known = list(self.columns.iter().map(|column| &column.name));
                Refusal::invalid(format!("table `{}` has no column `{name:.80}`; it has {known}", self.name))
            })
    }

    /// The column with this id, unless it was dropped.
    pub fn column_by_id(&self, col_id: i64) -> Option<&Column> {
        self.columns.iter().find(|column| column.col_id == col_id)
    }

    /// The names of those of these columns that the table has.
    pub fn column_names(&self, col_ids: &[i64]) -> Vec<String> {
        let columns = col_ids.iter().filter_map(|&col_id| self.column_by_id(col_id));
        columns.map(|column| column.name.clone()).collect()
    }

    /// The columns that identify a row: the sharding columns, and then the rest of the primary key.
    pub fn identity_col_ids(&self) -> Vec<i64> {
        let rest = self.key_col_ids.iter().filter(|col_id| !self.shard_col_ids.contains(col_id));
        self.shard_col_ids.iter().chain(rest).copied().collect()
    }

    /// The index that serves searches under this name.
    pub fn index(&self, name: &str) -> Result<&FullTextIndexDef, Refusal> {
        let serving = || self.fulltext_indexes.iter().filter(|index| !index.replacement);
        serving().find(|index| index.name == name).ok_or_else(|| {
            let known = list(serving().map(|index| &index.name));
            Refusal::not_found(format!("table `{}` has no index `{name:.80}`; it has {known}", self.name))
        })
    }

    /// The index that is being built to take over this name.
    pub fn replacement(&self, name: &str) -> Option<&FullTextIndexDef> {
        self.fulltext_indexes.iter().find(|index| index.replacement && index.name == name)
    }

    /// The index with this id, serving or not.
    pub fn index_by_id(&self, index_id: i64) -> Option<&FullTextIndexDef> {
        self.fulltext_indexes.iter().find(|index| index.index_id == index_id)
    }
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
