//! Loads that are larger than a node's shares of its memory budget.

use concord::api::*;
use concord::{Client, ErrorKind, Node, NodeConfig};
use tempfile::TempDir;

use crate::support::{founded, keys, note};

async fn create_padded_table(client: &Client) {
    let table = CreateTableRequest::new("padded").key("id", ColumnType::Int).column("title", ColumnType::Text);
    client.create_table(table.column("body", ColumnType::Text)).await.unwrap();
    client.create_index(IndexSpec::new("padded", "words", &["title"])).await.unwrap();
}

async fn check_sevenths(client: &Client, table: &str, rows: i64) {
    for seventh in 0..7 {
        let request = SearchRequest::new(table, "words", format!("kind{seventh}")).with_count();
        let found = client.search(request).await.unwrap();
        let expected: Vec<i64> = (0..rows).filter(|id| id % 7 == seventh).collect();
        assert_eq!((found.total, &keys(&found)[..]), (Some(expected.len() as u64), &expected[..10]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_smallest_budget_takes_the_largest_batches_and_answers_rightly() {
    let folder = TempDir::new().unwrap();
    let config = NodeConfig::new(folder.path()).memory_bytes(256 << 20);
    let node = founded(config.clone()).await;
    create_padded_table(&node).await;
    // Each batch has 31 MiB, which is more than the delta and the row buffer hold.
    let padding = "x".repeat(64 << 10);
    for batch in 0..3 {
        let row = |id: i64| Row::new().with("id", id).with("title", format!("kind{}", id % 7).as_str());
        let put = |id: i64| Mutation::put(row(id).with("body", padding.as_str()));
        node.write("padded", (batch * 496..(batch + 1) * 496).map(put).collect()).await.unwrap();
    }
    check_sevenths(&node, "padded", 3 * 496).await;
    node.shut_down().await.unwrap();

    let node = Node::start(config.memory_bytes(4 << 30)).await.unwrap();
    check_sevenths(&node, "padded", 3 * 496).await;
    node.shut_down().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_go_on_when_many_shards_share_the_room_for_deltas() {
    let folder = TempDir::new().unwrap();
    let mut config = NodeConfig::new(folder.path());
    (config.storage.flush_bytes, config.storage.delta_bytes_max) = (16 << 10, 16 << 10);
    let node = founded(config).await;
    for shard in 1..12_i64 {
        node.split_shard("notes", shard * 200).await.unwrap();
    }
    for round in 0..20 {
        let ids = (0..120_i64).map(|step| step * 20 + round);
        let rows = ids.map(|id| Mutation::put(note(id, &format!("kind{}", id % 7))));
        node.write("notes", rows.collect()).await.unwrap();
    }
    check_sevenths(&node, "notes", 2400).await;
    node.shut_down().await.unwrap();
}

#[tokio::test]
async fn a_budget_below_the_minimum_is_refused() {
    let folder = TempDir::new().unwrap();
    let error = Node::start(NodeConfig::new(folder.path()).memory_bytes((256 << 20) - 1)).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("at least 256 MiB"), "{error}");
}
