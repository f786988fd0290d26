//! BM25F. Statistics stay integers until they are summed over the whole table, and every path
//! gets its scores from [`Scorer::score`], so equal rows score equally to the bit.

use crate::Query;

pub(crate) const K1: f64 = 1.2;
const B: f64 = 0.75;

/// What one query needs to know of a set of live rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// NULL and empty rows too.
    pub rows: u64,
    /// For each searched column, its tokens in all rows.
    pub column_tokens: Vec<u64>,
    /// For each pattern of the query, the rows that have it in any searched column.
    pub token_rows: Vec<u64>,
}

impl Statistics {
    /// Of no rows.
    pub fn empty(query: &Query) -> Self {
        Self { rows: 0, column_tokens: vec![0; query.columns.len()], token_rows: vec![0; query.patterns.len()] }
    }

    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.column_tokens.iter_mut().zip(&other.column_tokens).for_each(|(sum, more)| *sum += more);
        self.token_rows.iter_mut().zip(&other.token_rows).for_each(|(sum, more)| *sum += more);
    }
}

/// A query with the statistics of its table.
pub struct Scorer<'q> {
    pub(crate) query: &'q Query,
    /// For each term.
    pub(crate) idf: Vec<f64>,
    pub(crate) average_length: f64,
}

impl<'q> Scorer<'q> {
    pub fn new(query: &'q Query, table: &Statistics) -> Self {
        let rows = table.rows as f64;
        // libm, unlike the system's logarithm, rounds alike on every machine of a cluster.
        let idf = |token: usize| {
            let with_token = table.token_rows.get(token).map_or(0.0, |&count| count as f64);
            libm::log(1.0 + (rows - with_token + 0.5) / (with_token + 0.5))
        };
        let columns = query.columns.iter().zip(&table.column_tokens);
        let tokens = columns.fold(0.0, |sum, (column, &tokens)| sum + column.weight * tokens as f64);
        let idf = query.terms.iter().map(|term| term.patterns.iter().fold(0.0, |sum, &pattern| sum + idf(pattern)));
        Self { query, idf: idf.collect(), average_length: tokens / rows }
    }

    /// The [`damping`] of a row with these column lengths, given by position in the index.
    #[inline]
    pub(crate) fn damping(&self, length: impl Fn(usize) -> u32) -> f64 {
        damping(self.query.weigh(length), self.average_length)
    }

    /// A row's score, from the weighted frequency of each term in it.
    #[inline]
    pub(crate) fn score(&self, damping: f64, frequency: impl Fn(usize) -> f64) -> f64 {
        self.query.scoring.iter().fold(0.0, |sum, &term| sum + self.term_score(term, frequency(term), damping))
    }

    #[inline]
    pub(crate) fn term_score(&self, term: usize, frequency: f64, damping: f64) -> f64 {
        // In a table with no text at all, the damping is not a number.
        if frequency == 0.0 { 0.0 } else { self.idf[term] * frequency * (K1 + 1.0) / (frequency + damping) }
    }
}

/// How much a row's length holds back the score of its tokens.
#[inline]
pub(crate) fn damping(length: f64, average_length: f64) -> f64 {
    K1 * (1.0 - B + B * length / average_length)
}
