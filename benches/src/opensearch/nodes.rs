//! Three OpenSearch processes on loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;
use tempfile::TempDir;
use ureq::Agent;

/// OpenSearch refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;
const START_TIME_MAX: Duration = Duration::from_secs(300);

pub struct Nodes {
    children: Vec<Child>,
    ports: Vec<u16>,
    agent: Agent,
    folder: TempDir,
}

fn free_ports(count: usize) -> Result<Vec<u16>> {
    let listeners = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.port())).collect()
}

fn settings(node: usize, folder: &Path, ports: &[u16]) -> String {
    let seeds: Vec<_> = ports[3..].iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!(
        "cluster.name: bench\nnode.name: n{node}\nnetwork.host: 127.0.0.1\nhttp.port: {}\ntransport.port: {}\n\
         path.data: {folder}/data\npath.logs: {folder}/logs\ndiscovery.seed_hosts: {seeds:?}\n\
         cluster.initial_cluster_manager_nodes: [n0, n1, n2]\ncluster.routing.allocation.disk.threshold_enabled: false\n",
        ports[node],
        ports[3 + node],
        folder = folder.display(),
    )
}

impl Nodes {
    /// `environment` is a conda environment with OpenSearch and its Java.
    pub fn start(environment: &Path) -> Result<Self> {
        eprintln!("starting OpenSearch");
        let home = environment.join("libexec/opensearch");
        ensure!(home.is_dir(), "OpenSearch is not in {}; `./dev bench` installs it", environment.display());
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).no_delay(true).build();
        let mut nodes =
            Self { children: Vec::new(), ports: free_ports(6)?, agent: config.into(), folder: TempDir::new()? };
        fs::set_permissions(nodes.folder.path(), fs::Permissions::from_mode(0o755))?;
        for node in 0..3 {
            nodes.launch(node, environment, &home)?;
        }
        let started = Instant::now();
        while nodes.call(0, "GET", "_cluster/health?wait_for_nodes=3&timeout=1s", "").is_err() {
            if started.elapsed() > START_TIME_MAX
                || nodes.children.iter_mut().any(|child| !matches!(child.try_wait(), Ok(None)))
            {
                bail!("OpenSearch did not start:\n{}", fs::read_to_string(nodes.folder.path().join("n0/output"))?);
            }
            std::thread::sleep(Duration::from_millis(250));
        }
        Ok(nodes)
    }

    fn launch(&mut self, node: usize, environment: &Path, home: &Path) -> Result<()> {
        let folder = self.folder.path().join(format!("n{node}"));
        let [config, logs, temporary] = ["config", "logs", "tmp"].map(|name| folder.join(name));
        [&config, &logs, &temporary].into_iter().try_for_each(fs::create_dir_all)?;
        fs::copy(home.join("config/log4j2.properties"), config.join("log4j2.properties"))?;
        let options =
            fs::read_to_string(home.join("config/jvm.options"))?.replace("logs/", &format!("{}/", logs.display()));
        fs::write(config.join("jvm.options"), options)?;
        fs::write(config.join("opensearch.yml"), settings(node, &folder, &self.ports))?;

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
        self.children.push(command.spawn().context("starting OpenSearch")?);
        Ok(())
    }

    /// The reply's body, unparsed, over a connection that is kept open.
    pub fn send(&self, node: usize, method: &str, path: &str, body: &str) -> Result<String> {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("http://127.0.0.1:{}/{path}", self.ports[node % 3]));
        let request = request.header("content-type", "application/json");
        let mut response =
            if body.is_empty() { self.agent.run(request.body(())?) } else { self.agent.run(request.body(body)?) }?;
        let text = response.body_mut().read_to_string()?;
        ensure!(response.status().is_success(), "OpenSearch refused {method} {path}: {text:.500}");
        Ok(text)
    }

    pub fn call(&self, node: usize, method: &str, path: &str, body: &str) -> Result<Json> {
        Ok(serde_json::from_str(&self.send(node, method, path, body)?)?)
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for child in &mut self.children {
            drop(child.kill());
            drop(child.wait());
        }
    }
}
