//! Every route of the API, and the RPC that it runs.

use std::sync::LazyLock;

use axum::http::Method;
use concord_proto::PUBLIC_DESCRIPTORS;
use concord_proto::v1::Mutation;
use concord_proto::v1::admin_server::Admin;
use concord_proto::v1::imports_server::Imports;
use concord_proto::v1::rows_server::Rows;
use concord_proto::v1::search_server::Search;
use concord_proto::v1::tokens_server::Tokens;
use futures::future::BoxFuture;
use prost_reflect::{DescriptorPool, MessageDescriptor, MethodDescriptor};

use super::call::Call;
use super::forms::same_letters;
use super::reply::Reply;
use super::{rows, search};
use crate::security::{Access, access_of};

pub(super) static DESCRIPTORS: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(PUBLIC_DESCRIPTORS).expect("the build made valid descriptors"));

pub(super) static MUTATION: LazyLock<MessageDescriptor> =
    LazyLock::new(|| DESCRIPTORS.get_message_by_name("concord.v1.Mutation").expect("the API has mutations"));

pub(super) static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    [row_routes(), search_routes(), schema_routes(), cluster_routes(), job_routes()].into_iter().flatten().collect()
});

type Run = fn(Call) -> BoxFuture<'static, Reply>;

pub(super) struct Route {
    pub method: Method,
    /// Each `{name}` gives the request's field of that name.
    pub path: &'static str,
    /// Unique among the routes.
    pub name: &'static str,
    pub rpc: MethodDescriptor,
    /// Such as `/concord.v1.Rows/Write`.
    pub rpc_path: String,
    /// The same as its RPC needs.
    pub access: Access,
    pub shape: Shape,
    pub run: Run,
}

/// How a route's request and reply differ from those of its RPC.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Same,
    /// The body is a row or an array of rows, and the URL may have a condition.
    TakesRows,
    /// The URL has a key, and may have a condition.
    TakesKey,
    /// The reply is the row that was found.
    GivesRow,
    /// The reply is a hit on each line.
    GivesHits,
}

impl Route {
    /// `function` is the RPC's name in Rust.
    fn new(method: Method, path: &'static str, service: &str, function: &'static str, run: Run) -> Self {
        let service = DESCRIPTORS.get_service_by_name(&format!("concord.v1.{service}")).expect("a route's service");
        let rpc = service.methods().find(|rpc| same_letters(function, rpc.name())).expect("a route's RPC");
        let rpc_path = format!("/{}/{}", service.full_name(), rpc.name());
        Self { method, path, name: function, rpc, access: access_of(&rpc_path), rpc_path, shape: Shape::Same, run }
    }

    pub fn takes_body(&self) -> bool {
        self.method == Method::POST || self.method == Method::PATCH
    }

    fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    fn shaped(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }
}

/// A route that reads its RPC's request and writes its reply by their descriptors, or one with a handler of its own.
macro_rules! route {
    ($method:ident $path:literal, $service:ident::$function:ident) => {
        route!($method $path, $service::$function, |call: Call| async move {
            let request = call.read().await?;
            let response = $service::$function(&call.service, request).await?;
            call.reply(response)
        })
    };
    ($method:ident $path:literal, $service:ident::$function:ident, $handler:expr) => {
        Route::new(Method::$method, $path, stringify!($service), stringify!($function), |call| {
            let handler = $handler;
            Box::pin(handler(call))
        })
    };
}

fn row_routes() -> Vec<Route> {
    vec![
        route!(POST "/v1/tables/{table}/rows", Rows::write, |call| rows::change(call, Mutation::put))
            .named("put_rows")
            .shaped(Shape::TakesRows),
        route!(PATCH "/v1/tables/{table}/rows", Rows::write, |call| rows::change(call, Mutation::update))
            .named("update_rows")
            .shaped(Shape::TakesRows),
        route!(GET "/v1/tables/{table}/rows", Rows::scan, rows::scan).named("scan_by_url"),
        route!(GET "/v1/tables/{table}/rows/{key}", Rows::get, rows::get).named("get_by_url").shaped(Shape::GivesRow),
        route!(DELETE "/v1/tables/{table}/rows/{key}", Rows::write, rows::delete)
            .named("delete_row")
            .shaped(Shape::TakesKey),
        route!(POST "/v1/tables/{table}/write", Rows::write, rows::write),
        route!(POST "/v1/tables/{table}/get", Rows::get, rows::get).shaped(Shape::GivesRow),
        route!(POST "/v1/tables/{table}/scan", Rows::scan, rows::scan),
        route!(POST "/v1/tables/{table}/delete", Rows::delete_where),
    ]
}

