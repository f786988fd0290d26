//! Three OpenSearch processes on loopback.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use concord_chaos::Usage;
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::http::Http;
use crate::network::NODES;
use crate::options::Options;
use crate::processes::{Process, free_addresses};

/// OpenSearch refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;
const START_TIME_MAX: Duration = Duration::from_secs(300);

pub struct Nodes {
    processes: Vec<Process>,
    /// For HTTP, and then for the nodes among themselves.
    addresses: Vec<String>,
    clients: Vec<Http>,
    /// A conda environment with OpenSearch and its Java.
    environment: PathBuf,
    folder: TempDir,
}

fn settings(node: usize, folder: &Path, addresses: &[String]) -> String {
    let port = |place: usize| addresses[place].rsplit(':').next().unwrap_or_default();
    format!(
        "cluster.name: bench\nnode.name: n{node}\nnetwork.host: 127.0.0.1\nhttp.port: {}\ntransport.port: {}\n\
         path.data: {folder}/data\npath.logs: {folder}/logs\ndiscovery.seed_hosts: {seeds:?}\n\
         cluster.initial_cluster_manager_nodes: [n0, n1, n2]\ncluster.routing.allocation.disk.threshold_enabled: false\n",
        port(node),
        port(NODES + node),
        folder = folder.display(),
        seeds = &addresses[NODES..],
    )
}

impl Nodes {
    pub async fn start(options: &Options) -> Result<Self> {
        let environment =
            options.opensearch.clone().context("CONCORD_OPENSEARCH is not set; `./dev bench` installs it")?;
        let (addresses, folder) = (free_addresses(2 * NODES)?, TempDir::new()?);
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755))?;
        let clients = addresses[..NODES].iter().map(|address| Http::new(address)).collect();
        let (mut nodes, started) =
            (Self { processes: Vec::new(), addresses, clients, environment, folder }, Instant::now());
        nodes.launch()?;
        while nodes.call(0, "GET", "_cluster/health?wait_for_nodes=3&timeout=1s", "").await.is_err() {
            nodes.await_start(started).await?;
        }
        Ok(nodes)
    }

    /// Waits a moment for nodes that were launched at `started`, unless there is no hope.
    pub async fn await_start(&mut self, started: Instant) -> Result<()> {
        if started.elapsed() > START_TIME_MAX || self.processes.iter_mut().any(Process::has_ended) {
            bail!("OpenSearch did not start:\n{}", fs::read_to_string(self.folder.path().join("n0/output"))?);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    pub fn launch(&mut self) -> Result<()> {
        self.processes = (0..NODES).map(|node| self.launch_one(node)).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn kill(&mut self) {
        self.processes.clear();
    }

    pub fn processes(&self) -> Vec<Usage> {
        self.processes.iter().map(|process| Usage::of(&process.0)).collect()
    }

    fn launch_one(&self, node: usize) -> Result<Process> {
        let (environment, home) = (&self.environment, self.environment.join("libexec/opensearch"));
        let folder = self.folder.path().join(format!("n{node}"));
        let [config, logs, temporary] = ["config", "logs", "tmp"].map(|name| folder.join(name));
        [&config, &logs, &temporary].into_iter().try_for_each(fs::create_dir_all)?;
        fs::copy(home.join("config/log4j2.properties"), config.join("log4j2.properties"))?;
        let options =
            fs::read_to_string(home.join("config/jvm.options"))?.replace("logs/", &format!("{}/", logs.display()));
        fs::write(config.join("jvm.options"), options)?;
        fs::write(config.join("opensearch.yml"), settings(node, &folder, &self.addresses))?;

        let (output, mut command) = (File::create(folder.join("output"))?, Command::new(home.join("bin/opensearch")));
        command.env("OPENSEARCH_PATH_CONF", &config).env("OPENSEARCH_JAVA_HOME", environment.join("lib/jvm"));
        command.env("OPENSEARCH_TMPDIR", &temporary).env("OPENSEARCH_JAVA_OPTS", "-Xms2g -Xmx2g").current_dir(&folder);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        if rustix::process::getuid().is_root() {
            [&folder, &config, &logs, &temporary]
                .into_iter()
                .try_for_each(|path| chown(path, Some(NOBODY), Some(NOBODY)))?;
            command.uid(NOBODY).gid(NOBODY);
        }
        Process::start(&mut command)
    }

    pub async fn call(&self, node: usize, method: &str, path: &str, body: impl Into<Bytes>) -> Result<Json> {
        Ok(serde_json::from_str(&self.clients[node % NODES].send(method, path, body).await?)?)
    }

    /// The reply to a POST, unparsed, and how long it took.
    pub async fn timed(&self, node: usize, path: &str, body: String) -> Result<(String, Duration)> {
        let started = Instant::now();
        Ok((self.clients[node % NODES].send("POST", path, body).await?, started.elapsed()))
    }
}
