//! The other nodes: where they are, and connections on which every call names its cluster, its
//! sender and its recipient. So a node that was wiped, or belongs elsewhere, is never taken for
//! the one that had its address.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use parking_lot::RwLock;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::Dialer;
use crate::link::Link;

/// Every call from one node to another has this header.
pub const ROUTE_HEADER: &str = "concord-route";

/// The messages of a streaming call. The compiler cannot prove a call with a boxed stream to be
/// `Send`, but it can with this named type.
pub struct Outgoing<T>(BoxStream<'static, T>);

impl<T> Outgoing<T> {
    pub fn new(messages: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(messages.boxed())
    }
}

impl<T> Stream for Outgoing<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(context)
    }
}

/// Each lane is a connection of its own, so that small messages never queue behind large ones.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    Control,
    /// Log entries, and writes on their way to a leader.
    Log,
    /// Snapshots and files.
    Bulk,
}

/// Names the cluster, the recipient and the sender in each call.
#[derive(Clone)]
pub struct Route(AsciiMetadataValue);

impl Route {
    /// For calls to a node whose cluster and id are not known yet.
    pub fn to_stranger(channel: Channel) -> PeerChannel {
        InterceptedService::new(channel, Self(AsciiMetadataValue::from_static("stranger")))
    }
}

impl Interceptor for Route {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(ROUTE_HEADER, self.0.clone());
        Ok(request)
    }
}

/// A connection to one node.
pub type PeerChannel = InterceptedService<Channel, Route>;

struct Peer {
    address: String,
    lanes: [PeerChannel; 3],
    link: Arc<Link>,
}

/// This node's identity, and its view of the others.
pub struct Peers {
    cluster_id: u64,
    node_id: u64,
    address: String,
    dialer: Dialer,
    known: RwLock<HashMap<u64, Peer>>,
    /// Runs the connections, which must outlast the runtime of whoever first needs one.
    runtime: tokio::runtime::Handle,
}

impl Peers {
    pub fn new(cluster_id: u64, node_id: u64, address: String) -> Self {
        Self {
            cluster_id,
            node_id,
            address,
            dialer: Dialer::default(),
            known: RwLock::default(),
            runtime: tokio::runtime::Handle::current(),
        }
    }

    /// Connects with this dialer, and not in clear text.
    pub fn with_dialer(self, dialer: Dialer) -> Self {
        Self { dialer, ..self }
    }

    pub fn node_id(&self) -> u64 {
        self.node_id
    }

    /// The ids of the other nodes that have an address.
    pub fn known(&self) -> Vec<u64> {
        self.known.read().keys().copied().collect()
    }

    pub fn address(&self, node: u64) -> Option<String> {
        self.with_peer(node, |peer| peer.address.clone()).ok()
    }

    pub fn set_address(&self, node: u64, address: &str) {
        if node == self.node_id || self.known.read().get(&node).is_some_and(|peer| peer.address == address) {
            return;
        }
        let _entered = self.runtime.enter();
        let route = format!("{:x} {node} {} {}", self.cluster_id, self.node_id, self.address);
        let lane = || Some(InterceptedService::new(self.dialer.peer_channel(address)?, Route(route.parse().ok()?)));
        if let (Some(control), Some(log), Some(bulk)) = (lane(), lane(), lane()) {
            let link = Arc::new(Link::new(self.dialer.clone(), address.to_owned(), route, self.runtime.clone()));
            self.known.write().insert(node, Peer { address: address.to_owned(), lanes: [control, log, bulk], link });
        }
    }

    pub fn channel(&self, node: u64, lane: Lane) -> Result<PeerChannel, Status> {
        self.with_peer(node, |peer| peer.lanes[lane as usize].clone())
    }

    /// Whether the link to a node has failed lately, so that reads should go elsewhere first.
    pub fn is_suspect(&self, node: u64) -> bool {
        self.with_peer(node, |peer| peer.link.is_failing()).unwrap_or(true)
    }

    /// Notes that a call to a node failed.
    pub fn suspect(&self, node: u64) {
        drop(self.with_peer(node, |peer| peer.link.note_failure()));
    }

    pub(crate) fn link(&self, node: u64) -> Result<Arc<Link>, Status> {
        self.with_peer(node, |peer| peer.link.clone())
    }

    fn with_peer<T>(&self, node: u64, read: impl FnOnce(&Peer) -> T) -> Result<T, Status> {
        let unknown = || Status::unavailable(format!("the address of node {node} is not known yet"));
        self.known.read().get(&node).map(read).ok_or_else(unknown)
    }

    /// Checks that a call is meant for this node, and returns its sender. It also learns the
    /// sender's address, which the catalog cannot tell a node while it is cut off from it.
    pub fn admit(&self, metadata: &MetadataMap) -> Result<u64, Status> {
        self.admit_route(metadata.get(ROUTE_HEADER).and_then(|route| route.to_str().ok()).unwrap_or_default())
    }

    pub(crate) fn admit_route(&self, route: &str) -> Result<u64, Status> {
        let parts: Vec<&str> = route.split(' ').collect();
        let (&[cluster, recipient, sender, address], own_cluster) = (&parts[..], format!("{:x}", self.cluster_id))
        else {
            return Err(Status::permission_denied("this service is only for the nodes of the cluster"));
        };
        if cluster != own_cluster || recipient.parse() != Ok(self.node_id) {
            return Err(Status::permission_denied(format!(
                "this is node {} of cluster {own_cluster}, not node {recipient} of cluster {cluster}",
                self.node_id
            )));
        }
        let sender = sender.parse().map_err(|_| Status::permission_denied("the call names no sender"))?;
        self.set_address(sender, address);
        Ok(sender)
    }
}
