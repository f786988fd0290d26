//! The pruning top-k loop.
//!
//! The tokens' best documents give a first floor, and often the whole answer to one word. Then the
//! windows with the highest bounds are searched, to raise the floor, and last those others whose
//! bounds still reach it.

use std::borrow::Cow;

use super::bounds::{TokenBounds, Widening, WindowBounds};
use super::expansion::Occurrences;
use super::filter::Filter;
use super::matches::possible_windows;
use super::pass::{Lane, Pass};
use super::rebound::Growth;
use super::token::Token;
use super::{Postings, Resumption, Scope, phrase};
use crate::score::K1;
use crate::segment::summary::stored_saturation;
use crate::{ScoredKey, Scorer, SearchError, TopHits};

/// The first pass takes this many windows for each hit that is asked for.
const FIRST_PASS_WINDOWS_PER_HIT: usize = 2;
/// The best documents of so many terms are tried for a first floor.
const SEEDING_TERMS_MAX: usize = 4;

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
    if terms.is_empty() {
        return Ok(Vec::new());
    }

    let is_flat = query.is_flat;
    let growth = Growth::new(scorer, &part.segment);
    let (widening, mut top) = (Widening::new(growth.highest()), TopHits::new(query.limit()));
    top.raise_floor(floor);
    let mut ranking = Ranking { scope, scorer, filter: Filter::new(scope)?, resumption, top };
    for (term, postings) in terms.iter().take(SEEDING_TERMS_MAX).filter(|_| is_flat) {
        let suffices = terms.iter().all(|(other, _)| other == term || !query.tree.requires(*other));
        let needs_floor = ranking.top.floor() == 0.0 && resumption.score == f64::INFINITY;
        if let Postings::Token(token) = postings
            && (terms.len() == 1 || (needs_floor && suffices))
        {
            let (alone, is_complete) =
                ranking.best_alone(*term, token, |stored| ceilings[*term] * widening.apply(stored))?;
            if terms.len() == 1 && is_complete {
                return Ok(alone.into_sorted());
            }
            ranking.top.raise_floor(alone.floor());
        }
    }

    let expands = terms.iter().any(|(_, postings)| matches!(postings, Postings::Expansion(_)));
    let possible = ranking.filter.narrow((expands || !is_flat).then(|| possible_windows(scope, &query.tree)));
    let lane = |(term, postings): (usize, _)| {
        let (mut occurrences, alone) = (None::<Occurrences>, |token: &Token| growth.bounds(Vec::new(), [token]));
        let own_bounds = match (&postings, &possible) {
            (Postings::Expansion(expansion), Some(possible)) => {
                let ratios = occurrences.insert(expansion.count(part, query, possible)?).ratios(part, scorer);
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
            Some(bounds) => TokenBounds::new(Cow::Owned(bounds), ceilings[term], Widening::NONE),
            None => TokenBounds::new(scope.presence(term, &postings), ceilings[term], widening),
        };
        let repeats = query.scoring.iter().filter(|&&other| other == term).count() as f64;
        Ok(Lane { term, repeats, required: query.tree.requires(term), postings, occurrences, bounds })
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

pub(super) struct Ranking<'s> {
    pub scope: Scope<'s>,
    pub scorer: &'s Scorer<'s>,
    pub filter: Filter<'s>,
    pub resumption: Resumption,
    pub top: TopHits<u32>,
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
