//! OpenSearch at its best: a warm JVM, the faster of its replication modes, one merged segment,
//! and for each kind of search the fastest of its query forms. As in Concord, there are three
//! copies, each write is synced before it is acknowledged, and no result is cached.

mod features;
mod nodes;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

pub use self::nodes::Nodes;
use crate::cluster::NETWORK_ROUNDS;
use crate::relevance::{Judged, Ranking, TITLE_WEIGHTS};
use crate::report::show;
use crate::workload::{HITS, Kind, Query, Workload, documents, median};

const BULK_BYTES: usize = 4 << 20;
const BULKS_IN_FLIGHT: usize = 4;
const WARM_UP_ROWS: usize = 100_000;
const WARM_UP_ROUNDS: usize = 8;
const FORMS: [&str; 3] = ["most_fields", "cross_fields", "combined_fields"];

pub struct Figures {
    pub load_form: String,
    pub load_time: Duration,
    /// For each kind, the fastest form and its time.
    pub searches: Vec<(String, Duration)>,
}

/// Bodies for the bulk API, made before the clock starts.
fn bulks(corpus: &Path, rows_max: usize) -> Result<(Vec<String>, u64)> {
    let (mut bulks, mut rows) = (vec![String::new()], 0);
    for document in documents(corpus)?.take(rows_max) {
        let (line, document) = document?;
        if bulks.last().is_some_and(|bulk| bulk.len() >= BULK_BYTES) {
            bulks.push(String::new());
        }
        bulks
            .last_mut()
            .into_iter()
            .for_each(|bulk| *bulk += &format!("{{\"index\":{{\"_id\":\"{}\"}}}}\n{line}\n", document.id));
        rows += 1;
    }
    Ok((bulks, rows))
}

/// No more than a search for words needs.
fn text_only(analyzer: &str) -> Json {
    let text = json!({ "type": "text", "analyzer": analyzer });
    json!({ "id": { "type": "long", "index": false, "doc_values": false }, "title": text, "body": text })
}

/// The time until every copy of a new index finds all the rows.
fn load(
    nodes: &Nodes,
    index: &str,
    replication: &str,
    properties: &Json,
    (bulks, rows): &(Vec<String>, u64),
) -> Result<Duration> {
    let definition = json!({
        "settings": { "number_of_shards": 1, "number_of_replicas": 2, "refresh_interval": "-1", "replication.type": replication,
                      "translog.durability": "request", "requests.cache.enable": false, "queries.cache.enabled": false },
        "mappings": { "properties": properties },
    });
    nodes.call(0, "PUT", index, &definition.to_string())?;
    nodes.call(0, "GET", &format!("_cluster/health/{index}?wait_for_status=green&timeout=120s"), "")?;

    let (started, queue) = (Instant::now(), Mutex::new(bulks.iter()));
    let send_all = |node: usize| {
        while let Some(bulk) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            ensure!(
                nodes.call(node, "POST", &format!("{index}/_bulk?filter_path=errors"), bulk)?["errors"] == false,
                "a bulk request failed"
            );
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let senders: Vec<_> = (0..BULKS_IN_FLIGHT).map(|node| scope.spawn(move || send_all(node))).collect();
        senders.into_iter().try_for_each(|sender| sender.join().expect("a sender panicked"))
    })?;
    nodes.call(0, "POST", &format!("{index}/_refresh"), "")?;
    for node in 0..3 {
        while nodes.call(node, "GET", &format!("{index}/_count?preference=_only_local"), "")?["count"] != *rows {
            ensure!(started.elapsed() < Duration::from_secs(3600), "a copy never had all the rows");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(started.elapsed())
}

fn body(form: &str, text: &str, kind: Kind, title_weight: u32) -> String {
    let title = if title_weight == 1 { "title".to_owned() } else { format!("title^{title_weight}") };
    let operator = if kind == Kind::AllWords { "and" } else { "or" };
    let mut clause = json!({ "query": text, "fields": [title, "body"], "operator": operator });
    let search = if form == "combined_fields" {
        json!({ "combined_fields": clause })
    } else {
        clause["type"] = form.into();
        json!({ "multi_match": clause })
    };
    json!({ "size": HITS, "track_total_hits": false, "query": search }).to_string()
}

/// The mean time of one round. Replies are parsed after their time is taken.
fn round(nodes: &Nodes, index: &str, form: &str, queries: &[&Query], first_node: usize) -> Result<Duration> {
    let (path, mut total) = (format!("{index}/_search?preference=_local&request_cache=false"), Duration::ZERO);
    for (node, query) in (first_node..).zip(queries) {
        let (body, started) = (body(form, &query.text, query.kind, 1), Instant::now());
        let reply = nodes.send(node, "POST", &path, &body)?;
        total += started.elapsed();
        query.check_peer(
            "OpenSearch",
            serde_json::from_str::<Json>(&reply)?["hits"]["hits"].as_array().map_or(0, Vec::len),
        )?;
    }
    Ok(total / queries.len() as u32)
}

fn fastest_search(nodes: &Nodes, index: &str, workload: &Workload, kind: Kind) -> Result<(String, Duration)> {
    let (queries, mut timed) = (workload.of_kind(kind), Vec::new());
    for form in forms(kind) {
        let rounds = (0..NETWORK_ROUNDS)
            .map(|first_node| round(nodes, index, form, &queries, first_node))
            .collect::<Result<_>>()?;
        timed.push((format!("OpenSearch, {form}"), median(rounds)));
    }
    timed.into_iter().min_by_key(|(_, time)| *time).context("there is no query form")
}

/// `most_fields` would want all the words in one column, which is another question.
fn forms(kind: Kind) -> &'static [&'static str] {
    &FORMS[usize::from(kind == Kind::AllWords)..]
}

