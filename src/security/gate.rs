//! What every request on a node's port passes first, before any of its body is read. It is then
//! given to the gRPC services or to the HTTP routes, and the latter check tokens by themselves.

use std::sync::Arc;

use concord_raft::{ROUTE_HEADER, Socket, running_host};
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

    pub fn serve(&self, caller: Caller, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
        let (behind, (mut head, body)) = (self.0.clone(), request.into_parts());
        if let Some(token) = head.headers.get_mut(AUTHORIZATION) {
            token.set_sensitive(true);
        }
        match is_grpc(&head) {
            true => Box::pin(behind.serve_grpc(caller, head, body)),
            false => Box::pin(behind.serve_web(caller, head, body)),
        }
    }

    /// No browser can open a link, as it is not HTTP.
    pub async fn serve_link(&self, caller: Caller, socket: Box<dyn Socket>) -> Result<(), Status> {
        let host = if self.0.is_node(caller) { running_host(&self.0.core.host) } else { Err(self.0.only_for_nodes()) };
        concord_raft::serve_link(socket, host).await
    }
}

/// No browser speaks HTTP/2 in clear text, so on a node without TLS no web page reaches a gRPC service.
fn is_grpc(request: &Parts) -> bool {
    request.version == Version::HTTP_2
        && request.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

impl Behind {
    async fn serve_grpc(self: Arc<Self>, caller: Caller, head: Parts, body: Body) -> Response<Body> {
        let admitted = match access_of(head.uri.path()) {
            Access::Node => self.admit_node(caller, &head),
            needs => self.admit_client(caller, &head, needs).await.map_err(Status::from),
        };
        if let Err(refusal) = admitted {
            return refusal.into_http();
        }
        let reply = self.grpc.clone().call(Request::from_parts(head, body));
        let Ok(response) = reply.await;
        response
    }

    async fn serve_web(self: Arc<Self>, caller: Caller, head: Parts, body: Body) -> Response<Body> {
        let mut admitted = self.check_connection(caller, &head);
        if self.core.tls.is_none() {
            admitted = admitted.and_then(|()| check_host(&head, &self.core.config));
        }
        let mut response = match admitted {
            Ok(()) => {
                let reply = self.web.clone().call(Request::from_parts(head, body));
                let Ok(response) = reply.await;
                response
            }
            Err(refusal) => crate::http::refuse(refusal),
        };
        // For browsers that do not say whose page is asking.
        response.headers_mut().insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
        response.map(Body::new)
    }

    fn check_connection(&self, caller: Caller, request: &Parts) -> Result<()> {
        let has_tls = self.core.tls.is_some();
        if has_tls && caller == Caller::ClearText {
            return Err(Error::unauthenticated(
                "this node uses TLS; give the cluster's ca.pem with --ca or CONCORD_CA, or use https://",
            ));
        }
        check_origin(request, has_tls)
    }

    async fn admit_client(&self, caller: Caller, request: &Parts, needs: Access) -> Result<()> {
        self.check_connection(caller, request)?;
        self.core.authorize(&request.headers, needs).await
    }

    fn admit_node(&self, caller: Caller, request: &Parts) -> Result<(), Status> {
        let is_routed = request.headers.contains_key(ROUTE_HEADER);
        let is_admitted = self.is_node(caller) && is_routed && self.check_connection(caller, request).is_ok();
        if is_admitted { Ok(()) } else { Err(self.only_for_nodes()) }
    }

    fn is_node(&self, caller: Caller) -> bool {
        self.core.tls.is_none() || caller == Caller::Node
    }

    /// It is not one of Concord's own errors, so a refused node takes this one to be out of reach.
    fn only_for_nodes(&self) -> Status {
        let how =
            if self.core.tls.is_some() { ", which are started with --tls and certificates of one CA" } else { "" };
        Status::permission_denied(format!("this service is only for the nodes of the cluster{how}"))
    }
}
