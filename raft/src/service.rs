//! The receiving end of log entries and snapshots.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::internal::append_reply::{Conflict, Result as AppendOutcome};
use concord_proto::internal::log_entry::Payload;
use concord_proto::internal::raft_server::{Raft, RaftServer};
use concord_proto::internal::{AppendReply, AppendRequest, SnapshotPart, Vote};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use crate::wire::{Wire, check_known};
use crate::{Host, PayloadFetch, snapshot};

/// Each payload passes through memory.
const FETCHES_AT_ONCE: usize = 2;

/// The gRPC service. It refuses everything until the node belongs to a cluster and has a host.
pub struct RaftService(Arc<ArcSwapOption<Host>>);

/// The node's host, or the refusal that callers get until it has one.
pub fn running_host(host: &ArcSwapOption<Host>) -> Result<Arc<Host>, Status> {
    host.load_full().ok_or_else(|| Status::permission_denied("this node belongs to no cluster yet"))
}

impl RaftService {
    pub fn server(host: Arc<ArcSwapOption<Host>>) -> RaftServer<Self> {
        RaftServer::new(Self(host)).max_decoding_message_size(MESSAGE_BYTES_MAX)
    }

    fn admit(&self, metadata: &MetadataMap) -> Result<(Arc<Host>, u64), Status> {
        let host = running_host(&self.0)?;
        let sender = host.peers().admit(metadata)?;
        Ok((host, sender))
    }
}

#[tonic::async_trait]
impl Raft for RaftService {
    type AppendStream = BoxStream<'static, Result<AppendReply, Status>>;

    async fn append(&self, request: Request<Streaming<AppendRequest>>) -> Result<Response<Self::AppendStream>, Status> {
        let (host, sender) = self.admit(request.metadata())?;
        let closed = host.closed();
        let replies = stream::once(append_all(host, sender, request.into_inner())).flatten();
        Ok(Response::new(replies.take_until(closed).boxed()))
    }

    async fn install_snapshot(&self, request: Request<Streaming<SnapshotPart>>) -> Result<Response<Vote>, Status> {
        let (host, sender) = self.admit(request.metadata())?;
        let received = host.until_closed(snapshot::receive(&host, sender, request.into_inner())).await;
        Ok(Response::new(received.ok_or_else(|| Status::unavailable("the node is stopping"))??.to_wire()))
    }
}

async fn append_all(
    host: Arc<Host>,
    leader: u64,
    mut requests: Streaming<AppendRequest>,
) -> BoxStream<'static, Result<AppendReply, Status>> {
    let Ok(Some(first)) = requests.message().await else { return stream::empty().boxed() };
    let to = first.to.unwrap_or_default();
    let Some(group) = host.await_replica(to).await else {
        // No entry can match, so the leader goes back to the start of its log, and then sends a snapshot.
        let conflict = AppendOutcome::Conflict(Conflict { at: first.previous, hint: Vec::new() });
        let reply = first.previous.filter(|_| host.wants_snapshot(to)).map(|_| AppendReply { result: Some(conflict) });
        return stream::iter([reply.ok_or_else(no_replica)]).boxed();
    };
    let rest = requests.scan((), |(), request| future::ready(request.ok()));
    let (requests, applied) = (stream::iter([first]).chain(rest), group.watch_applied());
    // The next request is taken only once the last is queued, so its guards last until then.
    let requests = stream::unfold((requests, Vec::new()), move |(mut requests, guards)| {
        drop(guards);
        let (host, applied) = (host.clone(), *applied.borrow());
        async move {
            let request = requests.next().await?;
            check_entries(&host, &request).ok()?;
            let fetched = stream::iter(payloads(&host, to.group, leader, &request, applied)).buffered(FETCHES_AT_ONCE);
            let fetched: Result<Vec<_>, _> = fetched.boxed().try_collect().await;
            let guards = fetched
                .inspect_err(|error| tracing::debug!(group = to.group, %error, "could not fetch a payload"))
                .ok()?;
            Some((Wire::from_wire(request), (requests, guards)))
        }
    });
    let results = group.raft.stream_append(requests);
    results.map(|result| Ok(AppendReply { result: Some(result.map_err(failed)?.to_wire()) })).boxed()
}

pub(crate) fn check_entries(host: &Host, request: &AppendRequest) -> Result<(), Status> {
    request.entries.iter().try_for_each(check_known).inspect_err(|newer| host.stop_at(newer)).map_err(failed)
}

fn payloads(host: &Host, group: u64, leader: u64, request: &AppendRequest, applied: u64) -> Vec<PayloadFetch> {
    let new = request.entries.iter().filter(|entry| entry.id.is_some_and(|id| id.index > applied));
    new.filter_map(|entry| match &entry.payload {
        Some(Payload::Command(command)) => host.machines.fetch_payload(group, command, leader),
        _ => None,
    })
    .collect()
}

pub(crate) fn no_replica() -> Status {
    Status::unavailable("the node has no such replica")
}

pub(crate) fn failed(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}
