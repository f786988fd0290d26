//! Figures about all of a node's groups together, for its metrics.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;

use crate::group::{SILENCE_MAX, has_answered, matched};
use crate::{Group, Host};

/// A number that only grows.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What has happened since the start, in groups that may be gone by now.
#[derive(Default)]
pub(crate) struct Counts {
    pub leader_changes: Count,
    pub snapshots_sent: Count,
    pub snapshots_received: Count,
    syncs: Count,
    sync_nanoseconds: Count,
}

impl Counts {
    pub fn time_sync<T>(&self, sync: impl FnOnce() -> T) -> T {
        let started = std::time::Instant::now();
        let result = sync();
        self.sync_nanoseconds.add(started.elapsed().as_nanos() as u64);
        self.syncs.add(1);
        result
    }
}

/// A node's groups at one moment, and counts since its start.
#[derive(Clone, Debug, Default)]
pub struct HostStats {
    pub groups: u64,
    /// With a majority answering.
    pub groups_led: u64,
    /// Neither led here, nor lately heard from a leader.
    pub groups_leaderless: u64,
    /// Silent voters of the groups whose leader is here.
    pub followers_down: u64,
    /// The most committed entries that a replica here has not applied.
    pub apply_lag: u64,
    /// The most committed entries that a voter lacks, of the groups whose leader is here.
    pub follower_lag: u64,
    pub log_bytes: u64,
    pub table_file_bytes: u64,
    pub memtable_bytes: u64,
    pub leader_changes: u64,
    pub syncs: u64,
    pub sync_time: Duration,
    pub snapshots_sent: u64,
    pub snapshots_received: u64,
}

impl Host {
    /// Reads only memory, and asks nothing of the groups' tasks.
    pub fn stats(&self) -> HostStats {
        let counts = &self.database.counts;
        let mut stats = HostStats {
            table_file_bytes: self.database.property("rocksdb.live-sst-files-size"),
            memtable_bytes: self.database.property("rocksdb.size-all-mem-tables"),
            leader_changes: counts.leader_changes.get(),
            syncs: counts.syncs.get(),
            sync_time: Duration::from_nanos(counts.sync_nanoseconds.get()),
            snapshots_sent: counts.snapshots_sent.get(),
            snapshots_received: counts.snapshots_received.get(),
            ..HostStats::default()
        };
        self.groups().iter().for_each(|group| group.add_to(&mut stats));
        stats
    }
}

impl Group {
    fn add_to(&self, stats: &mut HostStats) {
        let leads = self.status().leading;
        stats.groups += 1;
        stats.groups_led += u64::from(leads);
        stats.log_bytes += self.network.log.measure(u64::MAX).0;

        let metrics = self.metrics.borrow_watched();
        // A follower goes on naming a dead leader for as long as no other is elected.
        let follows = metrics.last_leader_contact.as_ref().is_some_and(|heard| heard.elapsed() < SILENCE_MAX);
        stats.groups_leaderless += u64::from(!leads && !follows);
        let committed = metrics.cluster_committed.max(metrics.local_committed).map_or(0, |id| id.index);
        stats.apply_lag = stats.apply_lag.max(committed.saturating_sub(metrics.last_applied.map_or(0, |id| id.index)));
        if !metrics.state.is_leader() {
            return;
        }
        for voter in metrics.membership_config.voter_ids().filter(|&voter| voter != self.replica) {
            // One that has not answered this leader yet may lack the whole log.
            let reached = matched(&metrics, voter).or(metrics.purged.map(|id| id.index)).unwrap_or(0);
            stats.follower_lag = stats.follower_lag.max(committed.saturating_sub(reached));
            stats.followers_down += u64::from(!has_answered(&metrics, voter));
        }
    }
}
