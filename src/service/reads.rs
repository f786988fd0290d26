//! Gets and scans, routed by key.

use std::sync::Arc;

use bytes::Bytes;
use concord_codec::{KeyRange, Table, filter};
use concord_proto::internal::{RawRow, ReadRowsRequest, RowList, ShardRoute};
use concord_proto::v1::{GetRequest, GetResponse, Key, ScanRequest, ScanResponse, StoredRow};
use concord_raft::Lane;

use crate::catalog::Catalog;
use crate::deadline::Deadline;
use crate::member::{Detours, Member, shard_table};
use crate::{Error, Result};

const SCAN_ROWS_DEFAULT: u32 = 100;
const SCAN_ROWS_MAX: u32 = 10_000;
/// A page ends early once it has this much.
const SCAN_BYTES: u64 = 8 << 20;

fn decode(table: &Table, row: &RawRow) -> Result<StoredRow> {
    Ok(StoredRow {
        key: Some(table.decode_key(&row.key)?),
        row: Some(table.decode_row(&row.cells)?),
        version: row.version,
    })
}

impl Member {
    async fn read_rows(
        &self,
        table: &Table,
        route: &ShardRoute,
        request: ReadRowsRequest,
        detours: &Detours,
        deadline: Deadline,
    ) -> Result<RowList> {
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
        deadline.limit(read).await.map_err(|error| detours.failed(self, node, table, route, error))
    }

    pub(super) async fn get(&self, request: GetRequest, deadline: Deadline) -> Result<GetResponse> {
        let (key, detours) = (&request.key.unwrap_or_default(), &Detours::default());
        let attempt = |catalog: Arc<Catalog>, table: Arc<Table>| async move {
            let start_key: Bytes = table.encode_key(key)?.into();
            let route = catalog.route_of(&start_key)?;
            let read = ReadRowsRequest { start_key, read: request.read, ..ReadRowsRequest::default() };
            let rows = self.read_rows(&table, route, read, detours, deadline).await?.rows;
            Ok(GetResponse { found: rows.first().map(|row| decode(&table, row)).transpose()? })
        };
        self.with_table(&request.table, deadline, attempt).await
    }

    pub(super) async fn scan(&self, request: ScanRequest, deadline: Deadline) -> Result<ScanResponse> {
        self.scan_page(&request, false, deadline).await
    }

    /// With `keys_only`, every row comes back as if it were all NULL.
    pub(super) async fn scan_page(
        &self,
        request: &ScanRequest,
        keys_only: bool,
        deadline: Deadline,
    ) -> Result<ScanResponse> {
        let limit = request.limit.unwrap_or(SCAN_ROWS_DEFAULT);
        if limit > SCAN_ROWS_MAX {
            return Err(Error::invalid(format!(
                "the scan asks for {limit} rows, and the limit is {SCAN_ROWS_MAX}; read it in pages"
            )));
        }
        let detours = &Detours::default();
        let attempt = |catalog: Arc<Catalog>, table: Arc<Table>| async move {
            let border = |key: &Option<Key>, outer: &Vec<u8>| {
                key.as_ref().map_or(Ok(outer.clone()), |key| table.encode_key_prefix(key))
            };
            let outer = table.range_within(&request.within)?;
            let range =
                KeyRange { start: border(&request.start, &outer.start)?, end: border(&request.end, &outer.end)? };
            let range = range.intersection(&outer);
            let filter = request.filter.as_ref().map(|filter| filter::bind(&table, filter)).transpose()?;

            let (mut page, mut bytes) = (ScanResponse::default(), 0);
            for route in catalog.routes_in(&range)? {
                let read = ReadRowsRequest {
                    start_key: range.start.clone().into(),
                    end_key: Some(range.end.clone().into()),
                    rows_max: limit.saturating_sub(page.rows.len() as u32),
                    bytes_max: SCAN_BYTES.saturating_sub(bytes),
                    read: request.read,
                    filter: filter.clone(),
                    keys_only,
                    at: None,
                };
                let RowList { rows, next_key } = self.read_rows(&table, route, read, detours, deadline).await?;
                for row in rows {
                    bytes += (row.key.len() + row.cells.len()) as u64;
                    page.rows.push(decode(&table, &row)?);
                }
                if let Some(key) = next_key {
                    return Ok(ScanResponse { next: Some(table.decode_key(&key)?), ..page });
                }
            }
            Ok(page)
        };
        self.with_table(&request.table, deadline, attempt).await
    }
}
