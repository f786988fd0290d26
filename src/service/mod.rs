//! What a node does for its callers. `public` and `peer` put it behind gRPC, and an embedded
//! client calls `public` directly, so every way in runs the same code.

mod cluster;
mod imports;
mod peer;
mod public;
mod reads;
mod schema;
mod search;
mod shards;
mod writes;

use std::sync::Arc;

use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::internal::discovery_server::DiscoveryServer;
use concord_proto::internal::peer_server::PeerServer;
use concord_proto::v1::admin_server::AdminServer;
use concord_proto::v1::imports_server::ImportsServer;
use concord_proto::v1::rows_server::RowsServer;
use concord_proto::v1::search_server::SearchServer;
use concord_raft::RaftService;
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

pub(crate) use self::cluster::Survey;
use crate::node::Core;
use crate::{Error, Result};

/// The most bytes of rows in one reply.
const REPLY_BYTES_MAX: usize = 64 << 20;
/// The most bytes in a request that is not a batch of rows.
const SMALL_MESSAGE_BYTES_MAX: usize = 4 << 20;

/// Every gRPC service of a node.
#[derive(Clone)]
pub(crate) struct Service(pub Arc<Core>);

pub(crate) async fn serve(core: Arc<Core>, listener: TcpListener) -> Result<()> {
    let service = Service(core.clone());
    Server::builder()
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20)
        .max_frame_size(1 << 20)
        // A node has a stream open for each of its followers' logs, and resets them when leaders change.
        .max_concurrent_streams(None)
        .http2_max_pending_accept_reset_streams(Some(1 << 16))
        .http2_keepalive_interval(Some(std::time::Duration::from_secs(10)))
        .add_service(RowsServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(SearchServer::new(service.clone()).max_decoding_message_size(SMALL_MESSAGE_BYTES_MAX))
        .add_service(AdminServer::new(service.clone()).max_decoding_message_size(SMALL_MESSAGE_BYTES_MAX))
        .add_service(ImportsServer::new(service.clone()).max_decoding_message_size(2 * SMALL_MESSAGE_BYTES_MAX))
        .add_service(PeerServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(DiscoveryServer::new(service))
        .add_service(RaftService::server(core.host.clone()))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), core.lifetime.stopping())
        .await
        .map_err(|error| Error::internal(format!("the server failed: {error}")))
}
