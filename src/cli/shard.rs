//! `concord shard`.

use anyhow::Result;
use concord::api::ShardStatus;
use concord::{Client, Table, json};
use serde_json::{Value as Json, json};

use super::output::{Output, list, plain, size, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the shards, in key order
    List,
    /// Make KEY the first key of a shard
    Split {
        table: String,
        /// A key or its leading columns; several as a JSON array
        #[arg(allow_hyphen_values = true)]
        key: String,
    },
    /// Merge a shard into its left neighbour
    Merge { left: u64, right: u64 },
    /// Move a shard's replica from one node to another
    Move { shard: u64, from: u64, to: u64 },
    /// Make a node the leader of a shard
    Lead { shard: u64, node: u64 },
}

impl Command {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::List => {
                let status = client.cluster_status().await?;
                // Keys can be named only while the catalog answers; the list is needed most when it does not.
                let has_catalog = status.catalog.as_ref().is_some_and(|catalog| catalog.leader.is_some());
                let tables: Vec<Table> =
                    if has_catalog { client.tables().await?.into_iter().map(Table::new).collect() } else { Vec::new() };
                let with_start = |shard: &ShardStatus| {
                    let mut described = shard_json(shard);
                    described["start"] =
                        start(shard, &tables).map_or(Json::Null, |(table, key)| json!({ "table": table, "key": key }));
                    described
                };
                output.print(status.shards.iter().map(with_start).collect(), || shard_table(&status.shards, &tables))
            }
            Self::Split { table, key } => {
                let parsed = json::parse_key(&Table::new(client.table(&table).await?), &key)?;
                client.split_shard(&table, parsed).await?;
                output.done(format!("a shard of table {table} starts at {key}"))
            }
            Self::Merge { left, right } => {
                client.merge_shards(left, right).await?;
                output.done(format!("shard {right} is merged into shard {left}"))
            }
            Self::Move { shard, from, to } => {
                client.move_shard(shard, from, to).await?;
                output.done(format!("shard {shard} has moved from node {from} to node {to}"))
            }
            Self::Lead { shard, node } => {
                client.transfer_leader(shard, node).await?;
                output.done(format!("node {node} leads shard {shard}"))
            }
        }
    }
}

/// The table and key at which a shard starts, if it starts inside a table.
fn start<'t>(shard: &ShardStatus, tables: &'t [Table]) -> Option<(&'t str, Json)> {
    tables.iter().find_map(|table| Some((&table.name[..], json::from_key(&table.decode_key(&shard.start_key).ok()?))))
}

pub fn shard_json(shard: &ShardStatus) -> Json {
    json!({
        "id": shard.id,
        "tables": shard.tables,
        "leader": shard.leader,
        "replicas": shard.replicas,
        "learners": shard.learners,
        "epoch": shard.epoch,
        "bytes": shard.bytes,
        "merging": shard.merging,
        "applied_index": shard.applied_index,
        "purged_index": shard.purged_index,
    })
}

pub fn shard_table(shards: &[ShardStatus], tables: &[Table]) -> String {
    let row = |shard: &ShardStatus| {
        let learners = if shard.learners.is_empty() { String::new() } else { format!(" (+{})", list(&shard.learners)) };
        let leader = shard.leader.map_or("none".to_owned(), |leader| leader.to_string());
        let mut cells = vec![
            shard.id.to_string(),
            list(&shard.tables),
            leader,
            list(&shard.replicas) + &learners,
            size(shard.bytes),
        ];
        cells.extend(start(shard, tables).map(|(table, key)| format!("{table} {}", plain(&key))));
        cells
    };
    let header = ["shard", "tables", "leader", "replicas", "size"]
        .into_iter()
        .chain((!tables.is_empty()).then_some("starts at"));
    table(header, shards.iter().map(row))
}
