//! HTTP/1 and HTTP/2 on one accepted connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use concord_raft::Socket;
use futures::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};
use tonic::body::Body;

use crate::security::{Connection, Gate};

/// Holds the usual reply to a search.
const HELD_BYTES_MAX: usize = 16 << 10;

/// Serves until the caller hangs up or, once `stopping` has completed, until its calls have ended.
pub(super) async fn serve(Connection { socket, caller }: Connection, gate: Gate, stopping: impl Future<Output = ()>) {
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
    let socket = Corked(Arc::new(Mutex::new(BufWriter::with_capacity(HELD_BYTES_MAX, socket))));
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

/// Holds back what is written until the connection's task has done all that it can for now. HTTP/2
/// flushes a reply and its trailers apart, and each flush is a system call that wakes the caller.
#[derive(Clone)]
struct Corked(Arc<Mutex<BufWriter<Box<dyn Socket>>>>);

impl Corked {
    async fn flushing_after<E: From<io::Error>>(
        &self,
        mut work: Pin<&mut impl Future<Output = Result<(), E>>>,
    ) -> Result<(), E> {
        let flush = |context: &mut Context| Pin::new(&mut *self.0.lock()).poll_flush(context);
        let ended = poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending => match flush(context) {
                Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
                _ => Poll::Pending,
            },
            ended => ended,
        });
        let ended = ended.await;
        // An orderly end has shut the socket down, and so flushed it. Otherwise nothing waits for the caller.
        drop(poll_fn(flush).now_or_never());
        ended
    }
}

impl AsyncRead for Corked {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(context, into)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(context, data)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(context, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}
