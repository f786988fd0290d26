//! Three `concord node` processes with a data set loaded, and the parts that run on them.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord::api::{ColumnType, CreateTableRequest, Hit, IndexSpec, Mutation, SearchRequest};
use concord::{Client, Source};
use concord_chaos::{Cluster, Usage, WAIT_MAX};
use futures::future::try_join_all;
use tokio::net::TcpStream;

use crate::answers::{Found, Run};
use crate::documents::Document;
use crate::network::{self, DISK, Forms, LOAD, MEMORY, NODES, RESTART, SEARCHERS, SHARDS, System};
use crate::options::Part;
use crate::processes::{MemoryWatch, await_rest};
use crate::queries::Query;
use crate::report::{CONCORD, Figure, mebibytes};
use crate::{Bench, failover, import, relevance, shards, trials};

pub const TABLE: &str = "wiki";
pub const INDEX: &str = "content";
pub const PARTS: [Part; 9] = [
    Part::Load,
    Part::Search,
    Part::Throughput,
    Part::Writes,
    Part::Restart,
    Part::Features,
    Part::Failover,
    Part::Shards,
    Part::Import,
];
const SETTLED_AFTER: Duration = Duration::from_secs(11);
/// A node's default budget.
pub const MEMORY_MEBIBYTES: f64 = 1024.0;
const FORMS: Forms = [""; 4];

pub async fn create_table(client: &Client) -> Result<()> {
    let table = CreateTableRequest::new(TABLE).key("id", ColumnType::Int);
    client.create_table(table.column("title", ColumnType::Text).column("body", ColumnType::Text)).await?;
    client.create_index(IndexSpec::new(TABLE, INDEX, &["title", "body"])).await?;
    Ok(())
}

/// Nodes with an empty table.
pub async fn start(bench: &Bench<'_>, nodes: usize) -> Result<Cluster> {
    let cluster = Cluster::start(&bench.options.binary, nodes, &[]).await?;
    create_table(&cluster.client()?).await?;
    Ok(cluster)
}

pub async fn load(cluster: &Cluster, file: &Path) -> Result<()> {
    cluster.client()?.load(TABLE, vec![Source::file(file)?], |_| {}).await?;
    Ok(())
}

pub fn processes(cluster: &Cluster) -> Result<Vec<Usage>> {
    cluster.nodes.iter().map(|node| node.usage()).collect()
}

pub fn request(text: &str) -> SearchRequest {
    SearchRequest::new(TABLE, INDEX, text)
}

/// Each has a connection of its own, and they take the nodes in turn.
pub struct Clients(pub Vec<Client>);

impl Clients {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        let nodes = cluster.nodes.iter().cycle().take(SEARCHERS);
        nodes.map(|node| node.client()).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, client: usize) -> &Client {
        &self.0[client % self.0.len()]
    }

    async fn run(&self, client: usize, query: &Query, count: bool) -> Result<Run> {
        let search = SearchRequest { count, ..request(&query.text).with_mode(query.kind.mode()) };
        let started = Instant::now();
        let (response, time) = (self.get(client).search(search).await?, started.elapsed());
        let hit = |hit: &Hit| Some((hit.row.as_ref()?.get("id")?.as_int()?, hit.score?));
        let hits = response.hits.iter().map(hit).collect::<Option<_>>().context("a hit lacks its row or score")?;
        ensure!(response.total.is_some() == count, "a search lacks its count");
        Ok(Run { time, found: Found::Exactly(hits, response.total) })
    }

    /// The answers with their counts, from all the clients at once.
    pub async fn count(&self, queries: &[&Query]) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for some in queries.chunks(self.0.len()) {
            runs.extend(
                try_join_all(some.iter().enumerate().map(|(client, query)| self.run(client, query, true))).await?,
            );
        }
        Ok(runs)
    }
}

impl System for Clients {
    const WARM_UP: Duration = Duration::from_secs(1);

    fn name(&self) -> &str {
        CONCORD
    }

    async fn search(&self, client: usize, query: &Query, _form: &str) -> Result<Run> {
        self.run(client, query, false).await
    }

    async fn write(&self, client: usize, rows: Vec<Document>, _findable: bool) -> Result<()> {
        self.get(client).write(TABLE, rows.into_iter().map(|row| Mutation::put(row.into_row())).collect()).await?;
        Ok(())
    }
}

/// How a fresh cluster took its rows.
pub struct Filled {
    pub time: Duration,
    /// Of any node.
    pub memory_peak: u64,
    /// Each node's answer to the probe, with a count. The last of them stopped the clock.
    pub answers: Vec<Run>,
}

pub async fn fill(cluster: &Cluster, probe: &Query, work: impl Future<Output = Result<()>>) -> Result<Filled> {
    let (clients, memory, started) = (Clients::of(cluster)?, MemoryWatch::start(processes(cluster)?), Instant::now());
    work.await?;
    let answers = clients.count(&[probe; NODES]).await?;
    Ok(Filled { time: started.elapsed(), memory_peak: memory.peak(), answers })
}

