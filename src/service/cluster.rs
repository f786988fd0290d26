//! The cluster as a whole: its status, settings and nodes.

mod survey;
mod verify;

use concord_proto::FEATURE_LEVEL_MAX;
use concord_proto::internal::ShardRoute;
use concord_proto::internal::catalog_command::Command;
use concord_proto::v1::{ClusterSettings, ClusterStatus, NodeState, NodeStatus, ShardBorder, ShardStatus};
use concord_shard::range_of;

use self::survey::SURVEY_TIMEOUT;
pub(crate) use self::survey::Survey;
use crate::catalog::{CATALOG_GROUP, Catalog, Route};
use crate::deadline::Deadline;
use crate::member::Member;
use crate::{Error, Result};

impl Member {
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
        let catalog_settled = survey.all_have_catalog() && survey.is_settled(&catalog, CATALOG_GROUP, placement);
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
}

/// The table and key that a stored key stands for, if it lies in a table.
fn border(catalog: &Catalog, key: &[u8]) -> Option<ShardBorder> {
    catalog.tables().iter().find_map(|table| {
        let key = table.decode_key(key).ok()?;
        Some(ShardBorder { table: table.name.clone(), key: Some(key) })
    })
}
