//! Three nodes import from a real MinIO. `./dev test` installs one; without it these tests are skipped.

use std::fs;
use std::ops::Range;
use std::path::Path;

use concord::Client;
use concord::api::{ImportState, IndexSpec, ListImportsRequest, MatchMode, ScanRequest, SearchRequest};
use concord_chaos::{Cluster, Minio, WAIT_MAX, eventually};
use concord_codec::tidb::writer::{FileWriter, TextTable};
use rand::prelude::*;
use serde_json::{Value as Json, json};

use crate::support::{BINARY, INDEX, TABLE, create_table};

const IMPORTED: &str = "articles";
const INDEX_ID: i64 = 1;
const COMMIT_TS: u64 = 463_856_467_968_000_001;

type Article = (i64, Option<String>, String);

async fn set_up() -> Option<(Minio, Cluster, Client)> {
    let Some(minio) = Minio::from_environment().await.unwrap() else {
        println!("skipped: CONCORD_MINIO is not set");
        return None;
    };
    // A small flush size cuts each file into several chunks.
    let cluster = Cluster::start_with(BINARY, 3, &["--flush-size", "48KiB"], minio.environment()).await.unwrap();
    let client = cluster.client().unwrap().with_timeout(WAIT_MAX);
    Some((minio, cluster, client))
}

/// In no order.
fn articles(ids: Range<i64>) -> Vec<Article> {
    let mut random = StdRng::seed_from_u64(ids.end as u64);
    let mut text =
        |words: i64| (0..words).map(|_| format!("w{} é, ", 200f64.powf(random.random()) as u32)).collect::<String>();
    let mut articles: Vec<Article> = ids.map(|id| (id, (id % 7 != 0).then(|| text(2)), text(1 + id % 30))).collect();
    articles.shuffle(&mut random);
    articles
}

fn file(articles: &[Article]) -> Vec<u8> {
    let columns = vec!["title".to_owned(), "body".to_owned()];
    let indexes = vec![(INDEX_ID, INDEX.to_owned(), columns.clone())];
    let table = TextTable { table_id: 120, name: IMPORTED.to_owned(), columns, indexes };
    let mut writer = FileWriter::new(Vec::new(), &table, COMMIT_TS).unwrap();
    for (id, title, body) in articles {
        writer.push_row(INDEX_ID, *id, &[title.as_deref(), Some(body.as_str())]).unwrap();
    }
    writer.finish().unwrap()
}

async fn count_rows(client: &Client) -> usize {
    let scan = ScanRequest { table: IMPORTED.into(), limit: Some(10_000), ..ScanRequest::default() };
    client.scan(scan).await.unwrap().rows.len()
}

async fn job_states(client: &Client) -> Vec<ImportState> {
    client.list_imports(ListImportsRequest {}).await.unwrap().jobs.iter().map(|job| job.state()).collect()
}

/// Stops the nodes, and reads all of their data and logs.
fn assert_secret_is_nowhere(cluster: &mut Cluster, minio: &Minio) {
    fn check(path: &Path, secret: &[u8]) {
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| check(&entry.unwrap().path(), secret));
        } else {
            let found = memchr::memmem::find(&fs::read(path).unwrap(), secret);
            assert_eq!(found, None, "{} has the secret key", path.display());
        }
    }
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    check(cluster.folder(), minio.secret_key.as_bytes());
}

