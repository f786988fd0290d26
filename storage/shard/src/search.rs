//! One query against pinned views of some shards: first their statistics, then their hits, and
//! last the rows of those that won.

use std::io;
use std::sync::Arc;

use concord_codec::cells::{self, Cell};
use concord_codec::{Corrupt, KeyRange};
use concord_fts::{Findings, PartSearch, Query, RowMatcher, Scorer, SearchError, Statistics};
use concord_proto::internal::{FindingsReport, Presentation};
use concord_proto::v1::{FtsQueryInfo, Hit, Snippet};

use crate::{PinnedIndex, ReadError};

const NO_ROW: Corrupt = Corrupt("index entry, whose row the table lacks,");

impl PinnedIndex {
    /// Binds a request to the tracked layout.
    pub fn bind(&self, info: &FtsQueryInfo) -> Result<Query, ReadError> {
        Ok(Query::new_with_index_layout(info, self.index.tracked.meta(), self.index.tracked.parser())?)
    }
}

/// A search over some of a table's shards.
pub struct ShardSearch {
    /// The first shard's.
    query: Arc<Query>,
    /// The keys that are searched, as if the table had no others.
    range: KeyRange,
    shards: Vec<Searched>,
}

struct Searched {
    pinned: PinnedIndex,
    query: Arc<Query>,
    parts: Vec<PartSearch>,
    /// Of the rows that are in no part. The statistics may show that none does.
    rows_may_match: bool,
}

