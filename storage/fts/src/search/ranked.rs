//! The pruning top-k loop.
//!
//! The tokens' best documents give a first floor, and often the whole answer to one word. Then the
//! windows with the highest bounds are searched, to raise the floor, and last those others whose
//! bounds still reach it. Inside a window this is MaxScore: the weightiest token first, and a
//! document is dropped once the remaining tokens cannot lift it to the floor. What is left is then
//! checked against the rest of the query, and the filter.

use std::borrow::Cow;

use tantivy::schema::IndexRecordOption;

use super::bounds::{TokenBounds, Widening, WindowBounds};
use super::expansion::{ExpansionCursor, Occurrences};
use super::filter::Filter;
use super::matches::{Matcher, possible_windows};
use super::phrase::{self, PhraseCursor};
use super::rebound::Growth;
use super::token::Token;
use super::{Postings, Resumption, Scope};
use crate::score::K1;
use crate::segment::summary::stored_saturation;
use crate::segment::{TokenCursor, WINDOW_DOCS, set_bits};
use crate::{INDEX_COLUMNS_MAX, ScoredKey, Scorer, SearchError, TopHits};

const WINDOW: usize = WINDOW_DOCS as usize;
/// The first pass takes this many windows for each hit that is asked for.
const FIRST_PASS_WINDOWS_PER_HIT: usize = 4;

/// The part's best documents that have a scoring term, among those that score at least `floor`.
pub(super) fn best(
    scope: Scope,
    scorer: &Scorer,
    floor: f64,
    resumption: Resumption,
) -> Result<Vec<ScoredKey<u32>>, SearchError> {
    let Scope { part, query, .. } = scope;
    let mut ceilings = vec![0.0; query.terms.len()];
    query.scoring.iter().for_each(|&term| ceilings[term] += scorer.idf[term] * (K1 + 1.0));
    let scoring = (0..ceilings.len()).filter(|&term| ceilings[term] > 0.0);
    let mut terms: Vec<_> = scoring.filter_map(|term| Some((term, scope.postings(term)?))).collect();
    terms.sort_by(|(a, _), (b, _)| ceilings[*b].total_cmp(&ceilings[*a]));
    let Some((weightiest, postings)) = terms.first() else { return Ok(Vec::new()) };

    let is_flat = query.is_flat;
    let growth = Growth::new(scorer, &part.segment);
    let (widening, mut top) = (Widening::new(growth.highest()), TopHits::new(query.limit()));
    top.raise_floor(floor);
    let mut ranking = Ranking { scope, scorer, filter: Filter::new(scope)?, resumption, top };
    let suffices = || terms[1..].iter().all(|(term, _)| !query.tree.requires(*term));
    if let Postings::Token(token) = postings
        && is_flat
        && (terms.len() == 1 || (floor == 0.0 && resumption.score == f64::INFINITY && suffices()))
    {
        let bound = |stored| ceilings[*weightiest] * widening.apply(stored);
        let (alone, is_complete) = ranking.best_alone(*weightiest, token, bound)?;
        if terms.len() == 1 && is_complete {
            return Ok(alone.into_sorted());
        }
        ranking.top.raise_floor(alone.floor());
    }

    let expands = terms.iter().any(|(_, postings)| matches!(postings, Postings::Expansion(_)));
    let possible = ranking.filter.narrow((expands || !is_flat).then(|| possible_windows(scope, &query.tree)));
    let lane = |(term, postings): (usize, _)| {
        let (mut occurrences, alone) = (None::<Occurrences>, |token: &Token| growth.bounds(Vec::new(), [token]));
        let own_bounds = match (&postings, &possible) {
            (Postings::Expansion(expansion), Some(possible)) => {
                let ratios = occurrences.insert(expansion.count(part, query, possible)?).ratios(part, scorer);
                Some(growth.bounds(ratios, &expansion.leading)?)
            }
            (&Postings::Token(token), _) if !growth.is_even => Some(alone(token)?),
            (Postings::Phrase(tokens), _) if !growth.is_even => {
                let of_tokens = tokens.iter().copied().map(alone).collect::<Result<Vec<_>, _>>()?;
                Some(phrase::bounds(of_tokens.iter(), query.terms[term].slop, part.segment.windows()))
            }
            _ => None,
        };
        let bounds = match own_bounds {
            Some(bounds) => TokenBounds::new(Cow::Owned(bounds), ceilings[term], Widening::NONE),
            None => TokenBounds::new(scope.presence(term, &postings), ceilings[term], widening),
        };
        Ok(Lane { term, required: query.tree.requires(term), postings, occurrences, bounds })
    };
    let lanes = terms.into_iter().map(lane).collect::<Result<Vec<_>, SearchError>>()?;
    let of =
        |required| lanes.iter().filter(move |lane| lane.required == required).map(move |lane| (&lane.bounds, required));
    let bounds = WindowBounds::new(of(false).chain(of(true)), part.windows(), possible.as_deref());

    // A floor from other parts is already that of real hits, so a first pass would gain little.
    let cut = if floor > 0.0 { 0 } else { bounds.reached_by(FIRST_PASS_WINDOWS_PER_HIT * query.limit()) };
    for (lowest, highest) in [(cut, i16::MAX), (0, cut - 1)] {
        let lowest = lowest.max(bounds.needed_for(ranking.top.floor()));
        if lowest <= highest.min(bounds.peak()) {
            let mut pass = Pass::new(scope, &lanes, is_flat)?;
            bounds.for_each_between(lowest, highest, |window| {
                pass.visit(window, &mut ranking).map(|()| bounds.needed_for(ranking.top.floor()))
            })?;
        }
    }
    Ok(ranking.top.into_sorted())
}

