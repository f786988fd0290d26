//! One token of a query in one segment: its summary, its postings, and its count of live rows.

use tantivy::schema::IndexRecordOption;

use crate::segment::summary::Summary;
use crate::segment::{TermInfos, TokenCursor};
use crate::{FileError, Part, Query, Segment};

pub(super) struct Token {
    pub summary: Summary,
    pub infos: TermInfos,
}

impl Token {
    pub fn look_up(segment: &Segment, text: &[u8]) -> Result<Option<Self>, FileError> {
        Ok(segment.look_up(text)?.map(|(summary, infos)| Self { summary, infos }))
    }

    /// A new cursor over the searched columns.
    pub fn cursor(
        &self,
        segment: &Segment,
        query: &Query,
        record: IndexRecordOption,
    ) -> Result<TokenCursor, FileError> {
        Ok(segment.columns.cursor(&self.infos, query.columns.iter().map(|column| column.position), record)?)
    }

    /// The live documents that have the token in a searched column.
    pub fn live_documents(&self, part: &Part, query: &Query, text: &[u8]) -> Result<u32, FileError> {
        let summary_fits = query.searches_every_column && part.is_whole_segment();
        if summary_fits && !part.has_dead() {
            return Ok(self.summary.documents);
        }
        if let ([only], true) = (&query.columns[..], part.is_whole_segment() && !part.has_dead()) {
            return Ok(self.infos[only.position].as_ref().map_or(0, |info| info.doc_freq));
        }
        let key = (text.into(), query.column_bits());
        let earlier = part.earlier_count(&key);
        if let Some((count, [])) = earlier {
            return Ok(count);
        }
        let mut cursor = self.cursor(&part.segment, query, IndexRecordOption::Basic)?;
        let count = match earlier {
            Some((count, deaths)) => count - count_among(&mut cursor, deaths),
            None if summary_fits => self.summary.documents - self.count_dead(part, &mut cursor),
            None => count_live(part, &mut cursor),
        };
        part.remember_count(key, count);
        Ok(count)
    }

    fn count_dead(&self, part: &Part, cursor: &mut TokenCursor) -> u32 {
        let bounds = self.summary.bounds(part.segment.windows());
        let windows = (0..bounds.len()).filter(|&window| bounds[window] != 0 && part.dead_in(window) != 0);
        windows.map(|window| (cursor.mask(window) & part.dead_in(window)).count_ones()).sum()
    }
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

fn count_live(part: &Part, cursor: &mut TokenCursor) -> u32 {
    let mut count = 0;
    cursor.skip_to(part.windows().start);
    while let Some(window) = cursor.next_window().filter(|window| part.windows().contains(window)) {
        count += (cursor.mask(window) & !part.dead_in(window)).count_ones();
    }
    count
}
