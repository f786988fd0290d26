//! Finding the documents that match, a window at a time and in key order, without scores.

use std::borrow::Cow;
use std::ops::ControlFlow;

use super::filter::Filter;
use super::phrase::PhraseCursor;
use super::{Postings, Scope};
use crate::SearchError;
use crate::query::{Clauses, Node};
use crate::segment::TokenCursor;

/// A query's tree over one segment. It moves forward only: each call must name a later window.
pub(super) enum Matcher<'s> {
    Nothing,
    Token(TokenCursor<'s>),
    /// A token's stored masks.
    Stored(&'s [[u8; 8]]),
    Phrase(PhraseCursor<'s>),
    /// A mask for each window.
    Listed(&'s [u64]),
    Group {
        must: Vec<Self>,
        should: Vec<Self>,
        must_not: Vec<Self>,
        reached: Vec<u64>,
    },
}

impl<'s> Matcher<'s> {
    pub fn new(scope: Scope<'s>, node: &Node) -> Result<Self, SearchError> {
        let clauses = match node {
            Node::EveryRow => &Clauses::default(),
            Node::Group(clauses) => clauses,
            &Node::Term(term) => {
                return Ok(match scope.postings(term) {
                    None => Self::Nothing,
                    Some(Postings::Token(token)) => {
                        let cursor = || Self::Token(token.cursor(&scope.part.segment, scope.query));
                        token.masks(scope.query).map_or_else(cursor, Self::Stored)
                    }
                    Some(Postings::Phrase(tokens)) => Self::Phrase(PhraseCursor::new(scope, term, &tokens)),
                    Some(Postings::Expansion(expansion)) => Self::Listed(&expansion.documents),
                });
            }
        };
        let all = |mut nodes: Vec<&Node>| {
            nodes.sort_by_cached_key(|node| cost(scope, node));
            nodes.into_iter().map(|node| Self::new(scope, node)).collect::<Result<_, _>>()
        };
        let [must, should, must_not] =
            [&clauses.must, &clauses.should, &clauses.must_not].map(|nodes| all(nodes.iter().collect()));
        Ok(Self::Group { must: must?, should: should?, must_not: must_not?, reached: vec![0; clauses.at_least + 1] })
    }

    /// The documents of `among` that match.
    pub fn select(&mut self, window: usize, among: u64) -> u64 {
        match self {
            _ if among == 0 => 0,
            Self::Nothing => 0,
            Self::Token(cursor) => cursor.mask(window) & among,
            Self::Stored(masks) => u64::from_le_bytes(masks[window]) & among,
            Self::Listed(masks) => masks[window] & among,
            Self::Phrase(cursor) => {
                let mut found = 0;
                cursor.for_each_among(window, among, |_, _| true, |place, _, _| found |= 1 << place);
                found
            }
            Self::Group { must, should, must_not, reached } => {
                // `reached[n]` has the documents that n of the clauses so far have matched.
                reached.fill(0);
                reached[0] = must.iter_mut().fold(among, |among, clause| clause.select(window, among));
                let needed = reached.len() - 1;
                for clause in should {
                    let found = clause.select(window, reached[0] & !reached[needed]);
                    (1..=needed).rev().for_each(|count| reached[count] |= reached[count - 1] & found);
                }
                must_not.iter_mut().fold(reached[needed], |among, clause| among & !clause.select(window, among))
            }
        }
    }
}

/// Cheap and rare clauses go first, and leave less for the others to read.
fn cost(scope: Scope, node: &Node) -> u32 {
    let &Node::Term(term) = node else { return u32::MAX };
    match scope.postings(term) {
        None | Some(Postings::Expansion(_)) => 0,
        Some(Postings::Token(token)) => token.summary.documents,
        Some(Postings::Phrase(_)) => u32::MAX,
    }
}

/// A byte for each window, which is 0 where no document can match.
pub(super) fn possible_windows<'s>(scope: Scope<'s>, node: &Node) -> Cow<'s, [u8]> {
    let windows = scope.part.segment.windows();
    let clauses = match node {
        Node::EveryRow => &Clauses::default(),
        Node::Group(clauses) => clauses,
        &Node::Term(term) => {
            return scope.postings(term).map_or_else(|| vec![0; windows].into(), |found| scope.presence(term, &found));
        }
    };
    let mut missing = vec![clauses.at_least.min(u8::MAX.into()) as u8; windows];
    for clause in &clauses.should {
        let found = possible_windows(scope, clause);
        missing
            .iter_mut()
            .zip(&found[..])
            .for_each(|(missing, &found)| *missing = missing.saturating_sub(found.min(1)));
    }
    let mut possible: Vec<u8> = missing.into_iter().map(|missing| u8::from(missing == 0)).collect();
    for clause in &clauses.must {
        let found = possible_windows(scope, clause);
        possible.iter_mut().zip(&found[..]).for_each(|(possible, &found)| *possible = found.min(*possible));
    }
    possible.into()
}

/// Calls `visit` with the live documents that match and pass the filter, for each window from
/// `first_window` on that has some.
pub(super) fn for_each_window(
    scope: Scope,
    tree: &Node,
    first_window: usize,
    mut visit: impl FnMut(usize, u64) -> Result<ControlFlow<()>, SearchError>,
) -> Result<(), SearchError> {
    let (mut matcher, filter) = (Matcher::new(scope, tree)?, Filter::new(scope)?);
    let possible = filter.narrow(Some(possible_windows(scope, tree))).unwrap_or_default();
    let windows = scope.part.windows();
    for window in (windows.start.max(first_window)..windows.end).filter(|&window| possible[window] != 0) {
        scope.query.go_on()?;
        let mask = filter.select(window, matcher.select(window, !scope.part.dead_in(window)))?;
        if mask != 0 && visit(window, mask)?.is_break() {
            break;
        }
    }
    Ok(())
}
