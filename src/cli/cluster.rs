//! `concord cluster`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use concord::Client;
use concord::api::{ClusterSettings, ClusterStatus, NodeState, NodeStatus};
use serde_json::json;

use super::output::{Output, list, printable, size, table};
use super::shard::{shard_json, shard_table};

/// Nodes that were started together have all joined within this time of each other.
const JOIN_TIME: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Found a cluster, once, on one empty node
    Init,
    /// Show the nodes, the shards and the settings
    Status {
        /// First wait until every shard has a leader and as many voters as it can have
        #[arg(long)]
        wait: bool,
        /// With --wait: also until this many nodes are up
        #[arg(long, requires = "wait", value_name = "COUNT")]
        nodes: Option<usize>,
    },
    /// Change the cluster's settings
    #[command(arg_required_else_help = true)]
    Set {
        /// How many copies the catalog and each shard have
        #[arg(long, value_name = "COUNT")]
        replicas: Option<u32>,
        /// Whether shards split, merge and balance, and dead nodes are replaced, by themselves
        #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
        automatic: Option<bool>,
        /// Split a shard at this size, and merge neighbours below a quarter of it
        #[arg(long, value_name = "SIZE", value_parser = super::bytes)]
        split_size: Option<u64>,
        /// How long a shard is left alone after it was split or moved
        #[arg(long, value_name = "SECONDS")]
        settle_time: Option<u64>,
        /// How long a node may be down before its replicas are made anew elsewhere
        #[arg(long, value_name = "SECONDS")]
        dead_node_time: Option<u64>,
    },
    /// Raise the feature level
    Upgrade,
    /// Compare the replicas with each other, and the indexes with the rows
    Verify,
    /// Move everything off a node, and retire it
    Remove { node: u64 },
}

impl Command {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let status = match self {
            Self::Init => client.init_cluster().await?,
            Self::Status { wait: false, .. } => client.cluster_status().await?,
            Self::Status { nodes: Some(nodes), .. } => client.wait_until_settled(nodes).await?,
            Self::Status { .. } => {
                client.wait_until_settled(1).await?;
                tokio::time::sleep(JOIN_TIME).await;
                client.wait_until_settled(1).await?
            }
            Self::Set { replicas, automatic, split_size, settle_time, dead_node_time } => {
                let (replication_factor, split_bytes) = (replicas, split_size);
                let settings = ClusterSettings {
                    replication_factor,
                    automatic,
                    split_bytes,
                    settle_seconds: settle_time,
                    dead_node_seconds: dead_node_time,
                };
                let status = client.configure_cluster(settings).await?;
                if replicas.is_some() { client.wait_until_settled(1).await? } else { status }
            }
            Self::Upgrade => client.upgrade_cluster().await?,
            Self::Verify => return verify(client, output).await,
            Self::Remove { node } => {
                client.remove_node(node).await?;
                return output.done(format!("node {node} is removed"));
            }
        };
        output.print(status_json(&status), || status_text(&status))
    }
}

async fn verify(client: &Client, output: Output) -> Result<()> {
    let found = client.verify_cluster().await?;
    let (shards, replicas, rows, problems) = (found.shards, found.replicas, found.rows, &found.problems);
    output.print(json!({ "ok": problems.is_empty(), "shards": shards, "replicas": replicas, "rows": rows, "problems": problems }), || {
        let summary = format!("checked {rows} rows in {replicas} replicas of {shards} shards");
        problems.iter().cloned().chain([summary]).collect::<Vec<_>>().join("\n")
    })?;
    ensure!(problems.is_empty(), "found {} problems", problems.len());
    Ok(())
}

fn state(node: &NodeStatus) -> &'static str {
    match (node.state(), node.up) {
        (NodeState::Active, true) if node.low_disk => "low disk",
        (NodeState::Active, true) => "up",
        (NodeState::Active, false) => "down",
        _ => "draining",
    }
}

fn status_json(status: &ClusterStatus) -> serde_json::Value {
    let settings = status.settings.unwrap_or_default();
    let node = |node: &NodeStatus| json!({ "id": node.id, "address": node.address, "zone": node.zone, "up": node.up, "state": state(node), "feature_level": node.feature_level });
    json!({
        "cluster_id": status.cluster_id,
        "feature_level": status.feature_level,
        "settled": status.settled,
        "settings": {
            "replicas": settings.replication_factor,
            "automatic": settings.automatic,
            "split_size": settings.split_bytes,
            "settle_time": settings.settle_seconds,
            "dead_node_time": settings.dead_node_seconds,
        },
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
        "catalog": status.catalog.as_ref().map(|catalog| json!({ "leader": catalog.leader, "replicas": catalog.replicas })),
        "shards": status.shards.iter().map(shard_json).collect::<Vec<_>>(),
    })
}

fn status_text(status: &ClusterStatus) -> String {
    let (settings, catalog) = (status.settings.unwrap_or_default(), status.catalog.clone().unwrap_or_default());
    let node = |node: &NodeStatus| {
        vec![
            node.id.to_string(),
            node.address.clone(),
            state(node).to_owned(),
            node.feature_level.to_string(),
            printable(&node.zone),
        ]
    };
    format!(
        "cluster {}, feature level {}, {}\n{} replicas, split at {}, automatic care {}\ncatalog on nodes {}, {}\n\n{}\n\n{}",
        status.cluster_id,
        status.feature_level,
        if status.settled { "settled" } else { "not settled" },
        settings.replication_factor(),
        size(settings.split_bytes()),
        if settings.automatic() { "on" } else { "off" },
        list(&catalog.replicas),
        catalog.leader.map_or("with no leader".to_owned(), |leader| format!("led by {leader}")),
        table(["node", "address", "state", "level", "zone"], status.nodes.iter().map(node)),
        shard_table(&status.shards),
    )
}
