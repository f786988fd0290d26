//! What every request on a node's port passes first, before any of its body is read. It is then
//! given to the gRPC services or to the HTTP routes, and the latter check tokens by themselves.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use concord_raft::ROUTE_HEADER;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Request, Response, Version};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::Service;

use super::listener::Caller;
use super::origin::{check_host, check_origin};
use super::{Access, access_of};
use crate::node::Core;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Gate(Arc<Behind>);

struct Behind {
    core: Arc<Core>,
    grpc: Routes,
    web: axum::Router,
}

impl Gate {
    pub fn new(core: Arc<Core>, grpc: Routes, web: axum::Router) -> Self {
        Self(Arc::new(Behind { core, grpc: grpc.prepare(), web: web.with_state(()) }))
    }
}

impl Service<Request<Body>> for Gate {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    /// Both routers are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (behind, (mut head, body)) = (self.0.clone(), request.into_parts());
        if let Some(token) = head.headers.get_mut(AUTHORIZATION) {
            token.set_sensitive(true);
        }
        if is_grpc(&head) { Box::pin(behind.serve_grpc(head, body)) } else { Box::pin(behind.serve_web(head, body)) }
    }
}

/// No browser speaks HTTP/2 in clear text, so on a node without TLS no web page reaches a gRPC service.
fn is_grpc(request: &Parts) -> bool {
    request.version == Version::HTTP_2
        && request.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

fn caller_of(request: &Parts) -> Caller {
    request.extensions.get::<Caller>().copied().unwrap_or(Caller::ClearText)
}

impl Behind {
    async fn serve_grpc(self: Arc<Self>, head: Parts, body: Body) -> Result<Response<Body>, Infallible> {
        let admitted = match access_of(head.uri.path()) {
            Access::Node => self.admit_node(&head),
            needs => self.admit_client(&head, needs).await.map_err(Status::from),
        };
        if let Err(refusal) = admitted {
            return Ok(refusal.into_http());
        }
        let reply = self.grpc.clone().call(Request::from_parts(head, body));
        reply.await
    }

    async fn serve_web(self: Arc<Self>, head: Parts, body: Body) -> Result<Response<Body>, Infallible> {
        let mut admitted = self.check_connection(&head);
        if self.core.tls.is_none() {
            admitted = admitted.and_then(|()| check_host(&head, &self.core.config));
        }
        let mut response = match admitted {
            Ok(()) => {
                let reply = self.web.clone().call(Request::from_parts(head, body));
                reply.await?
            }
            Err(refusal) => crate::http::refuse(refusal),
        };
        // For browsers that do not say whose page is asking.
        response.headers_mut().insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
        Ok(response.map(Body::new))
    }

    fn check_connection(&self, request: &Parts) -> Result<()> {
        let has_tls = self.core.tls.is_some();
        if has_tls && caller_of(request) == Caller::ClearText {
            return Err(Error::unauthenticated(
                "this node uses TLS; give the cluster's ca.pem with --ca or CONCORD_CA, or use https://",
            ));
        }
        check_origin(request, has_tls)
    }

    async fn admit_client(&self, request: &Parts, needs: Access) -> Result<()> {
        self.check_connection(request)?;
        self.core.authorize(&request.headers, needs).await
    }

    /// The status is not one of Concord's own errors, so a refused node takes this one to be out of reach.
    fn admit_node(&self, request: &Parts) -> Result<(), Status> {
        let is_node = self.core.tls.is_none() || caller_of(request) == Caller::Node;
        if is_node && request.headers.contains_key(ROUTE_HEADER) && self.check_connection(request).is_ok() {
            return Ok(());
        }
        let how =
            if self.core.tls.is_some() { ", which are started with --tls and certificates of one CA" } else { "" };
        Err(Status::permission_denied(format!("this service is only for the nodes of the cluster{how}")))
    }
}
