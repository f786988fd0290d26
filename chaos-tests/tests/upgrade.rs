//! The feature level, and a rolling upgrade of a live cluster.

use concord::ErrorKind;
use concord::api::FtsFieldLayout::{ColIdString, LegacyBody};
use concord::api::IndexSpec;
use concord_chaos::{Cluster, WAIT_MAX, eventually};

use crate::membership::refusal;
use crate::support::*;

const LEVEL_1: [&str; 2] = ["--feature-level", "1"];
const BODY: &[usize] = &[1];

fn lift_cap(node: &mut concord_chaos::NodeProcess) {
    node.arguments.retain(|argument| !LEVEL_1.contains(&argument.as_str()));
    node.restart().unwrap();
}

async fn level_1_cluster() -> (Cluster, concord::Client) {
    let mut cluster = Cluster::empty(BINARY, &["--flush-size", "32KiB"]).unwrap();
    for _ in 0..3 {
        cluster.add_node(&LEVEL_1).await.unwrap();
    }
    assert_eq!(cluster.settle().await.unwrap().feature_level, 1);
    let client = cluster.client().unwrap().with_timeout(WAIT_MAX);
    create_table(&client).await;
    (cluster, client)
}

async fn reported(client: &concord::Client, place: usize, level: u32) {
    let has_reported =
        async || client.cluster_status().await.ok().filter(|status| status.nodes[place].feature_level == level);
    eventually("the node has reported its level", has_reported).await.unwrap();
}

#[tokio::test]
async fn a_live_cluster_is_upgraded_and_its_index_altered_with_every_answer_right() {
    let (mut cluster, client) = level_1_cluster().await;
    let mut model = Model { expects_crashes: true, ..Model::new() };
    model.write(&client, 1000).await;
    client.create_index(IndexSpec::new(TABLE, INDEX, &["body"])).await.unwrap();
    let traffic = Traffic::start(&client, model, vec![(INDEX, vec![BODY])]);
    let old = client.wait_for_index(TABLE, INDEX, |_| {}).await.unwrap();
    let definition = client.table(TABLE).await.unwrap().fulltext_indexes.remove(0);
    assert_eq!(
        (old.layout(), definition.col_id, definition.col_ids, definition.field_layout),
        (LegacyBody, 3, vec![], 0)
    );

    let two_columns = |name| IndexSpec::new(TABLE, name, &["title", "body"]);
    for place in 0..3 {
        for refused in [client.create_index(two_columns("both")).await, client.alter_index(two_columns(INDEX)).await] {
            assert!(refused.unwrap_err().to_string().contains("concord cluster upgrade"));
        }
        assert!(client.upgrade_cluster().await.unwrap_err().to_string().contains(&format!("node {}", place + 1)));
        lift_cap(&mut cluster.nodes[place]);
        cluster.settle().await.unwrap();
        reported(&client, place, 2).await;
        traffic.advance().await;
    }
    assert_eq!(cluster.run_json(&["cluster", "upgrade"]).unwrap()["feature_level"], 2);
    traffic.advance().await;

    client.create_index(two_columns("both")).await.unwrap();
    traffic.watch(vec![(INDEX, vec![BODY]), ("both", vec![BOTH])]).await;
    assert_eq!(client.wait_for_index(TABLE, "both", |_| {}).await.unwrap().layout(), ColIdString);
    let kept = client.index(TABLE, INDEX).await.unwrap();
    assert_eq!((kept.index_id, &kept.shards[0].tracked), (old.index_id, &old.shards[0].tracked));
    let definition = client.table(TABLE).await.unwrap().index("both").unwrap().clone();
    assert_eq!((definition.col_id, definition.col_ids), (2, vec![2, 3]));

    traffic.watch(vec![(INDEX, vec![BODY, BOTH]), ("both", vec![BOTH])]).await;
    client.alter_index(two_columns(INDEX)).await.unwrap();
    let altered = client.wait_for_index(TABLE, INDEX, |_| {}).await.unwrap();
    assert!(
        altered.layout() == ColIdString && altered.columns == ["title", "body"] && altered.index_id > 1 << 48,
        "{altered:?}"
    );
    traffic.stop().await.check_everywhere(&mut cluster).await;
}

#[tokio::test]
async fn a_stopped_node_holds_up_an_upgrade_and_an_old_one_is_kept_out_after_it() {
    let (mut cluster, client) = level_1_cluster().await;
    client.put(TABLE, row(1, "kettle")).await.unwrap();
    cluster.run(&["index", "create", TABLE, INDEX, "--columns", "body"]).unwrap();
    for place in 0..2 {
        lift_cap(&mut cluster.nodes[place]);
        reported(&client, place, 2).await;
    }
    cluster.nodes[2].kill();
    let refused = client.upgrade_cluster().await.unwrap_err();
    assert!(refused.kind() == ErrorKind::Conflict && refused.to_string().contains("node 3"), "{refused}");
    assert_eq!(cluster.run_json(&["index", "rebuild", TABLE, INDEX]).unwrap()["layout"], "LegacyBody");

    // Node 3 reports support, and is down again during the upgrade, so its own catalog never hears of it.
    lift_cap(&mut cluster.nodes[2]);
    reported(&client, 2, 2).await;
    cluster.nodes[2].kill();
    client.upgrade_cluster().await.unwrap();
    for place in [2, 1] {
        let node = &mut cluster.nodes[place];
        node.kill();
        node.arguments.extend(LEVEL_1.map(String::from));
        assert!(refusal(node).await.contains("supports only level 1"));
        lift_cap(node);
    }
    assert!(refusal(cluster.define_node(&LEVEL_1)).await.contains("supports only level 1"));
    assert_eq!(cluster.settle().await.unwrap().nodes.len(), 3);

    let before = client.search(search("kettle")).await.unwrap().hits;
    assert_eq!(cluster.run_json(&["index", "show", TABLE, INDEX]).unwrap()["layout"], "LegacyBody");
    assert_eq!(cluster.run_json(&["index", "rebuild", TABLE, INDEX]).unwrap()["layout"], "ColIdString");
    assert!(before.len() == 1 && client.search(search("kettle")).await.unwrap().hits == before);
}
