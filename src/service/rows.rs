//! Writes, gets and scans, routed by key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use concord_codec::{KeyRange, Table, version};
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{RawRow, ReadRowsRequest, RowWrite, ShardRoute, Write, row_write};
use concord_proto::v1::mutation::{Action, Condition};
use concord_proto::v1::{
    GetRequest, GetResponse, Key, Mutation, ScanRequest, ScanResponse, StoredRow, WriteRequest, WriteResponse,
    WriteResult,
};
use concord_raft::Lane;
use futures::future::join_all;
use parking_lot::Mutex;

use crate::catalog::{Catalog, Route, name_range};
use crate::deadline::Deadline;
use crate::member::{Detours, Member, shard_table};
use crate::{Error, ErrorKind, Result};

const BATCH_ROWS_MAX: usize = 100_000;
const BATCH_BYTES_MAX: usize = 32 << 20;
const SCAN_ROWS_DEFAULT: u32 = 100;
const SCAN_ROWS_MAX: u32 = 10_000;
/// A page ends early once it has this much.
const SCAN_BYTES: u64 = 8 << 20;

fn encode(table: &Table, mutation: &Mutation) -> Result<RowWrite> {
    let (key, cells) = match &mutation.action {
        Some(Action::Put(row)) => table.encode_row(row).map(|row| (row.key, Some(row.cells.into())))?,
        Some(Action::Delete(key)) => (table.encode_key(key)?, None),
        None => return Err(Error::invalid("it is neither a put nor a delete")),
    };
    let condition = match mutation.condition {
        Some(Condition::SourceVersion(source)) if !(1..=version::SOURCE_VERSION_MAX).contains(&source) => {
            return Err(Error::invalid(format!("a source version must be from 1 to {}", version::SOURCE_VERSION_MAX)));
        }
        Some(Condition::SourceVersion(source)) => Some(row_write::Condition::SourceVersion(source)),
        Some(Condition::IfVersion(expected)) => Some(row_write::Condition::IfVersion(expected)),
        None => None,
    };
    Ok(RowWrite { key: key.into(), cells, condition })
}

fn decode(table: &Table, row: &RawRow) -> Result<StoredRow> {
    Ok(StoredRow {
        key: Some(table.decode_key(&row.key)?),
        row: Some(table.decode_row(&row.cells)?),
        version: row.version,
    })
}

impl Member {
    pub(super) async fn write(&self, request: WriteRequest, deadline: Deadline) -> Result<WriteResponse> {
        let count = request.mutations.len();
        if count > BATCH_ROWS_MAX {
            return Err(Error::invalid(format!("the batch has {count} rows, and the limit is {BATCH_ROWS_MAX}")));
        }
        // What one attempt has written is not sent again by the next.
        let results = Mutex::new(vec![None; count]);
        let attempt = |catalog, table| self.write_pending(catalog, table, &request.mutations, &results, deadline);
        let outcome = self.with_table(&request.table, deadline, attempt).await;
        let results: Vec<WriteResult> = results.into_inner().into_iter().flatten().collect();
        match outcome {
            Ok(()) => Ok(WriteResponse { results }),
            Err(error) if results.is_empty() => Err(error),
            Err(error) => Err(Error::unknown(format!(
                "{} of {count} rows were applied, and for the rest: {error}",
                results.len()
            ))),
        }
    }

    async fn write_pending(
        &self,
        catalog: Arc<Catalog>,
        table: Arc<Table>,
        mutations: &[Mutation],
        results: &Mutex<Vec<Option<WriteResult>>>,
        deadline: Deadline,
    ) -> Result<()> {
        let mut by_shard: BTreeMap<u64, (&ShardRoute, Vec<usize>, Vec<RowWrite>)> = BTreeMap::new();
        let mut bytes = 0;
        for (number, (mutation, _)) in
            mutations.iter().zip(&*results.lock()).enumerate().filter(|(_, (_, done))| done.is_none())
        {
            let blame = |error: Error| {
                if mutations.len() > 1 { error.within(format!("row {} of the batch", number + 1)) } else { error }
            };
            let row = encode(&table, mutation).map_err(blame)?;
            bytes += row.key.len() + row.cells.as_ref().map_or(0, Bytes::len);
            let route = catalog.route_of(&row.key)?;
            let (_, numbers, rows) = by_shard.entry(route.id()).or_insert_with(|| (route, Vec::new(), Vec::new()));
            numbers.push(number);
            rows.push(row);
        }
        if bytes > BATCH_BYTES_MAX {
            return Err(Error::invalid(format!(
                "the batch is {bytes} bytes, and the limit is {BATCH_BYTES_MAX}; send smaller ones"
            )));
        }
        let overloaded = |_| Error::exhausted("the node has too many writes under way; retry later");
        let _budget = self.write_budget.try_acquire_many(bytes as u32 + 1024).map_err(overloaded)?;

        let (table, clock) = (&*table, version::at(SystemTime::now()));
        let propose = |(route, numbers, rows): (&ShardRoute, Vec<usize>, _)| {
            let shard = route.described().clone();
            let write =
                Write { epoch: shard.epoch, table_id: table.table_id, schema_version: table.version, clock, rows };
            async move {
                let outcome = self.change_shard(shard.id, Command::Write(write), deadline).await;
                let outcome = outcome.map_err(|error| error.within(name_range(table, &shard)))?;
                let mut results = results.lock();
                numbers.into_iter().zip(outcome.results).for_each(|(number, result)| results[number] = Some(result));
                Ok(())
            }
        };
        let writes: Vec<_> = by_shard.into_values().map(propose).collect();
        let failures = join_all(writes).await.into_iter().filter_map(Result::err);
        // The failure that forbids a retry is the one to report.
        failures
            .max_by_key(|error: &Error| {
                (error.kind() == ErrorKind::OutcomeUnknown, error.kind() != ErrorKind::Unavailable)
            })
            .map_or(Ok(()), Err)
    }

