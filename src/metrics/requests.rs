//! Counting and timing clients' requests. Only the first of a method and outcome allocates.

use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::Labels;
use crate::{Error, ErrorKind, Result};

/// The outcome of a request whose caller went away.
pub(crate) const CANCELLED: &str = "cancelled";

const BUCKETS_SECONDS: [f64; 19] = [
    25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0,
];

/// `ok`, or the name of the error's kind.
pub(crate) fn outcome_of<T>(result: &Result<T>) -> &'static str {
    result.as_ref().map_or_else(|error| error.kind().name(), |_| "ok")
}

#[derive(Clone)]
pub(crate) struct Requests {
    ended: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    in_flight: Gauge,
    refused: Family<Labels<1>, Counter>,
}

impl Requests {
    pub(super) fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS_SECONDS);
        let requests = Self {
            ended: Family::default(),
            durations: Family::new_with_constructor(histogram),
            in_flight: Gauge::default(),
            refused: Family::default(),
        };
        // Prometheus sees the first increase only of a series that it has seen at zero.
        for kind in [ErrorKind::Unauthenticated, ErrorKind::Forbidden] {
            requests.refused.get_or_create(&[("reason", kind.name())]).inc_by(0);
        }
        requests
    }

    pub fn begin(&self, method: &'static str) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight { requests: self, method, started: Instant::now(), outcome: CANCELLED }
    }

    /// Counts a caller that was turned away before its request was read.
    pub fn count_refusal(&self, error: &Error) {
        if matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::Forbidden) {
            self.refused.get_or_create(&[("reason", error.kind().name())]).inc();
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("requests", "Clients' requests that have ended", self.ended.clone());
        registry.register("request_duration_seconds", "How long requests took in the node", self.durations.clone());
        registry.register("requests_in_flight", "Clients' requests under way", self.in_flight.clone());
        registry.register("access_refusals", "Callers that lacked a valid token or the right", self.refused.clone());
    }
}

/// A request under way. It is recorded when dropped, so one that is given up counts too.
pub(crate) struct InFlight<'r> {
    requests: &'r Requests,
    method: &'static str,
    started: Instant,
    outcome: &'static str,
}

impl InFlight<'_> {
    pub fn end<T>(mut self, result: Result<T>) -> Result<T> {
        self.outcome = outcome_of(&result);
        result
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let outcome = if std::thread::panicking() { ErrorKind::Internal.name() } else { self.outcome };
        let method = ("method", self.method);
        self.requests.durations.get_or_create(&[method]).observe(self.started.elapsed().as_secs_f64());
        self.requests.ended.get_or_create(&[method, ("outcome", outcome)]).inc();
        self.requests.in_flight.dec();
    }
}
