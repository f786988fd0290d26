//! Acknowledged writes are never lost, and the next search anywhere sees them.

use std::io::Write;
use std::time::Duration;

use concord::api::{Mutation, ReadMode, ScanRequest, SearchRequest};
use concord::{ErrorKind, Source};
use concord_chaos::{NodeProcess, WAIT_MAX, eventually};
use tokio::sync::watch;

use crate::support::*;

#[tokio::test]
async fn a_row_written_on_one_node_is_found_at_once_on_another() {
    let (cluster, _) = cluster_of(3, &[]).await;
    let clients: Vec<_> = cluster.nodes.iter().map(|node| node.client().unwrap()).collect();
    for round in 0..90 {
        let (writer, reader) = (&clients[round % 3], &clients[(round + 1 + round / 3 % 2) % 3]);
        let id = round as i64 % 20;
        writer.put(TABLE, row(id, &format!("word{round}"))).await.unwrap();
        assert_eq!(
            ids(&reader.search(search(&format!("word{round} word{}", round.wrapping_sub(20)))).await.unwrap()),
            [id]
        );
        if round % 9 == 0 {
            assert!(reader.delete(TABLE, id).await.unwrap());
            assert_eq!(writer.get(TABLE, id).await.unwrap(), None);
        }
    }
}

/// Loads numbered rows, and kills nodes once a fifth are acknowledged. Every acknowledged row
/// must be there afterwards, and the load must go on to its end.
async fn kill_during_a_load(kill_all: bool) {
    const ROWS: u64 = 60_000;
    let (mut cluster, client) = cluster_of(3, &["--flush-size", "1MiB"]).await;
    let (reader, mut writer) = std::io::pipe().unwrap();
    let (killed, wait_for_kill) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        for id in 0..ROWS {
            // The input does not end before the kill.
            let _ = (id == ROWS - 1).then(|| wait_for_kill.recv());
            writeln!(writer, r#"{{"id":{id},"body":"row{id} kettle {}"}}"#, "and so on ".repeat(10)).unwrap();
        }
    });
    let ((progress, mut acknowledged), loader) = (watch::channel(0), client.clone());
    let load = async move {
        loader.load(TABLE, vec![Source::stream("rows", reader)], |done| _ = progress.send(done.rows)).await
    };
    let (leader, load) = (cluster.leader_of(0).await.unwrap(), tokio::spawn(load));

    acknowledged.wait_for(|&rows| rows >= ROWS / 5).await.unwrap();
    cluster
        .nodes
        .iter_mut()
        .enumerate()
        .filter(|(place, _)| kill_all || *place == leader)
        .for_each(|(_, node)| node.kill());
    let before_the_kill = *acknowledged.borrow();
    if kill_all {
        cluster.nodes.iter_mut().for_each(|node| node.start().unwrap());
    }
    drop(killed);
    assert!(before_the_kill < ROWS);
    assert_eq!(load.await.unwrap().unwrap(), ROWS);

    // The load never sends an acknowledged row again, so none of these can have been lost.
    cluster.nodes[leader].start().unwrap();
    for node in &cluster.nodes {
        let client = node.client().unwrap().with_timeout(WAIT_MAX);
        assert_eq!(client.search(search("kettle")).await.unwrap().total, Some(ROWS));
        assert_eq!(
            ids(&client.search(search(&format!("row{}", before_the_kill - 1))).await.unwrap()),
            [before_the_kill as i64 - 1]
        );
    }
    let found = client.verify_cluster().await.unwrap();
    assert_eq!((found.rows, found.replicas, found.problems), (ROWS, 3, vec![]));
}

#[tokio::test]
async fn killing_the_leader_during_a_load_loses_no_acknowledged_row() {
    kill_during_a_load(false).await;
}

#[tokio::test]
async fn killing_all_three_during_a_load_loses_no_acknowledged_row() {
    kill_during_a_load(true).await;
}

#[tokio::test]
async fn every_hit_has_its_row_while_a_load_runs() {
    let (_cluster, client) = cluster_of(3, &["--flush-size", "8KiB"]).await;
    let writer = client.clone();
    let load = tokio::spawn(async move {
        for id in 0..200 {
            writer.put(TABLE, row(id, "kettle")).await.unwrap();
        }
    });
    let mut seen = 0;
    while seen < 200 {
        let found = client.search(search("kettle").with_limit(200)).await.unwrap();
        assert!(found.total.unwrap() >= seen);
        seen = found.total.unwrap();
        assert_eq!(ids(&found), (0..seen as i64).collect::<Vec<_>>());
    }
    load.await.unwrap();
}

