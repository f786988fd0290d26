//! Matching, scoring and explaining rows by reading their text.

use concord_codec::Corrupt;
use concord_codec::cells::{self, Cell};
use concord_proto::v1::{Explanation, TermScore};
use foldhash::HashMap;

use crate::cut_row::tag;
use crate::query::{Expander, Pattern};
use crate::{CutRow, Query, Scorer, Statistics};

/// Reads rows one at a time, and answers for the last one read.
pub struct RowMatcher<'q> {
    pub(crate) query: &'q Query,
    /// The query's patterns, with their numbers.
    exact: HashMap<&'q [u8], usize>,
    /// The same, with their tags.
    tagged: Vec<(u16, &'q [u8], usize)>,
    expanding: Vec<(&'q Expander, usize)>,
    /// By position in the index.
    lengths: Vec<u32>,
    /// Where in a column each pattern was found, by position in the index.
    places: Vec<Vec<u32>>,
}

impl<'q> RowMatcher<'q> {
    pub fn new(query: &'q Query) -> Self {
        let positions = query.columns.last().map_or(1, |column| column.position + 1);
        let exact = |(pattern, number): (&'q Pattern, _)| match pattern {
            Pattern::Exact(token) => Some((&token[..], number)),
            _ => None,
        };
        let expanding = query.expanders.iter().zip(0..).filter_map(|(found, number)| Some((found.as_ref()?, number)));
        let exact: HashMap<_, _> = query.patterns.iter().zip(0..).filter_map(exact).collect();
        Self {
            query,
            tagged: exact.iter().map(|(&token, &number)| (tag(token), token, number)).collect(),
            exact,
            expanding: expanding.collect(),
            lengths: vec![0; positions],
            places: vec![Vec::new(); positions * query.patterns.len()],
        }
    }

    /// Reads a row's cells, and says whether its text matches.
    pub fn read(&mut self, row: &[u8]) -> Result<bool, Corrupt> {
        let Self { query, exact, expanding, lengths, places, .. } = self;
        lengths.fill(0);
        places.iter_mut().for_each(Vec::clear);
        let positions = lengths.len();
        cells::for_each(row, |col_id, cell| {
            let column = query.columns.iter().find(|column| column.col_id == col_id);
            let (Some(column), Cell::Text(text)) = (column, cell) else { return };
            let length = &mut lengths[column.position];
            query.parser.tokenize(text, |token| {
                let fitting = expanding.iter().filter(|(expander, _)| expander.fits(token)).map(|(_, number)| number);
                for number in exact.get(token).into_iter().chain(fitting) {
                    places[number * positions + column.position].push(*length);
                }
                *length += 1;
            });
        })?;
        Ok(self.matches())
    }

    /// Like [`Self::read`], for a row that was cut for the query's index.
    pub fn read_cut(&mut self, row: &CutRow) -> bool {
        let Self { query, tagged, expanding, lengths, places, .. } = self;
        let (positions, mut has_any) = (lengths.len(), false);
        for position in query.columns.iter().map(|column| column.position) {
            let (tags, text) = row.column(position);
            lengths[position] = tags.len() as u32;
            let mut find = |number: usize, may_fit: bool, fits: &dyn Fn(usize) -> bool| {
                let places = &mut places[number * positions + position];
                places.clear();
                if may_fit {
                    places.extend((0..tags.len() as u32).filter(|&nth| fits(nth as usize)));
                    has_any |= !places.is_empty();
                }
            };
            for &(tag, token, number) in &*tagged {
                find(number, tags.contains(&tag), &|nth| tags[nth] == tag && text(nth) == token);
            }
            expanding.iter().for_each(|&(expander, number)| find(number, true, &|nth| expander.fits(text(nth))));
        }
        if has_any { self.matches() } else { self.query.tree.holds(&|_| false, true) }
    }

    fn matches(&self) -> bool {
        self.query.tree.holds(&|term| self.frequency(term) > 0.0, true)
    }

    pub fn add_to(&self, statistics: &mut Statistics) {
        statistics.rows += 1;
        for (sum, column) in statistics.column_tokens.iter_mut().zip(&self.query.columns) {
            *sum += u64::from(self.lengths[column.position]);
        }
        for (rows, columns) in statistics.token_rows.iter_mut().zip(self.places.chunks_exact(self.lengths.len())) {
            *rows += u64::from(columns.iter().any(|places| !places.is_empty()));
        }
    }

    pub fn score(&self, scorer: &Scorer) -> f64 {
        scorer.score(scorer.damping(|position| self.lengths[position]), |term| self.frequency(term))
    }

    pub fn explain(&self, scorer: &Scorer, table: &Statistics) -> Explanation {
        let (query, damping) = (self.query, scorer.damping(|position| self.lengths[position]));
        let explain = |&number: &usize| {
            let (term, frequency) = (&query.terms[number], self.frequency(number));
            let words: Vec<_> = term.patterns.iter().map(|&pattern| query.patterns[pattern].to_string()).collect();
            TermScore {
                term: match term.slop {
                    _ if words.len() == 1 => words.concat(),
                    0 => format!("\"{}\"", words.join(" ")),
                    slop => format!("\"{}\" @{slop}", words.join(" ")),
                },
                rows: term.patterns.iter().filter_map(|&pattern| table.token_rows.get(pattern).copied()).collect(),
                idf: scorer.idf[number],
                frequency,
                score: scorer.term_score(number, frequency, damping),
            }
        };
        Explanation {
            rows: table.rows,
            average_length: scorer.average_length,
            length: query.weigh(|position| self.lengths[position]),
            terms: query.scoring.iter().map(explain).collect(),
        }
    }

    /// Calls `visit` with the first and last token of each occurrence of a term in a column.
    pub(crate) fn for_each_occurrence(&self, term: usize, position: usize, visit: impl FnMut(u32, u32)) {
        let term = &self.query.terms[term];
        term.for_each_occurrence(|nth| &self.places[term.patterns[nth] * self.lengths.len() + position], visit);
    }

    fn frequency(&self, term: usize) -> f64 {
        self.query.weigh(|position| {
            let mut count = 0;
            self.for_each_occurrence(term, position, |_, _| count += 1);
            count
        })
    }
}
