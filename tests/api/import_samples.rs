//! The sample files in `../shared/tidb/samples`, which are not part of the project.

use std::collections::BTreeSet;
use std::path::Path;

use concord::Client;
use concord::api::*;
use concord::import::Options;
use serde_json::Value as Json;

use crate::import_support::*;
use crate::support::*;

fn every_row(table: &str, index: &str) -> SearchRequest {
    SearchRequest::matching(table, index, EveryRow {})
}

fn cell<'a>(hit: &'a Hit, column: &str) -> &'a Value {
    hit.row.as_ref().unwrap().get(column).unwrap()
}

#[tokio::test]
async fn every_sample_is_imported_found_fetched_and_deleted() {
    let Ok(entries) = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/tidb/samples").read_dir() else {
        eprintln!("skipped: there is no ../shared/tidb/samples");
        return;
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    let files: BTreeSet<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "bin")).collect();
    assert!(!files.is_empty());
    let (node, _folder) = embedded().await;
    for file in files {
        let table = file.file_stem().unwrap().to_str().unwrap();
        let expected = std::fs::read(file.with_extension("expected.json")).unwrap();
        let expected: Json = serde_json::from_slice(&expected).unwrap();
        let docs = expected["docs"].as_array().unwrap();
        let options = Options { keyspace_id: expected["keyspace"].as_u64().map(|id| id as u32), ..named(table) };
        let job = imported(&node, &[file.to_str().unwrap()], &options).await;
        assert_eq!(job.tasks.iter().map(|task| task.rows).sum::<u64>(), docs.len() as u64, "{table}");

        let schema = node.table(table).await.unwrap();
        for doc in docs {
            find(&node, &schema, doc).await;
        }
        let everything = every_row(table, &schema.fulltext_indexes[0].name);
        if table.starts_with("hybrid") {
            filter_and_sort(&node, &everything).await;
        }
        let hits = node.search(everything.clone().with_limit(1000)).await.unwrap().hits;
        let identities: BTreeSet<_> = docs.iter().map(|doc| doc["sharding_key_hex"].as_str()).collect();
        assert_eq!(hits.len(), identities.len(), "{table}");
        for hit in hits {
            let key = hit.key.unwrap();
            assert_eq!(node.get(table, key.clone()).await.unwrap().unwrap().row, hit.row, "{table}");
            assert!(node.delete(table, key).await.unwrap(), "{table}");
        }
        assert!(node.search(everything).await.unwrap().hits.is_empty(), "{table}");
    }
    assert_sound(&node).await;
}

/// Searches for the first word of each of a document's indexed columns.
async fn find(client: &Client, schema: &TableSchema, doc: &Json) {
    let index = schema.index_by_id(doc["index_id"].as_i64().unwrap()).unwrap();
    for &col_id in index.logical_col_ids() {
        let Some(text) = doc["cols"][col_id.to_string()].as_str() else { continue };
        let Some(word) = text.split_whitespace().next() else { continue };
        let found = client.search(SearchRequest::new(&schema.name, &index.name, word)).await.unwrap();
        let column = &schema.column_by_id(col_id).unwrap().name;
        let hit = found.hits.iter().find(|hit| cell(hit, column).as_text() == Some(text));
        let key = hit.unwrap_or_else(|| panic!("{}: `{word}` is not found", schema.name)).key.clone().unwrap();
        assert_eq!(client.get(&schema.name, key).await.unwrap().map(|row| row.version), doc["version"].as_u64());
    }
}

async fn filter_and_sort(client: &Client, everything: &SearchRequest) {
    let all = || everything.clone();
    let cases = [
        (all().with_filter(Filter::text("amount < 0")), vec![7]),
        // As text, 9999999999.99 would be the larger.
        (all().with_filter(Filter::text("amount > 10000000000")), vec![]),
        (all().with_filter(Filter::text("ts > '2026-02-03 04:05:06'")), vec![7]),
        (all().with_filter(Filter::text("ts is null")), vec![8]),
        (all().with_sort("amount", true), vec![9, 8, 7]),
        (all().with_sort("ts", false), vec![9, 7, 8]),
        // The collation ignores the space that ends row 7's tenant.
        (all().with_shard_value("tenant", "acme").with_sort("id", false), vec![7, 8]),
        (all().with_shard_value("tenant", "zeta"), vec![9]),
    ];
    for (request, wanted) in cases {
        let found = client.search(request.clone()).await.unwrap();
        let ids: Vec<i64> = found.hits.iter().map(|hit| cell(hit, "id").as_int().unwrap()).collect();
        assert_eq!(ids, wanted, "{request:?}");
    }
}
