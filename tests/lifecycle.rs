//! What an embedded node leaves in its process. The counts are process-wide, so this is a program
//! of its own, with one test.

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use concord::api::{ColumnType, CreateTableRequest, IndexSpec, Row, SearchRequest};
use concord::{Client, Node, NodeConfig};
use futures::TryStreamExt;
use tempfile::TempDir;
use tokio::runtime::{Builder, Handle, Runtime};

const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const RESTARTS: u64 = 5;
/// The C library keeps some of the signals above these for its threads.
const STANDARD_SIGNALS: u64 = (1 << 31) - 1;

fn listed<T: Ord>(folder: &str, read: impl Fn(PathBuf) -> Option<T>) -> Vec<T> {
    let mut items: Vec<T> = fs::read_dir(folder).unwrap().filter_map(|entry| read(entry.ok()?.path())).collect();
    items.sort();
    items
}

fn descriptors() -> Vec<PathBuf> {
    listed("/proc/self/fd", |path| fs::read_link(path).ok())
}

/// All but RocksDB's pool, which it keeps for the whole process.
fn threads() -> Vec<String> {
    listed("/proc/self/task", |path| {
        fs::read_to_string(path.join("comm")).ok().filter(|name| !name.starts_with("rocksdb"))
    })
}

fn process_settings() -> (u64, String) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap().trim();
    (u64::from_str_radix(caught, 16).unwrap() & STANDARD_SIGNALS, fs::read_to_string("/proc/self/limits").unwrap())
}

async fn eventually<T: PartialEq + Debug>(wanted: &T, look: impl Fn() -> T) {
    let start = Instant::now();
    while look() != *wanted {
        assert!(start.elapsed() < PATIENCE, "{:?} never became {wanted:?}", look());
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn single_threaded() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn found_cluster(client: &Client) {
    client.init_cluster().await.unwrap();
    let table = CreateTableRequest::new("notes").key("id", ColumnType::Int).column("body", ColumnType::Text);
    client.create_table(table).await.unwrap();
    client.create_index(IndexSpec::new("notes", "words", &["body"])).await.unwrap();
}

fn kettles() -> SearchRequest {
    SearchRequest::new("notes", "words", "kettle").with_count()
}

/// Adds the `count`th row, and finds all so far.
async fn add_and_find(client: &Client, count: u64) {
    client.put("notes", Row::new().with("id", count).with("body", "kettle")).await.unwrap();
    assert_eq!(client.search(kettles()).await.unwrap().total, Some(count));
}

/// Clients and a half-read stream outlive each run, and must keep nothing of it open.
async fn restart_often(folder: &Path) {
    let before = descriptors();
    for count in 1..=RESTARTS {
        let node = Node::start(NodeConfig::new(folder)).await.unwrap();
        if !node.is_member() {
            found_cluster(&node).await;
        }
        add_and_find(&node, count).await;
        node.flush("notes").await.unwrap();
        let (client, mut pages) = (node.client(), node.search_all(kettles().with_limit(1)));
        assert_eq!(pages.try_next().await.unwrap().unwrap().hits.len(), 1);

        tokio::time::timeout(PATIENCE, node.shut_down()).await.unwrap().unwrap();
        assert!(client.search(kettles()).await.is_err());
        let left = || (descriptors(), Handle::current().metrics().num_alive_tasks());
        eventually(&(before.clone(), 0), left).await;
        let mapped = fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!mapped.contains(folder.to_str().unwrap()), "an index file is still mapped");
    }
}

/// A caller that stalls in the middle of a request must not keep the node's end of its connection.
async fn stop_a_cluster(folder: &Path) {
    let mut expected = descriptors().len();
    let config = |name: &str| NodeConfig::new(folder.join(name)).listen("127.0.0.1:0");
    let first = Node::start(config("1")).await.unwrap();
    let mut stalled = TcpStream::connect(first.address()).unwrap();
    stalled.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
    expected += 1;
    found_cluster(&first).await;
    let second = Node::start(config("2").join(first.address())).await.unwrap();
    let third = Node::start(config("3").join(first.address())).await.unwrap();
    first.with_timeout(PATIENCE).wait_until_settled(3).await.unwrap();
    add_and_find(&Client::connect(third.address()).unwrap(), 1).await;

    first.shut_down().await.unwrap();
    second.shut_down().await.unwrap();
    drop(third);
    eventually(&(expected, 0), || (descriptors().len(), Handle::current().metrics().num_alive_tasks())).await;
}

/// Each call comes from a runtime that then ends, and must take none of the node's tasks with it.
fn call_from_passing_runtimes(folder: &Path) {
    let home = Runtime::new().unwrap();
    let node = home.block_on(Node::start(NodeConfig::new(folder))).unwrap();
    let client = node.with_timeout(PATIENCE);
    single_threaded().block_on(found_cluster(&client));
    for count in 1..=3 {
        single_threaded().block_on(add_and_find(&client, count));
    }
    single_threaded().block_on(node.shut_down()).unwrap();
}

#[test]
fn a_node_leaves_its_process_as_it_found_it() {
    let (threads_before, settings_before) = (threads(), process_settings());
    let folder = || TempDir::new().unwrap();
    for runtime in [single_threaded(), Runtime::new().unwrap()] {
        runtime.block_on(restart_often(folder().path()));
        runtime.block_on(stop_a_cluster(folder().path()));
    }
    call_from_passing_runtimes(folder().path());

    single_threaded().block_on(eventually(&threads_before, threads));
    assert_eq!(process_settings(), settings_before);
    assert!(!tracing::dispatcher::has_been_set());
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}
