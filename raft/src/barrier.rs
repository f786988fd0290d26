//! The read barrier: ReadIndex, on leaders and followers alike. It trusts no clock.
//!
//! A leader's commit index covers every finished write if, after the read arrived, a majority had
//! not yet voted for a later leader. Replicas say their vote from a [`Witness`], without troubling
//! their Raft task. A follower sends its own along with its question, so in a group of three any
//! read takes one round trip to one node. Anything unusual goes to openraft's own ReadIndex.
//!
//! [`Witness`]: crate::log::Witness

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use concord_proto::internal::call::Request;
use concord_proto::internal::reply::Response;
use concord_proto::internal::{CurrentVoteRequest, ReadIndexRequest};
use futures::future::join_all;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::Mutex;

use crate::Group;
use crate::network::unexpected_reply;
use crate::types::Vote;
use crate::wire::Wire;

/// A follower that takes longer to say its vote is passed over for another.
const WITNESS_TIMEOUT: Duration = Duration::from_millis(25);
const LEADER_TIMEOUT: Duration = Duration::from_millis(750);

/// No majority could be asked, or this replica has stopped. It is safe to try again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BarrierError(String);

fn failed(cause: impl ToString) -> BarrierError {
    BarrierError(cause.to_string())
}

/// Lets all the reads that arrive during one round trip share the next.
#[derive(Default)]
pub(crate) struct Rounds {
    begun: AtomicU64,
    /// The number and result of the last round that ended. Locked while one is under way.
    last: Mutex<Option<(u64, Result<u64, BarrierError>)>>,
    /// The last read learned of entries that this replica had not applied when it arrived.
    was_behind: AtomicBool,
    /// Where in the list of followers the leader starts to ask.
    first_witness: AtomicUsize,
}

impl Group {
    /// Returns once this replica has applied every write that finished before the call. None of
    /// them is above the log index that it returns.
    pub async fn read_barrier(&self) -> Result<u64, BarrierError> {
        let (begun_before, applied_before) = (self.rounds.begun.load(Ordering::SeqCst), *self.applied.borrow());
        let index = {
            let mut last = self.rounds.last.lock().await;
            match &*last {
                Some((round, result)) if *round > begun_before => result.clone()?,
                _ => {
                    let round = self.rounds.begun.fetch_add(1, Ordering::SeqCst) + 1;
                    last.insert((round, self.read_index().await)).1.clone()?
                }
            }
        };
        self.rounds.was_behind.store(applied_before < index, Ordering::Relaxed);
        if applied_before < index {
            self.applied
                .clone()
                .wait_for(|&applied| applied >= index)
                .await
                .map_err(|_| failed("the replica has stopped"))?;
        }
        Ok(index)
    }

    /// Whether a barrier would go to another node at once, and likely bring no news.
    pub fn barrier_would_only_wait(&self) -> bool {
        let is_alone = self.metrics.borrow_watched().membership_config.voter_ids().eq([self.replica]);
        !is_alone && !self.rounds.was_behind.load(Ordering::Relaxed) && self.rounds.last.try_lock().is_ok()
    }

    async fn read_index(&self) -> Result<u64, BarrierError> {
        let vote =
            self.network.log.witness().vote.filter(Vote::is_committed).ok_or_else(|| failed("there is no leader"))?;
        let leader = vote.leader_id.node_id;
        if leader == self.replica {
            return self.confirm_leadership(None).await;
        }
        let request = Request::ReadIndex(ReadIndexRequest { replica: self.replica, vote: Some(vote.to_wire()) });
        match self.network.call(leader, request, LEADER_TIMEOUT).await {
            Ok(Response::ReadIndex(index)) => Ok(index),
            other => Err(failed(format!(
                "the leader did not answer: {}",
                other.err().unwrap_or_else(unexpected_reply).message()
            ))),
        }
    }

    /// The index that a read must wait for. `asker` is the follower that has the read, with its vote.
    pub(crate) async fn confirm_leadership(&self, asker: Option<(u64, Vote)>) -> Result<u64, BarrierError> {
        if let Some(index) = self.ask_witnesses(asker).await {
            return Ok(index);
        }
        let linearizer = Box::pin(self.raft.get_read_linearizer(ReadPolicy::ReadIndex)).await;
        Ok(linearizer.map_err(|_| failed("no leader has a majority"))?.read_log_id().index())
    }

    async fn ask_witnesses(&self, asker: Option<(u64, Vote)>) -> Option<u64> {
        let witness = self.network.log.witness();
        let leader = witness.vote.filter(|vote| vote.committed && vote.leader_id.node_id == self.replica)?.leader_id;
        // Until it has committed an entry of its own, a leader may not know all that is committed.
        let committed = witness.committed.filter(|committed| committed.leader_id == leader)?;
        let members = self.metrics.borrow_watched().membership_config.clone();
        let up_to_date = members.log_id().is_some_and(|id| id.index >= witness.membership_index);
        let ([voters], true) = (&members.get_joint_config()[..], up_to_date) else { return None };

        let follows = |vote: Vote| vote.leader_id <= leader;
        let has_spoken =
            |voter: u64| voter == self.replica || asker.is_some_and(|(asker, vote)| asker == voter && follows(vote));
        let needed = (voters.len() / 2 + 1).saturating_sub(voters.iter().filter(|&&voter| has_spoken(voter)).count());
        if needed == 0 {
            return Some(committed.index);
        }
        let mut others: Vec<u64> = voters.iter().copied().filter(|&voter| !has_spoken(voter)).collect();
        let first = self.rounds.first_witness.load(Ordering::Relaxed).checked_rem(others.len())?;
        others.rotate_left(first);
        let ask = |&voter| self.network.call(voter, Request::CurrentVote(CurrentVoteRequest {}), WITNESS_TIMEOUT);
        let replies = join_all(others[..needed].iter().map(ask)).await;
        if replies
            .into_iter()
            .all(|reply| matches!(reply, Ok(Response::CurrentVote(vote)) if follows(Wire::from_wire(vote))))
        {
            return Some(committed.index);
        }
        self.rounds.first_witness.fetch_add(1, Ordering::Relaxed);
        None
    }
}
