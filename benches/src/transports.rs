//! What each way in adds to a search of one node: HTTP, the CLI and the embedded API, beside gRPC.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use concord::{Node, NodeConfig};
use concord_chaos::Cluster;
use serde_json::{Value as Json, json};

use crate::Bench;
use crate::answers::{Found, Run};
use crate::cluster::{self, Clients, INDEX, TABLE};
use crate::http::Http;
use crate::network::pass;
use crate::queries::{Kind, Origin, Query, of_kind};
use crate::report::{CONCORD, Figure, Work, mean, median};

const ROUNDS: usize = 5;
/// A process for each search is slow, so it gets only this many queries.
const COMMANDS: usize = 100;

/// JSON costs a little more than protobuf, and the CLI pays for both.
const HTTP: Work = Work("one node, a search over HTTP", Some(0.8));
const BATCH: Work = Work("one node, a search in `concord search --batch`", Some(0.7));
const COMMAND: Work = Work("one node, a search as one `concord search`", Some(0.7));
const EMBEDDED: Work = Work("one node, a search through the embedded API", Some(1.0));

fn run_of(time: Duration, reply: &str) -> Result<Run> {
    let json: Json = serde_json::from_str(reply)?;
    let hit = |hit: &Json| Some((hit["row"]["id"].as_i64()?, hit["score"].as_f64()?));
    let hits = json["hits"].as_array().and_then(|hits| hits.iter().map(hit).collect::<Option<Vec<_>>>());
    Ok(Run { time, found: Found::Exactly(hits.with_context(|| format!("a strange reply: {reply:.200}"))?, None) })
}

/// The median of the rounds' means. This compares ways in, and not engines, so first runs are left out.
async fn time(bench: &Bench<'_>, queries: &[&Query], round: impl AsyncFn() -> Result<Vec<Run>>) -> Result<Duration> {
    let mut means = Vec::new();
    for _ in 0..ROUNDS {
        let runs = round().await?;
        anyhow::ensure!(runs.len() == queries.len(), "{} of {} queries were answered", runs.len(), queries.len());
        bench.workload.check(queries, &runs)?;
        means.push(mean(runs.iter().map(|run| run.time)));
    }
    Ok(median(means))
}

async fn over_http(http: &Http, queries: &[&Query]) -> Result<Vec<Run>> {
    let (path, mut runs) = (format!("v1/tables/{TABLE}/indexes/{INDEX}/search"), Vec::new());
    for query in queries {
        let (body, started) = (json!({ "text": query.text }).to_string(), Instant::now());
        let reply = http.send("POST", &path, body).await?;
        runs.push(run_of(started.elapsed(), &reply)?);
    }
    Ok(runs)
}

fn command(cluster: &Cluster, arguments: &[&str]) -> Result<(Duration, String)> {
    let started = Instant::now();
    let output = cluster.run(arguments)?;
    Ok((started.elapsed(), output))
}

async fn compare_commands(cluster: &Cluster, bench: &Bench<'_>, queries: &[&Query], grpc: Duration) -> Result<()> {
    let start = median((0..COMMANDS).map(|_| Ok(command(cluster, &["--version"])?.0)).collect::<Result<_>>()?);
    let lines: Vec<&str> = queries.iter().map(|query| &query.text[..]).collect();
    std::fs::write(cluster.folder().join("queries"), lines.join("\n"))?;
    let batch = async || -> Result<Vec<Run>> {
        let (time, output) = command(cluster, &["search", TABLE, INDEX, "--batch", "queries"])?;
        output.lines().map(|reply| run_of(time.saturating_sub(start) / queries.len() as u32, reply)).collect()
    };
    bench.report.record("gRPC", BATCH, Figure::Time(grpc));
    bench.report.record(CONCORD, BATCH, Figure::Time(time(bench, queries, batch).await?));

    let some = &queries[..COMMANDS.min(queries.len())];
    let alone = |query: &&Query| {
        let (time, output) = command(cluster, &["search", TABLE, INDEX, &query.text, "--json"])?;
        run_of(time, &output)
    };
    let each = time(bench, some, async || some.iter().map(alone).collect::<Result<Vec<_>>>()).await?;
    let connecting = async || {
        let mut runs = Vec::new();
        for &query in some {
            runs.extend(pass(&Clients(vec![cluster.client()?]), &[query], "").await?);
        }
        anyhow::Ok(runs)
    };
    let floor = start + time(bench, some, connecting).await?;
    bench.report.record("`concord --version`, and gRPC on a new connection", COMMAND, Figure::Time(floor));
    bench.report.record(CONCORD, COMMAND, Figure::Time(each));
    Ok(())
}

pub async fn compare(bench: &Bench<'_>) -> Result<()> {
    let Bench { workload, report, .. } = bench;
    let mut cluster = cluster::start(bench, 1).await?;
    cluster::load(&cluster, workload.file.path()).await?;
    cluster::tidy(&cluster).await?;
    let mut queries = of_kind(&workload.corpus.queries, Kind::AnyWord);
    queries.retain(|query| query.origin == Origin::Published);
    let queries = &queries[..];

    let (remote, http) = (Clients(vec![cluster.client()?]), Http::new(&cluster.nodes[0].address));
    let grpc = time(bench, queries, async || pass(&remote, queries, "").await).await?;
    for work in [HTTP, EMBEDDED] {
        report.record("gRPC", work, Figure::Time(grpc));
    }
    report.record(CONCORD, HTTP, Figure::Time(time(bench, queries, async || over_http(&http, queries).await).await?));
    compare_commands(&cluster, bench, queries, grpc).await?;

    let process = &mut cluster.nodes[0];
    process.kill();
    let node = Node::start(NodeConfig::new(&process.data).listen(&process.address)).await?;
    let inside = Clients(vec![node.client()]);
    let embedded = time(bench, queries, async || pass(&inside, queries, "").await).await;
    node.shut_down().await?;
    report.record(CONCORD, EMBEDDED, Figure::Time(embedded?));
    Ok(())
}
