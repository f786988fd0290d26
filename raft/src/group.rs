//! This node's replica of one group: proposing to it, and reading and changing its membership.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use concord_proto::internal::ReplicaStatus;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, Fatal, RaftError};
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{ChangeMembers, Instant, Precondition, RaftMetrics};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::barrier::Rounds;
use crate::network::Network;
use crate::node_of;
use crate::purge::Unwanted;
use crate::types::{Command, LogId, Raft, Types, replica_id};

/// A member that has not answered its leader for this long counts as down.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(2);
/// A member counts as caught up within this many entries of the commit index.
const LAG_ENTRIES_MAX: u64 = 64;

/// Why a proposal has no outcome.
#[derive(Debug, thiserror::Error)]
pub enum ProposeError {
    /// Nothing was proposed. `leader` is the node to try instead, if one is known.
    #[error("this node does not lead the group")]
    NotLeader { leader: Option<u64> },
    /// The replica stopped before it applied the entry, which other replicas may yet do.
    #[error("the replica has stopped")]
    Stopped,
    /// It may yet take effect, or may have.
    #[error("{0}")]
    Unknown(String),
}

impl From<RaftError<Types, ClientWriteError<Types>>> for ProposeError {
    fn from(error: RaftError<Types, ClientWriteError<Types>>) -> Self {
        match error {
            RaftError::APIError(ClientWriteError::ForwardToLeader(forward)) => {
                Self::NotLeader { leader: forward.leader_id.map(node_of) }
            }
            RaftError::APIError(ClientWriteError::LogEntryDiscarded(_)) => {
                Self::Unknown("the leader changed".to_owned())
            }
            RaftError::Fatal(Fatal::Stopped) => Self::Stopped,
            other => Self::Unknown(other.to_string()),
        }
    }
}

/// One replica, as the leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub replica: u64,
    pub node: u64,
    pub voter: bool,
    /// It has answered lately.
    pub up: bool,
    pub caught_up: bool,
}

/// A group's committed membership, as its leader sees it.
#[derive(Clone, Debug)]
pub struct Membership {
    pub members: Vec<Member>,
    /// A change of voters was left half done.
    pub joint: bool,
    log_id: Option<LogId>,
}

impl Membership {
    /// The log index that this membership dates from.
    pub fn index(&self) -> u64 {
        self.log_id.map_or(0, |id| id.index)
    }

    /// Ascending.
    pub fn voter_nodes(&self) -> Vec<u64> {
        nodes_of(&self.members, true)
    }
}

/// One step from a membership to the next. The ids are nodes'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MembershipChange {
    AddLearner(u64),
    Promote(u64),
    /// From voter to learner.
    Demote(u64),
    Remove(u64),
    FinishJoint,
}

/// A running replica.
pub struct Group {
    pub(crate) replica: u64,
    pub(crate) raft: Raft,
    pub(crate) metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    pub(crate) network: Network,
    pub(crate) applied: watch::Receiver<u64>,
    pub(crate) rounds: Rounds,
    pub(crate) removed: CancellationToken,
    pub(crate) unwanted: parking_lot::Mutex<Unwanted>,
    /// The node that last said that it is handing over, and when.
    pub(crate) handing_over: parking_lot::Mutex<Option<(u64, std::time::Instant)>>,
}

impl Group {
    pub fn id(&self) -> u64 {
        self.network.group
    }

    /// The id of this node's replica.
    pub fn replica(&self) -> u64 {
        self.replica
    }

    /// Returns the command's outcome, once a majority has synced it and this replica has applied it.
    pub async fn propose(&self, command: Bytes) -> Result<Bytes, ProposeError> {
        Ok(self.raft.client_write(Command(command)).await?.data)
    }

    /// The node that this replica last knew as the leader.
    pub fn leader(&self) -> Option<u64> {
        self.metrics.borrow_watched().current_leader.map(node_of)
    }

    /// The term, if this replica leads and has applied all that earlier leaders committed.
    pub fn leading_term(&self) -> Option<u64> {
        let metrics = self.metrics.borrow_watched();
        let settled = metrics.last_applied.is_some_and(|applied| applied.leader_id == metrics.vote.leader_id);
        (metrics.state.is_leader() && settled).then_some(metrics.current_term)
    }

    /// Changes whenever this replica has applied more.
    pub fn watch_applied(&self) -> watch::Receiver<u64> {
        self.applied.clone()
    }

    /// Completes when this replica learns of a leader other than `node`.
    pub async fn leader_replaced(&self, node: u64) {
        let mut votes = self.raft.watch_vote_progress();
        let replaced =
            votes.wait_until(|vote| vote.is_some_and(|vote| vote.committed && node_of(vote.leader_id.node_id) != node));
        if replaced.await.is_err() {
            std::future::pending().await
        }
    }

