//! A sum that is the same for a set of rows and for any parts that index exactly those rows.

use std::hash::BuildHasher;

use concord_codec::Corrupt;
use concord_codec::cells::{self, Cell};
use concord_codec::ordered::Ordered;
use foldhash::quality::FixedState;

use crate::{FileError, Parser, Part, TrackedFtsIndexMeta};

/// Covers each row's key and values, the length of each column, and each token's occurrences there. It is
/// only for comparing within one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    pub rows: u64,
    sum: u64,
}

fn hash(bytes: &[u8], salt: usize) -> u64 {
    FixedState::default().hash_one((bytes, salt)) | 1
}

impl Fingerprint {
    fn add(&mut self, key_hash: u64, token_hash: u64, times: u32) {
        self.sum = self.sum.wrapping_add(key_hash.wrapping_mul(token_hash).wrapping_mul(times.into()));
    }

    pub fn add_row(
        &mut self,
        meta: &TrackedFtsIndexMeta,
        parser: Parser,
        key: &[u8],
        row: &[u8],
    ) -> Result<(), Corrupt> {
        let key_hash = hash(key, 0);
        self.rows += 1;
        self.add(key_hash, 1, 1);
        cells::for_each(row, |col_id, cell| {
            if col_id == cells::HIDDEN_COL_ID {
                return;
            }
            self.add(key_hash, hash(Ordered::from(cell).bytes(), !col_id as usize), 1);
            if let (Some(position), Cell::Text(text)) = (meta.position(col_id), cell) {
                // No token is empty, so the empty one stands for the column's length.
                let length = hash(b"", position);
                parser.tokenize(text, |token| self.add(key_hash, hash(token, position).wrapping_add(length), 1));
            }
        })
    }

    /// `row` gives the cells of a row by its key, if there is such a row. It is for text that a segment only marks.
    pub fn add_part<E: From<FileError>>(
        &mut self,
        part: &Part,
        row: impl Fn(&[u8]) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        let segment = &part.segment;
        // 0 for a dead document, which then adds nothing.
        let mut key_hashes = vec![0; segment.documents() as usize];
        for doc in part.live_docs() {
            let key_hash = hash(&segment.keys.key(doc), 0);
            key_hashes[doc as usize] = key_hash;
            self.rows += 1;
            self.add(key_hash, 1, 1);
            (0..segment.columns.len())
                .for_each(|position| self.add(key_hash, hash(b"", position), segment.lengths.get(doc, position)));
        }
        let mut long = Vec::new();
        segment.values.for_each(|doc, col_id, value| match value {
            Some(value) => self.add(key_hashes[doc as usize], hash(value, !col_id as usize), 1),
            None => long.extend(part.is_live(doc).then_some((doc, col_id))),
        })?;
        for (doc, col_id) in long {
            let row = row(&segment.keys.key(doc))?.unwrap_or_default();
            let value = cells::find(&row, col_id).map_err(FileError::from)?.map(Ordered::from);
            self.add(key_hashes[doc as usize], hash(value.as_ref().map_or(&[], Ordered::bytes), !col_id as usize), 1);
        }
        for (position, column) in segment.columns.iter().enumerate() {
            let mut terms = column.terms.stream().map_err(FileError::from)?;
            while let Some((token, info)) = terms.next() {
                let token_hash = hash(token, position);
                column.list(info).for_each_block(true, |docs, counts| {
                    let postings = docs.iter().zip(counts);
                    postings.for_each(|(&doc, &count)| self.add(key_hashes[doc as usize], token_hash, count + 1));
                });
            }
        }
        Ok(())
    }
}
