//! The pruning top-k loop.
//!
//! The tokens' best documents give a first floor, and often the whole answer to one word. Then the
//! windows with the highest bounds are searched, to raise the floor, and last those others whose
//! bounds still reach it. If those are many, their bounds are first lowered where the tokens do not meet.

use std::borrow::Cow;

use super::bounds::{TokenBounds, Widening, WindowBounds};
use super::expansion::Occurrences;
use super::filter::Filter;
use super::matches::possible_windows;
use super::pass::{Lane, Pass, Strong};
use super::rebound::Growth;
use super::token::Token;
use super::{Postings, Resumption, Scope, overlaps, phrase};
use crate::score::K1;
use crate::segment::summary::stored_saturation;
use crate::{ScoredKey, Scorer, SearchError, TopHits};

/// The first pass takes this many windows for each hit that is asked for.
const FIRST_PASS_WINDOWS_PER_HIT: usize = 2;
/// A phrase needs no bounds if one of its tokens has fewer documents than a window in this many.
const WINDOWS_PER_RARE_DOCUMENT: usize = 4;
/// Strong documents are worth reading for a term that weighs one part in this many of the weightiest.
const WEIGHTY_SHARE: f64 = 4.0;
/// With fewer windows, all are visited sooner than it is known where tokens meet.
const SEPARATED_WINDOWS_MIN: usize = 32;
/// The best documents of so many terms are tried for a first floor.
const SEEDING_TERMS_MAX: usize = 4;

/// A scoring term, with its score at a saturation of 1.
struct Scoring<'s> {
    term: usize,
    ceiling: f64,
    postings: Postings<'s>,
}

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
    let scoring = |(term, ceiling)| Some(Scoring { term, ceiling, postings: scope.postings(term)? });
    let scored = ceilings.into_iter().enumerate().filter(|&(_, ceiling)| ceiling > 0.0);
    let mut terms: Vec<Scoring> = scored.filter_map(scoring).collect();
    terms.sort_by(|a, b| b.ceiling.total_cmp(&a.ceiling));

    let mut top = TopHits::new(query.limit());
    top.raise_floor(floor);
    let is_rare = |token: &&Token| token.summary.documents as usize * WINDOWS_PER_RARE_DOCUMENT < part.windows().len();
    let is_rare_phrase = match &terms[..] {
        [] => return Ok(Vec::new()),
        [Scoring { postings: Postings::Phrase(tokens), .. }] => tokens.iter().any(is_rare),
        _ => false,
    };
    let mut ranking = Ranking { scope, scorer, filter: Filter::new(scope)?, resumption, top };
    if is_rare_phrase {
        ranking.follow_phrase(terms.remove(0))?;
        return Ok(ranking.top.into_sorted());
    }
    let growth = Growth::new(scorer, &part.segment);
    if !ranking.seed(&terms, growth.widening())? {
        // A floor from other parts is already that of real hits, so a first pass would gain little.
        ranking.search_windows(terms, &growth, floor == 0.0)?;
    }
    Ok(ranking.top.into_sorted())
}

pub(super) struct Ranking<'s> {
    pub scope: Scope<'s>,
    pub scorer: &'s Scorer<'s>,
    pub filter: Filter<'s>,
    pub resumption: Resumption,
    pub top: TopHits<u32>,
}

impl<'s> Ranking<'s> {
    /// Raises the floor by the tokens' best documents. Returns whether those were the whole answer.
    fn seed(&mut self, terms: &[Scoring], widening: Widening) -> Result<bool, SearchError> {
        let query = self.scope.query;
        for Scoring { term, ceiling, postings } in terms.iter().take(SEEDING_TERMS_MAX).filter(|_| query.is_flat) {
            let suffices = terms.iter().all(|other| other.term == *term || !query.tree.requires(other.term));
            let needs_floor = self.top.floor() == 0.0 && self.resumption.score == f64::INFINITY;
            if let Postings::Token(token) = postings
                && (terms.len() == 1 || (needs_floor && suffices))
            {
                let (alone, is_complete) = self.best_alone(*term, token, |stored| ceiling * widening.apply(stored))?;
                if terms.len() == 1 && is_complete {
                    self.top = alone;
                    return Ok(true);
                }
                self.top.raise_floor(alone.floor());
            }
        }
        Ok(false)
    }