#[tokio::test]
async fn nodes_that_are_behind_a_purged_log_catch_up_by_snapshot() {
    let (mut cluster, client) = cluster_of(1, &["--log-retention", "16KiB", "--flush-size", "64KiB"]).await;
    let mut model = Model::new();
    let fill = async |model: &mut Model| {
        let applied = client.cluster_status().await.unwrap().shards[0].applied_index;
        for _ in 0..12 {
            model.write(&client, 200).await;
        }
        let purged = async || (client.cluster_status().await.ok()?.shards[0].purged_index > applied + 2).then_some(());
        eventually("the log is purged", purged).await.unwrap();
    };
    fill(&mut model).await;
    for _ in 0..2 {
        cluster.add_node(&[]).await.unwrap();
    }
    assert_eq!(cluster.settle().await.unwrap().shards[0].replicas, [1, 2, 3]);
    model.check_everywhere(&mut cluster).await;

    cluster.nodes[2].kill();
    fill(&mut model).await;
    cluster.nodes[2].start().unwrap();
    model.check_everywhere(&mut cluster).await;
    let snapshots = async || (cluster.nodes[2].log().matches("received a snapshot group=2").count() >= 2).then_some(());
    eventually("the node has had a snapshot when it joined, and one when it came back", snapshots).await.unwrap();
}

#[tokio::test]
async fn an_idle_log_keeps_only_what_a_member_lacks() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let write = async |ids: std::ops::Range<i64>| {
        let rows = ids.map(|id| Mutation::put(row(id, &"kettle ".repeat(200)))).collect();
        client.write(TABLE, rows).await.unwrap();
    };
    write(0..500).await;
    let (leader, lagging) = cluster.leader_of(0).await.map(|leader| (leader, (leader + 1) % 3)).unwrap();
    cluster.nodes[lagging].client().unwrap().get(TABLE, 0).await.unwrap();
    cluster.nodes[lagging].kill();
    eventually("a write succeeds", async || client.put(TABLE, row(0, "pot")).await.ok()).await.unwrap();
    write(500..600).await;

    let log_bytes = |node: &NodeProcess| {
        let page = http_get(node, "/metrics");
        page.lines().find_map(|line| line.strip_prefix("concord_raft_log_bytes ")?.parse::<f64>().ok()).unwrap()
    };
    for node in [leader, (leader + 2) % 3].map(|place| &cluster.nodes[place]) {
        let purged = async || Some(log_bytes(node)).filter(|&bytes| bytes < 500_000.0);
        assert!(eventually("the first write is purged", purged).await.unwrap() > 140_000.0);
    }
    cluster.nodes[lagging].start().unwrap();
    let back = cluster.nodes[lagging].client().unwrap().with_timeout(WAIT_MAX);
    assert!(back.get(TABLE, 599).await.unwrap().is_some());
}

#[tokio::test]
async fn without_a_majority_only_a_local_read_answers() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    client.put(TABLE, row(1, "kettle")).await.unwrap();
    let leader = cluster.leader_of(0).await.unwrap();
    (0..3).filter(|&place| place != leader).for_each(|place| cluster.nodes[place].kill());

    let alone = cluster.nodes[leader].client().unwrap().with_timeout(Duration::from_secs(2));
    assert_eq!(alone.search(search("kettle")).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(alone.get(TABLE, 1).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(alone.put(TABLE, row(2, "pot")).await.is_err());
    let (alone, read) = (alone.with_timeout(WAIT_MAX), ReadMode::Local.into());
    assert_eq!(ids(&alone.search(SearchRequest { read, ..search("kettle pot") }).await.unwrap()), [1]);
    assert_eq!(
        alone.scan(ScanRequest { table: TABLE.into(), read, ..Default::default() }).await.unwrap().rows.len(),
        1
    );
}

#[tokio::test]
async fn a_paused_leader_that_was_replaced_serves_no_stale_read() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    for round in 0..3 {
        client.put(TABLE, row(2, "dull")).await.unwrap();
        let leader = cluster.leader_of(0).await.unwrap();
        let [old, other] =
            [leader, (leader + 1) % 3].map(|place| cluster.nodes[place].client().unwrap().with_timeout(WAIT_MAX));
        old.get(TABLE, 2).await.unwrap();
        cluster.nodes[leader].pause().unwrap();
        eventually("another node leads", async || other.put(TABLE, row(2, &format!("shiny{round}"))).await.ok())
            .await
            .unwrap();

        // The request is waiting in the socket when the old leader wakes.
        let read = tokio::spawn(async move { old.search(search(&format!("shiny{round}"))).await });
        other.get(TABLE, 2).await.unwrap();
        cluster.nodes[leader].resume().unwrap();
        assert_eq!(ids(&read.await.unwrap().unwrap()), [2]);
    }
}
