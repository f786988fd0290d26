//! One token of a query in one segment: its summary, its postings, and its count of live rows.

use crate::segment::summary::Summary;
use crate::segment::{TermInfos, TokenCursor};
use crate::simd::widest;
use crate::{FileError, Part, Query, Segment};

/// A token this rare is quicker to count by its documents than by all windows.
const WINDOWS_PER_RARE_DOCUMENT: usize = 16;

pub(super) struct Token {
    pub summary: Summary,
    pub infos: TermInfos,
}

impl Token {
    pub fn look_up(segment: &Segment, text: &[u8]) -> Result<Option<Self>, FileError> {
        Ok(segment.look_up(text)?.map(|(summary, infos)| Self { summary, infos }))
    }

    /// A new cursor over the searched columns.
    pub fn cursor<'s>(&self, segment: &'s Segment, query: &Query) -> TokenCursor<'s> {
        segment.columns.cursor(&self.infos, query.columns.iter().map(|column| column.position))
    }

    /// For each window, the documents that have the token in a searched column, if that is stored.
    #[inline]
    pub fn masks(&self, query: &Query) -> Option<&[[u8; 8]]> {
        self.summary.masks().filter(|_| query.searches_every_column)
    }

    /// Sets the bits of the documents that have the token in a searched column.
    pub fn mark(&self, segment: &Segment, query: &Query, masks: &mut [u64]) {
        match self.masks(query) {
            Some(own) => masks.iter_mut().zip(own).for_each(|(mask, &own)| *mask |= u64::from_le_bytes(own)),
            None => self.cursor(segment, query).mark(masks),
        }
    }

    /// The live documents that have the token in a searched column.
    pub fn live_documents(&self, part: &Part, query: &Query, text: &[u8]) -> u32 {
        let summary_fits = query.searches_every_column && part.is_whole_segment();
        if summary_fits && !part.has_dead() {
            return self.summary.documents;
        }
        if let ([only], true) = (&query.columns[..], part.is_whole_segment() && !part.has_dead()) {
            return self.infos[only.position].as_ref().map_or(0, |info| info.doc_freq);
        }
        let key = (text.into(), query.column_bits());
        let count = match part.earlier_count(&key) {
            Some((count, [])) => return count,
            Some((count, deaths)) => count - count_among(&mut self.cursor(&part.segment, query), deaths),
            None => self.count_live(part, query),
        };
        part.remember_count(key, count);
        count
    }

    fn count_live(&self, part: &Part, query: &Query) -> u32 {
        let windows = part.segment.windows();
        if self.summary.documents as usize * WINDOWS_PER_RARE_DOCUMENT >= windows {
            let mut masks = vec![0; windows];
            self.mark(&part.segment, query, &mut masks);
            part.keep_live(&mut masks);
            return count_bits(&masks) as u32;
        }
        let (mut cursor, mut count) = (self.cursor(&part.segment, query), 0);
        while let Some(window) = cursor.next_window() {
            count += (cursor.mask(window) & !part.dead_in(window)).count_ones();
        }
        count
    }
}

pub(super) fn count_bits(masks: &[u64]) -> u64 {
    widest(|| masks.iter().map(|mask| u64::from(mask.count_ones())).sum())
}

fn count_among(cursor: &mut TokenCursor, docs: &[u32]) -> u32 {
    let mut docs = docs.to_vec();
    docs.sort_unstable();
    let has_token = |&doc: &u32| {
        let mut found = false;
        cursor.for_each_at(doc, |_, _| found = true);
        found
    };
    docs.into_iter().filter(has_token).count() as u32
}
