//! A node's metrics after known work, and its readiness.

use std::collections::BTreeSet;

use concord::api::*;
use concord::{Client, ErrorKind, Node, NodeConfig};
use concord_chaos::{WAIT_MAX, eventually};
use futures::FutureExt;
use tempfile::TempDir;

use crate::support::{embedded, founded, note};

const MANUAL: &str = include_str!("../../docs/monitoring.md");

/// The value of a series, named without `concord_`.
fn find(node: &Node, series: &str) -> Option<f64> {
    let start = format!("concord_{series} ");
    node.metrics().lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
}

fn read(node: &Node, series: &str) -> u64 {
    find(node, series).unwrap_or_else(|| panic!("no {series} in\n{}", node.metrics())) as u64
}

fn requests(node: &Node, method: &str, outcome: &str) -> u64 {
    find(node, &format!(r#"requests_total{{method="{method}",outcome="{outcome}"}}"#)).unwrap_or(0.0) as u64
}

fn jobs_done(node: &Node, kind: &str) -> u64 {
    read(node, &format!(r#"jobs_total{{kind="{kind}",outcome="done"}}"#))
}

fn written_by(node: &Node, kind: &str) -> u64 {
    read(node, &format!(r#"job_written_bytes_total{{kind="{kind}"}}"#))
}

async fn total_becomes(nodes: &[Node], series: &str, expected: u64) {
    let reached = async || (nodes.iter().map(|node| read(node, series)).sum::<u64>() == expected).then_some(());
    eventually(&format!("{series} is {expected}"), reached).await.unwrap();
}

async fn three_nodes(folder: &TempDir) -> Vec<Node> {
    let config = |name: &str| NodeConfig::new(folder.path().join(name)).listen("127.0.0.1:0");
    let mut nodes = vec![founded(config("a")).await];
    for name in ["b", "c"] {
        let joined = Node::start(config(name).join(nodes[0].address())).await.unwrap();
        nodes.push(joined);
    }
    nodes[0].with_timeout(WAIT_MAX).wait_until_settled(3).await.unwrap();
    nodes
}

#[tokio::test]
async fn requests_are_counted_by_the_node_that_took_them_whichever_way_they_came() {
    let (folder, (other, _other_folder)) = (TempDir::new().unwrap(), embedded().await);
    let node = founded(NodeConfig::new(folder.path()).listen("127.0.0.1:0")).await;
    for client in [node.client(), Client::connect(node.address()).unwrap()] {
        client.put("notes", note(1, "copper kettle")).await.unwrap();
        for _ in 0..3 {
            client.search(SearchRequest::new("notes", "words", "kettle")).await.unwrap();
        }
        client.search(SearchRequest::new("secret_name", "words", "kettle")).await.unwrap_err();
    }
    assert_eq!((requests(&node, "init_cluster", "ok"), requests(&node, "write", "ok")), (1, 2));
    assert_eq!((requests(&node, "search", "ok"), requests(&node, "search", "not-found")), (6, 2));
    assert_eq!(read(&node, r#"request_duration_seconds_count{method="search"}"#), 8);
    assert!(find(&node, r#"request_duration_seconds_sum{method="search"}"#).unwrap() > 0.0);
    assert_eq!(read(&node, "requests_in_flight"), 0);
    assert!(["secret_name", "notes", "kettle"].iter().all(|word| !node.metrics().contains(word)));
    assert_eq!((requests(&other, "create_table", "ok"), requests(&other, "search", "ok")), (1, 0));

    // On this one thread, Raft cannot answer before the write is dropped.
    let mut write = Box::pin(node.put("notes", note(2, "lid")));
    assert!(write.as_mut().now_or_never().is_none());
    assert_eq!((read(&node, "requests_in_flight"), read(&other, "requests_in_flight")), (1, 0));
    drop(write);
    assert_eq!((read(&node, "requests_in_flight"), requests(&node, "write", "cancelled")), (0, 1));
}

#[tokio::test]
async fn rows_are_followed_from_the_log_through_the_delta_into_files() {
    let (node, folder) = embedded().await;
    node.wait_for_index("notes", "words", |_| {}).await.unwrap();
    let (syncs, body) = (read(&node, "raft_syncs_total"), "kettle ".repeat(1000));
    node.write("notes", (1..=3).map(|id| Mutation::put(note(id, &body))).collect()).await.unwrap();
    let delta = (read(&node, "delta_rows"), read(&node, "delta_bytes") / body.len() as u64);
    assert!(delta == (3, 3) || jobs_done(&node, "flush") == 1, "{delta:?}");
    assert!(read(&node, "raft_syncs_total") > syncs && find(&node, "raft_sync_seconds_total").unwrap() > 0.0);
    assert!(read(&node, "raft_log_bytes") > 3 * body.len() as u64);
    assert!(read(&node, r#"rocksdb_memtable_bytes{database="state"}"#) > 0);

    node.flush("notes").await.unwrap();
    let files = std::fs::read_dir(folder.path().join("files")).unwrap();
    let on_disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert_eq!((read(&node, "delta_rows"), read(&node, "delta_bytes"), jobs_done(&node, "flush")), (0, 0, 1));
    assert_eq!((read(&node, "index_files"), read(&node, "index_files_missing")), (1, 0));
    assert_eq!((read(&node, "index_file_bytes"), written_by(&node, "flush")), (on_disk, on_disk));

    node.compact("notes").await.unwrap();
    assert_eq!(read(&node, r#"job_duration_seconds_count{kind="compaction"}"#), 1);
    assert_eq!((jobs_done(&node, "compaction"), written_by(&node, "compaction")), (1, read(&node, "index_file_bytes")));

    node.create_index(IndexSpec::new("notes", "bodies", &["body"])).await.unwrap();
    eventually("the build is counted", async || (written_by(&node, "build") > 0).then_some(())).await.unwrap();
    assert_eq!(read(&node, "index_files"), 2);
}

#[tokio::test]
async fn a_full_delta_and_a_full_disk_show() {
    let folder = TempDir::new().unwrap();
    let mut config = NodeConfig::new(folder.path());
    (config.storage.flush_bytes, config.storage.delta_bytes_max) = (1024, 1024);
    let node = founded(config.clone()).await;
    assert_eq!((read(&node, "write_stalls_total"), read(&node, "disk_low")), (0, 0));
    let stalled = async || {
        node.put("notes", note(1, "kettle")).await.unwrap();
        (read(&node, "write_stalls_total") > 0).then_some(())
    };
    eventually("a write waits for a flush", stalled).await.unwrap();
    node.shut_down().await.unwrap();

    config.disk_reserve_bytes = Some(1 << 60);
    let node = Node::start(config).await.unwrap();
    assert_eq!((read(&node, "disk_low"), read(&node, "disk_reserve_bytes")), (1, 1 << 60));
    assert!(read(&node, "disk_free_bytes") > 0);
}

#[tokio::test]
async fn a_node_is_ready_once_it_is_a_member() {
    let folder = TempDir::new().unwrap();
    let node = Node::start(NodeConfig::new(folder.path())).await.unwrap();
    let why = node.ready().await.unwrap_err();
    assert!(why.to_string().contains("belongs to no cluster"), "{why}");
    assert_eq!((read(&node, "serving"), find(&node, "raft_groups")), (0, None));
    assert_eq!(read(&node, &format!(r#"build_info{{version="{}"}}"#, env!("CARGO_PKG_VERSION"))), 1);

    node.init_cluster().await.unwrap();
    node.ready().await.unwrap();
    assert_eq!(read(&node, "serving"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn losing_a_follower_and_then_the_majority_shows() {
    let folder = TempDir::new().unwrap();
    let mut nodes = three_nodes(&folder).await;
    // The catalog and one shard.
    for (series, total) in [("groups", 6), ("groups_led", 2), ("groups_leaderless", 0), ("followers_down", 0)] {
        total_becomes(&nodes, &format!("raft_{series}"), total).await;
    }
    total_becomes(&nodes, "raft_apply_lag_entries", 0).await;
    total_becomes(&nodes, "raft_follower_lag_entries", 0).await;
    for joined in &nodes[1..] {
        eventually("the node is ready", async || joined.ready().await.ok()).await.unwrap();
        assert!(read(joined, "raft_snapshots_received_total") >= 2);
    }
    assert!(read(&nodes[0], "raft_snapshots_sent_total") > 0);

    let changes = read(&nodes[0], "raft_leader_changes_total");
    let shard = nodes[0].cluster_status().await.unwrap().shards.remove(0);
    let next = nodes.iter().filter_map(Node::id).find(|&id| Some(id) != shard.leader).unwrap();
    nodes[0].transfer_leader(shard.id, next).await.unwrap();
    let noticed = async || (read(&nodes[0], "raft_leader_changes_total") > changes).then_some(());
    eventually("the new leader is counted", noticed).await.unwrap();

    nodes.pop().unwrap().shut_down().await.unwrap();
    total_becomes(&nodes, "raft_followers_down", 2).await;
    for id in 0..5 {
        nodes[0].put("notes", note(id, "kettle")).await.unwrap();
    }
    let lags = async || nodes.iter().any(|node| read(node, "raft_follower_lag_entries") >= 5).then_some(());
    eventually("the stopped follower lags", lags).await.unwrap();
    eventually("two of three are ready", async || nodes[0].ready().await.ok()).await.unwrap();

    nodes.pop().unwrap().shut_down().await.unwrap();
    let why = nodes[0].ready().await.unwrap_err();
    assert!(why.kind() == ErrorKind::Unavailable && why.to_string().contains("the catalog cannot answer"), "{why}");
    total_becomes(&nodes, "raft_groups_leaderless", 2).await;
    assert_eq!((read(&nodes[0], "raft_groups_led"), read(&nodes[0], "serving")), (0, 1));
}

#[tokio::test]
async fn the_manual_lists_exactly_the_metrics_that_there_are() {
    let (node, _folder) = embedded().await;
    let page = node.metrics();
    let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let served: BTreeSet<(&str, &str)> = types.collect();
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `concord_"));
    let cells = rows.map(|row| row.split('|').map(|cell| cell.trim().trim_matches('`')).collect::<Vec<_>>());
    let listed: BTreeSet<(&str, &str)> = cells.map(|cells| (cells[1], cells[2])).collect();
    assert_eq!(served, listed);

    let words = MANUAL.split(|character: char| !character.is_ascii_lowercase() && character != '_');
    for word in words.filter(|word| word.starts_with("concord_")) {
        assert!(served.iter().any(|(name, _)| *name == word.trim_end_matches("_bucket")), "{word} is not a metric");
    }
}
