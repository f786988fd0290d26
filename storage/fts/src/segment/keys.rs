//! An ascending list of row keys. Stored as three `u32` (count, prefix length, suffix width), the
//! prefix that all keys share, and the suffixes. Suffixes of unequal width, marked by a width of
//! 0, are preceded by their end offsets.

use std::ops::Range;

use concord_codec::KeyRange;
use tantivy::directory::OwnedBytes;

use crate::FileError;

const HEADER_BYTES: usize = 12;

pub(crate) struct KeyList {
    count: u32,
    prefix: OwnedBytes,
    width: usize,
    ends: OwnedBytes,
    suffixes: OwnedBytes,
}

impl KeyList {
    pub fn open(bytes: OwnedBytes) -> Result<Self, FileError> {
        let damaged = || FileError::Damaged("a key list is cut short");
        let header = bytes.get(..HEADER_BYTES).ok_or_else(damaged)?;
        let [count, prefix_bytes, width] = [0, 1, 2].map(|number| u32_at(header, number) as usize);
        let ends_at = HEADER_BYTES + prefix_bytes;
        let suffixes_at = ends_at + if width == 0 { 4 * count } else { 0 };
        if bytes.len() < suffixes_at + width * count {
            return Err(damaged());
        }
        Ok(Self {
            count: count as u32,
            prefix: bytes.slice(HEADER_BYTES..ends_at),
            width,
            ends: bytes.slice(ends_at..suffixes_at),
            suffixes: bytes.slice(suffixes_at..bytes.len()),
        })
    }

    pub fn len(&self) -> u32 {
        self.count
    }

    pub fn key(&self, number: u32) -> Vec<u8> {
        [&self.prefix, self.suffix(number)].concat()
    }

    /// Like [`Self::key`], into a buffer that is used again.
    pub fn read_key(&self, number: u32, key: &mut Vec<u8>) {
        key.clear();
        key.extend_from_slice(&self.prefix);
        key.extend_from_slice(self.suffix(number));
    }

    /// The numbers of the keys that lie in `range`.
    pub fn within(&self, range: &KeyRange) -> Range<u32> {
        let start = self.seek(&range.start, 0).unwrap_or_else(|after| after);
        start..self.seek(&range.end, start).unwrap_or_else(|after| after)
    }

    /// The key's number, or else that of the first greater key, looking from number `from` on.
    /// It gallops, so that a pass over ascending keys costs little for each.
    pub fn seek(&self, key: &[u8], from: u32) -> Result<u32, u32> {
        let Some(wanted) = key.strip_prefix(&self.prefix[..]) else {
            return Err(if key < &self.prefix[..] { from } else { self.count });
        };
        let (mut low, mut high, mut step) = (from, from, 1u32);
        while high < self.count && self.suffix(high) < wanted {
            low = high + 1;
            high = high.saturating_add(step);
            step = step.saturating_mul(4);
        }
        high = high.min(self.count);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.suffix(middle) < wanted { low = middle + 1 } else { high = middle }
        }
        if low < self.count && self.suffix(low) == wanted { Ok(low) } else { Err(low) }
    }

    /// Where the stored list has `head`, which all of its keys must start with. `None` if it has no keys.
    pub fn locate_head(&self, head: &[u8]) -> Result<Option<usize>, FileError> {
        let ends = self.ends.as_chunks::<4>().0.iter().map(|end| u32::from_le_bytes(*end) as usize);
        if self.count == 0 {
            Ok(None)
        } else if self.prefix.starts_with(head) && ends.chain([self.suffixes.len()]).is_sorted() {
            Ok(Some(HEADER_BYTES))
        } else {
            Err(FileError::Damaged("a key list does not hold keys of its table"))
        }
    }

    fn suffix(&self, number: u32) -> &[u8] {
        let number = number as usize;
        if self.width > 0 {
            return &self.suffixes[number * self.width..][..self.width];
        }
        let start = number.checked_sub(1).map_or(0, |before| u32_at(&self.ends, before));
        &self.suffixes[start as usize..u32_at(&self.ends, number) as usize]
    }
}

fn u32_at(bytes: &[u8], number: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[number])
}

/// Collects keys, which must ascend.
#[derive(Default)]
pub(super) struct KeyListWriter {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyListWriter {
    pub fn push(&mut self, key: &[u8]) {
        debug_assert!(self.span().is_none_or(|span| &span.end[..] <= key), "keys must ascend");
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn span(&self) -> Option<KeyRange> {
        Some(KeyRange::spanning(self.keys().next()?, self.keys().next_back()?))
    }

    fn keys(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let start = |number: usize| number.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.ends.len()).map(move |number| &self.bytes[start(number)..self.ends[number]])
    }

    pub fn encode(&self) -> Vec<u8> {
        let (first, last) = (self.keys().next().unwrap_or_default(), self.keys().next_back().unwrap_or_default());
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let width = if self.keys().all(|key| key.len() == first.len()) { first.len() - shared } else { 0 };

        let mut encoded: Vec<u8> = [self.len(), shared as u32, width as u32].map(u32::to_le_bytes).concat();
        encoded.extend_from_slice(&first[..shared]);
        if width == 0 {
            let ends = self.ends.iter().zip(1..).map(|(end, keys)| (end - keys * shared) as u32);
            encoded.extend(ends.flat_map(u32::to_le_bytes));
        }
        self.keys().for_each(|key| encoded.extend_from_slice(&key[shared..]));
        encoded
    }
}
