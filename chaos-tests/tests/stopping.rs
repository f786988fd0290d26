//! Stopping nodes by SIGTERM while clients are at work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use concord::Client;
use concord::api::{ColumnType, CreateTableRequest, Mutation, Row, WriteOutcome};
use concord_chaos::{NodeProcess, WAIT_MAX, eventually};

use crate::support::*;

const COUNTERS: &str = "counters";

async fn exits_cleanly(node: &mut NodeProcess) {
    let status = eventually("the node exits", async || node.exit_status()).await.unwrap();
    assert!(status.success(), "{}", node.log());
}

/// Raises a counter by conditional writes, of which one that was lost or applied twice would fail the next.
async fn count(client: Client, id: i64, stop: Arc<AtomicBool>) -> i64 {
    let (mut count, mut version) = (0, 0);
    while !stop.load(Ordering::Relaxed) {
        count += 1;
        let raise = Mutation::put(Row::new().with("id", id).with("count", count)).if_version(version);
        let result = client.mutate(COUNTERS, raise).await.unwrap();
        assert_eq!(result.outcome(), WriteOutcome::Written);
        version = result.version;
    }
    count
}

#[tokio::test]
async fn a_rolling_restart_gives_clients_no_error() {
    let (mut cluster, client) = cluster_of(3, &["--flush-size", "32KiB"]).await;
    let counters = CreateTableRequest::new(COUNTERS).key("id", ColumnType::Int).column("count", ColumnType::Int);
    client.create_table(counters).await.unwrap();
    for (table, key) in [(TABLE, 1000), (COUNTERS, 2), (COUNTERS, 4)] {
        client.split_shard(table, key).await.unwrap();
    }
    cluster.settle().await.unwrap();

    let (stop, mut counting) = (Arc::new(AtomicBool::new(false)), Vec::new());
    for id in 0..6 {
        // Each node has clients that call it first.
        let mut addresses: Vec<&str> = cluster.nodes.iter().map(|node| &node.address[..]).collect();
        addresses.rotate_left(id as usize % 3);
        let own = Client::connect(&addresses.join(",")).unwrap().with_timeout(WAIT_MAX);
        counting.push((id, tokio::spawn(count(own, id, stop.clone()))));
    }
    let traffic = Traffic::start(&client, Model::new(), vec![(INDEX, vec![BOTH])]);
    traffic.advance().await;
    for place in [0, 1, 2, 0, 1, 2] {
        let node = &mut cluster.nodes[place];
        node.terminate().unwrap();
        exits_cleanly(node).await;
        traffic.advance().await;
        // The next one stops as soon as this one answers, whether its shards have caught up or not.
        node.start().unwrap();
        node.client().unwrap().with_timeout(WAIT_MAX).tables().await.unwrap();
    }

    traffic.stop().await;
    stop.store(true, Ordering::Relaxed);
    for (id, task) in counting {
        let count = task.await.unwrap();
        let stored = client.get(COUNTERS, id).await.unwrap().unwrap().row.unwrap();
        assert_eq!(stored.get("count").unwrap().as_int(), Some(count));
    }
    assert_eq!(client.verify_cluster().await.unwrap().problems, Vec::<String>::new());
}

#[tokio::test]
async fn nodes_that_all_stop_at_once_wait_for_no_heir() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let mut model = Model::new();
    model.write(&client, 100).await;
    cluster.nodes.iter_mut().for_each(|node| node.terminate().unwrap());
    for node in &mut cluster.nodes {
        exits_cleanly(node).await;
        assert!(!node.log().contains("no voter took over"), "{}", node.log());
    }
    cluster.nodes.iter_mut().for_each(|node| node.start().unwrap());
    model.check_everywhere(&mut cluster).await;
}
