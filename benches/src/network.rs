//! The loads that Concord's three nodes and OpenSearch's both get, from the same code.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::Bench;
use crate::answers::{self, Run};
use crate::documents::Document;
use crate::queries::{GROUPS, Kind, Query, of_kind, top_ten};
use crate::report::{CONCORD, Figure, Work, mean, median, percentile, show};

pub const NODES: usize = 3;
pub const SHARDS: usize = 16;
pub const SEARCHERS: usize = 32;

pub const LOAD: Work = Work("`load` until searchable, three copies", Some(2.0));
pub const IMPORT: Work = Work("`import` until searchable, three copies", Some(3.0));
pub const MEMORY: Work = Work("anonymous memory of a node, at most", Some(4.0));
pub const DISK: Work = Work("disk of a copy, once settled", Some(1.0));
pub const RESTART: Work = Work("restart until the first answer", Some(10.0));
const DURING_WRITES: Work = Work("network p99 during 2,000 writes a second", Some(4.0));
const WRITE_THEN_FIND: Work = Work("write a row, then find it on another node", Some(10.0));

const THROUGHPUT_TIME: Duration = Duration::from_secs(5);
/// Long enough for Concord to flush.
const WRITING_TIME: Duration = Duration::from_secs(12);
const WRITES_PER_SECOND: usize = 2000;
const WRITERS: usize = 10;
const BATCH_ROWS: usize = 20;
const FINDS: usize = 100;

/// A table on three nodes. Client `n` talks to node `n % 3`, over a connection that no other uses meanwhile.
pub trait System {
    /// How long each load runs, with other queries, before it is timed.
    const WARM_UP: Duration;

    fn name(&self) -> &str;

    /// The ways in which it can be asked.
    fn forms(&self, _kind: Kind) -> &'static [&'static str] {
        &[""]
    }

    /// The top 10, with their rows.
    async fn search(&self, client: usize, query: &Query, form: &str) -> Result<Run>;

    /// With `findable`, every node must find the rows once this returns.
    async fn write(&self, client: usize, rows: Vec<Document>, findable: bool) -> Result<()>;
}

/// The fastest for each of [`Kind::TOP_TEN`].
pub type Forms = [&'static str; 4];

fn mean_time(runs: &[Run]) -> Duration {
    mean(runs.iter().map(|run| run.time))
}

/// One client asks the nodes in turn.
pub async fn pass(system: &impl System, queries: &[&Query], form: &str) -> Result<Vec<Run>> {
    let mut runs = Vec::with_capacity(queries.len());
    for (number, query) in queries.iter().enumerate() {
        runs.push(system.search(number % NODES, query, form).await?);
    }
    Ok(runs)
}

/// Runs the warm-up queries in every form, for at least this long.
pub async fn warm_up(system: &impl System, bench: &Bench<'_>, time: Duration) -> Result<Forms> {
    let (started, mut forms) = (Instant::now(), [""; 4]);
    loop {
        for kind in Kind::TOP_TEN {
            let (queries, mut times) = (of_kind(&bench.workload.corpus.warm_ups, kind), Vec::new());
            for &form in system.forms(kind) {
                times.push((mean_time(&pass(system, &queries, form).await?), form));
            }
            forms[kind as usize] = times.into_iter().min().context("there is no query form")?.1;
        }
        if started.elapsed() >= time {
            return Ok(forms);
        }
    }
}

/// Each query's first and second run, in the form that is fastest for its kind.
pub async fn latencies<'b>(system: &impl System, bench: &'b Bench<'_>) -> Result<Vec<(&'b Query, Duration)>> {
    let mut latencies = Vec::new();
    for kind in Kind::TOP_TEN {
        let (queries, mut timed) = (of_kind(&bench.workload.corpus.queries, kind), Vec::new());
        for &form in system.forms(kind) {
            let mut runs = pass(system, &queries, form).await?;
            runs.extend(pass(system, &queries, form).await?);
            bench.workload.check(&queries, &runs)?;
            let (first, second) = runs.split_at(queries.len());
            let (name, first, second) = (system.name(), show(mean_time(first)), show(mean_time(second)));
            bench.report.note(&format!("{name} {form}, {kind}: {first} at first, then {second}"));
            timed.push(runs);
        }
        let runs = timed.into_iter().min_by_key(|runs| mean_time(runs)).context("there is no query form")?;
        latencies.extend(queries.iter().copied().cycle().zip(runs.iter().map(|run| run.time)));
    }
    Ok(latencies)
}

pub async fn one_client(system: &impl System, bench: &Bench<'_>) -> Result<()> {
    let latencies = latencies(system, bench).await?;
    for group in GROUPS {
        let of_group = latencies.iter().filter(|(query, _)| query.origin.group() == group);
        let times: Vec<_> = of_group.map(|(_, time)| *time).collect();
        for percent in [50, 99] {
            let (work, time) = (format!("network p{percent}, {group} queries"), percentile(times.clone(), percent));
            bench.report.record(system.name(), Work(&work, Some(4.0)), Figure::Time(time));
        }
    }
    Ok(())
}

