//! Short ways to build the requests that programs send most.

use crate::v1::{
    ColumnSpec, ColumnType, CountBy, CreateTableRequest, DeleteWhereRequest, Expression, Field, Filter, Highlight,
    IndexSpec, Key, MatchMode, ReadMode, ScanRequest, SearchColumn, SearchRequest, SearchResponse, SortColumn, Value,
};

impl ColumnSpec {
    /// A column of this type.
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self { name: name.into(), r#type: column_type.into() }
    }
}

impl CreateTableRequest {
    /// A table with no columns yet.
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
    /// An index over these text columns, with the `standard` parser.
    pub fn new(table: impl Into<String>, index: impl Into<String>, columns: &[&str]) -> Self {
        let columns = columns.iter().map(|&column| column.to_owned()).collect();
        Self { table: table.into(), index: index.into(), columns, parser: String::new() }
    }

    /// Cuts text into tokens with this parser, such as `english`.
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

    /// Sorts by this column, after any that were named before.
    pub fn with_sort(mut self, name: impl Into<String>, descending: bool) -> Self {
        self.sort.push(SortColumn { name: name.into(), descending });
        self
    }

    /// Also counts all matches by their values in this column.
    pub fn with_count_by(mut self, column: impl Into<String>) -> Self {
        self.count_by.push(CountBy { column: column.into(), limit: None });
        self
    }

    /// Also returns a snippet of each searched column that has a match.
    pub fn with_highlight(self) -> Self {
        Self { highlight: Some(Highlight::default()), ..self }
    }

    /// The request for the page after this one, which does not count again. `None` after the last.
    pub fn after_page(&self, page: &SearchResponse) -> Option<Self> {
        page.next.clone().map(|after| Self { after, count: false, count_by: Vec::new(), ..self.clone() })
    }

    /// Chooses how the words must match. The text is syntax only in [`MatchMode::Boolean`].
    pub fn with_mode(self, mode: MatchMode) -> Self {
        Self { mode: mode.into(), ..self }
    }

    /// Returns up to this many hits.
    pub fn with_limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Also counts all matches, exactly.
    pub fn with_count(self) -> Self {
        Self { count: true, ..self }
    }

    /// Lets a word be up to this many edits away, at most 2.
    pub fn with_typos(self, typos: u32) -> Self {
        Self { typos, ..self }
    }

    /// With [`MatchMode::Phrase`]: how many other words may lie between the first and the last.
    pub fn with_slop(self, slop: u32) -> Self {
        Self { slop, ..self }
    }

    /// With [`MatchMode::Any`]: how many different words a row needs.
    pub fn with_at_least(self, at_least: u32) -> Self {
        Self { at_least, ..self }
    }

    /// Returns only these columns of each row.
    pub fn with_select(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { select: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Returns no rows, but only their keys.
    pub fn with_keys_only(self) -> Self {
        Self { keys_only: true, ..self }
    }

    /// Returns matches in key order, without scores.
    pub fn with_no_score(self) -> Self {
        Self { no_score: true, ..self }
    }

    /// Also says how each score came about.
    pub fn with_explain(self) -> Self {
        Self { explain: true, ..self }
    }

    /// Goes on from the `next` of a page of the same search.
    pub fn with_after(self, cursor: impl Into<String>) -> Self {
        Self { after: cursor.into(), ..self }
    }

    /// Chooses whether the answer may be stale.
    pub fn with_read(self, read: ReadMode) -> Self {
        Self { read: read.into(), ..self }
    }

    /// Searches this column. A request that names none searches all of the index's.
    pub fn with_column(mut self, name: impl Into<String>, weight: f64) -> Self {
        self.columns.push(SearchColumn { name: name.into(), weight: Some(weight) });
        self
    }
}

impl ScanRequest {
    /// The first hundred rows of a table.
    pub fn new(table: impl Into<String>) -> Self {
        Self { table: table.into(), ..Self::default() }
    }

    /// The first key to read, or its leading columns, or the `next` of the page before.
    pub fn with_start(self, key: impl Into<Key>) -> Self {
        Self { start: Some(key.into()), ..self }
    }

    /// The first key not to read, or its leading columns.
    pub fn with_end(self, key: impl Into<Key>) -> Self {
        Self { end: Some(key.into()), ..self }
    }

    /// Returns up to this many rows.
    pub fn with_limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Chooses whether the answer may be stale.
    pub fn with_read(self, read: ReadMode) -> Self {
        Self { read: read.into(), ..self }
    }
}

impl DeleteWhereRequest {
    /// A delete that still needs a filter or a value of a sharding column.
    pub fn new(table: impl Into<String>) -> Self {
        Self { table: table.into(), ..Self::default() }
    }
}

macro_rules! selects_rows {
    ($($request:ty),*) => {$(
        impl $request {
            /// Takes only the rows that pass this filter, and any that was given before.
            pub fn with_filter(mut self, filter: Filter) -> Self {
                self.filter = Some(match self.filter.take() {
                    Some(earlier) => Filter::and([earlier, filter]),
                    None => filter,
                });
                self
            }

            /// Takes only the rows with this value in a sharding column, by adding it to `within`.
            pub fn with_shard_value(mut self, column: impl Into<String>, value: impl Into<Value>) -> Self {
                self.within.push(Field { column: column.into(), value: Some(value.into()) });
                self
            }
        }
    )*};
}
selects_rows!(SearchRequest, ScanRequest, DeleteWhereRequest);