#[tokio::test]
async fn imported_rows_give_the_same_results_as_loaded_ones() {
    let Some((minio, mut cluster, client)) = set_up().await else { return };
    let all = articles(0..3000);
    let object = minio.put("first", file(&all[..1500])).await.unwrap();
    minio.put("rest/a", file(&all[1500..2200])).await.unwrap();
    minio.put("rest/b", file(&all[2000..])).await.unwrap();
    // Its name starts as the folder's does, but it is not in the folder.
    minio.put("rested", file(&articles(5000..5010))).await.unwrap();
    cluster.run(&["import", &object]).unwrap();
    assert_eq!(count_rows(&client).await, 1500);
    cluster.run(&["import", &minio.url("rest/")]).unwrap();
    assert_eq!(count_rows(&client).await, all.len());
    assert_eq!(minio.keys().await.unwrap(), ["first", "rest/a", "rest/b", "rested"]);

    create_table(&client).await;
    client.create_index(IndexSpec::new(TABLE, INDEX, &["title", "body"])).await.unwrap();
    let line = |(id, title, body): &Article| json!({ "id": id, "title": title, "body": body }).to_string() + "\n";
    fs::write(cluster.folder().join("rows.jsonl"), all.iter().map(line).collect::<String>()).unwrap();
    cluster.run(&["load", TABLE, "rows.jsonl"]).unwrap();

    let searches =
        [("é", MatchMode::Any), ("w3 w150", MatchMode::Any), ("w2 w9", MatchMode::All), ("w1 é w2", MatchMode::Phrase)];
    for node in &cluster.nodes {
        let client = node.client().unwrap().with_timeout(WAIT_MAX);
        for (text, mode) in searches {
            let ask = async |table: &str| {
                let request = SearchRequest::new(table, INDEX, text).with_mode(mode).with_limit(50).with_count();
                let found = client.search(request).await.unwrap();
                (found.total, found.hits.into_iter().map(|hit| (hit.row, hit.score)).collect::<Vec<_>>())
            };
            let (imported, loaded) = (ask(IMPORTED).await, ask(TABLE).await);
            assert!(!loaded.1.is_empty(), "nothing has {text:?}");
            assert_eq!(imported, loaded, "{text:?} on {}", node.address);
        }
    }
    assert_eq!(client.verify_cluster().await.unwrap().problems, Vec::<String>::new());
    assert_eq!(job_states(&client).await, [ImportState::Succeeded; 2]);
    let listed = cluster.run(&["import", "list"]).unwrap();
    assert!(listed.contains(IMPORTED) && listed.to_lowercase().contains("succeeded"), "{listed}");
    assert_secret_is_nowhere(&mut cluster, &minio);
}

#[tokio::test]
async fn inputs_are_deleted_only_when_asked_and_after_success() {
    let Some((minio, mut cluster, client)) = set_up().await else { return };
    let (folder, second) = (minio.url("job/"), file(&articles(300..600)));
    minio.put("job/a", file(&articles(0..300))).await.unwrap();
    minio.put("job/b", second[..second.len() - 3].to_vec()).await.unwrap();
    minio.put("other", file(&articles(600..610))).await.unwrap();

    let error = cluster.run(&["import", &folder, "--delete-inputs"]).unwrap_err().to_string();
    assert!(error.contains("job/b") && error.contains("offset"), "{error}");
    assert_eq!(job_states(&client).await, [ImportState::Failed]);
    assert_eq!(minio.keys().await.unwrap(), ["job/a", "job/b", "other"]);

    minio.put("job/b", second).await.unwrap();
    cluster.run(&["import", &folder]).unwrap();
    assert_eq!(count_rows(&client).await, 600);
    assert_eq!(minio.keys().await.unwrap(), ["job/a", "job/b", "other"]);

    cluster.run(&["import", &folder, "--delete-inputs"]).unwrap();
    let deleted = async || (minio.keys().await.unwrap() == ["other"]).then_some(());
    eventually("the job's inputs are deleted", deleted).await.unwrap();
    assert_eq!(count_rows(&client).await, 600);
    assert_secret_is_nowhere(&mut cluster, &minio);
}

#[tokio::test]
async fn a_missing_object_is_named_and_changes_nothing() {
    let Some((minio, mut cluster, client)) = set_up().await else { return };
    let present = minio.put("present", file(&articles(0..10))).await.unwrap();
    for missing in [minio.url("absent"), minio.url("empty/")] {
        let error = cluster.run(&["import", &present, &missing]).unwrap_err().to_string();
        assert!(error.contains(&missing) && !error.contains(&minio.secret_key), "{error}");
    }
    assert!(client.tables().await.unwrap().is_empty() && job_states(&client).await.is_empty());
    assert_secret_is_nowhere(&mut cluster, &minio);
}

#[test]
fn inspect_prints_each_document_without_a_cluster() {
    let (mut cluster, articles) = (Cluster::empty(BINARY, &[]).unwrap(), articles(0..20));
    // It gives the command an address, and is never started.
    cluster.define_node(&[]);
    fs::write(cluster.folder().join("file"), file(&articles)).unwrap();
    let printed = cluster.run(&["import", "inspect", "file", "--json"]).unwrap();
    assert_eq!(printed.lines().count(), articles.len());
    for (line, (_, title, body)) in printed.lines().zip(&articles) {
        let document: Json = serde_json::from_str(line).unwrap();
        assert_eq!(
            json!([document["index_id"], document["version"], document["cols"]["2"], document["cols"]["3"]]),
            json!([INDEX_ID, COMMIT_TS, title, body])
        );
    }
}
