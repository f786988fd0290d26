//! `concord table` and `concord index`.

use anyhow::{Context, Result};
use concord::Client;
use concord::api::{
    AlterTableRequest, ColumnSpec, ColumnType, CreateTableRequest, IndexSpec, IndexState, IndexStatus,
    ShardIndexStatus, TableSchema,
};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value as Json, json};

use super::analyze::PARSER_HELP;
use super::output::{Output, list, size, table};

#[derive(clap::Subcommand)]
pub enum TableCommand {
    /// Create a table. Types are text, int, unsigned, float, decimal, bool, timestamp, date, datetime, time and bytes
    Create {
        table: String,
        /// The primary key, of int or text columns
        #[arg(long, required = true, value_delimiter = ',', value_name = "NAME:TYPE[,…]", value_parser = column)]
        key: Vec<ColumnSpec>,
        /// The other columns, which may be NULL
        #[arg(long, value_delimiter = ',', value_name = "NAME:TYPE[,…]", value_parser = column)]
        columns: Vec<ColumnSpec>,
        /// Keep rows with equal values of these columns together, for searches --within them
        #[arg(long, value_delimiter = ',', value_name = "NAME[,…]")]
        shard_by: Vec<String>,
    },
    /// Add and drop columns
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        table: String,
        #[arg(long, group = "change", value_delimiter = ',', value_name = "NAME:TYPE[,…]", value_parser = column)]
        add: Vec<ColumnSpec>,
        #[arg(long, group = "change", value_delimiter = ',', value_name = "NAME[,…]")]
        drop: Vec<String>,
    },
    /// List the tables
    List,
    /// Show a table's columns and indexes
    Show { table: String },
    /// Drop a table with its rows and indexes
    Drop { table: String },
}

#[derive(clap::Args)]
pub struct IndexName {
    table: String,
    index: String,
}

#[derive(clap::Args)]
pub struct Build {
    #[command(flatten)]
    name: IndexName,
    /// Return once the build has begun
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Subcommand)]
pub enum IndexCommand {
    /// Create an index over one or more text columns
    Create {
        #[command(flatten)]
        build: Build,
        #[arg(long, required = true, value_delimiter = ',', value_name = "NAME[,…]")]
        columns: Vec<String>,
        #[arg(long, default_value = "standard", help = PARSER_HELP)]
        parser: String,
    },
    /// Build an index anew with other columns or another parser; the old one serves meanwhile
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        #[command(flatten)]
        build: Build,
        #[arg(long, group = "change", value_delimiter = ',', value_name = "NAME[,…]")]
        columns: Vec<String>,
        #[arg(long, group = "change", help = PARSER_HELP)]
        parser: Option<String>,
    },
    /// Build an index anew in the newest layout; the old one serves meanwhile
    Rebuild(Build),
    /// Show an index's layout, and its files and progress on each shard
    Show(IndexName),
    /// Drop an index
    Drop(IndexName),
}

fn column(text: &str) -> Result<ColumnSpec> {
    let (name, type_name) = text.trim().rsplit_once(':').context("expected NAME:TYPE, such as title:text")?;
    let column_type = ColumnType::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(type_name));
    let known = || format!("the types are {}", ColumnType::ALL.map(ColumnType::name).join(", "));
    Ok(ColumnSpec::new(name, column_type.with_context(known)?))
}

impl TableCommand {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let schema = match self {
            Self::Create { table, key, columns, shard_by } => {
                client.create_table(CreateTableRequest { table, key, columns, shard_by }).await?
            }
            Self::Alter { table, add, drop } => {
                client.alter_table(AlterTableRequest { table, add_columns: add, drop_columns: drop }).await?
            }
            Self::Show { table } => client.table(&table).await?,
            Self::List => {
                let tables = client.tables().await?;
                let row = |schema: &TableSchema| {
                    let columns: Vec<_> = schema.columns.iter().map(|column| &column.name).collect();
                    vec![schema.name.clone(), list(&columns), list(&index_names(schema))]
                };
                return output.print(tables.iter().map(table_json).collect::<Vec<_>>(), || {
                    table(["table", "columns", "indexes"], tables.iter().map(row))
                });
            }
            Self::Drop { table } => {
                client.drop_table(&table).await?;
                return output.done(format!("table {table} is dropped"));
            }
        };
        output.print(table_json(&schema), || table_text(&schema))
    }
}

fn index_names(schema: &TableSchema) -> Vec<&String> {
    schema.fulltext_indexes.iter().filter(|index| !index.replacement).map(|index| &index.name).collect()
}

