//! A cluster of three nodes on loopback. One stops, and the others go on.

use anyhow::{Result, ensure};
use concord::api::{ColumnType, CreateTableRequest, IndexSpec, SearchRequest};
use concord::{Node, NodeConfig};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Note {
    id: i64,
    body: String,
}

async fn kettles(node: &Node) -> Result<Vec<i64>> {
    let request = SearchRequest::new("notes", "words", "kettle").with_sort("id", false);
    let found = node.rows::<Note>("notes").search(request).await?;
    let ids: Vec<i64> = found.hits.iter().map(|hit| hit.row.id).collect();
    println!("the node at {} finds {ids:?}", node.address());
    Ok(ids)
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let config = |name: &str| NodeConfig::new(folder.path().join(name)).listen("127.0.0.1:0");

    let first = Node::start(config("1")).await?;
    first.init_cluster().await?;
    let second = Node::start(config("2").join(first.address())).await?;
    let third = Node::start(config("3").join(first.address())).await?;
    first.wait_until_settled(3).await?;

    let table = CreateTableRequest::new("notes").key("id", ColumnType::Int).column("body", ColumnType::Text);
    first.create_table(table).await?;
    first.create_index(IndexSpec::new("notes", "words", &["body"])).await?;
    first.rows::<Note>("notes").put(&Note { id: 1, body: "a copper kettle".into() }).await?;
    ensure!(kettles(&third).await? == [1], "any node sees an acknowledged write");

    first.shut_down().await?;
    ensure!(kettles(&second).await? == [1], "the row outlives the node that took it");
    second.rows::<Note>("notes").put(&Note { id: 2, body: "a steel kettle".into() }).await?;
    ensure!(kettles(&third).await? == [1, 2], "two nodes of three still take writes");

    second.shut_down().await?;
    Ok(third.shut_down().await?)
}

#[test]
fn it_runs() -> Result<()> {
    main()
}
