//! The framing of a file: a header, then entries until the end.
//!
//! ```text
//! header:  u8 version | u64 length | table info as JSON | u64 commit_ts
//! entry:   u64 key length | u64 value length | key | value          (all big-endian)
//! ```

use std::io::{ErrorKind, Read};

use super::{Cause, FileError, TABLE_INFO_BYTES_MAX, TableInfo, scan};

pub(super) const FILE_VERSION: u8 = 1;
pub(super) const TABLE_INFO_OFFSET: u64 = 9;
const LENGTHS_BYTES: usize = 16;
const BUFFER_BYTES_MIN: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Header {
    pub table: TableInfo,
    /// The version of every row in the file.
    pub commit_ts: u64,
    /// The header's length, which is the offset of the first entry.
    pub bytes: u64,
}

impl Header {
    /// Reads the header and not a byte more.
    pub fn read(reader: &mut impl Read) -> Result<Header, FileError> {
        let version = read_field(reader, 0, 1)?[0];
        if version != FILE_VERSION {
            return Err(Cause::UnknownVersion(version).at(0));
        }
        let length = read_number(reader, 1)?;
        if length > TABLE_INFO_BYTES_MAX {
            return Err(Cause::TableInfoTooLarge(length).at(1));
        }
        let json = read_field(reader, TABLE_INFO_OFFSET, length)?;
        let table = TableInfo::from_json(&json).map_err(|cause| cause.at(TABLE_INFO_OFFSET))?;
        let commit_ts = read_number(reader, TABLE_INFO_OFFSET + length)?;
        Ok(Header { table, commit_ts, bytes: TABLE_INFO_OFFSET + length + 8 })
    }
}

/// Not `read_exact`, whose error would not tell a short file from a dropped connection.
fn read_field(reader: &mut impl Read, offset: u64, length: u64) -> Result<Vec<u8>, FileError> {
    let mut field = Vec::new();
    reader.by_ref().take(length).read_to_end(&mut field).map_err(|error| Cause::Io(error).at(offset))?;
    if field.len() as u64 == length { Ok(field) } else { Err(Cause::CutShort.at(offset)) }
}

fn read_number(reader: &mut impl Read, offset: u64) -> Result<u64, FileError> {
    let field = read_field(reader, offset, 8)?;
    scan::u64_be(&mut field.as_slice()).ok_or(Cause::CutShort.at(offset))
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Where the entry's lengths start in the file.
    pub offset: u64,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// Streams entries. It reads ahead into a buffer that entries borrow, so the reader needs none of its own.
pub struct Entries<R> {
    reader: R,
    offset: u64,
    max_kv_bytes: u64,
    /// `buffer[start..end]` is the file from `offset` on.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl<R: Read> Entries<R> {
    /// `reader` must be at `offset`, where an entry starts.
    pub fn new(reader: R, offset: u64, max_kv_bytes: u64) -> Self {
        Entries { reader, offset, max_kv_bytes, buffer: Vec::new(), start: 0, end: 0 }
    }

    /// The offset of the next entry.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// `None` at the end of the file. An error does not move past the entry.
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>, FileError> {
        let offset = self.offset;
        let Some((key_bytes, entry_bytes)) = self.buffer_entry().map_err(|cause| cause.at(offset))? else {
            return Ok(None);
        };
        let body = self.start + LENGTHS_BYTES..self.start + entry_bytes;
        self.start = body.end;
        self.offset = offset.saturating_add(entry_bytes as u64);
        let (key, value) = self.buffer[body].split_at(key_bytes);
        Ok(Some(Entry { offset, key, value }))
    }

    /// Gets the next entry into the buffer, and returns the lengths of its key and of all of it.
    fn buffer_entry(&mut self) -> Result<Option<(usize, usize)>, Cause> {
        if !self.fill(LENGTHS_BYTES)? && self.start == self.end {
            return Ok(None);
        }
        let mut lengths = &self.buffer[self.start..self.end];
        let (Some(key), Some(value)) = (scan::u64_be(&mut lengths), scan::u64_be(&mut lengths)) else {
            return Err(Cause::CutShort);
        };
        let Some(bytes) = key.checked_add(value) else {
            return Err(Cause::LengthOverflow { key, value });
        };
        if bytes > self.max_kv_bytes {
            return Err(Cause::EntryTooLarge { bytes, limit: self.max_kv_bytes });
        }
        let Some(entry_bytes) = usize::try_from(bytes).ok().and_then(|bytes| bytes.checked_add(LENGTHS_BYTES)) else {
            return Err(Cause::LengthOverflow { key, value });
        };
        if self.fill(entry_bytes)? { Ok(Some((key as usize, entry_bytes))) } else { Err(Cause::CutShort) }
    }

    /// Buffers `wanted` bytes, or returns false if the file ends first.
    fn fill(&mut self, wanted: usize) -> Result<bool, Cause> {
        while self.end - self.start < wanted {
            if self.start > 0 {
                self.buffer.copy_within(self.start..self.end, 0);
                (self.start, self.end) = (0, self.end - self.start);
            }
            // Growing only as bytes arrive keeps a false length cheap, however high the limit is.
            if self.end == self.buffer.len() {
                self.buffer.resize(wanted.min(self.end.saturating_mul(2)).max(BUFFER_BYTES_MIN), 0);
            }
            match self.reader.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Ok(false),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Cause::Io(error)),
            }
        }
        Ok(true)
    }
}
