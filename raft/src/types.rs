//! The types that openraft is used with.

use std::fmt;

use bytes::Bytes;
use concord_proto::internal as pb;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};

/// A state machine's command.
#[derive(Clone, PartialEq)]
pub(crate) struct Command(pub Bytes);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// Keeps users' rows out of logs.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = Bytes, NodeId = u64, Node = ());

pub(crate) type Raft = openraft::Raft<Types, crate::machine::Adapter>;
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Members = openraft::Membership<u64, ()>;
pub(crate) type StoredMembers = StoredMembershipOf<Types>;

const NODE_BITS: u32 = 24;

/// What openraft calls a node id is a replica id here: the node, and the log index at which the
/// replica was added. So a node that leaves a group and comes back is a new member.
pub(crate) fn replica_id(node: u64, added_at: u64) -> u64 {
    added_at << NODE_BITS | node
}

/// The node that a replica is on.
pub fn node_of(replica: u64) -> u64 {
    replica & ((1 << NODE_BITS) - 1)
}

/// The log index at which a replica was added; 0 for one that the group began with.
pub fn added_at(replica: u64) -> u64 {
    replica >> NODE_BITS
}

/// The position at which a new group's state machines start, with `voters` as its nodes.
pub fn founding_position(voters: &[u64]) -> pb::Position {
    let start = Some(pb::LogId { term: 1, replica: 0, index: 10 });
    let replicas: Vec<u64> = voters.iter().map(|&node| replica_id(node, 0)).collect();
    let membership = pb::Membership { voters: vec![pb::VoterSet { replicas: replicas.clone() }], replicas };
    pb::Position { applied: start, membership_log_id: start, membership: Some(membership) }
}
