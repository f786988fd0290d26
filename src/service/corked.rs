//! A socket that holds back what is written until the connection's task has done all that it can for now.
//! HTTP/2 flushes a reply and its trailers apart, and each flush is a system call that wakes the caller.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use concord_raft::Socket;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// Holds the usual reply to a search.
const HELD_BYTES_MAX: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Corked(Arc<Mutex<BufWriter<Box<dyn Socket>>>>);

impl Corked {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self(Arc::new(Mutex::new(BufWriter::with_capacity(HELD_BYTES_MAX, socket))))
    }

    /// Runs the connection's `work`, and flushes whenever that waits.
    pub async fn flushing_after<E: From<io::Error>>(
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
