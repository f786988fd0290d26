//! A leader's jobs from start to end: build the files, stage them on a majority, and propose the
//! update that lists them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use concord_hooks::failpoint;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{FileInfo, Outcome, RowFileCopy, ShardCommand};
use concord_raft::ProposeError;
use concord_shard::Job;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;

use crate::background::{spawn_background, spawn_pressing};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Member, Replica};
use crate::{Error, Result};

/// Once a majority has the files, the others get at least this long to finish before they are listed.
const STRAGGLER_WAIT_MIN: Duration = Duration::from_millis(100);

impl Replica {
    pub fn leading_term(&self) -> Result<u64> {
        self.group
            .leading_term()
            .ok_or_else(|| Error::unavailable(format!("this node does not lead shard {}", self.shard.id())))
    }

    /// Proposes as this shard's leader, and never through another. A refusal is an error.
    pub async fn propose(&self, command: Command) -> Result<Outcome> {
        let proposed = async {
            self.group.propose(ShardCommand { command: Some(command) }.encode_to_vec().into()).await.map_err(|error| {
                match error {
                    ProposeError::NotLeader { .. } => Error::unavailable(error),
                    ProposeError::Stopped | ProposeError::Unknown(_) => Error::unknown(error),
                }
            })
        };
        Ok(Outcome::decode(Deadline::after(PATIENCE).limit_change(proposed).await?)?.accepted()?)
    }
}

impl Member {
    /// Does a job and publishes it. Returns whether there was anything to do.
    pub(super) async fn run_job(&self, replica: &Replica, job: Job) -> Result<bool> {
        let term = replica.leading_term()?;
        let permit = self.upkeep.permit(&job).await;
        let started = Instant::now();
        let published = self.publish_job(replica, job.clone(), term, permit).await;
        self.metrics.jobs.record(&job, started.elapsed(), &published);
        Ok(published?.is_some())
    }

    /// Returns the size of the files that it has published, or `None` if there was nothing to do.
    async fn publish_job(
        &self,
        replica: &Replica,
        job: Job,
        term: u64,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Option<u64>> {
        let shard = replica.shard.clone();
        let is_pressing =
            matches!(job, Job::Flush) && shard.delta_load().bytes >= self.upkeep.sizes.borrow().flush_bytes;
        let prepare = move || (shard.prepare(&job), permit).0;
        let preparing = if is_pressing { spawn_pressing(prepare) } else { spawn_background(prepare) };
        let Some(mut prepared) = preparing.await?? else { return Ok(None) };
        failpoint("job-prepared");
        if !prepared.files.is_empty() {
            self.stage(replica, &prepared.files, None, term).await?;
        }
        prepared.update.leader_term = term;
        replica.propose(Command::FtsUpdate(std::mem::take(&mut prepared.update))).await?;
        Ok(Some(prepared.files.iter().map(|file| file.bytes).sum()))
    }

    /// Copies index files, and an import's row file, to a majority, for a proposal in `term`.
    pub(super) async fn stage(
        &self,
        replica: &Replica,
        files: &[FileInfo],
        rows: Option<RowFileCopy>,
        term: u64,
    ) -> Result<()> {
        if replica.leading_term()? != term {
            return Err(Error::unavailable("the leader changed during the job"));
        }
        let (status, started) = (replica.group.status(), Instant::now());
        // A row file is sent from memory, and a straggler fetches it by itself.
        let given_up = CancellationToken::new();
        let _give_up = given_up.clone().drop_guard();
        let (sender, mut results) = mpsc::unbounded_channel();
        for &node in status.voters.iter().chain(&status.learners).filter(|&&node| node != self.id()) {
            let (transfers, files, sender) = (Arc::clone(&self.transfers), files.to_vec(), sender.clone());
            let (rows, given_up) = (rows.clone(), given_up.clone());
            let push = async move {
                if let Some(rows) = rows {
                    given_up.run_until_cancelled(transfers.push_rows(node, rows)).await.transpose()?;
                }
                for file in files {
                    transfers.push(node, file, status.group, term).await?;
                }
                Result::<()>::Ok(())
            };
            self.lifetime.spawn(async move { drop(sender.send((node, push.await))) });
        }
        drop(sender);

        let (mut copies, mut failure) = (usize::from(status.voters.contains(&self.id())), String::new());
        while 2 * copies <= status.voters.len() {
            match results.recv().await {
                Some((node, Ok(()))) => copies += usize::from(status.voters.contains(&node)),
                Some((node, Err(error))) => failure = format!("node {node}: {error}"),
                None => {
                    return Err(Error::unavailable(format!("no majority could take the new files: {failure}")));
                }
            }
        }
        let rest = async { while results.recv().await.is_some() {} };
        drop(tokio::time::timeout(started.elapsed().max(STRAGGLER_WAIT_MIN), rest).await);
        // If the proposal's outcome stays unknown, the holds end before it is decided.
        files.iter().for_each(|file| self.store.files().pin(file.id, replica.shard.id(), term));
        Ok(())
    }

    /// Flushes all that was written before the call.
    pub async fn flush_now(&self, replica: &Replica) -> Result<()> {
        let (written, _) = replica.shard.view().sequences();
        let lanes = self.upkeep.lanes(replica.shard.id());
        let _turn = lanes.short.lock().await;
        while replica.shard.view().sequences().1 < written && self.run_job(replica, Job::Flush).await? {}
        Ok(())
    }

    /// Flushes, and then leaves each of a table's indexes as one run with no dead rows.
    pub async fn compact_now(&self, replica: &Replica, table_id: i64) -> Result<()> {
        self.flush_now(replica).await?;
        let lanes = self.upkeep.lanes(replica.shard.id());
        let _turn = lanes.long.lock().await;
        let indexes: Vec<_> = replica.shard.view().state().levels().of_table(table_id).cloned().collect();
        for job in indexes.iter().filter_map(|index| Job::compact_whole(index)) {
            self.run_job(replica, job).await?;
        }
        Ok(())
    }
}
