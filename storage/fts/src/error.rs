//! Errors of metadata, of queries and of files.

use std::io;

use concord_codec::{Corrupt, SyntaxError};

use crate::IndexKey;

/// Tracked metadata that breaks an invariant.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LayoutError {
    #[error("{0} has no columns")]
    NoColumns(IndexKey),
    #[error("{0} has {1} columns, and the limit is {max}", max = crate::INDEX_COLUMNS_MAX)]
    TooManyColumns(IndexKey, usize),
    #[error("{0} lists column {1} twice")]
    RepeatedColumn(IndexKey, i64),
    #[error("{0} has {1} columns, but the LegacyBody layout holds exactly one; rebuild the index")]
    LegacyColumns(IndexKey, usize),
    #[error("{0} has field layout {1}, which this version of Concord does not know")]
    UnknownLayout(IndexKey, i32),
    #[error(
        "there is no parser `{0:.80}`; there are standard, english, multilingual, ngram, and ngram(1) to ngram(10)"
    )]
    UnknownParser(String),
}

/// A request that cannot be run.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum QueryError {
    #[error("query type {0} is not supported; ask for NO_SCORE or WITH_SCORE")]
    UnsupportedType(i32),
    #[error("match mode {0} is not supported; ask for ANY, ALL, PHRASE, PREFIX or BOOLEAN")]
    UnsupportedMode(i32),
    #[error("`{0}` applies only in mode `{1}`")]
    OnlyInMode(&'static str, &'static str),
    #[error("in the query: {0}")]
    Syntax(#[from] SyntaxError),
    #[error("the query has both an expression and a text or mode; give one")]
    TextAndExpression,
    #[error("a part of the expression is empty, or of a kind that this version of Concord does not know")]
    EmptyExpression,
    #[error("the matching rows have over {0} of a column that they are counted by; narrow the search")]
    TooManyValues(&'static str),
    #[error("the query names no index_id")]
    NoIndex,
    #[error("a query_text request needs exactly one string column with a column_id; use match_expr for several")]
    LegacyColumns,
    #[error("the query has both query_text and match_expr; give one")]
    BothForms,
    #[error("match_expr has no fields")]
    NoFields,
    #[error("the query is for index {requested}, but the tracked layout is that of {tracked}")]
    OtherIndex { requested: i64, tracked: IndexKey },
    #[error("column {col_id} is not in {index}, which has columns {col_ids:?}")]
    ColumnNotIndexed { index: IndexKey, col_id: i64, col_ids: Vec<i64> },
    #[error("the query lists column {0} twice")]
    RepeatedColumn(i64),
    #[error("the query asks for tokenizer `{requested}`, but the index was built with `{tracked}`")]
    OtherParser { requested: String, tracked: String },
    #[error("a column's weight must be from 0.001 to 1000, not {0}")]
    Weight(f64),
    #[error("the query asks for {found} {what}, and the limit is {limit}")]
    TooLarge { what: &'static str, found: usize, limit: usize },
}

/// Why a search that has begun does not end.
#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("the request was cancelled")]
    Cancelled,
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    File(#[from] FileError),
}

impl From<io::Error> for SearchError {
    fn from(error: io::Error) -> Self {
        Self::File(error.into())
    }
}

impl From<Corrupt> for SearchError {
    fn from(error: Corrupt) -> Self {
        Self::File(error.into())
    }
}

/// A failure to write or read an index file.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("index file is damaged: {0}")]
    Damaged(&'static str),
    #[error("index file has format {0}, which only a newer version of Concord reads")]
    NewerFormat(u32),
    #[error("the file holds no segment of {0}")]
    NoSegment(IndexKey),
    #[error("the file has fields {found:?} for {index}, but its tracked layout needs {expected:?}")]
    LayoutMismatch { index: IndexKey, expected: Vec<String>, found: Vec<String> },
    #[error(transparent)]
    Row(#[from] Corrupt),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tantivy(#[from] tantivy::TantivyError),
}
