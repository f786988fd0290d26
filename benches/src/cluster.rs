//! Three `concord node` processes with the corpus loaded.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord::api::{ColumnType, CreateTableRequest, IndexSpec, SearchRequest, SearchResponse};
use concord::{Client, Source};
use concord_chaos::Cluster;
use futures::future::try_join_all;

use crate::report::{Report, mebibytes, show};
use crate::workload::{Kind, Query, Workload, median};

pub const TABLE: &str = "wiki";
pub const INDEX: &str = "content";
pub const NETWORK_ROUNDS: usize = 7;

pub struct Loaded {
    pub cluster: Cluster,
    pub load_time: Duration,
    /// Of any node, so far.
    pub memory_peak: u64,
}

pub async fn create_table(client: &Client) -> Result<()> {
    let table = CreateTableRequest::new(TABLE).key("id", ColumnType::Int);
    client.create_table(table.column("title", ColumnType::Text).column("body", ColumnType::Text)).await?;
    client.create_index(IndexSpec::new(TABLE, INDEX, &["title", "body"])).await?;
    Ok(())
}

pub fn request(text: &str) -> SearchRequest {
    SearchRequest::new(TABLE, INDEX, text)
}

pub fn hits_of(response: &SearchResponse) -> Result<Vec<(i64, f64)>> {
    let hit = |hit: &concord::api::Hit| Some((hit.row.as_ref()?.get("id")?.as_int()?, hit.score?));
    response.hits.iter().map(hit).collect::<Option<Vec<_>>>().context("a hit lacks its row or score")
}

/// Each node's answer, with a count.
pub async fn search_everywhere(clients: &[Client], query: &Query) -> Result<Vec<SearchResponse>> {
    let search = request(&query.text).with_mode(query.kind.mode()).with_count();
    Ok(try_join_all(clients.iter().map(|client| client.search(search.clone()))).await?)
}

/// Raises `peak` to the most anonymous memory that any node has during `work`.
pub async fn watching_memory<T>(cluster: &Cluster, peak: &mut u64, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::pin!(work);
    loop {
        for node in &cluster.nodes {
            *peak = node.anonymous_bytes()?.max(*peak);
        }
        if let Ok(done) = tokio::time::timeout(Duration::from_millis(50), &mut work).await {
            return done;
        }
    }
}

fn check(query: &Query, response: &SearchResponse) -> Result<()> {
    query.check(&hits_of(response)?)?;
    ensure!(response.total.is_none_or(|total| total == query.count), "wrong count for \"{}\"", query.text);
    Ok(())
}

impl Loaded {
    /// The load ends when every node has given the right answer to the most common query.
    pub async fn start(binary: &Path, workload: &Workload) -> Result<Self> {
        eprintln!("loading Concord");
        let mut loaded =
            Self { cluster: Cluster::start(binary, 3, &[]).await?, load_time: Duration::ZERO, memory_peak: 0 };
        let (client, clients) = (loaded.cluster.client()?, loaded.clients()?);
        create_table(&client).await?;
        let common = workload.common_query()?;

        let started = Instant::now();
        let load = async {
            client.load(TABLE, vec![Source::file(&workload.corpus)?], |_| {}).await?;
            search_everywhere(&clients, common).await?.iter().try_for_each(|found| check(common, found))
        };
        loaded.watching_memory(load).await?;
        loaded.load_time = started.elapsed();
        loaded.watching_memory(async { Ok(client.compact(TABLE).await?) }).await?;
        eprintln!("loaded in {}, and compacted after {}", show(loaded.load_time), show(started.elapsed()));

        let counted = async {
            for (query, client) in workload.queries.iter().zip(clients.iter().cycle()) {
                check(query, &client.search(request(&query.text).with_mode(query.kind.mode()).with_count()).await?)?;
            }
            Ok(())
        };
        loaded.watching_memory(counted).await?;
        Ok(loaded)
    }

    /// What one stopped node keeps on disk.
    pub fn report_sizes(&self, report: &mut Report) -> Result<()> {
        for (folder, contents) in [("files", "index files"), ("state", "rows"), ("raft", "Raft logs")] {
            let entries = std::fs::read_dir(self.cluster.nodes[0].data.join(folder))?;
            let bytes = entries.map(|entry| Ok(entry?.metadata()?.len())).sum::<Result<u64>>()?;
            report.cost(&format!("disk of a node, {contents}"), format!("{:.0} MiB", mebibytes(bytes)));
        }
        Ok(())
    }

    pub fn clients(&self) -> Result<Vec<Client>> {
        self.cluster.nodes.iter().map(|node| node.client()).collect()
    }

    async fn watching_memory(&mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        watching_memory(&self.cluster, &mut self.memory_peak, work).await
    }

    /// For each kind, the mean time of a linearizable search, from one client that asks the nodes in turn.
    pub async fn search_latencies(&self, workload: &Workload) -> Result<Vec<Duration>> {
        let (clients, mut latencies) = (self.clients()?, Vec::new());
        for kind in Kind::ALL {
            let (queries, mut rounds) = (workload.of_kind(kind), Vec::new());
            for round in 0..NETWORK_ROUNDS {
                let mut total = Duration::ZERO;
                for (query, client) in queries.iter().zip(clients.iter().cycle().skip(round)) {
                    let (search, started) = (request(&query.text).with_mode(kind.mode()), Instant::now());
                    let found = client.search(search).await?;
                    total += started.elapsed();
                    check(query, &found)?;
                }
                rounds.push(total / queries.len() as u32);
            }
            latencies.push(median(rounds));
        }
        Ok(latencies)
    }
}
