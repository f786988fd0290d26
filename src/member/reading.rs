//! Choosing a replica to read from, and reading from this node's.
//!
//! A read needs a view with all that a barrier names, which was sent after it arrived. It checks the
//! epoch, the freeze and the schema version inside that view.

use std::collections::HashSet;

use bytes::Bytes;
use concord_codec::{KeyRange, Table, filter};
use concord_proto::internal::{RawRow, ReadRowsRequest, RowList, ShardRoute, ShardTable, ShardTableStatus};
use concord_proto::v1::ReadMode;
use concord_raft::node_of;
use concord_shard::{Fault, ShardView};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{Member, Replica};
use crate::catalog::{Route, name_range};
use crate::deadline::{Deadline, PATIENCE};
use crate::{Error, Result};

/// A scan with a filter ends its page after passing over this much, so that each call is short.
const SKIPPED_BYTES_MAX: usize = 32 << 20;

pub(crate) fn shard_table(route: &ShardRoute, table: &Table) -> ShardTable {
    ShardTable {
        shard_id: route.id(),
        epoch: route.described().epoch,
        table_id: table.table_id,
        schema_version: table.version,
    }
}

/// The nodes that have failed one request, which its next attempts go around.
#[derive(Default)]
pub(crate) struct Detours(Mutex<HashSet<u64>>);

impl Detours {
    /// This node if it can, or else one of `preferred`, or else any.
    pub fn choose(&self, member: &Member, route: &ShardRoute, preferred: impl Fn(u64) -> bool) -> u64 {
        let mut failed = self.0.lock();
        let nodes = || route.voters.iter().copied().map(node_of);
        if nodes().all(|node| failed.contains(&node)) {
            failed.retain(|&node| !route.has_replica_on(node));
        }
        // The last term spreads the reads of nodes that have no replica.
        let rank = |&node: &u64| {
            (
                node != member.id(),
                member.peers().is_suspect(node),
                !preferred(node),
                (node + member.id() + route.id()) % 3,
            )
        };
        nodes().filter(|node| !failed.contains(node)).min_by_key(rank).unwrap_or(member.id())
    }

    /// Notes that a node could not answer for a shard, and names the shard's range in the error.
    pub fn failed(&self, member: &Member, node: u64, table: &Table, route: &ShardRoute, error: Error) -> Error {
        let error = error.repeatable();
        if !error.is_retryable() {
            return error;
        }
        self.0.lock().insert(node);
        member.peers().suspect(node);
        error.within(format!("{} cannot answer on node {node}", name_range(table, route.described())))
    }
}

impl Replica {
    /// Returns the log index that a view must have for this read, which the newest view then has.
    pub async fn pass_barrier(&self, read: ReadMode, deadline: Deadline) -> Result<u64> {
        match read {
            _ if concord_hooks::planted("no-read-barrier") => Ok(0),
            ReadMode::Linearizable => deadline.within(PATIENCE).limit(self.group.read_barrier()).await,
            ReadMode::Local => Ok(0),
        }
    }
}

pub(crate) fn check_view(view: &ShardView, at: &ShardTable) -> Result<()> {
    view.state().check_epoch(at.epoch)?;
    view.state().check_table(at.table_id, at.schema_version)?;
    Ok(())
}

impl Member {
    pub async fn read_rows_here(&self, request: ReadRowsRequest, deadline: Deadline) -> Result<RowList> {
        let at = request.at.unwrap_or_default();
        let replica = self.replica(at.shard_id)?;
        replica.pass_barrier(request.read(), deadline).await?;
        let view = replica.shard.view();
        check_view(&view, &at)?;
        let Some(end_key) = &request.end_key else {
            let row = |version, cells: &[u8]| RawRow {
                key: request.start_key.clone(),
                version,
                cells: Bytes::copy_from_slice(cells),
            };
            return Ok(RowList { rows: view.with_row(&request.start_key, row)?.into_iter().collect(), next_key: None });
        };
        let range = KeyRange::new(&request.start_key, end_key).intersection(&view.state().range());
        Ok(spawn_blocking(move || scan(&view, &range, &request)).await??)
    }

    /// Which version of a table a shard has, and how far its indexes are.
    pub async fn describe_table_here(&self, at: ShardTable, deadline: Deadline) -> Result<ShardTableStatus> {
        let replica = self.replica(at.shard_id)?;
        replica.pass_barrier(ReadMode::Linearizable, deadline).await?;
        let view = replica.shard.view();
        view.state().check_epoch(at.epoch)?;
        let describe = move || ShardTableStatus {
            schema_version: view.state().table(at.table_id).map_or(0, |table| table.version),
            indexes: view
                .state()
                .levels()
                .of_table(at.table_id)
                .map(|index| replica.shard.index_status(index.meta().key()))
                .collect(),
        };
        Ok(spawn_blocking(describe).await?)
    }
}

/// Stops after the row that reaches a limit.
fn scan(view: &ShardView, range: &KeyRange, request: &ReadRowsRequest) -> Result<RowList, Fault> {
    let (mut list, mut bytes, mut skipped_bytes) = (RowList::default(), 0, 0);
    view.scan(range, |key, version, cells| {
        if list.rows.len() >= request.rows_max as usize
            || bytes >= request.bytes_max
            || skipped_bytes >= SKIPPED_BYTES_MAX
        {
            list.next_key = Some(Bytes::copy_from_slice(key));
        } else if request.filter.as_ref().map_or(Ok(true), |predicate| filter::passes(predicate, cells))? {
            let cells = if request.keys_only { Bytes::new() } else { Bytes::copy_from_slice(cells) };
            bytes += (key.len() + cells.len()) as u64;
            list.rows.push(RawRow { key: Bytes::copy_from_slice(key), version, cells });
        } else {
            skipped_bytes += key.len() + cells.len();
        }
        Ok::<_, Fault>(list.next_key.is_none())
    })?;
    Ok(list)
}
