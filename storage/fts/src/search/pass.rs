//! Searching windows for the best hits. This is MaxScore: the weightiest term first, and a document
//! is dropped once the remaining terms cannot lift it to the floor. What is left is then checked
//! against the rest of the query, and the filter.

use super::bounds::TokenBounds;
use super::expansion::{ExpansionCursor, Occurrences};
use super::matches::Matcher;
use super::phrase::PhraseCursor;
use super::ranked::Ranking;
use super::{Postings, Scope};
use crate::segment::{TokenCursor, WINDOW_DOCS, set_bits};
use crate::{INDEX_COLUMNS_MAX, Query, SearchError};

const WINDOW: usize = WINDOW_DOCS as usize;
/// Covers the rounding of a sum that is taken in another order than the score's.
const MARGIN: f64 = 1.0 + 1e-9;

/// One scoring term.
pub(super) struct Lane<'s> {
    pub term: usize,
    pub required: bool,
    /// How often it scores.
    pub repeats: f64,
    pub postings: Postings<'s>,
    /// Of an expansion.
    pub occurrences: Option<Occurrences>,
    pub bounds: TokenBounds<'s>,
    pub strong: Option<Strong<'s>>,
}

impl<'s> Lane<'s> {
    pub fn new(query: &Query, term: usize, postings: Postings<'s>, bounds: TokenBounds<'s>) -> Self {
        let repeats = query.scoring.iter().filter(|&&other| other == term).count() as f64;
        Self { term, required: query.tree.requires(term), repeats, postings, occurrences: None, bounds, strong: None }
    }
}

/// The documents in which a very frequent token scores best.
pub(super) struct Strong<'s> {
    pub masks: &'s [[u8; 8]],
    /// The most that it scores in any other.
    pub others: f64,
}