fn search_routes() -> Vec<Route> {
    vec![
        route!(POST "/v1/tables/{table}/indexes/{index}/search", Search::search, search::page),
        route!(GET "/v1/tables/{table}/indexes/{index}/search", Search::search, search::page).named("search_by_url"),
        route!(POST "/v1/tables/{table}/indexes/{index}/search/all", Search::search_all, search::all)
            .shaped(Shape::GivesHits),
        route!(GET "/v1/tables/{table}/indexes/{index}/search/all", Search::search_all, search::all)
            .named("search_all_by_url")
            .shaped(Shape::GivesHits),
        route!(POST "/v1/tables/{table}/query", Search::query, search::query),
        route!(POST "/v1/analyze", Search::analyze),
    ]
}

fn schema_routes() -> Vec<Route> {
    vec![
        route!(GET "/v1/tables", Admin::list_tables),
        route!(POST "/v1/tables", Admin::create_table),
        route!(GET "/v1/tables/{table}", Admin::get_table),
        route!(PATCH "/v1/tables/{table}", Admin::alter_table),
        route!(DELETE "/v1/tables/{table}", Admin::drop_table),
        route!(POST "/v1/tables/{table}/flush", Admin::flush),
        route!(POST "/v1/tables/{table}/compact", Admin::compact),
        route!(POST "/v1/tables/{table}/indexes", Admin::create_index),
        route!(GET "/v1/tables/{table}/indexes/{index}", Admin::get_index),
        route!(PATCH "/v1/tables/{table}/indexes/{index}", Admin::alter_index),
        route!(DELETE "/v1/tables/{table}/indexes/{index}", Admin::drop_index),
        route!(POST "/v1/tables/{table}/indexes/{index}/rebuild", Admin::rebuild_index),
    ]
}

fn cluster_routes() -> Vec<Route> {
    vec![
        route!(GET "/v1/cluster", Admin::get_cluster_status),
        route!(PATCH "/v1/cluster", Admin::configure_cluster),
        route!(POST "/v1/cluster/init", Admin::init_cluster),
        route!(POST "/v1/cluster/upgrade", Admin::upgrade_cluster),
        route!(POST "/v1/cluster/verify", Admin::verify_cluster),
        route!(DELETE "/v1/nodes/{node}", Admin::remove_node),
        route!(POST "/v1/tables/{table}/split", Admin::split_shard),
        route!(POST "/v1/tables/{table}/prepare-load", Admin::prepare_load),
        route!(POST "/v1/shards/merge", Admin::merge_shards),
        route!(POST "/v1/shards/{shard}/move", Admin::move_shard),
        route!(POST "/v1/shards/{shard}/leader", Admin::transfer_leader),
        route!(GET "/v1/tokens", Tokens::list_tokens),
        route!(POST "/v1/tokens", Tokens::create_token),
        route!(DELETE "/v1/tokens/{name}", Tokens::revoke_token),
    ]
}

fn job_routes() -> Vec<Route> {
    vec![
        route!(GET "/v1/imports", Imports::list_imports),
        route!(POST "/v1/imports", Imports::start_import),
        route!(GET "/v1/imports/{job_id}", Imports::get_import),
        route!(POST "/v1/imports/{job_id}/cancel", Imports::cancel_import),
    ]
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// They move files in pieces, which only a program does.
    const GRPC_ONLY: [&str; 2] = ["concord.v1.Imports.StageFile", "concord.v1.Backups."];

    #[test]
    fn every_public_rpc_has_a_route_or_is_for_grpc_only() {
        for service in DESCRIPTORS.services() {
            for rpc in service.methods() {
                let is_listed = GRPC_ONLY.iter().any(|name| rpc.full_name().starts_with(name));
                assert_ne!(ROUTES.iter().any(|route| route.rpc == rpc), is_listed, "{}", rpc.full_name());
            }
        }
    }

    #[test]
    fn routes_have_names_of_their_own_and_are_in_the_manual() {
        assert_eq!(ROUTES.iter().map(|route| route.name).collect::<HashSet<_>>().len(), ROUTES.len());
        let page = include_str!("../../docs/http.md");
        for route in ROUTES.iter() {
            let path = route.path.replace("/v1/tables/{table}", "…");
            let parts = [format!("`{}", route.method), format!(" {path}`"), format!("`{}`", route.rpc.name())];
            let is_shown = page.lines().any(|line| parts.iter().all(|part| line.contains(part)));
            assert!(is_shown, "{} {path}", route.method);
        }
    }

    #[test]
    fn no_public_message_has_a_map() {
        assert!(DESCRIPTORS.all_messages().all(|message| !message.is_map_entry()));
    }
}
