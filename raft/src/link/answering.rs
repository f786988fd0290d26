//! The end of a link that answers.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Instant;

use concord_proto::internal::call::Request as CallRequest;
use concord_proto::internal::reply::Response as CallResponse;
use concord_proto::internal::{AppendReply, Call, Calls, LinkGreeting, Replies, Reply};
use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};
use openraft::raft::TransferLeaderRequest;
use tonic::Status;

use super::frames::{self, Reader, Writer};
use crate::service::{check_entries, failed, no_replica};
use crate::wire::{Wire, required};
use crate::{Host, Socket, node_of};

/// Whether a connection that starts with this byte is a link. Its greeting is short, so the length
/// starts with 0, which neither HTTP nor TLS does.
pub fn is_link(first_byte: u8) -> bool {
    first_byte == 0
}

/// Answers a link until it breaks or the host closes. `host` is the node's, or why the caller may not reach it.
pub async fn serve_link(socket: Box<dyn Socket>, host: Result<Arc<Host>, Status>) -> Result<(), Status> {
    let (mut reader, mut writer) = frames::split(socket);
    let LinkGreeting { route } = reader.next().await?;
    let host = host.and_then(|host| host.peers().admit_route(&route).map(|_| host));
    let refusal = host.as_ref().err().map(|refusal| refusal.message().to_owned());
    writer.send(Replies { replies: Vec::new(), refusal }).await?;
    let host = host?;
    host.until_closed(answer_all(&host, reader, writer)).await.unwrap_or(Ok(()))
}

/// Calls run in the connection's own task: most are answered at once, with no hand-over.
async fn answer_all(host: &Arc<Host>, reader: Reader, mut writer: Writer) -> Result<(), Status> {
    let frames = stream::unfold(reader, |mut reader| async { Some((reader.next::<Calls>().await.ok()?, reader)) });
    let (mut frames, mut running) = (pin!(frames), FuturesUnordered::new());
    let replies = stream::poll_fn(|context| {
        while let Poll::Ready(frame) = frames.poll_next_unpin(context) {
            let Some(frame) = frame else { return Poll::Ready(None) };
            running.extend(frame.calls.into_iter().map(|call| answer(host.clone(), call)));
        }
        let mut replies = Vec::new();
        while let Poll::Ready(Some(reply)) = running.poll_next_unpin(context) {
            replies.push(reply);
        }
        if replies.is_empty() { Poll::Pending } else { Poll::Ready(Some(Replies { replies, refusal: None })) }
    });
    writer.send_all(replies).await
}

async fn answer(host: Arc<Host>, call: Call) -> Reply {
    let id = call.id;
    let response =
        dispatch(host, call).await.unwrap_or_else(|status| CallResponse::Failure(status.message().to_owned()));
    Reply { id, response: Some(response) }
}

async fn dispatch(host: Arc<Host>, call: Call) -> Result<CallResponse, Status> {
    let to = call.to.unwrap_or_default();
    let group = match call.request {
        Some(CallRequest::Vote(_)) => host.voter(to).await,
        _ => host.replica(to),
    };
    let group = group.ok_or_else(no_replica)?;
    Ok(match call.request.ok_or_else(|| Status::unimplemented("this node does not know the call"))? {
        CallRequest::Heartbeat(request) => {
            check_entries(&host, &request)?;
            group.network.held_by_all.store(request.held_by_all, Ordering::Relaxed);
            let result = group.raft.append_entries(Wire::from_wire(request)).await.map_err(failed)?;
            CallResponse::Heartbeat(AppendReply { result: Some(result.to_wire()) })
        }
        CallRequest::Vote(request) => {
            let reply = match request.pre_vote {
                true => group.raft.pre_vote(Wire::from_wire(request)).await,
                false => group.raft.vote(Wire::from_wire(request)).await,
            };
            CallResponse::Vote(reply.map_err(failed)?.to_wire())
        }
        CallRequest::ReadIndex(request) => {
            let asker = (request.replica, required(request.vote));
            CallResponse::ReadIndex(group.confirm_leadership(Some(asker)).await.map_err(failed)?)
        }
        CallRequest::Transfer(transfer) if transfer.to == group.replica && !group.may_campaign() => {
            CallResponse::TransferTaken(false)
        }
        CallRequest::Transfer(transfer) => {
            *group.handing_over.lock() = transfer.from.map(|from| (node_of(from.replica), Instant::now()));
            let request =
                TransferLeaderRequest::new(required(transfer.from), transfer.to, Wire::from_wire(transfer.last_log_id));
            CallResponse::TransferTaken(group.raft.handle_transfer_leader(request).await.map_err(failed)?.is_ok())
        }
        CallRequest::CurrentVote(_) => {
            CallResponse::CurrentVote(group.network.log.witness().vote.to_wire().unwrap_or_default())
        }
    })
}
