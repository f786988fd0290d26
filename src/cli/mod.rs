//! The command line. Each module has the arguments of some commands, and what they do.

mod analyze;
mod backup;
mod certs;
mod choice;
mod cluster;
mod completions;
mod credentials;
mod demo;
mod environment;
mod export;
mod hits;
mod import;
mod inspect;
mod load;
mod node;
mod node_settings;
mod node_sources;
mod output;
mod progress;
mod recover;
mod rows;
mod schema;
mod search;
mod shard;
mod tokens;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::{Parser, Subcommand};
use concord::Client;
use tokio::runtime::Builder;

use self::output::Output;
pub use self::output::printable;

/// A call that times out says why, so the command as a whole waits a little longer.
const TIMEOUT_GRACE: Duration = Duration::from_millis(250);

/// A Raft-replicated, range-sharded full-text search store.
#[derive(Parser)]
#[command(name = "concord", version)]
struct Arguments {
    /// Any nodes of the cluster
    #[arg(long, global = true, env = "CONCORD_ADDR", default_value = "127.0.0.1:7700", value_name = "HOST:PORT[,…]")]
    addr: String,
    #[command(flatten)]
    credentials: credentials::Credentials,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Give up after this long
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start three local nodes, load sample rows, and run a few searches
    Demo,
    /// Make or renew a cluster's certificates; needs no cluster
    Certs(certs::Arguments),
    /// Run a node
    Node(node::Arguments),
    /// Print the completion script for a shell
    Completions(completions::Arguments),
    /// Make a working cluster of the stopped nodes that survived the loss of a majority
    Recover(recover::Arguments),
    #[command(flatten)]
    Client(ClientCommand),
}

#[derive(Subcommand)]
enum ClientCommand {
    /// Found, inspect and change the cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Create, inspect, change and drop tables
    #[command(subcommand)]
    Table(schema::TableCommand),
    /// Create, inspect, change and drop full-text indexes
    #[command(subcommand)]
    Index(schema::IndexCommand),
    /// Load CSV, TSV, JSON Lines or JSON arrays, plain or compressed, replacing rows by key
    Load(Box<load::Arguments>),
    /// Write a table's rows to a file that `load` reads
    Export(Box<export::Arguments>),
    /// Import the files of TiDB's IMPORT INTO, from disk or S3
    Import(Box<import::Arguments>),
    /// Back up every table to a folder or S3; list, verify and prune backups
    Backup(Box<backup::Arguments>),
    /// Restore tables from a backup
    Restore(Box<backup::RestoreArguments>),
    #[command(flatten)]
    Rows(rows::Command),
    /// Search an index
    Search(Box<search::Arguments>),
    /// Show the tokens that a parser makes of a text; needs no cluster
    Analyze(analyze::Arguments),
    /// List, split, merge and move shards
    #[command(subcommand)]
    Shard(shard::Command),
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(tokens::Command),
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|seconds| !seconds.is_zero()).context("expected a number of seconds above 0")
}

fn bytes(text: &str) -> Result<u64> {
    text.parse::<bytesize::ByteSize>().map(|size| size.0).map_err(|_| anyhow!("expected a size, such as 512MiB"))
}

pub fn run() -> Result<()> {
    let Arguments { addr, credentials, json, timeout, command } = Arguments::parse();
    let mut builder =
        if matches!(command, Command::Client(_)) { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo => demo::run().await,
            Command::Completions(arguments) => completions::run(arguments),
            Command::Recover(arguments) => arguments.run(Output { json }),
            Command::Certs(arguments) => arguments.run(Output { json }),
            Command::Node(arguments) => node::run(arguments).await,
            Command::Client(command) => {
                let client = credentials.connect(&addr)?;
                let Some(timeout) = timeout else { return command.run(&client, Output { json }).await };
                let (client, late) =
                    (client.with_timeout(timeout), "the command timed out, and may have taken effect in part");
                tokio::time::timeout(timeout.saturating_add(TIMEOUT_GRACE), command.run(&client, Output { json }))
                    .await
                    .map_err(|_| anyhow!(late))?
            }
        }
    });
    // A compaction that is under way has nothing to save.
    runtime.shutdown_background();
    result
}

impl ClientCommand {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Cluster(command) => command.run(client, output).await,
            Self::Table(command) => command.run(client, output).await,
            Self::Index(command) => command.run(client, output).await,
            Self::Load(arguments) => arguments.run(client, output).await,
            Self::Export(arguments) => arguments.run(client, output).await,
            Self::Backup(arguments) => arguments.run(client, output).await,
            Self::Restore(arguments) => arguments.run(client, output).await,
            Self::Import(arguments) => arguments.run(client, output).await,
            Self::Analyze(arguments) => arguments.run(output),
            Self::Rows(command) => command.run(client, output).await,
            Self::Search(arguments) => arguments.run(client, output).await,
            Self::Token(command) => command.run(client, output).await,
            Self::Shard(command) => command.run(client, output).await,
        }
    }
}
