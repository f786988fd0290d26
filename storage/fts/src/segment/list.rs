//! One token's postings in one column, read straight from Tantivy's format. Unlike Tantivy's own
//! reader, this unpacks counts only when asked and reads single positions, as a search wants few.
//!
//! A list is a table with an entry for each block of 128 documents, those blocks bit-packed, and the
//! rest as varints. Positions are gaps: each block's width in bits, the blocks, and the rest as varints.

use bitpacking::{BitPacker, BitPacker4x};
use tantivy::postings::TermInfo;
use wide::i32x4;

/// Above every document id.
pub(crate) const END: u32 = tantivy::TERMINATED;
const BLOCK: usize = BitPacker4x::BLOCK_LEN;
/// A block is searched by groups of this many documents.
const GROUP: usize = 16;
const GROUPS: usize = BLOCK / GROUP;
const BLOCK_BYTES_PER_BIT: usize = BLOCK / 8;

/// A block's last document (4 bytes), the bits of a document (1) and of a count (1), the sum of its
/// counts (4), and two bytes that Concord does not use.
#[derive(Clone, Copy)]
struct Entry<'s>(&'s [u8; 12]);

impl Entry<'_> {
    fn number(self, at: usize) -> u32 {
        u32::from_le_bytes([self.0[at], self.0[at + 1], self.0[at + 2], self.0[at + 3]])
    }

    fn last_doc(self) -> u32 {
        self.number(0)
    }

    fn bits(self) -> (u8, u8) {
        (self.0[4] & 0x1f, self.0[5])
    }

    fn occurrences(self) -> usize {
        self.number(6) as usize
    }
}

