//! Searching while the read barrier is on its way, which takes about as long.
//!
//! An answer depends only on the views that it was found in. If those are still the newest once the
//! barrier is passed, it is the answer of a search that began then. If not, it is thrown away.

use std::sync::Arc;
use std::time::Duration;

use concord_proto::v1::{ReadMode, SearchResponse};
use futures::future::try_join_all;

use super::{Failure, Search, Site};
use crate::Result;
use crate::catalog::Route;
use crate::member::Replica;

/// A shard that was written to more lately is likely to change again, and the work would be lost.
const QUIET_MIN: Duration = Duration::from_millis(50);

impl Search<'_> {
    /// The site's replicas, if they are this node's and nothing has been written to them lately.
    pub(super) fn quiet_replicas(&self, site: &Site) -> Option<Vec<Replica>> {
        let is_quiet = |replica: &Replica| replica.shard.delta_load().quiet >= QUIET_MIN;
        let routes = (site.node == self.member.id()).then_some(&site.routes)?;
        routes.iter().map(|route| self.member.replica(route.id()).ok().filter(is_quiet)).collect()
    }

    /// Passes the barriers. Returns what a search came to meanwhile, if that still holds.
    pub(super) async fn run_ahead(
        &self,
        site: &Site<'_>,
        replicas: &[Replica],
    ) -> Result<Option<Result<SearchResponse>>> {
        let views: Vec<_> = replicas.iter().map(|replica| replica.shard.view()).collect();
        let barriers: Vec<_> = replicas
            .iter()
            .map(|replica| async move {
                let passed = replica.pass_barrier(ReadMode::Linearizable, self.deadline).await;
                passed.map_err(|error| Failure(Some(replica.shard.id()), error))
            })
            .collect();
        let search = async {
            // The tasks that send the barrier run first.
            tokio::task::yield_now().await;
            Ok(Box::pin(self.run_steps(std::slice::from_ref(site), ReadMode::Local)).await)
        };
        let (_, found) = tokio::try_join!(biased; self.step(site, try_join_all(barriers)), search)?;
        let unchanged = replicas.iter().zip(&views).all(|(replica, view)| Arc::ptr_eq(view, &replica.shard.view()));
        Ok(unchanged.then_some(found))
    }
}
