//! Searches on one thread, with no network: a stopped node's files beside plain Tantivy and Lucene.

mod lucene;
mod own;
mod plain;

use std::time::{Duration, Instant};

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use self::lucene::Lucene;
use self::own::Own;
use self::plain::Tantivy;
use crate::Bench;
use crate::answers::{self, Run};
use crate::documents::{self, Document};
use crate::queries::{GROUPS, Kind, Origin, Query, of_kind};
use crate::report::{Figure, Work, mean, median, show};

/// Each round opens the index anew, and so has a first run of each query.
const ROUNDS: usize = 3;
const WARM_UPS_AFTER_OPENING: usize = 40;
const JVM_WARM_UP: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// All rows were written, and merged into one file.
    Loaded,
    /// Then a fifth were overwritten, and only the merges that the engine chose were done.
    Overwritten,
}

trait Engine {
    /// The ways in which it can be asked, by their names in the table.
    fn forms(&self, kind: Kind) -> &'static [&'static str];

    /// Forgets all that earlier searches left in memory, and maps the files.
    fn open(&mut self) -> Result<()>;

    /// The queries are of one kind.
    fn run(&mut self, queries: &[&Query], form: &str) -> Result<Vec<Run>>;
}

/// The rows of the table for a kind, each with the group of queries that it is limited to.
fn rows(stage: Stage, kind: Kind) -> Vec<(String, Option<&'static str>)> {
    let start = if stage == Stage::Loaded { "engine" } else { "engine after overwrites" };
    if kind.is_top_ten() {
        GROUPS.into_iter().map(|group| (format!("{start}, top 10, {kind}, {group}"), Some(group))).collect()
    } else {
        vec![(format!("{start}, {kind}"), None)]
    }
}

/// The times of each query's first run and of its second.
fn time(engine: &mut dyn Engine, bench: &Bench<'_>, ids: &[i64], kind: Kind, form: &str) -> Result<Vec<[Duration; 2]>> {
    let corpus = &bench.workload.corpus;
    let (queries, mut warm_ups) = (of_kind(&corpus.queries, kind), of_kind(&corpus.warm_ups, kind));
    warm_ups.truncate(WARM_UPS_AFTER_OPENING);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        engine.open()?;
        engine.run(&warm_ups, form)?;
        let passes = [engine.run(&queries, form)?, engine.run(&queries, form)?];
        passes.iter().try_for_each(|runs| answers::check(ids, queries.iter().copied().zip(runs)))?;
        rounds.push(passes);
    }
    let of_run = |query: usize, pass: usize| median(rounds.iter().map(|passes| passes[pass][query].time).collect());
    Ok((0..queries.len()).map(|query| [of_run(query, 0), of_run(query, 1)]).collect())
}

fn measure(engine: &mut dyn Engine, bench: &Bench<'_>, ids: &[i64], stage: Stage) -> Result<()> {
    for kind in Kind::TOP_TEN.into_iter().chain(Kind::OTHERS) {
        for form in engine.forms(kind) {
            let origins = of_kind(&bench.workload.corpus.queries, kind).into_iter().map(|query| query.origin);
            let timed: Vec<(Origin, [Duration; 2])> = origins.zip(time(engine, bench, ids, kind, form)?).collect();
            let details = Origin::ALL.map(|origin| {
                let of_pass = |pass: usize| mean(timed.iter().filter(|run| run.0 == origin).map(|run| run.1[pass]));
                format!("{origin:?} {}, then {}", show(of_pass(0)), show(of_pass(1)))
            });
            bench.report.note(&format!("{form}, {kind}: {}", details.join("; ")));

            let target = (stage == Stage::Loaded).then_some(if kind.is_top_ten() { 2.0 } else { 1.0 });
            for (work, group) in rows(stage, kind) {
                let of_row = timed.iter().filter(|run| group.is_none_or(|group| run.0.group() == group));
                bench.report.record(form, Work(&work, target), Figure::Time(mean(of_row.flat_map(|run| run.1))));
            }
        }
    }
    Ok(())
}

fn warm_up(lucene: &mut Lucene, bench: &Bench<'_>, time: Duration) -> Result<()> {
    let started = Instant::now();
    lucene.open()?;
    while started.elapsed() < time {
        for kind in Kind::TOP_TEN.into_iter().chain(Kind::OTHERS) {
            let queries = of_kind(&bench.workload.corpus.warm_ups, kind);
            lucene.forms(kind).iter().try_for_each(|form| lucene.run(&queries, form).map(drop))?;
        }
    }
    Ok(())
}

/// A random fifth of the rows pass their texts on to each other. Returns the writes, and the ids that places then have.
fn overwrites(bench: &Bench<'_>) -> Result<(NamedTempFile, Vec<i64>)> {
    let (workload, mut random) = (&bench.workload, StdRng::seed_from_u64(!bench.options.seed));
    let mut ids = workload.ids.clone();
    let places = rand::seq::index::sample(&mut random, ids.len(), ids.len() / 5).into_vec();
    for (&place, &next) in places.iter().zip(places.iter().cycle().skip(1)) {
        ids[place] = workload.ids[next];
    }
    let file = documents::write(places.iter().map(|&place| Document { id: ids[place], ..workload.document(place) }))?;
    Ok((file, ids))
}

pub async fn compare(bench: &Bench<'_>) -> Result<()> {
    let Bench { workload, report, options, .. } = bench;
    let (mut own, (changes, changed_ids)) = (Own::start(bench).await?, overwrites(bench)?);
    let mut peers = if options.no_peers { None } else { Some((Tantivy::new()?, Lucene::start(bench)?)) };
    for (stage, file, ids) in
        [(Stage::Loaded, &workload.file, &workload.ids), (Stage::Overwritten, &changes, &changed_ids)]
    {
        // Writing is not timed here, so the three do it at once.
        let mut writing = None;
        if let Some((tantivy, lucene)) = &mut peers {
            lucene.begin_writing(file.path(), stage)?;
            let (index, file) = (tantivy.index(), file.path().to_owned());
            writing = Some(spawn_blocking(move || plain::write(&index, &file, stage)));
        }
        own.write(file.path(), stage).await?;
        if let Some(((_, lucene), writing)) = peers.as_mut().zip(writing) {
            writing.await??;
            lucene.await_reply()?;
        }

        measure(&mut own, bench, ids, stage)?;
        own.close();
        if let Some((tantivy, lucene)) = &mut peers {
            measure(tantivy, bench, ids, stage)?;
            warm_up(lucene, bench, if stage == Stage::Loaded { JVM_WARM_UP } else { JVM_WARM_UP / 2 })?;
            measure(lucene, bench, ids, stage)?;
        }

        let (work, kinds) = match stage {
            Stage::Loaded => ("engine, geometric mean of those four", Kind::OTHERS.to_vec()),
            Stage::Overwritten => {
                ("engine after a fifth was overwritten, geometric mean", [Kind::TOP_TEN, Kind::OTHERS].concat())
            }
        };
        let parts: Vec<_> = kinds.into_iter().flat_map(|kind| rows(stage, kind)).map(|(work, _)| work).collect();
        report.geometric_mean(Work(work, Some(2.0)), &parts);
    }
    Ok(())
}