enum Cursor<'s> {
    Token(TokenCursor<'s>),
    /// Its masks say where it is, and its postings are read only for documents that may still be hits.
    Frequent(TokenCursor<'s>, &'s [[u8; 8]]),
    Phrase(PhraseCursor<'s>),
    Expansion(ExpansionCursor<'s>),
}

/// One term's weighted frequencies in the current window.
#[derive(Clone)]
struct Frequencies {
    /// The places where `values` holds.
    known: u64,
    /// The places whose reach counts only what [`Strong::others`] says.
    weak: u64,
    values: [f64; WINDOW],
}

impl Frequencies {
    #[inline]
    fn get(&self, place: usize) -> f64 {
        if self.known >> place & 1 == 1 { self.values[place] } else { 0.0 }
    }

    #[inline]
    fn add(&mut self, place: usize, frequency: f64) {
        self.values[place] = self.get(place) + frequency;
        self.known |= 1 << place;
    }
}

/// A window's candidates, grouped by which of the terms so far they have.
struct Classes {
    /// No two share a document, and none of the first `count` is empty.
    masks: [u64; 2 * WINDOW],
    /// The most that each class can score.
    reaches: [f64; 2 * WINDOW],
    count: usize,
}

impl Classes {
    /// Takes `bound` from the documents that lack a term, and returns those that still reach the floor.
    #[inline]
    fn split(&mut self, with_term: u64, bound: f64, floor: f64) -> u64 {
        let (mut left, mut added) = (0, self.count);
        for class in 0..self.count {
            let (mask, reach) = (self.masks[class], self.reaches[class]);
            let (with, without) = (mask & with_term, if reach - bound < floor { 0 } else { mask & !with_term });
            (self.masks[class], self.reaches[class]) = if with != 0 { (with, reach) } else { (without, reach - bound) };
            (self.masks[added], self.reaches[added]) = (without, reach - bound);
            added += usize::from((with != 0) & (without != 0));
            left |= with | without;
        }
        self.count = 0;
        for class in 0..added {
            (self.masks[self.count], self.reaches[self.count]) = (self.masks[class], self.reaches[class]);
            self.count += usize::from(self.masks[class] != 0);
        }
        left
    }
}

/// One way through the windows, in order.
pub(super) struct Pass<'s> {
    /// Weightiest first.
    lanes: &'s [Lane<'s>],
    /// For each lane, with its bound in the current window.
    cursors: Vec<(Cursor<'s>, f64)>,
    has_frequent: bool,
    /// Unless the lanes alone decide what matches.
    matcher: Option<Matcher<'s>>,
    /// By term.
    frequencies: Vec<Frequencies>,
    /// By position in the index.
    weights: [f64; INDEX_COLUMNS_MAX],
    classes: Classes,
}

impl<'s> Pass<'s> {
    pub fn new(scope: Scope<'s>, lanes: &'s [Lane<'s>]) -> Result<Self, SearchError> {
        let Scope { part, query, .. } = scope;
        let open = |lane: &'s Lane| match &lane.postings {
            Postings::Token(token) => match (token.cursor(&part.segment, query), token.masks(query)) {
                (cursor, Some(masks)) => Cursor::Frequent(cursor, masks),
                (cursor, None) => Cursor::Token(cursor),
            },
            Postings::Phrase(tokens) => Cursor::Phrase(PhraseCursor::new(scope, lane.term, tokens)),
            Postings::Expansion(expansion) => {
                Cursor::Expansion(expansion.cursor(part, query, lane.occurrences.as_ref()))
            }
        };
        let mut weights = [0.0; INDEX_COLUMNS_MAX];
        query.columns.iter().for_each(|column| weights[column.position] = column.weight);
        let cursors: Vec<_> = lanes.iter().map(|lane| (open(lane), 0.0)).collect();
        Ok(Self {
            lanes,
            has_frequent: cursors.iter().any(|(cursor, _)| matches!(cursor, Cursor::Frequent(..))),
            cursors,
            matcher: (!query.is_flat).then(|| Matcher::new(scope, &query.tree)).transpose()?,
            frequencies: vec![Frequencies { known: 0, weak: 0, values: [0.0; WINDOW] }; query.terms.len()],
            weights,
            classes: Classes { masks: [0; 2 * WINDOW], reaches: [0.0; 2 * WINDOW], count: 0 },
        })
    }

    /// No earlier window, among those not yet visited, has a hit.
    #[inline]
    pub fn next_window(&self) -> usize {
        if let [(Cursor::Phrase(only), _)] = &self.cursors[..] { only.next_window() } else { 0 }
    }

    /// Offers the window's hits.
    pub fn visit(&mut self, window: usize, ranking: &mut Ranking) -> Result<(), SearchError> {
        ranking.scope.query.go_on()?;
        let mut found = self.candidates(window, ranking);
        let Ranking { scope: Scope { part, .. }, scorer, filter, resumption, top } = ranking;
        if let Some(matcher) = &mut self.matcher {
            found = matcher.select(window, found);
        }
        found = filter.select(window, found)?;
        if found == 0 {
            return Ok(());
        }
        let mut reaches = [0.0; WINDOW];
        if self.has_frequent {
            let Classes { masks, reaches: of_classes, count } = &self.classes;
            masks[..*count]
                .iter()
                .zip(of_classes)
                .for_each(|(&mask, &reach)| set_bits(mask & found).for_each(|place| reaches[place] = reach));
        }
        for place in set_bits(found) {
            let doc = window as u32 * WINDOW_DOCS + place as u32;
            let damping = scorer.damping(|position| part.segment.lengths.get(doc, position));
            let score = |term, frequency| scorer.term_score(term, frequency, damping);
            if !self.has_frequent || self.read_frequent(doc, reaches[place], score, top.floor()) {
                let score = scorer.score(damping, |term| self.frequencies[term].get(place));
                if resumption.admits(score, doc) {
                    top.offer(score, || doc);
                }
            }
        }
        Ok(())
    }

    /// Fills in a candidate's frequencies of the frequent tokens, unless it turns out to be below the floor.
    #[inline]
    fn read_frequent(&mut self, doc: u32, mut reach: f64, score: impl Fn(usize, f64) -> f64, floor: f64) -> bool {
        let Self { lanes, cursors, frequencies, weights, .. } = self;
        let place = (doc % WINDOW_DOCS) as usize;
        for (lane, (cursor, bound)) in lanes.iter().zip(cursors) {
            let found = &mut frequencies[lane.term];
            if found.known >> place & 1 == 0 {
                continue;
            }
            if let Cursor::Frequent(cursor, _) = cursor {
                let mut frequency = 0.0;
                cursor.for_each_at(doc, |position, count| {
                    frequency += weights[position % INDEX_COLUMNS_MAX] * f64::from(count)
                });
                found.values[place] = frequency;
            }
            let weak = lane.strong.as_ref().filter(|_| found.weak >> place & 1 == 1);
            reach += lane.repeats * score(lane.term, found.values[place]) - weak.map_or(*bound, |strong| strong.others);
            if reach < floor {
                return false;
            }
        }
        true
    }

    /// The documents of `candidates` that may reach the floor. Their frequencies are left filled in, but for
    /// frequent tokens. No length is read yet, as each is a cache miss.
    fn candidates(&mut self, window: usize, ranking: &Ranking) -> u64 {
        let Ranking { scope: Scope { part, .. }, scorer, top, .. } = ranking;
        let (mut candidates, floor) = (!part.dead_in(window), top.floor());
        let Self { lanes, cursors, frequencies, weights, classes, .. } = self;
        let mut reach = 0.0;
        for (lane, (_, bound)) in lanes.iter().zip(&mut *cursors) {
            *bound = lane.bounds.at(window);
            reach += *bound;
        }
        if MARGIN * reach < floor {
            return 0;
        }
        (classes.masks[0], classes.reaches[0], classes.count) = (candidates, MARGIN * reach, 1);

        let mut seen = 0;
        for (lane, &mut (ref mut cursor, bound)) in lanes.iter().zip(cursors) {
            let found = &mut frequencies[lane.term];
            (found.known, found.weak) = (0, 0);
            if bound == 0.0 {
                continue;
            }
            let mut add = |place: usize, position: usize, count: u32| {
                found.add(place, weights[position % INDEX_COLUMNS_MAX] * f64::from(count));
            };
            match cursor {
                Cursor::Frequent(_, masks) => found.known = u64::from_le_bytes(masks[window]),
                Cursor::Token(cursor) if candidates & !seen != 0 => {
                    cursor.for_each_in(window, |place, position, list| add(place, position, list.count()));
                }
                Cursor::Token(cursor) => set_bits(candidates).for_each(|place| {
                    let doc = window as u32 * WINDOW_DOCS + place as u32;
                    cursor.for_each_at(doc, |position, count| add(place, position, count));
                }),
                Cursor::Phrase(cursor) => {
                    let needed = floor - (MARGIN * reach - bound);
                    let damping = |doc| scorer.damping(|position| part.segment.lengths.get(doc, position));
                    let may_count = |doc, frequency| {
                        needed <= 0.0 || lane.repeats * scorer.term_score(lane.term, frequency, damping(doc)) >= needed
                    };
                    cursor.for_each_among(window, candidates, may_count, add);
                }
                Cursor::Expansion(cursor) => cursor.for_each_among(window, candidates, add),
            }
            seen |= found.known;
            candidates = classes.split(found.known, bound, if lane.required { f64::INFINITY } else { floor });
            if let Some(strong) = lane.strong.as_ref().filter(|strong| candidates != 0 && strong.others < bound) {
                let is_strong = u64::from_le_bytes(strong.masks[window]);
                candidates = classes.split(is_strong | !found.known, bound - strong.others, floor);
                found.weak = !is_strong;
            }
            if candidates == 0 {
                return 0;
            }
        }
        candidates & seen
    }
}
