//! Many openraft groups on one node. This crate knows nothing of rows or text: commands and their
//! outcomes are bytes, and a [`StateMachine`] gives them meaning.
//!
//! A [`Host`] owns what the groups share: one log database with one sync thread, and connections
//! to the other nodes. A group starts from a [`founding_position`], above index 0, so a new member
//! can get its state only by a snapshot.

mod barrier;
mod dialer;
mod gathering;
mod group;
mod host;
mod link;
mod log;
mod machine;
mod network;
mod offline;
mod peers;
mod purge;
mod service;
mod snapshot;
mod stats;
mod types;
mod wire;

pub use barrier::BarrierError;
pub use dialer::{Dialer, Socket, host_of, is_tls_mismatch, never_delivered};
pub use group::{Group, Member, Membership, MembershipChange, ProposeError};
pub use host::{Host, HostSettings, Machines, PayloadFetch};
pub use link::{is_link, serve_link};
pub use machine::{SnapshotSink, SnapshotSource, StateMachine};
pub use offline::StoredLogs;
pub use peers::{Lane, Outgoing, PeerChannel, Peers, ROUTE_HEADER, Route};
pub use service::{RaftService, running_host};
pub use stats::HostStats;
pub use types::{added_at, founding_position, node_of};
