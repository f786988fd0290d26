//! Timing Concord's features, with every answer checked.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord::Client;
use concord::api::{DeleteWhereRequest, Filter, Hit, Mutation, Operator, Row, SearchResponse};
use futures::TryStreamExt;

use crate::Bench;
use crate::cluster::{Clients, TABLE};
use crate::features::{Reading, Trial};
use crate::network::NODES;
use crate::report::{CONCORD, Figure, Work, median};

pub const ROUNDS: usize = 5;
pub const UPDATE: &str = "update of one column";
pub const DELETE: &str = "delete by a filter on the title";

async fn run(client: &Client, trial: &Trial) -> Result<Duration> {
    let mut request = trial.request.clone();
    if trial.reading == Reading::SecondPage {
        request = request.after_page(&client.search(request.clone()).await?).context("there is no second page")?;
    }
    let started = Instant::now();
    let pages: Vec<SearchResponse> = match trial.reading {
        Reading::Everything => client.search_all(request).try_collect().await?,
        _ => vec![client.search(request).await?],
    };
    let (time, hits) = (started.elapsed(), || pages.iter().flat_map(|page| &page.hits));

    let hit = |hit: &Hit| Some((hit.key.as_ref()?.values.first()?.as_int()?, hit.score.unwrap_or(0.0)));
    let counts = pages.iter().flat_map(|page| &page.counts).flat_map(|counts| &counts.values);
    let titles =
        counts.map(|count| (count.value.as_ref().and_then(|value| value.as_text()).unwrap_or_default(), count.rows));
    let is_shown = |hit: &Hit| {
        hit.snippets.is_empty() == trial.request.highlight.is_none()
            && hit.explanation.is_some() == trial.request.explain
    };
    let is_right = hits().map(hit).eq(trial.hits.iter().copied().map(Some))
        && hits().all(is_shown)
        && pages[0].total == trial.request.count.then_some(trial.count)
        && titles.eq(trial.titles.iter().map(|(title, rows)| (&title[..], *rows)));
    ensure!(is_right, "wrong answer for {}: {:?}", trial.feature, trial.request);
    Ok(time)
}

pub fn record(bench: &Bench<'_>, who: &str, feature: &str, time: Duration) {
    bench.report.record(who, Work(&format!("feature: {feature}"), Some(1.0)), Figure::Time(time));
}

/// The table is left with the rows that it had.
pub async fn measure(clients: &Clients, bench: &Bench<'_>) -> Result<()> {
    let (clients, corpus) = (&clients.0[..NODES], &bench.workload.corpus);
    for trials in corpus.features() {
        let mut rounds = Vec::new();
        for round in 0..ROUNDS {
            let mut total = Duration::ZERO;
            for (trial, client) in trials.iter().zip(clients.iter().cycle().skip(round)) {
                total += run(client, trial).await?;
            }
            rounds.push(total / trials.len() as u32);
        }
        record(bench, CONCORD, trials[0].feature, median(rounds));
    }

    let (mut updating, mut deleting) = (Duration::ZERO, Duration::ZERO);
    for (article, client) in corpus.articles.iter().zip(clients.iter().cycle()) {
        let filter = Some(Filter::compare("title", Operator::Equal, &article.title[..]));
        let mut rows = Vec::new();
        for &id in &article.ids {
            rows.extend(client.get(TABLE, id).await?.and_then(|stored| stored.row).map(Mutation::put));
        }
        let started = Instant::now();
        let updated = client.update(TABLE, Row::new().with("id", article.ids[0]).with("body", "changed")).await?;
        updating += started.elapsed();
        let started = Instant::now();
        let deleted =
            client.delete_where(DeleteWhereRequest { table: TABLE.into(), filter, within: Vec::new() }).await?;
        deleting += started.elapsed();
        ensure!(updated.is_some() && deleted == article.ids.len() as u64, "wrong changes to \"{}\"", article.title);
        client.write(TABLE, rows).await?;
    }
    clients[0].compact(TABLE).await?;
    for (feature, time) in [(UPDATE, updating), (DELETE, deleting)] {
        record(bench, CONCORD, feature, time / corpus.articles.len().max(1) as u32);
    }
    Ok(())
}
