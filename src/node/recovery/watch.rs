//! Stopping a node that comes back after its cluster was recovered without it. The survivors
//! refuse its calls anyway, but with other such nodes it could go on serving the old cluster.

use std::sync::Arc;
use std::time::Duration;

use concord_proto::internal::IdentifyRequest;
use concord_proto::internal::discovery_client::DiscoveryClient;
use concord_raft::Lane;
use futures::future::join_all;

use crate::deadline::Deadline;
use crate::member::Member;
use crate::node::Core;
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);

impl Core {
    /// Asks every other node once, and from then on those that calls have failed to reach.
    pub(in crate::node) async fn watch_for_recovery(self: Arc<Self>) -> Result<()> {
        let mut is_first = true;
        loop {
            if let Some(member) = self.member.load_full() {
                let mut nodes: Vec<u64> = member.catalog().nodes().map(|node| node.id).collect();
                nodes.retain(|&node| node != member.id() && (is_first || member.peers().is_suspect(node)));
                let questions: Vec<_> = nodes.into_iter().map(|node| member.check_not_recovered(node)).collect();
                join_all(questions).await.into_iter().collect::<Result<()>>()?;
                is_first = false;
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

impl Member {
    async fn check_not_recovered(&self, node: u64) -> Result<()> {
        let Ok(channel) = self.peers().channel(node, Lane::Control) else { return Ok(()) };
        let mut other = DiscoveryClient::new(channel);
        match Deadline::after(INTERVAL).limit(other.identify(IdentifyRequest {})).await {
            Ok(identity) if identity.get_ref().former_cluster_ids.contains(&self.cluster_id()) => {
                Err(Error::conflict(format!(
                    "node {node} has recovered the cluster from a lost majority; if this node is one of the survivors, \
                     finish `concord recover` on it; otherwise it can join again only with an empty data folder"
                )))
            }
            _ => Ok(()),
        }
    }
}
