//! Reading the workloads' tables, which all have the key `id`.

use anyhow::Result;
use concord::Client;
use concord::api::{Row, ScanRequest};

/// -1, which no searched table has, stands for a missing id.
pub fn id_of(row: &Row) -> i64 {
    row.get("id").and_then(|id| id.as_int()).unwrap_or(-1)
}

/// Of a table that fits one page.
pub async fn all_rows(client: &Client, table: &str) -> Result<Vec<Row>> {
    let scan = ScanRequest { table: table.into(), limit: Some(10_000), ..ScanRequest::default() };
    Ok(client.scan(scan).await?.rows.into_iter().filter_map(|stored| stored.row).collect())
}
