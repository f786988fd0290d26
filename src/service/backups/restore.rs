//! A restore's calls. They name keys and not shards, so splits and merges only delay them.

use std::sync::Arc;

use bytes::Bytes;
use concord_codec::key::KeyHead;
use concord_codec::{KEY_BYTES_MAX, KeyRange, Table};
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::record_chunk::Record;
use concord_proto::internal::{AttachRequest, RecordChunk, ShardRoute};
use concord_proto::v1::{
    BeginRestoreRequest, RestoreIndexesRequest, RestoreRowsRequest, RestoredTables, SplitRestoredRequest,
};
use concord_raft::Lane;
use concord_shard::{RECORD_CHUNK_FORMAT, range_of, unpack_records};
use prost::Message;
use tokio::task::spawn_blocking;

use super::STEP_TIME_MAX;
use crate::backup::chunks;
use crate::catalog::{Catalog, Route, restore_is_gone};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Answer, Member, shard_table};
use crate::{Error, Result};

/// Of the chunks in one call, uncompressed. It keeps a row file inside one message.
const ROWS_BYTES_MAX: usize = 32 << 20;

fn unfinished(catalog: &Catalog, table_id: i64) -> Result<Arc<Table>> {
    Ok(catalog.table_by_id(table_id).filter(|table| table.is_restoring()).ok_or_else(restore_is_gone)?.clone())
}

fn unpack(table: &Table, compressed: &[Vec<u8>]) -> Result<Vec<Record>> {
    let (mut records, mut bytes) = (Vec::new(), 0);
    for chunk in compressed {
        let content = chunks::decompress(chunk)?;
        bytes += content.len();
        if bytes > ROWS_BYTES_MAX {
            return Err(Error::invalid(format!("the chunks hold over {ROWS_BYTES_MAX} bytes; send fewer at a time")));
        }
        unpack_records(table, content.into(), &mut records)?;
    }
    Ok(records)
}

impl Member {
    pub(super) async fn begin_restore(
        &self,
        request: BeginRestoreRequest,
        deadline: Deadline,
    ) -> Result<RestoredTables> {
        let count = request.tables.len();
        let first_id = self.change_catalog(Command::BeginRestore(request), deadline).await?.created_id as i64;
        Ok(RestoredTables { table_ids: (first_id..).take(count).collect() })
    }

    pub(super) async fn split_restored(&self, request: SplitRestoredRequest, deadline: Deadline) -> Result<()> {
        let table = unfinished(&*self.fresh_catalog(deadline).await?, request.table_id)?;
        let key = KeyHead::of(table.table_id).key(&request.key);
        if !table.range().contains(&key) || key.len() > 2 * KEY_BYTES_MAX {
            return Err(Error::invalid("the key is not one of the table's"));
        }
        self.split_at(key.into(), deadline).await
    }

    /// Calls `send` for each shard's part of `range`, in key order, and routes the rest anew after a failure.
    async fn across_shards<F: Future<Output = Result<()>>>(
        &self,
        table_id: i64,
        mut range: KeyRange,
        deadline: Deadline,
        send: impl Fn(Arc<Table>, ShardRoute, KeyRange) -> F,
    ) -> Result<()> {
        while !range.is_empty() {
            let (rest, send) = (&range, &send);
            let attempt = || async move {
                let catalog = self.fresh_catalog(deadline).await?;
                let (table, route) = (unfinished(&catalog, table_id)?, catalog.route_of(&rest.start)?.clone());
                let part = rest.intersection(&range_of(route.described()));
                send(table, route, part.clone()).await.map(|()| part.end).map_err(Error::repeatable)
            };
            let reached = deadline.within(PATIENCE).retry(attempt).await?;
            range.start = reached;
        }
        Ok(())
    }

    pub(super) async fn restore_rows(&self, request: RestoreRowsRequest, deadline: Deadline) -> Result<()> {
        let table_id = request.table_id;
        let table = unfinished(&*self.fresh_catalog(deadline).await?, table_id)?;
        let records = spawn_blocking(move || unpack(&table, &request.chunks)).await??;
        let (Some(first), Some(last)) = (records.first(), records.last()) else { return Ok(()) };
        let (range, records) = (KeyRange::spanning(&first.key, &last.key), &records);
        let send = |table: Arc<Table>, route: ShardRoute, part: KeyRange| async move {
            let place = |border: &[u8]| records.partition_point(|record| &record.key[..] < border);
            let records = records[place(&part.start)..place(&part.end)].to_vec();
            let row_file = Bytes::from(RecordChunk { format: RECORD_CHUNK_FORMAT, records }.encode_to_vec());
            self.send_row_file(&route, &table, row_file, deadline.within(STEP_TIME_MAX)).await
        };
        self.across_shards(table_id, range, deadline, send).await
    }

    /// Runs on the node that has received the piece's files.
    pub(super) async fn restore_indexes_here(&self, request: RestoreIndexesRequest, deadline: Deadline) -> Result<()> {
        let RestoreIndexesRequest { table_id, lease, piece } = request;
        let (table, piece) = (unfinished(&*self.fresh_catalog(deadline).await?, table_id)?, piece.unwrap_or_default());
        let range = KeyHead::of(table_id).range(&piece.start_key, &piece.end_key);
        if range.is_empty() || !table.range().covers(&range) {
            return Err(Error::invalid("the piece's keys are not a range of the table"));
        }
        let (files, _hold) = self.received_index_files(lease).await?;
        let (files, indexes) = (&files, &piece.indexes);
        let send = |table: Arc<Table>, route: ShardRoute, part: KeyRange| async move {
            let request = &AttachRequest {
                at: Some(shard_table(&route, &table)),
                start_key: part.start.into(),
                end_key: part.end.into(),
                indexes: indexes.clone(),
                files: files.clone(),
                holder: self.id(),
            };
            self.at_leader(route.id(), |node| self.attach_on(node, request.clone())).await
        };
        self.across_shards(table_id, range, deadline, send).await
    }

    async fn attach_on(&self, node: u64, request: AttachRequest) -> Result<Answer<()>> {
        if node == self.id() {
            return self.attach_here(request).await;
        }
        Ok(self.peer(node, Lane::Bulk)?.attach_index_files(request).await.map_err(Error::of_peer)?.into_inner().into())
    }

    pub(super) async fn finish_restore(&self, request: RestoredTables, deadline: Deadline) -> Result<()> {
        self.change_catalog(Command::FinishRestore(request.clone()), deadline).await?;
        let catalog = self.fresh_catalog(deadline).await.map_err(Error::unknown)?;
        for table_id in request.table_ids {
            if let Some(table) = catalog.table_by_id(table_id) {
                self.await_shards(table, deadline).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn abort_restore(&self, request: RestoredTables, deadline: Deadline) -> Result<()> {
        self.change_catalog(Command::AbortRestore(request), deadline).await.map(drop)
    }
}
