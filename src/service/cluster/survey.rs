//! Asking every node about its replicas, to learn who is up, who leads and who is behind.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use concord_proto::internal::{DescribeReplicasRequest, ReplicaList, ReplicaStatus};
use concord_proto::v1::{NodeState, ReplicaLag, ShardStatus};
use concord_raft::Lane;
use futures::future::join_all;

use crate::Error;
use crate::catalog::{CATALOG_GROUP, Catalog};
use crate::deadline::Deadline;
use crate::member::Member;

/// A node that takes longer to describe itself counts as down.
pub(super) const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);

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

    /// Whether every node that is up has a copy of the catalog.
    pub(super) fn all_have_catalog(&self) -> bool {
        self.up == self.informed
    }

    pub(super) fn status(&self, id: u64, known_voters: Vec<u64>, placement: Vec<u64>) -> ShardStatus {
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
    pub(super) fn is_settled(&self, catalog: &Catalog, group: u64, placement: &[u64]) -> bool {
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
    pub fn describe_replicas(&self) -> ReplicaList {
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
}
