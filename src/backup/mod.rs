//! Backups in a folder or in S3. The client reads and writes them, so nodes need no shared disk
//! and no credentials.
//!
//! [`Client::backup`](crate::Client::backup) adds one to a [`Repository`], and
//! [`Client::restore`](crate::Client::restore) brings one back. The repository lists, verifies and
//! prunes them without a cluster.

pub(crate) mod chunks;
mod claim;
mod manifest;
mod prune;
mod repository;
mod restore;
mod take;

use std::sync::atomic::{AtomicU64, Ordering};

pub use self::prune::{Pruned, Retention};
pub use self::repository::Repository;
pub use self::restore::RestoreOptions;
pub use self::take::{BackupOptions, Taken};
use crate::{Error, ErrorKind};

/// How many objects are read or written at a time.
const OBJECTS_AT_ONCE: usize = 8;
/// How often a piece is begun, if nodes keep stopping under it.
const PIECE_ATTEMPTS_MAX: usize = 10;

/// What a repository has under one id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// Starts with the time at which it began, in UTC, so later ids sort later.
    pub id: String,
    /// Whether it can be restored.
    pub state: BackupState,
    /// Empty unless it is finished.
    pub tables: Vec<BackupTable>,
}

/// Whether a backup can be restored, as far as its manifest tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackupState {
    /// It was written to its end.
    Finished,
    /// It is running, or was killed.
    Unfinished,
    /// With the reason why its manifest cannot be read.
    Unreadable(String),
}

/// One table of a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupTable {
    /// The table's name.
    pub name: String,
    /// How many rows the backup has of it.
    pub rows: u64,
    /// Of its rows and index files, uncompressed.
    pub bytes: u64,
}

/// How far a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing, in a few words.
    pub step: &'static str,
    /// Of this step.
    pub done_bytes: u64,
    /// `None` while it is not known.
    pub total_bytes: Option<u64>,
}

/// Adds up the progress of one step.
struct Meter<'r> {
    step: &'static str,
    done_bytes: AtomicU64,
    total_bytes: Option<u64>,
    report: &'r (dyn Fn(Progress) + Sync),
}

impl<'r> Meter<'r> {
    fn start(step: &'static str, total_bytes: Option<u64>, report: &'r (dyn Fn(Progress) + Sync)) -> Self {
        report(Progress { step, done_bytes: 0, total_bytes });
        Self { step, done_bytes: AtomicU64::new(0), total_bytes, report }
    }

    fn add(&self, bytes: u64) {
        // A piece that is begun again is counted again.
        let done_bytes = self.done_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let done_bytes = done_bytes.min(self.total_bytes.unwrap_or(u64::MAX));
        (self.report)(Progress { step: self.step, done_bytes, total_bytes: self.total_bytes });
    }
}

/// Whether a piece that has failed `attempts` times is begun again. `NotFound` is a lost lease.
fn may_begin_again(error: &Error, attempts: usize) -> bool {
    error.kind() == ErrorKind::NotFound && attempts < PIECE_ATTEMPTS_MAX
}
