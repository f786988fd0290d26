//! Getting a proposal to a group's leader, wherever that is.

use std::time::Duration;

use bytes::Bytes;
use concord_proto::internal::proposal_reply::Reply;
use concord_proto::internal::{
    CatalogCommand, OrderReply, Outcome, Proposal, ProposalReply, ShardCommand, catalog_command, shard_command,
};
use concord_raft::{Lane, ProposeError};
use prost::Message;

use super::{Member, Replica};
use crate::catalog::{CATALOG_GROUP, Route};
use crate::deadline::{Deadline, PATIENCE};
use crate::{Error, ErrorKind, Result};

/// How long a write waits for a flush before it is told to retry later.
const FULL_DELTA_WAIT: Duration = Duration::from_secs(2);
/// How long a leader that was replaced gets to answer. It is likely to be gone.
const REPLACED_LEADER_WAIT: Duration = Duration::from_millis(250);
/// How much longer one gets that has handed over: it answers once it has applied the entry as a follower.
const HANDED_OVER_WAIT: Duration = Duration::from_secs(5);

/// What a node says to a call that is for the leader.
pub(crate) enum Answer<T> {
    Done(T),
    /// It did nothing. The node to try instead, if it knows one.
    Redirect(Option<u64>),
}

impl From<OrderReply> for Answer<()> {
    fn from(reply: OrderReply) -> Self {
        reply.redirect.map_or(Self::Done(()), |leader| Self::Redirect(Some(leader).filter(|&leader| leader != 0)))
    }
}

impl From<Answer<()>> for OrderReply {
    fn from(answer: Answer<()>) -> Self {
        Self { redirect: if let Answer::Redirect(leader) = answer { Some(leader.unwrap_or(0)) } else { None } }
    }
}

