//! `concord recover`, after a majority of the nodes is lost for good.

use concord::Client;
use concord_chaos::{Cluster, WAIT_MAX, eventually};
use serde_json::json;

use crate::membership::refusal;
use crate::support::*;

fn recover(cluster: &Cluster, place: usize, arguments: &[&str]) -> Result<serde_json::Value, String> {
    let data = cluster.nodes[place].data.to_str().unwrap();
    cluster.run_json(&[&["recover", "--data", data][..], arguments].concat()).map_err(|error| error.to_string())
}

fn fates(plan: &serde_json::Value) -> Vec<&str> {
    plan["shards"].as_array().unwrap().iter().map(|shard| shard["fate"].as_str().unwrap()).collect()
}

/// Writes rows, and waits until every voter has them.
async fn fill(client: &Client) -> Model {
    let mut model = Model::new();
    model.write(client, 400).await;
    client.flush(TABLE).await.unwrap();
    model.write(client, 200).await;
    model.verify(client).await;
    model
}

/// Starts new nodes in place of lost ones, and checks the cluster once it has all its replicas again.
async fn replace(cluster: &mut Cluster, places: &[usize], model: &mut Model) {
    for &place in places {
        cluster.nodes[place].wipe().unwrap();
        cluster.nodes[place].arguments = vec!["--join".into(), cluster.addresses()];
    }
    cluster.nodes.iter_mut().for_each(|node| node.start().unwrap());
    let status = cluster.settle().await.unwrap();
    assert_eq!(status.nodes.len(), cluster.nodes.len());
    assert!(status.shards.iter().chain(&status.catalog).all(|shard| shard.replicas.len() == 3), "{status:?}");
    model.write(&cluster.client().unwrap().with_timeout(WAIT_MAX), 100).await;
    model.check_everywhere(cluster).await;
}

#[tokio::test]
async fn one_of_three_nodes_goes_on_through_crashes_and_the_lost_ones_are_refused() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let mut model = fill(&client).await;
    assert!(recover(&cluster, 2, &[]).unwrap_err().contains("in use"));
    cluster.nodes.iter_mut().for_each(|node| node.kill());

    let data = cluster.nodes[2].data.clone();
    let identity = || std::fs::read(data.join("node.json")).unwrap();
    let (before, plan) = (identity(), recover(&cluster, 2, &[]).unwrap());
    assert_eq!((&plan["lost_nodes"], fates(&plan)), (&json!([1, 2]), vec!["may-lack-writes"]));
    assert!(recover(&cluster, 2, &["--give-up-nodes", "1"]).unwrap_err().contains("[1, 2]"));
    let crash_at = |failpoint: &str| {
        let mut command = cluster.command(&["recover", "--data", data.to_str().unwrap(), "--give-up-nodes", "1,2"]);
        let output = command.env("CONCORD_FAILPOINTS", failpoint).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(failpoint), "{output:?}");
    };
    crash_at("recovery-prepared");
    assert_eq!((identity(), recover(&cluster, 2, &[]).unwrap()), (before, plan));
    crash_at("recovery-replacing");

    cluster.nodes[2].start().unwrap();
    assert_eq!(cluster.settle().await.unwrap().nodes.len(), 1);
    let survivor = cluster.nodes[2].client().unwrap().with_timeout(WAIT_MAX);
    model.verify(&survivor).await;
    model.write(&survivor, 100).await;
    for place in [0, 1] {
        assert!(refusal(&mut cluster.nodes[place]).await.contains("only with an empty data folder"));
    }
    replace(&mut cluster, &[0, 1], &mut model).await;
}

#[tokio::test]
async fn two_of_five_nodes_go_on_and_a_lost_shard_is_emptied_only_on_request() {
    let (mut cluster, client) = cluster_of(5, &[]).await;
    cluster.run(&["cluster", "set", "--automatic", "off"]).unwrap();
    for key in [700, 1400] {
        client.split_shard(TABLE, key).await.unwrap();
    }
    let shards = cluster.settle().await.unwrap().shards;
    assert!(shards.iter().all(|shard| shard.replicas == [1, 2, 3]), "{shards:?}");
    for (place, from, to) in [(1, 3, 4), (2, 2, 4), (2, 3, 5)] {
        client.move_shard(shards[place].id, from, to).await.unwrap();
    }
    let mut model = fill(&client).await;
    cluster.nodes.iter_mut().for_each(|node| node.kill());

    for (place, file) in [(3, "four"), (4, "five")] {
        recover(&cluster, place, &["--write-report", file]).unwrap();
    }
    assert!(recover(&cluster, 3, &["--reports", "five"]).unwrap_err().contains("node 4"));
    assert!(recover(&cluster, 3, &["--reports", "four", "node-1.log"]).unwrap_err().contains("no report"));
    let act = ["--reports", "five", "four", "--give-up-nodes", "1,2,3", "--empty-lost-shards"];
    let plan = recover(&cluster, 3, &act[..3]).unwrap();
    assert_eq!(fates(&plan), ["lost", "may-lack-writes", "whole"]);
    assert_eq!(recover(&cluster, 4, &act[..3]).unwrap(), plan);
    let refused = recover(&cluster, 3, &act[..5]).unwrap_err();
    assert!(refused.contains("table `wiki` from its start to key 700"), "{refused}");
    for place in [3, 3, 4] {
        assert_eq!(recover(&cluster, place, &act).unwrap()["done_here"], true);
    }

    for id in 0..700 {
        model.oracle.delete(&id);
    }
    replace(&mut cluster, &[0, 1, 2], &mut model).await;
}

#[tokio::test]
async fn a_merge_that_was_under_way_is_given_up() {
    let failpoint = vec![("CONCORD_FAILPOINTS".to_owned(), "merge-frozen".to_owned())];
    let mut cluster = Cluster::start_with(BINARY, 3, &[], failpoint).await.unwrap();
    let client = cluster.client().unwrap().with_timeout(WAIT_MAX);
    create_table(&client).await;
    cluster.run(&["index", "create", TABLE, INDEX, "--columns", "title,body"]).unwrap();
    client.split_shard(TABLE, 1000).await.unwrap();
    let mut model = fill(&client).await;
    let shards = cluster.settle().await.unwrap().shards;
    let merging = tokio::spawn(async move { client.merge_shards(shards[0].id, shards[1].id).await });
    let crashed = async || cluster.nodes.iter_mut().position(|node| !node.is_running());
    let survivor = eventually("the merge's leader crashes", crashed).await.unwrap();
    merging.abort();
    for node in &mut cluster.nodes {
        node.kill();
        node.environment.clear();
    }

    let lost: Vec<usize> = (0..3).filter(|&place| place != survivor).collect();
    let ids = format!("{},{}", lost[0] + 1, lost[1] + 1);
    assert_eq!(fates(&recover(&cluster, survivor, &["--give-up-nodes", &ids]).unwrap()).len(), 2);
    replace(&mut cluster, &lost, &mut model).await;
}
