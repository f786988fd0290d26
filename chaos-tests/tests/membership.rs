//! Who a data folder is, and who may join.

use concord::api::NodeState;
use concord::{Client, ErrorKind};
use concord_chaos::{Cluster, NodeProcess, WAIT_MAX, eventually};

use crate::support::*;

/// Starts a node that must exit with an error, and returns what it printed.
pub async fn refusal(node: &mut NodeProcess) -> String {
    let before = node.log().len();
    node.start().unwrap();
    assert!(!eventually("the node exits", async || node.exit_status()).await.unwrap().success());
    node.log().split_off(before)
}

async fn node_ids_become(client: &Client, ids: &[u64]) {
    let done = async || {
        let status = client.cluster_status().await.ok()?;
        let active = status.nodes.iter().all(|node| node.state() == NodeState::Active);
        (status.settled && active && status.nodes.iter().map(|node| node.id).eq(ids.iter().copied())).then_some(status)
    };
    assert_eq!(eventually("the wiped node is replaced", done).await.unwrap().shards[0].replicas, ids);
}

#[tokio::test]
async fn a_wiped_node_and_a_wiped_founder_come_back_only_as_new_nodes() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let mut model = Model { expects_crashes: true, ..Model::new() };
    model.write(&client, 300).await;

    cluster.nodes[2].wipe().unwrap();
    cluster.nodes[2].start().unwrap();
    node_ids_become(&client, &[1, 2, 4]).await;

    // With its old command line the founder founds nothing, and the others do not take it for node 1.
    cluster.nodes[0].wipe().unwrap();
    cluster.nodes[0].start().unwrap();
    let founder = cluster.nodes[0].client().unwrap();
    let listening =
        async || founder.tables().await.err().filter(|error| error.to_string().contains("belongs to no cluster"));
    assert_eq!(eventually("the founder is up, and empty", listening).await.unwrap().kind(), ErrorKind::Unreachable);
    model.write(&client, 300).await;
    assert!(!client.cluster_status().await.unwrap().nodes[0].up);

    cluster.nodes[0].arguments = vec!["--join".into(), cluster.addresses()];
    cluster.nodes[0].restart().unwrap();
    node_ids_become(&client, &[2, 4, 5]).await;
    model.check_everywhere(&mut cluster).await;
}

#[tokio::test]
async fn a_second_cluster_on_a_wiped_founder_gets_none_of_the_first() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    client.put(TABLE, row(1, "kettle")).await.unwrap();
    cluster.nodes[0].wipe().unwrap();
    cluster.nodes[0].start().unwrap();
    let [second, first] = [0, 1].map(|place| cluster.nodes[place].client().unwrap().with_timeout(WAIT_MAX));
    second.init_cluster().await.unwrap();
    eventually("the first cluster goes on", async || first.put(TABLE, row(2, "kettle")).await.ok()).await.unwrap();
    assert_eq!(ids(&first.search(search("kettle")).await.unwrap()), [1, 2]);
    assert_eq!((second.tables().await.unwrap(), second.cluster_status().await.unwrap().nodes.len()), (vec![], 1));
}

#[tokio::test]
async fn a_folder_is_locked_knows_its_cluster_and_must_be_whole() {
    let (mut ours, theirs) =
        (Cluster::start(BINARY, 1, &[]).await.unwrap(), Cluster::start(BINARY, 1, &[]).await.unwrap());
    assert!(ours.run(&["cluster", "init"]).unwrap_err().to_string().contains("already node 1"));

    let data = ours.nodes[0].data.clone();
    let twin = ours.define_node(&[]);
    twin.data = data.clone();
    assert!(refusal(twin).await.contains("in use by another node"));

    let node = &mut ours.nodes[0];
    node.kill();
    node.arguments = vec!["--join".into(), theirs.addresses()];
    assert!(refusal(node).await.contains("belongs to cluster"));
    assert_eq!(theirs.client().unwrap().cluster_status().await.unwrap().nodes.len(), 1);

    node.arguments.clear();
    std::fs::remove_dir_all(data.join("raft")).unwrap();
    assert!(refusal(node).await.contains("join as a new node"));
    std::fs::remove_file(data.join("node.json")).unwrap();
    assert!(refusal(node).await.contains("is not empty"));
}

#[tokio::test]
async fn nodes_that_start_before_the_cluster_is_founded_join_it() {
    let mut cluster = Cluster::empty(BINARY, &[]).unwrap();
    (0..3).for_each(|_| _ = cluster.define_node(&[]));
    let everyone = cluster.addresses();
    for node in &mut cluster.nodes {
        node.arguments = vec!["--join".into(), everyone.clone()];
        node.start().unwrap();
    }
    cluster.run(&["cluster", "init", "--timeout", "60", "--addr", &cluster.nodes[1].address]).unwrap();
    let status = cluster.run_json(&["cluster", "status", "--wait", "--nodes", "3", "--timeout", "60"]).unwrap();
    assert_eq!(status["shards"][0]["replicas"], serde_json::json!([1, 2, 3]));
    assert_eq!(status["catalog"]["replicas"], serde_json::json!([1, 2, 3]));
}

#[tokio::test]
async fn a_node_may_come_back_on_another_address() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let mut model = Model { expects_crashes: true, ..Model::new() };
    model.write(&client, 200).await;
    for place in [0, 2] {
        let node = &mut cluster.nodes[place];
        node.kill();
        node.address = node.address.replace(":77", ":78");
        node.start().unwrap();
    }
    let (client, addresses) = (cluster.client().unwrap(), cluster.nodes.iter().map(|node| node.address.clone()));
    let expected: Vec<(u64, String)> = (1..).zip(addresses).collect();
    let known = async || {
        let nodes = client.cluster_status().await.ok()?.nodes.into_iter();
        nodes.map(|node| (node.id, node.address)).eq(expected.clone()).then_some(())
    };
    eventually("the catalog has the same nodes at their new addresses", known).await.unwrap();
    model.write(&cluster.client().unwrap(), 200).await;
    model.check_everywhere(&mut cluster).await;
}
