//! What a node is told at its start.

use std::path::PathBuf;

use concord_proto::{FEATURE_LEVEL_LEGACY, FEATURE_LEVEL_MAX};
use concord_raft::HostSettings;

use crate::{Error, Result, StorageSettings};

const FILE_BYTES_MIN: usize = 1 << 10;

/// A node's settings. A restart uses the same ones.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeConfig {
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

    /// Refuses settings with which a node could not work.
    pub(super) fn check(&self) -> Result<()> {
        let StorageSettings { flush_bytes, delta_bytes_max, file_bytes_max, .. } = self.storage;
        let problem = if !(FEATURE_LEVEL_LEGACY..=FEATURE_LEVEL_MAX).contains(&self.feature_level) {
            format!("the feature level must be from {FEATURE_LEVEL_LEGACY} to {FEATURE_LEVEL_MAX}")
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