fn table_json(schema: &TableSchema) -> Json {
    let columns = schema
        .columns
        .iter()
        .map(|column| json!({ "id": column.col_id, "name": column.name, "type": column.r#type().name() }));
    json!({
        "id": schema.table_id,
        "name": schema.name,
        "key": schema.column_names(&schema.key_col_ids),
        "shard_by": schema.column_names(&schema.shard_col_ids),
        "columns": columns.collect::<Json>(),
        "indexes": index_names(schema),
    })
}

pub fn table_text(schema: &TableSchema) -> String {
    let rows = schema.columns.iter().map(|column| {
        let roles = [(&schema.shard_col_ids, "sharding"), (&schema.key_col_ids, "key")].into_iter();
        let roles: Vec<_> =
            roles.filter(|(col_ids, _)| col_ids.contains(&column.col_id)).map(|(_, role)| role).collect();
        let indexes = schema
            .fulltext_indexes
            .iter()
            .filter(|index| !index.replacement && index.logical_col_ids().contains(&column.col_id));
        vec![
            column.name.clone(),
            column.r#type().name().to_owned(),
            list(&roles),
            list(&indexes.map(|index| &index.name).collect::<Vec<_>>()),
        ]
    });
    format!("table {}\n{}", schema.name, table(["column", "type", "role", "indexes"], rows))
}

impl IndexCommand {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let spec = |name: &IndexName, columns, parser| IndexSpec {
            table: name.table.clone(),
            index: name.index.clone(),
            columns,
            parser,
        };
        let (mut status, build) = match self {
            Self::Create { build, columns, parser } => {
                (client.create_index(spec(&build.name, columns, parser)).await?, build)
            }
            Self::Alter { build, columns, parser } => {
                (client.alter_index(spec(&build.name, columns, parser.unwrap_or_default())).await?, build)
            }
            Self::Rebuild(build) => (client.rebuild_index(&build.name.table, &build.name.index).await?, build),
            Self::Show(name) => (client.index(&name.table, &name.index).await?, Build { name, no_wait: true }),
            Self::Drop(IndexName { table, index }) => {
                client.drop_index(&table, &index).await?;
                return output.done(format!("index {index} is dropped"));
            }
        };
        if !build.no_wait {
            let bar = ProgressBar::new(1000)
                .with_style(ProgressStyle::with_template("building {wide_bar} {percent}% {elapsed}")?);
            let built = client
                .wait_for_index(&build.name.table, &build.name.index, |done| bar.set_position((done * 1000.0) as u64))
                .await;
            bar.finish_and_clear();
            status = built?;
        }
        output.print(index_json(&status), || index_text(&status))
    }
}

fn state_name(state: IndexState) -> &'static str {
    if state == IndexState::Ready { "ready" } else { "building" }
}

fn state_text(state: IndexState, progress: f64) -> String {
    if state == IndexState::Ready { "ready".to_owned() } else { format!("building, {:.0}%", 100.0 * progress) }
}

fn index_json(status: &IndexStatus) -> Json {
    let shard = |shard: &ShardIndexStatus| {
        let tracked = shard.tracked.as_ref().map(|meta| {
            json!({ "table_id": meta.table_id, "index_id": meta.index_id, "col_ids": meta.col_ids, "layout": meta.field_layout().name() })
        });
        let levels = shard
            .levels
            .iter()
            .map(|at| json!({ "level": at.level, "files": at.files, "bytes": at.bytes, "documents": at.documents }));
        json!({
            "id": shard.shard_id,
            "tracked": tracked,
            "state": state_name(shard.state()),
            "progress": shard.progress,
            "levels": levels.collect::<Json>(),
            "unindexed_rows": shard.unindexed_rows,
        })
    };
    json!({
        "columns": status.columns,
        "parser": status.parser,
        "layout": status.layout().name(),
        "state": state_name(status.state()),
        "progress": status.progress,
        "id": status.index_id,
        "shards": status.shards.iter().map(shard).collect::<Json>(),
        "replacement": status.replacement.as_deref().map(index_json),
    })
}

fn index_text(status: &IndexStatus) -> String {
    let row = |shard: &ShardIndexStatus| {
        let tracked = shard
            .tracked
            .as_ref()
            .map_or("not yet".to_owned(), |meta| format!("{} {:?}", meta.field_layout().name(), meta.col_ids));
        let levels = (0..2).map(|level| {
            shard.levels.get(level).map_or(String::new(), |at| format!("{} ({})", at.files, size(at.bytes)))
        });
        let start = [shard.shard_id.to_string(), tracked, state_text(shard.state(), shard.progress)];
        start.into_iter().chain(levels).chain([shard.unindexed_rows.to_string()]).collect()
    };
    format!(
        "index {} over {}: parser {}, layout {}, {}\n{}{}",
        status.name,
        list(&status.columns),
        status.parser,
        status.layout().name(),
        state_text(status.state(), status.progress),
        table(
            ["shard", "tracked as", "state", "level 0 files", "level 1 files", "unindexed rows"],
            status.shards.iter().map(row)
        ),
        status
            .replacement
            .as_deref()
            .map_or(String::new(), |next| format!("\n\nto be replaced by {}", index_text(next))),
    )
}
