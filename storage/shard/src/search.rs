//! One query against one pinned view of a shard: first its statistics, then its hits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use concord_codec::KeyRange;
use concord_fts::{FileError, PartSearch, Query, RowMatcher, Scorer, Statistics, TopHits};
use concord_proto::v1::FtsQueryInfo;

use crate::{PinnedIndex, ReadError, ShardView};

/// A search that is bound to a shard's tracked layout.
pub struct ShardSearch {
    pinned: PinnedIndex,
    query: Query,
    /// The keys that are searched, as if the table had no others.
    range: KeyRange,
    cancelled: Arc<AtomicBool>,
    parts: Vec<PartSearch>,
    /// Among the rows that are in no part; known once the statistics are.
    brute_force_matches: Option<u64>,
}

impl ShardSearch {
    /// Once `cancelled` is set, the search gives up at its next part or row.
    pub fn new(
        pinned: PinnedIndex,
        info: &FtsQueryInfo,
        range: &KeyRange,
        cancelled: Arc<AtomicBool>,
    ) -> Result<Self, ReadError> {
        let tracked = &pinned.index.tracked;
        let query = Query::new_with_index_layout(info, tracked.meta(), tracked.parser())?;
        let parts = pinned
            .index
            .parts
            .iter()
            .map(|part| if range.covers(part.range()) { part.clone() } else { part.narrowed(range) });
        let parts =
            parts.filter(|part| part.rows() > 0).map(|part| PartSearch::new(part, &query)).collect::<Result<_, _>>()?;
        Ok(Self { pinned, query, range: range.clone(), cancelled, parts, brute_force_matches: None })
    }

    fn go_on(&self) -> Result<(), ReadError> {
        if self.cancelled.load(Ordering::Relaxed) { Err(ReadError::Cancelled) } else { Ok(()) }
    }

    fn for_each_part(&self, mut visit: impl FnMut(&PartSearch) -> Result<(), FileError>) -> Result<(), ReadError> {
        self.parts.iter().try_for_each(|part| self.go_on().and_then(|()| Ok(visit(part)?)))
    }

    pub fn view(&self) -> &Arc<ShardView> {
        &self.pinned.view
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    /// The most postings that the search can read; `None` if it must scan rows.
    pub fn postings(&self) -> Option<u64> {
        self.pinned.index.unbuilt.is_empty().then(|| self.parts.iter().map(PartSearch::postings).sum())
    }

    /// Adds this shard's share of the table's statistics. A search without scores needs none.
    pub fn add_statistics(&mut self, statistics: &mut Statistics) -> Result<(), ReadError> {
        if self.query.is_scored() {
            self.for_each_part(|part| part.add_statistics(&self.query, statistics))?;
            self.brute_force_matches = Some(self.brute_force(|_, row, _| row.add_to(statistics))?);
        }
        Ok(())
    }

    /// Offers `top` this shard's hits, scored by the statistics of the whole table.
    pub fn collect(&mut self, table: &Statistics, top: &mut TopHits) -> Result<(), ReadError> {
        let scorer = Scorer::new(&self.query, table);
        self.for_each_part(|part| part.collect(&scorer, top))?;
        if self.brute_force_matches != Some(0) {
            let offer = |key: &[u8], row: &RowMatcher, matches| {
                if matches {
                    top.offer(row.score(&scorer), || key.to_vec());
                }
            };
            self.brute_force_matches = Some(self.brute_force(offer)?);
        }
        Ok(())
    }

    /// The exact number of matching rows.
    pub fn count(&self) -> Result<u64, ReadError> {
        let mut indexed = 0;
        self.for_each_part(|part| part.count(&self.query).map(|count| indexed += count))?;
        Ok(indexed + self.brute_force_matches.map_or_else(|| self.brute_force(|_, _, _| {}), Ok)?)
    }

    /// Calls `visit(key, row, whether it matches)` for each row in no part, and counts the matches.
    fn brute_force(&self, mut visit: impl FnMut(&[u8], &RowMatcher, bool)) -> Result<u64, ReadError> {
        let index = &self.pinned.index;
        if index.unindexed.is_empty() && index.unbuilt.is_empty() {
            return Ok(0);
        }
        let (mut matcher, mut count) = (RowMatcher::new(&self.query), 0);
        let mut read = |key: &[u8], cells: &[u8]| {
            self.go_on()?;
            let matches = matcher.read(cells)?;
            count += u64::from(matches);
            visit(key, &matcher, matches);
            Ok::<_, ReadError>(true)
        };
        for row in index.unindexed.iter().filter(|row| self.range.contains(&row.key)) {
            row.cells.as_ref().map(|cells| read(&row.key, cells)).transpose()?;
        }
        self.pinned.view.scan(&index.unbuilt.intersection(&self.range), |key, _, cells| read(key, cells))?;
        Ok(count)
    }
}
