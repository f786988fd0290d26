//! What must hold once every fault is healed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use concord::Client;
use concord::api::{ClusterSettings, MatchMode, NodeState, Row, SearchRequest};
use concord_chaos::{WAIT_MAX, eventually};
use concord_oracle::{Oracle, Question};

use super::history::Clients;
use super::import::Import;
use super::registers::{self, Registers};
use super::rows::{all_rows, id_of};
use super::search::{self, Search};
use super::source;
use super::stage::Stage;

pub async fn check(
    stage: &mut Stage,
    clients: &Clients,
    registers: &Registers,
    search: &Search,
    import: Option<&Import>,
) -> Result<()> {
    // A run that is already lost need not wait long for a cluster that may never settle.
    let limit = if clients.violations.borrow().is_empty() { 5 * WAIT_MAX } else { Duration::from_secs(10) };
    let healthy = tokio::time::timeout(limit, check_healed(stage, clients, registers, search, import)).await;
    for node in &mut stage.cluster.nodes {
        ensure!(
            node.is_running(),
            "{} has exited: {}",
            node.address,
            node.log().lines().next_back().unwrap_or_default()
        );
    }
    healthy.context("the checks did not finish")?
}

async fn check_healed(
    stage: &mut Stage,
    clients: &Clients,
    registers: &Registers,
    search: &Search,
    import: Option<&Import>,
) -> Result<()> {
    let (client, count) = (stage.cluster.client()?.with_timeout(WAIT_MAX), stage.cluster.nodes.len());
    let by_hand = ClusterSettings { automatic: Some(false), ..ClusterSettings::default() };
    client.configure_cluster(by_hand).await.context("changing a setting")?;
    if let Some(import) = import {
        import.finish(clients, &client).await.context("importing")?;
    }
    let whole = async || {
        let status = client.cluster_status().await.ok()?;
        let all_up =
            status.nodes.len() == count && status.nodes.iter().all(|node| node.up && node.state() == NodeState::Active);
        (status.settled && all_up).then_some(status)
    };
    let status = match eventually("the cluster is whole and settled", whole).await {
        Ok(status) => status,
        Err(error) => return Err(error.context(format!("{:?}", client.cluster_status().await))),
    };
    let (first, last) = status.shards.first().zip(status.shards.last()).context("there is no shard")?;
    let tiled = status.shards.windows(2).all(|pair| pair[0].end_key == pair[1].start_key);
    ensure!(
        tiled && (&first.start_key[..], &last.end_key[..]) == (b"ct", b"cu"),
        "the shards do not tile the keys: {:?}",
        status.shards
    );

    for (place, node) in stage.cluster.nodes.iter().enumerate() {
        let client = node.client()?.with_timeout(WAIT_MAX);
        ensure!(
            search.read_all(clients, &client).await && (place > 0 || registers.read_all(clients, &client).await),
            "{} does not answer",
            node.address
        );
    }
    let rows = prove_progress(&client).await.context("writing")?;
    let found = client.verify_cluster().await?;
    ensure!(found.problems.is_empty(), "the replicas disagree: {:?}", found.problems);
    for node in &stage.cluster.nodes {
        let (client, address) = (node.client()?.with_timeout(WAIT_MAX), || node.address.clone());
        compare_with_oracle(&client, search::TABLE, &rows).await.with_context(address)?;
        if let Some(import) = import {
            let rows = import.check_table(&client).await.with_context(address)?;
            compare_with_oracle(&client, source::TABLE, &rows).await.with_context(address)?;
        }
    }
    check_files(stage, &client).await
}

