//! Keeping each log short. A replica that falls behind what is kept gets a snapshot instead.

use std::collections::HashMap;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use tokio::task::spawn_blocking;

use crate::group::{has_answered, matched};
use crate::{Group, Host};

const INTERVAL: Duration = Duration::from_millis(500);
/// A group that has applied nothing for this long keeps only a sixteenth of the usual log, and of
/// that only what some member lacks.
const IDLE: Duration = Duration::from_secs(10);
const IDLE_SHARE: u64 = 16;
/// A shorter log is not worth a sync and a compaction.
const IDLE_BYTES_MIN: u64 = 64 << 10;
/// So many idle groups are purged in one look, so that a busy one never waits long for its turn.
const IDLE_PURGES_MAX: usize = 16;
/// For a follower that is catching up, a leader keeps up to this many times the usual log.
const PATIENCE: u64 = 32;
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);

/// Entries that are to be purged however short the log is, as their payloads lie beside it.
#[derive(Default)]
pub(crate) struct Unwanted {
    last_index: u64,
    payload_bytes: u64,
}

/// What is remembered of a group from one look to the next.
struct Activity {
    applied: u64,
    since: Instant,
}

impl Default for Activity {
    fn default() -> Self {
        Self { applied: 0, since: Instant::now() }
    }
}

impl Activity {
    /// Returns whether the group is idle.
    fn observe(&mut self, group: &Group) -> bool {
        let applied = *group.applied.borrow();
        if applied == self.applied {
            group.network.log.empty_cache();
        } else {
            *self = Self { applied, since: Instant::now() };
        }
        self.since.elapsed() >= IDLE
    }
}

pub(crate) async fn purge_logs(host: Weak<Host>, retention_bytes: u64) {
    let mut activities: HashMap<u64, Activity> = HashMap::new();
    let mut idle_purged = Vec::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(host) = host.upgrade() else { return };
        activities.retain(|&id, _| host.group(id).is_some());
        // Their purges were queued a look ago.
        let (database, purged) = (host.database.clone(), std::mem::take(&mut idle_purged));
        if !purged.is_empty() {
            drop(spawn_blocking(move || purged.into_iter().for_each(|group| database.reclaim_space(group))).await);
        }
        for group in host.groups() {
            let is_idle = activities.entry(group.id()).or_default().observe(&group);
            if !is_idle {
                group.purge_if_due(retention_bytes, false).await;
            } else if idle_purged.len() < IDLE_PURGES_MAX && group.purge_if_due(retention_bytes, true).await {
                idle_purged.push(group.id());
            }
        }
    }
}

impl Group {
    /// Purges the log down to about `retention_bytes`, if it has grown well past that. Returns whether it has.
    async fn purge_if_due(&self, retention_bytes: u64, idle: bool) -> bool {
        let applied = *self.applied.borrow();
        let keep_bytes = if idle { retention_bytes / IDLE_SHARE } else { retention_bytes };
        let (bytes, surplus) = self.network.log.measure(keep_bytes);
        let surplus = surplus.filter(|_| bytes > keep_bytes + keep_bytes / 4).unwrap_or(0);
        let unwanted = std::mem::take(&mut *self.unwanted.lock());
        let held_by_all = Some(self.held_by_all()).filter(|_| idle && bytes >= IDLE_BYTES_MIN).unwrap_or(0);
        let mut last = surplus.max(unwanted.last_index).max(held_by_all);
        if last == 0 {
            return false;
        }
        if bytes.saturating_add(unwanted.payload_bytes) / PATIENCE < retention_bytes {
            last = last.min(self.needed_by_followers());
        }
        let (last, purged) = (last.min(applied), self.metrics.borrow_watched().purged.map_or(0, |id| id.index));
        last > purged && self.purge(last).await.is_some()
    }

    /// The index of the last entry, counting every one that was handed to this replica before the call.
    pub async fn last_log_index(&self) -> Option<u64> {
        self.raft.with_raft_state(|state| state.log_ids.last().map_or(0, |id| id.index)).await.ok()
    }

    /// Asks for the log to be purged up to `index`, and returns the index up to which it is gone for
    /// good. `payload_bytes` count against the patience with followers.
    pub async fn purge_soon(&self, index: u64, payload_bytes: u64) -> u64 {
        {
            let unwanted = &mut *self.unwanted.lock();
            unwanted.last_index = unwanted.last_index.max(index);
            unwanted.payload_bytes = unwanted.payload_bytes.max(payload_bytes);
        }
        self.network.log.durably_purged().await.unwrap_or(0)
    }

    /// A leader works it out, and its heartbeats tell the others.
    fn held_by_all(&self) -> u64 {
        let metrics = self.metrics.borrow_watched();
        if metrics.state.is_leader() {
            let held = metrics.membership_config.nodes().map(|(&replica, ())| matched(&metrics, replica)).min();
            self.network.held_by_all.store(held.flatten().unwrap_or(0), Ordering::Relaxed);
        }
        self.network.held_by_all.load(Ordering::Relaxed)
    }

    /// The highest index that no live follower still needs.
    fn needed_by_followers(&self) -> u64 {
        if self.network.snapshots_under_way.load(Ordering::Relaxed) > 0 {
            return 0;
        }
        let metrics = self.metrics.borrow_watched();
        let live = metrics.membership_config.nodes().filter(|(replica, ())| has_answered(&metrics, **replica));
        live.filter_map(|(&replica, ())| matched(&metrics, replica)).min().unwrap_or(u64::MAX)
    }

    /// A failure here is fatal to the group, and is reported as that.
    async fn purge(&self, last: u64) -> Option<()> {
        self.raft.trigger().snapshot().await.ok()?;
        let mut snapshots = self.raft.watch_snapshot_progress();
        let synced = snapshots.wait_until(|snapshot| snapshot.is_some_and(|snapshot| snapshot.index >= last));
        tokio::time::timeout(SYNC_TIMEOUT, synced).await.ok()?.ok()?;
        self.raft.trigger().purge_log(last).await.ok()
    }
}
