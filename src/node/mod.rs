//! A node's life: starting, becoming a member of a cluster, serving, and stopping.

mod admission;
mod config;
mod folder;
mod leaving;
mod lifetime;
mod memory;
pub mod recovery;
mod watching;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use concord_proto::internal::NodeRecord;
use concord_raft::Host;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

pub use self::config::NodeConfig;
use self::folder::Folder;
pub(crate) use self::folder::LOG_FOLDER;
pub(crate) use self::lifetime::Lifetime;
pub(crate) use self::memory::MemoryShares;
use crate::member::Member;
use crate::metrics::Metrics;
use crate::security::{NodeTls, listen_addresses};
use crate::{Client, Error, ErrorKind, Result, service};

/// How long the other ends get to acknowledge that their connections close.
const CLOSE_TIME_MAX: Duration = Duration::from_secs(2);

/// A running node. It dereferences to a [`Client`] that calls it without a socket. Dropping it
/// stops it abruptly, in the background; [`Node::shut_down`] stops it gracefully, and waits.
pub struct Node {
    core: Arc<Core>,
    client: Client,
    stopped: watch::Receiver<bool>,
    _stop_on_drop: DropGuard,
}

/// What the services share, from before the node is a member until after it has stopped.
pub(crate) struct Core {
    pub config: NodeConfig,
    /// What the node tells the catalog of itself, but for its id.
    pub record: NodeRecord,
    pub lifetime: Lifetime,
    /// With it, the node also checks tokens.
    pub tls: Option<Arc<NodeTls>>,
    pub host: Arc<ArcSwapOption<Host>>,
    pub metrics: Metrics,
    pub member: ArcSwapOption<Member>,
    /// Whether the folder belonged to a cluster when it was opened.
    was_member: bool,
    /// The ids that the cluster had before this node recovered it from a lost majority.
    former_cluster_ids: Vec<u64>,
    /// Locked while the node founds or joins a cluster; `None` once it has stopped.
    folder: Mutex<Option<Folder>>,
}

impl Core {
    /// The node as a member that may serve clients.
    pub fn serving(&self) -> Result<Arc<Member>> {
        let unreachable = |message| Err(Error::new(ErrorKind::Unreachable, message));
        match self.member.load_full() {
            _ if self.lifetime.stopping.is_cancelled() => unreachable("the node has stopped"),
            _ if self.lifetime.check_staying().is_err() => unreachable("the node is stopping"),
            Some(member) if member.may_serve() => Ok(member),
            Some(_) => Err(Error::unavailable(
                "the cluster has not accepted this node's feature level yet, or has removed the node",
            )),
            None if self.was_member => Err(Error::unavailable("the node is starting")),
            None if self.config.join.is_empty() => unreachable(
                "the node belongs to no cluster; found one with `concord cluster init`, or restart the node with --join",
            ),
            None => unreachable(
                "the node has not joined its cluster yet; a new cluster needs `concord cluster init` on one node",
            ),
        }
    }

    async fn tear_down(&self, server: Option<JoinHandle<()>>, released: oneshot::Receiver<()>) {
        self.lifetime.tasks.close();
        self.lifetime.tasks.wait().await;
        let folder = self.folder.lock().await.take();
        let store = self.member.swap(None).map(|member| member.store.clone());
        if let Some(host) = self.host.swap(None) {
            host.shut_down().await;
        }
        store.into_iter().for_each(|store| store.stop_compactions());
        drop(folder);
        // With Raft's streams ended, the connections send their last replies and close in order.
        if let Some(mut server) = server
            && tokio::time::timeout(CLOSE_TIME_MAX, &mut server).await.is_err()
        {
            server.abort();
            drop(server.await);
        }
        drop(released.await);
    }
}

