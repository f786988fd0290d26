//! The commands that write and read rows.

use anyhow::{Context, Result, bail};
use concord::api::{DeleteWhereRequest, GetRequest, Key, Mutation, Row, ScanRequest, StoredRow, WriteOutcome};
use concord::{Client, Table, json};
use serde_json::{Value as Json, json};

use super::choice::{Choice, Read};
use super::output::{Output, cells, column_names, raw_key, raw_key_line, rows_text, table, with_notes};

const PAGE_ROWS: u64 = 1000;
/// The member that shows a raw key in a row's JSON. No column can have this name.
const KEY_MEMBER: &str = "@key";

#[derive(clap::Args)]
pub struct Change {
    table: String,
    /// A JSON object
    row: String,
    /// Only if the row has this version; 0 means only if there is no row
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    /// Only if this is newer than the row's version, which it then becomes
    #[arg(long, value_name = "VERSION", conflicts_with = "if_version")]
    source_version: Option<u64>,
    /// The imported row with this raw key, as a search or scan shows it
    #[arg(long, value_name = "KEY")]
    raw_key: Option<String>,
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
        /// A value or, for a key of several columns, a JSON array; or a raw key, as {"raw":"…"}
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
        /// Only rows older than this version; older writes to these keys are then refused
        #[arg(long, value_name = "VERSION", conflicts_with = "Choice")]
        source_version: Option<u64>,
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
                let StoredRow { key, row, version } =
                    found.with_context(|| format!("table `{table}` has no row with key {key}"))?;
                let row = row.unwrap_or_default();
                let object = row_json(&row, key.as_ref());
                let object = if with_version { json!({ "row": object, "version": version }) } else { object };
                let lines = column_names(&row).zip(cells(&row)).map(|(name, cell)| format!("{name}: {cell}\n"));
                let key = raw_key(key.as_ref()).map_or(String::new(), |key| format!(", key {key}"));
                output.print(object, || format!("{}(version {version}{key})", lines.collect::<String>()))
            }
            Self::Delete { table, keys, choice, .. } if keys.is_empty() => {
                let ScanRequest { filter, within, .. } = choice.scan(client, &table).await?;
                let deleted = client.delete_where(DeleteWhereRequest { table, filter, within }).await?;
                output.print(json!({ "deleted": deleted }), || format!("deleted {}", rows_text(deleted)))
            }
            Self::Delete { table, keys, source_version, .. } => {
                let schema = Table::new(client.table(&table).await?);
                let delete =
                    |key: Key| source_version.into_iter().fold(Mutation::delete(key), Mutation::source_version);
                let deletes =
                    keys.iter().map(|key| json::parse_key(&schema, key).map(delete)).collect::<Result<_, _>>()?;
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
        let raw_key = self.raw_key.as_deref().map(json::parse_raw_key).transpose()?;
        let mutation = action(json::parse_row(self.row.as_bytes())?).at_raw_key(raw_key.unwrap_or_default());
        let mutation = self.if_version.into_iter().fold(mutation, Mutation::if_version);
        let mutation = self.source_version.into_iter().fold(mutation, Mutation::source_version);
        let result = client.mutate(&self.table, mutation).await?;
        match (result.outcome(), result.version) {
            (WriteOutcome::ConditionFailed | WriteOutcome::Absent, 0) => {
                bail!("nothing was written: there is no such row")
            }
            (WriteOutcome::ConditionFailed, version) => bail!("nothing was written: the row has version {version}"),
            (_, version) => output.print(json!({ "version": version }), || format!("written, at version {version}")),
        }
    }
}

fn row_json(row: &Row, key: Option<&Key>) -> Json {
    let mut object = json::from_row(row);
    if let Some(key) = raw_key(key) {
        object[KEY_MEMBER] = key;
    }
    object
}

/// A table, with each raw key below its row.
fn page_text(schema: &Table, rows: &[StoredRow]) -> String {
    let header = schema.columns.iter().map(|column| &column.name);
    let text = table(header, rows.iter().map(|stored| stored.row.iter().flat_map(cells).collect()));
    with_notes(&text, rows.iter().map(|stored| raw_key_line(stored.key.as_ref()).into_iter().collect()))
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
        if output.json {
            let mut rows =
                page.rows.iter().filter_map(|stored| Some(row_json(stored.row.as_ref()?, stored.key.as_ref())));
            rows.try_for_each(|row| output.print(row, String::new))?;
        } else if !page.rows.is_empty() || page.next.is_none() {
            output.print(json!(null), || page_text(schema, &page.rows))?;
        }
        request.start = page.next;
        if remaining == 0 || request.start.is_none() {
            return Ok(());
        }
    }
}
