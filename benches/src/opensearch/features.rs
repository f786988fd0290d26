//! Timing OpenSearch's features, each in the fastest of its forms, on an index that has what they need.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::nodes::Nodes;
use crate::features::{Reading, Trial};
use crate::trials::{DELETE, ROUNDS, UPDATE};
use crate::workload::{HITS, Workload, median};

pub(super) const INDEX: &str = "features";
/// First all features are run in turn for this long, and then each form just before it is timed.
const JVM_WARM_UP: Duration = Duration::from_secs(45);
const WARM_UP: Duration = Duration::from_secs(1);

pub(super) fn mappings() -> Json {
    let title = json!({ "type": "text", "fields": { "value": { "type": "keyword" } } });
    json!({ "id": { "type": "long" }, "title": title, "body": { "type": "text" } })
}

fn hits(reply: &Json) -> &[Json] {
    reply["hits"]["hits"].as_array().map_or(&[], Vec::as_slice)
}

fn run(nodes: &Nodes, node: usize, trial: &Trial, form: usize) -> Result<Duration> {
    let (mut body, path) =
        (trial.bodies[form].clone(), format!("{INDEX}/_search?preference=_local&request_cache=false"));
    if trial.reading == Reading::SecondPage {
        let first = nodes.call(node, "POST", &path, &body.to_string())?;
        body["search_after"] = hits(&first).last().context("OpenSearch has no first page")?["sort"].clone();
    }
    let timed = |path: &str, body: String| {
        let started = Instant::now();
        let (reply, time) = (nodes.send(node, "POST", path, &body)?, started.elapsed());
        anyhow::Ok((serde_json::from_str::<Json>(&reply)?, time))
    };
    if trial.reading != Reading::Everything {
        let (reply, time) = timed(&path, body.to_string())?;
        // It asks for a prefix's other words in one column, and stops expanding a typo at 50.
        ensure!(hits(&reply).len() == HITS || trial.count < 100 * HITS as u64, "OpenSearch found too few for {body}");
        return Ok(time);
    }
    let (mut reply, mut total) = timed(&format!("{path}&scroll=1m"), body.to_string())?;
    let mut left =
        reply["hits"]["total"]["value"].as_u64().context("a scroll has no total")? as usize - hits(&reply).len();
    while left > 0 {
        let time;
        (reply, time) =
            timed("_search/scroll", json!({ "scroll": "1m", "scroll_id": reply["_scroll_id"] }).to_string())?;
        ensure!(!hits(&reply).is_empty(), "a scroll ended early");
        (left, total) = (left - hits(&reply).len(), total + time);
    }
    nodes.call(node, "DELETE", "_search/scroll/_all", "")?;
    Ok(total)
}

pub(super) fn measure(nodes: &Nodes, workload: &Workload) -> Result<HashMap<&'static str, Duration>> {
    eprintln!("timing OpenSearch's features");
    let (mut times, all, started) = (HashMap::new(), workload.features(), Instant::now());
    for turn in (0..).take_while(|_| started.elapsed() < JVM_WARM_UP) {
        for trial in all.iter().map(|trials| trials[turn / 3 % trials.len()]) {
            (0..trial.bodies.len()).try_for_each(|form| run(nodes, turn, trial, form).map(drop))?;
        }
    }
    for trials in all {
        let round = |form, first_node| {
            let times = trials.iter().zip(first_node..).map(|(trial, node)| run(nodes, node, trial, form));
            anyhow::Ok(times.sum::<Result<Duration>>()? / trials.len() as u32)
        };
        let time = |form| {
            let started = Instant::now();
            (0..).take_while(|_| started.elapsed() < WARM_UP).try_for_each(|node| round(form, node).map(drop))?;
            (0..ROUNDS).map(|node| round(form, node)).collect::<Result<_>>().map(median)
        };
        let forms = (0..trials[0].bodies.len()).map(time).collect::<Result<Vec<_>>>()?;
        times.insert(trials[0].feature, forms.into_iter().min().context("there is no query form")?);
    }

    // Neither waits for a refresh, which favours OpenSearch.
    let update = |node, id: i64, text: String| {
        nodes.send(node, "POST", &format!("{INDEX}/_update/{id}"), &json!({ "doc": { "body": text } }).to_string())
    };
    for (node, &id) in workload.ids.iter().take(1000).enumerate() {
        update(node, id, "warm".into())?;
        let nothing = json!({ "query": { "term": { "id": -id - 1 } } }).to_string();
        nodes.send(node, "POST", &format!("{INDEX}/_delete_by_query"), &nothing)?;
    }
    let started = Instant::now();
    workload
        .articles
        .iter()
        .enumerate()
        .try_for_each(|(node, article)| update(node, article.ids[0], "changed".into()).map(drop))?;
    times.insert(UPDATE, started.elapsed() / workload.articles.len() as u32);
    nodes.call(0, "POST", &format!("{INDEX}/_refresh"), "")?;
    let started = Instant::now();
    for (node, article) in workload.articles.iter().enumerate() {
        let query = json!({ "query": { "term": { "title.value": article.title } } }).to_string();
        let reply = nodes.call(node, "POST", &format!("{INDEX}/_delete_by_query"), &query)?;
        ensure!(reply["deleted"] == article.ids.len(), "OpenSearch deleted other rows: {reply}");
    }
    times.insert(DELETE, started.elapsed() / workload.articles.len() as u32);
    Ok(times)
}
