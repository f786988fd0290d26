//! The OpenAPI 3.1 document, made from the table of routes.

use std::sync::LazyLock;

use prost_reflect::FieldDescriptor;
use serde_json::{Value as Json, json};

use super::forms::Form;
use super::reply::{JSON, JSON_LINES};
use super::routes::{DESCRIPTORS, MUTATION, ROUTES, Route, Shape};
use super::rows::CONDITIONS;
use super::schemas::{Schemas, array, described, object, reference};
use crate::security::Access;

pub(super) static DOCUMENT: LazyLock<Json> = LazyLock::new(document);

/// The routes that run no RPC: the path, what it gives, its type, and whether it needs a token.
const OTHERS: [(&str, &str, &str, bool); 4] = [
    ("/healthz", "The process answers.", JSON, false),
    ("/readyz", "The node is ready for requests.", JSON, false),
    ("/metrics", "The node's metrics, for Prometheus.", crate::metrics::CONTENT_TYPE, true),
    ("/openapi.json", "This document.", JSON, true),
];

fn document() -> Json {
    let (mut schemas, mut paths) = (Schemas::default(), json!({}));
    for route in ROUTES.iter() {
        paths[route.path][route.method.as_str().to_ascii_lowercase()] = operation(route, &mut schemas);
    }
    for (path, description, content_type, needs_token) in OTHERS {
        let success = json!({ "description": description, "content": { content_type: {} } });
        let security = if needs_token { json!([{ "token": ["read"] }]) } else { json!([]) };
        paths[path]["get"] = json!({ "summary": description, "security": security, "responses": responses(success) });
    }
    let error = object(json!({ "kind": { "type": "string" }, "message": { "type": "string" } }));
    schemas.0.insert("Error".to_owned(), object(json!({ "error": error })));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Concord",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Requests take an enum by either of its names, and replies give the one in capitals.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas.0,
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer", "description": "Only a node with TLS asks for one." },
            },
        },
    })
}

fn responses(success: Json) -> Json {
    let description = "An error. Only after status 504 may anything have changed.";
    json!({ "200": success, "default": { "description": description, "content": content(JSON, reference("Error")) } })
}

fn content(content_type: &str, schema: Json) -> Json {
    json!({ content_type: { "schema": schema } })
}

fn operation(route: &Route, schemas: &mut Schemas) -> Json {
    let role = match route.access {
        Access::Read => "read",
        Access::Write => "write",
        _ => "admin",
    };
    let (content_type, reply) = match route.shape {
        Shape::GivesRow => (JSON, named(schemas, "StoredRow")),
        Shape::GivesHits => (JSON_LINES, named(schemas, "Hit")),
        _ => (JSON, schemas.message(&route.rpc.output())),
    };
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.name.replace('_', " "),
        "tags": [route.rpc.parent_service().name()],
        "x-rpc": route.rpc_path,
        "security": [{ "token": [role] }],
        "parameters": parameters(route, schemas),
        "responses": responses(json!({ "description": "Success.", "content": content(content_type, reply) })),
    });
    if let Some(body) = body(route, schemas) {
        operation["requestBody"] = json!({ "content": content(JSON, body) });
    }
    described(operation, &route.rpc.parent_file(), route.rpc.path())
}

fn named(schemas: &mut Schemas, name: &str) -> Json {
    let message = DESCRIPTORS.get_message_by_name(&format!("concord.v1.{name}"));
    message.map_or_else(|| reference(name), |message| schemas.message(&message))
}

fn names_in_path(route: &Route) -> impl Iterator<Item = &'static str> {
    route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
}

/// The request's fields that the path does not give.
fn other_fields(route: &Route) -> Vec<FieldDescriptor> {
    let input = route.rpc.input();
    input.fields().filter(|field| names_in_path(route).all(|name| name != field.name())).collect()
}

fn body(route: &Route, schemas: &mut Schemas) -> Option<Json> {
    if route.shape == Shape::TakesRows {
        let row = named(schemas, "Row");
        return Some(json!({ "anyOf": [row, array(row.clone())] }));
    }
    let fields = other_fields(route);
    (route.takes_body() && !fields.is_empty()).then(|| schemas.members(fields.into_iter()))
}

fn parameters(route: &Route, schemas: &mut Schemas) -> Vec<Json> {
    let mut parameters = Vec::new();
    for name in names_in_path(route) {
        let field = route.rpc.input().get_field_by_name(name);
        let schema = field.and_then(|field| in_url(&field, schemas)).unwrap_or_else(|| json!({ "type": "string" }));
        parameters.push(json!({ "name": name, "in": "path", "required": true, "schema": schema }));
    }
    let fields: Vec<FieldDescriptor> = match route.shape {
        Shape::TakesRows | Shape::TakesKey => {
            CONDITIONS.iter().filter_map(|name| MUTATION.get_field_by_name(name)).collect()
        }
        _ if route.takes_body() => Vec::new(),
        _ => other_fields(route),
    };
    for field in fields {
        let Some(schema) = in_url(&field, schemas) else { continue };
        let name = if field.name() == "text" { "q" } else { field.name() };
        let parameter = json!({ "name": name, "in": "query", "schema": schema });
        parameters.push(described(parameter, &field.parent_file(), field.path()));
    }
    let seconds = json!({ "type": "number", "exclusiveMinimum": 0 });
    parameters.push(json!({ "name": "timeout", "in": "query", "description": "In seconds.", "schema": seconds }));
    parameters
}

/// A field's schema as a parameter, unless only a body can give it.
fn in_url(field: &FieldDescriptor, schemas: &mut Schemas) -> Option<Json> {
    let one = match Form::of_field(field) {
        None => return Some(schemas.field(field)),
        Some(Form::Object | Form::Row | Form::Value) => return None,
        Some(Form::Flag) => json!({ "type": "boolean" }),
        Some(Form::Key) => json!({ "type": "string" }),
        Some(Form::Columns) => json!({ "type": "string", "examples": ["tenant=acme"] }),
        Some(Form::Short(_, example)) => json!({ "type": "string", "examples": [example] }),
    };
    Some(if field.is_list() { array(one) } else { one })
}
