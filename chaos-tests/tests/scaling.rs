//! Adding, removing and losing nodes.

use concord::Client;
use concord::api::{ClusterSettings, ClusterStatus};
use concord_chaos::{Cluster, WAIT_MAX, eventually};

use crate::membership::refusal;
use crate::support::*;

async fn settles_with(client: &Client, what: &str, test: impl Fn(&ClusterStatus) -> bool) -> ClusterStatus {
    eventually(what, async || client.cluster_status().await.ok().filter(|status| status.settled && test(status)))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_cluster_grows_to_five_and_shrinks_to_three_other_nodes_with_no_client_error() {
    let (mut cluster, admin) = cluster_of(3, &["--flush-size", "16KiB"]).await;
    for piece in 1..10 {
        admin.split_shard(TABLE, piece * Model::IDS / 10).await.unwrap();
    }
    (0..3).for_each(|_| _ = cluster.define_node(&[]));
    let (client, mut model) = (cluster.client().unwrap().with_timeout(WAIT_MAX), Model::new());
    model.write(&client, 1500).await;
    let traffic = Traffic::start(&client, model, vec![(INDEX, vec![BOTH])]);
    let join = async |cluster: &mut Cluster, place: usize| {
        cluster.nodes[place].start().unwrap();
        cluster.nodes[place].client().unwrap().with_timeout(WAIT_MAX).tables().await.unwrap();
    };

    join(&mut cluster, 3).await;
    join(&mut cluster, 4).await;
    let has_its_share = |status: &ClusterStatus, node| {
        let leads = status.shards.iter().filter(|shard| shard.leader == Some(node)).count();
        status.shards.iter().filter(|shard| shard.replicas.contains(&node)).count() == 6 && (1..=3).contains(&leads)
    };
    settles_with(&client, "five nodes are balanced", |status| (1..=5).all(|node| has_its_share(status, node))).await;

    for node in 1..=3 {
        if node == 3 {
            assert!(client.remove_node(3).await.unwrap_err().to_string().contains("first add a node"));
            join(&mut cluster, 5).await;
        }
        client.remove_node(node).await.unwrap();
        let removed = &mut cluster.nodes[node as usize - 1];
        eventually("the removed node stops", async || removed.exit_status()).await.unwrap();
        traffic.advance().await;
    }
    let status = settles_with(&client, "three nodes are left", |status| status.nodes.len() == 3).await;
    assert!(status.shards.iter().chain(&status.catalog).all(|group| group.replicas == [4, 5, 6]), "{status:?}");
    let mut model = traffic.stop().await;
    model.check_everywhere(&mut cluster).await;
    model.verify(&client).await;
    assert!(refusal(&mut cluster.nodes[0]).await.contains("removed from the cluster"));
}

#[tokio::test]
async fn a_node_with_no_replica_serves_clients_and_a_moved_replica_frees_its_disk() {
    let (mut cluster, client) = cluster_of(4, &[]).await;
    assert_eq!(cluster.shards().await.unwrap()[0].replicas, [1, 2, 3]);
    let mut model = Model::new();
    for (outsider, from, to) in [(3, 1, 4), (0, 4, 1)] {
        let through = cluster.nodes[outsider].client().unwrap();
        model.write(&through, 300).await;
        through.flush(TABLE).await.unwrap();
        model.check_everywhere(&mut cluster).await;
        files_become(&cluster.nodes[outsider], |count| count == 0).await;
        client.move_shard(2, from, to).await.unwrap();
    }
    model.check_everywhere(&mut cluster).await;
}

#[tokio::test]
async fn with_five_replicas_any_two_nodes_may_die() {
    let (mut cluster, client) = cluster_of(5, &[]).await;
    client.split_shard(TABLE, Model::IDS / 2).await.unwrap();
    cluster.run(&["cluster", "set", "--replicas", "5"]).unwrap();
    let status = cluster.settle().await.unwrap();
    assert!(status.shards.iter().chain(&status.catalog).all(|group| group.replicas == [1, 2, 3, 4, 5]), "{status:?}");
    let mut model = Model { expects_crashes: true, ..Model::new() };
    for pair in (0..5).flat_map(|first| (first + 1..5).map(move |second| [first, second])) {
        pair.iter().for_each(|&place| cluster.nodes[place].kill());
        model.write(&client, 50).await;
        model.check(&client, INDEX, &[BOTH]).await;
        assert_eq!(client.tables().await.unwrap().len(), 1);
        pair.iter().for_each(|&place| cluster.nodes[place].start().unwrap());
    }
    cluster.run(&["cluster", "set", "--replicas", "3"]).unwrap();
    assert!(cluster.settle().await.unwrap().shards.iter().all(|shard| shard.replicas.len() == 3));
    model.check_everywhere(&mut cluster).await;
}

#[tokio::test]
async fn replicas_keep_to_different_zones_and_a_node_that_stays_dead_is_replaced() {
    let mut cluster = Cluster::empty(BINARY, &[]).unwrap();
    for zone in ["a", "a", "b", "c", "c"] {
        cluster.add_node(&["--zone", zone]).await.unwrap();
    }
    let (client, mut model) =
        (cluster.client().unwrap().with_timeout(WAIT_MAX), Model { expects_crashes: true, ..Model::new() });
    create_table(&client).await;
    cluster.run(&["index", "create", TABLE, INDEX, "--columns", "title,body"]).unwrap();
    model.write(&client, 300).await;
    let one_in_each = |status: &ClusterStatus| {
        status.shards.iter().chain(&status.catalog).all(|group| matches!(group.replicas[..], [1 | 2, 3, 4 | 5]))
    };
    let dead = settles_with(&client, "each zone has a replica", one_in_each).await.shards[0].replicas[2];

    client.configure_cluster(ClusterSettings { dead_node_seconds: Some(2), ..Default::default() }).await.unwrap();
    cluster.nodes[dead as usize - 1].kill();
    settles_with(&client, "the dead node is replaced", |status| {
        one_in_each(status) && status.shards[0].replicas[2] != dead
    })
    .await;
    model.write(&client, 300).await;
    cluster.nodes[dead as usize - 1].start().unwrap();
    model.check_everywhere(&mut cluster).await;
}
