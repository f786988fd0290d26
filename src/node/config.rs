//! What a node is told at its start.

use std::path::PathBuf;
use std::time::Duration;

use concord_proto::{FEATURE_LEVEL_LEGACY, FEATURE_LEVEL_MAX};
use concord_raft::HostSettings;

use super::memory::{MEMORY_BYTES_DEFAULT, MEMORY_BYTES_MIN, MemoryShares};
use crate::{Error, Result, StorageSettings};

const FILE_BYTES_MIN: usize = 1 << 10;

/// A node's settings. A restart uses the same ones.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeConfig {
    /// The node's own folder. An empty or missing one becomes a new node.
    pub data: PathBuf,
    /// `HOST:PORT`. Without it the node opens no socket, and so can only be a cluster by itself.
    pub listen: Option<String>,
    /// Where other nodes reach this one, if that is not `listen`.
    pub advertise: Option<String>,
    /// Members of the cluster that an empty node should join.
    pub join: Vec<String>,
    /// A shard's replicas are kept in different zones, as far as there are enough.
    pub zone: String,
    /// The highest feature level that the node supports.
    pub feature_level: u32,
    /// About how much of each Raft log is kept for replicas that fall behind.
    pub log_retention_bytes: u64,
    /// New rows are refused while less disk than this is free. By default 1 GiB, or a twentieth of a smaller disk.
    pub disk_reserve_bytes: Option<u64>,
    /// Clients' requests beyond this many at a time are told to retry later.
    pub requests_max: usize,
    /// The folder with the node's certificate. It turns on TLS and authentication together.
    pub tls: Option<PathBuf>,
    /// Lets a node without TLS listen on an address that is not loopback.
    pub insecure: bool,
    /// A search that takes this long is logged.
    pub slow_query: Duration,
    /// Private, as `storage` must change with it.
    pub(crate) memory_bytes: u64,
    /// Sizes that [`NodeConfig::memory_bytes`] sets. A later change to one overrides its share of the budget.
    pub storage: StorageSettings,
}

impl NodeConfig {
    /// A node in this folder that opens no socket.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            listen: None,
            advertise: None,
            join: Vec::new(),
            zone: String::new(),
            feature_level: FEATURE_LEVEL_MAX,
            log_retention_bytes: HostSettings::default().log_retention_bytes,
            disk_reserve_bytes: None,
            requests_max: 4096,
            tls: None,
            insecure: false,
            slow_query: Duration::from_secs(1),
            memory_bytes: MEMORY_BYTES_DEFAULT,
            storage: StorageSettings::default(),
        }
    }

    /// Serves clients and other nodes at `HOST:PORT`. Port 0 picks a free one.
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen: Some(address.into()), ..self }
    }

    /// Adds a member to ask for admission.
    pub fn join(mut self, address: impl Into<String>) -> Self {
        self.join.push(address.into());
        self
    }

    /// Turns on TLS and authentication, with the node's certificate in this folder.
    pub fn tls(self, folder: impl Into<PathBuf>) -> Self {
        Self { tls: Some(folder.into()), ..self }
    }

    /// Whether a node without TLS may listen on an address that is not loopback.
    pub fn insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Logs each search that takes this long: 1 second by default.
    pub fn slow_query(self, threshold: Duration) -> Self {
        Self { slow_query: threshold, ..self }
    }

    /// Sizes the node's caches and buffers, `storage` among them, for this much memory: 1 GiB by
    /// default, and at least 256 MiB. Mapped index files and the page cache come on top.
    pub fn memory_bytes(self, bytes: u64) -> Self {
        let config = Self { memory_bytes: bytes, ..self };
        Self { storage: config.memory_shares().storage, ..config }
    }

    pub(crate) fn memory_shares(&self) -> MemoryShares {
        MemoryShares::new(self.memory_bytes, std::thread::available_parallelism().map_or(2, usize::from))
    }

    /// Refuses settings with which a node could not work, as its start does. It must run in a Tokio runtime.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let StorageSettings { flush_bytes, delta_bytes_max, file_bytes_max, .. } = self.storage;
        let problem = if !(FEATURE_LEVEL_LEGACY..=FEATURE_LEVEL_MAX).contains(&self.feature_level) {
            format!("the feature level must be from {FEATURE_LEVEL_LEGACY} to {FEATURE_LEVEL_MAX}")
        } else if self.memory_bytes < MEMORY_BYTES_MIN {
            format!(
                "the memory budget is {} bytes, and must be at least {} MiB",
                self.memory_bytes,
                MEMORY_BYTES_MIN >> 20
            )
        } else if let Some(address) = self.listen.as_ref().filter(|address| !has_port(address)) {
            format!("cannot listen on {address}: expected HOST:PORT")
        } else if self.listen.is_none() && !self.join.is_empty() {
            "a node that joins a cluster needs an address to listen on".to_owned()
        } else if flush_bytes < FILE_BYTES_MIN || file_bytes_max < FILE_BYTES_MIN as u64 {
            format!("the flush size and the file size must be at least {FILE_BYTES_MIN} bytes")
        } else if delta_bytes_max < flush_bytes {
            "the delta's limit must be at least the flush size".to_owned()
        } else if self.requests_max == 0 {
            "a node must take at least one request at a time".to_owned()
        } else {
            return self
                .join
                .iter()
                .chain(&self.advertise)
                .try_for_each(|address| crate::client::connect(address).map(drop));
        };
        Err(Error::invalid(problem))
    }
}

fn has_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}
