//! A leader's side of split and merge. `concord_shard` has the rules that apply enforces; this is
//! the order of the steps. All of it runs in the shard's `shape` lane, as do changes of
//! membership, so neither can slip in between the other's steps.

use std::time::Duration;

use bytes::Bytes;
use concord_hooks::failpoint;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{
    AwaitMergeRequest, CommitMerge, Merge, ShardDescriptor, ShardReport, ShardRoute, SnapshotHeader, Split,
    catalog_command,
};
use concord_proto::v1::Done;
use concord_raft::{Lane, Membership, founding_position};
use concord_shard::ShardState;
use futures::future::try_join_all;

use crate::catalog::Route;
use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Member, Replica};
use crate::{Error, Result};

/// The longest that a source stays frozen for a replica that does not answer.
const FREEZE_TIME_MAX: Duration = Duration::from_secs(3);

const ELECTION_WAIT: Duration = Duration::from_secs(2);

impl Replica {
    /// The membership and its nodes, if all are voters and none is on its way in or out.
    fn steady_voters(&self) -> Result<(Membership, Vec<u64>)> {
        let steady =
            |membership: &Membership| !membership.joint && membership.members.iter().all(|member| member.voter);
        let membership = self.group.membership().filter(steady);
        let membership = membership
            .ok_or_else(|| Error::unavailable(format!("the replicas of shard {} are changing", self.shard.id())))?;
        let mut nodes: Vec<u64> = membership.members.iter().map(|member| member.node).collect();
        nodes.sort_unstable();
        Ok((membership, nodes))
    }

    /// What the catalog should know of this shard.
    pub(super) fn route(&self, membership: &Membership) -> ShardRoute {
        let replicas = |voter| {
            membership.members.iter().filter(|member| member.voter == voter).map(|member| member.replica).collect()
        };
        ShardRoute {
            descriptor: Some(self.shard.view().state().descriptor().clone()),
            voters: replicas(true),
            learners: replicas(false),
            membership_index: membership.index(),
            placement: Vec::new(),
        }
    }
}

impl Member {
    pub(super) async fn report(&self, routes: Vec<ShardRoute>) -> Result<()> {
        self.change_catalog(catalog_command::Command::ReportShards(ShardReport { routes }), Deadline::after(PATIENCE))
            .await
            .map(drop)
    }

    pub(super) async fn split(&self, replica: &Replica, epoch: u64, key: Bytes) -> Result<()> {
        let (membership, nodes) = replica.steady_voters()?;
        let reserve = catalog_command::Command::ReserveShardId(Done {});
        let child_id = self.change_catalog(reserve, Deadline::after(PATIENCE)).await?.created_id;
        let (before, position) = (replica.shard.view().state().descriptor().clone(), founding_position(&nodes));
        let split = Split {
            epoch,
            key: key.clone(),
            child_id,
            membership_index: membership.index(),
            child_position: Some(position.clone()),
        };
        replica.propose(Command::Split(split)).await?;
        failpoint("split-committed");

        // Writes wait for the child to have a leader and for the map to show it, so neither waits for the upkeep.
        let child = ShardRoute::founded(
            ShardDescriptor { id: child_id, epoch: epoch + 1, start_key: key, ..before },
            &position,
        );
        let elect = async {
            let group = self.host.start_group(child_id).await?;
            if nodes.len() > 1 {
                group.campaign().await;
            }
            let founded = position.applied.map_or(0, |applied| applied.index);
            drop(
                tokio::time::timeout(ELECTION_WAIT, group.watch_applied().wait_for(|&applied| applied > founded)).await,
            );
            Ok(())
        };
        tokio::try_join!(elect, self.report(vec![replica.route(&membership), child]))?;
        tracing::info!(shard = replica.shard.id(), child = child_id, "split a shard");
        Ok(())
    }

