//! Splits, merges and moves on running nodes.

use std::time::Duration;

use concord::api::{ClusterSettings, ColumnType, CreateTableRequest, IndexSpec, Mutation, Row, SearchRequest};
use concord::{Client, ErrorKind};
use concord_chaos::{Cluster, WAIT_MAX, eventually};
use rand::prelude::*;

use crate::support::*;

pub async fn by_hand(client: &Client) {
    client.configure_cluster(ClusterSettings { automatic: Some(false), ..Default::default() }).await.unwrap();
}

#[tokio::test]
async fn answers_stay_the_same_through_random_splits_merges_and_moves() {
    let (mut cluster, client) = cluster_of(4, &["--flush-size", "16KiB"]).await;
    by_hand(&client).await;
    let (mut model, mut random) = (Model::new(), rand::rngs::StdRng::seed_from_u64(4));
    model.write(&client, 1500).await;
    let traffic = Traffic::start(&client, model, vec![(INDEX, vec![BOTH])]);
    for step in 0..30 {
        let shards = cluster.settle().await.unwrap().shards;
        let shard = shards.choose(&mut random).unwrap();
        let (on, off): (Vec<u64>, Vec<u64>) = (1..=4).partition(|node| shard.replicas.contains(node));
        match (step % 5, shards.windows(2).choose(&mut random)) {
            (3, Some(pair)) => client.merge_shards(pair[0].id, pair[1].id).await.unwrap(),
            (1, _) => client.move_shard(shard.id, *on.choose(&mut random).unwrap(), off[0]).await.unwrap(),
            (4, _) => client.transfer_leader(shard.id, *on.choose(&mut random).unwrap()).await.unwrap(),
            _ => client.split_shard(TABLE, random.random_range(0..Model::IDS)).await.unwrap(),
        }
    }
    assert_eq!(cluster.shards().await.unwrap().len(), 7);
    traffic.stop().await.check_everywhere(&mut cluster).await;
}

#[tokio::test]
async fn schema_changes_reach_shards_that_split_merge_or_have_no_leader() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    by_hand(&client).await;
    let mut model = Model { expects_crashes: true, ..Model::new() };
    model.write(&client, 500).await;
    let reshape = async {
        for key in [500, 1000, 1500, 700] {
            client.split_shard(TABLE, key).await.unwrap();
            let shards = client.cluster_status().await.unwrap().shards;
            if shards.len() > 2 {
                client.merge_shards(shards[0].id, shards[1].id).await.unwrap();
            }
        }
    };
    let change = async {
        for name in ["a", "b", "c"] {
            client.create_index(IndexSpec::new(TABLE, name, &["title"])).await.unwrap();
            model.check(&client, name, &[&[0]]).await;
            client.drop_index(TABLE, name).await.unwrap();
        }
    };
    tokio::join!(reshape, change);

    let catalog_leader = cluster.settle().await.unwrap().catalog.unwrap().leader.unwrap();
    let (victim, shard) = (catalog_leader % 3 + 1, cluster.shards().await.unwrap()[1].id);
    client.transfer_leader(shard, victim).await.unwrap();
    cluster.nodes[victim as usize - 1].kill();
    let survivor = cluster.nodes[catalog_leader as usize - 1].client().unwrap().with_timeout(WAIT_MAX);
    let created = survivor.create_index(IndexSpec::new(TABLE, "late", &["body"])).await.unwrap();
    assert!(created.shards.len() == 2 && created.shards.iter().all(|shard| shard.tracked.is_some()));
    model.check(&survivor, "late", &[&[1]]).await;
}

#[tokio::test]
async fn the_old_leader_of_a_merged_shard_serves_no_stale_read() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    by_hand(&client).await;
    client.put(TABLE, row(2, "dull")).await.unwrap();
    client.split_shard(TABLE, 2).await.unwrap();
    let shards = cluster.settle().await.unwrap().shards;
    let (left, right) = (shards[0].id, shards[1].id);
    client.transfer_leader(right, 3).await.unwrap();
    cluster.add_node(&[]).await.unwrap();
    let [old, other] = [2, 3].map(|place| cluster.nodes[place].client().unwrap().with_timeout(WAIT_MAX));
    old.get(TABLE, 2).await.unwrap();

    // A merge needs every replica, so the paused node's are first moved away.
    cluster.nodes[2].pause().unwrap();
    for shard in [left, right] {
        other.move_shard(shard, 3, 4).await.unwrap();
    }
    other.merge_shards(left, right).await.unwrap();
    other.put(TABLE, row(2, "shiny")).await.unwrap();
    let read = tokio::spawn(async move { old.get(TABLE, 2).await });
    other.get(TABLE, 2).await.unwrap();
    cluster.nodes[2].resume().unwrap();
    assert_eq!(read.await.unwrap().unwrap().unwrap().row.unwrap().get("body").unwrap().as_text(), Some("shiny"));
}

