//! Concord beside its peers, on the same rows and queries, in one run. One system runs at a time, and
//! Concord's answers are checked against the oracle. `docs/performance.md` has the method.

// The parts are futures within futures.
#![recursion_limit = "256"]

mod answers;
mod cluster;
mod documents;
mod engine;
mod etcd;
mod failover;
mod features;
mod http;
mod import;
mod network;
mod opensearch;
mod options;
mod processes;
mod queries;
mod relevance;
mod report;
mod scale;
mod shards;
mod transports;
mod trials;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::options::{Options, Part};
use crate::report::Report;
use crate::workload::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// All that is measured on one data set.
pub struct Bench<'o> {
    options: &'o Options,
    parts: Vec<Part>,
    workload: Workload,
    report: Report,
}

impl Bench<'_> {
    fn has(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    fn has_any(&self, parts: &[Part]) -> bool {
        parts.iter().any(|&part| self.has(part))
    }

    /// Does `work` if the part was asked for. Its failure is reported, and stops nothing else.
    async fn run(&self, part: Part, name: &str, work: impl Future<Output = Result<()>>) {
        if self.has(part) {
            self.report.attempt(name, work).await;
        }
    }
}

fn prepare(options: &Options) -> Result<Vec<Bench<'_>>> {
    let mut benches: Vec<Bench> = Vec::new();
    for &set in &options.sets {
        let is_first = benches.is_empty();
        let parts: Vec<_> = options.parts.iter().copied().filter(|part| is_first || part.is_for_every_set()).collect();
        if parts.is_empty() || benches.iter().any(|bench| bench.workload.set == set) {
            continue;
        }
        let workload = Workload::new(set, options, &parts, benches.iter().map(|bench| &bench.workload))?;
        let report = Report::new(set.name(), workload.ids.len(), workload.corpus.queries.len());
        benches.push(Bench { options, parts, workload, report });
    }
    Ok(benches)
}

// One thread drives every system, so that the clients take as little as they can from the servers.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    eprintln!("--seed {} repeats this run's queries", options.seed);
    let benches = prepare(&options)?;
    for bench in &benches {
        bench.run(Part::Engine, "engine", engine::compare(bench)).await;
        if bench.has_any(&cluster::PARTS) {
            bench.report.attempt("three nodes", cluster::measure(bench)).await;
        }
        bench.run(Part::Import, "import", import::measure(bench)).await;
        bench.run(Part::Etcd, "single-row writes", etcd::compare(bench)).await;
        bench.run(Part::Transports, "transports", transports::compare(bench)).await;
        bench.run(Part::Shards, "idle shards", shards::measure_idle(bench)).await;
        bench.run(Part::Scale, "ten times the rows", scale::measure(bench)).await;
    }
    if let Some(first) = benches.first().filter(|first| !options.no_peers && first.has_any(&opensearch::PARTS)) {
        opensearch::measure(first, &benches).await;
    }

    println!("Seed {}.", options.seed);
    benches.iter().for_each(|bench| println!("\n{}", bench.report));
    let is_bad = |bench: &Bench| bench.report.has_failure() || (options.check && bench.report.has_miss());
    Ok(if benches.iter().any(is_bad) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
