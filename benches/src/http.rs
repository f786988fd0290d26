//! An HTTP/1.1 client on the same library and thread as the gRPC ones.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

type Connection = SendRequest<Full<Bytes>>;

/// Calls one server, over connections that are kept open.
pub struct Http {
    address: String,
    idle: RefCell<Vec<Connection>>,
}

impl Http {
    pub fn new(address: &str) -> Self {
        Self { address: address.to_owned(), idle: RefCell::default() }
    }

    async fn connection(&self) -> Result<Connection> {
        let idle = std::iter::from_fn(|| self.idle.borrow_mut().pop()).find(|connection| !connection.is_closed());
        if let Some(connection) = idle {
            return Ok(connection);
        }
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let (connection, driver) = handshake::<_, Full<Bytes>>(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// Sends JSON, and returns the reply's body unparsed.
    pub async fn send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Result<String> {
        let request = Request::builder().method(method).uri(format!("/{path}")).header("host", &self.address);
        let request = request.header("content-type", "application/json").body(Full::<Bytes>::new(body.into()))?;
        let mut connection = self.connection().await?;
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let text = String::from_utf8(Vec::from(body.collect().await?.to_bytes()))?;
        self.idle.borrow_mut().push(connection);
        ensure!(head.status.is_success(), "{method} /{path} was refused: {text:.500}");
        Ok(text)
    }
}
