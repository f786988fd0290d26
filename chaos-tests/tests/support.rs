//! A table, what it should hold, and steady traffic that checks every answer.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use concord::api::{
    ColumnType, CreateTableRequest, IndexSpec, MatchMode, Mutation, Row, SearchRequest, SearchResponse,
};
use concord::{Client, ErrorKind};
use concord_chaos::{Cluster, WAIT_MAX, eventually};
use concord_oracle::{Oracle, Question};
use rand::prelude::*;
use rand::rngs::StdRng;
use tokio::task::JoinHandle;

pub const BINARY: &str = env!("CARGO_BIN_EXE_concord");
pub const TABLE: &str = "wiki";
pub const INDEX: &str = "content";
/// Column numbers in the oracle.
pub const BOTH: &[usize] = &[0, 1];

pub async fn create_table(client: &Client) {
    let table = CreateTableRequest::new(TABLE).key("id", ColumnType::Int);
    client.create_table(table.column("title", ColumnType::Text).column("body", ColumnType::Text)).await.unwrap();
}

/// A settled cluster with the table and its index.
pub async fn cluster_of(nodes: usize, arguments: &[&str]) -> (Cluster, Client) {
    let cluster = Cluster::start(BINARY, nodes, arguments).await.unwrap();
    let client = cluster.client().unwrap().with_timeout(WAIT_MAX);
    create_table(&client).await;
    client.create_index(IndexSpec::new(TABLE, INDEX, &["title", "body"])).await.unwrap();
    (cluster, client)
}

pub fn http_get(node: &concord_chaos::NodeProcess, path: &str) -> String {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    agent.get(format!("http://{}{path}", node.address)).call().unwrap().body_mut().read_to_string().unwrap()
}

pub fn row(id: i64, body: &str) -> Row {
    Row::new().with("id", id).with("body", body)
}

pub fn search(text: &str) -> SearchRequest {
    SearchRequest::new(TABLE, INDEX, text).with_count()
}

pub fn ids(response: &SearchResponse) -> Vec<i64> {
    response.hits.iter().map(|hit| hit.row.as_ref().unwrap().get("id").unwrap().as_int().unwrap()).collect()
}

/// Waits until a node has exactly the files that `expected` accepts.
pub async fn files_become(node: &concord_chaos::NodeProcess, expected: impl Fn(usize) -> bool) {
    eventually("the node has the right index files", async || expected(node.index_files().len()).then_some(()))
        .await
        .unwrap();
}

/// Makes rows, and knows what searches for them should give.
pub struct Model {
    pub oracle: Oracle<i64>,
    /// Whether a write may end with an unknown outcome, as it may while nodes are killed.
    pub expects_crashes: bool,
    pub random: StdRng,
    pub version: u64,
}

impl Model {
    pub const IDS: i64 = 2000;

    pub fn new() -> Self {
        Self { oracle: Oracle::default(), expects_crashes: false, random: StdRng::seed_from_u64(1), version: 0 }
    }

    fn text(&mut self, words: usize) -> String {
        (0..words).map(|_| format!("w{} ", 200f64.powf(self.random.random()) as u32)).collect()
    }

    /// Puts and deletes random rows. Each brings its version, so an attempt that lands late changes nothing.
    pub async fn write(&mut self, client: &Client, count: usize) {
        let mut mutations = Vec::new();
        for _ in 0..count {
            let (id, words) = (self.random.random_range(0..Self::IDS), self.random.random_range(0..30));
            let (title, body) = (Some(self.text(2)).filter(|_| words % 7 > 0), self.text(words));
            let mutation = if self.random.random_bool(0.15) {
                self.oracle.delete(&id);
                Mutation::delete(id)
            } else {
                self.oracle.put(id, &[title.as_deref(), Some(&body)]);
                Mutation::put(row(id, &body).with("title", title))
            };
            self.version += 1;
            mutations.push(mutation.source_version(self.version));
        }
        while let Err(error) = client.write(TABLE, mutations.clone()).await {
            assert!(self.expects_crashes && error.kind() == ErrorKind::OutcomeUnknown, "{error}");
        }
    }