    /// Merges the right neighbour, which must have its replicas on the same nodes, into this shard.
    pub(super) async fn absorb(&self, replica: &Replica, epoch: u64, source: ShardRoute) -> Result<()> {
        let (membership, nodes) = replica.steady_voters()?;
        if nodes != source.voter_nodes() || !source.learners.is_empty() {
            return Err(Error::unavailable("the two shards are not on the same nodes yet"));
        } else if let Some(down) = membership.members.iter().find(|member| !member.up) {
            return Err(Error::unavailable(format!("a merge needs every replica, and node {} is down", down.node)));
        }
        let target = replica.shard.view();
        target.state().check_epoch(epoch)?;
        // Apply decides, but this spares a freeze that is bound to be undone.
        target.state().merged_with(self.replica(source.id())?.shard.view().state())?;
        let merge = Merge {
            attempt: rand::random(),
            target: Some(target.state().descriptor().clone()),
            target_membership_index: membership.index(),
            source_membership_index: source.membership_index,
            source: source.descriptor,
            aborted: false,
        };
        replica.propose(Command::BeginMerge(merge.clone())).await?;
        failpoint("merge-begun");
        self.conclude_merge(replica, merge).await
    }

    /// Takes a merge that has begun to its end, whichever leader began it.
    pub(super) async fn conclude_merge(&self, replica: &Replica, merge: Merge) -> Result<()> {
        let source_id = merge.source.as_ref().map_or(0, |source| source.id);
        let committed = if merge.aborted {
            Err(Error::unavailable("it was aborted"))
        } else {
            self.commit_merge(replica, &merge, source_id).await
        };
        let Err(cause) = committed else {
            failpoint("merge-committed");
            tracing::info!(shard = replica.shard.id(), source = source_id, "merged two shards");
            return self
                .report(replica.group.membership().iter().map(|membership| replica.route(membership)).collect())
                .await;
        };
        // This is refused if a commit with an unknown outcome has gone through after all.
        replica.propose(Command::AbortMerge(merge.clone())).await?;
        failpoint("merge-aborted");
        let deadline = Deadline::after(PATIENCE);
        deadline.retry(|| self.change_shard(source_id, Command::Thaw(merge.clone()), deadline)).await?;
        failpoint("merge-thawed");
        replica.propose(Command::FinishMerge(merge)).await?;
        Err(cause)
    }

    async fn commit_merge(&self, replica: &Replica, merge: &Merge, source_id: u64) -> Result<()> {
        let ((_, nodes), deadline) = (replica.steady_voters()?, Deadline::after(FREEZE_TIME_MAX));
        self.change_shard(source_id, Command::Freeze(merge.clone()), deadline).await?;
        failpoint("merge-frozen");
        let confirm = |&node: &u64| async move {
            if node == self.id() {
                return self.await_merge_here(merge, deadline).await;
            }
            let (mut peer, request) =
                (self.peer(node, Lane::Control)?, AwaitMergeRequest { merge: Some(merge.clone()) });
            Ok(deadline.limit(async { peer.await_merge(request).await.map_err(Error::of_peer) }).await?.into_inner())
        };
        let source = try_join_all(nodes.iter().map(confirm)).await?.pop().unwrap_or_default();
        failpoint("merge-confirmed");
        let commit = CommitMerge { attempt: merge.attempt, source_meta: source.meta, source_progress: source.progress };
        replica.propose(Command::CommitMerge(commit)).await.map(drop)
    }

    /// Waits until this node has both shards' part of a merge on disk, and returns the source's state.
    pub async fn await_merge_here(&self, merge: &Merge, deadline: Deadline) -> Result<SnapshotHeader> {
        failpoint("merge-confirming");
        let view_with = |shard: &Option<ShardDescriptor>, part: fn(&ShardState) -> Option<&Merge>| {
            let view = self.replica(shard.as_ref().map_or(0, |shard| shard.id))?.shard.view();
            let applied = part(view.state()).is_some_and(|applied| applied.attempt == merge.attempt);
            applied.then_some(view).ok_or_else(|| {
                Error::unavailable(format!("node {} has not applied the merge's first steps", self.id()))
            })
        };
        let applied = || async {
            view_with(&merge.target, ShardState::merging).and(view_with(&merge.source, ShardState::frozen_by))
        };
        let (source, store) = (deadline.within(FREEZE_TIME_MAX).retry(applied).await?, self.store.clone());
        tokio::task::spawn_blocking(move || store.sync()).await??;
        Ok(source.header())
    }
}
