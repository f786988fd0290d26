//! The Rust API, on an embedded node with no socket and over gRPC.

mod basics;
mod changes;
mod files;
mod languages;
mod queries;
mod support;