    /// Runs a random search, and returns which of the candidate column lists it agrees with.
    pub async fn check(&mut self, client: &Client, index: &str, candidates: &[&[usize]]) -> Vec<usize> {
        let (words, needs_all_words) = (self.random.random_range(1..4), self.random.random_bool(0.3));
        let text = self.text(words);
        let mode = if needs_all_words { MatchMode::All } else { MatchMode::Any };
        let response =
            client.search(SearchRequest::new(TABLE, index, &text).with_mode(mode).with_count()).await.unwrap();
        let hits: Vec<_> = ids(&response).into_iter().zip(response.hits.iter().map(|hit| hit.score.unwrap())).collect();
        let agrees = |number: &usize| {
            let expected = self.oracle.search(&Question::words(&text, needs_all_words, candidates[*number]));
            response.total == Some(expected.len() as u64) && hits == expected[..expected.len().min(10)]
        };
        let agreeing: Vec<usize> = (0..candidates.len()).filter(agrees).collect();
        assert!(
            !agreeing.is_empty(),
            "a wrong answer to {mode:?} {text:?} on {index}: {hits:?} of {:?}",
            response.total
        );
        agreeing
    }

    /// Checks searches on each running node, and then the replicas against each other.
    pub async fn check_everywhere(&mut self, cluster: &mut Cluster) {
        let mut all_running = true;
        for node in &mut cluster.nodes {
            all_running &= node.is_running();
            for _ in 0..if node.is_running() { 8 } else { 0 } {
                self.check(&node.client().unwrap().with_timeout(WAIT_MAX), INDEX, &[BOTH]).await;
            }
        }
        if all_running {
            self.verify(&cluster.client().unwrap()).await;
        }
    }

    pub async fn verify(&self, client: &Client) {
        let found = client.with_timeout(WAIT_MAX).verify_cluster().await.unwrap();
        assert_eq!((found.problems, found.rows), (vec![], self.oracle.rows() as u64));
    }
}

/// An index, and the column lists that it may have, in the order in which it takes them on.
type Watched = (&'static str, Vec<&'static [usize]>);

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    rounds: AtomicU64,
    watched: Mutex<Vec<Watched>>,
}

/// Writes and searches without a pause, in the background.
pub struct Traffic {
    shared: Arc<Shared>,
    task: JoinHandle<Model>,
}

impl Traffic {
    pub fn start(client: &Client, mut model: Model, watched: Vec<Watched>) -> Self {
        let (client, shared) = (client.clone(), Arc::new(Shared { watched: Mutex::new(watched), ..Shared::default() }));
        let state = shared.clone();
        let run = async move {
            let mut reached = std::collections::HashMap::new();
            while !state.stop.load(Ordering::Relaxed) {
                model.write(&client, 10).await;
                let watched = state.watched.lock().unwrap().clone();
                for (index, candidates) in watched {
                    // Once an index has answered with its new columns, it never goes back.
                    let first: &mut usize = reached.entry(index).or_default();
                    *first += model.check(&client, index, &candidates[*first..]).await[0];
                }
                state.rounds.fetch_add(1, Ordering::Relaxed);
            }
            model
        };
        Self { shared, task: tokio::spawn(run) }
    }

    pub async fn watch(&self, watched: Vec<Watched>) {
        *self.shared.watched.lock().unwrap() = watched;
        self.advance().await;
    }

    /// Waits for a few more rounds.
    pub async fn advance(&self) {
        let wanted = self.shared.rounds.load(Ordering::Relaxed) + 5;
        let done = async || {
            assert!(!self.task.is_finished(), "the traffic failed");
            (self.shared.rounds.load(Ordering::Relaxed) >= wanted).then_some(())
        };
        eventually("the traffic goes on", done).await.unwrap();
    }

    pub async fn stop(self) -> Model {
        self.advance().await;
        self.shared.stop.store(true, Ordering::Relaxed);
        self.task.await.unwrap()
    }
}
