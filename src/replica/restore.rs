//! A restore's index files on the nodes. Any one node receives them, and holds them as they are.
//! The leader of each shard fetches them from there, and publishes copies with the new table's keys.

use std::io::Write;
use std::sync::Arc;

use concord_fts::FileError;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{AttachRequest, FileInfo};
use concord_proto::v1::{Lease, SendIndexFileRequest};
use concord_shard::{Fault, FileHold, FileStore, IncomingFile, Job, ReadError};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::backup::chunks;
use crate::member::{Answer, Member};
use crate::{Error, Result};

/// The files of one piece.
#[derive(Default)]
pub(super) struct Upload {
    whole: Vec<(FileInfo, FileHold)>,
    /// The next file, and how many of its bytes are here.
    partial: Option<(IncomingFile, u64)>,
}

/// What is wrong with the bytes of a file that a client sent is no trouble of this node's.
fn blame_sender(error: ReadError) -> Error {
    match error {
        ReadError::Fault(Fault::File(error)) if !matches!(error, FileError::Io(_)) => {
            Error::invalid(format!("an index file cannot be restored: {error}"))
        }
        error => error.into(),
    }
}

impl Upload {
    /// A chunk that comes again is passed over.
    fn receive(&mut self, files: &Arc<FileStore>, request: &SendIndexFileRequest) -> Result<()> {
        let expected = (self.whole.len(), self.partial.as_ref().map_or(0, |(_, received)| *received));
        let given = (request.file as usize, request.offset);
        if given < expected {
            return Ok(());
        }
        let content = chunks::decompress(&request.compressed)?;
        let received = request.offset.saturating_add(content.len() as u64);
        if given > expected || received > request.file_bytes {
            return Err(Error::invalid("the chunk is out of order, or the file is longer than announced"));
        }
        let mut file = match self.partial.take() {
            Some((file, _)) => file,
            None => files.create()?,
        };
        file.write_all(&content)?;
        if received < request.file_bytes {
            self.partial = Some((file, received));
        } else {
            let info = FileInfo { id: rand::random(), bytes: request.file_bytes, crc32: request.file_crc32 };
            file.check(&info).map_err(|fault| blame_sender(fault.into()))?;
            self.whole.push((info, file.commit(&info)?));
        }
        Ok(())
    }
}

impl Member {
    pub async fn receive_index_file_here(&self, request: SendIndexFileRequest) -> Result<Lease> {
        if self.is_low_on_disk() {
            return Err(Error::exhausted(format!("node {} is nearly out of disk; free some", self.id())));
        }
        let is_first = request.lease.is_none();
        let id = match request.lease {
            Some(lease) => lease.id,
            None => self.leases.uploads.grant(Mutex::default())?,
        };
        let (upload, files) = (self.leases.uploads.renew(id)?, self.store.files().clone());
        let received = spawn_blocking(move || upload.lock().receive(&files, &request)).await?;
        if is_first && received.is_err() {
            self.leases.release(id);
        }
        received.map(|()| Lease { node_id: self.id(), id })
    }

    /// The whole files under a lease, which stay while the hold lasts.
    pub async fn received_index_files(&self, lease: Option<Lease>) -> Result<(Vec<FileInfo>, FileHold)> {
        let upload = lease.map_or_else(|| Ok(Arc::default()), |lease| self.leases.uploads.renew(lease.id))?;
        let files = self.store.files().clone();
        let hold = move || {
            let infos: Vec<FileInfo> = upload.lock().whole.iter().map(|(info, _)| *info).collect();
            let hold = files.hold(infos.iter().map(|info| info.id));
            (infos, hold)
        };
        Ok(spawn_blocking(hold).await?)
    }

    /// Publishes the index files of some keys, if this node leads their shard. It can be repeated.
    pub async fn attach_here(&self, request: AttachRequest) -> Result<Answer<()>> {
        let at = request.at.unwrap_or_default();
        let Ok(replica) = self.replica(at.shard_id) else { return Ok(Answer::Redirect(None)) };
        let Some(term) = replica.group.leading_term() else { return Ok(Answer::Redirect(replica.group.leader())) };
        self.check_room(&replica.group)?;
        replica.view_for_bulk(&at)?;
        let ids: Vec<u64> = request.files.iter().map(|file| file.id).collect();
        let _hold = self.store.files().hold(ids);
        for &file in &request.files {
            self.transfers.obtain(file, &[request.holder]).await?;
        }

        let permit = self.upkeep.permit(&Job::Flush).await;
        let view = replica.view_for_bulk(&at)?;
        let copied = spawn_blocking(move || (view.prepare_attach(&request), permit).0).await?;
        let (mut attach, prepared) = copied.map_err(blame_sender)?;
        self.stage(&replica, &prepared.files, None, term).await?;
        attach.leader_term = term;
        replica.propose(Command::AttachFiles(attach)).await.map(|_| Answer::Done(()))
    }
}
