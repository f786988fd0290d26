//! `concord node`.

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use concord::{Node, NodeConfig};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Everything acknowledged is on disk, so a node that is told to stop need not wait for long work.
const STOP_TIME_MAX: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's data folder. An empty one becomes a new node
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Where to serve clients and other nodes
    #[arg(long, default_value = "127.0.0.1:7700", value_name = "HOST:PORT")]
    listen: String,
    /// Where other nodes reach this one, if not at --listen
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Members of the cluster to join
    #[arg(long, value_delimiter = ',', value_name = "HOST:PORT[,…]")]
    join: Vec<String>,
    /// A label, such as a rack or data centre; a shard's replicas are kept in different zones
    #[arg(long)]
    zone: Option<String>,
    /// The highest feature level that this node supports
    #[arg(long, value_name = "LEVEL")]
    feature_level: Option<u32>,
    /// How much of each Raft log to keep for replicas that fall behind [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = super::bytes)]
    log_retention: Option<u64>,
    /// How many bytes of new rows go into one index file [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = super::bytes)]
    flush_size: Option<u64>,
    /// Refuse new rows while less disk than this is free [default: 1GiB, or 5% of a smaller disk]
    #[arg(long, value_name = "SIZE", value_parser = super::bytes)]
    disk_reserve: Option<u64>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let filter =
        EnvFilter::try_from_env("CONCORD_LOG").unwrap_or_else(|_| EnvFilter::new("info,openraft=off,tantivy=warn"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .with_target(false)
        .init();

    tracing::info!("starting concord {}", env!("CARGO_PKG_VERSION"));

    let mut config = NodeConfig::new(arguments.data).listen(arguments.listen);
    (config.advertise, config.join, config.zone) =
        (arguments.advertise, arguments.join, arguments.zone.unwrap_or_default());
    config.feature_level = arguments.feature_level.unwrap_or(config.feature_level);
    config.log_retention_bytes = arguments.log_retention.unwrap_or(config.log_retention_bytes);
    config.disk_reserve_bytes = arguments.disk_reserve;
    if let Some(bytes) = arguments.flush_size {
        config.storage.flush_bytes = bytes as usize;
        config.storage.delta_bytes_max =
            config.storage.delta_bytes_max.max(config.storage.flush_bytes.saturating_mul(3));
    }

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let waits_for_init = config.join.is_empty();
    let node = Node::start(config).await?;
    tracing::info!("listening on {}", node.address());
    if waits_for_init && !node.is_member() {
        tracing::info!(
            "this node is empty: found a cluster with `concord cluster init`, or restart it with --join to join one"
        );
    }
    tokio::select! {
        stopped = node.stopped() => return Ok(stopped?),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("stopping");
    Ok(tokio::time::timeout(STOP_TIME_MAX, node.shut_down()).await.unwrap_or(Ok(()))?)
}
