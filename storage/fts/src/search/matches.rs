//! Walking the matching documents in key order, without scores.

use std::ops::ControlFlow;

use concord_proto::v1::MatchMode;
use tantivy::schema::IndexRecordOption;

use super::PartSearch;
use crate::segment::{WINDOW_DOCS, set_bits};
use crate::{FileError, Query, ScoredKey};

pub(super) fn count(search: &PartSearch, query: &Query) -> Result<u64, FileError> {
    let mut count = 0;
    for_each_window(search, query, |_, mask| {
        count += u64::from(mask.count_ones());
        ControlFlow::Continue(())
    })?;
    Ok(count)
}

/// The first `query.limit()` matches.
pub(super) fn first(search: &PartSearch, query: &Query) -> Result<Vec<ScoredKey<u32>>, FileError> {
    let mut hits = Vec::new();
    for_each_window(search, query, |window, mask| {
        let docs = set_bits(mask).map(|place| window as u32 * WINDOW_DOCS + place as u32);
        hits.extend(docs.take(query.limit() - hits.len()).map(|key| ScoredKey { score: 0.0, key }));
        if hits.len() < query.limit() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(hits)
}

/// Calls `visit` with the live matches of each window that may have some.
fn for_each_window(
    search: &PartSearch,
    query: &Query,
    mut visit: impl FnMut(usize, u64) -> ControlFlow<()>,
) -> Result<(), FileError> {
    let (segment, windows) = (&search.part.segment, search.part.windows());
    let mut tokens: Vec<_> = search.present().collect();
    tokens.sort_by_key(|(_, token)| token.summary.documents);
    let open = |(_, token): &(usize, &super::Token)| token.cursor(segment, query, IndexRecordOption::Basic);
    let mut cursors = tokens.iter().map(open).collect::<Result<Vec<_>, _>>()?;

    if query.mode == MatchMode::Any {
        cursors.iter_mut().for_each(|cursor| cursor.skip_to(windows.start));
        while let Some(window) = cursors.iter().filter_map(|cursor| cursor.next_window()).min()
            && window < windows.end
        {
            let mask = cursors.iter_mut().fold(0, |mask, cursor| mask | cursor.mask(window));
            if visit(window, mask & !search.part.dead_in(window)).is_break() {
                break;
            }
        }
        return Ok(());
    }

    let mut shared = vec![u8::MAX; segment.windows()];
    for (_, token) in &tokens {
        let bounds = token.summary.bounds(segment.windows());
        shared.iter_mut().zip(&bounds[..]).for_each(|(shared, &bound)| *shared = bound.min(*shared));
    }
    for window in windows.filter(|&window| shared[window] != 0) {
        let mut mask = !search.part.dead_in(window);
        for cursor in &mut cursors {
            mask &= cursor.mask(window);
            if mask == 0 {
                break;
            }
        }
        if visit(window, mask).is_break() {
            break;
        }
    }
    Ok(())
}