impl ShardSearch {
    /// `bind` is called for the first shard, and for any whose columns or parser differ from its.
    pub fn new(
        shards: Vec<PinnedIndex>,
        range: KeyRange,
        bind: impl Fn(&PinnedIndex) -> Result<Query, ReadError>,
    ) -> Result<Self, ReadError> {
        let first = shards.first().ok_or(ReadError::NoShard)?;
        let (shared, layout) = (Arc::new(bind(first)?), first.index.tracked.clone());
        let look_up = |pinned: PinnedIndex| {
            let own = &pinned.index.tracked;
            let alike = (own.meta().col_ids(), own.parser()) == (layout.meta().col_ids(), layout.parser());
            let query = if alike { shared.clone() } else { Arc::new(bind(&pinned)?) };
            let parts = pinned.index.parts.iter();
            let parts = parts.map(|part| if range.covers(part.range()) { part.clone() } else { part.narrowed(&range) });
            let parts = parts.filter(|part| part.rows() > 0).map(|part| PartSearch::new(part, &query));
            Ok(Searched { parts: parts.collect::<Result<_, _>>()?, query, pinned, rows_may_match: true })
        };
        let shards = shards.into_iter().map(look_up).collect::<Result<_, ReadError>>()?;
        Ok(Self { query: shared, range, shards })
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    /// The most postings that the search can read; `None` if it must scan rows.
    pub fn postings(&self) -> Option<u64> {
        let postings = |Searched { pinned, query, parts, .. }: &Searched| {
            let of_parts = parts.iter().map(|part| part.postings(query)).sum::<u64>();
            pinned.index.unbuilt.is_empty().then_some(of_parts + pinned.index.unindexed.len() as u64)
        };
        self.shards.iter().map(postings).sum()
    }

    /// These shards' share of the table's statistics. A search without scores needs none.
    pub fn statistics(&mut self) -> Result<Statistics, ReadError> {
        let mut statistics = Statistics::empty(&self.query);
        for shard in self.shards.iter_mut().filter(|shard| shard.query.is_scored()) {
            shard.parts.iter().try_for_each(|part| part.add_statistics(&shard.query, &mut statistics))?;
            let mut any_match = false;
            shard.brute_force(&self.range, |_, _, matcher, matches| {
                matcher.add_to(&mut statistics);
                any_match |= matches;
                Ok(())
            })?;
            shard.rows_may_match = any_match;
        }
        Ok(statistics)
    }

    /// These shards' counts and best hits, scored by the statistics of the whole table.
    pub fn find(&self, table: &Statistics) -> Result<FindingsReport, ReadError> {
        // One list for all shards, so that each starts from the floor that the others reached.
        let mut findings = Findings::new(self.query.limit(), self.query.selection());
        for shard @ Searched { pinned, query, parts, .. } in &self.shards {
            let scorer = Scorer::new(query, table);
            let rows =
                |key: &[u8]| pinned.view.with_row(key, |_, row| row.to_vec())?.ok_or_else(|| io::Error::other(NO_ROW));
            parts.iter().try_for_each(|part| part.find(&scorer, &rows, &mut findings))?;
            if shard.rows_may_match {
                shard.brute_force(&self.range, |key, row, matcher, matches| {
                    let score = if matches && query.is_ranked() { matcher.score(&scorer) } else { 0.0 };
                    if matches { findings.add_row(query.selection(), key, row, score) } else { Ok(()) }
                })?;
            }
        }
        Ok(findings.into_report())
    }

    /// Whether showing a hit takes cutting its text into tokens.
    pub fn reads_text_for(&self, wanted: &Presentation) -> bool {
        (self.query.is_scored() && !self.query.is_ranked()) || wanted.explain || !wanted.highlighted_col_ids.is_empty()
    }

    /// Gives `emit` what is shown of each hit, from the views that they were found in. A hit has no
    /// key yet, and a score only if the search was not ranked by it.
    pub fn present<E: From<ReadError>>(
        &self,
        keys: &[impl AsRef<[u8]>],
        wanted: &Presentation,
        table: &Statistics,
        mut emit: impl FnMut(Hit) -> Result<(), E>,
    ) -> Result<(), E> {
        let scores = self.query.is_scored() && !self.query.is_ranked();
        let mut readers: Vec<_> = self.shards.iter().map(|_| None).collect();
        let mut present = |key: &[u8]| {
            self.query.go_on()?;
            let place = self.shards.iter().position(|shard| shard.pinned.view.state().covers(key)).ok_or(NO_ROW)?;
            let Searched { pinned, query, .. } = &self.shards[place];
            let reading = self
                .reads_text_for(wanted)
                .then(|| readers[place].get_or_insert_with(|| (RowMatcher::new(query), Scorer::new(query, table))));
            let schema = pinned.view.state().table(pinned.index.tracked.meta().key().table_id).ok_or(NO_ROW)?;
            let show = |_, row: &[u8]| {
                let columns = (!wanted.col_ids.is_empty()).then(|| schema.decode_columns(row, &wanted.col_ids));
                let mut hit = Hit { row: columns.transpose()?, ..Hit::default() };
                let Some((matcher, scorer)) = reading else { return Ok(hit) };
                matcher.read(row)?;
                hit.score = scores.then(|| matcher.score(scorer));
                hit.explanation = wanted.explain.then(|| matcher.explain(scorer, table));
                for column in wanted.highlighted_col_ids.iter().filter_map(|&col_id| schema.column_by_id(col_id)) {
                    let Some(Cell::Text(text)) = cells::find(row, column.col_id)? else { continue };
                    let snippet = matcher.snippet(column.col_id, text, wanted.snippet_chars as usize);
                    hit.snippets.extend(snippet.map(|snippet| Snippet { column: column.name.clone(), ..snippet }));
                }
                Ok::<_, ReadError>(hit)
            };
            pinned.view.with_row(key, show)?.ok_or(NO_ROW)?
        };
        keys.iter().try_for_each(|key| emit(present(key.as_ref())?))
    }
}

impl Searched {
    /// Calls `visit(key, cells, matcher, whether its text matches)` for each row in no part.
    fn brute_force(
        &self,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8], &RowMatcher, bool) -> Result<(), SearchError>,
    ) -> Result<(), ReadError> {
        let (index, query) = (&self.pinned.index, &self.query);
        if index.unindexed.is_empty() && index.unbuilt.is_empty() {
            return Ok(());
        }
        let mut matcher = RowMatcher::new(query);
        for row in index.unindexed.iter().filter(|row| range.contains(&row.key)) {
            let Some((cells, tokens)) = &row.text else { continue };
            query.go_on()?;
            let matches = matcher.read_cut(tokens);
            visit(&row.key, cells, &matcher, matches)?;
        }
        self.pinned.view.scan(&index.unbuilt.intersection(range), |key, _, cells| {
            query.go_on()?;
            let matches = matcher.read(cells)?;
            visit(key, cells, &matcher, matches)?;
            Ok(true)
        })
    }
}
