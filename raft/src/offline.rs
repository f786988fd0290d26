//! Reading the logs of a node that is not running.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use bytes::Bytes;
use concord_proto::internal::Position;

use crate::log::{LogDatabase, READ_BYTES_MAX, size_of_entry};
use crate::types::{Entry, LogId, StoredMembers};
use crate::wire::Wire;

const BUFFER_BYTES: usize = 8 << 20;

/// A stopped node's logs.
pub struct StoredLogs(LogDatabase);

impl StoredLogs {
    /// Opens the logs in `folder`, or makes empty ones.
    pub fn open(folder: &Path) -> io::Result<Self> {
        LogDatabase::open(folder, BUFFER_BYTES, ()).map(Self)
    }

    /// Hands `apply` each of a group's entries after `position`, committed or not, until it breaks.
    pub fn replay(
        &self,
        group: u64,
        position: Position,
        mut apply: impl FnMut(Position, Option<Bytes>) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        let (applied, mut members) = <(Option<LogId>, StoredMembers)>::from_wire(position);
        let Some(mut last) = applied else { return Ok(()) };
        // A crash just after a snapshot can leave the log of a history that the snapshot replaced.
        if self.0.entries(group, last.index..last.index + 1, |_| true)?.iter().any(|entry| entry.log_id != last) {
            return Ok(());
        }
        loop {
            let mut bytes = 0;
            let fits = |entry: &Entry| {
                let fits = bytes < READ_BYTES_MAX;
                bytes += size_of_entry(entry);
                fits
            };
            let entries = self.0.entries(group, last.index + 1..u64::MAX, fits)?;
            if entries.is_empty() {
                return Ok(());
            }
            for entry in entries {
                if entry.log_id.index != last.index + 1 || entry.log_id < last {
                    return Ok(());
                }
                last = entry.log_id;
                let command = crate::machine::take_command(entry, &mut members);
                if apply((Some(last), members.clone()).to_wire(), command)?.is_break() {
                    return Ok(());
                }
            }
        }
    }
}
