//! Finding a phrase in a segment, column by column, led by its rarest token there.

use tantivy::DocSet;
use tantivy::postings::{Postings, SegmentPostings};
use tantivy::schema::IndexRecordOption;

use super::Scope;
use super::token::Token;
use crate::SearchError;
use crate::query::Term;
use crate::segment::WINDOW_DOCS;

/// A bound for each window. A phrase occurs no more often than any of its tokens, except
/// that with slop several occurrences can share all but their first.
pub(super) fn bounds(of_tokens: impl Iterator<Item = impl AsRef<[u8]>>, slop: u32, windows: usize) -> Vec<u8> {
    let mut bounds = vec![u8::MAX; windows];
    for (place, stored) in of_tokens.enumerate() {
        let loose = slop > 0 && place > 0;
        let narrow =
            |(bound, &stored): (&mut u8, &u8)| *bound = if loose && stored != 0 { *bound } else { stored.min(*bound) };
        bounds.iter_mut().zip(stored.as_ref()).for_each(narrow);
    }
    bounds
}

/// Moves forward only.
pub(super) struct PhraseCursor<'s> {
    term: &'s Term,
    /// Those that have every token.
    columns: Vec<PhraseColumn>,
    /// For each token of the phrase, in the current document.
    positions: Vec<Vec<u32>>,
}

struct PhraseColumn {
    position: usize,
    /// With their places in the phrase, rarest first.
    tokens: Vec<(usize, SegmentPostings)>,
}

impl PhraseColumn {
    /// The first document from `doc` on that has every token or, if none is below `end`, one that is not.
    #[inline]
    fn align(&mut self, mut doc: u32, end: u32) -> u32 {
        'candidates: while doc < end {
            for (nth, (_, postings)) in self.tokens.iter_mut().enumerate() {
                let found = if postings.doc() < doc { postings.seek(doc) } else { postings.doc() };
                if std::mem::replace(&mut doc, found) != found && (nth > 0 || found >= end) {
                    continue 'candidates;
                }
            }
            break;
        }
        doc
    }
}

impl<'s> PhraseCursor<'s> {
    pub fn new(scope: Scope<'s>, term: usize, tokens: &[&Token]) -> Result<Self, SearchError> {
        let mut columns = Vec::new();
        for position in scope.query.columns.iter().map(|column| column.position) {
            let infos = tokens.iter().enumerate().map(|(place, token)| Some((place, token.infos[position].as_ref()?)));
            let Some(mut infos) = infos.collect::<Option<Vec<_>>>() else { continue };
            infos.sort_by_key(|(_, info)| info.doc_freq);
            let (column, record) = (&scope.part.segment.columns[position], IndexRecordOption::WithFreqsAndPositions);
            let open =
                |(place, info)| column.read_postings_from_terminfo(info, record).map(|postings| (place, postings));
            columns.push(PhraseColumn { position, tokens: infos.into_iter().map(open).collect::<Result<_, _>>()? });
        }
        Ok(Self { term: &scope.query.terms[term], columns, positions: vec![Vec::new(); tokens.len()] })
    }

    /// Calls `visit(place in the window, column position, occurrences)` for the documents of
    /// `among` that have the phrase, column by column.
    pub fn for_each_among(&mut self, window: usize, among: u64, mut visit: impl FnMut(usize, usize, u32)) {
        let (start, Self { term, columns, positions }) = (window as u32 * WINDOW_DOCS, self);
        for column in columns {
            let mut left = among;
            while left != 0 {
                let place = column.align(start + left.trailing_zeros(), start + WINDOW_DOCS) - start;
                if place >= WINDOW_DOCS {
                    break;
                }
                if left >> place & 1 == 1 {
                    column.tokens.iter_mut().for_each(|(nth, postings)| postings.positions(&mut positions[*nth]));
                    let mut count = 0;
                    term.for_each_occurrence(|nth| &positions[nth], |_, _| count += 1);
                    if count > 0 {
                        visit(place as usize, column.position, count);
                    }
                }
                left &= !1 << place;
            }
        }
    }
}
