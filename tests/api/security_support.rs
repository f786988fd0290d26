//! A node with TLS, and bare HTTP and gRPC requests that may have any header and certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use concord::{CertificateOptions, Client, ClientOptions, Node, NodeConfig, issue_certificates};
use concord_chaos::WAIT_MAX;
use concord_proto::internal::{LinkGreeting, Replies};
use concord_raft::Dialer;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::Status;
use tonic::transport::Channel;
use tower::ServiceExt;

use crate::support::founded;

pub const HOST: &str = "127.0.0.1";

pub type Headers<'h> = &'h [(&'h str, &'h str)];

/// Issues a certificate for `HOST`, and returns that node's folder.
pub fn issue(folder: &Path) -> PathBuf {
    issue_certificates(folder, &[HOST], CertificateOptions::default()).unwrap().nodes.remove(0)
}

pub struct Secure {
    pub node: Node,
    pub certs: PathBuf,
    pub folder: TempDir,
}

impl Secure {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let certs = folder.path().join("certs");
        let config = NodeConfig::new(folder.path().join("data")).listen("127.0.0.1:0").tls(issue(&certs));
        Self { node: founded(config).await, certs, folder }
    }

    pub fn root_token(&self) -> String {
        std::fs::read_to_string(self.certs.join("root.token")).unwrap().trim().to_owned()
    }

    pub fn client(&self, token: &str) -> Client {
        let options = ClientOptions::default().ca(self.certs.join("ca.pem")).token(token);
        Client::connect_with(self.node.address(), options).unwrap()
    }

    /// Trusts the node, and shows the certificate in `identity`, if that is given.
    fn settings(&self, identity: Option<&Path>, protocol: &str) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.certs.join("ca.pem")).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let mut config = match identity {
            Some(folder) => {
                let chain = vec![CertificateDer::from_pem_file(folder.join("node.pem")).unwrap()];
                let key = PrivateKeyDer::from_pem_file(folder.join("node.key")).unwrap();
                builder.with_client_auth_cert(chain, key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.as_bytes().to_vec()];
        Arc::new(config)
    }

    pub fn channel(&self, identity: Option<&Path>) -> Channel {
        Dialer::with_tls(Arc::new(ArcSwap::new(self.settings(identity, "h2")))).channel(self.node.address()).unwrap()
    }

    pub async fn connect(&self) -> TlsStream<TcpStream> {
        self.connect_as(None).await
    }

    pub async fn connect_as(&self, identity: Option<&Path>) -> TlsStream<TcpStream> {
        let socket = TcpStream::connect(self.node.address()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let connector = TlsConnector::from(self.settings(identity, "http/1.1"));
        connector.connect(ServerName::try_from(HOST).unwrap(), socket).await.unwrap()
    }

    pub async fn https(&self, line: &str, headers: Headers<'_>) -> Reply {
        exchange(self.connect().await, self.node.address(), line, headers).await
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

/// One request in clear text to a node of the test. `host` is only what the header says.
pub async fn plain_http(node: &Node, host: &str, line: &str, headers: Headers<'_>) -> Reply {
    exchange(TcpStream::connect(node.address()).await.unwrap(), host, line, headers).await
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    host: &str,
    line: &str,
    headers: Headers<'_>,
) -> Reply {
    let mut request = format!("{line} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n");
    request.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    stream.write_all(format!("{request}\r\n").as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut reply = Vec::new();
    drop(tokio::time::timeout(WAIT_MAX, stream.read_to_end(&mut reply)).await.unwrap());
    let reply = String::from_utf8(reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.to_owned() }
}

/// Calls an RPC with no message, so that one that is let in does nothing. `None` if the connection fails.
pub async fn grpc(channel: &Channel, path: &str, headers: Headers<'_>) -> Option<Status> {
    let mut request = http::Request::post(path).header("content-type", "application/grpc").header("te", "trailers");
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let reply = channel.clone().oneshot(request.body(tonic::body::Body::empty()).unwrap());
    let reply = tokio::time::timeout(WAIT_MAX, reply).await.unwrap().ok()?;
    Some(Status::from_header_map(reply.headers()).unwrap_or_else(|| Status::ok("")))
}

/// Opens a link as another node does, and returns the answer. `None` if the connection ends first.
pub async fn greet(mut stream: impl AsyncRead + AsyncWrite + Unpin, route: &str) -> Option<Replies> {
    let greeting = LinkGreeting { route: route.to_owned() }.encode_to_vec();
    stream.write_all(&[&(greeting.len() as u32).to_be_bytes()[..], &greeting].concat()).await.ok()?;
    stream.flush().await.ok()?;
    let mut answer = vec![0; tokio::time::timeout(WAIT_MAX, stream.read_u32()).await.unwrap().ok()? as usize];
    stream.read_exact(&mut answer).await.unwrap();
    Some(Replies::decode(&answer[..]).unwrap())
}
