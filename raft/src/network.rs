//! openraft's network, for one group. Log entries go over a stream of their own for each follower,
//! snapshots likewise, and everything else over the link that all groups share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use concord_proto::internal::call::Request;
use concord_proto::internal::raft_client::RaftClient;
use concord_proto::internal::reply::Response;
use concord_proto::internal::{self as pb, Recipient};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tonic::Status;

use crate::log::Log;
use crate::machine::SnapshotData;
use crate::types::{Types, Vote};
use crate::wire::Wire;
use crate::{Lane, Outgoing, Peers, node_of, snapshot};

/// A heartbeat that takes longer is no use, and the next one waits for it.
const CALL_TIMEOUT: Duration = Duration::from_millis(750);

/// One group's way to the others.
#[derive(Clone)]
pub(crate) struct Network {
    pub group: u64,
    pub peers: Arc<Peers>,
    pub log: Log,
    pub snapshots_under_way: Arc<AtomicUsize>,
    /// The index up to which every member had the log when its leader last looked.
    pub held_by_all: Arc<AtomicU64>,
}

impl Network {
    pub async fn call(&self, replica: u64, request: Request, timeout: Duration) -> Result<Response, Status> {
        self.peers.link(node_of(replica))?.call(Recipient { group: self.group, replica }, request, timeout).await
    }

    fn encode(&self, request: &AppendEntriesRequest<Types>) -> pb::AppendRequest {
        // This can leave before the Raft task saves it, and a read must not miss what a follower shows.
        self.log.note_committed(request.leader_commit);
        pb::AppendRequest { held_by_all: self.held_by_all.load(Ordering::Relaxed), ..request.to_wire() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, replica: u64, (): &()) -> Connection {
        Connection { network: self.clone(), replica, pipelined: true }
    }

    async fn new_heartbeat_client(&mut self, replica: u64, (): &()) -> Connection {
        Connection { network: self.clone(), replica, pipelined: false }
    }
}

pub(crate) struct Connection {
    network: Network,
    replica: u64,
    pipelined: bool,
}

fn unreachable<E: From<Unreachable<Types>>>(status: Status) -> E {
    Unreachable::from_string(status.message()).into()
}

pub(crate) fn unexpected_reply() -> Status {
    Status::internal("the reply does not fit the request")
}

fn decode(reply: pb::AppendReply) -> Result<AppendResult<Types>, Status> {
    reply.result.map(Wire::from_wire).ok_or_else(unexpected_reply)
}

impl Connection {
    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = Request::Vote(pb::VoteRequest { pre_vote, ..request.to_wire() });
        match self.network.call(self.replica, request, CALL_TIMEOUT).await.map_err(unreachable::<RPCError<Types>>)? {
            Response::Vote(reply) => Ok(Wire::from_wire(reply)),
            _ => Err(unreachable(unexpected_reply())),
        }
    }

    fn recipient(&self) -> Recipient {
        Recipient { group: self.network.group, replica: self.replica }
    }
}

/// Counts a snapshot for as long as it is being sent.
struct UnderWay<'n>(&'n AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl RaftNetworkV2<Types> for Connection {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let reply =
            self.network.call(self.replica, Request::Heartbeat(self.network.encode(&request)), CALL_TIMEOUT).await;
        let reply = reply.and_then(|reply| {
            if let Response::Heartbeat(reply) = reply { decode(reply) } else { Err(unexpected_reply()) }
        });
        reply.map_err(unreachable)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        if !self.pipelined {
            return stream_append_sequential(self, requests, option);
        }
        let (network, to) = (self.network.clone(), Some(self.recipient()));
        let requests = Outgoing::new(requests.map(move |request| pb::AppendRequest { to, ..network.encode(&request) }));
        let open = async move {
            let channel = self.network.peers.channel(node_of(self.replica), Lane::Log)?;
            let replies = RaftClient::new(channel).append(requests).await?.into_inner();
            Ok(replies.map(|reply| reply.and_then(decode).map_err(unreachable)).boxed())
        };
        Box::pin(async move { open.await.map_err(unreachable) })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, last_log_id) = (Some(request.from_leader().to_wire()), request.last_log_id().map(Wire::to_wire));
        let transfer = Request::Transfer(pb::LeaderTransfer { from, to: *request.to_node_id(), last_log_id });
        match self.network.call(self.replica, transfer, CALL_TIMEOUT).await.map_err(unreachable::<RPCError<Types>>)? {
            Response::TransferTaken(true) => Ok(Ok(())),
            _ => Err(unreachable(Status::unavailable("the replica is not ready for the transfer"))),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        self.network.snapshots_under_way.fetch_add(1, Ordering::Relaxed);
        let _under_way = UnderWay(&self.network.snapshots_under_way);
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = snapshot::send(&self.network.peers, self.recipient(), vote, snapshot) => {
                self.network.log.counts().snapshots_sent.add(u64::from(sent.is_ok()));
                sent.map(SnapshotResponse::new).map_err(unreachable)
            }
        }
    }
}
