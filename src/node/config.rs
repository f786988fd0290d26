//! What a node is told at its start.

use std::path::PathBuf;

use concord_proto::FEATURE_LEVEL_MAX;
use concord_raft::HostSettings;

use crate::StorageSettings;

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
}
