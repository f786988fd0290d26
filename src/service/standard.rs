//! gRPC's own services: health, and reflection of the public API.

use std::sync::Arc;
use std::time::Duration;

use concord_proto::PUBLIC_DESCRIPTORS;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost_reflect::DescriptorPool;
use tokio::sync::Semaphore;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::server::Builder;

use crate::node::Core;
use crate::{Error, Result};

/// How often a watch looks for a change.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Anyone may watch, so their number is bounded.
const WATCHES_MAX: usize = 1024;
/// The most bytes in a request, which holds no more than a name.
const REQUEST_BYTES_MAX: usize = 4 << 10;

pub(super) fn add_health_and_reflection(routes: Routes, core: &Arc<Core>) -> Result<Routes> {
    let public = DescriptorPool::decode(PUBLIC_DESCRIPTORS).map_err(Error::internal)?;
    let health =
        HealthServer::new(Readiness { core: core.clone(), public, watches: Arc::new(Semaphore::new(WATCHES_MAX)) });
    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(PUBLIC_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(routes
        .add_service(health.max_decoding_message_size(REQUEST_BYTES_MAX))
        .add_service(reflection().build_v1().map_err(Error::internal)?)
        .add_service(reflection().build_v1alpha().map_err(Error::internal)?))
}

/// The node as a whole, which has the empty name, and each public service are serving while the node is ready.
#[derive(Clone)]
struct Readiness {
    core: Arc<Core>,
    public: DescriptorPool,
    watches: Arc<Semaphore>,
}

impl Readiness {
    async fn status(&self, service: &str) -> ServingStatus {
        if !service.is_empty() && self.public.get_service_by_name(service).is_none() {
            ServingStatus::ServiceUnknown
        } else if self.core.ready().await.is_ok() {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        }
    }
}

#[tonic::async_trait]
impl Health for Readiness {
    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.into_inner().service).await {
            ServingStatus::ServiceUnknown => Err(Status::not_found("no public service has this name")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let too_many = |_| Status::resource_exhausted(format!("{WATCHES_MAX} watches are open; use Check"));
        let place = self.watches.clone().try_acquire_owned().map_err(too_many)?;
        let start = (self.clone(), request.into_inner().service, None::<ServingStatus>, place);
        let changes = stream::unfold(start, |(readiness, service, last, place)| async move {
            loop {
                let status = readiness.status(&service).await;
                if Some(status) != last {
                    let response = HealthCheckResponse { status: status.into() };
                    return Some((Ok::<_, Status>(response), (readiness, service, Some(status), place)));
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
        // An open watch must not hold up the node's end.
        Ok(Response::new(changes.take_until(self.core.lifetime.stopping()).boxed()))
    }
}
