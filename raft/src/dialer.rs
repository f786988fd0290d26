//! Connections to nodes, in clear text or over TLS, and what their failures say about a call.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::gathering::Gathering;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// Together, how long a silent connection lasts. That is what ends calls to a paused or cut-off node.
pub(crate) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(4);
const STREAM_WINDOW_BYTES: u32 = 4 << 20;

/// A connection, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// Opens connections. The default one uses no TLS.
#[derive(Clone, Default)]
pub struct Dialer(Option<Arc<ArcSwap<ClientConfig>>>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The two ends' settings do not fit, so trying again cannot help.
    #[error("{0}")]
    Mismatch(String),
}

impl Dialer {
    /// Each new connection uses what `config` holds at that time.
    pub fn with_tls(config: Arc<ArcSwap<ClientConfig>>) -> Self {
        Self(Some(config))
    }

    /// A channel that connects, and reconnects, when it is used; `None` unless `address` is `HOST:PORT`.
    pub fn channel(&self, address: &str) -> Option<Channel> {
        Some(self.open(self.endpoint(address)?, address, Gathering::new))
    }

    /// The same between nodes, whose long streams have no headers to travel with. It is probed even
    /// while idle, so that no call finds it dead after a partition.
    pub(crate) fn peer_channel(&self, address: &str) -> Option<Channel> {
        Some(self.open(self.endpoint(address)?.keep_alive_while_idle(true), address, |socket| socket))
    }

    fn endpoint(&self, address: &str) -> Option<Endpoint> {
        let host = host_of(address)?;
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .ok()?
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
            .max_frame_size(1 << 20);
        if self.0.is_none() {
            return Some(endpoint);
        }
        ServerName::try_from(host).ok()?;
        // Only the origin says `https`: in a program that has tonic's own TLS, the endpoint's scheme would turn it on.
        Some(endpoint.origin(format!("https://{address}").parse().ok()?))
    }

    fn open<S: Socket + 'static>(&self, endpoint: Endpoint, address: &str, wrap: fn(Box<dyn Socket>) -> S) -> Channel {
        let (dialer, address) = (self.clone(), address.to_owned());
        let connector = tower::service_fn(move |_: Uri| {
            let (dialer, address) = (dialer.clone(), address.clone());
            async move { dialer.connect(&address).await.map(|socket| TokioIo::new(wrap(socket))) }
        });
        endpoint.connect_with_connector_lazy(connector)
    }

    pub(crate) async fn connect(&self, address: &str) -> Result<Box<dyn Socket>, DialError> {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        let uri: Uri = format!("http://{address}").parse().map_err(io::Error::other)?;
        let socket = connector.oneshot(uri).await.map_err(io::Error::other)?.into_inner();
        let Some(config) = &self.0 else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(host_of(address).unwrap_or_default().to_owned()).map_err(io::Error::other)?;
        let handshake = TlsConnector::from(config.load_full()).connect(name, socket);
        let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(io::Error::from)?;
        Ok(Box::new(stream.map_err(explain)?))
    }
}

/// The host of `HOST:PORT`, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> Option<&str> {
    let (host, port) = address.rsplit_once(':')?;
    let is_sound = !host.is_empty() && !host.contains(['/', '@', '?', '#']) && port.parse::<u16>().is_ok();
    is_sound.then(|| host.trim_matches(['[', ']']))
}

fn explain(error: io::Error) -> DialError {
    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()).cloned() else {
        return error.into();
    };
    DialError::Mismatch(match cause {
        rustls::Error::InvalidMessage(_) => {
            "the node does not use TLS; start it with --tls, or call it without a CA (--ca or CONCORD_CA)".to_owned()
        }
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the node's certificate is from another CA; use the ca.pem of that node's cluster".to_owned()
        }
        rustls::Error::InvalidCertificate(
            problem @ (CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }),
        ) => format!("{problem}; call the node by a name that was given to `concord certs --hosts`"),
        rustls::Error::InvalidCertificate(problem) => {
            format!(
                "the node's certificate is not valid ({problem}); check the clocks, or renew it with `concord certs`"
            )
        }
        other => format!("the TLS handshake failed: {other}"),
    })
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&cause| cause.source())
}

/// Whether a failed call certainly did not reach the node: there was no connection, or the
/// connection was closing and did not take it.
pub fn never_delivered(status: &Status) -> bool {
    let was_turned_away = |error: &h2::Error| {
        let unprocessed = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(unprocessed)
    };
    causes(status).any(|cause| {
        cause.is::<tonic::ConnectError>()
            || cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_canceled)
            || cause.downcast_ref::<h2::Error>().is_some_and(was_turned_away)
    })
}

/// Whether a call failed because the two ends' TLS settings do not fit.
pub fn is_tls_mismatch(status: &Status) -> bool {
    causes(status).any(|cause| matches!(cause.downcast_ref::<DialError>(), Some(DialError::Mismatch(_))))
}