    pub fn status(&self) -> ReplicaStatus {
        let answered = |members: &[Member]| {
            let voters = || members.iter().filter(|member| member.voter);
            2 * voters().filter(|member| member.up).count() > voters().count()
        };
        let leading = self.leading_term().is_some();
        let metrics = self.metrics.borrow_watched();
        let members = self.members(&metrics);
        ReplicaStatus {
            group: self.id(),
            leading: leading && answered(&members),
            term: metrics.current_term,
            voters: nodes_of(&members, true),
            learners: nodes_of(&members, false),
            stable: is_committed(&metrics) && metrics.membership_config.get_joint_config().len() == 1,
            applied_index: metrics.last_applied.map_or(0, |id| id.index),
            purged_index: metrics.purged.map_or(0, |id| id.index),
            ..ReplicaStatus::default()
        }
    }

    /// `None` unless this replica leads, and no change of membership is on its way.
    pub fn membership(&self) -> Option<Membership> {
        self.leading_term()?;
        let metrics = self.metrics.borrow_watched();
        let (config, members) = (&metrics.membership_config, self.members(&metrics));
        is_committed(&metrics).then(|| Membership {
            members,
            joint: config.get_joint_config().len() > 1,
            log_id: *config.log_id(),
        })
    }

    fn members(&self, metrics: &RaftMetrics<Types>) -> Vec<Member> {
        let committed = metrics.local_committed.map_or(0, |id| id.index);
        let member = |(&replica, ()): (&u64, &())| {
            let is_self = replica == self.replica;
            let caught_up = matched(metrics, replica).is_some_and(|matched| matched + LAG_ENTRIES_MAX >= committed);
            let voter = metrics.membership_config.voter_ids().any(|voter| voter == replica);
            Member {
                replica,
                node: node_of(replica),
                voter,
                up: is_self || has_answered(metrics, replica),
                caught_up: is_self || caught_up,
            }
        };
        metrics.membership_config.nodes().map(member).collect()
    }

    /// Starts an election now, and not after a timeout.
    pub async fn campaign(&self) {
        if self.may_campaign() {
            drop(self.raft.trigger().elect(false).await);
        }
    }

    pub(crate) fn may_campaign(&self) -> bool {
        self.raft.runtime_config().is_elect_enabled()
    }

    /// The voters besides this replica. Only a leader knows whether they are up and caught up.
    pub fn other_voters(&self) -> Vec<Member> {
        let mut members = self.members(&self.metrics.borrow_watched());
        members.retain(|member| member.voter && member.replica != self.replica);
        members
    }

    /// Whether `node` has just given up its leadership by choice, and so is likely to be alive.
    pub fn was_handed_over_by(&self, node: u64) -> bool {
        self.handing_over.lock().is_some_and(|(from, at)| from == node && at.elapsed() < SILENCE_MAX)
    }

    /// Asks the voter on `node` to take over as leader.
    pub async fn hand_over(&self, node: u64) {
        if let Some(voter) = self.raft.voter_ids().find(|&voter| node_of(voter) == node) {
            drop(self.raft.trigger().transfer_leader(voter).await);
        }
    }

    /// Takes one step, unless the membership is no longer `from`.
    pub async fn change_membership(&self, from: &Membership, change: MembershipChange) -> Result<(), ProposeError> {
        let (config, next_index) = {
            let metrics = self.metrics.borrow_watched();
            (metrics.membership_config.clone(), metrics.last_log_index.map_or(0, |index| index + 1))
        };
        let on = |node: u64| -> BTreeSet<u64> {
            config.nodes().map(|(&id, ())| id).filter(|&id| node_of(id) == node).collect()
        };
        let keep_as_learner = matches!(change, MembershipChange::Demote(_));
        let change = match change {
            MembershipChange::AddLearner(node) => {
                ChangeMembers::AddNodes(BTreeMap::from([(replica_id(node, next_index), ())]))
            }
            MembershipChange::Promote(node) => ChangeMembers::AddVoterIds(on(node)),
            MembershipChange::Demote(node) => ChangeMembers::RemoveVoters(on(node)),
            MembershipChange::Remove(node) if config.voter_ids().any(|id| node_of(id) == node) => {
                ChangeMembers::RemoveVoters(on(node))
            }
            MembershipChange::Remove(node) => ChangeMembers::RemoveNodes(on(node)),
            MembershipChange::FinishJoint => ChangeMembers::AddVoterIds(BTreeSet::new()),
        };
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: from.log_id };
        self.raft.change_membership_if(change, keep_as_learner, [unchanged]).await?;
        Ok(())
    }
}

fn nodes_of(members: &[Member], voter: bool) -> Vec<u64> {
    let nodes: BTreeSet<u64> =
        members.iter().filter(|member| member.voter == voter).map(|member| member.node).collect();
    nodes.into_iter().collect()
}

fn is_committed(metrics: &RaftMetrics<Types>) -> bool {
    metrics.membership_config.log_id() == metrics.committed_membership_config.log_id()
}

/// On a leader, the last index that a replica is known to have.
pub(crate) fn matched(metrics: &RaftMetrics<Types>, replica: u64) -> Option<u64> {
    Some(metrics.replication.as_ref()?.get(&replica)?.as_ref()?.index)
}

pub(crate) fn has_answered(metrics: &RaftMetrics<Types>, replica: u64) -> bool {
    let answered = metrics.heartbeat.as_ref().and_then(|answers| *answers.get(&replica)?);
    answered.is_some_and(|answered| answered.elapsed() < SILENCE_MAX)
}