struct Ranking<'s> {
    scope: Scope<'s>,
    scorer: &'s Scorer<'s>,
    filter: Filter<'s>,
    resumption: Resumption,
    top: TopHits<u32>,
}

impl Ranking<'_> {
    /// Scores a token's best documents as if they had no other term, which they score at least. Also
    /// says whether no other document could score so well by this token. `bound` widens a saturation.
    fn best_alone(
        &self,
        term: usize,
        token: &Token,
        bound: impl Fn(f64) -> f64,
    ) -> Result<(TopHits<u32>, bool), SearchError> {
        let Self { scope: Scope { part, query, .. }, scorer, .. } = self;
        let (lengths, summary) = (&part.segment.lengths, &token.summary);
        let (mut top, average_length) = (TopHits::new(query.limit()), lengths.average());
        top.raise_floor(self.top.floor());
        let read_all = summary.for_each_best(part.segment.columns.len(), |doc, occurrences| {
            let frequency = query.weigh(|position| occurrences[position]);
            if frequency > 0.0 && part.is_live(doc) && self.filter.passes(doc)? {
                let damping = scorer.damping(|position| lengths.get(doc, position));
                let score = scorer.score(damping, |other| if other == term { frequency } else { 0.0 });
                if self.resumption.admits(score, doc) {
                    top.offer(score, || doc);
                }
            }
            Ok::<_, SearchError>(
                bound(stored_saturation(occurrences, lengths.total(doc), average_length)) >= top.floor(),
            )
        })?;
        let is_complete = !read_all || summary.rest_bound == 0.0 || bound(summary.rest_bound) < top.floor();
        Ok((top, is_complete))
    }
}

/// One scoring term.
struct Lane<'s> {
    term: usize,
    required: bool,
    postings: Postings<'s>,
    /// Of an expansion.
    occurrences: Option<Occurrences>,
    bounds: TokenBounds<'s>,
}

