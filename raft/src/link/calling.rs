//! The end of a link that calls. Calls that queue up while a frame is being sent travel together in the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use concord_proto::internal::call::Request;
use concord_proto::internal::reply::Response;
use concord_proto::internal::{Call, Calls, LinkGreeting, Recipient, Replies};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::frames::{self, Reader, broken};
use crate::Dialer;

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

/// How to reach the node.
#[derive(Clone)]
struct Way {
    dialer: Dialer,
    address: String,
    route: String,
}

pub(crate) struct Link {
    runtime: Handle,
    way: Way,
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
    pub fn new(dialer: Dialer, address: String, route: String, runtime: Handle) -> Self {
        Self { runtime, way: Way { dialer, address, route }, connection: Arc::default() }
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
        let (way, connection) = (self.way.clone(), self.connection.clone());
        self.runtime.spawn(async move {
            let failure = run(way, calls, &connection).await.err();
            let failure = failure.unwrap_or_else(|| broken("the link was closed"));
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

async fn run(way: Way, calls: mpsc::Receiver<Call>, connection: &Mutex<Connection>) -> Result<(), Status> {
    let (mut reader, mut writer) = frames::split(way.dialer.connect(&way.address).await.map_err(broken)?);
    writer.send(LinkGreeting { route: way.route }).await?;
    if let Replies { refusal: Some(refusal), .. } = reader.next().await? {
        return Err(Status::permission_denied(refusal));
    }
    let frames = ReceiverStream::new(calls).ready_chunks(CALLS_PER_FRAME_MAX).map(|calls| Calls { calls });
    tokio::select! {
        biased;
        sent = writer.send_all(frames) => sent,
        received = hand_out_replies(reader, connection) => received,
    }
}

async fn hand_out_replies(mut reader: Reader, connection: &Mutex<Connection>) -> Result<(), Status> {
    loop {
        let Replies { replies, .. } = reader.next().await?;
        let mut connection = connection.lock();
        for reply in replies {
            if let (Some(waiter), Some(response)) = (connection.waiting.remove(&reply.id), reply.response) {
                drop(waiter.send(Ok(response)));
            }
        }
    }
}
