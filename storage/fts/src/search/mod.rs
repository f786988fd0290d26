//! Searching one part, in two steps: its statistics, and then, with those of the whole table, its hits.

mod all_matches;
mod bounds;
mod counting;
mod expansion;
mod filter;
mod matches;
mod overlaps;
mod pass;
mod phrase;
mod ranked;
mod rebound;
mod sorting;
mod token;

use std::borrow::Cow;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use self::counting::Counter;
use self::expansion::Expansion;
use self::sorting::Sorter;
use self::token::{Token, count_bits};
use crate::query::{Clauses, Node, Pattern};
use crate::segment::summary::Summary;
use crate::segment::{WINDOW_DOCS, set_bits};
use crate::{Findings, Part, Place, Query, Scorer, SearchError, Statistics};

/// Gives the cells of a live row by its key, for values that are too long to be in a segment.
pub type RowSource<'r> = &'r dyn Fn(&[u8]) -> io::Result<Vec<u8>>;

/// A pattern's postings in one segment.
enum Found {
    Token(Token),
    Expansion(Expansion),
}

/// A query's patterns, looked up in one part.
pub struct PartSearch {
    part: Arc<Part>,
    /// For each pattern; `None` if the segment lacks it.
    found: Vec<Option<Found>>,
    /// The stored pairs of each phrase without slop, with its term.
    pairs: Vec<(usize, Summary)>,
}

/// All that the second step works with.
#[derive(Clone, Copy)]
struct Scope<'s> {
    search: &'s PartSearch,
    part: &'s Part,
    query: &'s Query,
    rows: RowSource<'s>,
}

/// Where the page before ended, in one segment.
#[derive(Clone, Copy)]
struct Resumption {
    score: f64,
    /// The first with a greater key.
    doc: u32,
}

impl Resumption {
    fn new(part: &Part, findings: &Findings) -> Self {
        let Some(after) = &findings.after else { return Self { score: f64::INFINITY, doc: 0 } };
        Self {
            score: after.score,
            doc: part.segment.keys.seek(&after.key.key, 0).map_or_else(|next| next, |doc| doc + 1),
        }
    }

    #[inline]
    fn admits(self, score: f64, doc: u32) -> bool {
        score < self.score || (score == self.score && doc >= self.doc)
    }
}

fn docs_in(window: usize, mask: u64) -> impl Iterator<Item = u32> {
    set_bits(mask).map(move |place| window as u32 * WINDOW_DOCS + place as u32)
}

impl PartSearch {
    pub fn new(part: Arc<Part>, query: &Query) -> Result<Self, SearchError> {
        let look_up = |(pattern, expander): (&Pattern, &Option<_>)| match (pattern, expander) {
            (Pattern::Exact(token), _) => Ok(Token::look_up(&part.segment, token)?.map(Found::Token)),
            (_, Some(expander)) => Ok(Expansion::look_up(&part, query, expander)?.map(Found::Expansion)),
            (_, None) => Ok(None),
        };
        let found = query.patterns.iter().zip(&query.expanders).map(look_up).collect::<Result<_, SearchError>>()?;
        let mut pairs = Vec::new();
        for (number, term) in query.terms.iter().enumerate().filter(|(_, term)| term.slop == 0) {
            for two in term.patterns.windows(2) {
                if let (Pattern::Exact(first), Pattern::Exact(second)) =
                    (&query.patterns[two[0]], &query.patterns[two[1]])
                {
                    pairs.extend(part.segment.look_up_pair(first, second)?.map(|pair| (number, pair)));
                }
            }
        }
        Ok(Self { part, found, pairs })
    }

    /// The most postings that the search can read, as a measure of its cost.
    pub fn postings(&self, query: &Query) -> u64 {
        let postings = |found: &Found| match found {
            Found::Token(token) => u64::from(token.summary.documents),
            Found::Expansion(expansion) => expansion.postings,
        };
        let unread = if query.tree.holds(&|_| false, false) { self.part.rows().into() } else { 0 };
        unread + self.found.iter().flatten().map(postings).sum::<u64>()
    }

    pub fn add_statistics(&self, query: &Query, statistics: &mut Statistics) -> Result<(), SearchError> {
        statistics.rows += u64::from(self.part.rows());
        for (sum, column) in statistics.column_tokens.iter_mut().zip(&query.columns) {
            *sum += self.part.column_tokens[column.position];
        }
        for (pattern, rows) in statistics.token_rows.iter_mut().enumerate() {
            *rows += self.rows_with(query, pattern)?;
        }
        Ok(())
    }

