//! How a node becomes a member: by founding a cluster, by joining one, or by having been one before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::discovery_client::DiscoveryClient;
use concord_proto::internal::{Admission, IdentifyRequest, Identity, NodeRecord};
use concord_raft::{Dialer, PeerChannel};
use concord_shard::Store;
use futures::future::join_all;

use super::Core;
use super::folder::{Folder, Membership};
use crate::background::spawn_lowest;
use crate::catalog::{CatalogMachine, FIRST_NODE, Route, founding_state};
use crate::client::dial;
use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::{Error, ErrorKind, Result};

const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(1);
const JOIN_INTERVAL: Duration = Duration::from_millis(100);

impl Core {
    /// How this node connects to others.
    pub fn dialer(&self) -> Dialer {
        self.tls.as_ref().map(|tls| tls.dialer()).unwrap_or_default()
    }

    fn discovery(&self, address: &str) -> Result<DiscoveryClient<PeerChannel>> {
        Ok(DiscoveryClient::new(concord_raft::Route::to_stranger(dial(&self.dialer(), address)?)))
    }

    async fn identify(&self, address: &str, timeout: Duration) -> Result<Identity> {
        let mut node = self.discovery(address)?;
        Ok(Deadline::after(timeout).limit(node.identify(IdentifyRequest {})).await?.into_inner())
    }

    pub fn identity(&self) -> Identity {
        Identity {
            folder_id: self.record.folder_id,
            former_cluster_ids: self.former_cluster_ids.clone(),
            cluster_id: self.member.load().as_ref().map_or(0, |member| member.cluster_id()),
        }
    }

    /// The clusters that the nodes named by `--join` belong to, as far as they answer.
    async fn clusters_to_join(&self) -> Vec<(&String, u64)> {
        let identities =
            join_all(self.config.join.iter().map(|address| self.identify(address, IDENTIFY_TIMEOUT))).await;
        let clusters = self
            .config
            .join
            .iter()
            .zip(identities)
            .filter_map(|(address, identity)| Some((address, identity.ok()?.cluster_id)));
        clusters.filter(|(_, cluster_id)| *cluster_id != 0 && !self.former_cluster_ids.contains(cluster_id)).collect()
    }

    /// Goes on as the member that the folder is, or starts to ask for admission.
    pub(super) async fn resume(self: &Arc<Self>) -> Result<()> {
        let mut folder = self.folder.lock().await;
        // `cluster init` may have been quicker.
        let Some(folder) = folder.as_mut().filter(|_| self.member.load().is_none()) else { return Ok(()) };
        let Some(membership) = folder.identity.member.clone() else {
            if !self.config.join.is_empty() {
                self.lifetime.spawn_vital(self.clone().join());
            }
            return Ok(());
        };
        if let Some((address, other)) =
            self.clusters_to_join().await.into_iter().find(|(_, id)| *id != membership.cluster_id)
        {
            return Err(Error::conflict(format!(
                "{} belongs to cluster {:x}, and {address} to cluster {other:x}; to join that one, use an empty folder",
                folder.path.display(),
                membership.cluster_id
            )));
        }
        self.become_member(folder, membership, false).await
    }

