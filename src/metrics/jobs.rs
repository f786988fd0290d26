//! Counting and timing the flushes, compactions and builds of the shards that a node leads.

use std::time::Duration;

use concord_shard::Job;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::Labels;
use crate::Result;

// Not `job`, which is the label that Prometheus gives to all of a target's series.
const KIND: &str = "kind";
const FLUSH: &str = "flush";
const COMPACTION: &str = "compaction";
const BUILD: &str = "build";

const DONE: &str = "done";
/// By a change of leader, shape or schema, or for want of a majority. The next attempt may succeed.
const INTERRUPTED: &str = "interrupted";
const FAILED: &str = "failed";

const BUCKETS_SECONDS: [f64; 10] = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];

#[derive(Clone)]
pub(crate) struct Jobs {
    ended: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    written: Family<Labels<1>, Counter>,
}

impl Jobs {
    pub(super) fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS_SECONDS);
        let jobs = Self {
            ended: Family::default(),
            durations: Family::new_with_constructor(histogram),
            written: Family::default(),
        };
        // Prometheus sees the first increase only of a series that it has seen at zero.
        for kind in [FLUSH, COMPACTION, BUILD] {
            for outcome in [DONE, INTERRUPTED, FAILED] {
                jobs.ended.get_or_create(&[(KIND, kind), ("outcome", outcome)]).inc_by(0);
            }
            drop(jobs.durations.get_or_create(&[(KIND, kind)]));
            jobs.written.get_or_create(&[(KIND, kind)]).inc_by(0);
        }
        jobs
    }

    /// `published` has the bytes of the job's files, or `None` if there was nothing to do.
    pub fn record(&self, job: &Job, took: Duration, published: &Result<Option<u64>>) {
        let kind = match job {
            Job::Flush => (KIND, FLUSH),
            Job::Compact { .. } => (KIND, COMPACTION),
            Job::Build(_) => (KIND, BUILD),
            Job::Track { .. } => return,
        };
        let outcome = match published {
            Ok(None) => return,
            Ok(Some(bytes)) => {
                self.written.get_or_create(&[kind]).inc_by(*bytes);
                DONE
            }
            Err(error) if error.clone().repeatable().is_retryable() => INTERRUPTED,
            Err(_) => FAILED,
        };
        self.durations.get_or_create(&[kind]).observe(took.as_secs_f64());
        self.ended.get_or_create(&[kind, ("outcome", outcome)]).inc();
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("jobs", "Flushes, compactions and steps of builds that have ended", self.ended.clone());
        registry.register("job_duration_seconds", "How long jobs took to write and publish", self.durations.clone());
        registry.register("job_written_bytes", "Index files that jobs have published", self.written.clone());
    }
}
