//! The way back from losing a majority for good, on the stopped folders of the surviving nodes.
//!
//! Each survivor describes itself in a report. The plan is a pure function of all reports, so
//! every survivor works out the same one, and carries out its own part: it joins a cluster with a
//! new id, whose groups all start anew from the most advanced replicas. The lost nodes have the
//! old id, and so are never heard again. That id also comes from the reports: survivors that were
//! given different ones cannot reach each other either.
//!
//! All work is done on a copy of the databases, which takes their place only once it is whole.

mod copy;
mod plan;
mod report;
mod schemas;
mod sources;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use concord_hooks::failpoint;
use concord_proto::internal::SurvivorReport;
use concord_raft::StoredLogs;
use concord_shard::{Refounding, Store};

use self::copy::WorkingCopy;
pub use self::plan::{Plan, PlannedShard};
pub use self::sources::Fate;
use super::folder::{Folder, LOG_FOLDER};
use crate::catalog::CatalogMachine;
use crate::{Error, Result, StorageSettings};

/// The stopped data folder of a node that survived. It stays locked until this is dropped.
pub struct Survivor {
    report: SurvivorReport,
    catalog: CatalogMachine,
    store: Arc<Store>,
    /// Last, so that it goes after the store has closed.
    copy: WorkingCopy,
}

impl Survivor {
    /// Finds out what the node has. This blocks, and changes none of the node's data.
    pub fn open(data: &Path) -> Result<Self> {
        let (folder, membership) = Folder::open_member(data)?;
        let copy = WorkingCopy::make(folder)?;
        let store = Arc::new(Store::open(&copy.path(), StorageSettings::default(), ())?);
        let catalog = CatalogMachine::open(store.clone())?;
        let logs = StoredLogs::open(&data.join(LOG_FOLDER))?;
        let report = report::make(&logs, &store, &catalog, &membership, copy.folder.identity.folder_id)?;
        Ok(Self { report, catalog, store, copy })
    }

    /// The node's id.
    pub fn node(&self) -> u64 {
        report::node_id(&self.report)
    }

    /// Writes the node's report to a file, which must not exist.
    pub fn write_report(&self, file: &Path) -> Result<()> {
        report::write(&self.report, file)
    }

    /// The plan for the survivors that wrote these reports, this one among them. With none, it is the only one.
    pub fn plan(&self, reports: &[PathBuf]) -> Result<Plan> {
        if reports.is_empty() {
            return Plan::new(vec![self.report.clone()]);
        }
        let reports: Vec<_> = reports.iter().map(|file| report::read(file)).collect::<Result<_>>()?;
        let own = reports.iter().find(|report| report::node_id(report) == self.node()).cloned();
        let mut plan = Plan::new(reports)?;
        plan.done_here = plan.cluster_id == self.report.cluster_id;
        let node = self.node();
        match own {
            None => Err(Error::invalid(format!("none of the reports is of node {node}; give every survivor's"))),
            Some(own) if own == self.report || plan.done_here => Ok(plan),
            Some(_) => Err(Error::conflict(format!(
                "the report of node {node} does not describe this folder as it is now; \
                 stop every survivor, and write the reports again"
            ))),
        }
    }

    /// Carries out this node's part of a plan from [`Self::plan`]. `lost_nodes` must be those of
    /// the plan. Without `empty_lost_shards` it is refused if any shard has no surviving replica.
    pub fn apply(self, plan: &Plan, lost_nodes: &[u64], empty_lost_shards: bool) -> Result<()> {
        plan.check_consent(lost_nodes, empty_lost_shards)?;
        if plan.done_here {
            return Ok(());
        }
        let node = self.node();
        let own = plan.shards.iter().filter(|shard| shard.nodes.contains(&node));
        let shards: Vec<Refounding> = own.map(|shard| plan.refounding(shard)).collect();
        self.catalog.replace(plan.catalog.clone())?;
        self.store.refound(&shards)?;

        let Self { catalog, store, mut copy, .. } = self;
        drop((catalog, store));
        drop(StoredLogs::open(&copy.path().join(LOG_FOLDER))?);
        copy.sync()?;
        failpoint("recovery-prepared");
        Ok(copy.folder.commit_recovery(plan.cluster_id)?)
    }
}
