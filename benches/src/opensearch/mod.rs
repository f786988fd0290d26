//! OpenSearch at its best: a warm JVM, the faster of its replication modes, one merged segment,
//! and for each kind of search the fastest of its query forms. As in Concord, there are three
//! copies, each write is synced before it is acknowledged, and no result is cached.

mod features;
mod index;
mod nodes;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

use self::index::{Bulks, FORMS, Index, text_only};
use self::nodes::Nodes;
use crate::Bench;
use crate::network::{self, DISK, Forms, IMPORT, LOAD, MEMORY, NODES, RESTART, SHARDS, System};
use crate::options::Part;
use crate::processes::{MemoryWatch, await_rest};
use crate::report::Figure;

pub const PARTS: [Part; 7] =
    [Part::Load, Part::Search, Part::Throughput, Part::Writes, Part::Restart, Part::Import, Part::Features];
const NAME: &str = "OpenSearch";
const REPLICATIONS: [&str; 2] = ["segment", "document"];
const WARM_UP_ROWS: usize = 100_000;
const WARM_UP_LOADS_MAX: usize = 20;
/// Before the first searches. Later sets get [`System::WARM_UP`].
const JVM_WARM_UP: Duration = Duration::from_secs(45);
/// A search of many shards runs code that one of a single shard does not.
const SHARDS_WARM_UP: Duration = Duration::from_secs(15);

/// What one set's run leaves for the next.
#[derive(Default)]
struct Progress {
    /// The replication mode that loaded a large set faster.
    faster: Option<&'static str>,
    has_searched: bool,
    /// The index that a restart is timed on.
    kept: Option<String>,
}

impl Progress {
    /// For an index that is loaded in only one mode.
    fn replication(&self) -> &'static str {
        self.faster.unwrap_or(REPLICATIONS[0])
    }
}

async fn warm_up_loads(nodes: &Nodes, bench: &Bench<'_>) -> Result<()> {
    let bulks = Bulks::read(bench.workload.file.path(), WARM_UP_ROWS)?;
    for replication in REPLICATIONS {
        for _ in 0..(WARM_UP_ROWS / bulks.rows).min(WARM_UP_LOADS_MAX) {
            let index = Index::create(nodes, "warm-up", replication, 1, text_only("standard")).await?;
            index.load(&bulks).await?;
            index.delete().await?;
        }
    }
    Ok(())
}

/// A merged index for each replication mode that could be the better one. That of documents comes last.
async fn load<'n>(
    nodes: &'n Nodes,
    bench: &Bench<'_>,
    bulks: &Bulks,
    progress: &mut Progress,
) -> Result<Vec<Index<'n>>> {
    let is_large = bulks.rows >= WARM_UP_ROWS;
    let needs_both =
        bench.has_any(&[Part::Load, Part::Import, Part::Writes]) && !(is_large && progress.faster.is_some());
    let modes = if needs_both { REPLICATIONS.to_vec() } else { vec![progress.replication()] };
    if !is_large {
        // So short a load would be over before the nodes had finished removing the last index.
        await_rest(&nodes.processes()).await?;
    }
    let (mut indexes, mut times) = (Vec::new(), Vec::new());
    for replication in modes {
        let index = Index::create(nodes, bench.workload.set.name(), replication, 1, text_only("standard")).await?;
        let time = index.load(bulks).await?;
        // Otherwise the JVM is cold.
        if bench.has_any(&[Part::Load, Part::Import]) {
            [LOAD, IMPORT].into_iter().for_each(|work| bench.report.record(&index.peer, work, Figure::Time(time)));
        }
        index.merge().await?;
        bench.report.record(NAME, DISK, Figure::Bytes(index.disk_bytes().await?));
        times.push((time, replication));
        indexes.push(index);
    }
    if needs_both && is_large {
        progress.faster = times.into_iter().min().map(|(_, replication)| replication);
    }
    Ok(indexes)
}

