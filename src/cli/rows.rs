//! The commands that write and read rows.

use anyhow::{Context, Result, bail};
use concord::api::{GetRequest, Mutation, ScanRequest, StoredRow, WriteOutcome};
use concord::{Client, Source, Table, json};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::output::{Output, cells, column_names, table};
use super::search::Read;

const PAGE_ROWS: u64 = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load JSON Lines, replacing rows by key
    Load {
        table: String,
        /// "-" is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<String>,
    },
    /// Write one row, replacing any with its key
    Put {
        table: String,
        /// A JSON object
        row: String,
        /// Only if the row has this version; 0 means only if there is no row
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
    },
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
    /// Delete rows by key
    Delete {
        table: String,
        #[arg(required = true, allow_negative_numbers = true, value_name = "KEY")]
        keys: Vec<String>,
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
            Self::Load { table, files } => load(client, output, &table, &files).await,
            Self::Put { table, row, if_version } => put(client, output, &table, &row, if_version).await,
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
            Self::Delete { table, keys } => {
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
            Self::Scan { table, from, to, limit, read } => {
                let schema = Table::new(client.table(&table).await?);
                let [start, end] = [from, to].map(|key| key.map(|key| json::parse_key(&schema, &key)).transpose());
                scan(
                    client,
                    output,
                    &schema,
                    ScanRequest { table, start: start?, end: end?, limit: None, read: read.into() },
                    limit,
                )
                .await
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

async fn load(client: &Client, output: Output, table: &str, files: &[String]) -> Result<()> {
    let open = |file: &String| {
        if file == "-" { Ok(Source::stream("standard input", std::io::stdin())) } else { Source::file(file) }
    };
    let sources = files.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let bar = match sources.iter().map(Source::bytes).sum() {
        Some(bytes) => ProgressBar::new(bytes)
            .with_style(ProgressStyle::with_template("{wide_bar} {msg}, {bytes_per_sec}, {eta} left")?),
        None => ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {msg}, {bytes_per_sec}")?),
    };
    let show = |done: concord::LoadProgress| {
        bar.set_message(format!("{} rows", done.rows));
        bar.set_position(done.bytes);
    };
    let loaded = client.load(table, sources, show).await;
    bar.finish_and_clear();
    let rows = loaded?;
    output.print(json!({ "rows": rows }), || {
        format!("loaded {rows} row{} in {:.1} s", if rows == 1 { "" } else { "s" }, bar.elapsed().as_secs_f64())
    })
}

async fn put(client: &Client, output: Output, table: &str, row: &str, if_version: Option<u64>) -> Result<()> {
    let put = Mutation::put(json::parse_row(row.as_bytes())?);
    let result =
        client.mutate(table, if let Some(version) = if_version { put.if_version(version) } else { put }).await?;
    match (result.outcome(), result.version) {
        (WriteOutcome::ConditionFailed, 0) => bail!("nothing was written: there is no such row"),
        (WriteOutcome::ConditionFailed, version) => bail!("nothing was written: the row has version {version}"),
        (_, version) => output.print(json!({ "version": version }), || format!("written, at version {version}")),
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
        } else {
            let header = schema.columns.iter().map(|column| &column.name);
            output.print(json!(null), || table(header, rows.map(|row| cells(row).collect())))?;
        }
        request.start = page.next;
        if remaining == 0 || request.start.is_none() {
            return Ok(());
        }
    }
}
