//! The public API as HTTP and JSON. One table, in `routes`, drives the router, the check of roles and the OpenAPI
//! document. A route turns its request into the message of an RPC, and calls the very method that gRPC calls.

mod call;
mod fields;
mod forms;
mod openapi;
mod reply;
mod routes;
mod rows;
mod schemas;
mod search;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{MethodFilter, any, get, on};
use serde_json::json;

use self::reply::{Failure, Reply};
use self::routes::ROUTES;
use crate::security::Access;
use crate::service::Service;
use crate::{Error, ErrorKind};

/// It has no fallback of its own, so that it can be merged with the console's routes.
pub(crate) fn router(service: Service) -> Router {
    let mut router = Router::<Service>::new();
    for route in ROUTES.iter() {
        let method = MethodFilter::try_from(route.method.clone()).expect("routes have standard methods");
        let answer = move |State(service): State<Service>, request: Request| call::answer(service, route, request);
        router = router.route(route.path, on(method, answer));
    }
    router
        .route("/openapi.json", get(document))
        .route("/metrics", get(metrics))
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .method_not_allowed_fallback(wrong_method)
        .route("/v1/{*rest}", any(no_route))
        .route_layer(map_response(with_common_headers))
        .with_state(service)
}

/// An error as the routes send it, for a request that reaches none of them.
pub(crate) fn refuse(error: Error) -> Response {
    axum::response::IntoResponse::into_response(Failure::from(error))
}

async fn document(State(service): State<Service>, headers: HeaderMap) -> Reply {
    service.0.authorize(&headers, Access::Read).await?;
    reply::json(&*openapi::DOCUMENT)
}

async fn metrics(State(service): State<Service>, headers: HeaderMap) -> Reply {
    service.0.authorize(&headers, Access::Read).await?;
    let text = tokio::task::spawn_blocking(move || service.0.render_metrics()).await.map_err(Error::from)?;
    Ok(reply::typed(crate::metrics::CONTENT_TYPE, text))
}

async fn alive() -> Reply {
    reply::json(&json!({ "ok": true }))
}

async fn ready(State(service): State<Service>) -> Reply {
    let unready = |error: Error| Failure::from(error).with_status(StatusCode::SERVICE_UNAVAILABLE);
    service.0.ready().await.map_err(unready)?;
    alive().await
}

async fn wrong_method(method: Method) -> Failure {
    Failure::invalid(format!("this path does not take {method}; the `allow` header lists what it takes"))
        .with_status(StatusCode::METHOD_NOT_ALLOWED)
}

async fn no_route() -> Failure {
    Error::new(ErrorKind::NotFound, "no route has this path; /openapi.json lists them").into()
}

async fn with_common_headers(mut response: Response) -> Response {
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