async fn write(indexes: &[Index<'_>], bench: &Bench<'_>, forms: &Forms) -> Result<()> {
    for index in indexes {
        index.call(0, "PUT", "_settings", json!({ "refresh_interval": "1s" }).to_string()).await?;
        network::during_writes(index, bench, forms).await?;
        index.call(0, "PUT", "_settings", json!({ "refresh_interval": "-1" }).to_string()).await?;
        index.call(0, "POST", "_refresh", "").await?;
        await_rest(&index.nodes.processes()).await?;
    }
    // With segment replication, `refresh=true` does not wait for the other copies.
    network::write_then_find(indexes.last().context("there is no index")?, bench, forms).await
}

async fn search_many_shards(nodes: &Nodes, bench: &Bench<'_>, bulks: &Bulks, replication: &str) -> Result<()> {
    let index = Index::create(nodes, bench.workload.set.name(), replication, SHARDS, text_only("standard")).await?;
    index.load(bulks).await?;
    index.merge().await?;
    let forms = network::warm_up(&index, bench, SHARDS_WARM_UP).await?;
    network::throughput(&index, bench, &forms, SHARDS).await?;
    index.delete().await
}

async fn measure_set(nodes: &Nodes, bench: &Bench<'_>, progress: &mut Progress) -> Result<()> {
    let (memory, bulks) = (MemoryWatch::start(nodes.processes()), Bulks::read(bench.workload.file.path(), usize::MAX)?);
    let mut indexes = load(nodes, bench, &bulks, progress).await?;
    if bench.has_any(&[Part::Search, Part::Throughput, Part::Writes]) {
        let index = indexes.last().context("there is no index")?;
        let time = if progress.has_searched { Index::WARM_UP } else { JVM_WARM_UP };
        let forms = network::warm_up(index, bench, time).await?;
        progress.has_searched = true;
        bench.run(Part::Search, "OpenSearch, one client", network::one_client(index, bench)).await;
        bench.run(Part::Throughput, "OpenSearch, throughput", network::throughput(index, bench, &forms, 1)).await;
        bench.run(Part::Writes, "OpenSearch, writes", write(&indexes, bench, &forms)).await;
        let replication = progress.replication();
        bench
            .run(Part::Throughput, "OpenSearch, many shards", search_many_shards(nodes, bench, &bulks, replication))
            .await;
    }
    bench.report.record(NAME, MEMORY, Figure::Bytes(memory.peak()));
    if bench.has(Part::Restart) {
        progress.kept = indexes.pop().map(|index| index.path);
    }
    for index in indexes {
        index.delete().await?;
    }
    Ok(())
}

/// The index is flushed first, so that there is no translog to replay.
async fn restart(nodes: &mut Nodes, bench: &Bench<'_>, name: Option<String>) -> Result<()> {
    let (name, probe) = (name.context("the index was not loaded")?, &bench.workload.corpus.probe);
    nodes.call(0, "POST", &format!("{name}/_flush"), "").await?;
    nodes.kill();
    let started = Instant::now();
    nodes.launch()?;
    for node in (0..NODES).cycle() {
        let index = Index { nodes, path: name.clone(), peer: NAME.to_owned() };
        if let Ok(run) = index.search(node, probe, FORMS[0]).await
            && run.found.hits() > 0
        {
            bench.report.record(NAME, RESTART, Figure::Time(started.elapsed()));
            return bench.workload.check(&[probe], &[run]);
        }
        nodes.await_start(started).await?;
    }
    Ok(())
}

/// The nodes are started once, for all sets. A restart cools the JVM, so it comes last.
pub async fn measure(first: &Bench<'_>, all: &[Bench<'_>]) {
    let Some(mut nodes) = first.report.attempt("starting OpenSearch", Nodes::start(first.options)).await else {
        return;
    };
    if first.has_any(&[Part::Load, Part::Import]) {
        first.report.attempt("warming OpenSearch", warm_up_loads(&nodes, first)).await;
    }
    let mut progress = Progress::default();
    for bench in all.iter().filter(|bench| PARTS.iter().any(|&part| part != Part::Features && bench.has(part))) {
        bench.report.attempt(NAME, measure_set(&nodes, bench, &mut progress)).await;
    }
    first.run(Part::Features, "OpenSearch, features", features::measure(&nodes, first)).await;
    first.run(Part::Features, "OpenSearch, ranking", features::measure_ranking(&nodes, first)).await;
    first.run(Part::Restart, "OpenSearch, restart", restart(&mut nodes, first, progress.kept)).await;
}
