//! One stream to a node, which carries the heartbeats, votes and read barriers of all groups.
//! Calls that queue up while a frame is being sent travel together in the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use concord_proto::internal::call::Request;
use concord_proto::internal::raft_client::RaftClient;
use concord_proto::internal::reply::Response;
use concord_proto::internal::{Call, Calls, Recipient};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::PeerChannel;

const QUEUED_CALLS_MAX: usize = 16 << 10;
/// How long a failure is held against a node.
const SUSPICION: Duration = Duration::from_secs(10);
const CALLS_PER_FRAME_MAX: usize = 1024;

#[derive(Default)]
struct Connection {
    /// `None` while there is no stream.
    queue: Option<mpsc::Sender<Call>>,
    last_id: u64,
    failed_at: Option<Instant>,
    waiting: HashMap<u64, oneshot::Sender<Result<Response, Status>>>,
}

pub(crate) struct Link {
    runtime: Handle,
    channel: PeerChannel,
    connection: Arc<Mutex<Connection>>,
}

/// Forgets a call that was answered, timed out or dropped.
struct Waiting<'l>(&'l Link, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.connection.lock().waiting.remove(&self.1);
    }
}

impl Link {
    pub fn new(channel: PeerChannel, runtime: Handle) -> Self {
        Self { runtime, channel, connection: Arc::default() }
    }

    pub async fn call(&self, to: Recipient, request: Request, timeout: Duration) -> Result<Response, Status> {
        let (sender, reply) = oneshot::channel();
        let id = {
            let mut connection = self.connection.lock();
            connection.last_id += 1;
            let call = Call { id: connection.last_id, to: Some(to), request: Some(request) };
            let queue = connection.queue.get_or_insert_with(|| self.connect());
            queue.try_send(call).map_err(|_| Status::unavailable("the link to the node is full or closing"))?;
            let id = connection.last_id;
            connection.waiting.insert(id, sender);
            id
        };
        let _waiting = Waiting(self, id);
        match tokio::time::timeout(timeout, reply).await {
            Ok(Ok(Ok(Response::Failure(failure)))) => Err(Status::unavailable(failure)),
            Ok(Ok(result)) => result,
            _ => Err(Status::deadline_exceeded("the node did not answer in time")),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.connection.lock().failed_at.is_some_and(|at| at.elapsed() < SUSPICION)
    }

    pub fn note_failure(&self) {
        self.connection.lock().failed_at = Some(Instant::now());
    }

    fn connect(&self) -> mpsc::Sender<Call> {
        let (queue, calls) = mpsc::channel(QUEUED_CALLS_MAX);
        let (channel, connection) = (self.channel.clone(), self.connection.clone());
        self.runtime.spawn(async move {
            let failure = run(channel, calls, &connection).await.err();
            let failure = failure.unwrap_or_else(|| Status::unavailable("the node closed the link"));
            let mut connection = connection.lock();
            (connection.queue, connection.failed_at) = (None, Some(Instant::now()));
            connection.waiting.drain().for_each(|(_, waiter)| drop(waiter.send(Err(failure.clone()))));
        });
        queue
    }
}

impl Drop for Link {
    /// Ends the stream, and so its task.
    fn drop(&mut self) {
        self.connection.lock().queue = None;
    }
}

async fn run(channel: PeerChannel, calls: mpsc::Receiver<Call>, connection: &Mutex<Connection>) -> Result<(), Status> {
    let frames = ReceiverStream::new(calls).ready_chunks(CALLS_PER_FRAME_MAX).map(|calls| Calls { calls });
    let mut frames = RaftClient::new(channel).link(frames).await?.into_inner();
    while let Some(frame) = frames.message().await? {
        let mut connection = connection.lock();
        for reply in frame.replies {
            if let (Some(waiter), Some(response)) = (connection.waiting.remove(&reply.id), reply.response) {
                drop(waiter.send(Ok(response)));
            }
        }
    }
    Ok(())
}
