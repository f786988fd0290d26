//! Reading one token's postings in several columns as one list, a window of documents at a time.

use std::io;
use std::ops::Deref;

use smallvec::SmallVec;
use tantivy::directory::{CompositeFile, FileSlice, OwnedBytes};
use tantivy::index::SegmentComponent;
use tantivy::postings::TermInfo;
use tantivy::schema::Field;
use tantivy::termdict::TermDictionary;
use tantivy::{Index, TantivyError};

use super::SegmentDirectory;
use super::list::{END, List, Positions};
use super::near::Tokens;
use crate::{FileError, TrackedFtsIndexMeta};

/// A column's postings start with its number of tokens.
const POSTINGS_HEADER_BYTES: usize = 8;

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

/// Sets the bits of these documents, in a mask for each window.
#[inline]
pub(crate) fn mark(masks: &mut [u64], docs: &[u32]) {
    let mut set = |doc: u32| masks[(doc / WINDOW_DOCS) as usize] |= 1 << (doc % WINDOW_DOCS);
    // Neighbours often share a window, and each would wait for the store before it.
    let quarter = docs.len() / 4;
    (0..quarter).for_each(|at| (0..4).for_each(|lane| set(docs[lane * quarter + at])));
    docs[4 * quarter..].iter().copied().for_each(set);
}

/// One column's inverted index.
pub(crate) struct Column {
    pub terms: TermDictionary,
    pub tokens: Tokens,
    pub postings: OwnedBytes,
    positions: OwnedBytes,
}

impl Column {
    #[inline]
    pub fn list(&self, info: &TermInfo) -> List<'_> {
        let mut list = List::new();
        list.open(&self.postings, info);
        list
    }

    pub fn positions(&self, info: &TermInfo) -> Positions<'_> {
        Positions::open(&self.positions, info)
    }
}

/// By position in the index.
pub(crate) struct Columns(Vec<Column>);

impl Deref for Columns {
    type Target = [Column];

    fn deref(&self) -> &Self::Target {
        &self.0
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
        let open = |component| {
            Ok::<_, FileError>(CompositeFile::open(&segment.open_read(component).map_err(TantivyError::from)?)?)
        };
        let (terms, postings, positions) =
            (open(SegmentComponent::Terms)?, open(SegmentComponent::Postings)?, open(SegmentComponent::Positions)?);
        let column = |field: Field| {
            let part = |file: &CompositeFile| file.open_read(field).ok_or(FileError::Damaged("a column is missing"));
            let (terms, postings): (FileSlice, _) = (part(&terms)?, part(&postings)?.read_bytes()?);
            Ok(Column {
                tokens: Tokens::open(terms.read_bytes()?)?,
                terms: TermDictionary::open(terms)?,
                postings: postings.slice(POSTINGS_HEADER_BYTES.min(postings.len())..postings.len()),
                positions: part(&positions)?.read_bytes()?,
            })
        };
        schema.fields().map(|(field, _)| column(field)).collect::<Result<_, FileError>>().map(Self)
    }

    pub fn look_up(&self, token: &[u8]) -> io::Result<TermInfos> {
        self.iter().map(|column| column.terms.get(token)).collect()
    }

    /// A cursor over the columns at `positions`, which must ascend.
    pub fn cursor(&self, infos: &TermInfos, positions: impl Iterator<Item = usize>) -> TokenCursor<'_> {
        let mut columns = Vec::with_capacity(infos.iter().flatten().count());
        columns
            .extend(positions.filter_map(|position| Some((position, self[position].list(infos[position].as_ref()?)))));
        TokenCursor { columns }
    }
}

/// Moves forward only: each call must ask for later documents than the one before.
pub(crate) struct TokenCursor<'s> {
    /// With their positions in the index.
    columns: Vec<(usize, List<'s>)>,
}

impl TokenCursor<'_> {
    /// The first window that has a document not yet read.
    pub fn next_window(&self) -> Option<usize> {
        let next = self.columns.iter().map(|(_, list)| list.doc).min().filter(|&next| next != END)?;
        Some((next / WINDOW_DOCS) as usize)
    }

    /// Calls `visit(place in the window, column position, its list)` for each posting in a window, column by column.
    #[inline]
    pub fn for_each_in(&mut self, window: usize, mut visit: impl FnMut(usize, usize, &mut List)) {
        let start = window as u32 * WINDOW_DOCS;
        for (position, list) in &mut self.columns {
            list.seek(start);
            while list.doc < start + WINDOW_DOCS {
                visit((list.doc % WINDOW_DOCS) as usize, *position, list);
                list.advance();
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
        for (position, list) in &mut self.columns {
            if list.seek(doc) == doc {
                visit(*position, list.count());
            }
        }
    }

    /// Calls `visit` with all of the token's documents, a block at a time and column by column, from a new cursor.
    #[inline]
    pub fn for_each_block(mut self, mut visit: impl FnMut(&[u32])) {
        self.columns.iter_mut().for_each(|(_, list)| list.for_each_block(false, |docs, _| visit(docs)));
    }

    /// Sets the bits of all of the token's documents, from a new cursor.
    pub fn mark(self, masks: &mut [u64]) {
        self.for_each_block(|docs| mark(masks, docs));
    }
}