    fn search_windows(
        &mut self,
        terms: Vec<Scoring<'s>>,
        growth: &Growth,
        best_first: bool,
    ) -> Result<(), SearchError> {
        let scope @ Scope { part, query, .. } = self.scope;
        let expands = terms.iter().any(|scoring| matches!(scoring.postings, Postings::Expansion(_)));
        let possible = self.filter.narrow((expands || !query.is_flat).then(|| possible_windows(scope, &query.tree)));
        let weighty_ceiling = terms[0].ceiling / WEIGHTY_SHARE;
        let lanes = terms.into_iter().map(|scoring| self.lane(scoring, growth, possible.as_deref(), weighty_ceiling));
        let lanes = lanes.collect::<Result<Vec<_>, _>>()?;
        let of = |required| {
            lanes.iter().filter(move |lane| lane.required == required).map(move |lane| (&lane.bounds, required))
        };
        let mut bounds = WindowBounds::new(of(false).chain(of(true)), part.windows(), possible.as_deref());

        let cut = if best_first { bounds.reached_by(FIRST_PASS_WINDOWS_PER_HIT * query.limit()) } else { 0 };
        if cut > 0 {
            self.pass(&lanes, &bounds, cut, i16::MAX)?;
        }
        let (lowest, highest) = (bounds.needed_for(self.top.floor()), if cut > 0 { cut - 1 } else { i16::MAX });
        if lanes.len() > 1
            && lowest <= highest
            && part.windows().len() >= SEPARATED_WINDOWS_MIN
            && let Some(overlaps) = overlaps::find(scope, &lanes, bounds.count_between(lowest, highest))
        {
            bounds.separate(&overlaps, highest);
        }
        self.pass(&lanes, &bounds, lowest, highest)
    }

    /// Visits the windows with sums from `lowest` to `highest` that still reach the floor.
    fn pass(&mut self, lanes: &[Lane], bounds: &WindowBounds, lowest: i16, highest: i16) -> Result<(), SearchError> {
        let lowest = lowest.max(bounds.needed_for(self.top.floor()));
        if lowest > highest.min(bounds.peak()) {
            return Ok(());
        }
        let mut pass = Pass::new(self.scope, lanes)?;
        bounds.for_each_between(lowest, highest, |window| {
            pass.visit(window, self).map(|()| (bounds.needed_for(self.top.floor()), pass.next_window()))
        })
    }

    fn lane(
        &self,
        scoring: Scoring<'s>,
        growth: &Growth,
        possible: Option<&[u8]>,
        weighty_ceiling: f64,
    ) -> Result<Lane<'s>, SearchError> {
        let (Scoring { term, ceiling, postings }, Scope { part, query, .. }) = (scoring, self.scope);
        let (mut occurrences, alone) = (None::<Occurrences>, |token: &Token| growth.bounds(Vec::new(), [token]));
        let own_bounds = match (&postings, possible) {
            (Postings::Expansion(expansion), Some(possible)) => {
                let ratios = occurrences.insert(expansion.count(part, query, possible)?).ratios(part, self.scorer);
                Some(growth.bounds(ratios, &expansion.leading))
            }
            (&Postings::Token(token), _) if !growth.is_even => Some(alone(token)),
            (Postings::Phrase(tokens), _) if !growth.is_even => {
                let of_tokens = tokens.iter().copied().map(alone);
                Some(phrase::bounds(of_tokens, query.terms[term].slop, part.segment.windows()))
            }
            _ => None,
        };
        let bounds = match own_bounds {
            Some(bounds) => TokenBounds::new(Cow::Owned(bounds), ceiling, Widening::NONE),
            None => TokenBounds::new(self.scope.presence(term, &postings), ceiling, growth.widening()),
        };
        let strong = match postings {
            Postings::Token(token) if growth.is_even && ceiling >= weighty_ceiling => token.summary.strong(),
            _ => None,
        };
        let strong = strong.map(|(masks, others)| Strong { masks, others: bounds.of(others) });
        Ok(Lane { occurrences, strong, ..Lane::new(query, term, postings, bounds) })
    }

    /// Visits each window that may have the only term, a phrase.
    fn follow_phrase(&mut self, Scoring { term, ceiling, postings }: Scoring<'s>) -> Result<(), SearchError> {
        let scope @ Scope { part, query, .. } = self.scope;
        let bounds = TokenBounds::new(vec![u8::MAX; part.segment.windows()].into(), ceiling, Widening::NONE);
        let lanes = [Lane::new(query, term, postings, bounds)];
        let mut pass = Pass::new(scope, &lanes)?;
        let mut window = pass.next_window().max(part.windows().start);
        while window < part.windows().end {
            pass.visit(window, self)?;
            window = pass.next_window().max(window + 1);
        }
        Ok(())
    }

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
