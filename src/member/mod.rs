//! A node as a member of its cluster: its replicas, and its ways to the others'.

mod disk;
mod leaders;
mod reading;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use concord_codec::Table;
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::peer_client::PeerClient;
use concord_proto::internal::{NodeRecord, Refusal};
use concord_proto::v1::NodeState;
use concord_proto::{FEATURE_LEVEL_MAX, MESSAGE_BYTES_MAX};
use concord_raft::{Group, Host, HostSettings, Lane, PeerChannel, Peers};
use concord_shard::{Shard, Store};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use self::disk::Disk;
pub(crate) use self::leaders::Answer;
pub(crate) use self::reading::{Detours, check_view, shard_table};
use crate::catalog::{CATALOG_GROUP, Catalog, CatalogMachine};
use crate::deadline::{Deadline, FOREVER, PATIENCE, Pauses};
use crate::import::Staging;
use crate::metrics::Metrics;
use crate::node::{Core, LOG_FOLDER, Lifetime};
use crate::replica::{Leases, Machines, Transfers, Upkeep};
use crate::{Error, ErrorKind, Result};

const SEARCH_TURNS_PER_CORE: usize = 4;
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Member {
    cluster_id: u64,
    record: NodeRecord,
    pub lifetime: Lifetime,
    pub host: Arc<Host>,
    pub store: Arc<Store>,
    catalog: CatalogMachine,
    pub transfers: Arc<Transfers>,
    pub upkeep: Upkeep,
    pub staging: Staging,
    pub leases: Leases,
    pub write_budget: Semaphore,
    pub write_queues: crate::service::WriteQueues,
    pub request_budget: Semaphore,
    /// Bounds the threads, and so the memory, that heavy searches take together.
    pub search_turns: Arc<Semaphore>,
    pub metrics: Metrics,
    /// A search that takes this long is logged.
    pub slow_query: Duration,
    disk: Disk,
    /// For groups with no replica here, the node that last took a proposal.
    leader_hints: Mutex<HashMap<u64, u64>>,
    accepted: AtomicBool,
}

/// This node's replica of a shard.
#[derive(Clone)]
pub(crate) struct Replica {
    pub shard: Arc<Shard>,
    pub group: Arc<Group>,
}

pub(crate) fn peer_client(peers: &Peers, node: u64, lane: Lane) -> Result<PeerClient<PeerChannel>> {
    let channel = peers.channel(node, lane).map_err(|status| Error::unavailable(status.message()))?;
    Ok(PeerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX))
}

