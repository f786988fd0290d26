//! The top 10 on one thread: a stopped node's files beside one segment of plain Tantivy.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use concord_proto::internal::RankedHit;
use concord_proto::v1::{FtsMatchExpr, FtsMatchField, FtsQueryInfo, FtsQueryType};
use concord_shard::{Settings, Shard, ShardSearch, Store, TrackedIndex};
use tantivy::collector::TopDocs;
use tantivy::query::QueryParser;
use tantivy::schema::{Schema, TEXT};
use tantivy::{Index, IndexWriter, TantivyDocument};

use crate::report::Report;
use crate::workload::{HITS, Kind, Query, Workload, documents, median};

const ROUNDS: usize = 15;
const WRITER_BYTES: usize = 2 << 30;

/// All that a node does for a search between its barrier and its rows: analysis, statistics, hits and their keys.
fn search(
    shards: &[Arc<Shard>],
    index: &TrackedIndex,
    info: &FtsQueryInfo,
    range: &concord_codec::KeyRange,
) -> Result<Vec<RankedHit>> {
    let pinned = shards.iter().map(|shard| shard.pin_index(index.meta().key())).collect::<Result<Vec<_>, _>>()?;
    let mut search = ShardSearch::new(pinned, range.clone(), |pinned| pinned.bind(info))?;
    let statistics = search.statistics()?;
    Ok(search.find(&statistics)?.hits)
}

fn request(index: &TrackedIndex, query: &Query) -> FtsQueryInfo {
    let fields = index.meta().col_ids().iter().map(|&col_id| FtsMatchField { col_id, weight: None }).collect();
    FtsQueryInfo {
        query_type: FtsQueryType::WithScore.into(),
        index_id: Some(index.meta().key().index_id),
        match_expr: Some(FtsMatchExpr {
            fields,
            text: query.text.clone(),
            mode: query.kind.mode().into(),
            expression: None,
        }),
        ..FtsQueryInfo::default()
    }
}

fn build_tantivy(folder: &Path, workload: &Workload) -> Result<Index> {
    eprintln!("building plain Tantivy");
    let mut schema = Schema::builder();
    let fields = [schema.add_text_field("title", TEXT), schema.add_text_field("body", TEXT)];
    let index = Index::create_in_dir(folder, schema.build())?;
    let mut writer: IndexWriter = index.writer_with_num_threads(1, WRITER_BYTES)?;
    for document in documents(&workload.corpus)? {
        let ((_, document), mut indexed) = (document?, TantivyDocument::new());
        fields
            .iter()
            .zip([document.title, document.body])
            .for_each(|(&field, text)| indexed.add_text(field, text.unwrap_or_default()));
        writer.add_document(indexed)?;
    }
    writer.commit()?;
    let segments = index.searchable_segment_ids()?;
    if segments.len() > 1 {
        writer.merge(&segments).wait()?;
    }
    writer.wait_merging_threads()?;
    Ok(index)
}

/// The mean time of `run` over the inputs, and its outputs.
fn time<I, O>(inputs: &[I], run: impl Fn(&I) -> Result<O>) -> Result<(Duration, Vec<O>)> {
    let started = Instant::now();
    let outputs = inputs.iter().map(run).collect::<Result<Vec<_>>>()?;
    Ok((started.elapsed() / inputs.len() as u32, outputs))
}

pub fn compare(node_folder: &Path, workload: &Workload, report: &mut Report) -> Result<()> {
    let store = Store::open(node_folder, Settings::default(), ())?;
    let shards = store.shards();
    let view = shards.first().context("the node has no shard")?.view();
    let index = view.state().levels().iter_tracked_indexes().next().context("the shard has no index")?;
    let table = view.state().table(index.meta().key().table_id).context("the shard has no table")?;

    let folder = tempfile::tempdir()?;
    let plain = build_tantivy(folder.path(), workload)?;
    let (searcher, top) = (plain.reader()?.searcher(), TopDocs::with_limit(HITS).order_by_score());
    for kind in Kind::ALL {
        let mut parser = QueryParser::for_index(&plain, plain.schema().fields().map(|(field, _)| field).collect());
        if kind == Kind::AllWords {
            parser.set_conjunction_by_default();
        }
        let queries = workload.of_kind(kind);
        let requests: Vec<_> = queries.iter().map(|query| request(index, query)).collect();
        // Tantivy's queries are parsed beforehand, which favours it.
        let parsed = queries.iter().map(|query| parser.parse_query(&query.text)).collect::<Result<Vec<_>, _>>()?;

        let (mut own, mut peer) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (own_time, found) = time(&requests, |info| search(&shards, index, info, table.range()))?;
            let (peer_time, peer_found) = time(&parsed, |query| Ok(searcher.search(query, &top)?.len()))?;
            own.push(own_time);
            peer.push(peer_time);
            for ((query, found), peer_hits) in queries.iter().zip(found).zip(peer_found) {
                let hit =
                    |hit: &RankedHit| Some((table.decode_key(&hit.key).ok()?.values.first()?.as_int()?, hit.score));
                query.check(&found.iter().map(hit).collect::<Option<Vec<_>>>().context("a hit has a bad key")?)?;
                query.check_peer("Tantivy", peer_hits)?;
            }
        }
        report.ratio(&format!("engine, top 10, {kind}"), median(own), Some(("Tantivy", median(peer))), 1.5);
    }
    Ok(())
}
