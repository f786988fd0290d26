//! The value of an index entry, in its three layouts.
//!
//! ```text
//! old:        '0' or int handle                     at most 9 bytes
//! version 0:  tail length | options | tail          the tail is padding or an int handle
//! version 1:  tail length | 7d 01 | options         for common handles of version 1
//! options:    [7f u16 length, common handle] [7e partition id] [row]
//! ```
//!
//! Any of them may end in `1`, which marks an entry of an open transaction and changes nothing here.

use super::row::{ROW_FLAG, Row};
use super::{Cause, scan};

const VERSION_FLAG: u8 = 0x7d;
const PARTITION_FLAG: u8 = 0x7e;
const COMMON_HANDLE_FLAG: u8 = 0x7f;
pub(super) const OLD_BYTES_MAX: usize = 9;

#[derive(Clone, Copy, Debug, Default)]
pub struct IndexValue<'a> {
    /// 0 or 1. The old layout counts as 0.
    pub version: u8,
    /// Only a unique index has its handle in the value.
    pub int_handle: Option<i64>,
    pub common_handle: Option<&'a [u8]>,
    /// Only a global index has one.
    pub partition_id: Option<i64>,
    /// The restore data.
    pub row: Option<Row<'a>>,
}

impl<'a> IndexValue<'a> {
    pub fn parse(value: &'a [u8]) -> Result<IndexValue<'a>, Cause> {
        let is_short = value.len() <= OLD_BYTES_MAX;
        match value {
            [tail @ (0 | 1), VERSION_FLAG, version, rest @ ..] if !is_short || value.len() <= 4 => match *version {
                1 => IndexValue::with_options(1, rest, *tail),
                other => Err(Cause::UnknownValueVersion(other)),
            },
            [tail, rest @ ..] if !is_short => IndexValue::with_options(0, rest, *tail),
            [b'0' | b'1'] => Ok(IndexValue::default()),
            [_, _, _, _, _, _, _, _] | [_, _, _, _, _, _, _, _, b'1'] => {
                Ok(IndexValue { int_handle: int_handle(value), ..IndexValue::default() })
            }
            _ => Err(Cause::Malformed("index value")),
        }
    }

    fn with_options(version: u8, body: &'a [u8], tail_bytes: u8) -> Result<IndexValue<'a>, Cause> {
        let options_bytes = body.len().checked_sub(tail_bytes.into());
        let (mut rest, tail) = body.split_at(options_bytes.ok_or(Cause::Malformed("tail of the index value"))?);
        let mut value = IndexValue { version, int_handle: int_handle(tail), ..IndexValue::default() };
        if scan::flag(&mut rest, COMMON_HANDLE_FLAG) {
            let length = scan::array(&mut rest).map(u16::from_be_bytes);
            let handle = length.and_then(|length| scan::bytes(&mut rest, length.into()));
            value.common_handle = Some(handle.ok_or(Cause::Malformed("common handle"))?);
        }
        value.partition_id = take_partition_id(&mut rest)?;
        value.row = match rest.first().copied() {
            None => None,
            Some(ROW_FLAG) => Some(Row::parse(rest)?),
            Some(_) => return Err(Cause::Malformed("options of the index value")),
        };
        Ok(value)
    }
}

/// Unlike in a key, the top bit is not flipped.
fn int_handle(bytes: &[u8]) -> Option<i64> {
    bytes.first_chunk::<8>().map(|handle| i64::from_be_bytes(*handle))
}

pub(super) fn take_partition_id(rest: &mut &[u8]) -> Result<Option<i64>, Cause> {
    if !scan::flag(rest, PARTITION_FLAG) {
        return Ok(None);
    }
    scan::sortable_int(rest).map(Some).ok_or(Cause::Malformed("partition id"))
}
