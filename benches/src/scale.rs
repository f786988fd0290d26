//! Ten times the rows: whether a load keeps its pace, and a node stays inside its memory budget.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use concord::api::ClusterSettings;
use concord_chaos::Cluster;

use crate::answers::{Found, Run};
use crate::cluster::{self, Clients, INDEX, MEMORY_MEBIBYTES, TABLE, fill, load, processes};
use crate::network::NODES;
use crate::processes::{MemoryWatch, await_rest};
use crate::queries::{HITS, Origin, Query, top_ten};
use crate::report::{mebibytes, show};
use crate::{Bench, documents};

const COPIES: u64 = 10;
const STEP_TIME_MAX: Duration = Duration::from_secs(1800);

/// The oracle has one copy of the rows, so it knows the counts and not the scores.
fn check_counts(queries: &[&Query], runs: &[Run]) -> Result<()> {
    for (query, Run { found, .. }) in queries.iter().cycle().zip(runs) {
        let count = COPIES * query.truth.count;
        let is_right = matches!(found, Found::Exactly(_, total) if *total == Some(count));
        ensure!(is_right && found.hits() == count.min(HITS as u64), "\"{}\" has {count} rows: {found:?}", query.text);
    }
    Ok(())
}

/// Reports the most memory that a node has during `work`, and until the nodes rest.
async fn step<T>(cluster: &Cluster, bench: &Bench<'_>, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (nodes, started) = (processes(cluster)?, Instant::now());
    let memory = MemoryWatch::start(nodes.clone());
    let (value, time) = (work.await?, show(started.elapsed()));
    await_rest(&nodes).await?;
    let work = format!("{COPIES} × the rows, anonymous memory of a node in {name} ({time})");
    bench.report.at_most(&work, mebibytes(memory.peak()), " MiB", MEMORY_MEBIBYTES);
    Ok(value)
}

pub async fn measure(bench: &Bench<'_>) -> Result<()> {
    let Bench { workload, report, .. } = bench;
    let (probe, rows) = (&workload.corpus.probe, workload.ids.len());
    let usual = {
        let (file, cluster) = (documents::write(workload.repeated(rows, 1))?, cluster::start(bench, NODES).await?);
        fill(&cluster, probe, load(&cluster, file.path())).await?
    };
    workload.check(&[probe], &usual.answers)?;

    let file = documents::write(workload.repeated(rows, COPIES as i64))?;
    let mut cluster = cluster::start(bench, NODES).await?;
    let large = step(&cluster, bench, "a load", fill(&cluster, probe, load(&cluster, file.path()))).await?;
    drop(file);
    check_counts(&[probe], &large.answers)?;
    let [large, usual] = [large.time / COPIES as u32, usual.time].map(|time| time / rows as u32);
    let work =
        format!("{COPIES} × the rows, load time of a row over that at 1 × ({} and {})", show(large), show(usual));
    report.at_most(&work, large.as_secs_f64() / usual.as_secs_f64(), "×", 1.5);

    let mut queries = top_ten(&workload.corpus.queries);
    queries.retain(|query| query.origin != Origin::Published);
    let answers = step(&cluster, bench, "searches", Clients::of(&cluster)?.count(&queries)).await?;
    check_counts(&queries, &answers)?;
    let is_same = |runs: Vec<Run>| runs.iter().map(|run| &run.found).eq(answers.iter().map(|run| &run.found));

    let client = cluster.client()?.with_timeout(STEP_TIME_MAX);
    let rebuild = async {
        client.rebuild_index(TABLE, INDEX).await?;
        anyhow::Ok(client.wait_for_index(TABLE, INDEX, |_| {}).await?)
    };
    step(&cluster, bench, "a rebuild", rebuild).await?;
    ensure!(is_same(Clients::of(&cluster)?.count(&queries).await?), "the rebuild changed an answer");

    // Otherwise the new node would be given shards before it is watched.
    client.configure_cluster(ClusterSettings { automatic: Some(false), ..ClusterSettings::default() }).await?;
    cluster.add_node(&[]).await?;
    let shards = cluster.settle().await?.shards;
    let snapshots = async {
        for shard in &shards {
            client.move_shard(shard.id, NODES as u64, NODES as u64 + 1).await?;
        }
        anyhow::Ok(())
    };
    step(&cluster, bench, "snapshots to a new node", snapshots).await?;
    let of_new_node = Clients(vec![cluster.nodes[NODES].client()?]);
    ensure!(is_same(of_new_node.count(&queries).await?), "the new node gives another answer");
    Ok(())
}
