//! What is checked of a file before a job starts: on the client before it sends it, and on the node.

use std::io::Read;

use concord_codec::tidb::mapping::{self, Target};
use concord_codec::tidb::{Decoder, Entries, Header};
use concord_codec::version::SOURCE_VERSION_MAX;

use crate::{Error, Result};

/// Enough for most first entries. A longer one is left to its task.
pub(crate) const FIRST_ENTRY_BYTES_MAX: u64 = 256 << 10;

/// The tables that a file would fill. `entries` is what follows its header.
pub(crate) fn targets(
    header: &Header,
    entries: impl Read,
    keyspace_id: Option<u32>,
    table: Option<&str>,
) -> Result<Vec<Target>> {
    if !(1..=SOURCE_VERSION_MAX).contains(&header.commit_ts) {
        let offset = header.bytes.saturating_sub(8);
        return Err(Error::invalid(format!("at offset {offset}: commit_ts must be from 1 to {SOURCE_VERSION_MAX}")));
    }
    let targets = mapping::plan(&header.table, keyspace_id, table)?;
    let mut entries = Entries::new(entries, header.bytes, FIRST_ENTRY_BYTES_MAX);
    // Only a key shows a wrong keyspace, with which the table would otherwise be made.
    let first = entries.next_entry().ok().flatten();
    for target in &targets {
        let decoder = Decoder::new(header, target.index_id, keyspace_id).map_err(Error::invalid)?;
        first.map(|entry| decoder.decode(&entry)).transpose().map_err(Error::invalid)?;
    }
    Ok(targets)
}
