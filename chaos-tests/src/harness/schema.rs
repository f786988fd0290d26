//! Changes indexes and raises the feature level, while no tracked index may ever change its layout.

use std::collections::HashMap;

use concord::api::{FtsTrackedIndexMeta, IndexSpec, IndexStatus};
use rand::prelude::*;

use super::history::Clients;
use super::search::{INDEX, TABLE};

const EXTRA: &str = "extra";
/// The searched index always has the body, where the unique words are.
const COLUMNS: [&[&str]; 3] = [&["body"], &["title", "body"], &["body", "title"]];

pub async fn change(clients: &Clients, mut random: StdRng) {
    while clients.pace(3000, &mut random).await {
        let (client, columns) = (clients.any(&mut random), COLUMNS[random.random_range(0..COLUMNS.len())]);
        let name = ["create", "create", "drop", "alter", "rebuild", "upgrade"][random.random_range(0..6)];
        let change = async {
            match name {
                "create" => client.create_index(IndexSpec::new(TABLE, EXTRA, columns)).await.map(drop),
                "drop" => client.drop_index(TABLE, EXTRA).await,
                "alter" => client.alter_index(IndexSpec::new(TABLE, INDEX, columns)).await.map(drop),
                "rebuild" => client.rebuild_index(TABLE, INDEX).await.map(drop),
                _ => client.upgrade_cluster().await.map(drop),
            }
        };
        clients.call("schema", format!("{name} {columns:?}"), change).await;
    }
}

pub async fn watch(clients: &Clients, mut random: StdRng) {
    let mut layouts: HashMap<i64, FtsTrackedIndexMeta> = HashMap::new();
    while clients.pace(400, &mut random).await {
        let (client, name) = (clients.any(&mut random), if random.random_bool(0.7) { INDEX } else { EXTRA });
        let tracked = |status: IndexStatus| {
            let shards = status.shards.into_iter().chain(status.replacement.into_iter().flat_map(|next| next.shards));
            shards.filter_map(|shard| shard.tracked).collect::<Vec<_>>()
        };
        let show = async { client.index(TABLE, name).await.map(tracked) };
        for meta in clients.call("schema", format!("show {name}"), show).await.value.unwrap_or_default() {
            let first = layouts.entry(meta.index_id).or_insert_with(|| meta.clone());
            if *first != meta {
                clients.violation(format!("a tracked index changed from {first:?} to {meta:?}"));
            }
        }
    }
}
