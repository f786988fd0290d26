//! Replacing a replica's missing or damaged index files.

use std::time::Duration;

use concord_fts::IndexKey;
use concord_shard::Job;

use crate::member::{Member, Replica};
use crate::{ErrorKind, Result};

/// A leader that cannot reach the replicas that may have a file builds it anew after this many tries.
const FETCH_ROUNDS_MAX: u32 = 10;
const FETCH_PAUSE: Duration = Duration::from_millis(500);

impl Member {
    /// Verifies the files that a replica lists, and fetches those that are missing or damaged. If
    /// nobody has one, the leader has its index built anew from the rows.
    pub(super) async fn repair(&self, replica: &Replica) -> Result<()> {
        for round in 1.. {
            let (state, status) = (replica.shard.view().state().clone(), replica.group.status());
            let (mut lost, mut failure): (Vec<IndexKey>, _) = (Vec::new(), None);
            for index in state.levels().iter_tracked_indexes() {
                for file in index.references().iter().filter_map(|reference| reference.file) {
                    let Err(error) = self.transfers.obtain(file, &status.voters).await else { continue };
                    // A replica that is behind asks for files that the others have compacted away.
                    let still_listed = replica.shard.view().state().levels().files().any(|listed| listed == file);
                    if still_listed && (error.kind() == ErrorKind::NotFound || round >= FETCH_ROUNDS_MAX) {
                        lost.push(index.meta().key());
                    }
                    failure = Some(error.within(format!("index file {:016x}", file.id)));
                }
            }
            let Some(failure) = failure else { break };
            // A file of a newer format is not lost, and must not be replaced.
            self.store.check_formats()?;
            if !lost.is_empty() && replica.group.leading_term().is_some() {
                tracing::warn!(shard = replica.shard.id(), error = %failure, "a file is lost; building the index anew");
                lost.dedup();
                return self.run_job(replica, Job::Track { lost }).await.map(drop);
            } else if round >= FETCH_ROUNDS_MAX {
                return Err(failure.repeatable());
            }
            tokio::time::sleep(FETCH_PAUSE).await;
        }
        Ok(())
    }
}
