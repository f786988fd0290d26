//! Reading one token's postings in several columns as one list, a window of documents at a time.

use std::io;
use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;
use tantivy::directory::{CompositeFile, FileSlice};
use tantivy::index::SegmentComponent;
use tantivy::postings::{BlockSegmentPostings, TermInfo};
use tantivy::schema::IndexRecordOption;
use tantivy::{Index, InvertedIndexReader, SegmentReader, TERMINATED, TantivyError};

use super::SegmentDirectory;
use super::near::Tokens;
use crate::{FileError, TrackedFtsIndexMeta};

/// Documents are handled in windows of this many, so that a set of them is one `u64`.
pub(crate) const WINDOW_DOCS: u32 = u64::BITS;

/// Where a token's postings are, by position in the index.
pub(crate) type TermInfos = SmallVec<[Option<TermInfo>; 2]>;

/// The places of the bits that are set, lowest first.
#[inline]
pub(crate) fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| (mask.trailing_zeros() % WINDOW_DOCS) as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// The inverted index of each column, by position in the index.
pub(crate) struct Columns {
    readers: Vec<Arc<InvertedIndexReader>>,
    pub tokens: Vec<Tokens>,
}

impl Deref for Columns {
    type Target = [Arc<InvertedIndexReader>];

    fn deref(&self) -> &Self::Target {
        &self.readers
    }
}

impl Columns {
    /// Opens the directory's one segment, if it has the fields of the tracked layout.
    pub fn open(directory: SegmentDirectory, meta: &TrackedFtsIndexMeta) -> Result<Self, FileError> {
        let index = Index::open(directory)?;
        let schema = index.schema();
        meta.check_schema(&schema)?;
        let [segment] = &index.searchable_segments()?[..] else {
            return Err(FileError::Damaged("an index has more or less than one segment in it"));
        };
        let reader = SegmentReader::open(segment)?;
        let dictionaries =
            CompositeFile::open(&segment.open_read(SegmentComponent::Terms).map_err(TantivyError::from)?)?;
        let tokens = |field| Tokens::open(dictionaries.open_read(field).unwrap_or_else(FileSlice::empty).read_bytes()?);
        Ok(Self {
            readers: schema.fields().map(|(field, _)| reader.inverted_index(field)).collect::<Result<_, _>>()?,
            tokens: schema.fields().map(|(field, _)| tokens(field)).collect::<Result<_, _>>()?,
        })
    }

    pub fn look_up(&self, token: &[u8]) -> io::Result<TermInfos> {
        self.iter().map(|column| column.terms().get(token)).collect()
    }

    /// A cursor over the columns at `positions`, which must ascend.
    pub fn cursor(
        &self,
        infos: &TermInfos,
        positions: impl Iterator<Item = usize>,
        record: IndexRecordOption,
    ) -> io::Result<TokenCursor> {
        let mut columns = Vec::with_capacity(infos.iter().flatten().count());
        for position in positions {
            if let Some(info) = &infos[position] {
                let postings = self[position].read_block_postings_from_terminfo(info, record)?;
                columns.push(ColumnCursor { position, next: postings.doc(0), at: 0, postings });
            }
        }
        Ok(TokenCursor { columns })
    }
}

/// Moves forward only: each call must ask for later documents than the one before.
pub(crate) struct TokenCursor {
    columns: Vec<ColumnCursor>,
}

struct ColumnCursor {
    position: usize,
    /// The document at `at` in the decoded block.
    next: u32,
    at: usize,
    postings: BlockSegmentPostings,
}

impl ColumnCursor {
    #[inline]
    fn seek(&mut self, doc: u32) {
        if self.next < doc {
            self.at = self.postings.seek(doc);
            self.next = self.postings.doc(self.at);
        }
    }
}

impl TokenCursor {
    /// Passes over the documents before a window.
    pub fn skip_to(&mut self, window: usize) {
        self.columns.iter_mut().for_each(|column| column.seek(window as u32 * WINDOW_DOCS));
    }

    /// The first window that has a document not yet read.
    pub fn next_window(&self) -> Option<usize> {
        let next = self.columns.iter().map(|column| column.next).min().filter(|&next| next != TERMINATED)?;
        Some((next / WINDOW_DOCS) as usize)
    }

    /// Calls `visit(place in the window, column position, occurrences)` for each posting in a
    /// window, column by column.
    #[inline]
    pub fn for_each_in(&mut self, window: usize, mut visit: impl FnMut(usize, usize, u32)) {
        let start = window as u32 * WINDOW_DOCS;
        for column in &mut self.columns {
            column.seek(start);
            while column.next < start + WINDOW_DOCS {
                visit((column.next % WINDOW_DOCS) as usize, column.position, column.postings.freq(column.at));
                column.at += 1;
                if column.at == column.postings.block_len() {
                    column.postings.advance();
                    column.at = 0;
                }
                column.next = column.postings.doc(column.at);
            }
        }
    }

    /// The documents of a window that have the token.
    #[inline]
    pub fn mask(&mut self, window: usize) -> u64 {
        let mut mask = 0;
        self.for_each_in(window, |place, _, _| mask |= 1 << place);
        mask
    }

    /// Calls `visit(column position, occurrences)` for each column of `doc` that has the token.
    #[inline]
    pub fn for_each_at(&mut self, doc: u32, mut visit: impl FnMut(usize, u32)) {
        for column in &mut self.columns {
            column.seek(doc);
            if column.next == doc {
                visit(column.position, column.postings.freq(column.at));
            }
        }
    }
}
