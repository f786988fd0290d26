//! The clients of a run, and the record of all that they saw.

use std::cell::RefCell;
use std::fmt::Debug;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use concord::api::ClusterStatus;
use concord::{Client, ErrorKind};
use concord_chaos::Cluster;
use rand::prelude::*;
use serde::Serialize;

use super::report::Tally;

pub const TIMEOUT: Duration = Duration::from_millis(1500);
const DETAIL_CHARS_MAX: usize = 400;

/// What a client can know of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Ok,
    /// It certainly had no effect.
    Failed,
    Unknown,
}

#[derive(Serialize)]
pub struct Event {
    pub workload: &'static str,
    pub call: String,
    pub start_us: u64,
    pub end_us: u64,
    pub ending: Ending,
    pub result: String,
}

/// A call that has returned.
pub struct Called<T> {
    pub start: Duration,
    pub end: Duration,
    pub ending: Ending,
    pub value: Option<T>,
}

pub struct Clients {
    /// One for each node.
    clients: Vec<Client>,
    started: Instant,
    length: Duration,
    pub events: RefCell<Vec<Event>>,
    pub violations: RefCell<Vec<String>>,
    status: RefCell<Rc<ClusterStatus>>,
}

impl Clients {
    pub fn new(cluster: &Cluster, length: Duration) -> Result<Self> {
        let clients =
            cluster.nodes.iter().map(|node| Ok(node.client()?.with_timeout(TIMEOUT))).collect::<Result<_>>()?;
        Ok(Self {
            clients,
            started: Instant::now(),
            length,
            events: RefCell::default(),
            violations: RefCell::default(),
            status: RefCell::default(),
        })
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_running(&self) -> bool {
        self.now() < self.length
    }

    /// Pauses for up to `milliseconds`, and says whether the run still goes on.
    pub async fn pace(&self, milliseconds: u64, random: &mut StdRng) -> bool {
        tokio::time::sleep(Duration::from_millis(random.random_range(0..=milliseconds))).await;
        self.is_running()
    }

    pub fn any(&self, random: &mut StdRng) -> &Client {
        &self.clients[random.random_range(0..self.clients.len())]
    }

    /// Makes a call, and records it.
    pub async fn call<T: Debug>(
        &self,
        workload: &'static str,
        call: String,
        work: impl Future<Output = concord::Result<T>>,
    ) -> Called<T> {
        let start = self.now();
        let (result, end) = (work.await, self.now());
        let ending = match result.as_ref().map_err(concord::Error::kind) {
            Ok(_) => Ending::Ok,
            Err(ErrorKind::OutcomeUnknown | ErrorKind::Internal) => Ending::Unknown,
            Err(_) => Ending::Failed,
        };
        let shown = result.as_ref().map_or_else(ToString::to_string, |value| format!("{value:?}"));
        // A node may pass on what its disk said. Any other internal error is a fault of its own.
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Internal)
            && !["Input/output error", "No space left"].iter().any(|cause| shown.contains(cause))
        {
            self.violation(format!("{call} ended in an internal error: {shown}"));
        }
        let (start_us, end_us, result_text) =
            (start.as_micros() as u64, end.as_micros() as u64, format!("{shown:.DETAIL_CHARS_MAX$}"));
        self.events.borrow_mut().push(Event { workload, call, start_us, end_us, ending, result: result_text });
        Called { start, end, ending, value: result.ok() }
    }

    pub fn violation(&self, violation: String) {
        self.violations.borrow_mut().push(violation);
    }

    /// The newest status that a node has given while the catalog had a leader.
    pub fn last_status(&self) -> Rc<ClusterStatus> {
        self.status.borrow().clone()
    }

    pub async fn observe(&self) {
        for client in self.clients.iter().cycle().take_while(|_| self.is_running()) {
            if let Ok(status) = client.cluster_status().await
                && status.catalog.as_ref().is_some_and(|catalog| catalog.leader.is_some())
            {
                self.status.replace(Rc::new(status));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    pub fn tally(&self) -> Tally {
        let count = |ending| self.events.borrow().iter().filter(|event| event.ending == ending).count() as u64;
        Tally {
            ok: count(Ending::Ok),
            failed: count(Ending::Failed),
            unknown: count(Ending::Unknown),
            ..Tally::default()
        }
    }
}