impl Node {
    /// Opens the data folder and starts to serve. A node with an empty folder joins the cluster
    /// that `config` names, in the background, or else waits for [`Client::init_cluster`].
    pub async fn start(config: NodeConfig) -> Result<Self> {
        config.check()?;
        let (folder, released) = Folder::open(&config.data)?;
        let (listener, address) = listen(&config).await?.unzip();
        let record = NodeRecord {
            folder_id: folder.identity.folder_id,
            address: address.unwrap_or_default(),
            feature_level: config.feature_level,
            zone: config.zone.clone(),
            ..NodeRecord::default()
        };
        let tls = NodeTls::open(&config, &record.address)?;
        let was_member = folder.identity.member.is_some();
        let former_cluster_ids = folder.identity.former_cluster_ids.clone();
        let (lifetime, folder) = (Lifetime::default(), Mutex::new(Some(folder)));
        let core = Arc::new(Core {
            config,
            record,
            lifetime,
            tls,
            host: Arc::default(),
            metrics: Metrics::default(),
            member: ArcSwapOption::empty(),
            was_member,
            former_cluster_ids,
            folder,
        });

        let (done, stopped) = watch::channel(false);
        let server = listener.map(|listener| core.lifetime.spawn_lingering(service::serve(core.clone(), listener)));
        let supervised = core.clone();
        tokio::spawn(async move {
            supervised.lifetime.stopping().await;
            supervised.tear_down(server, released).await;
            done.send_replace(true);
        });
        let stop_on_drop = core.lifetime.stopping.clone().drop_guard();
        let node =
            Self { client: Client::embedded(core.clone()), core: core.clone(), stopped, _stop_on_drop: stop_on_drop };
        if let Err(error) = core.resume().await {
            core.lifetime.stopping.cancel();
            return node.stopped().await.and(Err(error));
        }
        core.lifetime.spawn_vital(core.clone().watch_for_recovery());
        Ok(node)
    }

    /// Where other nodes and clients reach this node; empty if it does not listen.
    pub fn address(&self) -> &str {
        &self.core.record.address
    }

    /// The node's id, once it has founded or joined a cluster.
    pub fn id(&self) -> Option<u64> {
        self.core.member.load().as_ref().map(|member| member.id())
    }

    /// Whether the node has founded or joined a cluster.
    pub fn is_member(&self) -> bool {
        self.id().is_some()
    }

    /// A handle that calls this node without a socket, and can be cloned and sent to other tasks.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Waits until the node has stopped. It does so by itself only with an error: when a Raft
    /// group fails, the cluster refuses or removes it, or it meets data of a newer version.
    pub async fn stopped(&self) -> Result<()> {
        drop(self.stopped.clone().wait_for(|&stopped| stopped).await);
        self.core.lifetime.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops the node gracefully: it sends clients elsewhere, hands over what it leads, and lets the
    /// calls under way finish, all within 10 seconds. Returns once its data folder is free.
    pub async fn shut_down(self) -> Result<()> {
        self.core.lifetime.stopping.run_until_cancelled(self.core.leave()).await;
        self.core.lifetime.stopping.cancel();
        self.stopped().await
    }
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Binds the node's socket, and works out the address that it tells others.
async fn listen(config: &NodeConfig) -> Result<Option<(TcpListener, String)>> {
    let Some(wanted) = &config.listen else { return Ok(None) };
    let addresses = listen_addresses(config, wanted).await?;
    let listener = TcpListener::bind(&addresses[..])
        .await
        .map_err(|error| Error::invalid(format!("cannot listen on {wanted}: {error}")))?;
    let bound = listener.local_addr()?;
    let address = match &config.advertise {
        Some(address) => address.clone(),
        None if bound.ip().is_unspecified() => {
            return Err(Error::invalid(format!(
                "other nodes cannot connect to {wanted}; say with --advertise where they reach this one"
            )));
        }
        None => format!("{}:{}", wanted.rsplit_once(':').map_or(&wanted[..], |(host, _)| host), bound.port()),
    };
    Ok(Some((listener, address)))
}
