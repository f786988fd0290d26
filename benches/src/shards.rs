//! What shards cost: a split under writes, a search over many, and many idle ones.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use concord::Client;
use concord::api::{ClusterSettings, Row};
use concord_chaos::Cluster;

use crate::cluster::{Loaded, TABLE, create_table, request};
use crate::report::{Report, Target, mebibytes, show};
use crate::workload::{Kind, Workload, median};

const SHARDS: usize = 16;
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

pub async fn measure_loaded(loaded: &mut Loaded, workload: &Workload, report: &mut Report) -> Result<()> {
    eprintln!("splitting into {SHARDS} shards");
    loaded.cluster.nodes.iter_mut().try_for_each(|node| node.start())?;
    loaded.cluster.settle().await?;
    let (client, ids) = (loaded.cluster.client()?, &workload.ids);
    let whole = loaded.search_latencies(workload).await?;

    let held = split_under_writes(&client, ids[ids.len() / 2], [ids[0], ids[ids.len() - 1]]).await?;
    report.absolute(
        "longest write during a split of the whole table",
        held.as_secs_f64() * 1e3,
        "ms",
        Target::AtMost(100.0),
    );
    for piece in 1..SHARDS {
        client.split_shard(TABLE, ids[piece * ids.len() / SHARDS]).await?;
    }
    client.compact(TABLE).await?;
    loaded.cluster.settle().await?;
    for ((kind, whole), split) in Kind::ALL.into_iter().zip(whole).zip(loaded.search_latencies(workload).await?) {
        let work = format!("network, {SHARDS} shards over 1, {kind} ({} and {})", show(split), show(whole));
        report.absolute(&work, split.as_secs_f64() / whole.as_secs_f64(), "×", Target::AtMost(2.0));
    }
    loaded.cluster.nodes.iter_mut().for_each(|node| node.kill());
    Ok(())
}

pub async fn measure_idle(binary: &Path, report: &mut Report) -> Result<()> {
    eprintln!("making {IDLE_SHARDS} idle shards");
    let mut cluster = Cluster::start(binary, 3, &[]).await?;
    let client = cluster.client()?;
    // Otherwise they would be merged again, if this took long.
    client.configure_cluster(ClusterSettings { settle_seconds: Some(24 * 3600), ..ClusterSettings::default() }).await?;
    create_table(&client).await?;
    let memory = |cluster: &Cluster| cluster.nodes[0].anonymous_bytes().map(mebibytes);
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

    let used = |cluster: &Cluster| cluster.nodes.iter().map(|node| node.processor_time()).collect::<Result<Vec<_>>>();
    let (before, started) = (used(&cluster)?, Instant::now());
    tokio::time::sleep(IDLE_TIME).await;
    let busiest =
        used(&cluster)?.into_iter().zip(before).map(|(after, before)| after - before).max().unwrap_or_default();
    let share = 100.0 * busiest.as_secs_f64() / started.elapsed().as_secs_f64();
    report.absolute(&format!("{IDLE_SHARDS} idle shards, busiest node"), share, "% of a core", Target::AtMost(10.0));
    let work = format!("anonymous memory of a node, with 1 and {IDLE_SHARDS} idle shards");
    report.cost(&work, format!("{memory_before:.0} MiB, {:.0} MiB", memory(&cluster)?));

    cluster.nodes.iter_mut().for_each(|node| node.kill());
    let started = Instant::now();
    cluster.nodes.iter_mut().try_for_each(|node| node.start())?;
    let found = client.search(request("kettle").with_count()).await?;
    anyhow::ensure!(found.total == Some(IDLE_SHARDS as u64 - 1), "the search found {:?} rows", found.total);
    let work = format!("{IDLE_SHARDS} shards, restart of all nodes until a search of all");
    report.absolute(&work, started.elapsed().as_secs_f64(), "s", Target::AtMost(10.0));
    Ok(())
}
