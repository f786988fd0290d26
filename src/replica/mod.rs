//! Looking after this node's shard replicas: driving them from Raft, keeping their files, and, as
//! a leader, indexing, splitting and merging.

mod backup;
mod cleanup;
mod ingest;
mod leases;
mod machine;
mod publish;
mod repair;
mod reshape;
mod restore;
mod transfers;
mod upkeep;

pub(crate) use self::leases::{Leases, lease_is_lost};
pub(crate) use self::machine::Machines;
pub(crate) use self::transfers::Transfers;
pub(crate) use self::upkeep::Upkeep;