    /// Adds the part's counts, and every hit that can be among the best.
    pub fn find(&self, scorer: &Scorer, rows: RowSource, findings: &mut Findings) -> Result<(), SearchError> {
        let (query, selection) = (scorer.query, &scorer.query.selection);
        if !query.tree.holds(&|term| self.has(query, term), false) {
            return Ok(());
        }
        let scope = Scope { search: self, part: &self.part, query, rows };
        let mut sorter =
            (query.limit() > 0 && !selection.sort.is_empty()).then(|| Sorter::new(scope, findings)).transpose()?;
        if query.limit() > 0 && sorter.is_none() {
            scope.find_hits(scorer, findings)?;
        }

        let mut counter = Counter::new(scope)?;
        let known_count = match query.tree {
            _ if !selection.count => Some(0),
            _ if selection.filter.is_some() => None,
            Node::EveryRow => Some(self.part.rows().into()),
            Node::Term(term) if query.terms[term].patterns.len() == 1 => {
                Some(self.rows_with(query, query.terms[term].patterns[0])?)
            }
            _ => None,
        };
        let mut count = 0;
        let reads_values = sorter.is_some() || !selection.count_by.is_empty();
        if reads_values || known_count.is_none() {
            let masks = all_matches::find(scope)?;
            count = count_bits(&masks);
            for (window, mask) in
                masks.into_iter().enumerate().take_while(|_| reads_values).filter(|(_, mask)| *mask != 0)
            {
                query.go_on()?;
                sorter.iter_mut().for_each(|sorter| sorter.add(window, mask));
                counter.add(window, mask, findings)?;
            }
        }
        findings.count += known_count.unwrap_or(count);
        sorter.into_iter().try_for_each(|sorter| sorter.finish(findings))?;
        counter.finish(findings)?;
        // What a cancelled search has found may be incomplete.
        query.go_on()
    }

    /// The live rows that have a pattern in a searched column.
    fn rows_with(&self, query: &Query, pattern: usize) -> Result<u64, SearchError> {
        query.go_on()?;
        Ok(match (&self.found[pattern], &query.patterns[pattern]) {
            (Some(Found::Token(token)), Pattern::Exact(text)) => token.live_documents(&self.part, query, text).into(),
            (Some(Found::Expansion(expansion)), _) => expansion.live_documents(),
            _ => 0,
        })
    }

    /// Whether the segment has every pattern of a term.
    fn has(&self, query: &Query, term: usize) -> bool {
        query.terms[term].patterns.iter().all(|&pattern| self.found[pattern].is_some())
    }
}

/// A term's postings in one segment.
enum Postings<'s> {
    Token(&'s Token),
    Phrase(Vec<&'s Token>),
    Expansion(&'s Expansion),
}

impl<'s> Scope<'s> {
    /// `None` if no document can have the term.
    fn postings(self, term: usize) -> Option<Postings<'s>> {
        let token = |&pattern: &usize| match &self.search.found[pattern] {
            Some(Found::Token(token)) => Some(token),
            _ => None,
        };
        match self.query.terms[term].patterns[..] {
            [only] => self.search.found[only].as_ref().map(|found| match found {
                Found::Token(token) => Postings::Token(token),
                Found::Expansion(expansion) => Postings::Expansion(expansion),
            }),
            ref several => several.iter().map(token).collect::<Option<_>>().map(Postings::Phrase),
        }
    }

    /// A byte for each window, which is 0 where no document has the term. For a token or a phrase
    /// it is a stored bound.
    fn presence(self, term: usize, postings: &Postings<'s>) -> Cow<'s, [u8]> {
        let windows = self.part.segment.windows();
        match postings {
            Postings::Token(token) => token.summary.bounds(windows),
            Postings::Phrase(tokens) => {
                let pairs = self.search.pairs.iter().filter(|(of, _)| *of == term).map(|(_, pair)| pair);
                let stored =
                    tokens.iter().map(|token| &token.summary).chain(pairs).map(|summary| summary.bounds(windows));
                phrase::bounds(stored, self.query.terms[term].slop, windows).into()
            }
            Postings::Expansion(expansion) => expansion.documents.iter().map(|&mask| u8::from(mask != 0)).collect(),
        }
    }

    fn row(self, doc: u32) -> Result<Vec<u8>, SearchError> {
        Ok((self.rows)(&self.part.segment.keys.key(doc))?)
    }

    /// Hits by score, or by key.
    fn find_hits(self, scorer: &Scorer, findings: &mut Findings) -> Result<(), SearchError> {
        let (query, resumption) = (self.query, Resumption::new(self.part, findings));
        let place = |doc| Place::of_key(self.part.segment.keys.key(doc));
        let mut unscored = Cow::Borrowed(&query.tree);
        if query.is_ranked() {
            // Worst first, they are a heap as they stand.
            for hit in ranked::best(self, scorer, findings.top.floor(), resumption)?.into_iter().rev() {
                findings.top.offer(hit.score, || place(hit.key));
            }
            // Matches that have no scoring term come last.
            if findings.top.floor() > 0.0 || !query.tree.holds(&|_| false, false) {
                return Ok(());
            }
            let must_not = query.scoring.iter().copied().map(Node::Term).collect();
            unscored =
                Cow::Owned(Node::Group(Clauses { must: vec![query.tree.clone()], must_not, ..Clauses::default() }));
        }
        let first_doc = if resumption.score > 0.0 { 0 } else { resumption.doc };
        matches::for_each_window(self, &unscored, (first_doc / WINDOW_DOCS) as usize, |window, mask| {
            for doc in docs_in(window, mask).filter(|&doc| resumption.admits(0.0, doc)) {
                let hit = crate::ScoredKey { score: 0.0, key: place(doc) };
                if findings.top.worst().is_some_and(|worst| hit > *worst) {
                    return Ok(ControlFlow::Break(()));
                }
                findings.top.offer(0.0, || hit.key);
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}
