//! Concord's engine, on the files of a node that has been stopped.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use concord_chaos::Cluster;
use concord_codec::{Table, filter};
use concord_proto::internal::{RankedHit, Selection};
use concord_proto::v1::{Filter, FtsMatchExpr, FtsMatchField, FtsQueryInfo, FtsQueryType};
use concord_shard::{Settings, Shard, ShardSearch, Store, TrackedIndex};

use super::{Engine, Stage};
use crate::answers::{Found, Run};
use crate::processes::await_rest;
use crate::queries::{Kind, Query};
use crate::report::CONCORD;
use crate::{Bench, cluster};

pub struct Own {
    store: Option<Store>,
    cluster: Cluster,
}

impl Own {
    pub async fn start(bench: &Bench<'_>) -> Result<Self> {
        Ok(Self { store: None, cluster: cluster::start(bench, 1).await? })
    }

    pub async fn write(&mut self, file: &Path, stage: Stage) -> Result<()> {
        self.cluster.nodes[0].start()?;
        self.cluster.settle().await?;
        cluster::load(&self.cluster, file).await?;
        match stage {
            Stage::Loaded => cluster::tidy(&self.cluster).await?,
            Stage::Overwritten => await_rest(&cluster::processes(&self.cluster)?).await?,
        }
        self.cluster.nodes[0].kill();
        Ok(())
    }

    pub fn close(&mut self) {
        self.store = None;
    }
}

fn request(index: &TrackedIndex, query: &Query) -> FtsQueryInfo {
    let fields = index.meta().col_ids().iter().map(|&col_id| FtsMatchField { col_id, weight: None }).collect();
    let (text, mode) = (query.text.clone(), query.kind.mode().into());
    FtsQueryInfo {
        query_type: FtsQueryType::WithScore.into(),
        index_id: Some(index.meta().key().index_id),
        top_k: Some(query.kind.limit() as u32),
        match_expr: Some(FtsMatchExpr { fields, text, mode, expression: None }),
        ..FtsQueryInfo::default()
    }
}

/// Times all that a node does for a search between its barrier and its rows: analysis, statistics, hits and their keys.
fn search(shards: &[Arc<Shard>], index: &TrackedIndex, table: &Table, query: &Query) -> Result<Run> {
    let bind = |(first, last): (i64, i64)| filter::bind(table, &Filter::text(format!("id between {first} and {last}")));
    let (info, count) = (request(index, query), query.kind == Kind::Count);
    let selection = Selection { filter: query.filter.map(bind).transpose()?, count, ..Selection::default() };

    let started = Instant::now();
    let pinned = shards.iter().map(|shard| shard.pin_index(index.meta().key())).collect::<Result<Vec<_>, _>>()?;
    let mut search =
        ShardSearch::new(pinned, table.range().clone(), |pinned| Ok(pinned.bind(&info)?.selecting(selection.clone())))?;
    let statistics = search.statistics()?;
    let findings = search.find(&statistics)?;
    drop(search);
    let time = started.elapsed();

    let hit = |hit: &RankedHit| Some((table.decode_key(&hit.key).ok()?.values.first()?.as_int()?, hit.score));
    let hits = findings.hits.iter().map(hit).collect::<Option<_>>().context("a hit has a bad key")?;
    Ok(Run { time, found: Found::Exactly(hits, count.then_some(findings.count)) })
}

impl Engine for Own {
    fn forms(&self, _kind: Kind) -> &'static [&'static str] {
        &[CONCORD]
    }

    fn open(&mut self) -> Result<()> {
        self.close();
        self.store = Some(Store::open(&self.cluster.nodes[0].data, Settings::default(), ())?);
        Ok(())
    }

    fn run(&mut self, queries: &[&Query], _form: &str) -> Result<Vec<Run>> {
        let shards = self.store.as_ref().context("the store is not open")?.shards();
        let view = shards.first().context("the node has no shard")?.view();
        let index = view.state().levels().iter_tracked_indexes().next().context("the shard has no index")?;
        let table = view.state().table(index.meta().key().table_id).context("the shard has no table")?;
        queries.iter().map(|query| search(&shards, index, table, query)).collect()
    }
}