/// Tantivy's varint, whose last byte has the high bit.
#[inline]
fn take_varint(bytes: &mut &[u8]) -> u32 {
    let (mut number, mut shift) = (0u32, 0);
    while let Some(&byte) = bytes.split_off_first() {
        number |= u32::from(byte & 0x7f).wrapping_shl(shift);
        if byte >= 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

/// How many of these ascending documents are below `target`. They fit in an `i32`, and those are
/// compared several at a time, with no branch to mispredict.
#[inline]
fn count_below<const N: usize>(docs: &[u32; N], target: u32) -> usize {
    let below =
        |four: &[u32; 4]| i32x4::new(four.map(|doc| doc as i32)).simd_lt(i32x4::splat(target as i32)).to_bitmask();
    docs.as_chunks().0.iter().rev().fold(0, |mask, four| mask << 4 | below(four)).trailing_ones() as usize
}

/// Moves forward only.
pub(crate) struct List<'s> {
    /// The current document, which is `docs[at]`.
    pub doc: u32,
    at: usize,
    /// The last block is never full, and is filled up with [`END`].
    docs: [u32; BLOCK],
    /// The last of each group of `docs`.
    group_ends: [u32; GROUPS],
    /// Each less one. They are the current block's once `packed_counts` is taken.
    counts: [u32; BLOCK],
    packed_counts: Option<(&'s [u8], u8)>,
    /// The occurrences in earlier blocks, and those up to the end of the current one.
    occurrences: (usize, usize),
    /// Of the blocks to come.
    entries: &'s [[u8; 12]],
    data: &'s [u8],
    /// The length of the last block.
    tail: usize,
    packer: BitPacker4x,
}

impl<'s> List<'s> {
    /// An empty list, for [`Self::open`].
    pub fn new() -> Self {
        let (docs, counts, packer) = ([END; BLOCK], [0; BLOCK], BitPacker4x::new());
        Self {
            doc: END,
            at: 0,
            docs,
            group_ends: [END; GROUPS],
            counts,
            packed_counts: None,
            occurrences: (0, 0),
            entries: &[],
            data: &[],
            tail: 0,
            packer,
        }
    }

    /// Starts on a token of the column that has these postings.
    pub fn open(&mut self, postings: &'s [u8], info: &TermInfo) {
        let (mut data, documents) = (&postings[info.postings_range.clone()], info.doc_freq as usize);
        let table_bytes = if documents >= BLOCK { take_varint(&mut data) as usize } else { 0 };
        let (table, data) = data.split_at(table_bytes);
        (self.entries, self.data, self.tail, self.occurrences) = (table.as_chunks().0, data, documents % BLOCK, (0, 0));
        self.docs[BLOCK - 1] = 0;
        self.load(0);
    }

    /// Goes to the start of the first later block that reaches `target`.
    #[inline(never)]
    fn load(&mut self, target: u32) {
        let (mut before, mut skipped_bits, mut occurrences) = (self.docs[BLOCK - 1], 0, self.occurrences.1);
        let mut entries = self.entries.iter();
        let found = entries.by_ref().map(Entry).find(|entry| {
            let (reaches, (doc_bits, count_bits)) = (entry.last_doc() >= target, entry.bits());
            if !reaches {
                before = entry.last_doc();
                skipped_bits += usize::from(doc_bits) + usize::from(count_bits);
                occurrences += entry.occurrences();
            }
            reaches
        });
        let mut data = &self.data[skipped_bits * BLOCK_BYTES_PER_BIT..];
        if let Some(entry) = found {
            let ((doc_bits, count_bits), before) = (entry.bits(), Some(before).filter(|&before| before > 0));
            data = &data[self.packer.decompress_strictly_sorted(before, data, &mut self.docs, doc_bits)..];
            self.packed_counts = Some((data, count_bits));
            data = &data[usize::from(count_bits) * BLOCK_BYTES_PER_BIT..];
        } else {
            let (docs, beyond) = self.docs.split_at_mut(self.tail);
            for doc in docs {
                before += take_varint(&mut data);
                *doc = before;
            }
            beyond.fill(END);
            self.packed_counts = Some((data, u8::MAX));
        }
        self.group_ends = std::array::from_fn(|group| self.docs[GROUP * group + GROUP - 1]);
        self.occurrences = (occurrences, occurrences + found.map_or(0, Entry::occurrences));
        (self.entries, self.data, self.at, self.doc) = (entries.as_slice(), data, 0, self.docs[0]);
    }

    /// The list must not be at its end.
    #[inline]
    pub fn advance(&mut self) {
        self.at += 1;
        match self.docs.get(self.at) {
            Some(&doc) => self.doc = doc,
            None => self.load(0),
        }
    }

    /// Goes to the first document from `target` on, and returns it.
    #[inline]
    pub fn seek(&mut self, target: u32) -> u32 {
        if self.doc >= target {
            return self.doc;
        }
        if self.docs[BLOCK - 1] < target {
            self.load(target);
        }
        let group = self.group_of(target);
        self.at = (GROUP * group + count_below(&self.docs.as_chunks::<GROUP>().0[group], target)) % BLOCK;
        self.doc = self.docs[self.at];
        self.doc
    }

    /// The first group of the block that reaches `target`.
    #[inline]
    fn group_of(&self, target: u32) -> usize {
        count_below(&self.group_ends, target) % GROUPS
    }

    /// Takes both lists to the first document from `target` on that both have, and returns it.
    pub fn seek_shared(&mut self, longer: &mut Self, target: u32) -> u32 {
        self.seek(target.max(longer.doc));
        while self.doc != END {
            if longer.docs[BLOCK - 1] < self.doc {
                longer.load(self.doc);
            }
            // No probe waits for the one before, so the processor overlaps them.
            let (groups, last) = (longer.docs.as_chunks::<GROUP>().0, longer.docs[BLOCK - 1]);
            let has = |doc: u32| groups[longer.group_of(doc)].iter().fold(false, |has, &own| has | (own == doc));
            match self.docs[self.at..].iter().position(|&doc| doc >= last || has(doc)) {
                Some(passed) => (self.at, self.doc) = (self.at + passed, self.docs[self.at + passed]),
                None => self.load(0),
            }
            if self.doc <= last && longer.seek(self.doc) == self.doc {
                break;
            }
            self.seek(longer.doc);
        }
        self.doc
    }

    #[inline]
    fn counts(&mut self) -> &[u32; BLOCK] {
        match self.packed_counts.take() {
            None => {}
            Some((mut data, u8::MAX)) => self.counts[..self.tail].fill_with(|| take_varint(&mut data).wrapping_sub(1)),
            Some((data, bits)) => drop(self.packer.decompress(data, &mut self.counts, bits)),
        }
        &self.counts
    }

    /// The token's occurrences in the current document.
    #[inline]
    pub fn count(&mut self) -> u32 {
        let at = self.at % BLOCK;
        self.counts()[at].wrapping_add(1)
    }

    /// Calls `visit` with each block's documents, from a list that was just opened. With `counted`
    /// it also gets their occurrences, each less one.
    #[inline]
    pub fn for_each_block(&mut self, counted: bool, mut visit: impl FnMut(&[u32], &[u32])) {
        loop {
            if counted {
                self.counts();
            }
            if self.docs[BLOCK - 1] == END {
                return visit(&self.docs[..self.tail], &self.counts);
            }
            visit(&self.docs, &self.counts);
            self.load(0);
        }
    }
}

/// Where a [`List`]'s token stands in its documents. It moves forward with that list.
#[derive(Default)]
pub(crate) struct Positions<'s> {
    /// Of the block that starts at occurrence `first`, and those after it.
    widths: &'s [u8],
    data: &'s [u8],
    first: usize,
    /// The occurrences before the list's block and before a place in it, and that place.
    summed: (usize, usize, usize),
}

impl<'s> Positions<'s> {
    pub fn open(positions: &'s [u8], info: &TermInfo) -> Self {
        let mut data = &positions[info.positions_range.clone()];
        let blocks = take_varint(&mut data) as usize;
        let (widths, data) = data.split_at(blocks);
        Self { widths, data, first: 0, summed: (0, 0, 0) }
    }

    /// Replaces `found` with those of the list's current document, which can be read once.
    #[inline]
    pub fn read(&mut self, list: &mut List, found: &mut Vec<u32>) {
        let mut position = 0;
        found.clear();
        self.for_each_gap(list, |gap| {
            position += gap;
            found.push(position);
        });
    }

    /// Like [`Self::read`], with each position as its distance from the one before.
    #[inline]
    pub fn for_each_gap(&mut self, list: &mut List, mut visit: impl FnMut(u32)) {
        let (block, at) = (list.occurrences.0, list.at);
        let (before, from) = if self.summed.0 == block { (self.summed.1, self.summed.2) } else { (block, 0) };
        let start = before + at - from + list.counts()[from..at].iter().sum::<u32>() as usize;
        self.summed = (block, start, at);
        (start..start + list.count() as usize).for_each(|occurrence| visit(self.gap(occurrence)));
    }

    #[inline]
    fn gap(&mut self, occurrence: usize) -> u32 {
        if occurrence - self.first >= BLOCK {
            let (passed, widths) = self.widths.split_at(((occurrence - self.first) / BLOCK).min(self.widths.len()));
            let bits: u32 = passed.iter().map(|&bits| u32::from(bits)).sum();
            (self.widths, self.data) = (widths, &self.data[bits as usize * BLOCK_BYTES_PER_BIT..]);
            self.first += passed.len() * BLOCK;
        }
        let nth = occurrence - self.first;
        let Some(&bits) = self.widths.first() else {
            self.first = occurrence + 1;
            return (0..=nth).fold(0, |_, _| take_varint(&mut self.data));
        };
        // Four lanes take the numbers in turn, and their 32-bit words lie side by side.
        let bit = nth / 4 * usize::from(bits);
        let word =
            |row: usize| self.data.as_chunks().0.get(4 * row + nth % 4).map_or(0, |&word| u32::from_le_bytes(word));
        let words = u64::from(word(bit / 32 + 1)) << 32 | u64::from(word(bit / 32));
        (words >> (bit % 32) & !(u64::MAX << bits)) as u32
    }
}
