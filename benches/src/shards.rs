//! What shards cost: a split under writes, a search over many, and many idle ones.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use concord::Client;
use concord::api::{ClusterSettings, Row};
use concord_chaos::Cluster;

use crate::Bench;
use crate::cluster::{self, Clients, TABLE, request};
use crate::network::{self, NODES, SHARDS};
use crate::options::Part;
use crate::queries::Kind;
use crate::report::{mean, mebibytes, median, show};

const IDLE_SHARDS: i64 = 500;
const SPLITS_TIMED: usize = 50;
const IDLE_TIME: Duration = Duration::from_secs(10);
/// Writes are timed for this long before and after a split.
const AROUND_SPLIT: Duration = Duration::from_millis(300);

/// The longest that any write took, on either side of `key`, while the table was split there.
async fn split_under_writes(client: &Client, key: i64, sides: [i64; 2]) -> Result<Duration> {
    let done = std::cell::Cell::new(false);
    let write = async |id: i64| {
        // The row is written back as it is, so that the oracle's answers still hold.
        let row: Row = client.get(TABLE, id).await?.and_then(|stored| stored.row).context("a row is missing")?;
        let mut longest = Duration::ZERO;
        while !done.get() {
            let started = Instant::now();
            client.put(TABLE, row.clone()).await?;
            longest = longest.max(started.elapsed());
        }
        anyhow::Ok(longest)
    };
    let split = async {
        tokio::time::sleep(AROUND_SPLIT).await;
        client.split_shard(TABLE, key).await?;
        tokio::time::sleep(AROUND_SPLIT).await;
        done.set(true);
        Ok(())
    };
    let (left, right, ()) = tokio::try_join!(write(sides[0]), write(sides[1]), split)?;
    Ok(left.max(right))
}

/// Otherwise small shards would be merged again, if this took long.
async fn keep_shards(client: &Client) -> Result<()> {
    client.configure_cluster(ClusterSettings { settle_seconds: Some(24 * 3600), ..ClusterSettings::default() }).await?;
    Ok(())
}

/// The mean time of each kind of search, if the part was asked for.
async fn latencies(cluster: &Cluster, bench: &Bench<'_>) -> Result<Vec<(Kind, Duration)>> {
    if !bench.has(Part::Shards) {
        return Ok(Vec::new());
    }
    let all = network::latencies(&Clients::of(cluster)?, bench).await?;
    let of_kind = |kind: Kind| (kind, mean(all.iter().filter(|(query, _)| query.kind == kind).map(|(_, time)| *time)));
    Ok(Kind::TOP_TEN.map(of_kind).to_vec())
}

/// Leaves the table in [`SHARDS`] compacted shards.
pub async fn split(cluster: &mut Cluster, bench: &Bench<'_>) -> Result<()> {
    let Bench { workload, report, .. } = bench;
    let (client, rows, id_at) = (cluster.client()?, workload.ids.len(), |rank| workload.corpus.id_at(rank));
    keep_shards(&client).await?;
    let whole = latencies(cluster, bench).await?;

    let held = split_under_writes(&client, id_at(rows / 2), [id_at(0), id_at(rows - 1)]).await?;
    report.at_most("longest write during a split of the whole table", held.as_secs_f64() * 1e3, " ms", 100.0);
    for piece in 1..SHARDS {
        client.split_shard(TABLE, id_at(piece * rows / SHARDS)).await?;
    }
    cluster::tidy(cluster).await?;
    cluster.settle().await?;
    for ((kind, whole), (_, split)) in whole.into_iter().zip(latencies(cluster, bench).await?) {
        let work = format!("network, {SHARDS} shards over 1, {kind} ({} and {})", show(split), show(whole));
        report.at_most(&work, split.as_secs_f64() / whole.as_secs_f64(), "×", 2.0);
    }
    Ok(())
}

pub async fn measure_idle(bench: &Bench<'_>) -> Result<()> {
    let (mut cluster, report) = (cluster::start(bench, NODES).await?, &bench.report);
    let client = cluster.client()?;
    keep_shards(&client).await?;
    let memory = |cluster: &Cluster| cluster.nodes[0].usage()?.anonymous_bytes().map(mebibytes);
    let (memory_before, mut splits) = (memory(&cluster)?, Vec::new());
    for id in 1..IDLE_SHARDS {
        client.put(TABLE, Row::new().with("id", id).with("body", "kettle")).await?;
        let started = Instant::now();
        client.split_shard(TABLE, id).await?;
        splits.push(started.elapsed());
    }
    let [first, last] =
        [&splits[..SPLITS_TIMED], &splits[splits.len() - SPLITS_TIMED..]].map(|some| show(median(some.to_vec())));
    report.cost(
        &format!("a split, among the first and the last {SPLITS_TIMED} of {IDLE_SHARDS}"),
        format!("{first}, {last}"),
    );
    client.compact(TABLE).await?;
    cluster.settle().await?;
    // Leaders are still being spread for a while.
    tokio::time::sleep(IDLE_TIME).await;

    let used =
        |cluster: &Cluster| cluster.nodes.iter().map(|node| node.usage()?.processor_time()).collect::<Result<Vec<_>>>();
    let (before, started) = (used(&cluster)?, Instant::now());
    tokio::time::sleep(IDLE_TIME).await;
    let busiest =
        used(&cluster)?.into_iter().zip(before).map(|(after, before)| after - before).max().unwrap_or_default();
    let share = 100.0 * busiest.as_secs_f64() / started.elapsed().as_secs_f64();
    report.at_most(&format!("{IDLE_SHARDS} idle shards, busiest node"), share, "% of a core", 10.0);
    let work = format!("anonymous memory of a node, with 1 and {IDLE_SHARDS} idle shards");
    report.cost(&work, format!("{memory_before:.0} MiB, {:.0} MiB", memory(&cluster)?));

    cluster.nodes.iter_mut().for_each(|node| node.kill());
    let started = Instant::now();
    cluster.nodes.iter_mut().try_for_each(|node| node.start())?;
    let found = client.search(request("kettle").with_count()).await?;
    anyhow::ensure!(found.total == Some(IDLE_SHARDS as u64 - 1), "the search found {:?} rows", found.total);
    let work = format!("{IDLE_SHARDS} shards, restart of all nodes until a search of all");
    report.at_most(&work, started.elapsed().as_secs_f64(), " s", 10.0);
    Ok(())
}
