//! One run: start a cluster, drive the workloads while faults come and go, heal, and check.

mod chart;
#[path = "../../shim/src/control.rs"]
mod control;
mod disk;
mod ending;
mod history;
mod import;
mod nemesis;
mod network;
mod planted;
mod registers;
mod report;
mod reshaping;
mod rows;
mod s3;
mod schedule;
mod schema;
mod search;
mod source;
mod stage;

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::join_all;
use rand::prelude::*;

use self::history::Clients;
use self::nemesis::Nemesis;
pub use self::planted::Bug;
pub use self::report::{Outcome, Tally};
pub use self::schedule::Fault;
use self::stage::Stage;
use crate::Options;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// Put, get, delete and conditional put, checked for linearizability
    Registers,
    /// Writes that each carry a unique word, and searches for them
    Search,
    /// Creating, altering and dropping indexes, and raising the feature level
    Schema,
    /// Splits, merges, moves, flushes and compactions
    Reshaping,
    /// Import jobs from S3, with versioned puts and deletes beside them
    Import,
}

pub async fn run(options: &Options, seed: u64) -> Result<Outcome> {
    let (mut random, length) = (StdRng::seed_from_u64(seed), Duration::from_secs(options.seconds));
    let mut stage = Stage::set_up(options, &mut random).await?;
    let episodes = schedule::draw(&options.faults, stage.cluster.nodes.len(), length, &mut random);
    let clients = Clients::new(&stage.cluster, length)?;
    let (registers, search) = (registers::Registers::default(), search::Search::default());

    let wanted = |workload| options.workloads.is_empty() || options.workloads.contains(&workload);
    let import = wanted(Workload::Import).then(|| import::Import::new(stage.s3.clone()));
    let (mut tasks, mut fork) = (vec![clients.observe().boxed_local()], || StdRng::from_rng(&mut random));
    if wanted(Workload::Registers) {
        tasks.extend((0..registers::CLIENTS).map(|_| registers.drive(&clients, fork()).boxed_local()));
    }
    if wanted(Workload::Search) {
        tasks.extend((0..search::WRITERS).map(|writer| search.write(&clients, writer, fork()).boxed_local()));
        tasks.extend((0..search::READERS).map(|_| search.read(&clients, fork()).boxed_local()));
    }
    if wanted(Workload::Schema) {
        tasks.extend([schema::change(&clients, fork()).boxed_local(), schema::watch(&clients, fork()).boxed_local()]);
    }
    if wanted(Workload::Reshaping) {
        tasks.extend([
            reshaping::reshape(&clients, import.is_some(), fork()).boxed_local(),
            reshaping::tidy(&clients, import.is_some(), fork()).boxed_local(),
        ]);
    }
    if let Some(import) = &import {
        tasks.extend((0..import::IMPORTERS).map(|_| import.import(&clients, fork()).boxed_local()));
        tasks.push(import.write(&clients, fork()).boxed_local());
    }
    let (fired, _) = tokio::join!(Nemesis::new(&mut stage, &clients).run(episodes), join_all(tasks));
    let (fired, tally) = (fired?, clients.tally());

    if let Err(error) = ending::check(&mut stage, &clients, &registers, &search, import.as_ref()).await {
        clients.violation(format!("after healing: {error:#}"));
    }
    stage.cluster.nodes.iter_mut().for_each(|node| node.kill());
    registers.check(&clients);
    search.check(&clients);
    report::write(options, seed, &stage, clients, tally, &fired)
}