enum Cursor<'s> {
    Token(TokenCursor),
    Phrase(PhraseCursor<'s>),
    Expansion(ExpansionCursor<'s>),
}

/// One term's weighted frequencies in the current window.
#[derive(Clone)]
struct Frequencies {
    /// The places where `values` holds.
    known: u64,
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

/// One way through the windows, in order.
struct Pass<'s> {
    /// Weightiest first.
    lanes: &'s [Lane<'s>],
    /// For each lane, with what the lanes after it can add together in the current window.
    cursors: Vec<(Cursor<'s>, f64)>,
    /// Unless the lanes alone decide what matches.
    matcher: Option<Matcher<'s>>,
    /// By term.
    frequencies: Vec<Frequencies>,
    /// By position in the index.
    weights: [f64; INDEX_COLUMNS_MAX],
    /// Bounds of what the lanes so far add to each candidate.
    partial: [f64; WINDOW],
}

impl<'s> Pass<'s> {
    fn new(scope: Scope<'s>, lanes: &'s [Lane<'s>], is_flat: bool) -> Result<Self, SearchError> {
        let Scope { part, query, .. } = scope;
        let open = |lane: &'s Lane| {
            let cursor = match &lane.postings {
                Postings::Token(token) => {
                    Cursor::Token(token.cursor(&part.segment, query, IndexRecordOption::WithFreqs)?)
                }
                Postings::Phrase(tokens) => Cursor::Phrase(PhraseCursor::new(scope, lane.term, tokens)?),
                Postings::Expansion(expansion) => {
                    Cursor::Expansion(expansion.cursor(part, query, lane.occurrences.as_ref())?)
                }
            };
            Ok((cursor, 0.0))
        };
        let mut weights = [0.0; INDEX_COLUMNS_MAX];
        query.columns.iter().for_each(|column| weights[column.position] = column.weight);
        Ok(Self {
            lanes,
            cursors: lanes.iter().map(open).collect::<Result<_, SearchError>>()?,
            matcher: (!is_flat).then(|| Matcher::new(scope, &query.tree)).transpose()?,
            frequencies: vec![Frequencies { known: 0, values: [0.0; WINDOW] }; query.terms.len()],
            weights,
            partial: [0.0; WINDOW],
        })
    }

    /// Offers the window's hits.
    fn visit(&mut self, window: usize, ranking: &mut Ranking) -> Result<(), SearchError> {
        let Ranking { scope: Scope { part, query, .. }, scorer, filter, resumption, top } = ranking;
        query.go_on()?;
        let mut found = self.candidates(window, !part.dead_in(window), top.floor());
        if let Some(matcher) = &mut self.matcher {
            found = matcher.select(window, found);
        }
        for place in set_bits(filter.select(window, found)?) {
            let doc = window as u32 * WINDOW_DOCS + place as u32;
            let damping = scorer.damping(|position| part.segment.lengths.get(doc, position));
            let score = scorer.score(damping, |term| self.frequencies[term].get(place));
            if resumption.admits(score, doc) {
                top.offer(score, || doc);
            }
        }
        Ok(())
    }

    /// The documents of `unseen` that may reach the floor. Their frequencies are left filled in. No
    /// length is read yet, as each is a cache miss.
    fn candidates(&mut self, window: usize, mut unseen: u64, floor: f64) -> u64 {
        let Self { lanes, cursors, frequencies, weights, partial, .. } = self;
        let mut remaining = 0.0;
        for (lane, (_, later)) in lanes.iter().zip(&mut *cursors).rev() {
            *later = remaining;
            remaining += lane.bounds.at(window);
        }

        let mut candidates = 0u64;
        for (lane, (cursor, later)) in lanes.iter().zip(cursors) {
            let found = &mut frequencies[lane.term];
            found.known = 0;
            // A document that had none of the terms so far needs the remaining ones to suffice.
            if remaining < floor {
                unseen = 0;
            }
            if candidates | unseen == 0 {
                return 0;
            }
            remaining = *later;
            let bound = lane.bounds.at(window);
            if bound == 0.0 {
                continue;
            }
            let mut add = |place: usize, position: usize, count: u32| {
                found.add(place, weights[position % INDEX_COLUMNS_MAX] * f64::from(count));
            };
            match cursor {
                Cursor::Token(cursor) if unseen != 0 => cursor.for_each_in(window, add),
                Cursor::Token(cursor) => set_bits(candidates).for_each(|place| {
                    let doc = window as u32 * WINDOW_DOCS + place as u32;
                    cursor.for_each_at(doc, |position, count| add(place, position, count));
                }),
                Cursor::Phrase(cursor) => cursor.for_each_among(window, candidates | unseen, add),
                Cursor::Expansion(cursor) => cursor.for_each_among(window, candidates | unseen, add),
            }
            set_bits(found.known & unseen).for_each(|place| partial[place] = 0.0);
            candidates |= found.known & unseen;
            unseen &= !found.known;
            if lane.required {
                (candidates, unseen) = (candidates & found.known, 0);
            }
            for place in set_bits(candidates) {
                partial[place] += if found.known >> place & 1 == 1 { bound } else { 0.0 };
                candidates &= !(u64::from(partial[place] + remaining < floor) << place);
            }
        }
        candidates
    }
}
