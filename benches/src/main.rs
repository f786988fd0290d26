//! Concord beside its peers, on one corpus, in one run. One system runs at a time, and every
//! answer of Concord's is checked against the oracle. `docs/performance.md` has the method.

mod cluster;
mod engine;
mod failover;
mod opensearch;
mod report;
mod shards;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::report::{Report, Target, mebibytes};
use crate::workload::{Kind, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// One thread, beside plain Tantivy
    Engine,
    /// Loading and searching three nodes, beside OpenSearch
    Opensearch,
    /// Splitting, many shards, and idle shards
    Shards,
}

/// Times Concord beside plain Tantivy and OpenSearch.
#[derive(Parser)]
#[command(name = "./dev bench")]
struct Arguments {
    /// JSON Lines with id, title and body; may be xz-compressed
    #[arg(long)]
    corpus: PathBuf,
    /// JSON Lines with a query each
    #[arg(long)]
    queries: PathBuf,
    /// Exit with 1 if a figure misses its target
    #[arg(long)]
    check: bool,
    /// Run only these comparisons
    #[arg(long, value_enum, value_delimiter = ',', default_value = "engine,opensearch,shards")]
    parts: Vec<Part>,
    /// The concord binary
    #[arg(long, env = "CONCORD_BINARY", hide = true)]
    binary: PathBuf,
    /// A conda environment with OpenSearch and its Java
    #[arg(long, env = "CONCORD_OPENSEARCH", hide = true)]
    opensearch: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let workload = Workload::read(&arguments.corpus, &arguments.queries)?;
    let mut report = Report::default();

    let mut concord = cluster::Loaded::start(&arguments.binary, &workload).await?;
    let latencies = concord.search_latencies(&workload).await?;
    report.absolute(
        "anonymous memory of a node, at most",
        mebibytes(concord.memory_peak),
        "MiB",
        Target::AtMost(1024.0),
    );
    failover::measure(&mut concord.cluster, &workload, &mut report).await?;
    concord.cluster.nodes.iter_mut().for_each(|node| node.kill());
    concord.report_sizes(&mut report)?;

    if arguments.parts.contains(&Part::Engine) {
        engine::compare(&concord.cluster.nodes[0].data, &workload, &mut report)?;
    }
    if arguments.parts.contains(&Part::Shards) {
        shards::measure_loaded(&mut concord, &workload, &mut report).await?;
        shards::measure_idle(&arguments.binary, &mut report).await?;
    }
    let peer = arguments
        .parts
        .contains(&Part::Opensearch)
        .then(|| opensearch::measure(&arguments.opensearch, &workload))
        .transpose()?;
    let load_peer = peer.as_ref().map(|peer| (&peer.load_form[..], peer.load_time));
    report.ratio("load until searchable, three copies", concord.load_time, load_peer, 1.0);
    for (number, kind) in Kind::ALL.into_iter().enumerate() {
        let search_peer = peer.as_ref().map(|peer| (&peer.searches[number].0[..], peer.searches[number].1));
        report.ratio(&format!("network, top 10 with rows, {kind}"), latencies[number], search_peer, 2.0);
    }

    println!("{} rows, {} queries\n{report}", workload.rows, workload.queries.len());
    Ok(if arguments.check && report.has_miss() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
