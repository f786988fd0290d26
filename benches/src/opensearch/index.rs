//! One index of OpenSearch's: loading it, searching it and writing to it.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use serde_json::{Value as Json, json};

use super::nodes::Nodes;
use crate::answers::{Found, Run};
use crate::documents::{self, Document};
use crate::network::{NODES, System};
use crate::processes::await_rest;
use crate::queries::{HITS, Kind, Query};

const BULK_BYTES: usize = 4 << 20;
const BULKS_IN_FLIGHT: usize = 4;
/// Short beside the load of the smallest set.
const COUNT_INTERVAL: Duration = Duration::from_millis(5);
pub const FORMS: [&str; 3] = ["most_fields", "cross_fields", "combined_fields"];

/// Bodies for the bulk API, made before the clock starts.
pub struct Bulks {
    bodies: Vec<Bytes>,
    pub rows: usize,
}

fn add_to_bulk(bulk: &mut String, row: &Document) -> Result<()> {
    *bulk += &format!("{{\"index\":{{\"_id\":\"{}\"}}}}\n{}\n", row.id, serde_json::to_string(row)?);
    Ok(())
}

impl Bulks {
    pub fn read(file: &Path, rows_max: usize) -> Result<Self> {
        let (mut bodies, mut bulk, mut rows) = (Vec::new(), String::new(), 0);
        for row in documents::read(file)?.take(rows_max) {
            if bulk.len() >= BULK_BYTES {
                bodies.push(Bytes::from(std::mem::take(&mut bulk)));
            }
            add_to_bulk(&mut bulk, &row?)?;
            rows += 1;
        }
        bodies.push(Bytes::from(bulk));
        Ok(Self { bodies, rows })
    }
}

/// No more than a search for words needs.
pub fn text_only(analyzer: &str) -> Json {
    let text = json!({ "type": "text", "analyzer": analyzer });
    json!({ "id": { "type": "long", "index": false, "doc_values": false }, "title": text, "body": text })
}

pub fn search_body(form: &str, text: &str, kind: Kind, title_weight: u32) -> String {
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

pub struct Index<'n> {
    pub nodes: &'n Nodes,
    pub path: String,
    /// Its name in the table.
    pub peer: String,
}

impl<'n> Index<'n> {
    /// `replication` is `document` or `segment`.
    pub async fn create(
        nodes: &'n Nodes,
        stem: &str,
        replication: &str,
        shards: usize,
        properties: Json,
    ) -> Result<Self> {
        let definition = json!({
            "settings": { "number_of_shards": shards, "number_of_replicas": NODES - 1, "refresh_interval": "-1",
                          "replication.type": replication.to_uppercase(), "translog.durability": "request",
                          "requests.cache.enable": false, "queries.cache.enabled": false },
            "mappings": { "properties": properties },
        });
        let name = format!("{stem}-{replication}-{shards}");
        nodes.call(0, "PUT", &name, definition.to_string()).await?;
        nodes.call(0, "GET", &format!("_cluster/health/{name}?wait_for_status=green&timeout=120s"), "").await?;
        Ok(Self { nodes, path: name, peer: format!("OpenSearch, {replication} replication") })
    }

    pub async fn call(&self, node: usize, method: &str, action: &str, body: impl Into<Bytes>) -> Result<Json> {
        self.nodes.call(node, method, &format!("{}/{action}", self.path), body).await
    }

    /// The reply, unparsed, and how long it took.
    pub async fn timed(&self, node: usize, action: &str, body: String) -> Result<(String, Duration)> {
        self.nodes.timed(node, &format!("{}/{action}", self.path), body).await
    }

    async fn bulk(&self, node: usize, body: Bytes, refresh: bool) -> Result<()> {
        let reply = self.call(node, "POST", &format!("_bulk?filter_path=errors&refresh={refresh}"), body).await?;
        ensure!(reply["errors"] == false, "a bulk request failed");
        Ok(())
    }

    /// The time until every copy finds all the rows.
    pub async fn load(&self, bulks: &Bulks) -> Result<Duration> {
        let (started, queue) = (Instant::now(), RefCell::new(bulks.bodies.iter()));
        let next = &|| queue.borrow_mut().next().cloned();
        let send_all = |node: usize| async move {
            while let Some(body) = next() {
                self.bulk(node, body, false).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..BULKS_IN_FLIGHT).map(send_all)).await?;
        self.call(0, "POST", "_refresh", "").await?;
        for node in 0..NODES {
            while self.call(node, "GET", "_count?preference=_only_local", "").await?["count"] != bulks.rows {
                tokio::time::sleep(COUNT_INTERVAL).await;
            }
        }
        Ok(started.elapsed())
    }

    /// Merges each shard into one segment, and waits for the copies to follow.
    pub async fn merge(&self) -> Result<()> {
        for action in ["_forcemerge?max_num_segments=1", "_refresh", "_flush"] {
            self.call(0, "POST", action, "").await?;
        }
        await_rest(&self.nodes.processes()).await
    }

    /// Of one copy's segments and translog.
    pub async fn disk_bytes(&self) -> Result<u64> {
        let reply = self.call(0, "GET", "_stats/store,translog", "").await?;
        let bytes = ["store", "translog"].map(|part| reply["_all"]["primaries"][part]["size_in_bytes"].as_u64());
        bytes.into_iter().sum::<Option<u64>>().context("OpenSearch gave no sizes")
    }

    pub async fn delete(&self) -> Result<()> {
        self.nodes.call(0, "DELETE", &self.path, "").await.map(drop)
    }
}

impl System for Index<'_> {
    const WARM_UP: Duration = Duration::from_secs(6);

    fn name(&self) -> &str {
        &self.peer
    }

    fn forms(&self, kind: Kind) -> &'static [&'static str] {
        match kind {
            Kind::Phrase => &["phrase"],
            // `most_fields` would want all the words in one column, which is another question.
            Kind::AllWords => &["cross_fields", "combined_fields"],
            _ => &FORMS,
        }
    }

    /// The reply is never parsed, which would take more of the servers' cores than decoding Concord's does.
    async fn search(&self, client: usize, query: &Query, form: &str) -> Result<Run> {
        let body = search_body(form, &query.text, query.kind, 1);
        let (reply, time) = self.timed(client, "_search?preference=_local&request_cache=false", body).await?;
        ensure!(reply.contains("\"failed\":0"), "a search failed on some shards: {reply:.500}");
        Ok(Run { time, found: Found::Roughly(reply.matches("\"_id\":\"").count() as u64) })
    }

    async fn write(&self, client: usize, rows: Vec<Document>, findable: bool) -> Result<()> {
        let mut bulk = String::new();
        rows.iter().try_for_each(|row| add_to_bulk(&mut bulk, row))?;
        self.bulk(client, bulk.into(), findable).await
    }
}
