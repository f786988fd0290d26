//! What a node does for its callers. `public` and `peer` put it behind gRPC. The HTTP routes and
//! an embedded client call `public` directly, so every way in runs the same code.

mod backups;
mod cluster;
mod connection;
mod corked;
mod imports;
mod peer;
mod public;
mod reads;
mod schema;
mod search;
mod shards;
mod standard;
mod tokens;
mod write_queue;
mod writes;

use std::sync::Arc;

use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::internal::discovery_server::DiscoveryServer;
use concord_proto::internal::peer_server::PeerServer;
use concord_proto::v1::admin_server::AdminServer;
use concord_proto::v1::backups_server::BackupsServer;
use concord_proto::v1::imports_server::ImportsServer;
use concord_proto::v1::rows_server::RowsServer;
use concord_proto::v1::search_server::SearchServer;
use concord_proto::v1::tokens_server::TokensServer;
use concord_raft::RaftService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tonic::service::Routes;

pub(crate) use self::cluster::Survey;
pub(crate) use self::write_queue::WriteQueues;
use crate::node::Core;
use crate::security::{self, Gate};
use crate::{Error, ErrorKind, Result};

/// The most bytes of rows in one reply.
const REPLY_BYTES_MAX: usize = 64 << 20;
/// The most bytes in a request that is not a batch of rows.
const SMALL_MESSAGE_BYTES_MAX: usize = 4 << 20;

/// Every gRPC service of a node.
#[derive(Clone)]
pub(crate) struct Service(pub Arc<Core>);

fn grpc_routes(core: &Arc<Core>) -> Result<Routes> {
    let service = Service(core.clone());
    let routes = Routes::default()
        .add_service(RowsServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(SearchServer::new(service.clone()).max_decoding_message_size(SMALL_MESSAGE_BYTES_MAX))
        .add_service(AdminServer::new(service.clone()).max_decoding_message_size(SMALL_MESSAGE_BYTES_MAX))
        .add_service(ImportsServer::new(service.clone()).max_decoding_message_size(2 * SMALL_MESSAGE_BYTES_MAX))
        .add_service(BackupsServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(TokensServer::new(service.clone()).max_decoding_message_size(SMALL_MESSAGE_BYTES_MAX))
        .add_service(PeerServer::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(DiscoveryServer::new(service))
        .add_service(RaftService::server(core.host.clone()));
    standard::add_health_and_reflection(routes, core)
}

async fn no_page() -> axum::response::Response {
    crate::http::refuse(Error::new(ErrorKind::NotFound, "nothing has this path; /openapi.json lists the routes"))
}

/// Serves gRPC, the HTTP API and the console on one port.
pub(crate) async fn serve(core: Arc<Core>, listener: TcpListener) -> Result<()> {
    if let Some(tls) = &core.tls {
        core.lifetime.spawn(tls.clone().follow_folder());
    }
    let web = crate::http::router(Service(core.clone())).merge(crate::console::router()).fallback(no_page);
    let gate = Gate::new(core.clone(), grpc_routes(&core)?, web);
    // Dropping these ends them, so no connection outlives this task.
    let mut connections = JoinSet::new();
    let accepting = security::accept(listener, core.tls.clone(), |accepted| {
        while connections.try_join_next().is_some() {}
        connections.spawn(connection::serve(accepted, gate.clone(), core.lifetime.stopping()));
    });
    tokio::select! {
        () = accepting => {}
        () = core.lifetime.stopping() => {}
    }
    while connections.join_next().await.is_some() {}
    Ok(())
}
