//! A row's tokens, kept so that many searches can match it by brute force without cutting its text again.

use std::hash::BuildHasher;
use std::ops::Range;

use concord_codec::Corrupt;
use concord_codec::cells::{self, Cell};
use foldhash::fast::FixedState;
use smallvec::{SmallVec, smallvec};

use crate::{Parser, TrackedFtsIndexMeta};

/// Most tokens that differ have different tags, and tags are compared many at a time.
pub(crate) fn tag(token: &[u8]) -> u16 {
    FixedState::default().hash_one(token) as u16
}

/// The tokens of a row's indexed columns.
pub struct CutRow {
    /// By position in the index, the numbers of the column's tokens.
    columns: SmallVec<[Range<u32>; 4]>,
    tags: Vec<u16>,
    /// Where each token starts in `texts`, and where the last ends.
    borders: Vec<u32>,
    texts: Vec<u8>,
}

impl CutRow {
    pub fn new(meta: &TrackedFtsIndexMeta, parser: Parser, row: &[u8]) -> Result<Self, Corrupt> {
        let (mut tags, mut borders) = (Vec::with_capacity(row.len() / 4), Vec::with_capacity(row.len() / 4));
        let mut columns: SmallVec<[Range<u32>; 4]> = smallvec![0..0; meta.col_ids().len()];
        let mut texts = Vec::with_capacity(row.len());
        borders.push(0);
        cells::for_each(row, |col_id, cell| {
            let (Some(position), Cell::Text(text)) = (meta.position(col_id), cell) else { return };
            let first = tags.len() as u32;
            parser.tokenize(text, |token| {
                tags.push(tag(token));
                texts.extend_from_slice(token);
                borders.push(texts.len() as u32);
            });
            columns[position] = first..tags.len() as u32;
        })?;
        Ok(Self { columns, tags, borders, texts })
    }

    /// The tags of a column's tokens, and a way to each one's text.
    #[inline]
    pub(crate) fn column<'r>(&'r self, position: usize) -> (&'r [u16], impl Fn(usize) -> &'r [u8]) {
        let (start, end) = (self.columns[position].start as usize, self.columns[position].end as usize);
        let text =
            move |nth: usize| &self.texts[self.borders[start + nth] as usize..self.borders[start + nth + 1] as usize];
        (&self.tags[start..end], text)
    }
}
