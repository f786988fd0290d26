//! Searching one part, in two steps: its statistics, and then, with those of the whole table, its hits.

mod bounds;
mod matches;
mod ranked;
mod token;

use std::sync::Arc;

use concord_proto::v1::MatchMode;

use self::token::Token;
use crate::{FileError, Part, Query, Scorer, Statistics, TopHits};

/// A query's tokens, looked up in one part.
pub struct PartSearch {
    part: Arc<Part>,
    /// For each distinct token of the query; `None` if the segment lacks it.
    tokens: Vec<Option<Token>>,
}

impl PartSearch {
    pub fn new(part: Arc<Part>, query: &Query) -> Result<Self, FileError> {
        let tokens = query.tokens.iter().map(|token| Token::look_up(&part.segment, token)).collect::<Result<_, _>>()?;
        Ok(Self { part, tokens })
    }

    /// The most postings that the search can read, as a measure of its cost.
    pub fn postings(&self) -> u64 {
        self.tokens.iter().flatten().map(|token| u64::from(token.summary.documents)).sum()
    }

    pub fn add_statistics(&self, query: &Query, statistics: &mut Statistics) -> Result<(), FileError> {
        statistics.rows += u64::from(self.part.rows());
        for (sum, column) in statistics.column_tokens.iter_mut().zip(&query.columns) {
            *sum += self.part.column_tokens[column.position];
        }
        for (number, token) in self.present() {
            statistics.token_rows[number] += u64::from(token.live_documents(&self.part, query, number)?);
        }
        Ok(())
    }

    /// Offers `top` every hit that can be among its best.
    pub fn collect(&self, scorer: &Scorer, top: &mut TopHits) -> Result<(), FileError> {
        let query = scorer.query;
        if query.limit() == 0 || !self.can_match(query) {
            return Ok(());
        }
        let hits = match query.is_scored() {
            true => ranked::best(self, scorer, top.floor())?,
            false => matches::first(self, query)?,
        };
        hits.into_iter().for_each(|hit| top.offer(hit.score, || self.part.segment.keys.key(hit.key)));
        Ok(())
    }

    /// The exact number of matching live rows.
    pub fn count(&self, query: &Query) -> Result<u64, FileError> {
        match &self.tokens[..] {
            _ if !self.can_match(query) => Ok(0),
            [Some(only)] => only.live_documents(&self.part, query, 0).map(u64::from),
            _ => matches::count(self, query),
        }
    }

    fn can_match(&self, query: &Query) -> bool {
        let present = self.present().count();
        self.part.rows() > 0 && present > 0 && (query.mode == MatchMode::Any || present == self.tokens.len())
    }

    /// The tokens that the segment has, with their numbers in the query.
    fn present(&self) -> impl Iterator<Item = (usize, &Token)> {
        self.tokens.iter().enumerate().filter_map(|(number, token)| Some((number, token.as_ref()?)))
    }
}
