//! Concord: a Raft-replicated, range-sharded full-text search store.
//!
//! A [`Client`] talks to a cluster over gRPC. A [`Node`] is a member of one inside your own
//! program, and offers the same calls without a socket:
//!
//! ```
//! use concord::api::{ColumnType, CreateTableRequest, IndexSpec, Row, SearchRequest};
//! use concord::{Node, NodeConfig};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), concord::Error> {
//! # let temporary = tempfile::tempdir().unwrap();
//! # let folder = temporary.path();
//! let node = Node::start(NodeConfig::new(folder)).await?;
//! if !node.is_member() {
//!     node.init_cluster().await?;
//!     let table = CreateTableRequest::new("notes").key("id", ColumnType::Int).column("body", ColumnType::Text);
//!     node.create_table(table).await?;
//!     node.create_index(IndexSpec::new("notes", "words", &["body"])).await?;
//! }
//! node.put("notes", Row::new().with("id", 7).with("body", "a copper kettle")).await?;
//!
//! let found = node.search(SearchRequest::new("notes", "words", "Kettle")).await?;
//! assert_eq!(found.hits[0].key, Some(7.into()));
//! node.shut_down().await
//! # }
//! ```
//!
//! [`Client::rows`] reads and writes serde structs in place of [`api::Row`]s. The crate installs no
//! global state, and a node's background work stays on the Tokio runtime that started it.

#![warn(missing_docs)]

mod analysis;
mod background;
pub mod backup;
mod catalog;
mod client;
mod console;
mod deadline;
mod error;
mod export;
mod http;
pub mod import;
mod load;
mod member;
mod metrics;
mod node;
mod placement;
mod replica;
mod s3;
mod security;
mod service;

/// Requests and replies. They are the messages of the gRPC API.
pub use concord_proto::v1 as api;

pub use analysis::analyze;
pub use client::Client;
pub use client::ClientOptions;
pub use client::typed::{Found, FoundRow, Rows, Scanned};
// For the command line, which reads and prints keys.
#[doc(hidden)]
pub use concord_codec::Table;
/// Rows and keys as JSON.
pub use concord_codec::json;
pub use concord_shard::Settings as StorageSettings;
pub use error::{Error, ErrorKind, Result};
pub use load::{Format, LoadError, LoadProgress, NewTable, ReadOptions, Source};
// For the command line.
#[doc(hidden)]
pub use node::recovery;
pub use node::{Node, NodeConfig};
pub use security::{CertificateOptions, IssuedCertificates, issue_certificates};