/// The clients share out the queries, over and over, and stop at the first end of the list after `time`.
async fn crowd<'q>(
    system: &impl System,
    clients: usize,
    (queries, forms): (&[&'q Query], &Forms),
    time: Duration,
) -> Result<Vec<(&'q Query, Run)>> {
    let (started, next) = (Instant::now(), &Cell::new(0usize));
    let search = |client: usize| async move {
        let mut runs = Vec::new();
        while !next.get().is_multiple_of(queries.len()) || started.elapsed() < time {
            let number = next.replace(next.get() + 1);
            let query = queries[number % queries.len()];
            let client = if clients == 1 { number % NODES } else { client };
            runs.push((query, system.search(client, query, forms[query.kind as usize]).await?));
        }
        anyhow::Ok(runs)
    };
    Ok(try_join_all((0..clients).map(search)).await?.into_iter().flatten().collect())
}

pub async fn throughput<S: System>(system: &S, bench: &Bench<'_>, forms: &Forms, shards: usize) -> Result<()> {
    let corpus = &bench.workload.corpus;
    crowd(system, SEARCHERS, (&top_ten(&corpus.warm_ups)[..], forms), S::WARM_UP).await?;
    let (queries, started) = (top_ten(&corpus.queries), Instant::now());
    let runs = crowd(system, SEARCHERS, (&queries[..], forms), THROUGHPUT_TIME).await?;
    let rate = runs.len() as f64 / started.elapsed().as_secs_f64();
    answers::check(&bench.workload.ids, runs.iter().map(|(query, run)| (*query, run)))?;
    let work = format!("searches, {SEARCHERS} clients, {shards} shard{}", if shards == 1 { "" } else { "s" });
    bench.report.record(system.name(), Work(&work, Some(5.0)), Figure::PerSecond(rate));
    Ok(())
}

/// One client searches while random rows are written back as they are, so that the oracle's answers still hold.
/// Returns its runs, and the rows that were written in a second.
async fn search_while_writing<'q>(
    system: &impl System,
    bench: &Bench<'_>,
    searches: (&[&'q Query], &Forms),
    time: Duration,
) -> Result<(Vec<(&'q Query, Run)>, f64)> {
    let (workload, started, written, is_done) =
        (&bench.workload, Instant::now(), &Cell::new(0usize), &Cell::new(false));
    let interval = Duration::from_secs(1) / (WRITES_PER_SECOND / BATCH_ROWS) as u32;
    let write = |writer: usize| async move {
        let mut random = StdRng::seed_from_u64(bench.options.seed ^ (time.as_secs() << 8) ^ writer as u64);
        let mut batch = writer;
        while !is_done.get() {
            let rows = (0..BATCH_ROWS).map(|_| workload.document(random.random_range(0..workload.ids.len())));
            system.write(NODES + writer, rows.collect(), false).await?;
            written.set(written.get() + BATCH_ROWS);
            batch += WRITERS;
            tokio::time::sleep_until((started + interval * batch as u32).into()).await;
        }
        anyhow::Ok(())
    };
    let search = async {
        let runs = crowd(system, 1, searches, time).await?;
        is_done.set(true);
        anyhow::Ok((runs, written.get() as f64 / started.elapsed().as_secs_f64()))
    };
    Ok(tokio::try_join!(search, try_join_all((0..WRITERS).map(write)))?.0)
}

pub async fn during_writes<S: System>(system: &S, bench: &Bench<'_>, forms: &Forms) -> Result<()> {
    let (corpus, name) = (&bench.workload.corpus, system.name());
    search_while_writing(system, bench, (&top_ten(&corpus.warm_ups)[..], forms), S::WARM_UP).await?;
    let (runs, rate) =
        search_while_writing(system, bench, (&top_ten(&corpus.queries)[..], forms), WRITING_TIME).await?;
    answers::check(&bench.workload.ids, runs.iter().map(|(query, run)| (*query, run)))?;
    // A peer that falls behind has the lighter load, and its figure stands.
    let kept_up = rate >= 0.95 * WRITES_PER_SECOND as f64;
    ensure!(kept_up || name != CONCORD, "only {rate:.0} rows were written in a second");
    let who = if kept_up { name.to_owned() } else { format!("{name}, at {rate:.0} writes a second") };
    let times = runs.iter().map(|(_, run)| run.time).collect();
    bench.report.record(&who, DURING_WRITES, Figure::Time(percentile(times, 99)));
    Ok(())
}

/// One row gets a new word again and again, and is then put back.
pub async fn write_then_find<S: System>(system: &S, bench: &Bench<'_>, forms: &Forms) -> Result<()> {
    let (row, mut times, started) = (bench.workload.document(0), Vec::new(), Instant::now());
    let mut turn = 0;
    while times.len() < FINDS {
        turn += 1;
        let query = Query::one_word(format!("unheard{turn}"));
        let body = Some(format!("{} {}", row.body.as_deref().unwrap_or_default(), query.text));
        let (changed, written) = (Document { body, ..row.clone() }, Instant::now());
        system.write(turn % NODES, vec![changed], true).await?;
        let run = system.search((turn + 1) % NODES, &query, forms[Kind::OneWord as usize]).await?;
        times.extend((started.elapsed() > S::WARM_UP).then(|| written.elapsed()));
        ensure!(run.found.hits() == 1, "{} did not find an acknowledged write", system.name());
    }
    bench.report.record(system.name(), WRITE_THEN_FIND, Figure::Time(median(times)));
    system.write(0, vec![row], true).await
}
