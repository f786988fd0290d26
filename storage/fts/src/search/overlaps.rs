//! Where the tokens of a query meet in one document. A window's bound adds up all of its tokens, though
//! most are in different documents. Reading whole lists to find that out costs far less for each
//! posting than a visit does for each window.

use super::pass::Lane;
use super::token::Token;
use super::{Postings, Scope};
use crate::segment::WINDOW_DOCS;
use crate::simd::widest;

/// So many postings are worth reading for each window that is left to visit.
const POSTINGS_PER_VISIT: usize = 48;
/// A token also costs a pass over all windows, in which so many take as long as a posting.
const WINDOWS_PER_POSTING: usize = 4;

pub(super) struct Overlap<'l> {
    pub lane: &'l Lane<'l>,
    /// For each window, whether some document may have this lane's token and that of an earlier one.
    pub meets: Vec<bool>,
}

/// Of the rarest tokens, as far as that is worth it with `visits` to go.
pub(super) fn find<'l>(scope: Scope, lanes: &'l [Lane<'l>], visits: usize) -> Option<Vec<Overlap<'l>>> {
    let (Scope { part, query, .. }, windows) = (scope, scope.part.segment.windows());
    let token_of = |lane: &'l Lane| match lane.postings {
        // A token with strong documents meets the others nearly everywhere.
        Postings::Token(token) if token.summary.strong().is_none() => Some((lane, token)),
        _ => None,
    };
    let mut tokens: Vec<_> = lanes.iter().filter_map(token_of).collect();
    tokens.sort_by_key(|(_, token)| token.summary.documents);
    let mut budget = Some(visits * POSTINGS_PER_VISIT);
    tokens.retain(|(_, token)| {
        let postings = token.masks(query).map_or(token.summary.documents as usize, <[_]>::len);
        budget = budget.and_then(|budget| budget.checked_sub(postings + windows / WINDOWS_PER_POSTING));
        budget.is_some()
    });

    // A meeting adds a token to the best of all before it, so the light ones go first, where they add up to little.
    let (lane, lightest) = tokens.pop().filter(|_| !tokens.is_empty())?;
    let (mut seen, mut overlaps) = (vec![0; windows], vec![Overlap { lane, meets: vec![false; windows] }]);
    lightest.mark(&part.segment, query, &mut seen);
    let overlap = |(lane, token)| Overlap { lane, meets: meet(scope, token, &mut seen) };
    overlaps.extend(tokens.into_iter().rev().map(overlap));
    Some(overlaps)
}

/// Adds a token's documents to those `seen`, and says of each window whether one was there already.
fn meet(Scope { part, query, .. }: Scope, token: &Token, seen: &mut [u64]) -> Vec<bool> {
    let mut meets = vec![false; seen.len()];
    if let Some(masks) = token.masks(query) {
        let windows = seen.iter_mut().zip(&mut meets).zip(masks);
        widest(move || {
            for ((seen, meets), &mask) in windows {
                *meets = *seen & u64::from_le_bytes(mask) != 0;
                *seen |= u64::from_le_bytes(mask);
            }
        });
    } else {
        token.cursor(&part.segment, query).for_each_block(|docs| {
            for &doc in docs {
                let (window, bit) = ((doc / WINDOW_DOCS) as usize, 1 << (doc % WINDOW_DOCS));
                meets[window] |= seen[window] & bit != 0;
                seen[window] |= bit;
            }
        });
    }
    meets
}
