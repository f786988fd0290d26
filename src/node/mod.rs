//! A node's life: starting, becoming a member of a cluster, serving, and stopping.

mod admission;
mod config;
mod folder;

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use concord_proto::internal::NodeRecord;
use concord_raft::Host;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use self::config::NodeConfig;
use self::folder::Folder;
pub(crate) use self::folder::LOG_FOLDER;
use crate::member::Member;
use crate::{Client, Error, ErrorKind, Result, service};

/// A running node. It dereferences to a [`Client`] that calls it without a socket. Dropping it
/// stops it in the background; [`Node::shut_down`] also waits for that.
pub struct Node {
    core: Arc<Core>,
    client: Client,
    stopped: watch::Receiver<bool>,
    _stop_on_drop: DropGuard,
}

/// Starts tasks that end with the node, and ends the node.
#[derive(Clone, Default)]
pub(crate) struct Lifetime {
    stopping: CancellationToken,
    tasks: TaskTracker,
    failure: Arc<std::sync::OnceLock<Error>>,
}

impl Lifetime {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Starts a task that the node cannot do without: if it fails or panics, the node stops.
    pub fn spawn_vital(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let lifetime = self.clone();
        let task = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task));
        self.spawn(async move {
            if let Err(error) = task.await.unwrap_or_else(|_| Err(Error::internal("a background task panicked"))) {
                lifetime.failure.get_or_init(|| error);
                lifetime.stopping.cancel();
            }
        });
    }

    /// Runs a request, unless the node stops first.
    pub async fn serve<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.stopping.run_until_cancelled(request).await.unwrap_or_else(|| Err(Error::unknown("the node is stopping")))
    }

    pub fn stopping(&self) -> tokio_util::sync::WaitForCancellationFutureOwned {
        self.stopping.clone().cancelled_owned()
    }
}

/// What the services share, from before the node is a member until after it has stopped.
pub(crate) struct Core {
    pub config: NodeConfig,
    /// What the node tells the catalog of itself, but for its id.
    pub record: NodeRecord,
    pub lifetime: Lifetime,
    pub host: Arc<ArcSwapOption<Host>>,
    pub member: ArcSwapOption<Member>,
    /// Whether the folder belonged to a cluster when it was opened.
    was_member: bool,
    /// Locked while the node founds or joins a cluster; `None` once it has stopped.
    folder: Mutex<Option<Folder>>,
}

impl Core {
    /// The node as a member that may serve clients.
    pub fn serving(&self) -> Result<Arc<Member>> {
        let unreachable = |message| Err(Error::new(ErrorKind::Unreachable, message));
        match self.member.load_full() {
            _ if self.lifetime.stopping.is_cancelled() => unreachable("the node has stopped"),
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

    async fn tear_down(&self, released: oneshot::Receiver<()>) {
        self.lifetime.tasks.close();
        self.lifetime.tasks.wait().await;
        let folder = self.folder.lock().await.take();
        self.member.store(None);
        if let Some(host) = self.host.swap(None) {
            host.shut_down().await;
        }
        drop(folder);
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
        let was_member = folder.identity.member.is_some();
        let (lifetime, folder) = (Lifetime::default(), Mutex::new(Some(folder)));
        let core = Arc::new(Core {
            config,
            record,
            lifetime,
            host: Arc::default(),
            member: ArcSwapOption::empty(),
            was_member,
            folder,
        });

        let (done, stopped) = watch::channel(false);
        let supervised = core.clone();
        tokio::spawn(async move {
            supervised.lifetime.stopping().await;
            supervised.tear_down(released).await;
            done.send_replace(true);
        });
        let stop_on_drop = core.lifetime.stopping.clone().drop_guard();
        let node =
            Self { client: Client::embedded(core.clone()), core: core.clone(), stopped, _stop_on_drop: stop_on_drop };
        if let Some(listener) = listener {
            core.lifetime.spawn_vital(service::serve(core.clone(), listener));
        }
        match core.resume().await {
            Ok(()) => Ok(node),
            Err(error) => node.shut_down().await.and(Err(error)),
        }
    }

    /// Where other nodes and clients reach this node; empty if it does not listen.
    pub fn address(&self) -> &str {
        &self.core.record.address
    }

    /// The node's id, once it has founded or joined a cluster.
    pub fn id(&self) -> Option<u64> {
        self.core.member.load().as_ref().map(|member| member.id())
    }

    pub fn is_member(&self) -> bool {
        self.id().is_some()
    }

    /// A handle that calls this node without a socket, and can be cloned and sent to other tasks.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Waits until the node has stopped. It does so by itself only with an error: when a Raft
    /// group fails, or the cluster refuses or removes it.
    pub async fn stopped(&self) -> Result<()> {
        drop(self.stopped.clone().wait_for(|&stopped| stopped).await);
        self.core.lifetime.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops the node, and returns once its data folder is free.
    pub async fn shut_down(self) -> Result<()> {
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
    let listener = TcpListener::bind(wanted)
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