#[tokio::test]
async fn a_search_within_a_tenant_works_while_other_shards_are_down() {
    let mut cluster = Cluster::start(BINARY, 2, &[]).await.unwrap();
    let client = cluster.nodes[0].client().unwrap().with_timeout(WAIT_MAX);
    client
        .configure_cluster(ClusterSettings {
            automatic: Some(false),
            replication_factor: Some(1),
            ..Default::default()
        })
        .await
        .unwrap();
    assert_eq!(cluster.settle().await.unwrap().shards[0].replicas, [1]);
    let table = CreateTableRequest::new(TABLE).key("id", ColumnType::Int).column("tenant", ColumnType::Text);
    client.create_table(table.column("body", ColumnType::Text).shard_by("tenant")).await.unwrap();
    client.create_index(IndexSpec::new(TABLE, INDEX, &["body"])).await.unwrap();
    let put = |(tenant, id, body): (&str, i64, &str)| {
        Mutation::put(Row::new().with("tenant", tenant).with("id", id).with("body", body))
    };
    let rows = [
        ("acme", 1, "copper kettle"),
        ("acme", 2, "iron pan"),
        ("acme", 3, "clay pot"),
        ("acme2", 1, "copper"),
        ("zenith", 1, "copper"),
    ];
    client.write(TABLE, rows.map(put).into()).await.unwrap();
    client.flush(TABLE).await.unwrap();

    cluster.run(&["shard", "split", TABLE, "zenith"]).unwrap();
    let zenith = cluster.shards().await.unwrap()[1].id;
    cluster.run(&["shard", "move", &zenith.to_string(), "1", "2"]).unwrap();
    assert_eq!(client.search(search("copper")).await.unwrap().total, Some(3));
    assert_eq!(cluster.run_json(&["get", TABLE, r#"["zenith",1]"#]).unwrap()["body"], "copper");

    cluster.nodes[1].kill();
    let found = cluster.run_json(&["search", TABLE, INDEX, "copper", "--within", "tenant=acme", "--count"]).unwrap();
    assert_eq!((&found["total"], &found["hits"][0]["key"]), (&1.into(), &serde_json::json!(["acme", 1])));
    assert_eq!(
        format!("{:.4}", found["hits"][0]["score"].as_f64().unwrap()),
        "0.9808",
        "as if the table had only the tenant's rows"
    );
    let error = client
        .with_timeout(Duration::from_secs(2))
        .search(SearchRequest::new(TABLE, INDEX, "copper"))
        .await
        .unwrap_err();
    let range = format!(r#"shard {zenith} (table `wiki` from key "zenith" to its end)"#);
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains(&range), "{error}");
}

#[tokio::test]
async fn shards_split_as_they_grow_and_merge_as_they_shrink() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    cluster.run(&["cluster", "set", "--split-size", "32KiB", "--settle-time", "0"]).unwrap();
    let mut model = Model::new();
    for _ in 0..20 {
        model.write(&client, 200).await;
    }
    let small = async || {
        client
            .cluster_status()
            .await
            .ok()
            .filter(|status| status.shards.len() >= 4 && status.shards.iter().all(|shard| shard.bytes < 32 << 10))
    };
    eventually("the table has split", small).await.unwrap();
    model.check_everywhere(&mut cluster).await;

    client
        .write(TABLE, (50..Model::IDS).inspect(|id| model.oracle.delete(id)).map(Mutation::delete).collect())
        .await
        .unwrap();
    eventually("the shards have merged", async || {
        client.cluster_status().await.ok().filter(|status| status.shards.len() == 1)
    })
    .await
    .unwrap();
    model.check_everywhere(&mut cluster).await;
}

#[tokio::test]
async fn a_large_load_is_split_ahead_and_spread_over_every_node() {
    let (cluster, client) = cluster_of(4, &[]).await;
    cluster.run(&["cluster", "set", "--split-size", "1MiB"]).unwrap();
    let rows: String = (0..9000).map(|id| format!("{{\"id\":{id},\"body\":\"{}\"}}\n", "kettle ".repeat(25))).collect();
    std::fs::write(cluster.folder().join("rows.jsonl"), rows).unwrap();
    cluster.run(&["load", TABLE, "rows.jsonl"]).unwrap();
    let even = |shards: &[concord::api::ShardStatus]| {
        (1..=4).all(|node| shards.iter().filter(|shard| shard.replicas.contains(&node)).count() == 3)
    };
    let spread = async || client.cluster_status().await.ok().filter(|status| status.settled && even(&status.shards));
    let shards = eventually("every node has three of the twelve replicas", spread).await.unwrap().shards;
    assert!(shards.len() == 4 && shards.iter().all(|shard| (400_000..500_000).contains(&shard.bytes)), "{shards:?}");
    assert_eq!(client.search(search("kettle")).await.unwrap().total, Some(9000));
}