    pub async fn found_cluster(&self) -> Result<()> {
        let mut folder = self.folder.lock().await;
        let folder = folder.as_mut().ok_or_else(|| Error::unavailable("the node has stopped"))?;
        if let Some(member) = &folder.identity.member {
            let message = format!("this is already node {} of cluster {:x}", member.node_id, member.cluster_id);
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        if let Some((address, _)) = self.clusters_to_join().await.first() {
            return Err(Error::conflict(format!("{address} already has a cluster, which this node is joining")));
        }
        let membership = Membership {
            cluster_id: rand::random_range(1..u64::MAX),
            node_id: FIRST_NODE,
            first_peers: BTreeMap::new(),
        };
        self.become_member(folder, membership, true).await
    }

    async fn join(self: Arc<Self>) -> Result<()> {
        let mut last_complaint = None;
        loop {
            for address in self.config.join.iter().filter(|address| **address != self.record.address) {
                match self
                    .ask_to_join(address)
                    .await
                    .map_err(|error| error.repeatable().within(format!("joining through {address}")))
                {
                    Err(error) if error.is_retryable() => {
                        if self.config.join.last() == Some(address)
                            && last_complaint.replace(error.clone()).as_ref() != Some(&error)
                        {
                            tracing::info!(%error, "still trying to join");
                        }
                    }
                    done => return done,
                }
            }
            tokio::time::sleep(JOIN_INTERVAL).await;
        }
    }

    async fn ask_to_join(&self, address: &str) -> Result<()> {
        // Asking first keeps the folder unlocked, and so `cluster init` quick, while there is no cluster.
        let has_cluster = self.identify(address, IDENTIFY_TIMEOUT).await.map(|identity| identity.cluster_id != 0);
        let mut folder = self.folder.lock().await;
        let Some(folder) = folder.as_mut().filter(|folder| folder.identity.member.is_none()) else { return Ok(()) };
        if !has_cluster? {
            return Err(Error::unavailable("it belongs to no cluster yet"));
        }
        let mut member = self.discovery(address)?;
        let admission = Deadline::after(2 * PATIENCE).limit(member.join(self.record.clone())).await?.into_inner();
        let first_peers = admission.nodes.into_iter().map(|node| (node.id, node.address)).collect();
        self.become_member(
            folder,
            Membership { cluster_id: admission.cluster_id, node_id: admission.node_id, first_peers },
            false,
        )
        .await
    }

    /// The other side of joining.
    pub async fn admit(&self, node: NodeRecord, deadline: Deadline) -> Result<Admission> {
        let member = self.serving()?;
        if self
            .identify(&node.address, 4 * IDENTIFY_TIMEOUT)
            .await
            .map_err(|error| error.within(&node.address))?
            .folder_id
            != node.folder_id
        {
            return Err(Error::conflict(format!(
                "another node answers at {}; check --listen and --advertise",
                node.address
            )));
        }
        let node_id = member.change_catalog(Command::Join(node), deadline).await?.created_id;
        let nodes = member.fresh_catalog(deadline).await?.nodes().cloned().collect();
        Ok(Admission { cluster_id: member.cluster_id(), node_id, nodes })
    }

    /// Opens the databases, and only then records the membership: a crash before that leaves an empty node.
    async fn become_member(&self, folder: &mut Folder, membership: Membership, founding: bool) -> Result<()> {
        let (path, settings, lock) = (folder.path.clone(), self.config.storage.clone(), folder.lock.clone());
        spawn_lowest(concord_shard::start_last_level_threads).await??;
        let store = Arc::new(tokio::task::spawn_blocking(move || Store::open(&path, settings, lock)).await??);
        let catalog = CatalogMachine::open(store.clone())?;
        if founding {
            let state = founding_state(self.record.clone());
            for route in &state.shards {
                store.found_shard(route.described().clone(), state.position.clone().unwrap_or_default())?;
            }
            catalog.replace(state)?;
            store.sync()?;
        }

        let record = NodeRecord { id: membership.node_id, ..self.record.clone() };
        let member = Member::open(self, membership.cluster_id, record, store, catalog, folder.lock.clone())?;
        membership.first_peers.iter().for_each(|(&node, address)| member.peers().set_address(node, address));
        if folder.identity.member.replace(membership).is_none() {
            folder.save()?;
        }
        // Until its groups run, the host would tell leaders that it has lost their entries.
        let started = member.start().await;
        self.host.store(Some(member.host.clone()));
        started?;
        tracing::info!(node = member.id(), cluster = %format!("{:x}", member.cluster_id()), "this node is a member");
        self.member.store(Some(member));
        Ok(())
    }
}
