//! One node's process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use concord::Client;
use rustix::process::{Pid, Signal, kill_process};

use crate::s3;

/// Linux counts processor time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

/// A node's command line, and its process while it runs. Dropping it kills the process.
pub struct NodeProcess {
    binary: PathBuf,
    pub address: String,
    pub data: PathBuf,
    /// What follows `--data` and `--listen` at the next start.
    pub arguments: Vec<String>,
    /// Added to the environment at the next start.
    pub environment: Vec<(String, String)>,
    child: Option<Child>,
}

impl NodeProcess {
    pub fn new(binary: &Path, address: String, data: PathBuf, arguments: Vec<String>) -> Self {
        Self { binary: binary.to_owned(), address, data, arguments, environment: Vec::new(), child: None }
    }

    /// Starts the process, unless it runs.
    pub fn start(&mut self) -> Result<()> {
        if self.is_running() {
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let mut command = Command::new(&self.binary);
        s3::confine(&mut command, &self.address);
        command.args(["node", "--listen", &self.address, "--data"]).arg(&self.data).args(&self.arguments);
        command.envs(self.environment.iter().cloned()).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.child = Some(command.spawn().with_context(|| format!("starting {}", self.binary.display()))?);
        Ok(())
    }

    /// `kill -9`, and waits for the end.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            drop(child.kill());
            drop(child.wait());
        }
    }

    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.start()
    }

    /// Kills the process and removes its data.
    pub fn wipe(&mut self) -> Result<()> {
        self.kill();
        Ok(fs::remove_dir_all(&self.data)?)
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    pub fn pause(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once a child has been waited for, its id may be another process's.
        if self.is_running()
            && let Some(child) = &self.child
        {
            kill_process(Pid::from_child(child), signal)?;
        }
        Ok(())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.is_some() && self.exit_status().is_none()
    }

    /// How the process ended, if it did so by itself.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut()?.try_wait().ok()?
    }

    /// A client of this node alone.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.address)?)
    }

    pub fn log_path(&self) -> PathBuf {
        self.data.with_extension("log")
    }

    /// All that the node has printed, over all of its starts.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    /// The files in the node's folder of index files, in order.
    pub fn index_files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> =
            fs::read_dir(self.data.join("files")).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.sort();
        files
    }

    pub fn usage(&self) -> Result<Usage> {
        self.child.as_ref().map(Usage::of).context("the node is not running")
    }
}

/// Reads what a running process uses.
#[derive(Clone, Copy)]
pub struct Usage {
    pid: u32,
}

impl Usage {
    pub fn of(child: &Child) -> Self {
        Self { pid: child.id() }
    }

    fn proc_file(self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{name}", self.pid))?)
    }

    /// Resident memory that is not the page cache.
    pub fn anonymous_bytes(self) -> Result<u64> {
        let status = self.proc_file("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
    }

    /// User and system time so far.
    pub fn processor_time(self) -> Result<Duration> {
        let stat = self.proc_file("stat")?;
        let fields = stat.rsplit_once(')').context("no process name")?.1.split_whitespace();
        Ok(TICK * fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }
}

impl Drop for NodeProcess {
    fn drop(&mut self) {
        self.kill();
    }
}
