//! All of a segment's matches at once, as a mask for each window. Where every match is wanted, whole
//! lists are quicker to read than a window of each at a time.

use std::ops::ControlFlow;

use super::filter::Filter;
use super::{Postings, Scope, matches};
use crate::SearchError;
use crate::query::Node;

/// The live documents that match and pass the filter.
pub(super) fn find(scope: Scope) -> Result<Vec<u64>, SearchError> {
    let Scope { part, query, .. } = scope;
    let mut masks = vec![0; part.segment.windows()];
    // A few windows of a segment are not worth whole lists.
    if 4 * part.windows().len() < masks.len() || !mark(scope, &query.tree, &mut masks)? {
        masks.fill(0);
        matches::for_each_window(scope, &query.tree, 0, |window, mask| {
            masks[window] = mask;
            Ok(ControlFlow::Continue(()))
        })?;
        return Ok(masks);
    }
    part.keep_live(&mut masks);
    if query.selection.filter.is_some() {
        let filter = Filter::new(scope)?;
        let possible = filter.narrow(None);
        for (window, mask) in masks.iter_mut().enumerate().filter(|(_, mask)| **mask != 0) {
            query.go_on()?;
            let is_possible = possible.as_ref().is_none_or(|possible| possible[window] != 0);
            *mask = if is_possible { filter.select(window, *mask)? } else { 0 };
        }
    }
    Ok(masks)
}

/// Sets the bits of a node's matches. It gives up on what only a window at a time can say cheaply:
/// a phrase, every row, or several of some clauses.
fn mark(scope: Scope, node: &Node, masks: &mut [u64]) -> Result<bool, SearchError> {
    scope.query.go_on()?;
    let join = |masks: &mut [u64], other: &[u64], join: fn(u64, u64) -> u64| {
        masks.iter_mut().zip(other).for_each(|(mask, &other)| *mask = join(*mask, other));
    };
    let any = |nodes: &[Node], masks: &mut [u64]| {
        nodes.iter().try_fold(true, |marked, node| Ok::<_, SearchError>(marked && mark(scope, node, masks)?))
    };
    let clauses = match node {
        Node::Group(clauses) if clauses.at_least == 1 || (clauses.at_least == 0 && !clauses.must.is_empty()) => clauses,
        Node::Group(_) | Node::EveryRow => return Ok(false),
        &Node::Term(term) => {
            match scope.postings(term) {
                None => {}
                Some(Postings::Token(token)) => token.mark(&scope.part.segment, scope.query, masks),
                Some(Postings::Expansion(expansion)) => join(masks, &expansion.documents, |a, b| a | b),
                Some(Postings::Phrase(_)) => return Ok(false),
            }
            return Ok(true);
        }
    };
    if clauses.must.is_empty() && clauses.must_not.is_empty() {
        return any(&clauses.should, masks);
    }
    let (mut matching, mut clause) = (vec![u64::MAX; masks.len()], vec![0; masks.len()]);
    let needed = clauses.must.chunks(1).chain([&clauses.should[..]]).map(|nodes| (nodes, true));
    for (nodes, is_needed) in needed.chain([(&clauses.must_not[..], false)]).filter(|(nodes, _)| !nodes.is_empty()) {
        clause.fill(0);
        if !any(nodes, &mut clause)? {
            return Ok(false);
        }
        if is_needed { join(&mut matching, &clause, |a, b| a & b) } else { join(&mut matching, &clause, |a, b| a & !b) }
    }
    join(masks, &matching, |a, b| a | b);
    Ok(true)
}