fn folder_bytes(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(|file| file.is_file()).map(|file| file.len()).sum()
}

/// All of a node's folder counts, logs too.
/// Once its size has stood still for longer than a node waits before it trims its logs.
async fn report_disk(cluster: &Cluster, bench: &Bench<'_>) {
    let bytes = |folder: &str| {
        cluster.nodes.iter().map(|node| folder_bytes(&node.data.join(folder))).sum::<u64>() / NODES as u64
    };
    let (mut size, mut since) = (bytes(""), Instant::now());
    while since.elapsed() < SETTLED_AFTER {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if std::mem::replace(&mut size, bytes("")) > size {
            since = Instant::now();
        }
    }
    bench.report.record(CONCORD, DISK, Figure::Bytes(bytes("")));
    for (folder, contents) in [("files", "index files"), ("state", "rows"), ("raft", "Raft logs")] {
        bench.report.cost(&format!("disk of a node, {contents}"), Figure::Bytes(bytes(folder)).to_string());
    }
}

/// Compacts the table, and waits for the nodes to finish.
pub async fn tidy(cluster: &Cluster) -> Result<()> {
    cluster.client()?.compact(TABLE).await?;
    await_rest(&processes(cluster)?).await
}

async fn restart(cluster: &mut Cluster, bench: &Bench<'_>) -> Result<()> {
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    let (probe, started) = (&bench.workload.corpus.probe, Instant::now());
    cluster.nodes.iter_mut().try_for_each(|node| node.start())?;
    while TcpStream::connect(&cluster.nodes[0].address).await.is_err() {
        ensure!(started.elapsed() < WAIT_MAX, "the node did not start: {}", cluster.nodes[0].log());
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let (run, time) = (Clients::of(cluster)?.search(0, probe, "").await?, started.elapsed());
    bench.workload.check(&[probe], &[run])?;
    bench.report.record(CONCORD, RESTART, Figure::Time(time));
    cluster.settle().await.map(drop)
}

async fn search(clients: &Clients, bench: &Bench<'_>) -> Result<()> {
    network::warm_up(clients, bench, Duration::ZERO).await?;
    network::one_client(clients, bench).await?;
    let queries = crate::queries::top_ten(&bench.workload.corpus.queries);
    bench.workload.check(&queries, &clients.count(&queries).await?)
}

async fn write(cluster: &Cluster, clients: &Clients, bench: &Bench<'_>) -> Result<()> {
    network::during_writes(clients, bench, &FORMS).await?;
    network::write_then_find(clients, bench, &FORMS).await?;
    tidy(cluster).await
}

/// Every part leaves the table with the rows that it had.
pub async fn measure(bench: &Bench<'_>) -> Result<()> {
    let Bench { workload, report, .. } = bench;
    let (mut cluster, probe) = (start(bench, NODES).await?, &workload.corpus.probe);
    let (clients, memory) = (Clients::of(&cluster)?, MemoryWatch::start(processes(&cluster)?));
    let loaded = fill(&cluster, probe, load(&cluster, workload.file.path())).await?;
    workload.check(&[probe], &loaded.answers)?;
    report.record(CONCORD, LOAD, Figure::Time(loaded.time));
    report.record("`load`", import::BESIDE_LOAD, Figure::Time(loaded.time));
    if !PARTS.iter().any(|&part| part != Part::Import && bench.has(part)) {
        return Ok(());
    }
    tidy(&cluster).await?;
    if bench.has_any(&[Part::Load]) {
        report_disk(&cluster, bench).await;
    }

    bench.run(Part::Search, "one client", search(&clients, bench)).await;
    bench.run(Part::Throughput, "throughput", network::throughput(&clients, bench, &FORMS, 1)).await;
    bench.run(Part::Writes, "writes", write(&cluster, &clients, bench)).await;
    let mut memory_peak = memory.peak();
    drop(memory);
    bench.run(Part::Features, "features", trials::measure(&clients, bench)).await;
    bench.run(Part::Features, "ranking", relevance::measure(clients.get(0), bench)).await;
    bench.run(Part::Restart, "restart", restart(&mut cluster, bench)).await;
    bench.run(Part::Failover, "failover", failover::measure(&mut cluster, bench)).await;

    if bench.has_any(&[Part::Throughput, Part::Shards]) {
        let memory = MemoryWatch::start(processes(&cluster)?);
        if report.attempt("many shards", shards::split(&mut cluster, bench)).await.is_some() {
            let clients = Clients::of(&cluster)?;
            bench.run(Part::Throughput, "their throughput", network::throughput(&clients, bench, &FORMS, SHARDS)).await;
        }
        memory_peak = memory_peak.max(memory.peak());
    }
    report.record(CONCORD, MEMORY, Figure::Bytes(memory_peak));
    report.at_most("anonymous memory of a node, at most", mebibytes(memory_peak), " MiB", MEMORY_MEBIBYTES);
    Ok(())
}
