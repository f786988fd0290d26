//! A segment as one view sees it: which of its documents are still the live version of their row.
//! Documents only ever die, so each later view's part is an earlier one with more of them dead.

use std::ops::Range;
use std::sync::Arc;

use concord_codec::KeyRange;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Segment;
use crate::segment::{KeyList, WINDOW_DOCS};

/// A count that is further behind than this many deaths is made anew, not brought up to date.
const RECENT_DEATHS_MAX: usize = 1024;
const COUNTS_MAX: usize = 16 << 10;

/// A token, and the positions of the searched columns as bits.
pub(crate) type CountKey = (Box<[u8]>, u64);

/// How many live documents had a token when the part had `rows` of them.
#[derive(Clone, Copy)]
struct Count {
    rows: u32,
    with_token: u32,
}

/// A segment, narrowed to a key range and to its live documents.
#[derive(Clone)]
pub struct Part {
    pub(crate) segment: Arc<Segment>,
    range: KeyRange,
    /// The documents in `range`.
    docs: Range<u32>,
    /// A bit for each document of the segment; empty while none is dead.
    dead: Arc<Vec<u64>>,
    rows: u32,
    /// By position in the index, over live documents.
    pub(crate) column_tokens: Vec<u64>,
    recent_deaths: Vec<u32>,
    /// Shared with this part's earlier and later states.
    counts: Arc<Mutex<HashMap<CountKey, Count>>>,
}

impl Part {
    /// The segment's documents and deleted keys in `range`.
    pub fn new(segment: Arc<Segment>, range: KeyRange) -> Self {
        Self::of(segment, range, Arc::default())
    }

    /// The same live documents, less those outside `range`. It takes time by what is inside.
    pub fn narrowed(self: &Arc<Self>, range: &KeyRange) -> Arc<Self> {
        let range = self.range.intersection(range);
        if self.segment.keys.within(&range) == self.docs {
            return self.clone();
        }
        Arc::new(Self::of(self.segment.clone(), range, self.dead.clone()))
    }

    fn of(segment: Arc<Segment>, range: KeyRange, dead: Arc<Vec<u64>>) -> Self {
        let (docs, rows, column_tokens) =
            (segment.keys.within(&range), segment.documents(), segment.lengths.totals.clone());
        let mut part =
            Self { segment, range, docs, dead, rows, column_tokens, recent_deaths: Vec::new(), counts: Arc::default() };
        if part.has_dead() || !part.is_whole_segment() {
            let total = |position| part.live_docs().map(|doc| u64::from(part.segment.lengths.get(doc, position))).sum();
            part.column_tokens = (0..part.column_tokens.len()).map(total).collect();
            part.rows = part.live_docs().count() as u32;
        }
        part
    }

    pub fn range(&self) -> &KeyRange {
        &self.range
    }

    /// The number of live documents.
    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// Kills the documents whose keys `newer` has, as documents or as deleted keys.
    pub fn hide_under(self: &mut Arc<Self>, newer: &Part) {
        if !self.range.overlaps(&newer.range) {
            return;
        }
        let shared = self.range.intersection(&newer.range);
        for keys in [&newer.segment.keys, &newer.segment.deleted_keys] {
            self.hide(self.find_listed(keys, &shared));
        }
    }

    /// Kills the documents with these keys, which must ascend.
    pub fn hide_keys<'k>(self: &mut Arc<Self>, keys: impl Iterator<Item = &'k [u8]>) {
        let mut from = 0;
        let found = keys.filter(|key| self.range.contains(key)).filter_map(|key| self.find_live(key, &mut from));
        self.hide(found.collect());
    }

    /// Clears the bits of the documents that are not live, in a mask for each window of the segment.
    pub(crate) fn keep_live(&self, masks: &mut [u64]) {
        masks.iter_mut().zip(&self.dead[..]).for_each(|(mask, dead)| *mask &= !dead);
        if !self.is_whole_segment() {
            masks.iter_mut().enumerate().for_each(|(window, mask)| *mask &= !self.dead_in(window));
        }
    }

    pub(crate) fn live_docs(&self) -> impl Iterator<Item = u32> {
        self.docs.clone().filter(|&doc| self.is_live(doc))
    }

    fn find_listed(&self, keys: &KeyList, range: &KeyRange) -> Vec<u32> {
        let (mut from, mut key) = (0, Vec::new());
        let find = |number| {
            keys.read_key(number, &mut key);
            self.find_live(&key, &mut from)
        };
        keys.within(range).filter_map(find).collect()
    }

    fn find_live(&self, key: &[u8], from: &mut u32) -> Option<u32> {
        let found = self.segment.keys.seek(key, *from);
        *from = found.unwrap_or_else(|after| after);
        found.ok().filter(|&doc| self.is_live(doc))
    }

    /// Copies the part only if something dies and an older view still has it.
    fn hide(self: &mut Arc<Self>, docs: Vec<u32>) {
        if !docs.is_empty() {
            Arc::make_mut(self).kill(docs.into_iter());
        }
    }

    fn kill(&mut self, docs: impl Iterator<Item = u32>) {
        for doc in docs {
            if !self.is_live(doc) {
                continue;
            }
            let dead = Arc::make_mut(&mut self.dead);
            dead.resize(self.segment.windows(), 0);
            dead[(doc / WINDOW_DOCS) as usize] |= 1 << (doc % WINDOW_DOCS);
            self.rows -= 1;
            for (position, tokens) in self.column_tokens.iter_mut().enumerate() {
                *tokens -= u64::from(self.segment.lengths.get(doc, position));
            }
            if self.recent_deaths.len() == 2 * RECENT_DEATHS_MAX {
                self.recent_deaths.drain(..RECENT_DEATHS_MAX);
            }
            self.recent_deaths.push(doc);
        }
    }

    /// The windows that the part's documents are in.
    pub(crate) fn windows(&self) -> Range<usize> {
        (self.docs.start / WINDOW_DOCS) as usize..self.docs.end.div_ceil(WINDOW_DOCS) as usize
    }

    /// The documents of a window that are dead, or lie outside the part.
    #[inline]
    pub(crate) fn dead_in(&self, window: usize) -> u64 {
        let from = |doc: u32| u64::MAX.checked_shl(doc.saturating_sub(window as u32 * WINDOW_DOCS)).unwrap_or(0);
        self.dead.get(window).copied().unwrap_or(0) | !from(self.docs.start) | from(self.docs.end)
    }

    pub(crate) fn is_whole_segment(&self) -> bool {
        self.docs.len() == self.segment.documents() as usize
    }

    #[inline]
    pub(crate) fn is_live(&self, doc: u32) -> bool {
        self.dead_in((doc / WINDOW_DOCS) as usize) >> (doc % WINDOW_DOCS) & 1 == 0
    }

    pub(crate) fn has_dead(&self) -> bool {
        !self.dead.is_empty()
    }

    /// An earlier count of the live documents with a token, and the documents that died since.
    pub(crate) fn earlier_count(&self, key: &CountKey) -> Option<(u32, &[u32])> {
        let count = *self.counts.lock().get(key)?;
        let deaths = count.rows.checked_sub(self.rows)? as usize;
        Some((count.with_token, &self.recent_deaths[self.recent_deaths.len().checked_sub(deaths)?..]))
    }

    pub(crate) fn remember_count(&self, key: CountKey, with_token: u32) {
        let mut counts = self.counts.lock();
        if counts.len() >= COUNTS_MAX {
            counts.clear();
        }
        counts.insert(key, Count { rows: self.rows, with_token });
    }
}
