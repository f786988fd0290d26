//! Keeping disks from filling. RocksDB cannot go on after a failed write, so new rows are refused
//! while some space is left for deletes, drops and Raft itself.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use concord_raft::Group;
use nix::sys::statvfs::statvfs;

use super::Member;
use crate::{Error, NodeConfig, Result};

const INTERVAL: Duration = Duration::from_millis(250);
/// The default reserve is this, or a twentieth of a smaller disk.
const RESERVE_BYTES: u64 = 1 << 30;

pub(super) struct Disk {
    folder: PathBuf,
    wanted_reserve_bytes: Option<u64>,
    // These are as of the last look.
    free_bytes: AtomicU64,
    reserve_bytes: AtomicU64,
    low: AtomicBool,
}

impl Disk {
    pub fn new(config: &NodeConfig) -> Self {
        let disk = Self {
            folder: config.data.clone(),
            wanted_reserve_bytes: config.disk_reserve_bytes,
            free_bytes: AtomicU64::new(0),
            reserve_bytes: AtomicU64::new(0),
            low: AtomicBool::new(false),
        };
        disk.look();
        disk
    }

    fn look(&self) {
        let Ok(space) = statvfs(&self.folder) else { return };
        let free_bytes = space.blocks_available() * space.fragment_size();
        let total_bytes = space.blocks() * space.fragment_size();
        let reserve_bytes = self.wanted_reserve_bytes.unwrap_or(RESERVE_BYTES.min(total_bytes / 20));
        self.free_bytes.store(free_bytes, Ordering::Relaxed);
        self.reserve_bytes.store(reserve_bytes, Ordering::Relaxed);
        let low = free_bytes < reserve_bytes;
        match (self.low.swap(low, Ordering::Relaxed), low) {
            (false, true) => {
                tracing::warn!(free_bytes, reserve_bytes, "new rows are refused until the disk has more room")
            }
            (true, false) => tracing::info!(free_bytes, "the disk has room again"),
            _ => {}
        }
    }
}

impl Member {
    pub(super) async fn watch_disk(self: Arc<Self>) -> Result<()> {
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.disk.look();
        }
    }

    /// The bytes that are free, and those that must be for new rows to be taken.
    pub fn disk_space(&self) -> (u64, u64) {
        (self.disk.free_bytes.load(Ordering::Relaxed), self.disk.reserve_bytes.load(Ordering::Relaxed))
    }

    pub fn is_low_on_disk(&self) -> bool {
        self.disk.low.load(Ordering::Relaxed)
    }

    /// On a shard's leader, refuses if any replica that is up has too little room for new rows.
    pub fn check_room(&self, group: &Group) -> Result<()> {
        let catalog = self.catalog();
        let mut others = catalog.nodes().filter(|node| node.low_disk && node.id != self.id()).map(|node| node.id);
        let votes = |node: &u64| {
            group.membership().is_some_and(|known| {
                known.members.iter().any(|member| member.node == *node && member.voter && member.up)
            })
        };
        match self.is_low_on_disk().then(|| self.id()).or_else(|| others.find(votes)) {
            Some(node) => Err(Error::exhausted(format!(
                "node {node} is nearly out of disk; free some, add a node, or delete or drop data"
            ))),
            None => Ok(()),
        }
    }
}