impl Member {
    pub fn open(
        core: &Core,
        cluster_id: u64,
        record: NodeRecord,
        store: Arc<Store>,
        catalog: CatalogMachine,
        lock: impl Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let peers = Arc::new(Peers::new(cluster_id, record.id, record.address.clone()).with_dialer(core.dialer()));
        let (transfers, wake) =
            (Arc::new(Transfers::new(peers.clone(), store.files().clone())), Arc::new(Notify::new()));
        let machines = Machines {
            store: store.clone(),
            catalog: catalog.clone(),
            transfers: transfers.clone(),
            wake: wake.clone(),
        };
        let memory = core.config.memory_shares();
        let settings = HostSettings {
            log_retention_bytes: core.config.log_retention_bytes,
            log_buffer_bytes: memory.log_buffer_bytes,
        };
        Ok(Arc::new(Self {
            cluster_id,
            // A node at the highest level cannot be too old, so it need not wait for a majority to say so.
            accepted: AtomicBool::new(record.feature_level == FEATURE_LEVEL_MAX),
            record,
            lifetime: core.lifetime.clone(),
            host: Host::open(&core.config.data.join(LOG_FOLDER), lock, peers, Arc::new(machines), settings)?,
            store,
            catalog,
            transfers,
            upkeep: Upkeep::new(wake, &memory, core.config.storage.clone()),
            staging: Staging::open(&core.config.data)?,
            write_budget: Semaphore::new(memory.write_bytes_in_flight_max),
            request_budget: Semaphore::new(core.config.requests_max.min(Semaphore::MAX_PERMITS)),
            metrics: core.metrics.clone(),
            slow_query: core.config.slow_query,
            disk: Disk::new(&core.config),
            leases: Leases::default(),
            search_turns: Arc::new(Semaphore::new(
                SEARCH_TURNS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from),
            )),
            write_queues: Default::default(),
            leader_hints: Mutex::default(),
        }))
    }

    /// Starts the groups that the node has, and the work that looks after them.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        self.obey(&self.catalog(), &Catalog::default())?;
        if self.catalog().state.position.is_some() {
            self.host.start_group(CATALOG_GROUP).await?;
        }
        self.match_groups_to_shards().await?;
        let host = self.host.clone();
        self.lifetime.spawn_vital(async move { Err(Error::internal(host.failed().await)) });
        self.lifetime.spawn_vital(self.clone().watch_disk());
        self.lifetime.spawn_vital(self.clone().report_self());
        self.lifetime.spawn_vital(self.clone().follow_catalog());
        self.lifetime.spawn_vital(self.clone().keep_up());
        self.lifetime.spawn_vital(self.clone().free_space());
        self.lifetime.spawn_vital(self.clone().shrink_rows());
        self.lifetime.spawn_vital(self.clone().steward());
        self.lifetime.spawn_vital(self.clone().run_imports());
        Ok(())
    }

    /// The catalog's apply checks the node's feature level, so that an upgrade cannot pass it by.
    /// A node that was removed gets no more of the catalog, and learns that by reporting again.
    async fn report_self(self: Arc<Self>) -> Result<()> {
        let report = || async {
            let command = Command::ReportNode(NodeRecord { low_disk: self.is_low_on_disk(), ..self.record.clone() });
            self.change_catalog(command, Deadline::after(PATIENCE)).await.map_err(Error::repeatable)
        };
        loop {
            if let Err(refusal) = Deadline::after(FOREVER).retry(report).await {
                return self.bow_out(refusal).await;
            }
            self.accepted.store(true, Ordering::Release);
            // A report with an unknown outcome can land after a later one, so the catalog is what counts.
            let is_current = |catalog: Arc<Catalog>| {
                let told = |node: &NodeRecord| (node.low_disk, node.feature_level, node.address.clone());
                catalog.node(self.id()).map(told)
                    == Some((self.is_low_on_disk(), self.record.feature_level, self.record.address.clone()))
            };
            while self.fresh_catalog(Deadline::after(PATIENCE)).await.is_ok_and(is_current) {
                tokio::time::sleep(REPORT_INTERVAL).await;
            }
        }
    }

    /// Sends clients elsewhere, and lets their calls under way finish, before the node stops.
    async fn bow_out(&self, refusal: Error) -> Result<()> {
        if self.accepted.swap(false, Ordering::AcqRel) {
            tokio::time::sleep(FAREWELL).await;
        }
        Err(refusal)
    }

    async fn follow_catalog(self: Arc<Self>) -> Result<()> {
        let (mut changes, mut before) = (self.catalog.watch(), Arc::new(Catalog::default()));
        loop {
            let catalog = changes.borrow_and_update().clone();
            if let Err(refusal) = self.obey(&catalog, &before) {
                return self.bow_out(refusal).await;
            }
            self.upkeep.wake();
            before = catalog;
            changes.changed().await.map_err(Error::internal)?;
        }
    }

    /// Takes up changed addresses, and fails if the catalog has no place for this node.
    fn obey(&self, catalog: &Catalog, before: &Catalog) -> Result<()> {
        for node in catalog.nodes().filter(|node| before.node(node.id).is_none_or(|old| old.address != node.address)) {
            self.peers().set_address(node.id, &node.address);
        }
        if catalog.node(self.id()).is_some_and(|node| node.state() == NodeState::Removed) {
            return Err(Error::conflict(
                "this node was removed from the cluster; it can join again only with an empty data folder",
            ));
        }
        Ok(crate::catalog::check_level(&catalog.state, &self.record)?)
    }

    pub fn id(&self) -> u64 {
        self.record.id
    }

    pub fn cluster_id(&self) -> u64 {
        self.cluster_id
    }

    pub fn may_serve(&self) -> bool {
        self.accepted.load(Ordering::Acquire)
    }

    pub fn peers(&self) -> &Peers {
        self.host.peers()
    }

    pub fn peer(&self, node: u64, lane: Lane) -> Result<PeerClient<PeerChannel>> {
        peer_client(self.peers(), node, lane)
    }

    pub fn replica(&self, shard_id: u64) -> Result<Replica> {
        let replica =
            self.store.find(shard_id).zip(self.host.group(shard_id)).map(|(shard, group)| Replica { shard, group });
        replica.ok_or_else(|| Refusal::stale(format!("node {} has no replica of shard {shard_id}", self.id())).into())
    }

    /// This node's copy of the catalog, which may be behind.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.current()
    }

    pub fn watch_catalog(&self) -> tokio::sync::watch::Receiver<Arc<Catalog>> {
        self.catalog.watch()
    }

    /// The catalog with every change that finished before the call.
    pub async fn fresh_catalog(&self, deadline: Deadline) -> Result<Arc<Catalog>> {
        let deadline = deadline.within(PATIENCE);
        let barrier = || async {
            let group =
                self.host.group(CATALOG_GROUP).ok_or_else(|| Error::unavailable("this node has no copy of it yet"))?;
            deadline.limit(group.read_barrier()).await.map(drop)
        };
        deadline.retry(barrier).await.map_err(|error| error.within("the catalog cannot answer"))?;
        Ok(self.catalog())
    }

    /// Runs a request against a table, again and again while shards or schemas are changing under it.
    /// A request is blamed only on a table that is known to be up to date.
    pub async fn with_table<T, F: Future<Output = Result<T>>>(
        &self,
        name: &str,
        deadline: Deadline,
        attempt: impl Fn(Arc<Catalog>, Arc<Table>) -> F,
    ) -> Result<T> {
        let (mut pauses, mut known_fresh) = (Pauses::until(deadline.within(PATIENCE)), false);
        loop {
            let catalog = self.catalog();
            let result = match catalog.table(name) {
                Ok(table) => attempt(catalog.clone(), table.clone()).await,
                Err(error) => Err(error),
            };
            match result {
                Err(error) if !known_fresh && matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound) => {
                    known_fresh = true;
                    if self.fresh_catalog(deadline).await?.state.schemas_version == catalog.state.schemas_version {
                        return Err(error);
                    }
                }
                // Waiting here would only add to the load.
                Err(error) if error.kind() == ErrorKind::Exhausted => return Err(error),
                Err(error) => pauses.after(error).await?,
                done => return done,
            }
        }
    }
}
