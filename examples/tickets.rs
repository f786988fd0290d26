//! A helpdesk's own gRPC service, which searches each tenant's tickets in an embedded node. The node
//! has a Tokio runtime to itself, so its upkeep does not compete with the service's tasks.

use std::convert::Infallible;
use std::path::Path;
use std::task::{Context, Poll};

use anyhow::{Result, ensure};
use concord::api::{ColumnType, CreateTableRequest, Filter, IndexSpec, SearchRequest};
use concord::{FoundRow, Node, NodeConfig, Rows};
use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::server::{NamedService, UnaryService};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

#[derive(Serialize, Deserialize)]
struct Ticket {
    tenant: String,
    id: i64,
    subject: String,
    state: State,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Open,
    Closed,
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // A node's background work stays on the runtime that starts it.
    let storage = Builder::new_multi_thread().worker_threads(2).thread_name("storage").enable_all().build()?;
    let node = storage.block_on(start_node(folder.path()))?;
    let outcome = Runtime::new()?.block_on(run_helpdesk(node.rows("tickets")));
    storage.block_on(node.shut_down())?;
    outcome
}

async fn start_node(folder: &Path) -> Result<Node> {
    let node = Node::start(NodeConfig::new(folder)).await?;
    if !node.is_member() {
        node.init_cluster().await?;
        let table = CreateTableRequest::new("tickets")
            .key("id", ColumnType::Int)
            .column("tenant", ColumnType::Text)
            .column("subject", ColumnType::Text)
            .column("state", ColumnType::Text)
            .shard_by("tenant");
        node.create_table(table).await?;
        node.create_index(IndexSpec::new("tickets", "words", &["subject"]).with_parser("english")).await?;
    }
    Ok(node)
}

/// Searches one tenant's open tickets, and scores them as if no other tenant had any.
async fn find(tickets: Rows<Ticket>, wanted: FindRequest) -> Result<Response<FindReply>, Status> {
    // Both come from a user, and neither is read as syntax.
    let request = SearchRequest::new("tickets", "words", wanted.text)
        .with_shard_value("tenant", wanted.tenant)
        .with_filter(Filter::equal("state", "open"))
        .with_highlight();
    let line = |hit: &FoundRow<Ticket>| {
        format!("#{} {}", hit.row.id, hit.snippet("subject").map_or("", |snippet| snippet.html.as_str()))
    };
    let found = tickets.search(request).await?;
    Ok(Response::new(FindReply { lines: found.hits.iter().map(line).collect() }))
}

/// Files some tickets, serves them, and calls the service as a client would.
async fn run_helpdesk(tickets: Rows<Ticket>) -> Result<()> {
    let filed = [
        ("acme", 1, "The printer jams", State::Open),
        ("acme", 2, "Printer needs toner", State::Closed),
        ("o'neill & co", 1, "Both printers are offline", State::Open),
    ]
    .map(|(tenant, id, subject, state)| Ticket { tenant: tenant.into(), id, subject: subject.into(), state });
    tickets.put_all(filed).await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("http://{}", listener.local_addr()?);
    let (stop, stopped) = oneshot::channel::<()>();
    let router = Server::builder().add_service(Helpdesk(tickets));
    let server = tokio::spawn(router.serve_with_incoming_shutdown(TcpIncoming::from(listener), async move {
        stopped.await.ok();
    }));

    let channel = Channel::from_shared(address)?.connect().await?;
    for (tenant, expected) in [
        ("acme", vec!["#1 The <mark>printer</mark> jams"]),
        ("o'neill & co", vec!["#1 Both <mark>printers</mark> are offline"]),
        ("' or tenant != '", vec![]),
    ] {
        let reply = call_find(channel.clone(), FindRequest { tenant: tenant.into(), text: "printer".into() }).await?;
        println!("{tenant}: {:?}", reply.lines);
        ensure!(reply.lines == expected, "expected {expected:?}");
    }

    drop((channel, stop));
    Ok(server.await??)
}

// The rest is what `tonic-prost-build` would generate from a .proto file.

const FIND: &str = "/helpdesk.Helpdesk/Find";

#[derive(Clone, PartialEq, prost::Message)]
struct FindRequest {
    /// A real service takes this from the caller's credentials.
    #[prost(string, tag = "1")]
    tenant: String,
    #[prost(string, tag = "2")]
    text: String,
}

#[derive(Clone, PartialEq, prost::Message)]
struct FindReply {
    #[prost(string, repeated, tag = "1")]
    lines: Vec<String>,
}

#[derive(Clone)]
struct Helpdesk(Rows<Ticket>);

impl NamedService for Helpdesk {
    const NAME: &'static str = "helpdesk.Helpdesk";
}

impl tower::Service<http::Request<Body>> for Helpdesk {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<http::Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let method = FindMethod(self.0.clone());
        Box::pin(async move {
            if request.uri().path() != FIND {
                return Ok(Status::unimplemented("no such method").into_http::<Body>());
            }
            let mut grpc = tonic::server::Grpc::new(ProstCodec::<FindReply, FindRequest>::default());
            Ok(grpc.unary(method, request).await)
        })
    }
}

struct FindMethod(Rows<Ticket>);

impl UnaryService<FindRequest> for FindMethod {
    type Response = FindReply;
    type Future = BoxFuture<'static, Result<Response<FindReply>, Status>>;

    fn call(&mut self, request: Request<FindRequest>) -> Self::Future {
        Box::pin(find(self.0.clone(), request.into_inner()))
    }
}

async fn call_find(channel: Channel, request: FindRequest) -> Result<FindReply> {
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await?;
    let codec = ProstCodec::<FindRequest, FindReply>::default();
    Ok(grpc.unary(Request::new(request), PathAndQuery::from_static(FIND), codec).await?.into_inner())
}

#[test]
fn it_runs() -> Result<()> {
    main()
}