    async fn read_rows(
        &self,
        table: &Table,
        route: &ShardRoute,
        request: ReadRowsRequest,
        detours: &Detours,
        deadline: Deadline,
    ) -> Result<Vec<RawRow>> {
        let (node, request) = (
            detours.choose(self, route, |_| false),
            ReadRowsRequest { at: Some(shard_table(route, table)), ..request },
        );
        let read = async {
            if node == self.id() {
                return self.read_rows_here(request, deadline).await;
            }
            Ok(self.peer(node, Lane::Log)?.read_rows(request).await.map_err(Error::of_peer)?.into_inner())
        };
        deadline
            .limit(read)
            .await
            .map(|list| list.rows)
            .map_err(|error| detours.failed(self, node, table, route, error))
    }

    pub(super) async fn get(&self, request: GetRequest, deadline: Deadline) -> Result<GetResponse> {
        let (key, detours) = (&request.key.unwrap_or_default(), &Detours::default());
        let attempt = |catalog: Arc<Catalog>, table: Arc<Table>| async move {
            let start_key: Bytes = table.encode_key(key)?.into();
            let route = catalog.route_of(&start_key)?;
            let read = ReadRowsRequest { start_key, read: request.read, ..ReadRowsRequest::default() };
            let rows = self.read_rows(&table, route, read, detours, deadline).await?;
            Ok(GetResponse { found: rows.first().map(|row| decode(&table, row)).transpose()? })
        };
        self.with_table(&request.table, deadline, attempt).await
    }

    pub(super) async fn scan(&self, request: ScanRequest, deadline: Deadline) -> Result<ScanResponse> {
        let limit = request.limit.unwrap_or(SCAN_ROWS_DEFAULT);
        if limit > SCAN_ROWS_MAX {
            return Err(Error::invalid(format!(
                "the scan asks for {limit} rows, and the limit is {SCAN_ROWS_MAX}; read it in pages"
            )));
        }
        let (request, detours) = (&request, &Detours::default());
        let attempt = |catalog: Arc<Catalog>, table: Arc<Table>| async move {
            let border = |key: &Option<Key>, outer: &Vec<u8>| {
                key.as_ref().map_or(Ok(outer.clone()), |key| table.encode_key_prefix(key))
            };
            let range = KeyRange {
                start: border(&request.start, &table.range().start)?,
                end: border(&request.end, &table.range().end)?,
            };
            // One row more than the page says where the next page starts.
            let (mut rows, mut bytes) = (Vec::<RawRow>::new(), 0);
            let is_full =
                |rows: &[RawRow], bytes| rows.len() > limit as usize || (bytes >= SCAN_BYTES && rows.len() > 1);
            for route in catalog.routes_in(&range)? {
                let read = ReadRowsRequest {
                    start_key: range.start.clone().into(),
                    end_key: Some(range.end.clone().into()),
                    rows_max: limit + 1 - rows.len() as u32,
                    bytes_max: SCAN_BYTES.saturating_sub(bytes),
                    read: request.read,
                    at: None,
                };
                let more = self.read_rows(&table, route, read, detours, deadline).await?;
                bytes += more.iter().map(|row| row.cells.len() as u64).sum::<u64>();
                rows.extend(more);
                if is_full(&rows, bytes) {
                    break;
                }
            }
            let next = if is_full(&rows, bytes) {
                rows.pop().map(|row| table.decode_key(&row.key)).transpose()?
            } else {
                None
            };
            Ok(ScanResponse { rows: rows.iter().map(|row| decode(&table, row)).collect::<Result<_>>()?, next })
        };
        self.with_table(&request.table, deadline, attempt).await
    }
}
