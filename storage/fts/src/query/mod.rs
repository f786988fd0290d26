//! A search request, checked and bound to the physical layout of one tracked index. Both request
//! forms, and both the indexed and the brute-force path, go through the one constructor here.

mod boolean;
mod compile;
mod tree;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use concord_proto::internal::Selection;
use concord_proto::v1::expression::Kind;
use concord_proto::v1::{Expression, FtsMatchField, FtsQueryInfo, FtsQueryType, MatchMode};

use self::compile::{Compiled, Compiler, Words};
pub(crate) use self::tree::{Clauses, Expander, Node, Pattern, Term};
use crate::{Parser, QueryError, SearchError, TrackedFtsIndexMeta};

/// The most hits that one search returns.
pub const HITS_MAX: usize = 10_000;
const HITS_DEFAULT: u32 = 10;
const TEXT_BYTES_MAX: usize = 64 << 10;
const CLAUSES_MAX: usize = 4096;
/// A prefix of this length fits only a small part of a dictionary.
const NARROW_PREFIX_CHARS: usize = 3;
const DEPTH_MAX: usize = 16;
pub(crate) const DISTINCT_TERMS_MAX: usize = 1024;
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
pub struct Query {
    pub(crate) parser: Parser,
    /// In the index's order, whatever the request's, so that sums round alike.
    pub(crate) columns: Vec<SearchedColumn>,
    pub(crate) searches_every_column: bool,
    /// Distinct, in order of first appearance.
    pub(crate) patterns: Vec<Pattern>,
    /// For each pattern; `None` for an exact one.
    pub(crate) expanders: Vec<Option<Expander>>,
    /// Distinct too.
    pub(crate) terms: Vec<Term>,
    /// The terms that score, in the query's order. A repeated one scores once for each repeat.
    pub(crate) scoring: Vec<usize>,
    pub(crate) tree: Node,
    /// Any row with a scoring term, and with those that the tree requires, is a match.
    pub(crate) is_flat: bool,
    pub(crate) selection: Selection,
    scored: bool,
    limit: usize,
    cancelled: Option<Arc<AtomicBool>>,
}

/// What can be said of a request before it is bound.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outline {
    pub index_id: i64,
    pub text_bytes: usize,
    pub expands: Expands,
    clauses: usize,
}

/// How far a request may walk through a dictionary, for its prefixes and typos.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expands {
    #[default]
    Never,
    /// For one prefix of several letters.
    Narrowly,
    Far,
}

impl Outline {
    fn add_words(&mut self, words: Words) -> Result<(), QueryError> {
        let mode = words.check()?;
        self.text_bytes += words.text.len();
        let letters = words.text.chars().rev().take_while(|letter| letter.is_alphanumeric()).take(NARROW_PREFIX_CHARS);
        let is_narrow = self.expands == Expands::Never && letters.count() == NARROW_PREFIX_CHARS;
        self.expands = match mode {
            _ if words.typos > 0 => Expands::Far,
            MatchMode::Prefix if is_narrow => Expands::Narrowly,
            MatchMode::Prefix => Expands::Far,
            MatchMode::Boolean if words.text.contains('*') => Expands::Far,
            _ => self.expands,
        };
        at_most("bytes of text", self.text_bytes, TEXT_BYTES_MAX)
    }

    fn add(&mut self, expression: &Expression, depth: usize) -> Result<(), QueryError> {
        match &expression.kind {
            Some(Kind::Match(words)) => self.add_words(words.into()),
            Some(Kind::Group(group)) => {
                self.clauses += group.clauses.len();
                at_most("levels of groups", depth + 1, DEPTH_MAX)?;
                at_most("clauses", self.clauses, CLAUSES_MAX)?;
                group
                    .clauses
                    .iter()
                    .flat_map(|clause| &clause.expression)
                    .try_for_each(|inner| self.add(inner, depth + 1))
            }
            _ => Ok(()),
        }
    }
}

impl Query {
    /// Checks what can be checked without a shard.
    pub fn validate_info(info: &FtsQueryInfo) -> Result<Outline, QueryError> {
        if !matches!(FtsQueryType::try_from(info.query_type), Ok(FtsQueryType::NoScore | FtsQueryType::WithScore)) {
            return Err(QueryError::UnsupportedType(info.query_type));
        }
        let mut outline = Outline { index_id: info.index_id.ok_or(QueryError::NoIndex)?, ..Outline::default() };
        match &info.match_expr {
            Some(_) if !info.query_text.is_empty() => return Err(QueryError::BothForms),
            Some(wanted) if wanted.fields.is_empty() => return Err(QueryError::NoFields),
            Some(wanted) if wanted.expression.is_some() && (!wanted.text.is_empty() || wanted.mode != 0) => {
                return Err(QueryError::TextAndExpression);
            }
            Some(wanted) => {
                let mut weights = wanted.fields.iter().filter_map(|field| field.weight);
                if let Some(weight) = weights.find(|weight| !WEIGHTS.contains(weight)) {
                    return Err(QueryError::Weight(weight));
                }
                wanted.expression.iter().try_for_each(|expression| outline.add(expression, 0))?;
            }
            None => drop(legacy_field(info)?),
        }
        outline.add_words(plain_words(info))?;
        at_most("hits", Self::limit_of(info), HITS_MAX)?;
        Ok(outline)
    }