impl Member {
    /// Calls the likeliest leader of a group, and then each other replica once.
    pub async fn at_leader<T, F>(&self, group: u64, call: impl Fn(u64) -> F) -> Result<T>
    where
        F: Future<Output = Result<Answer<T>>>,
    {
        let local = self.host.group(group).and_then(|group| group.leader());
        let mut next = local.or_else(|| self.leader_hints.lock().get(&group).copied());
        let (mut tried, mut failure) = (Vec::new(), None);
        while let Some(node) = next.take().filter(|node| !tried.contains(node)).or_else(|| self.untried(group, &tried))
        {
            match call(node).await {
                Ok(Answer::Done(value)) => {
                    if local.is_none() {
                        self.leader_hints.lock().insert(group, node);
                    }
                    return Ok(value);
                }
                Ok(Answer::Redirect(leader)) => next = leader,
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    self.peers().suspect(node);
                    failure = failure.or(Some(error.within(format!("node {node}"))));
                }
                Err(error) => return Err(error),
            }
            tried.push(node);
        }
        Err(failure.unwrap_or_else(|| Error::unavailable("no leader has a majority")))
    }

    fn untried(&self, group: u64, tried: &[u64]) -> Option<u64> {
        let candidates = match self.catalog().route(group) {
            Some(route) => route.voter_nodes(),
            None => self.peers().known(),
        };
        candidates.into_iter().find(|node| !tried.contains(node))
    }

    /// One attempt to have a command committed. A refusal is an error.
    pub async fn propose(&self, proposal: Proposal, deadline: Deadline) -> Result<Outcome> {
        let (proposal, deadline) = (&proposal, deadline.within(PATIENCE));
        let known = self.host.group(proposal.group).and_then(|group| group.leader());
        let call = |node| async move {
            match node == self.id() {
                true => self.propose_here(proposal.clone(), deadline).await,
                false => deadline.limit_change(self.forward(node, proposal.clone(), known)).await,
            }
        };
        Ok(Outcome::decode(self.at_leader(proposal.group, call).await?)?.accepted()?)
    }

    pub async fn change_shard(
        &self,
        shard_id: u64,
        command: shard_command::Command,
        deadline: Deadline,
    ) -> Result<Outcome> {
        let write = if let shard_command::Command::Write(write) = &command { Some(write) } else { None };
        let (writes_rows, adds_rows) =
            (write.is_some(), write.is_some_and(|write| write.rows.iter().any(|row| row.cells.is_some())));
        let command = ShardCommand { command: Some(command) }.encode_to_vec().into();
        self.propose(Proposal { group: shard_id, command, writes_rows, adds_rows }, deadline).await
    }

    pub async fn change_catalog_once(&self, command: catalog_command::Command, deadline: Deadline) -> Result<Outcome> {
        let command = CatalogCommand { command: Some(command) }.encode_to_vec().into();
        self.propose(Proposal { group: CATALOG_GROUP, command, ..Proposal::default() }, deadline).await
    }

    /// Tries until the catalog has a leader.
    pub async fn change_catalog(&self, command: catalog_command::Command, deadline: Deadline) -> Result<Outcome> {
        deadline.within(PATIENCE).retry(|| self.change_catalog_once(command.clone(), deadline)).await
    }

    pub async fn propose_here(&self, proposal: Proposal, deadline: Deadline) -> Result<Answer<Bytes>> {
        let Some(group) = self.host.group(proposal.group) else { return Ok(Answer::Redirect(None)) };
        if group.leader() != Some(self.id()) {
            return Ok(Answer::Redirect(group.leader()));
        }
        if proposal.adds_rows {
            self.check_room(&group)?;
        }
        let shard = self.store.find(proposal.group).filter(|_| proposal.writes_rows);
        let was_merged_away = || proposal.writes_rows && self.store.was_merged_away(proposal.group).unwrap_or(false);
        if let Some(shard) = shard {
            self.await_delta_room(&Replica { shard, group: group.clone() }, deadline.within(FULL_DELTA_WAIT)).await?;
        }
        let proposed = async {
            match group.propose(proposal.command).await {
                Ok(outcome) => Ok(Answer::Done(outcome)),
                Err(ProposeError::NotLeader { leader }) => Ok(Answer::Redirect(leader)),
                // The entry came after the freeze, which this replica has applied, so every replica refuses it.
                Err(ProposeError::Stopped) if was_merged_away() => Err(Error::unavailable("the shard was merged")),
                Err(cause) => Err(Error::unknown(cause)),
            }
        };
        deadline.limit_change(proposed).await
    }

    pub async fn await_delta_room(&self, replica: &Replica, deadline: Deadline) -> Result<()> {
        let has_room = || replica.shard.delta_load().bytes < self.upkeep.sizes.borrow().delta_bytes_max;
        if has_room() {
            return Ok(());
        }
        self.metrics.write_stalls.inc();
        let (mut applied, mut sizes) = (replica.group.watch_applied(), self.upkeep.sizes.subscribe());
        let flushed = async {
            while !has_room() {
                let changed = tokio::select! {
                    changed = applied.changed() => changed,
                    changed = sizes.changed() => changed,
                };
                changed.map_err(Error::unavailable)?;
            }
            Ok::<(), Error>(())
        };
        let full = |_| Error::exhausted("rows arrive faster than they can be indexed; retry later");
        deadline.limit(flushed).await.map_err(full)
    }

    /// Gives up on `node` once the local replica has learned of another leader. The one that was `known`
    /// before `node` was chosen does not count.
    async fn forward(&self, node: u64, proposal: Proposal, known: Option<u64>) -> Result<Answer<Bytes>> {
        let local = self.host.group(proposal.group);
        let mut leader = self.peer(node, Lane::Log)?;
        let replaced = async {
            let Some(group) = local else { return std::future::pending().await };
            for leader in known.into_iter().chain([node]) {
                group.leader_replaced(leader).await;
            }
            tokio::time::sleep(REPLACED_LEADER_WAIT).await;
            if group.was_handed_over_by(node) {
                tokio::time::sleep(HANDED_OVER_WAIT).await;
            }
        };
        let reply = tokio::select! {
            reply = leader.propose(proposal) => reply.map_err(Error::of_peer)?,
            () = replaced => return Err(Error::unknown("the leader changed")),
        };
        let ProposalReply { reply, redirect_address } = reply.into_inner();
        match reply {
            Some(Reply::Outcome(outcome)) => Ok(Answer::Done(outcome)),
            Some(Reply::Redirect(0)) => Ok(Answer::Redirect(None)),
            Some(Reply::Redirect(leader)) => {
                if !redirect_address.is_empty() && self.peers().is_suspect(leader) {
                    self.peers().set_address(leader, &redirect_address);
                }
                Ok(Answer::Redirect(Some(leader)))
            }
            None => Err(Error::unknown("the leader's reply was empty")),
        }
    }
}
