//! The Rust API, on an embedded node with no socket and over gRPC.

mod basics;
mod changes;
mod files;
mod import;
mod import_cli;
mod import_jobs;
mod import_samples;
mod import_support;
mod languages;
mod queries;
mod support;
