//! What a node tells of itself: its Prometheus metrics, and whether it is ready.
//!
//! Events are counted as they happen, in values that belong to the node. All else is read at each
//! scrape. A label's values are fixed in the code, so the page does not grow with tables or shards.

mod jobs;
mod readings;
mod requests;

use std::time::{Duration, SystemTime};

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

use self::jobs::Jobs;
use self::requests::Requests;
pub(crate) use self::requests::{CANCELLED, outcome_of};
use crate::deadline::Deadline;
use crate::node::Core;
use crate::{Error, Result};

pub(crate) const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// Outlasts an election, so that losing the catalog's leader does not make every node unready.
const READY_TIME_MAX: Duration = Duration::from_secs(2);

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// One node's counts. Clones share them.
#[derive(Clone)]
pub(crate) struct Metrics {
    pub requests: Requests,
    pub jobs: Jobs,
    pub write_stalls: Counter,
    pub slow_queries: Counter,
    started: SystemTime,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Requests::new(),
            jobs: Jobs::new(),
            write_stalls: Counter::default(),
            slow_queries: Counter::default(),
            started: SystemTime::now(),
        }
    }
}

impl Core {
    /// Every metric, in Prometheus's text format. It waits for no disk and no other node.
    pub fn render_metrics(&self) -> String {
        let mut registry = Registry::with_prefix("concord");
        readings::of_node(&mut registry, self);
        self.metrics.requests.register(&mut registry);
        self.metrics.jobs.register(&mut registry);
        registry.register("write_stalls", "Writes that found a shard's delta full", self.metrics.write_stalls.clone());
        registry.register("slow_queries", "Searches in the slow-query log", self.metrics.slow_queries.clone());
        if let Some(member) = self.member.load_full() {
            readings::of_member(&mut registry, &member);
        }
        let mut page = String::new();
        if let Err(error) = prometheus_text::encode(&mut page, &registry) {
            tracing::error!(%error, "could not write the metrics");
        }
        page
    }

    /// Succeeds if the node takes requests, and is in touch with a majority of the catalog's voters.
    pub async fn ready(&self) -> Result<()> {
        let member = self.serving()?;
        let barrier = member.fresh_catalog(Deadline::after(READY_TIME_MAX));
        self.lifetime.serve(barrier).await.map(drop).map_err(Error::repeatable)
    }
}
