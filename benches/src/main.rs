//! Concord beside its peers, on one corpus, in one run. One system runs at a time, and every
//! answer of Concord's is checked against the oracle. `docs/performance.md` has the method.

mod cluster;
mod engine;
mod failover;
mod features;
mod import;
mod opensearch;
mod relevance;
mod report;
mod shards;
mod trials;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use crate::relevance::Judged;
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
    /// Phrases, filters and the other features, and ranking, beside OpenSearch
    Features,
    /// Splitting, many shards, and idle shards
    Shards,
    /// Importing from MinIO, beside loading
    Import,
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
    /// STEM.jsonl, STEM.queries.jsonl and STEM.qrels.tsv, to judge ranking by [default: cranfield, beside the corpus]
    #[arg(long, value_name = "STEM")]
    judged: Option<PathBuf>,
    /// Exit with 1 if a figure misses its target
    #[arg(long)]
    check: bool,
    /// Run only these comparisons
    #[arg(long, value_enum, value_delimiter = ',', default_value = "engine,opensearch,features,shards,import")]
    parts: Vec<Part>,
    /// The concord binary
    #[arg(long, env = "CONCORD_BINARY", hide = true)]
    binary: PathBuf,
    /// A conda environment with OpenSearch and its Java
    #[arg(long, env = "CONCORD_OPENSEARCH", hide = true)]
    opensearch: PathBuf,
    /// The minio binary
    #[arg(long, env = "CONCORD_MINIO", hide = true)]
    minio: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let minio = arguments.minio.as_deref().context("the import part needs MinIO; set CONCORD_MINIO to its binary");
    let minio = arguments.parts.contains(&Part::Import).then_some(minio).transpose()?;
    // Import is checked against a load of its own, so alone it needs neither the oracle nor the loaded cluster.
    let with_others = arguments.parts.iter().any(|part| *part != Part::Import);
    let with_features = arguments.parts.contains(&Part::Features);
    let workload = Workload::read(&arguments.corpus, &arguments.queries, with_others, with_features)?;
    let mut report = Report::default();
    if with_others {
        compare_with_peers(&arguments, &workload, &mut report).await?;
    }
    if let Some(minio) = minio {
        import::measure(&arguments.binary, minio, &workload, &mut report).await?;
    }

    println!("{} rows, {} queries\n{report}", workload.rows, workload.queries.len());
    Ok(if arguments.check && report.has_miss() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn compare_with_peers(arguments: &Arguments, workload: &Workload, report: &mut Report) -> Result<()> {
    let with_features = arguments.parts.contains(&Part::Features);
    let judged = Judged::read(&arguments.judged.clone().unwrap_or(arguments.corpus.with_file_name("cranfield")))?;

    let mut concord = cluster::Loaded::start(&arguments.binary, workload).await?;
    let latencies = concord.search_latencies(workload).await?;
    report.absolute(
        "anonymous memory of a node, at most",
        mebibytes(concord.memory_peak),
        "MiB",
        Target::AtMost(1024.0),
    );
    let (clients, mut features, mut ndcg) = (concord.clients()?, Vec::new(), None);
    if with_features {
        features = trials::measure(&clients, workload).await?;
        if let Some(judged) = &judged {
            ndcg = Some(judged.measure(&clients[0]).await?);
        }
    }
    failover::measure(&mut concord.cluster, workload, report).await?;
    concord.cluster.nodes.iter_mut().for_each(|node| node.kill());
    concord.report_sizes(report)?;

    if arguments.parts.contains(&Part::Engine) {
        engine::compare(&concord.cluster.nodes[0].data, workload, report)?;
    }
    if arguments.parts.contains(&Part::Shards) {
        shards::measure_loaded(&mut concord, workload, report).await?;
        shards::measure_idle(&arguments.binary, report).await?;
    }
    let with_opensearch = arguments.parts.contains(&Part::Opensearch);
    let nodes =
        (with_opensearch || with_features).then(|| opensearch::Nodes::start(&arguments.opensearch)).transpose()?;
    let peer = nodes.iter().find(|_| with_opensearch).map(|nodes| opensearch::measure(nodes, workload)).transpose()?;
    let load_peer = peer.as_ref().map(|peer| (&peer.load_form[..], peer.load_time));
    report.ratio("load until searchable, three copies", concord.load_time, load_peer, 1.0);
    for (number, kind) in Kind::ALL.into_iter().enumerate() {
        let search_peer = peer.as_ref().map(|peer| (&peer.searches[number].0[..], peer.searches[number].1));
        report.ratio(&format!("network, top 10 with rows, {kind}"), latencies[number], search_peer, 2.0);
    }
    if let Some(nodes) = nodes.filter(|_| with_features) {
        let times = opensearch::measure_features(&nodes, workload)?;
        for (feature, time) in features {
            report.ratio(
                &format!("network, {feature}"),
                time,
                times.get(feature).map(|&time| ("OpenSearch", time)),
                1.0,
            );
        }
        match judged.zip(ndcg) {
            Some((judged, own)) => relevance::compare(&own, &opensearch::measure_relevance(&nodes, &judged)?, report),
            None => report.cost("nDCG@10 with `english`", "skipped: no judgments".to_owned()),
        }
    }
    Ok(())
}