    /// Validates the request and binds it to the tracked layout.
    pub fn new_with_index_layout(
        info: &FtsQueryInfo,
        layout: &TrackedFtsIndexMeta,
        parser: Parser,
    ) -> Result<Self, QueryError> {
        let requested = Self::validate_info(info)?.index_id;
        if requested != layout.key().index_id {
            return Err(QueryError::OtherIndex { requested, tracked: layout.key() });
        }
        if !info.query_tokenizer.is_empty() && Parser::from_name(&info.query_tokenizer) != Ok(parser) {
            let requested = info.query_tokenizer.clone();
            return Err(QueryError::OtherParser { requested, tracked: parser.versioned_name() });
        }
        let columns = match &info.match_expr {
            Some(wanted) => bind(&wanted.fields, layout)?,
            None => bind(&[legacy_field(info)?], layout)?,
        };
        let mut compiler = Compiler::new(parser);
        let tree = match info.match_expr.as_ref().and_then(|wanted| wanted.expression.as_ref()) {
            Some(expression) => compiler.expression(Some(expression), 0)?,
            None => compiler.words(plain_words(info), 0)?,
        };
        let Compiled { patterns, terms, scoring, tree } = compiler.finish(tree)?;
        Ok(Self {
            parser,
            searches_every_column: columns.len() == layout.col_ids().len(),
            columns,
            expanders: patterns.iter().map(Expander::of).collect(),
            patterns,
            is_flat: tree.is_flat(&scoring),
            terms,
            scoring,
            tree,
            selection: Selection::default(),
            scored: info.query_type() == FtsQueryType::WithScore,
            limit: Self::limit_of(info),
            cancelled: None,
        })
    }

    pub fn selecting(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Once `cancelled` is set, work for this query gives up at its next window, token or row.
    pub fn cancelled_by(self, cancelled: Arc<AtomicBool>) -> Self {
        Self { cancelled: Some(cancelled), ..self }
    }

    #[inline]
    pub fn go_on(&self) -> Result<(), SearchError> {
        let cancelled = self.cancelled.as_ref().is_some_and(|cancelled| cancelled.load(Ordering::Relaxed));
        if cancelled { Err(SearchError::Cancelled) } else { Ok(()) }
    }

    /// The most hits that a request asks for.
    pub fn limit_of(info: &FtsQueryInfo) -> usize {
        info.top_k.unwrap_or(HITS_DEFAULT) as usize
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    pub fn is_scored(&self) -> bool {
        self.scored
    }

    /// Whether hits are ordered by their scores. If not, they are scored only once they have won.
    pub fn is_ranked(&self) -> bool {
        self.scored && self.selection.sort.is_empty() && !self.selection.key_order
    }

    /// The most hits to return.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether it may read most of its tokens' postings, and not only those near the best rows.
    pub fn is_exhaustive(&self) -> bool {
        let Selection { filter, sort, count, count_by, .. } = &self.selection;
        let has_phrase = self.terms.iter().any(|term| term.patterns.len() > 1);
        *count || filter.is_some() || !sort.is_empty() || !count_by.is_empty() || has_phrase || !self.is_flat
    }

    /// The positions of the searched columns in the index, as bits.
    pub(crate) fn column_bits(&self) -> u64 {
        self.columns.iter().fold(0, |bits, column| bits | 1 << column.position)
    }

    /// The weighted sum of a count, given by position in the index, over the searched columns.
    #[inline]
    pub(crate) fn weigh(&self, count: impl Fn(usize) -> u32) -> f64 {
        self.columns.iter().fold(0.0, |sum, column| sum + column.weight * f64::from(count(column.position)))
    }
}

/// The text of a request that has no expression.
fn plain_words(info: &FtsQueryInfo) -> Words<'_> {
    let (text, mode) = info.match_expr.as_ref().map_or((&info.query_text, 0), |wanted| (&wanted.text, wanted.mode));
    Words { text, mode, at_least: 0, slop: 0, typos: 0 }
}

pub(crate) fn at_most(what: &'static str, found: usize, limit: usize) -> Result<(), QueryError> {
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