/// Writes to every shard, and returns the searched table's rows.
async fn prove_progress(client: &Client) -> Result<Vec<Row>> {
    let row = |key: i64| Row::new().with("id", key);
    let schema = concord::Table::new(client.table(registers::TABLE).await?);
    let starts = client
        .cluster_status()
        .await?
        .shards
        .into_iter()
        .filter_map(|shard| schema.decode_key(&shard.start_key).ok()?.values.first()?.as_int());
    for key in starts.chain([-1]) {
        eventually("a write succeeds", async || client.put(registers::TABLE, row(key)).await.ok()).await?;
    }
    let rows: Vec<Row> = (0..search::KEYS)
        .map(|key| row(key).with("title", format!("f{}", key % 7)).with("body", format!("f{} f{}", key % 5, key % 11)))
        .collect();
    let puts: Vec<_> = rows.into_iter().step_by(3).map(concord::api::Mutation::put).collect();
    eventually("a write succeeds", async || client.write(search::TABLE, puts.clone()).await.ok()).await?;
    all_rows(client, search::TABLE).await
}

async fn compare_with_oracle(client: &Client, table: &str, rows: &[Row]) -> Result<()> {
    for index in client.table(table).await?.fulltext_indexes.iter().filter(|index| !index.replacement) {
        let (columns, mut oracle) =
            (client.wait_for_index(table, &index.name, |_| {}).await?.columns, Oracle::default());
        for row in rows {
            oracle.put(id_of(row), &columns.iter().map(|column| row.get(column)?.as_text()).collect::<Vec<_>>());
        }
        for (text, mode) in [("f1", MatchMode::Any), ("f2 f17 g3", MatchMode::Any), ("f3 f4", MatchMode::All)] {
            let question = Question::words(text, mode == MatchMode::All, &[0, 1][..columns.len()]);
            let mut expected = oracle.search(&question);
            let found =
                client.search(SearchRequest::new(table, &index.name, text).with_mode(mode).with_count()).await?;
            ensure!(
                found.total == Some(expected.len() as u64),
                "{text:?} on {} has {} rows, not {:?}",
                index.name,
                expected.len(),
                found.total
            );
            expected.truncate(10);
            let hits: Vec<_> =
                found.hits.iter().filter_map(|hit| Some((id_of(hit.row.as_ref()?), hit.score?))).collect();
            ensure!(hits == expected, "{text:?} on {} gave {hits:?}, not {expected:?}", index.name);
        }
    }
    Ok(())
}

/// After a compaction no file is shared, so a node must have as many as its shards' indexes list.
/// Snapshots and imports must have left nothing.
async fn check_files(stage: &Stage, client: &Client) -> Result<()> {
    let mut last = String::new();
    let tidy = async || {
        let tables = client.tables().await.ok()?;
        for table in tables.iter().filter(|table| !table.fulltext_indexes.is_empty()) {
            client.compact(&table.name).await.ok()?;
        }
        let (status, mut indexes) = (client.cluster_status().await.ok()?, Vec::new());
        for table in &tables {
            for index in &table.fulltext_indexes {
                indexes.extend(client.index(&table.name, &index.name).await.ok()?.shards);
            }
        }
        for (node, address) in stage.cluster.nodes.iter().zip(&stage.network.addresses) {
            let id = status.nodes.iter().find(|known| known.address == *address)?.id;
            let is_here =
                |shard_id| status.shards.iter().any(|shard| shard.id == shard_id && shard.replicas.contains(&id));
            let listed: u64 = indexes
                .iter()
                .filter(|index| is_here(index.shard_id))
                .flat_map(|index| &index.levels)
                .map(|level| level.files)
                .sum();
            let folders = ["staging", "rows", "imports"].map(|folder| std::fs::read_dir(node.data.join(folder)));
            let left: Vec<_> = folders.into_iter().flatten().flatten().flatten().map(|entry| entry.path()).collect();
            let files = node.index_files();
            if files.len() as u64 != listed || !left.is_empty() {
                last = format!("{} lists {listed} files, and has {files:?} and also {left:?}", node.address);
                tokio::time::sleep(Duration::from_millis(300)).await;
                return None;
            }
        }
        Some(())
    };
    let tidied = eventually("no file is left over", tidy).await;
    tidied.context(last)
}
