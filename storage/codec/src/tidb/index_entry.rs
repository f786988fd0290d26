//! Splits an index entry into its parts. The handle and the partition id may each be in the key or in the value.

use super::index_value::{self, IndexValue};
use super::row::Row;
use super::{Cause, datum, scan};

/// TiDB pads a shorter common handle with zeros.
pub(super) const COMMON_HANDLE_BYTES_MIN: usize = 9;

#[derive(Clone, Copy)]
pub(super) enum Handle<'a> {
    Int(i64),
    /// One datum for each column of the primary key, none of them NULL, without padding.
    Common(&'a [u8]),
}

impl<'a> Handle<'a> {
    fn int(mut rest: &[u8]) -> Result<Handle<'a>, Cause> {
        let number = match scan::byte(&mut rest) {
            Some(datum::INT) => scan::sortable_int(&mut rest),
            Some(datum::UINT) => scan::u64_be(&mut rest).map(|number| number as i64),
            _ => None,
        };
        number.filter(|_| rest.is_empty()).map(Handle::Int).ok_or(Cause::Malformed("int handle"))
    }

    fn common(bytes: &'a [u8], parts: usize) -> Result<Handle<'a>, Cause> {
        let mut rest = bytes;
        for _ in 0..parts {
            if matches!(datum::skip(&mut rest)?, [0]) {
                return Err(Cause::Malformed("common handle: a part is NULL"));
            }
        }
        let is_padding = bytes.len() == COMMON_HANDLE_BYTES_MIN && rest.iter().all(|byte| *byte == 0);
        if !rest.is_empty() && !is_padding {
            return Err(Cause::Malformed("common handle: bytes follow its last part"));
        }
        Ok(Handle::Common(scan::taken(bytes, rest)))
    }
}

pub(super) fn push_common_handle(out: &mut Vec<u8>, datums: &[u8]) {
    out.extend_from_slice(datums);
    out.resize(out.len() + COMMON_HANDLE_BYTES_MIN.saturating_sub(datums.len()), 0);
}

pub(super) struct IndexEntry<'a> {
    /// The datums of the key that come before the handle.
    pub datums: &'a [u8],
    pub handle: Handle<'a>,
    pub partition_id: Option<i64>,
    pub value_version: u8,
    pub row: Option<Row<'a>>,
}

impl<'a> IndexEntry<'a> {
    /// `key` is what follows the index id. `common_parts` is `None` for an int handle.
    pub(super) fn split(
        key: &'a [u8],
        value: &'a [u8],
        key_datums: usize,
        common_parts: Option<usize>,
    ) -> Result<IndexEntry<'a>, Cause> {
        let mut rest = key;
        for _ in 0..key_datums {
            datum::skip(&mut rest)?;
        }
        let datums = scan::taken(key, rest);
        let partition_in_key = index_value::take_partition_id(&mut rest)?;
        let value = IndexValue::parse(value)?;
        let handle = match (common_parts, rest.is_empty()) {
            (None, false) => Handle::int(rest)?,
            (None, true) => Handle::Int(value.int_handle.ok_or(Cause::MissingHandle)?),
            (Some(parts), false) => Handle::common(rest, parts)?,
            (Some(parts), true) => Handle::common(value.common_handle.ok_or(Cause::MissingHandle)?, parts)?,
        };
        let partition_id = value.partition_id.or(partition_in_key);
        Ok(IndexEntry { datums, handle, partition_id, value_version: value.version, row: value.row })
    }
}
