//! Catalog commands about nodes, the feature level and the cluster's settings.

use concord_codec::KeyRange;
use concord_codec::key::NATIVE_KEYSPACE;
use concord_proto::internal::{CatalogState, NodeRecord, Refusal, ShardDescriptor, ShardRoute};
use concord_proto::v1::{ClusterSettings, NodeState};
use concord_raft::founding_position;

use super::{CATALOG_GROUP, Route};

pub(crate) const FIRST_NODE: u64 = 1;
const REPLICATION_FACTOR_MAX: u32 = 9;
const SPLIT_BYTES_MIN: u64 = 4 << 10;

const DEFAULT_SETTINGS: ClusterSettings = ClusterSettings {
    replication_factor: Some(3),
    automatic: Some(true),
    split_bytes: Some(1 << 30),
    settle_seconds: Some(600),
    dead_node_seconds: Some(600),
};

/// A cluster of one node, with one empty shard, at the highest level that its founder supports.
pub(crate) fn founding_state(founder: NodeRecord) -> CatalogState {
    let (keys, position) = (KeyRange::of_keyspace(NATIVE_KEYSPACE), founding_position(&[FIRST_NODE]));
    let (id, start_key, end_key) = (CATALOG_GROUP + 1, keys.start.into(), keys.end.into());
    let descriptor = ShardDescriptor { id, epoch: 1, keyspace: NATIVE_KEYSPACE.into(), start_key, end_key };
    CatalogState {
        format: super::machine::FORMAT,
        schemas_version: 1,
        feature_level: founder.feature_level,
        nodes: vec![NodeRecord { id: FIRST_NODE, ..founder }],
        shards: vec![ShardRoute { placement: vec![FIRST_NODE], ..ShardRoute::founded(descriptor, &position) }],
        last_shard_id: id,
        settings: Some(DEFAULT_SETTINGS),
        catalog_placement: vec![FIRST_NODE],
        position: Some(position),
        ..CatalogState::default()
    }
}

pub(crate) fn check_level(state: &CatalogState, node: &NodeRecord) -> Result<(), Refusal> {
    if node.feature_level >= state.feature_level {
        return Ok(());
    }
    Err(Refusal::conflict(format!(
        "the cluster is at feature level {}, and this node supports only level {}; run a newer Concord, without --feature-level",
        state.feature_level, node.feature_level
    )))
}

pub(super) fn join(state: &mut CatalogState, node: NodeRecord) -> Result<u64, Refusal> {
    check_level(state, &node)?;
    if let Some(id) = state.nodes.iter().find(|known| known.folder_id == node.folder_id).map(|known| known.id) {
        return report_node(state, NodeRecord { id, ..node }).map(|()| id);
    }
    // An empty folder at a member's address means that the member has lost its data.
    for replaced in
        state.nodes.iter_mut().filter(|known| known.address == node.address && known.state() == NodeState::Active)
    {
        replaced.set_state(NodeState::Draining);
    }
    let id = state.nodes.last().map_or(FIRST_NODE, |last| last.id + 1);
    state.nodes.push(NodeRecord { id, state: NodeState::Active.into(), ..node });
    Ok(id)
}

pub(super) fn member(state: &mut CatalogState, id: u64) -> Result<&mut NodeRecord, Refusal> {
    match state.nodes.iter_mut().find(|node| node.id == id) {
        Some(node) if node.state() == NodeState::Removed => Err(Refusal::conflict(format!(
            "node {id} was removed from the cluster; it can join again only with an empty data folder"
        ))),
        Some(node) => Ok(node),
        None => Err(Refusal::not_found(format!("there is no node {id}; `concord cluster status` lists them"))),
    }
}

pub(super) fn report_node(state: &mut CatalogState, report: NodeRecord) -> Result<(), Refusal> {
    check_level(state, &report)?;
    let node = member(state, report.id)?;
    *node = NodeRecord { state: node.state, ..report };
    Ok(())
}

pub(super) fn drain_node(state: &mut CatalogState, id: u64) -> Result<(), Refusal> {
    let others = state.nodes.iter().filter(|node| node.id != id && node.state() == NodeState::Active).count();
    let factor = state.settings.unwrap_or_default().replication_factor() as usize;
    let node = member(state, id)?;
    if node.state() == NodeState::Active && others < factor {
        return Err(Refusal::conflict(format!(
            "without node {id}, {others} nodes would be left for {factor} replicas; first add a node, or lower the replication factor"
        )));
    }
    node.set_state(NodeState::Draining);
    Ok(())
}

/// Whether any group has a replica on the node, or is to have one.
pub(crate) fn is_in_use(state: &CatalogState, id: u64) -> bool {
    let uses = |route: &ShardRoute| route.placement.contains(&id) || route.has_replica_on(id);
    state.catalog_placement.contains(&id) || state.shards.iter().any(uses)
}

pub(super) fn remove_node(state: &mut CatalogState, id: u64) -> Result<(), Refusal> {
    if is_in_use(state, id) {
        return Err(Refusal::stale(format!("node {id} still has replicas")));
    }
    member(state, id)?.set_state(NodeState::Removed);
    Ok(())
}

pub(super) fn raise_feature_level(state: &mut CatalogState, level: u32) -> Result<(), Refusal> {
    let behind = state.nodes.iter().filter(|node| node.state() != NodeState::Removed && node.feature_level < level);
    let behind: Vec<_> = behind.map(|node| format!("node {} ({})", node.id, node.address)).collect();
    if !behind.is_empty() {
        return Err(Refusal::conflict(format!(
            "feature level {level} has not been reported by {}; start each with a Concord that supports it, or remove it",
            behind.join(", ")
        )));
    }
    if level > state.feature_level {
        state.feature_level = level;
        state.schemas_version += 1;
    }
    Ok(())
}

pub(super) fn configure(state: &mut CatalogState, new: ClusterSettings) -> Result<(), Refusal> {
    if new.replication_factor.is_some_and(|factor| !(1..=REPLICATION_FACTOR_MAX).contains(&factor)) {
        return Err(Refusal::invalid(format!("the replication factor must be from 1 to {REPLICATION_FACTOR_MAX}")));
    } else if new.split_bytes.is_some_and(|bytes| bytes < SPLIT_BYTES_MIN) {
        return Err(Refusal::invalid(format!("the split size must be at least {SPLIT_BYTES_MIN} bytes")));
    }
    let old = state.settings.unwrap_or_default();
    state.settings = Some(ClusterSettings {
        replication_factor: new.replication_factor.or(old.replication_factor),
        automatic: new.automatic.or(old.automatic),
        split_bytes: new.split_bytes.or(old.split_bytes),
        settle_seconds: new.settle_seconds.or(old.settle_seconds),
        dead_node_seconds: new.dead_node_seconds.or(old.dead_node_seconds),
    });
    Ok(())
}
