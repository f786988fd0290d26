//! Several nodes in a temporary folder.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use concord::Client;
use concord::api::{ClusterStatus, ShardStatus};
use tempfile::TempDir;

use crate::{NodeProcess, WAIT_MAX, eventually, s3};

const FIRST_PORT: usize = 7700;
const LOG_LINES_SHOWN: usize = 40;

/// A cluster of processes. Nodes join one after another, so `nodes[i]` starts out as node `i + 1`.
pub struct Cluster {
    pub nodes: Vec<NodeProcess>,
    binary: PathBuf,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    /// Each cluster has a loopback address of its own, so a port that a dead node left stays free.
    host: Ipv4Addr,
    folder: TempDir,
}

impl Cluster {
    /// A cluster with no nodes yet. Each will get these arguments.
    pub fn empty(binary: impl AsRef<Path>, arguments: &[&str]) -> Result<Self> {
        let host = Ipv4Addr::new(127, rand::random_range(1..=254), rand::random(), rand::random_range(1..=254));
        let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let (binary, folder) = (binary.as_ref().to_owned(), TempDir::new()?);
        Ok(Self { nodes: Vec::new(), binary, arguments, environment: Vec::new(), host, folder })
    }

    /// Founds a cluster of `count` nodes, and waits until it has settled.
    pub async fn start(binary: impl AsRef<Path>, count: usize, arguments: &[&str]) -> Result<Self> {
        Self::start_with(binary, count, arguments, Vec::new()).await
    }

    /// The same, with these variables in each node's environment.
    pub async fn start_with(
        binary: impl AsRef<Path>,
        count: usize,
        arguments: &[&str],
        environment: Vec<(String, String)>,
    ) -> Result<Self> {
        let mut cluster = Self::empty(binary, arguments)?;
        cluster.environment = environment;
        for _ in 0..count {
            cluster.add_node(&[]).await?;
        }
        cluster.settle().await?;
        Ok(cluster)
    }

    /// Adds a node that is not started. All but the first will join through the others.
    pub fn define_node(&mut self, arguments: &[&str]) -> &mut NodeProcess {
        let number = self.nodes.len();
        let join = if number == 0 { Vec::new() } else { vec!["--join".to_owned(), self.addresses()] };
        let arguments =
            self.arguments.iter().cloned().chain(arguments.iter().map(|argument| argument.to_string())).chain(join);
        let (address, data) =
            (format!("{}:{}", self.host, FIRST_PORT + number), self.folder.path().join(format!("node-{}", number + 1)));
        self.nodes.push(NodeProcess::new(&self.binary, address, data, arguments.collect()));
        self.nodes[number].environment.clone_from(&self.environment);
        &mut self.nodes[number]
    }

    /// Starts one more node, and waits until it is a member. The first founds the cluster.
    pub async fn add_node(&mut self, arguments: &[&str]) -> Result<()> {
        let is_first = self.nodes.is_empty();
        let node = self.define_node(arguments);
        node.start()?;
        let client = node.client()?.with_timeout(WAIT_MAX);
        if is_first { client.init_cluster().await } else { client.cluster_status().await }
            .with_context(|| node.log())?;
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The loopback address that is this cluster's own.
    pub fn host(&self) -> Ipv4Addr {
        self.host
    }

    pub fn addresses(&self) -> String {
        self.nodes.iter().map(|node| &node.address[..]).collect::<Vec<_>>().join(",")
    }

    /// A client of all nodes.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.addresses())?)
    }

    /// Waits until every running node is up, and every shard has its leader and voters.
    pub async fn settle(&mut self) -> Result<ClusterStatus> {
        let running = self.nodes.iter_mut().filter_map(|node| node.is_running().then_some(())).count();
        let client = self.client()?;
        match client.with_timeout(WAIT_MAX).wait_until_settled(running).await {
            Ok(status) => Ok(status),
            Err(error) => Err(anyhow::Error::from(error).context(format!("{:?}", client.cluster_status().await))),
        }
    }

    /// The shards, in key order.
    pub async fn shards(&self) -> Result<Vec<ShardStatus>> {
        Ok(self.client()?.cluster_status().await?.shards)
    }

    /// The place in `nodes` of the leader of the shard at `place` in key order.
    pub async fn leader_of(&self, place: usize) -> Result<usize> {
        let client = self.client()?;
        let leader = async || {
            let status = client.cluster_status().await.ok()?;
            let leader = status.nodes.iter().find(|node| Some(node.id) == status.shards[place].leader)?;
            self.nodes.iter().position(|node| node.address == leader.address)
        };
        eventually("the shard has a leader", leader).await
    }

    /// A `concord` command against the whole cluster.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        s3::confine(&mut command, &format!("{}:{FIRST_PORT}", self.host));
        command.args(arguments).env("CONCORD_ADDR", self.addresses()).current_dir(self.folder.path());
        command
    }

    /// Runs a command, and returns what it printed if it succeeded.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let Output { status, stdout, stderr } = self.command(arguments).output()?;
        ensure!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        Ok(String::from_utf8(stdout)?)
    }

    /// Runs a command with `--json`.
    pub fn run_json(&self, arguments: &[&str]) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())?)?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in self.nodes.iter().filter(|_| std::thread::panicking()) {
            let log = node.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the end of the log of {}\n{}",
                node.address,
                lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
            );
        }
    }
}
