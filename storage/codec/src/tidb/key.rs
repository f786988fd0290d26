//! The prefixes of TiDB's keys.
//!
//! ```text
//! [x keyspace] t table _r handle
//! [x keyspace] t table _i index datums [handle]
//! ```

use super::{Cause, scan};
use crate::key::sortable;

/// The keyspace id of a cluster without keyspaces. Its keys have no prefix, unlike those of keyspace 0.
pub const NULL_KEYSPACE: u32 = u32::MAX;
pub const KEYSPACE_ID_MAX: u32 = (1 << 24) - 1;
pub(super) const PREFIX_BYTES_MAX: usize = 23;

/// A key without its keyspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableKey<'a> {
    pub table_id: i64,
    /// `None` in a record key.
    pub index_id: Option<i64>,
    pub rest: &'a [u8],
}

impl<'a> TableKey<'a> {
    pub fn parse(key: &'a [u8]) -> Option<TableKey<'a>> {
        let mut rest = key.strip_prefix(b"t")?;
        let table_id = scan::sortable_int(&mut rest)?;
        let index_id = match &scan::array::<2>(&mut rest)? {
            b"_r" => None,
            b"_i" => Some(scan::sortable_int(&mut rest)?),
            _ => return None,
        };
        Some(TableKey { table_id, index_id, rest })
    }
}

pub(super) fn strip_keyspace(key: &[u8], keyspace_id: Option<u32>) -> Result<&[u8], Cause> {
    let (found, rest) = match key {
        [b'x', high, middle, low, rest @ ..] => (Some(u32::from_be_bytes([0, *high, *middle, *low])), rest),
        _ => (None, key),
    };
    match (keyspace_id, found) {
        (None, Some(found)) => Err(Cause::KeyspaceNeeded(found)),
        (Some(expected), None) => Err(Cause::KeyspaceMissing(expected)),
        (Some(expected), Some(found)) if expected != found => Err(Cause::KeyspaceMismatch { expected, found }),
        _ => Ok(rest),
    }
}

/// Writes the prefix of an index key, or of a record key if there is no `index_id`.
pub(super) fn push_prefix(out: &mut Vec<u8>, keyspace_id: Option<u32>, table_id: i64, index_id: Option<i64>) {
    if let Some(id) = keyspace_id.filter(|id| *id != NULL_KEYSPACE) {
        out.push(b'x');
        out.extend_from_slice(&id.to_be_bytes()[1..]);
    }
    out.push(b't');
    out.extend(sortable(table_id));
    match index_id {
        Some(id) => {
            out.extend_from_slice(b"_i");
            out.extend(sortable(id));
        }
        None => out.extend_from_slice(b"_r"),
    }
}
