//! OpenSearch's features, each in the fastest of its forms, on an index that has what they need; and its ranking.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::NAME;
use super::index::{Bulks, FORMS, Index, search_body, text_only};
use super::nodes::Nodes;
use crate::Bench;
use crate::features::{Reading, Trial};
use crate::queries::{HITS, Kind};
use crate::relevance::{Judged, Ranking, TITLE_WEIGHTS};
use crate::report::{mean, median};
use crate::trials::{DELETE, ROUNDS, UPDATE, record};

/// First all features are run in turn for this long, and then each form just before it is timed.
const JVM_WARM_UP: Duration = Duration::from_secs(45);
const WARM_UP: Duration = Duration::from_secs(1);
const WARM_UP_CHANGES: usize = 1000;
const SEARCH: &str = "_search?preference=_local&request_cache=false";

fn hits(reply: &Json) -> &[Json] {
    reply["hits"]["hits"].as_array().map_or(&[], Vec::as_slice)
}

/// Returns the time, and the number of hits.
async fn run(index: &Index<'_>, node: usize, trial: &Trial, form: usize) -> Result<(Duration, usize)> {
    let mut body = trial.bodies[form].clone();
    if trial.reading == Reading::SecondPage {
        let first = index.call(node, "POST", SEARCH, body.to_string()).await?;
        body["search_after"] = hits(&first).last().context("OpenSearch has no first page")?["sort"].clone();
    }
    if trial.reading != Reading::Everything {
        let (reply, time) = index.timed(node, SEARCH, body.to_string()).await?;
        let found = hits(&serde_json::from_str::<Json>(&reply)?).len();
        // It asks for a prefix's other words in one column, and stops expanding a typo at 50.
        ensure!(found == HITS || trial.count < 100 * HITS as u64, "OpenSearch found too few for {body}");
        return Ok((time, found));
    }
    let (page, mut total) = index.timed(node, &format!("{SEARCH}&scroll=1m"), body.to_string()).await?;
    let mut reply: Json = serde_json::from_str(&page)?;
    let found = reply["hits"]["total"]["value"].as_u64().context("a scroll has no total")? as usize;
    let mut left = found - hits(&reply).len();
    while left > 0 {
        let next = json!({ "scroll": "1m", "scroll_id": reply["_scroll_id"] }).to_string();
        let (page, time) = index.nodes.timed(node, "_search/scroll", next).await?;
        reply = serde_json::from_str(&page)?;
        ensure!(!hits(&reply).is_empty(), "a scroll ended early");
        (left, total) = (left - hits(&reply).len(), total + time);
    }
    index.nodes.call(node, "DELETE", "_search/scroll/_all", "").await?;
    Ok((total, found))
}

async fn time(index: &Index<'_>, trials: &[&Trial], form: usize) -> Result<Duration> {
    let (started, mut rounds) = (Instant::now(), Vec::new());
    let expected: usize = trials.iter().map(|trial| trial.hits.len()).sum();
    while rounds.len() < ROUNDS {
        let (is_warm, mut runs) = (started.elapsed() >= WARM_UP, Vec::new());
        for (trial, node) in trials.iter().zip(rounds.len()..) {
            runs.push(run(index, node, trial, form).await?);
        }
        let found: usize = runs.iter().map(|(_, rows)| *rows).sum();
        ensure!(2 * found >= expected, "for {}, OpenSearch found {found} of {expected} rows", trials[0].feature);
        rounds.extend(is_warm.then(|| mean(runs.iter().map(|(time, _)| *time))));
    }
    Ok(median(rounds))
}

async fn update(index: &Index<'_>, node: usize, id: i64, text: &str) -> Result<Duration> {
    Ok(index.timed(node, &format!("_update/{id}"), json!({ "doc": { "body": text } }).to_string()).await?.1)
}

/// Neither waits for a refresh, which favours OpenSearch.
async fn measure_changes(index: &Index<'_>, bench: &Bench<'_>) -> Result<()> {
    for (node, &id) in bench.workload.ids.iter().take(WARM_UP_CHANGES).enumerate() {
        update(index, node, id, "warm").await?;
        let nothing = json!({ "query": { "term": { "id": -id - 1 } } });
        index.call(node, "POST", "_delete_by_query", nothing.to_string()).await?;
    }
    let (articles, mut updates, mut deletes) = (&bench.workload.corpus.articles, Vec::new(), Vec::new());
    for (node, article) in articles.iter().enumerate() {
        updates.push(update(index, node, article.ids[0], "changed").await?);
    }
    record(bench, NAME, UPDATE, mean(updates.into_iter()));
    index.call(0, "POST", "_refresh", "").await?;
    for (node, article) in articles.iter().enumerate() {
        let query = json!({ "query": { "term": { "title.value": article.title } } }).to_string();
        let (reply, time) = index.timed(node, "_delete_by_query", query).await?;
        let deleted = &serde_json::from_str::<Json>(&reply)?["deleted"];
        ensure!(*deleted == article.ids.len(), "OpenSearch deleted other rows: {reply}");
        deletes.push(time);
    }
    record(bench, NAME, DELETE, mean(deletes.into_iter()));
    Ok(())
}

pub async fn measure(nodes: &Nodes, bench: &Bench<'_>) -> Result<()> {
    let title = json!({ "type": "text", "fields": { "value": { "type": "keyword" } } });
    let properties = json!({ "id": { "type": "long" }, "title": title, "body": { "type": "text" } });
    let index = Index::create(nodes, "features", "document", 1, properties).await?;
    index.load(&Bulks::read(bench.workload.file.path(), usize::MAX)?).await?;
    index.merge().await?;

    let (all, started) = (bench.workload.corpus.features(), Instant::now());
    for turn in (0usize..).take_while(|_| started.elapsed() < JVM_WARM_UP) {
        for trial in all.iter().map(|trials| trials[turn / 3 % trials.len()]) {
            for form in 0..trial.bodies.len() {
                run(&index, turn, trial, form).await?;
            }
        }
    }
    for trials in &all {
        for form in 0..trials[0].bodies.len() {
            record(bench, NAME, trials[0].feature, time(&index, trials, form).await?);
        }
    }
    measure_changes(&index, bench).await?;
    index.delete().await
}

/// How each query form ranks with the `english` analyzer.
pub async fn measure_ranking(nodes: &Nodes, bench: &Bench<'_>) -> Result<()> {
    let Some(judged) = Judged::read(bench.options)? else { return Ok(()) };
    let (index, mut rankings) =
        (Index::create(nodes, "judged", "document", 1, text_only("english")).await?, Vec::new());
    index.load(&Bulks::read(&judged.rows, usize::MAX)?).await?;
    for form in FORMS.into_iter().chain(["best_fields"]) {
        for title_weight in TITLE_WEIGHTS {
            let mut found: Vec<Vec<i64>> = Vec::new();
            for text in judged.queries() {
                let reply =
                    index.call(0, "POST", "_search", search_body(form, text, Kind::AnyWord, title_weight)).await?;
                found.push(hits(&reply).iter().filter_map(|hit| hit["_source"]["id"].as_i64()).collect());
            }
            rankings.push(Ranking { form, title_weight, ndcg: judged.ndcg(&found) });
        }
    }
    crate::relevance::record(bench, NAME, &rankings);
    index.delete().await
}
