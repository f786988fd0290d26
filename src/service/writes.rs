//! Puts, updates and deletes, routed by key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use concord_codec::{KEY_BYTES_MAX, Table, filter, version};
use concord_proto::internal::{RowWrite, ShardRoute, Write, row_write};
use concord_proto::v1::mutation::{Action, Condition};
use concord_proto::v1::{
    DeleteWhereRequest, DeleteWhereResponse, EveryRow, Filter, Mutation, ScanRequest, SearchRequest, WriteOutcome,
    WriteRequest, WriteResponse, WriteResult,
};
use futures::future::join_all;
use parking_lot::Mutex;

use crate::catalog::{Catalog, Route, name_range};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::{Error, ErrorKind, Result};

const BATCH_ROWS_MAX: usize = 100_000;
const BATCH_BYTES_MAX: usize = 32 << 20;
/// How many rows a delete by filter looks up at a time.
const DELETED_ROWS_MAX: u32 = 10_000;

fn encode(table: &Table, mutation: &Mutation) -> Result<RowWrite> {
    let (key, cells) = match &mutation.action {
        Some(Action::Put(row) | Action::Update(row)) => {
            table.encode_row_at(row, &mutation.raw_key).map(|row| (row.key, Some(row.cells.into())))?
        }
        Some(Action::Delete(key)) => (table.encode_key(key)?, None),
        None => return Err(Error::invalid("it is not a put, an update or a delete")),
    };
    let condition = match mutation.condition {
        Some(Condition::SourceVersion(source)) if !(1..=version::SOURCE_VERSION_MAX).contains(&source) => {
            return Err(Error::invalid(format!("a source version must be from 1 to {}", version::SOURCE_VERSION_MAX)));
        }
        Some(Condition::SourceVersion(source)) => Some(row_write::Condition::SourceVersion(source)),
        Some(Condition::IfVersion(expected)) => Some(row_write::Condition::IfVersion(expected)),
        None => None,
    };
    let mut updated_col_ids = Vec::new();
    if let Some(Action::Update(row)) = &mutation.action {
        updated_col_ids.extend(row.fields.iter().filter_map(|field| Some(table.column(&field.column).ok()?.col_id)));
        updated_col_ids.sort_unstable();
    }
    Ok(RowWrite { key: key.into(), cells, condition, updated_col_ids })
}

impl Member {
    pub(super) async fn write(self: &Arc<Self>, request: WriteRequest, deadline: Deadline) -> Result<WriteResponse> {
        self.write_if(&request.table, &request.mutations, None, deadline).await
    }

    async fn write_if(
        self: &Arc<Self>,
        table: &str,
        mutations: &[Mutation],
        only_if: Option<&Filter>,
        deadline: Deadline,
    ) -> Result<WriteResponse> {
        let count = mutations.len();
        if count > BATCH_ROWS_MAX {
            return Err(Error::invalid(format!("the batch has {count} rows, and the limit is {BATCH_ROWS_MAX}")));
        }
        // What one attempt has written is not sent again by the next.
        let results = Mutex::new(vec![None; count]);
        let attempt = |catalog, table| self.write_pending(catalog, table, mutations, only_if, &results, deadline);
        let outcome = self.with_table(table, deadline, attempt).await;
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
        self: &Arc<Self>,
        catalog: Arc<Catalog>,
        table: Arc<Table>,
        mutations: &[Mutation],
        only_if: Option<&Filter>,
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

        let only_if = only_if.map(|only_if| filter::bind(&table, only_if)).transpose()?;
        let (table, clock) = (&*table, version::at(SystemTime::now()));
        let propose = |(route, numbers, rows): (&ShardRoute, Vec<usize>, _)| {
            let shard = route.described().clone();
            let write = Write {
                epoch: shard.epoch,
                table_id: table.table_id,
                schema_version: table.version,
                clock,
                rows,
                only_if: only_if.clone(),
            };
            async move {
                let outcome = self.write_to_shard(shard.id, write, deadline).await;
                let outcome = outcome.map_err(|error| error.within(name_range(table, &shard)))?;
                let mut results = results.lock();
                numbers.into_iter().zip(outcome).for_each(|(number, result)| results[number] = Some(result));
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

    pub(super) async fn delete_where(
        self: &Arc<Self>,
        request: DeleteWhereRequest,
        deadline: Deadline,
    ) -> Result<DeleteWhereResponse> {
        if request.filter.is_none() && request.within.is_empty() {
            return Err(Error::invalid(
                "name the rows with a filter or with sharding columns; to delete all, drop the table",
            ));
        }
        let mut deleted = 0;
        match self.delete_found(request, &mut deleted, deadline).await {
            Ok(()) => Ok(DeleteWhereResponse { deleted }),
            Err(error) if deleted == 0 => Err(error),
            Err(error) => Err(Error::unknown(format!("{deleted} rows were deleted, and then: {}", error.repeatable()))),
        }
    }

    /// The filter is checked again as each delete is applied, so a row that has changed since is kept.
    async fn delete_found(
        self: &Arc<Self>,
        request: DeleteWhereRequest,
        deleted: &mut u64,
        deadline: Deadline,
    ) -> Result<()> {
        let DeleteWhereRequest { table, filter, within } = request;
        let only_if = filter.clone().unwrap_or_else(|| Filter::and([]));
        let schema = self.fresh_catalog(deadline).await?.table(&table)?.clone();
        let mut scan =
            ScanRequest { table: table.clone(), filter, within, limit: Some(DELETED_ROWS_MAX), ..Default::default() };
        // An index has the values side by side, and finds the rows without reading any.
        let index = schema.fulltext_indexes.iter().find(|index| !index.replacement && scan.filter.is_some());
        let mut search = index.map(|index| SearchRequest {
            filter: scan.filter.clone(),
            within: scan.within.clone(),
            limit: scan.limit,
            no_score: true,
            keys_only: true,
            ..SearchRequest::matching(&table, &index.name, EveryRow {})
        });
        loop {
            let (keys, is_last): (Vec<_>, _) = if let Some(request) = search.take() {
                let page;
                (page, search) = self.search_page(request, deadline).await?;
                (page.hits.into_iter().map(|hit| hit.key).collect(), search.is_none())
            } else {
                let page = self.scan_page(&scan, true, deadline).await?;
                scan.start = page.next;
                (page.rows.into_iter().map(|row| row.key).collect(), scan.start.is_none())
            };
            let deletes: Vec<_> = keys.into_iter().flatten().map(Mutation::delete).collect();
            for batch in deletes.chunks(BATCH_BYTES_MAX / (2 * KEY_BYTES_MAX)) {
                let write = || self.write_if(&table, batch, Some(&only_if), deadline);
                let results = deadline.within(PATIENCE).retry(write).await?.results;
                *deleted += results.iter().filter(|result| result.outcome() == WriteOutcome::Deleted).count() as u64;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
