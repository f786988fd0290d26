//! The cluster as a whole: its status, settings and nodes, and checking its replicas.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use concord_proto::FEATURE_LEVEL_MAX;
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{
    CheckReplicaRequest, DescribeReplicasRequest, ReplicaCheck, ReplicaList, ReplicaStatus, ShardRoute, shard_command,
};
use concord_proto::v1::{
    ClusterSettings, ClusterStatus, NodeState, NodeStatus, ReplicaLag, ShardBorder, ShardStatus, Verification,
};
use concord_raft::Lane;
use concord_shard::range_of;
use futures::future::join_all;
use tokio::task::spawn_blocking;

use crate::catalog::{CATALOG_GROUP, Catalog, Route};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::{Error, Result};

/// A node that takes longer to describe itself counts as down.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);

/// What the nodes say of themselves.
#[derive(Default)]
pub(crate) struct Survey {
    up: HashSet<u64>,
    /// By group: the node, and what it said.
    leaders: HashMap<u64, (u64, ReplicaStatus)>,
    /// By group and node: the index of the last entry that the replica has applied.
    applied: HashMap<(u64, u64), u64>,
    /// The nodes that have a copy of the catalog.
    informed: HashSet<u64>,
}

impl Survey {
    pub fn is_up(&self, node: u64) -> bool {
        self.up.contains(&node)
    }

    pub fn leader(&self, group: u64) -> Option<(u64, &ReplicaStatus)> {
        self.leaders.get(&group).map(|(node, status)| (*node, status))
    }

    fn status(&self, id: u64, known_voters: Vec<u64>, placement: Vec<u64>) -> ShardStatus {
        let Some((node, status)) = self.leader(id) else {
            let moving = known_voters != placement;
            return ShardStatus { id, replicas: known_voters, placement, moving, ..Default::default() };
        };
        let ReplicaStatus { applied_index, purged_index, bytes, merging, .. } = *status;
        let lag_of = |&node: &u64| {
            Some(ReplicaLag { node, entries: applied_index.saturating_sub(*self.applied.get(&(id, node))?) })
        };
        let mut lag: Vec<ReplicaLag> = status.voters.iter().chain(&status.learners).filter_map(lag_of).collect();
        lag.sort_unstable_by_key(|lag| lag.node);
        ShardStatus {
            id,
            leader: Some(node),
            replicas: status.voters.clone(),
            learners: status.learners.clone(),
            applied_index,
            purged_index,
            bytes,
            merging,
            lag,
            moving: status.voters != placement,
            placement,
            ..Default::default()
        }
    }

    /// Whether a group has a leader, and its voters are the ones that it should and can have.
    fn is_settled(&self, catalog: &Catalog, group: u64, placement: &[u64]) -> bool {
        let Some((_, status)) = self.leader(group) else { return false };
        let factor = catalog.settings().replication_factor() as usize;
        let active = || catalog.nodes().filter(|node| node.state() == NodeState::Active).map(|node| node.id);
        let possible = active().filter(|node| self.is_up(*node) || status.voters.contains(node)).count().min(factor);
        let enough =
            active().filter(|node| status.voters.contains(node)).count() >= possible && status.voters.len() <= factor;
        enough && status.stable && !status.merging && status.voters == placement
    }
}

impl Member {
    pub(super) fn describe_replicas(&self) -> ReplicaList {
        let describe = |group: std::sync::Arc<concord_raft::Group>| {
            // Sizes cost something to estimate, and only the leader's is used.
            let led_shard = group.leading_term().and_then(|_| self.store.find(group.id()));
            let Some(view) = led_shard.map(|shard| shard.view()) else {
                let status = group.status();
                return ReplicaStatus { leading: status.leading && status.group == CATALOG_GROUP, ..status };
            };
            let (state, (bytes, _)) = (view.state(), view.estimated_bytes());
            let merging = state.merging().or(state.frozen_by()).is_some();
            ReplicaStatus { epoch: state.descriptor().epoch, bytes, merging, ..group.status() }
        };
        ReplicaList { replicas: self.host.groups().into_iter().map(describe).collect() }
    }

