//! A search request, checked and bound to the physical layout of one tracked index. Both request
//! forms, and both the indexed and the brute-force path, go through the one constructor here.

use std::ops::RangeInclusive;

use concord_proto::v1::{FtsMatchField, FtsQueryInfo, FtsQueryType, MatchMode};
use foldhash::fast::FixedState;
use hashbrown::HashMap;

use crate::{Parser, QueryError, TrackedFtsIndexMeta};

/// The most hits that one search returns.
pub const HITS_MAX: usize = 10_000;
const HITS_DEFAULT: u32 = 10;
const TEXT_BYTES_MAX: usize = 64 << 10;
pub(crate) const DISTINCT_TOKENS_MAX: usize = 1024;
const WEIGHTS: RangeInclusive<f64> = 0.001..=1000.0;

/// MySQL's codes for VARCHAR, the four sizes of TEXT, VAR_STRING and STRING.
const STRING_TYPES: [i32; 7] = [15, 249, 250, 251, 252, 253, 254];

/// One searched column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SearchedColumn {
    pub col_id: i64,
    /// Its place in the tracked index.
    pub position: usize,
    pub weight: f64,
}

/// An executable query.
#[derive(Debug)]
pub struct Query {
    pub(crate) parser: Parser,
    /// In the index's order, whatever the request's, so that sums round alike.
    pub(crate) columns: Vec<SearchedColumn>,
    pub(crate) searches_every_column: bool,
    /// Distinct, in order of first appearance.
    pub(crate) tokens: Vec<Box<[u8]>>,
    pub(crate) token_numbers: HashMap<Box<[u8]>, usize, FixedState>,
    /// The query's text as places in `tokens`. A repeated word scores once for each repeat.
    pub(crate) words: Vec<usize>,
    pub(crate) mode: MatchMode,
    scored: bool,
    limit: usize,
}

impl Query {
    /// Checks what can be checked without a shard, and returns the id of the index to search.
    pub fn validate_info(info: &FtsQueryInfo) -> Result<i64, QueryError> {
        if !matches!(FtsQueryType::try_from(info.query_type), Ok(FtsQueryType::NoScore | FtsQueryType::WithScore)) {
            return Err(QueryError::UnsupportedType(info.query_type));
        }
        let index_id = info.index_id.ok_or(QueryError::NoIndex)?;
        match &info.match_expr {
            Some(_) if !info.query_text.is_empty() => return Err(QueryError::BothForms),
            Some(expression) if expression.fields.is_empty() => return Err(QueryError::NoFields),
            Some(expression) => {
                MatchMode::try_from(expression.mode).map_err(|_| QueryError::UnsupportedMode(expression.mode))?;
                let mut weights = expression.fields.iter().filter_map(|field| field.weight);
                if let Some(weight) = weights.find(|weight| !WEIGHTS.contains(weight)) {
                    return Err(QueryError::Weight(weight));
                }
            }
            None => drop(legacy_field(info)?),
        }
        at_most("bytes of text", text(info).len(), TEXT_BYTES_MAX)?;
        at_most("hits", Self::limit_of(info), HITS_MAX)?;
        Ok(index_id)
    }

    /// Validates the request and binds it to the tracked layout.
    pub fn new_with_index_layout(
        info: &FtsQueryInfo,
        layout: &TrackedFtsIndexMeta,
        parser: Parser,
    ) -> Result<Self, QueryError> {
        let requested = Self::validate_info(info)?;
        if requested != layout.key().index_id {
            return Err(QueryError::OtherIndex { requested, tracked: layout.key() });
        }
        if !info.query_tokenizer.is_empty() && Parser::from_name(&info.query_tokenizer) != Ok(parser) {
            let requested = info.query_tokenizer.clone();
            return Err(QueryError::OtherParser { requested, tracked: parser.versioned_name() });
        }
        let (columns, mode) = match &info.match_expr {
            Some(expression) => (bind(&expression.fields, layout)?, expression.mode()),
            None => (bind(&[legacy_field(info)?], layout)?, MatchMode::Any),
        };

        let (mut tokens, mut words) = (Vec::new(), Vec::new());
        let mut token_numbers = HashMap::default();
        parser.tokenize(text(info), |token| {
            words.push(*token_numbers.entry(token.into()).or_insert_with(|| {
                tokens.push(token.into());
                tokens.len() - 1
            }));
        });
        at_most("different words", tokens.len(), DISTINCT_TOKENS_MAX)?;

        let searches_every_column = columns.len() == layout.col_ids().len();
        let scored = info.query_type() == FtsQueryType::WithScore;
        Ok(Self {
            parser,
            columns,
            searches_every_column,
            tokens,
            token_numbers,
            words,
            mode,
            scored,
            limit: Self::limit_of(info),
        })
    }

    /// The most hits that a request asks for.
    pub fn limit_of(info: &FtsQueryInfo) -> usize {
        info.top_k.unwrap_or(HITS_DEFAULT) as usize
    }

    pub fn is_scored(&self) -> bool {
        self.scored
    }

    /// The most hits to return.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The weighted sum of a count, given by position in the index, over the searched columns.
    #[inline]
    pub(crate) fn weigh(&self, count: impl Fn(usize) -> u32) -> f64 {
        self.columns.iter().fold(0.0, |sum, column| sum + column.weight * f64::from(count(column.position)))
    }
}

fn text(info: &FtsQueryInfo) -> &str {
    info.match_expr.as_ref().map_or(&info.query_text, |expression| &expression.text)
}

fn at_most(what: &'static str, found: usize, limit: usize) -> Result<(), QueryError> {
    if found > limit { Err(QueryError::TooLarge { what, found, limit }) } else { Ok(()) }
}

fn legacy_field(info: &FtsQueryInfo) -> Result<FtsMatchField, QueryError> {
    match &info.columns[..] {
        [column] if STRING_TYPES.contains(&column.tp) => {
            Ok(FtsMatchField { col_id: column.column_id.ok_or(QueryError::LegacyColumns)?, weight: None })
        }
        _ => Err(QueryError::LegacyColumns),
    }
}

fn bind(fields: &[FtsMatchField], layout: &TrackedFtsIndexMeta) -> Result<Vec<SearchedColumn>, QueryError> {
    let mut columns: Vec<SearchedColumn> = Vec::with_capacity(layout.col_ids().len());
    for &FtsMatchField { col_id, weight } in fields {
        let position = layout.position(col_id).ok_or_else(|| QueryError::ColumnNotIndexed {
            index: layout.key(),
            col_id,
            col_ids: layout.col_ids().to_vec(),
        })?;
        if columns.iter().any(|column| column.position == position) {
            return Err(QueryError::RepeatedColumn(col_id));
        }
        columns.push(SearchedColumn { col_id, position, weight: weight.unwrap_or(1.0) });
    }
    columns.sort_by_key(|column| column.position);
    Ok(columns)
}
