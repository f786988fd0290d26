//! How long writes stop when nodes are killed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use concord::api::Mutation;
use concord_chaos::{Cluster, eventually};

use crate::Bench;
use crate::cluster::TABLE;

const KILLS: usize = 5;
const BATCH_ROWS: usize = 200;

#[derive(Clone, Copy)]
enum Loss {
    KillLeader,
    /// Its connections stay open, as when a machine or its network dies.
    PauseLeader,
    KillAll,
}

/// The longest time from a loss to the next acknowledged write, over several losses in the middle of writing.
pub async fn measure(cluster: &mut Cluster, bench: &Bench<'_>) -> Result<()> {
    let Bench { workload, report, .. } = bench;
    let (client, mut batch) = (cluster.client()?, Vec::new());
    for &id in workload.ids.iter().take(BATCH_ROWS) {
        // Rows are written back as they are, so that the oracle's answers still hold.
        batch.push(Mutation::put(
            client.get(TABLE, id).await?.and_then(|stored| stored.row).context("a row is missing")?,
        ));
    }
    for (loss, work) in [
        (Loss::KillLeader, "writes resume after kill -9 of the leader"),
        (Loss::PauseLeader, "writes resume after the leader falls silent"),
        (Loss::KillAll, "writes resume after kill -9 and restart of all"),
    ] {
        let mut longest = Duration::ZERO;
        for _ in 0..KILLS {
            cluster.settle().await?;
            let (leader, writer, rows) = (cluster.leader_of(0).await?, client.clone(), batch.clone());
            let load = tokio::spawn(async move { while writer.write(TABLE, rows.clone()).await.is_ok() {} });
            client.write(TABLE, batch.clone()).await?;

            let (lost, survivor) = (Instant::now(), cluster.nodes[(leader + 1) % cluster.nodes.len()].client()?);
            match loss {
                Loss::KillLeader => cluster.nodes[leader].kill(),
                Loss::PauseLeader => cluster.nodes[leader].pause()?,
                Loss::KillAll => {
                    cluster.nodes.iter_mut().for_each(|node| node.kill());
                    cluster.nodes.iter_mut().try_for_each(|node| node.start())?;
                }
            }
            eventually("a write succeeds", async || survivor.write(TABLE, batch.clone()).await.ok()).await?;
            longest = longest.max(lost.elapsed());
            load.abort();
            match loss {
                Loss::PauseLeader => cluster.nodes[leader].resume()?,
                _ => cluster.nodes[leader].start()?,
            }
        }
        report.at_most(&format!("{work}, worst of {KILLS}"), longest.as_secs_f64(), " s", 3.0);
    }
    cluster.settle().await?;
    client.compact(TABLE).await?;
    // Every replica has the one new file, and no other, once it has been checked.
    let found = client.verify_cluster().await?;
    anyhow::ensure!(found.problems.is_empty() && found.rows == workload.ids.len() as u64, "after the kills: {found:?}");
    Ok(())
}
