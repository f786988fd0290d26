//! `concord demo`: three nodes in this process, on loopback sockets, in a temporary folder.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use concord::api::{ColumnType, CreateTableRequest, IndexSpec, MatchMode, Row, SearchRequest};
use concord::{Client, Node, NodeConfig, Source};

use super::hits::response_text;

const SAMPLE: &str = include_str!("../../examples/kitchen.jsonl");

fn say(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(stdout(), "\n{text}")?)
}

async fn show(node: &Node, title: &str, request: SearchRequest) -> Result<()> {
    let mut found = Client::connect(node.address())?.search(request.with_limit(3).with_count()).await?;
    found.next = None;
    say(format!("{title}, on node {}:\n{}", node.id().unwrap_or_default(), response_text(&found)))
}

pub async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let config = |name: &str| NodeConfig::new(folder.path().join(name)).listen("127.0.0.1:0");
    let mut nodes = vec![Node::start(config("1")).await?];
    nodes[0].init_cluster().await?;
    for name in ["2", "3"] {
        let node = Node::start(config(name).join(nodes[0].address())).await?;
        Client::connect(nodes[0].address())?.wait_until_settled(nodes.len() + 1).await?;
        nodes.push(node);
    }
    let addresses = nodes.iter().map(Node::address).collect::<Vec<_>>().join(",");
    let client = Client::connect(&addresses)?;
    writeln!(stdout(), "Three nodes are up, at {addresses}.")?;

    let table = CreateTableRequest::new("kitchen").key("id", ColumnType::Int);
    client.create_table(table.column("title", ColumnType::Text).column("body", ColumnType::Text)).await?;
    client.create_index(IndexSpec::new("kitchen", "content", &["title", "body"])).await?;
    let rows = client.load("kitchen", vec![Source::stream("the sample", SAMPLE.as_bytes())], |_| {}).await?;
    say(format!("Loaded {rows} rows into table `kitchen`, which has one index over its title and body."))?;

    let search = |text: &str| SearchRequest::new("kitchen", "content", text);
    show(&nodes[0], "Any of the words \"copper kettle\"", search("copper kettle")).await?;
    show(&nodes[1], "All of the words \"cast iron oven\"", search("cast iron oven").with_mode(MatchMode::All)).await?;

    let row =
        Row::new().with("id", 100).with("title", "Samovar").with("body", "A brass urn that keeps water hot for tea.");
    nodes[0].put("kitchen", row).await?;
    show(&nodes[2], "A row that was just written on node 1", search("samovar")).await?;

    client.split_shard("kitchen", 12).await?;
    show(&nodes[2], "\"copper kettle\" over two shards", search("copper kettle")).await?;

    nodes.remove(0).shut_down().await.context("stopping node 1")?;
    show(&nodes[0], "The same with node 1 stopped", search("copper kettle")).await?;
    for node in nodes {
        node.shut_down().await?;
    }
    say("That was all temporary. README.md shows how to run a cluster of your own.")
}
