//! Making a segment from rows. Each column's text becomes a stream of term numbers, and a
//! counting sort turns that into postings for Tantivy's serializer. As we know all the rows at
//! the start, this is several times cheaper than growing a list for each term.

use std::hash::BuildHasher;
use std::io;

use concord_codec::cells::{self, Cell};
use hashbrown::HashTable;
use tantivy::postings::FieldSerializer;

use super::draft::Draft;
use super::keys::KeyListWriter;
use super::values::ValuesWriter;
use crate::{FileError, Parser, TrackedFtsIndexMeta};

/// A row to index.
#[derive(Clone, Copy, Debug)]
pub struct SourceRow<'a> {
    pub key: &'a [u8],
    /// `None` if the row was deleted.
    pub cells: Option<&'a [u8]>,
}

pub(crate) fn build<'m>(
    meta: &'m TrackedFtsIndexMeta,
    parser: Parser,
    rows: &[SourceRow<'_>],
) -> Result<Draft<'m>, FileError> {
    let width = meta.col_ids().len();
    let (mut keys, mut deleted_keys) = (KeyListWriter::default(), KeyListWriter::default());
    let mut columns: Vec<TokenStream> = (0..width).map(|_| TokenStream::default()).collect();
    let (mut lengths, mut values) = (Vec::with_capacity(rows.len() * width), ValuesWriter::new(rows)?);
    for row in rows {
        let Some(row_cells) = row.cells else {
            deleted_keys.push(row.key);
            continue;
        };
        // A row with no text is a document too, so that documents and keys stay aligned.
        keys.push(row.key);
        let first_length = lengths.len();
        lengths.resize(first_length + width, 0);
        cells::for_each(row_cells, |col_id, cell| {
            values.push(keys.len() - 1, col_id, cell);
            if let (Some(position), Cell::Text(text)) = (meta.position(col_id), cell) {
                let column = &mut columns[position];
                let before = column.stream.len();
                parser.tokenize(text, |token| column.push(token));
                lengths[first_length + position] = (column.stream.len() - before) as u32;
            }
        })?;
    }
    let values = values.encode(keys.len())?;
    Draft::new(meta, keys, deleted_keys, &lengths, values, None, |position, serializer| {
        let column_lengths = lengths.iter().skip(position).step_by(width).copied();
        Ok(std::mem::take(&mut columns[position]).serialize(column_lengths, serializer)?)
    })
}

/// One column's tokens, of all documents in order.
#[derive(Default)]
struct TokenStream {
    stream: Vec<u32>,
    terms: HashTable<Term>,
    texts: Vec<u8>,
    hasher: foldhash::fast::RandomState,
}

/// Holds the start of its text, so that most lookups need not follow `text_at`.
#[derive(Clone, Copy)]
struct Term {
    head: u64,
    text_at: u32,
    length: u32,
    number: u32,
}

impl Term {
    fn text<'t>(&self, texts: &'t [u8]) -> &'t [u8] {
        &texts[self.text_at as usize..][..self.length as usize]
    }
}

/// The first eight bytes, padded with zeros, as a number that sorts as they do.
#[inline]
fn head(token: &[u8]) -> u64 {
    if let Some(first) = token.first_chunk() {
        return u64::from_be_bytes(*first);
    }
    // Overlapping reads cover every shorter length without a loop.
    let length = token.len();
    if let (Some(first), Some(last)) = (token.first_chunk(), token.last_chunk()) {
        return u64::from(u32::from_be_bytes(*first)) << 32 | u64::from(u32::from_be_bytes(*last)) << (64 - 8 * length);
    }
    let byte = |at: usize| token.get(at).map_or(0, |&byte| u64::from(byte) << (56 - 8 * at));
    byte(0) | byte(length / 2) | byte(length.wrapping_sub(1))
}

impl TokenStream {
    #[inline]
    fn push(&mut self, token: &[u8]) {
        let Self { stream, terms, texts, hasher } = self;
        let hash = |head: u64, text: &[u8]| if text.len() <= 8 { hasher.hash_one(head) } else { hasher.hash_one(text) };
        let (head, length) = (head(token), token.len() as u32);
        let is_token =
            |term: &Term| term.head == head && term.length == length && (length <= 8 || term.text(texts) == token);
        let token_hash = hash(head, token);
        let number = terms.find(token_hash, is_token).map(|term| term.number).unwrap_or_else(|| {
            let term = Term { head, text_at: texts.len() as u32, length, number: terms.len() as u32 };
            texts.extend_from_slice(token);
            terms.insert_unique(token_hash, term, |term| hash(term.head, term.text(texts)));
            term.number
        });
        stream.push(number);
    }

    fn serialize(self, lengths: impl Iterator<Item = u32>, serializer: &mut FieldSerializer) -> io::Result<()> {
        let Self { stream, terms, texts, .. } = self;
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_unstable_by(|a, b| a.head.cmp(&b.head).then_with(|| a.text(&texts).cmp(b.text(&texts))));

        // Each term's count becomes where its occurrences start and, once they are placed, end.
        let mut cursors = vec![0u32; terms.len()];
        stream.iter().for_each(|&number| cursors[number as usize] += 1);
        let mut total = 0;
        for term in &terms {
            total += std::mem::replace(&mut cursors[term.number as usize], total);
        }
        let mut occurrences = vec![(0u32, 0u32); stream.len()];
        let mut numbers = stream.into_iter();
        for (doc, length) in (0..).zip(lengths) {
            for (position, number) in (0..length).zip(&mut numbers) {
                let cursor = &mut cursors[number as usize];
                occurrences[*cursor as usize] = (doc, position);
                *cursor += 1;
            }
        }
        drop(numbers);

        let (mut start, mut gaps) = (0, Vec::new());
        for term in &terms {
            let end = cursors[term.number as usize] as usize;
            // The serializer counts the documents itself.
            serializer.new_term(term.text(&texts), 0, true)?;
            for in_document in occurrences[start..end].chunk_by(|a, b| a.0 == b.0) {
                let mut last = 0;
                gaps.clear();
                gaps.extend(in_document.iter().map(|&(_, position)| position - std::mem::replace(&mut last, position)));
                serializer.write_doc(in_document[0].0, gaps.len() as u32, &gaps);
            }
            serializer.close_term()?;
            start = end;
        }
        Ok(())
    }
}
