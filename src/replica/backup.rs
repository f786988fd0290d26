//! A backup on the replica that it reads: pinning a piece, and listing and reading its chunks.

use std::sync::Arc;

use concord_proto::internal::ShardTable;
use concord_proto::internal::backup_step::Pin;
use concord_proto::v1::{ChunkData, ChunkList, ChunkRequest, Lease, ListedChunk, PinnedRange, ReadMode};
use concord_shard::{Chunk, Job, PinnedPiece, ReadError};
use tokio::task::spawn_blocking;

use super::lease_is_lost;
use crate::backup::chunks;
use crate::deadline::Deadline;
use crate::member::{Member, check_view};
use crate::{Error, Result};

/// A list ends after so many bytes, so that each call is short.
const LISTED_BYTES: usize = 64 << 20;

fn chunk_at(piece: &PinnedPiece, request: &ChunkRequest, position: &[u8]) -> Result<Option<Chunk>> {
    piece.chunk(request.source(), request.file, position).map_err(|error| match error {
        // The piece's files can no longer be trusted, and a new pin verifies them again.
        ReadError::Tampered => lease_is_lost(),
        error => error.into(),
    })
}

impl Member {
    pub async fn pin_here(&self, pin: Pin, deadline: Deadline) -> Result<PinnedRange> {
        let Pin { shard_id, epoch, schema_version, range } = pin;
        let range = range.unwrap_or_default();
        let (at, replica) =
            (ShardTable { shard_id, epoch, table_id: range.table_id, schema_version }, self.replica(shard_id)?);
        replica.pass_barrier(ReadMode::Linearizable, deadline).await?;
        // The check that counts is the one in the pinned view. This one saves indexing the delta in vain.
        check_view(&replica.shard.view(), &at)?;
        let permit = self.upkeep.permit(&Job::Flush).await;
        let pin = move || (replica.shard.pin_piece(at.table_id, &range.start_key), permit).0;
        let (pinned, piece) = spawn_blocking(pin).await??;
        check_view(pinned.view(), &at)?;
        let table = pinned.view().state().table(at.table_id).map(|table| (***table).clone());
        let lease = Lease { node_id: self.id(), id: self.leases.pins.grant(pinned)? };
        Ok(PinnedRange { lease: Some(lease), table, piece: Some(piece) })
    }

    fn pinned(&self, request: &ChunkRequest) -> Result<Arc<PinnedPiece>> {
        self.leases.pins.renew(request.lease.unwrap_or_default().id)
    }

    pub async fn list_chunks_here(&self, request: ChunkRequest) -> Result<ChunkList> {
        let piece = self.pinned(&request)?;
        let list = move || -> Result<ChunkList> {
            let (mut listed, mut bytes, mut next_position) = (Vec::new(), 0, Some(request.position.clone()));
            while let Some(position) = next_position.take_if(|_| bytes < LISTED_BYTES) {
                let Some(chunk) = chunk_at(&piece, &request, &position)? else { break };
                listed.push(ListedChunk { chunk: Some(chunks::describe(&chunk.content, chunk.records)), position });
                bytes += chunk.content.len();
                next_position = chunk.next;
            }
            Ok(ChunkList { chunks: listed, next_position })
        };
        spawn_blocking(list).await?
    }

    pub async fn read_chunk_here(&self, request: ChunkRequest) -> Result<ChunkData> {
        let piece = self.pinned(&request)?;
        let read = move || -> Result<ChunkData> {
            let chunk = chunk_at(&piece, &request, &request.position)?;
            let chunk = chunk.ok_or_else(|| Error::invalid("there is no chunk at this position"))?;
            Ok(ChunkData { compressed: chunks::compress(&chunk.content)? })
        };
        spawn_blocking(read).await?
    }
}
