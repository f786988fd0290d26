//! Row keys, in TiDB's encoding: `[keyspace]t[table id]_r[handle]` or, with sharding columns,
//! `[keyspace]t[table id]_i[index id][sharding columns][handle]`. Keys sort bytewise as their
//! values do. After `_r`, a single integer is its eight bytes; anything else is a row of datums.
//! The keys of imported tables have more kinds of datum, which `tidb::identity` writes.

use concord_proto::v1::Value;

use crate::Corrupt;

/// The keyspace of tables that are made in Concord. TiDB's own keys start with `t` or `x`.
pub const NATIVE_KEYSPACE: &[u8] = b"c";

const SHARDING_INDEX_ID: i64 = 1;
const SIGN_BIT: u64 = 1 << 63;
pub(crate) const BYTES_FLAG: u8 = 1;
pub(crate) const INT_FLAG: u8 = 3;
pub(crate) const GROUP_BYTES: usize = 8;

/// A half-open range of keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl KeyRange {
    pub fn new(start: impl AsRef<[u8]>, end: impl AsRef<[u8]>) -> Self {
        Self { start: start.as_ref().to_vec(), end: end.as_ref().to_vec() }
    }

    /// Every key of every table in a keyspace.
    pub fn of_keyspace(keyspace: &[u8]) -> Self {
        Self::new([keyspace, b"t"].concat(), [keyspace, b"u"].concat())
    }

    /// Every row of a table.
    pub fn of_table(keyspace: &[u8], table_id: i64) -> Self {
        Self::of_prefix([keyspace, b"t", &sortable(table_id), b"_"].concat())
    }

    /// Every key that starts with `prefix`, which must have a byte below 255.
    pub fn of_prefix(prefix: Vec<u8>) -> Self {
        let mut end = prefix.clone();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Self { start: prefix, end }
    }

    /// The narrowest range that holds both keys.
    pub fn spanning(first: &[u8], last: &[u8]) -> Self {
        Self::new(first, [last, &[0]].concat())
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::new((&self.start).max(&other.start), (&self.end).min(&other.end))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        (&self.start).max(&other.start) < (&self.end).min(&other.end)
    }
}

/// The bytes at the start of a key that name its table. A backup keeps only the rest, the tail.
#[derive(Clone, Debug)]
pub struct KeyHead {
    table_id: i64,
    bytes: Vec<u8>,
}

impl KeyHead {
    /// The tail of the start of any table's range.
    pub const FIRST_TAIL: &[u8] = b"_";
    /// The tail of its end.
    pub const END_TAIL: &[u8] = b"`";

    pub fn of(table_id: i64) -> Self {
        let mut bytes = KeyRange::of_table(NATIVE_KEYSPACE, table_id).start;
        bytes.truncate(bytes.len() - Self::FIRST_TAIL.len());
        Self { table_id, bytes }
    }

    pub fn table_id(&self) -> i64 {
        self.table_id
    }

    /// Equally long for all tables.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn key(&self, tail: &[u8]) -> Vec<u8> {
        [&self.bytes[..], tail].concat()
    }

    pub fn range(&self, start_tail: &[u8], end_tail: &[u8]) -> KeyRange {
        KeyRange { start: self.key(start_tail), end: self.key(end_tail) }
    }

    /// Empty for a key of another table.
    pub fn tail<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        key.strip_prefix(&self.bytes[..]).unwrap_or_default()
    }
}

/// An integer as bytes that sort as it does.
pub fn sortable(number: i64) -> [u8; 8] {
    (number as u64 ^ SIGN_BIT).to_be_bytes()
}

/// What all keys of a table with this range start with.
pub(crate) fn row_prefix(table: &KeyRange, has_sharding_columns: bool) -> Vec<u8> {
    match has_sharding_columns {
        true => [&table.start[..], b"i", &sortable(SHARDING_INDEX_ID)].concat(),
        false => [&table.start[..], b"r"].concat(),
    }
}

pub(crate) fn push_int_handle(key: &mut Vec<u8>, number: i64) {
    key.extend(sortable(number));
}

pub(crate) fn push_int_datum(key: &mut Vec<u8>, number: i64) {
    key.push(INT_FLAG);
    key.extend(sortable(number));
}

/// Groups of eight bytes, each followed by a marker that says how many of them are padding.
pub(crate) fn push_bytes_datum(key: &mut Vec<u8>, bytes: &[u8]) {
    key.push(BYTES_FLAG);
    let (groups, rest) = bytes.as_chunks::<GROUP_BYTES>();
    for group in groups {
        key.extend(group);
        key.push(u8::MAX);
    }
    let padding = GROUP_BYTES - rest.len();
    key.extend(rest);
    key.resize(key.len() + padding, 0);
    key.push(u8::MAX - padding as u8);
}

const DAMAGED: Corrupt = Corrupt("key");

pub(crate) fn take_int_handle(handle: &mut &[u8]) -> Result<Value, Corrupt> {
    let (bytes, rest) = handle.split_first_chunk().ok_or(DAMAGED)?;
    *handle = rest;
    Ok(((u64::from_be_bytes(*bytes) ^ SIGN_BIT) as i64).into())
}

pub(crate) fn take_datum(handle: &mut &[u8]) -> Result<Value, Corrupt> {
    match handle.split_off_first() {
        Some(&INT_FLAG) => take_int_handle(handle),
        Some(&BYTES_FLAG) => {
            let mut text = Vec::new();
            loop {
                let group = handle.split_off(..GROUP_BYTES + 1).ok_or(DAMAGED)?;
                let padding = usize::from(u8::MAX - group[GROUP_BYTES]);
                text.extend(&group[..GROUP_BYTES.checked_sub(padding).ok_or(DAMAGED)?]);
                if padding > 0 {
                    return String::from_utf8(text).map(Value::from).map_err(|_| DAMAGED);
                }
            }
        }
        _ => Err(DAMAGED),
    }
}
