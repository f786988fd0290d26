//! Short ways to build the requests that programs send most.

use crate::v1::{
    ColumnSpec, ColumnType, CreateTableRequest, Field, IndexSpec, MatchMode, SearchColumn, SearchRequest, Value,
};

impl ColumnSpec {
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self { name: name.into(), r#type: column_type.into() }
    }
}

impl CreateTableRequest {
    pub fn new(table: impl Into<String>) -> Self {
        Self { table: table.into(), ..Self::default() }
    }

    /// Adds a column to the primary key.
    pub fn key(mut self, name: impl Into<String>, column_type: ColumnType) -> Self {
        self.key.push(ColumnSpec::new(name, column_type));
        self
    }

    /// Makes a column, which must be added too, the next sharding column.
    pub fn shard_by(mut self, name: impl Into<String>) -> Self {
        self.shard_by.push(name.into());
        self
    }

    /// Adds a nullable column.
    pub fn column(mut self, name: impl Into<String>, column_type: ColumnType) -> Self {
        self.columns.push(ColumnSpec::new(name, column_type));
        self
    }
}

impl IndexSpec {
    pub fn new(table: impl Into<String>, index: impl Into<String>, columns: &[&str]) -> Self {
        let columns = columns.iter().map(|&column| column.to_owned()).collect();
        Self { table: table.into(), index: index.into(), columns, parser: String::new() }
    }
}

impl SearchRequest {
    /// The ten best rows with any of the words.
    pub fn new(table: impl Into<String>, index: impl Into<String>, text: impl Into<String>) -> Self {
        Self { table: table.into(), index: index.into(), text: text.into(), ..Self::default() }
    }

    pub fn with_mode(self, mode: MatchMode) -> Self {
        Self { mode: mode.into(), ..self }
    }

    pub fn with_limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub fn with_count(self) -> Self {
        Self { count: true, ..self }
    }

    /// Searches only the rows with this value in a sharding column.
    pub fn with_shard_value(mut self, column: impl Into<String>, value: impl Into<Value>) -> Self {
        self.within.push(Field { column: column.into(), value: Some(value.into()) });
        self
    }

    /// Searches this column. A request that names none searches all of the index's.
    pub fn with_column(mut self, name: impl Into<String>, weight: f64) -> Self {
        self.columns.push(SearchColumn { name: name.into(), weight: Some(weight) });
        self
    }
}
