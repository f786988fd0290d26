//! Matching and scoring rows that are in no segment, by reading their text.

use concord_codec::Corrupt;
use concord_codec::cells::{self, Cell};
use concord_proto::v1::MatchMode;

use crate::{Query, Scorer, Statistics};

/// Reads rows one at a time, and answers for the last one read.
pub struct RowMatcher<'q> {
    query: &'q Query,
    /// By position in the index.
    lengths: Vec<u32>,
    /// For each distinct token, by position in the index.
    occurrences: Vec<u32>,
}

impl<'q> RowMatcher<'q> {
    pub fn new(query: &'q Query) -> Self {
        let positions = query.columns.last().map_or(1, |column| column.position + 1);
        Self { query, lengths: vec![0; positions], occurrences: vec![0; positions * query.tokens.len()] }
    }

    /// Reads a row's cells, and says whether it matches.
    pub fn read(&mut self, row: &[u8]) -> Result<bool, Corrupt> {
        let (query, positions) = (self.query, self.lengths.len());
        self.lengths.fill(0);
        self.occurrences.fill(0);
        cells::for_each(row, |col_id, cell| {
            let column = query.columns.iter().find(|column| column.col_id == col_id);
            let (Some(column), Cell::Text(text)) = (column, cell) else { return };
            query.parser.tokenize(text, |token| {
                self.lengths[column.position] += 1;
                if let Some(&number) = query.token_numbers.get(token) {
                    self.occurrences[number * positions + column.position] += 1;
                }
            });
        })?;
        Ok(match query.mode {
            MatchMode::Any => self.present().any(|present| present),
            MatchMode::All => !query.tokens.is_empty() && self.present().all(|present| present),
        })
    }

    pub fn add_to(&self, statistics: &mut Statistics) {
        statistics.rows += 1;
        for (sum, column) in statistics.column_tokens.iter_mut().zip(&self.query.columns) {
            *sum += u64::from(self.lengths[column.position]);
        }
        for (rows, present) in statistics.token_rows.iter_mut().zip(self.present()) {
            *rows += u64::from(present);
        }
    }

    /// The score of a matching row; 0 in a query without scores.
    pub fn score(&self, scorer: &Scorer) -> f64 {
        if !self.query.is_scored() {
            return 0.0;
        }
        let positions = self.lengths.len();
        let damping = scorer.damping(|position| self.lengths[position]);
        scorer.score(damping, |token| self.query.weigh(|position| self.occurrences[token * positions + position]))
    }

    fn present(&self) -> impl Iterator<Item = bool> {
        self.occurrences.chunks_exact(self.lengths.len()).map(|columns| columns.iter().any(|&count| count > 0))
    }
}
