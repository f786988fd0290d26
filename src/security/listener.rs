//! Accepting connections, and learning in the TLS handshake who is calling.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use super::NodeTls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails when the process is out of file descriptors, and at once again if it does not wait.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Anyone can make handshakes fail, so they must not fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 22;

/// What a connection has proved. Each of its requests has this as an extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    ClearText,
    /// TLS, with no certificate.
    Client,
    /// TLS, with a certificate from one of the cluster's CAs.
    Node,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub(crate) struct Connection {
    socket: Box<dyn Socket>,
    cut_off: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    caller: Caller,
}

/// Hands over connections until nobody takes them. Each handshake is a task, so none holds up another.
pub(crate) async fn accept(
    listener: TcpListener,
    tls: Option<Arc<NodeTls>>,
    accepted: UnboundedSender<io::Result<Connection>>,
) {
    let mut handshakes: JoinSet<(SocketAddr, io::Result<Option<Connection>>)> = JoinSet::new();
    let mut next_warning = Instant::now();
    let mut warn = |problem: String| {
        if Instant::now() >= next_warning {
            next_warning = Instant::now() + WARNING_INTERVAL;
            tracing::warn!("{problem}");
        }
    };
    loop {
        tokio::select! {
            () = accepted.closed() => return,
            arrived = listener.accept() => match arrived {
                Ok((socket, from)) => {
                    drop(socket.set_nodelay(true));
                    match tls.as_ref().map(|tls| tls.incoming()) {
                        Some(config) => drop(handshakes.spawn(async move { (from, greet(socket, config).await) })),
                        None => drop(accepted.send(Ok(Connection::new(socket, Caller::ClearText)))),
                    }
                }
                Err(error) => {
                    warn(format!("cannot accept a connection: {error}"));
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(finished) = handshakes.join_next() => match finished {
                Ok((_, Ok(Some(connection)))) => drop(accepted.send(Ok(connection))),
                Ok((from, Err(error))) => warn(format!("a TLS handshake from {from} failed: {error}")),
                Ok((_, Ok(None))) | Err(_) => {}
            },
        }
    }
}

/// `None` for a caller that only wanted to see whether the port is open.
async fn greet(socket: TcpStream, config: Arc<ServerConfig>) -> io::Result<Option<Connection>> {
    let handshake = async {
        let mut first = [0];
        if socket.peek(&mut first).await? == 0 {
            return Ok(None);
        }
        // The gate refuses all that comes in clear text, in words that the caller can read.
        if first != [HANDSHAKE_RECORD] {
            return Ok(Some(Connection::new(socket, Caller::ClearText)));
        }
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        // A certificate that could not be verified has failed the handshake.
        let is_node = stream.get_ref().1.peer_certificates().is_some_and(|chain| !chain.is_empty());
        io::Result::Ok(Some(Connection::new(stream, if is_node { Caller::Node } else { Caller::Client })))
    };
    timeout(HANDSHAKE_TIMEOUT, handshake).await?
}

impl Connection {
    fn new(socket: impl Socket + 'static, caller: Caller) -> Self {
        Self { socket: Box::new(socket), cut_off: None, caller }
    }

    /// Once `ended` is cancelled, the connection fails where it would wait for its caller.
    pub fn until(self, ended: &CancellationToken) -> Self {
        Self { cut_off: Some(Box::pin(ended.child_token().cancelled_owned())), ..self }
    }

    fn unless_cut_off<T>(&mut self, context: &mut Context<'_>, polled: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if polled.is_pending() && self.cut_off.as_mut().is_some_and(|cut_off| cut_off.as_mut().poll(context).is_ready())
        {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        polled
    }
}

impl Connected for Connection {
    type ConnectInfo = Caller;

    fn connect_info(&self) -> Caller {
        self.caller
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_read(context, into);
        self.unless_cut_off(context, polled)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.socket).poll_write(context, data);
        self.unless_cut_off(context, polled)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.socket).poll_write_vectored(context, data);
        self.unless_cut_off(context, polled)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_flush(context);
        self.unless_cut_off(context, polled)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_shutdown(context);
        self.unless_cut_off(context, polled)
    }
}
