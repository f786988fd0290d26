//! `concord shard`.

use anyhow::Result;
use concord::api::{ShardBorder, ShardStatus};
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
                output.print(status.shards.iter().map(shard_json).collect::<Vec<_>>(), || shard_table(&status.shards))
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

fn key_json(border: &ShardBorder) -> Json {
    border.key.as_ref().map_or(Json::Null, json::from_key)
}

pub fn shard_json(shard: &ShardStatus) -> Json {
    let border = |border: &ShardBorder| json!({ "table": border.table, "key": key_json(border) });
    let lag: Json = shard.lag.iter().map(|lag| json!({ "node": lag.node, "entries": lag.entries })).collect();
    json!({
        "id": shard.id,
        "tables": shard.tables,
        "leader": shard.leader,
        "replicas": shard.replicas,
        "learners": shard.learners,
        "epoch": shard.epoch,
        "bytes": shard.bytes,
        "merging": shard.merging,
        "moving": shard.moving,
        "placement": shard.placement,
        "lag": lag,
        "start": shard.start.as_ref().map(border),
        "end": shard.end.as_ref().map(border),
        "applied_index": shard.applied_index,
        "purged_index": shard.purged_index,
    })
}

/// In log entries, for each replica in turn. One that did not answer is a question mark.
fn lag_text(shard: &ShardStatus) -> String {
    let of = |node: &u64| {
        shard.lag.iter().find(|lag| lag.node == *node).map_or_else(|| "?".to_owned(), |lag| lag.entries.to_string())
    };
    list(&shard.replicas.iter().chain(&shard.learners).map(of).collect::<Vec<String>>())
}

pub fn shard_table(shards: &[ShardStatus]) -> String {
    let row = |shard: &ShardStatus| {
        let learners = if shard.learners.is_empty() { String::new() } else { format!(" (+{})", list(&shard.learners)) };
        let leader = shard.leader.map_or("none".to_owned(), |leader| leader.to_string());
        let start = shard.start.as_ref().map(|start| format!("{} {}", start.table, plain(&key_json(start))));
        vec![
            shard.id.to_string(),
            list(&shard.tables),
            leader,
            list(&shard.replicas) + &learners,
            lag_text(shard),
            size(shard.bytes),
            start.unwrap_or_default(),
        ]
    };
    table(["shard", "tables", "leader", "replicas", "lag", "size", "starts at"], shards.iter().map(row))
}
