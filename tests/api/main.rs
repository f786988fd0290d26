//! The Rust API, on an embedded node with no socket and over gRPC.

mod backups;
mod basics;
mod changes;
mod files;
mod http_errors;
mod http_routes;
mod http_support;
mod import;
mod import_cli;
mod import_jobs;
mod import_samples;
mod import_support;
mod languages;
mod memory;
mod metrics;
mod queries;
mod roles;
mod security;
mod security_support;
mod support;
mod typed;
