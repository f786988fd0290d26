//! Keeping a node's groups, replicas and files to those that it should have.

use std::sync::Arc;
use std::time::Duration;

use concord_proto::internal::ShardDescriptor;
use concord_raft::added_at;
use tokio::task::spawn_blocking;

use crate::Result;
use crate::catalog::{CATALOG_GROUP, Catalog, Route};
use crate::member::{Member, Replica};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A node that nothing was written to for this many sweeps gives back its buffers and its write-ahead log.
const IDLE_SWEEPS: u32 = 8;

impl Member {
    /// Starts the groups that splits have made, and stops those that were merged away or moved.
    pub async fn match_groups_to_shards(&self) -> Result<()> {
        // The upkeep calls this all the time, and the node stops if it fails.
        self.store.check_formats()?;
        let shards = self.store.shards().into_iter();
        let new = shards.filter(|shard| self.host.group(shard.id()).is_none() && shard.view().position().is_some());
        futures::future::try_join_all(new.map(|shard| async move { self.host.start_group(shard.id()).await })).await?;

        let catalog = self.catalog();
        for group in self.host.groups().into_iter().filter(|group| group.id() != CATALOG_GROUP) {
            let id = group.id();
            if self.store.find(id).is_none_or(|shard| self.is_obsolete(&Replica { shard, group }, &catalog)) {
                let store = self.store.clone();
                self.host.remove_group(id, move |replica| Ok(store.remove(id, replica)?)).await?;
                self.upkeep.forget(id);
                tracing::debug!(node = self.id(), shard = id, "removed a replica");
            }
        }
        Ok(())
    }

    /// Whether the catalog proves that a replica is no longer needed. It may be behind, but all
    /// that it says was true once.
    fn is_obsolete(&self, replica: &Replica, catalog: &Catalog) -> bool {
        let (view, own) = (replica.shard.view(), replica.group.replica());
        let ShardDescriptor { epoch, ref start_key, .. } = *view.state().descriptor();
        let frozen = view.state().frozen_by();
        if let Some(route) = catalog.route(replica.shard.id()) {
            let removed = route.membership_index > added_at(own)
                && !route.voters.contains(&own)
                && !route.learners.contains(&own);
            // Until the freeze is known to be over, the target's replica here may need these rows.
            return removed && (frozen.is_none() || route.described().epoch > epoch);
        }
        let merged_away = catalog.route_of(start_key).is_ok_and(|owner| owner.described().epoch > epoch);
        let awaited = frozen.is_some_and(|merge| {
            let target = merge.target.clone().unwrap_or_default();
            self.store.find(target.id).map(|local| local.view()).is_some_and(|local| {
                let has_begun = local.state().merging().is_some_and(|begun| begun.attempt == merge.attempt);
                has_begun || (1..=target.epoch).contains(&local.state().descriptor().epoch)
            })
        });
        merged_away && !awaited
    }

    /// Runs the compactions that free disk. It is apart from the sweeps, as it waits for threads of low priority.
    pub async fn shrink_rows(self: Arc<Self>) -> Result<()> {
        loop {
            let store = self.store.clone();
            let shrink = move || {
                store.reclaim_space();
                store.compress_moved_in_file()
            };
            match spawn_blocking(shrink).await? {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => tracing::warn!(%error, "could not compress rows"),
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    pub async fn free_space(self: Arc<Self>) -> Result<()> {
        let (mut writes, mut idle_sweeps) = (self.store.writes(), 0u32);
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.leases.expire();
            let is_idle = std::mem::replace(&mut writes, self.store.writes()) == writes;
            idle_sweeps = if is_idle { idle_sweeps.saturating_add(1) } else { 0 };
            let store = self.store.clone();
            let sweep = move || {
                store.renew_views();
                if idle_sweeps == IDLE_SWEEPS {
                    store.flush();
                }
                store.remove_unused_files().and(store.adjust_compactions(idle_sweeps >= IDLE_SWEEPS))
            };
            if let Err(error) = spawn_blocking(sweep).await? {
                tracing::warn!(%error, "could not free disk space");
            }
            if let Err(error) = self.remove_spent_row_files().await {
                tracing::warn!(%error, "could not remove unused row files");
            }
        }
    }
}
