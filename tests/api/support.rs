//! A node with a table and its index.

use concord::api::*;
use concord::{Client, Node, NodeConfig};
use tempfile::TempDir;

pub async fn founded(config: NodeConfig) -> Node {
    let node = Node::start(config).await.unwrap();
    node.init_cluster().await.unwrap();
    let table = CreateTableRequest::new("notes").key("id", ColumnType::Int);
    node.create_table(table.column("title", ColumnType::Text).column("body", ColumnType::Text)).await.unwrap();
    node.create_index(IndexSpec::new("notes", "words", &["title", "body"])).await.unwrap();
    node
}

/// Runs a test once without a socket, and once through one.
pub async fn both_ways(test: impl AsyncFn(&Client)) {
    for remote in [false, true] {
        let folder = TempDir::new().unwrap();
        let config = NodeConfig::new(folder.path());
        let node = founded(if remote { config.listen("127.0.0.1:0") } else { config }).await;
        test(&if remote { Client::connect(node.address()).unwrap() } else { node.client() }).await;
        node.shut_down().await.unwrap();
    }
}

pub fn note(id: i64, body: &str) -> Row {
    Row::new().with("id", id).with("title", None::<&str>).with("body", body)
}

pub fn keys(found: &SearchResponse) -> Vec<i64> {
    found.hits.iter().map(|hit| hit.key.as_ref().unwrap().values[0].as_int().unwrap()).collect()
}

/// A node with no socket, and the folder that must outlive it.
pub async fn embedded() -> (Node, TempDir) {
    let folder = TempDir::new().unwrap();
    (founded(NodeConfig::new(folder.path())).await, folder)
}

pub async fn all_rows(client: &Client, table: &str) -> Vec<Row> {
    let page =
        client.scan(ScanRequest { table: table.into(), limit: Some(10_000), ..Default::default() }).await.unwrap();
    assert_eq!(page.next, None);
    page.rows.into_iter().map(|stored| stored.row.unwrap()).collect()
}
