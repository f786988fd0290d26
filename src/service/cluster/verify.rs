//! Checking each shard's replicas against each other, at one position of its log.

use concord_proto::internal::{CheckReplicaRequest, ReplicaCheck, ShardRoute, shard_command};
use concord_proto::v1::Verification;
use concord_raft::Lane;
use futures::future::join_all;
use tokio::task::spawn_blocking;

use crate::catalog::Route;
use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::{Error, Result};

impl Member {
    pub async fn verify(&self, deadline: Deadline) -> Result<Verification> {
        let mut verification = Verification::default();
        let mut next_key = Some(
            self.fresh_catalog(deadline)
                .await?
                .state
                .shards
                .first()
                .map(|route| route.described().start_key.clone())
                .unwrap_or_default(),
        );
        // By key and not by shard, so that splits and merges meanwhile leave nothing out.
        while let Some(key) = &next_key {
            let attempt = || async move {
                let route = self.catalog().route_of(key)?.clone();
                let checks = self.check_shard(&route, deadline).await;
                match self.fresh_catalog(deadline).await?.route(route.id()) == Some(&route) {
                    true => Ok((route, checks?)),
                    false => Err(Error::unavailable(format!("shard {} keeps changing", route.id()))),
                }
            };
            let (route, checks) = deadline.within(6 * PATIENCE).retry(attempt).await?;
            compare(route.id(), checks, &mut verification);
            let end = &route.described().end_key;
            next_key =
                self.catalog().state.shards.last().filter(|last| last.described().end_key > end).map(|_| end.clone());
        }
        Ok(verification)
    }

    async fn check_shard(&self, route: &ShardRoute, deadline: Deadline) -> Result<Vec<(u64, Result<ReplicaCheck>)>> {
        let request = CheckReplicaRequest { shard_id: route.id(), checkpoint: rand::random() };
        let proposed =
            self.change_shard(route.id(), shard_command::Command::Checkpoint(request.checkpoint), deadline).await;
        proposed.map_err(|error| error.repeatable().within(format!("shard {}", route.id())))?;
        let check = |node: u64| async move {
            let checked = async {
                if node == self.id() {
                    return self.check_replica_here(request, deadline).await;
                }
                Ok(self.peer(node, Lane::Control)?.check_replica(request).await.map_err(Error::of_peer)?.into_inner())
            };
            (node, deadline.limit(checked).await)
        };
        Ok(join_all(route.voter_nodes().into_iter().map(check)).await)
    }

    pub async fn check_replica_here(&self, request: CheckReplicaRequest, deadline: Deadline) -> Result<ReplicaCheck> {
        let attempt = || async move {
            let shard = self.replica(request.shard_id)?.shard;
            self.store.files().notice_tampering();
            if shard.view().state().levels().files().any(|file| !self.store.files().is_open(file.id)) {
                return Err(Error::unavailable("it lacks an index file"));
            }
            spawn_blocking(move || shard.check(request.checkpoint))
                .await??
                .ok_or_else(|| Error::unavailable("it is behind its leader"))
        };
        deadline.within(PATIENCE).retry(attempt).await
    }
}

fn compare(shard_id: u64, checks: Vec<(u64, Result<ReplicaCheck>)>, verification: &mut Verification) {
    verification.shards += 1;
    let mut first: Option<(u64, ReplicaCheck)> = None;
    for (node, check) in checks {
        let mut complain =
            |problem: String| verification.problems.push(format!("shard {shard_id} on node {node}: {problem}"));
        let check = match check {
            Ok(check) => check,
            Err(error) => {
                complain(format!("not checked: {error}"));
                continue;
            }
        };
        check.problems.iter().cloned().for_each(&mut complain);
        let (other_node, other) = first.get_or_insert_with(|| (node, check.clone()));
        if (check.rows, check.rows_crc32) != (other.rows, other.rows_crc32) {
            complain(format!("its {} rows differ from the {} on node {other_node}", check.rows, other.rows));
        }
        if check.metadata_crc32 != other.metadata_crc32 {
            complain(format!("its metadata differs from that on node {other_node}"));
        }
        verification.replicas += 1;
    }
    verification.rows += first.map_or(0, |(_, check)| check.rows);
}
