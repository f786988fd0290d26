//! One accepted connection: HTTP/1, HTTP/2, or another node's link.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use concord_raft::{Socket, is_link};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tonic::body::Body;

use super::corked::Corked;
use crate::security::{Caller, Connection, Gate};

const FIRST_BYTE_WAIT: Duration = Duration::from_secs(30);

/// Serves until the caller hangs up or, once `stopping` has completed, until its calls have ended.
pub(super) async fn serve(Connection { socket, caller }: Connection, gate: Gate, stopping: impl Future<Output = ()>) {
    // Later reads are larger than this buffer, and pass it by.
    let (mut socket, mut stopping) = (BufReader::with_capacity(1, socket), pin!(stopping));
    let first = tokio::select! {
        read = timeout(FIRST_BYTE_WAIT, socket.fill_buf()) => read.ok().and_then(|read| read.ok()?.first().copied()),
        () = &mut stopping => None,
    };
    match first {
        Some(first) if is_link(first) => tokio::select! {
            ended = gate.serve_link(caller, Box::new(socket)) => tracing::debug!(?ended, "a link ended"),
            () = stopping => {}
        },
        Some(_) => serve_http(Box::new(socket), caller, gate, stopping).await,
        None => {}
    }
}

async fn serve_http(socket: Box<dyn Socket>, caller: Caller, gate: Gate, stopping: impl Future<Output = ()>) {
    let mut builder = Builder::new(TokioExecutor::new());
    // With a timer, the head of a request must come within 30 seconds.
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20)
        .max_frame_size(1 << 20)
        // A node has a stream open for each of its followers' logs, and resets them when leaders change.
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(1 << 16)
        .max_local_error_reset_streams(None)
        .keep_alive_interval(Duration::from_secs(10));
    let service = service_fn(move |request: http::Request<_>| {
        let response = gate.serve(caller, request.map(Body::new));
        async { Ok::<_, Infallible>(response.await) }
    });
    let socket = Corked::new(socket);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket.clone()), service));
    let served = pin!(async {
        tokio::select! {
            biased;
            ended = connection.as_mut() => return ended,
            () = stopping => {}
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    });
    if let Err(error) = socket.flushing_after(served).await {
        tracing::debug!(%error, "a connection failed");
    }
}
