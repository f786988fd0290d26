//! The metrics that are read from the node's state at each scrape.

use std::sync::atomic::AtomicU64;
use std::time::UNIX_EPOCH;

use concord_raft::HostStats;
use concord_shard::Usage;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::Labels;
use crate::member::Member;
use crate::node::Core;

fn add_gauges<const N: usize>(registry: &mut Registry, gauges: [(&str, &str, u64); N]) {
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value));
    }
}

/// What there is to tell even of a node that belongs to no cluster.
pub(super) fn of_node(registry: &mut Registry, core: &Core) {
    registry.register("build", "The version of Concord", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    let started = core.metrics.started.duration_since(UNIX_EPOCH).unwrap_or_default();
    let gauges = [
        ("start_time_seconds", "When the node started, in Unix time", started.as_secs()),
        ("serving", "1 if the node is a member that takes requests", u64::from(core.serving().is_ok())),
        ("memory_budget_bytes", "The node's memory budget", core.config.memory_bytes),
    ];
    add_gauges(registry, gauges);

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    for (field, name, help) in [
        ("VmRSS:", "process_resident_bytes", "The process's resident memory, with mapped files"),
        ("RssAnon:", "process_anonymous_bytes", "The process's resident memory, without mapped files"),
    ] {
        if let Some(bytes) = bytes_in_status(&status, field) {
            registry.register(name, help, ConstGauge::new(bytes));
        }
    }
}

fn bytes_in_status(status: &str, field: &str) -> Option<u64> {
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field))?.trim_end_matches("kB").trim();
    kibibytes.parse::<u64>().ok()?.checked_mul(1024)
}

pub(super) fn of_member(registry: &mut Registry, member: &Member) {
    let (raft, store, (free_bytes, reserve_bytes)) = (member.host.stats(), member.store.usage(), member.disk_space());
    of_raft(registry.sub_registry_with_prefix("raft"), &raft);
    of_shards(registry, &store);
    let disk = [
        ("disk_free_bytes", "Free space on the data folder's disk", free_bytes),
        ("disk_reserve_bytes", "New rows are refused while less than this is free", reserve_bytes),
        ("disk_low", "1 while new rows are refused for want of space", u64::from(member.is_low_on_disk())),
    ];
    add_gauges(registry, disk);
    for (name, help, state_bytes, raft_bytes) in [
        ("rocksdb_file_bytes", "RocksDB's live table files", store.table_file_bytes, raft.table_file_bytes),
        ("rocksdb_memtable_bytes", "RocksDB's write buffers", store.memtable_bytes, raft.memtable_bytes),
    ] {
        let databases = Family::<Labels<1>, Gauge<u64, AtomicU64>>::default();
        databases.get_or_create(&[("database", "state")]).set(state_bytes);
        databases.get_or_create(&[("database", "raft")]).set(raft_bytes);
        registry.register(name, help, databases);
    }
}

fn of_raft(registry: &mut Registry, raft: &HostStats) {
    let gauges = [
        ("groups", "Groups with a replica here", raft.groups),
        ("groups_led", "Groups that this node leads, with a majority answering", raft.groups_led),
        ("groups_leaderless", "Groups here that are not in touch with a working leader", raft.groups_leaderless),
        ("followers_down", "Silent voters of the groups whose leader is here", raft.followers_down),
        ("apply_lag_entries", "The most committed entries that a replica here has not applied", raft.apply_lag),
        ("follower_lag_entries", "The most committed entries that a voter of a leader here lacks", raft.follower_lag),
        ("log_bytes", "The size of the logs", raft.log_bytes),
    ];
    add_gauges(registry, gauges);
    for (name, help, count) in [
        ("leader_changes", "Elections whose winner a replica here has learnt of", raft.leader_changes),
        ("syncs", "Syncs of the log", raft.syncs),
        ("snapshots_sent", "Snapshots that other nodes took from this one", raft.snapshots_sent),
        ("snapshots_received", "Snapshots that this node took from others", raft.snapshots_received),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let sync_seconds = ConstCounter::new(raft.sync_time.as_secs_f64());
    registry.register("sync_seconds", "Time spent writing and syncing the log", sync_seconds);
}

fn of_shards(registry: &mut Registry, store: &Usage) {
    let gauges = [
        ("delta_rows", "Row writes that wait for a flush", store.delta_rows),
        ("delta_bytes", "The memory of the rows that wait for a flush", store.delta_bytes),
        ("delta_age_seconds", "How long the oldest row has waited for a flush", store.delta_age.as_secs()),
        ("index_files", "Index files that the replicas here list", store.index_files),
        ("index_file_bytes", "The size of the listed index files", store.index_file_bytes),
        ("index_files_missing", "Listed index files that are yet to be fetched or verified", store.index_files_missing),
        ("row_cache_bytes", "The memory of RocksDB's cache of rows", store.row_cache_bytes),
    ];
    add_gauges(registry, gauges);
}
