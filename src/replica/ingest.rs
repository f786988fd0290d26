//! The bulk path on a shard's replicas: the leader turns a row file into an `Ingest` entry, the
//! others get the file before they append that, and each removes it once its log is purged.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{FileInfo, IngestRequest, RowFileCopy, ShardTable};
use concord_raft::{Lane, Peers};
use concord_shard::{IdleRowFile, Job, RowFileHold, RowFiles, ShardView};
use tokio::task::spawn_blocking;

use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Answer, Member, Replica, check_view, peer_client};
use crate::{Error, Result};

async fn store(hold: RowFileHold, data: Bytes) -> Result<RowFileHold> {
    Ok(spawn_blocking(move || hold.write(&data).map(|()| hold)).await??)
}

/// Makes sure that this node has a row file, if need be from the leader's node.
pub(super) async fn obtain(
    files: Arc<RowFiles>,
    peers: Arc<Peers>,
    wanted: RowFileCopy,
    leader: u64,
) -> Result<RowFileHold> {
    let hold = files.hold(wanted.shard_id, wanted.file.unwrap_or_default());
    let (is_here, hold) = spawn_blocking(move || (hold.is_here(), hold)).await?;
    if is_here? {
        return Ok(hold);
    }
    let fetched = peer_client(&peers, leader, Lane::Bulk)?.fetch_row_file(wanted).await.map_err(Error::of_peer)?;
    store(hold, fetched.into_inner().data).await
}

impl Replica {
    /// The newest view, if it is ready for rows or files that go around the delta.
    pub(super) fn view_for_bulk(&self, at: &ShardTable) -> Result<Arc<ShardView>> {
        let view = self.shard.view();
        check_view(&view, at)?;
        if view.state().has_untracked_indexes() {
            return Err(Error::unavailable(format!("shard {} does not track the table's indexes yet", at.shard_id)));
        }
        Ok(view)
    }
}

impl Member {
    /// Publishes the rows of a row file, if this node leads their shard. It can be repeated.
    pub async fn ingest_here(&self, request: IngestRequest) -> Result<Answer<()>> {
        let (at, data) = (request.at.unwrap_or_default(), request.row_file);
        let Ok(replica) = self.replica(at.shard_id) else { return Ok(Answer::Redirect(None)) };
        let Some(term) = replica.group.leading_term() else { return Ok(Answer::Redirect(replica.group.leader())) };
        self.check_room(&replica.group)?;
        // Rows whose keys are not new go into the delta.
        self.await_delta_room(&replica, Deadline::after(PATIENCE)).await?;
        let permit = self.upkeep.permit(&Job::Flush).await;
        let view = replica.view_for_bulk(&at)?;

        let file = FileInfo { id: rand::random(), bytes: data.len() as u64, crc32: crc32fast::hash(&data) };
        let copy = RowFileCopy { shard_id: at.shard_id, file: Some(file), data: data.clone() };
        let (built, hold) = tokio::join!(
            spawn_blocking(move || (view.prepare_ingest(&at, data), permit).0),
            store(self.store.row_files().hold(at.shard_id, file), copy.data.clone()),
        );
        let ((mut ingest, prepared), _hold) = (built??, hold?);
        self.stage(&replica, &prepared.files, Some(copy), term).await?;
        (ingest.row_file, ingest.leader_term) = (Some(file), term);
        replica.propose(Command::Ingest(ingest)).await.map(|_| Answer::Done(()))
    }

    pub async fn accept_row_file(&self, copy: RowFileCopy) -> Result<()> {
        store(self.store.row_files().hold(copy.shard_id, copy.file.unwrap_or_default()), copy.data).await.map(drop)
    }

    pub async fn read_row_file(&self, wanted: RowFileCopy) -> Result<Bytes> {
        let (files, shard_id) = (self.store.row_files().clone(), wanted.shard_id);
        let read = spawn_blocking(move || files.read(shard_id, &wanted.file.unwrap_or_default())).await?;
        if let (Err(error), Ok(replica)) = (&read, self.replica(shard_id)) {
            tracing::warn!(shard = shard_id, %error, "a follower will get a snapshot in place of a row file");
            replica.group.purge_soon(replica.shard.view().applied_index(), u64::MAX).await;
        }
        Ok(read?)
    }

    /// Has the logs purged that name row files, and removes the files whose entries are gone.
    pub(super) async fn remove_spent_row_files(&self) -> Result<()> {
        let mut by_shard: BTreeMap<u64, Vec<IdleRowFile>> = BTreeMap::new();
        self.store
            .row_files()
            .idle()
            .into_iter()
            .for_each(|file| by_shard.entry(file.shard_id()).or_default().push(file));
        for (shard_id, mut spent) in by_shard {
            match self.replica(shard_id) {
                Ok(replica) => self.keep_purged(&replica, &mut spent).await,
                // Its group is starting or stopping.
                Err(_) if self.store.find(shard_id).is_some_and(|shard| shard.view().position().is_some()) => continue,
                Err(_) => {}
            }
            if !spent.is_empty() {
                let store = self.store.clone();
                let remove = move || {
                    // A crash must not bring back a replica that was removed, with entries left to apply.
                    store.sync()?;
                    spent.iter().try_for_each(|file| store.row_files().remove(file))
                };
                spawn_blocking(remove).await??;
            }
        }
        Ok(())
    }

    /// Leaves in `files` those that the replica's log can no longer name.
    async fn keep_purged(&self, replica: &Replica, files: &mut Vec<IdleRowFile>) {
        let Some(last_index) = replica.group.last_log_index().await else { return files.clear() };
        let needed_until = |file: &IdleRowFile| self.store.row_files().needed_until(file, last_index);
        let bytes = files.iter().map(|file| self.store.row_files().bytes(file)).sum();
        let purged = replica.group.purge_soon(files.iter().filter_map(needed_until).max().unwrap_or(0), bytes).await;
        files.retain(|file| needed_until(file).is_some_and(|index| index <= purged));
    }
}