fn merge(nodes: &Nodes, index: &str) -> Result<()> {
    nodes.call(0, "POST", &format!("{index}/_forcemerge?max_num_segments=1"), "")?;
    nodes.call(0, "POST", &format!("{index}/_refresh"), "").map(drop)
}

pub fn measure_features(nodes: &Nodes, workload: &Workload) -> Result<HashMap<&'static str, Duration>> {
    load(nodes, features::INDEX, "DOCUMENT", &features::mappings(), &bulks(&workload.corpus, usize::MAX)?)?;
    merge(nodes, features::INDEX)?;
    features::measure(nodes, workload)
}

/// How each query form ranks with the `english` analyzer.
pub fn measure_relevance(nodes: &Nodes, judged: &Judged) -> Result<Vec<Ranking>> {
    load(nodes, "judged", "DOCUMENT", &text_only("english"), &bulks(&judged.rows, usize::MAX)?)?;
    let rank = |(form, title_weight)| {
        let ids = |text| {
            let reply = nodes.call(0, "POST", "judged/_search", &body(form, text, Kind::AnyWord, title_weight))?;
            Ok(reply["hits"]["hits"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|hit| hit["_source"]["id"].as_i64())
                .collect())
        };
        Ok(Ranking { form, title_weight, ndcg: judged.ndcg(&judged.queries().map(ids).collect::<Result<Vec<_>>>()?) })
    };
    FORMS
        .into_iter()
        .chain(["best_fields"])
        .flat_map(|form| TITLE_WEIGHTS.map(|weight| (form, weight)))
        .map(rank)
        .collect()
}

pub fn measure(nodes: &Nodes, workload: &Workload) -> Result<Figures> {
    let properties = text_only("standard");
    let (few, all, mut loads) =
        (bulks(&workload.corpus, WARM_UP_ROWS)?, bulks(&workload.corpus, usize::MAX)?, Vec::new());
    // The index that stays is loaded last, so that no merge of an earlier one slows a load.
    for (replication, stays) in [("SEGMENT", false), ("DOCUMENT", true)] {
        load(nodes, "warm-up", replication, &properties, &few)?;
        nodes.call(0, "DELETE", "warm-up", "")?;
        let time = load(nodes, "corpus", replication, &properties, &all)?;
        eprintln!("OpenSearch loaded with {replication} replication in {}", show(time));
        loads.push((format!("OpenSearch, {} replication", replication.to_lowercase()), time));
        if !stays {
            nodes.call(0, "DELETE", "corpus", "")?;
        }
    }
    merge(nodes, "corpus")?;

    eprintln!("warming up OpenSearch's searches");
    for (first_node, kind) in (0..WARM_UP_ROUNDS).flat_map(|round| Kind::ALL.map(|kind| (round, kind))) {
        forms(kind)
            .iter()
            .try_for_each(|form| round(nodes, "corpus", form, &workload.of_kind(kind), first_node).map(drop))?;
    }
    let searches =
        Kind::ALL.into_iter().map(|kind| fastest_search(nodes, "corpus", workload, kind)).collect::<Result<_>>()?;
    let (load_form, load_time) = loads.into_iter().min_by_key(|(_, time)| *time).context("there is no load")?;
    Ok(Figures { load_form, load_time, searches })
}
