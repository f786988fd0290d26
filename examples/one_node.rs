//! One node inside a program, with no socket, and serde structs as rows.

use anyhow::{Result, ensure};
use concord::api::{ColumnType, CreateTableRequest, IndexSpec, SearchRequest};
use concord::{Node, NodeConfig};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note {
    id: i64,
    body: String,
    stars: Option<u8>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let node = Node::start(NodeConfig::new(folder.path())).await?;
    // A folder that was used before already has all of this.
    if !node.is_member() {
        node.init_cluster().await?;
        let table = CreateTableRequest::new("notes").key("id", ColumnType::Int);
        node.create_table(table.column("body", ColumnType::Text).column("stars", ColumnType::Int)).await?;
        node.create_index(IndexSpec::new("notes", "words", &["body"])).await?;
    }

    let notes = node.rows::<Note>("notes");
    let kettle = Note { id: 1, body: "Descale the copper kettle".into(), stars: Some(4) };
    notes.put(&kettle).await?;
    notes.put(&Note { id: 2, body: "Season the iron pan".into(), stars: None }).await?;

    // A search sees every write that was acknowledged before it.
    let found = notes.search(SearchRequest::new("notes", "words", "ketle").with_typos(1)).await?;
    for hit in &found.hits {
        println!("{:.2} {:?}", hit.score.unwrap_or_default(), hit.row);
    }
    ensure!(found.hits.len() == 1 && found.hits[0].row == kettle, "found {found:?}");

    Ok(node.shut_down().await?)
}

#[test]
fn it_runs() -> Result<()> {
    main()
}