    pub async fn survey(&self, catalog: &Catalog) -> Survey {
        let ask = |node: u64| async move {
            if node == self.id() {
                return Ok::<_, Error>((node, self.describe_replicas()));
            }
            let mut peer = self.peer(node, Lane::Control)?;
            Ok((
                node,
                Deadline::after(SURVEY_TIMEOUT)
                    .limit(peer.describe_replicas(DescribeReplicasRequest {}))
                    .await?
                    .into_inner(),
            ))
        };
        let (nodes, mut survey): (Vec<u64>, _) = (catalog.nodes().map(|node| node.id).collect(), Survey::default());
        for (node, list) in join_all(nodes.into_iter().map(ask)).await.into_iter().flatten() {
            survey.up.insert(node);
            for status in list.replicas {
                survey.applied.insert((status.group, node), status.applied_index);
                if status.group == CATALOG_GROUP && status.applied_index > 0 {
                    survey.informed.insert(node);
                }
                if status.leading && survey.leader(status.group).is_none_or(|(_, other)| other.term < status.term) {
                    survey.leaders.insert(status.group, (node, status));
                }
            }
        }
        survey
    }

    /// Answers from this node's copy of the catalog even if that has no majority, when it is needed most.
    pub(super) async fn cluster_status(&self, deadline: Deadline) -> Result<ClusterStatus> {
        let fresh = self.fresh_catalog(deadline.within(SURVEY_TIMEOUT)).await;
        let catalog = self.catalog();
        if catalog.state.position.is_none() {
            return Err(fresh.err().unwrap_or_else(|| Error::unavailable("this node has no copy of the catalog yet")));
        }
        let survey = self.survey(&catalog).await;
        let shard = |route: &ShardRoute| ShardStatus {
            tables: catalog.tables_in(&range_of(route.described())).map(|table| table.name.clone()).collect(),
            epoch: route.described().epoch,
            start_key: route.described().start_key.to_vec(),
            end_key: route.described().end_key.to_vec(),
            start: border(&catalog, &route.described().start_key),
            end: border(&catalog, &route.described().end_key),
            ..survey.status(route.id(), route.voter_nodes(), route.placement.clone())
        };
        let node = |node: &concord_proto::internal::NodeRecord| NodeStatus {
            id: node.id,
            address: node.address.clone(),
            up: survey.is_up(node.id),
            feature_level: node.feature_level,
            zone: node.zone.clone(),
            state: node.state,
            low_disk: node.low_disk,
        };
        let is_settled = |route: &ShardRoute| {
            let current = survey.leader(route.id()).is_some_and(|(_, status)| status.epoch == route.described().epoch);
            current && route.is_placed() && survey.is_settled(&catalog, route.id(), &route.placement)
        };
        let placement = &catalog.state.catalog_placement;
        let catalog_settled = survey.up == survey.informed && survey.is_settled(&catalog, CATALOG_GROUP, placement);
        Ok(ClusterStatus {
            cluster_id: format!("{:x}", self.cluster_id()),
            feature_level: catalog.state.feature_level,
            nodes: catalog.nodes().map(node).collect(),
            catalog: Some(survey.status(CATALOG_GROUP, placement.clone(), placement.clone())),
            shards: catalog.state.shards.iter().map(shard).collect(),
            settled: fresh.is_ok()
                && catalog_settled
                && catalog.is_tiled()
                && catalog.state.shards.iter().all(is_settled),
            settings: Some(catalog.settings()),
        })
    }

    pub(super) async fn upgrade(&self, deadline: Deadline) -> Result<ClusterStatus> {
        self.change_catalog(Command::RaiseFeatureLevel(FEATURE_LEVEL_MAX), deadline).await?;
        self.cluster_status(deadline).await
    }

    pub(super) async fn configure(&self, settings: ClusterSettings, deadline: Deadline) -> Result<ClusterStatus> {
        self.change_catalog(Command::Configure(settings), deadline).await?;
        self.cluster_status(deadline).await
    }

    pub(super) async fn remove_node(&self, node: u64, deadline: Deadline) -> Result<()> {
        let is_removed = |catalog: &std::sync::Arc<Catalog>| {
            catalog.node(node).is_some_and(|node| node.state() == NodeState::Removed)
        };
        if !is_removed(&self.fresh_catalog(deadline).await?) {
            self.change_catalog(Command::DrainNode(node), deadline).await?;
        }
        let mut changes = self.watch_catalog();
        let removed = async { changes.wait_for(is_removed).await.map(drop).map_err(Error::internal) };
        deadline.limit(removed).await.map_err(|_| Error::unknown(format!("node {node} is still being drained")))
    }

    pub(super) async fn verify(&self, deadline: Deadline) -> Result<Verification> {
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

    pub(super) async fn check_replica_here(
        &self,
        request: CheckReplicaRequest,
        deadline: Deadline,
    ) -> Result<ReplicaCheck> {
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

/// The table and key that a stored key stands for, if it lies in a table.
fn border(catalog: &Catalog, key: &[u8]) -> Option<ShardBorder> {
    catalog.tables().iter().find_map(|table| {
        let key = table.decode_key(key).ok()?;
        Some(ShardBorder { table: table.name.clone(), key: Some(key) })
    })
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
