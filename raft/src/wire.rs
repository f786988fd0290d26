//! openraft's types as protocol messages, for the network and the disk alike.

use concord_proto::Newer;
use concord_proto::internal as pb;
use concord_proto::internal::append_reply::{Conflict, Matched, Result as AppendOutcome};
use concord_proto::internal::log_entry::{Blank, Payload};
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, ConflictHint, VoteRequest, VoteResponse};

use crate::types::{Command, Entry, LogId, Members, StoredMembers, Types, Vote};

/// A value with a protocol message of the same meaning.
pub(crate) trait Wire: Sized {
    type Message;

    fn to_wire(&self) -> Self::Message;
    fn from_wire(message: Self::Message) -> Self;
}

impl<T: Wire> Wire for Option<T> {
    type Message = Option<T::Message>;

    fn to_wire(&self) -> Self::Message {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(message: Self::Message) -> Self {
        message.map(T::from_wire)
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Message = Vec<T::Message>;

    fn to_wire(&self) -> Self::Message {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(message: Self::Message) -> Self {
        message.into_iter().map(T::from_wire).collect()
    }
}

/// Reads a field that every sender sets.
pub(crate) fn required<T: Wire<Message: Default>>(message: Option<T::Message>) -> T {
    T::from_wire(message.unwrap_or_default())
}

impl Wire for Vote {
    type Message = pb::Vote;

    fn to_wire(&self) -> pb::Vote {
        pb::Vote { term: self.leader_id.term, replica: self.leader_id.node_id, committed: self.committed }
    }

    fn from_wire(vote: pb::Vote) -> Self {
        Self { leader_id: LeaderId { term: vote.term, node_id: vote.replica }, committed: vote.committed }
    }
}

impl Wire for LogId {
    type Message = pb::LogId;

    fn to_wire(&self) -> pb::LogId {
        pb::LogId { term: self.leader_id.term, replica: self.leader_id.node_id, index: self.index }
    }

    fn from_wire(id: pb::LogId) -> Self {
        Self::new(LeaderId { term: id.term, node_id: id.replica }, id.index)
    }
}

impl Wire for Members {
    type Message = pb::Membership;

    fn to_wire(&self) -> pb::Membership {
        let voters = self.get_joint_config().iter().map(|set| pb::VoterSet { replicas: set.iter().copied().collect() });
        pb::Membership { voters: voters.collect(), replicas: self.nodes().map(|(&replica, ())| replica).collect() }
    }

    fn from_wire(membership: pb::Membership) -> Self {
        let voters = membership.voters.into_iter().map(|set| set.replicas.into_iter().collect());
        Self::new_with_defaults(voters.collect(), membership.replicas)
    }
}

/// The last applied entry, and the membership as of then.
impl Wire for (Option<LogId>, StoredMembers) {
    type Message = pb::Position;

    fn to_wire(&self) -> pb::Position {
        let (applied, members) = self;
        let membership = Some(members.membership().to_wire());
        pb::Position { applied: applied.to_wire(), membership_log_id: members.log_id().to_wire(), membership }
    }

    fn from_wire(position: pb::Position) -> Self {
        let members = StoredMembers::new(Wire::from_wire(position.membership_log_id), required(position.membership));
        (Wire::from_wire(position.applied), members)
    }
}

/// Every entry must pass this before it is converted.
pub(crate) fn check_known(entry: &pb::LogEntry) -> Result<(), Newer> {
    if entry.payload.is_some() { Ok(()) } else { Err(Newer::new("a log entry of an unknown kind")) }
}

impl Wire for Entry {
    type Message = pb::LogEntry;

    fn to_wire(&self) -> pb::LogEntry {
        let payload = match &self.payload {
            EntryPayload::Blank => Some(Payload::Blank(Blank {})),
            EntryPayload::Normal(Command(command)) => Some(Payload::Command(command.clone())),
            EntryPayload::Membership(members) => Some(Payload::Membership(members.to_wire())),
        };
        pb::LogEntry { id: Some(self.log_id.to_wire()), payload }
    }

    fn from_wire(entry: pb::LogEntry) -> Self {
        let payload = match entry.payload {
            Some(Payload::Blank(_)) | None => EntryPayload::Blank,
            Some(Payload::Command(command)) => EntryPayload::Normal(Command(command)),
            Some(Payload::Membership(members)) => EntryPayload::Membership(Wire::from_wire(members)),
        };
        Self { log_id: required(entry.id), payload }
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Message = pb::AppendRequest;

    fn to_wire(&self) -> pb::AppendRequest {
        pb::AppendRequest {
            to: None,
            vote: Some(self.vote.to_wire()),
            previous: self.prev_log_id.to_wire(),
            entries: self.entries.to_wire(),
            leader_commit: self.leader_commit.to_wire(),
            held_by_all: 0,
        }
    }

    fn from_wire(request: pb::AppendRequest) -> Self {
        Self {
            vote: required(request.vote),
            prev_log_id: Wire::from_wire(request.previous),
            entries: Wire::from_wire(request.entries),
            leader_commit: Wire::from_wire(request.leader_commit),
        }
    }
}

impl Wire for AppendResult<Types> {
    type Message = AppendOutcome;

    fn to_wire(&self) -> AppendOutcome {
        match self {
            Ok(last) => AppendOutcome::Matched(Matched { last: last.to_wire() }),
            Err(AppendError::HigherVote(vote)) => AppendOutcome::HigherVote(vote.to_wire()),
            Err(AppendError::Conflict { log_id, hint }) => {
                let hint = hint.as_ref().map(|hint| hint.log_ids.to_wire()).unwrap_or_default();
                AppendOutcome::Conflict(Conflict { at: Some(log_id.to_wire()), hint })
            }
        }
    }

    fn from_wire(outcome: AppendOutcome) -> Self {
        match outcome {
            AppendOutcome::Matched(Matched { last }) => Ok(Wire::from_wire(last)),
            AppendOutcome::HigherVote(vote) => Err(AppendError::HigherVote(Wire::from_wire(vote))),
            AppendOutcome::Conflict(Conflict { at, hint }) => {
                let hint = (!hint.is_empty()).then(|| ConflictHint::new(Wire::from_wire(hint)));
                Err(AppendError::Conflict { log_id: required(at), hint })
            }
        }
    }
}

impl Wire for VoteRequest<Types> {
    type Message = pb::VoteRequest;

    fn to_wire(&self) -> pb::VoteRequest {
        pb::VoteRequest {
            vote: Some(self.vote.to_wire()),
            last_log_id: self.last_log_id.to_wire(),
            transfer_from: self.leadership_transfer_from.to_wire(),
            pre_vote: false,
        }
    }

    fn from_wire(request: pb::VoteRequest) -> Self {
        Self {
            vote: required(request.vote),
            last_log_id: Wire::from_wire(request.last_log_id),
            leadership_transfer_from: Wire::from_wire(request.transfer_from),
        }
    }
}

impl Wire for VoteResponse<Types> {
    type Message = pb::VoteReply;

    fn to_wire(&self) -> pb::VoteReply {
        pb::VoteReply {
            vote: Some(self.vote.to_wire()),
            granted: self.vote_granted,
            last_log_id: self.last_log_id.to_wire(),
        }
    }

    fn from_wire(reply: pb::VoteReply) -> Self {
        Self {
            vote: required(reply.vote),
            vote_granted: reply.granted,
            last_log_id: Wire::from_wire(reply.last_log_id),
        }
    }
}
