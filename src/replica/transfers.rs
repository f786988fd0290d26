//! Copying index files between nodes: pushed by a leader before it lists them, or pulled by a
//! replica that lacks one.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use concord_fts::IndexFile;
use concord_hooks::failpoint;
use concord_proto::internal::{FileInfo, RowFileCopy, StagedChunk};
use concord_raft::{Lane, Outgoing, Peers};
use concord_shard::{FileHold, FileStore, ReadError};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tonic::Streaming;

use crate::member::peer_client;
use crate::{Error, ErrorKind, Result};

const CHUNK_BYTES: usize = 1 << 20;

pub(crate) struct Transfers {
    pub(super) peers: Arc<Peers>,
    files: Arc<FileStore>,
    /// A lock for each file that is on its way here, so that it comes only once.
    arriving: Mutex<HashMap<u64, Weak<tokio::sync::Mutex<()>>>>,
}

struct Mapped(Arc<IndexFile>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Transfers {
    pub fn new(peers: Arc<Peers>, files: Arc<FileStore>) -> Self {
        Self { peers, files, arriving: Mutex::default() }
    }

    async fn open(&self, info: FileInfo) -> Result<Option<Arc<IndexFile>>> {
        let files = self.files.clone();
        match spawn_blocking(move || files.get(&info)).await? {
            Err(ReadError::MissingFile(_)) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    /// The pieces of a file that this node has.
    pub async fn read(&self, info: FileInfo) -> Result<impl Stream<Item = Bytes> + use<>> {
        let missing =
            || Error::new(ErrorKind::NotFound, format!("node {} does not have the file", self.peers.node_id()));
        let bytes = Bytes::from_owner(Mapped(self.open(info).await?.ok_or_else(missing)?));
        Ok(stream::iter((0..bytes.len()).step_by(CHUNK_BYTES))
            .map(move |at| bytes.slice(at..bytes.len().min(at + CHUNK_BYTES))))
    }

    /// Returns once `node` has the file synced, and pinned for a proposal of `term`.
    pub async fn push(&self, node: u64, info: FileInfo, shard_id: u64, leader_term: u64) -> Result<()> {
        let first = StagedChunk { file: Some(info), shard_id, leader_term, data: Bytes::new() };
        let rest = self.read(info).await?.map(|data| StagedChunk { data, ..StagedChunk::default() });
        let mut peer = peer_client(&self.peers, node, Lane::Bulk)?;
        peer.stage_file(Outgoing::new(stream::iter([first]).chain(rest))).await.map_err(Error::of_peer)?;
        Ok(())
    }

    pub async fn push_rows(&self, node: u64, copy: RowFileCopy) -> Result<()> {
        peer_client(&self.peers, node, Lane::Bulk)?.stage_row_file(copy).await.map(drop).map_err(Error::of_peer)
    }

    /// The other end of [`Self::push`].
    pub async fn accept(&self, mut chunks: Streaming<StagedChunk>) -> Result<()> {
        let first = chunks.message().await.map_err(Error::of_peer)?.unwrap_or_default();
        let info = first.file.ok_or_else(|| Error::invalid("the transfer names no file"))?;
        let _turn = self.turn(info.id).await;
        let _hold = self.write(info, chunks.map_ok(|chunk| chunk.data)).await?;
        self.files.pin(info.id, first.shard_id, first.leader_term);
        failpoint("file-staged");
        Ok(())
    }

    /// Makes sure that this node has a sound copy of a file, if need be from one of `nodes`. The
    /// error is `NotFound` only if all of them said that they lack it.
    pub async fn obtain(&self, info: FileInfo, nodes: &[u64]) -> Result<()> {
        let _turn = self.turn(info.id).await;
        if self.open(info).await?.is_some() {
            return Ok(());
        }
        let mut failure = Error::new(ErrorKind::NotFound, "no replica has it");
        for &node in nodes.iter().filter(|&&node| node != self.peers.node_id()) {
            let fetch = async {
                let chunks =
                    peer_client(&self.peers, node, Lane::Bulk)?.fetch_file(info).await.map_err(Error::of_peer)?;
                self.write(info, chunks.into_inner().map_ok(|chunk| chunk.data)).await
            };
            match fetch.await {
                Ok(_) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => failure = error.within(format!("node {node}")),
            }
        }
        Err(failure)
    }

    async fn turn(&self, id: u64) -> tokio::sync::OwnedMutexGuard<()> {
        let lock = {
            let mut arriving = self.arriving.lock();
            arriving.retain(|_, lock| lock.strong_count() > 0);
            let lock = arriving.get(&id).and_then(Weak::upgrade).unwrap_or_default();
            arriving.insert(id, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }

    async fn write(
        &self,
        info: FileInfo,
        mut chunks: impl Stream<Item = Result<Bytes, tonic::Status>> + Unpin,
    ) -> Result<FileHold> {
        let (mut file, mut remaining) = (self.files.create()?, info.bytes);
        while let Some(chunk) = chunks.try_next().await.map_err(Error::of_peer)? {
            remaining = remaining
                .checked_sub(chunk.len() as u64)
                .ok_or_else(|| Error::invalid("the file is longer than announced"))?;
            file = spawn_blocking(move || file.write_all(&chunk).map(|()| file)).await??;
        }
        Ok(spawn_blocking(move || file.commit(&info)).await??)
    }
}
