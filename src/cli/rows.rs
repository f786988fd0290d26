//! The commands that write and read rows.

use anyhow::{Context, Result, bail};
use concord::api::{
    DeleteWhereRequest, Field, Filter, GetRequest, Mutation, Row, ScanRequest, StoredRow, WriteOutcome,
};
use concord::{Client, Table, json};
use serde_json::json;

use super::output::{Output, cells, column_names, rows_text, table};
use super::search::Read;

const PAGE_ROWS: u64 = 1000;

/// Which rows a command is about.
#[derive(clap::Args)]
pub struct Choice {
    /// Such as "year >= 2000 and (kind in (pot, 'frying pan') or price is null)"
    #[arg(long, value_name = "CONDITION")]
    pub filter: Option<String>,
    /// Only the rows with this value in a sharding column
    #[arg(long, value_name = "COLUMN=VALUE")]
    within: Vec<String>,
}

impl Choice {
    /// A scan of those rows.
    pub async fn scan(&self, client: &Client, table: &str) -> Result<ScanRequest> {
        let mut request = ScanRequest {
            table: table.to_owned(),
            filter: self.filter.as_ref().map(Filter::text),
            ..Default::default()
        };
        if !self.within.is_empty() {
            let schema = client.table(table).await?;
            for pair in &self.within {
                let (name, value) = pair.split_once('=').context("--within takes COLUMN=VALUE, such as tenant=acme")?;
                let column = schema.column(name)?;
                request
                    .within
                    .push(Field { column: column.name.clone(), value: Some(json::parse_bare(column, value)) });
            }
        }
        Ok(request)
    }
}

#[derive(clap::Args)]
pub struct Change {
    table: String,
    /// A JSON object
    row: String,
    /// Only if the row has this version; 0 means only if there is no row
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write one row, replacing any with its key
    Put(Change),
    /// Change some columns of one row, and keep its others
    Update(Change),
    /// Print one row; exits with 1 if there is none
    Get {
        table: String,
        /// A value or, for a key of several columns, a JSON array
        #[arg(allow_hyphen_values = true)]
        key: String,
        /// With --json, print {"row":…,"version":…}
        #[arg(long)]
        with_version: bool,
        #[arg(long, value_enum, default_value_t)]
        read: Read,
    },
    /// Delete rows by key, by a filter, or by their sharding columns
    Delete {
        table: String,
        #[arg(
            required_unless_present = "Choice",
            conflicts_with = "Choice",
            allow_negative_numbers = true,
            value_name = "KEY"
        )]
        keys: Vec<String>,
        #[command(flatten)]
        choice: Choice,
    },
    /// Print rows in key order; with --json, one object on each line
    Scan {
        table: String,
        /// The first key
        #[arg(long, allow_hyphen_values = true, value_name = "KEY")]
        from: Option<String>,
        /// The first key not to print
        #[arg(long, allow_hyphen_values = true, value_name = "KEY")]
        to: Option<String>,
        #[arg(long, default_value_t = 100)]
        limit: u64,
        #[command(flatten)]
        choice: Choice,
        #[arg(long, value_enum, default_value_t)]
        read: Read,
    },
    /// Move a table's newest rows into an index file now
    Flush { table: String },
    /// Merge the files of a table's indexes now
    Compact { table: String },
}

impl Command {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Put(change) => change.run(client, output, Mutation::put).await,
            Self::Update(change) => change.run(client, output, Mutation::update).await,
            Self::Get { table, key, with_version, read } => {
                let parsed = json::parse_key(&Table::new(client.table(&table).await?), &key)?;
                let found =
                    client.get_with(GetRequest { table: table.clone(), key: Some(parsed), read: read.into() }).await?;
                let StoredRow { row, version, .. } =
                    found.with_context(|| format!("table `{table}` has no row with key {key}"))?;
                let row = row.unwrap_or_default();
                let object = if with_version {
                    json!({ "row": json::from_row(&row), "version": version })
                } else {
                    json::from_row(&row)
                };
                let lines = column_names(&row).zip(cells(&row)).map(|(name, cell)| format!("{name}: {cell}\n"));
                output.print(object, || format!("{}(version {version})", lines.collect::<String>()))
            }
            Self::Delete { table, keys, choice } if keys.is_empty() => {
                let ScanRequest { filter, within, .. } = choice.scan(client, &table).await?;
                let deleted = client.delete_where(DeleteWhereRequest { table, filter, within }).await?;
                output.print(json!({ "deleted": deleted }), || format!("deleted {}", rows_text(deleted)))
            }
            Self::Delete { table, keys, .. } => {
                let schema = Table::new(client.table(&table).await?);
                let deletes = keys
                    .iter()
                    .map(|key| json::parse_key(&schema, key).map(Mutation::delete))
                    .collect::<Result<_, _>>()?;
                let deleted = client
                    .write(&table, deletes)
                    .await?
                    .iter()
                    .filter(|result| result.outcome() == WriteOutcome::Deleted)
                    .count();
                output.print(json!({ "deleted": deleted }), || format!("deleted {deleted} of {} rows", keys.len()))
            }
            Self::Scan { table, from, to, limit, choice, read } => {
                let schema = Table::new(client.table(&table).await?);
                let [start, end] = [from, to].map(|key| key.map(|key| json::parse_key(&schema, &key)).transpose());
                let request =
                    ScanRequest { start: start?, end: end?, read: read.into(), ..choice.scan(client, &table).await? };
                scan(client, output, &schema, request, limit).await
            }
            Self::Flush { table } => {
                client.flush(&table).await?;
                output.done(format!("table {table} is flushed"))
            }
            Self::Compact { table } => {
                client.compact(&table).await?;
                output.done(format!("table {table} is compacted"))
            }
        }
    }
}

impl Change {
    async fn run(self, client: &Client, output: Output, action: fn(Row) -> Mutation) -> Result<()> {
        let mutation = action(json::parse_row(self.row.as_bytes())?);
        let result =
            client.mutate(&self.table, self.if_version.into_iter().fold(mutation, Mutation::if_version)).await?;
        match (result.outcome(), result.version) {
            (WriteOutcome::ConditionFailed | WriteOutcome::Absent, 0) => {
                bail!("nothing was written: there is no such row")
            }
            (WriteOutcome::ConditionFailed, version) => bail!("nothing was written: the row has version {version}"),
            (_, version) => output.print(json!({ "version": version }), || format!("written, at version {version}")),
        }
    }
}

async fn scan(
    client: &Client,
    output: Output,
    schema: &Table,
    mut request: ScanRequest,
    mut remaining: u64,
) -> Result<()> {
    loop {
        let page = client.scan(ScanRequest { limit: Some(remaining.min(PAGE_ROWS) as u32), ..request.clone() }).await?;
        remaining -= page.rows.len() as u64;
        let rows = page.rows.iter().filter_map(|stored| stored.row.as_ref());
        if output.json {
            rows.into_iter().try_for_each(|row| output.print(json::from_row(row), String::new))?;
        } else if !page.rows.is_empty() || page.next.is_none() {
            let header = schema.columns.iter().map(|column| &column.name);
            output.print(json!(null), || table(header, rows.map(|row| cells(row).collect())))?;
        }
        request.start = page.next;
        if remaining == 0 || request.start.is_none() {
            return Ok(());
        }
    }
}
