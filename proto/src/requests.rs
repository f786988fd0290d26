//! Short ways to build the requests that programs send most.

use crate::v1::{
    ColumnSpec, ColumnType, CountBy, CreateTableRequest, Expression, Field, Filter, Highlight, IndexSpec, MatchMode,
    SearchColumn, SearchRequest, SearchResponse, SortColumn, Value,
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

    pub fn with_parser(self, parser: impl Into<String>) -> Self {
        Self { parser: parser.into(), ..self }
    }
}

impl SearchRequest {
    /// The ten best rows with any of the words.
    pub fn new(table: impl Into<String>, index: impl Into<String>, text: impl Into<String>) -> Self {
        Self { table: table.into(), index: index.into(), text: text.into(), ..Self::default() }
    }

    /// The ten best rows that an expression matches.
    pub fn matching(table: impl Into<String>, index: impl Into<String>, expression: impl Into<Expression>) -> Self {
        Self { expression: Some(expression.into()), ..Self::new(table, index, "") }
    }

    pub fn with_filter(self, filter: Filter) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Sorts by this column, after any that were named before.
    pub fn with_sort(mut self, name: impl Into<String>, descending: bool) -> Self {
        self.sort.push(SortColumn { name: name.into(), descending });
        self
    }

    pub fn with_count_by(mut self, column: impl Into<String>) -> Self {
        self.count_by.push(CountBy { column: column.into(), limit: None });
        self
    }

    pub fn with_highlight(self) -> Self {
        Self { highlight: Some(Highlight::default()), ..self }
    }

    /// The request for the page after this one, which does not count again. `None` after the last.
    pub fn after_page(&self, page: &SearchResponse) -> Option<Self> {
        page.next.clone().map(|after| Self { after, count: false, count_by: Vec::new(), ..self.clone() })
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
