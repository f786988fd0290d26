//! Accepting connections, and learning in the TLS handshake who is calling.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use concord_raft::Socket;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::NodeTls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails when the process is out of file descriptors, and at once again if it does not wait.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Anyone can make handshakes fail, so they must not fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 22;

/// What a connection has proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    ClearText,
    /// TLS, with no certificate.
    Client,
    /// TLS, with a certificate from one of the cluster's CAs.
    Node,
}

pub(crate) struct Connection {
    pub socket: Box<dyn Socket>,
    pub caller: Caller,
}

/// Hands over connections for ever. Each handshake is a task, so none holds up another.
pub(crate) async fn accept(listener: TcpListener, tls: Option<Arc<NodeTls>>, mut serve: impl FnMut(Connection)) {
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
            arrived = listener.accept() => match arrived {
                Ok((socket, from)) => {
                    drop(socket.set_nodelay(true));
                    match tls.as_ref().map(|tls| tls.incoming()) {
                        Some(config) => drop(handshakes.spawn(async move { (from, greet(socket, config).await) })),
                        None => serve(Connection::new(socket, Caller::ClearText)),
                    }
                }
                Err(error) => {
                    warn(format!("cannot accept a connection: {error}"));
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(finished) = handshakes.join_next() => match finished {
                Ok((_, Ok(Some(connection)))) => serve(connection),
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
        Self { socket: Box::new(socket), caller }
    }
}
