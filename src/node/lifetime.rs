//! A node's tasks and calls, and the phases in which they end: the node refuses clients, then
//! other nodes' calls too, and then stops. A failure or a drop goes to the last phase at once.

use std::sync::{Arc, OnceLock};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

use crate::{Error, ErrorKind, Result};

/// Starts tasks that end with the node, and ends the node.
#[derive(Clone)]
pub(crate) struct Lifetime {
    /// The runtime that started the node. An embedded call may come from another, which may end first.
    runtime: Handle,
    /// Each phase implies those before it.
    leaving: CancellationToken,
    closing: CancellationToken,
    pub(super) stopping: CancellationToken,
    pub(super) tasks: TaskTracker,
    calls: TaskTracker,
    pub(super) failure: Arc<OnceLock<Error>>,
}

impl Default for Lifetime {
    fn default() -> Self {
        let stopping = CancellationToken::new();
        let closing = stopping.child_token();
        Self {
            runtime: Handle::current(),
            leaving: closing.child_token(),
            closing,
            stopping,
            tasks: TaskTracker::new(),
            calls: TaskTracker::new(),
            failure: Arc::default(),
        }
    }
}

fn refusal() -> Error {
    Error::new(ErrorKind::Unreachable, "the node is stopping")
}

impl Lifetime {
    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(self.stopping.clone().run_until_cancelled_owned(task), self.runtime());
    }

    /// Starts a task that the node cannot do without: if it fails or panics, the node stops.
    pub fn spawn_vital(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        self.spawn(self.clone().stop_on_failure(task));
    }

    /// Starts a vital task that is not dropped when the node stops, so that it can end in order.
    pub(super) fn spawn_lingering(&self, task: impl Future<Output = Result<()>> + Send + 'static) -> JoinHandle<()> {
        self.runtime.spawn(self.clone().stop_on_failure(task))
    }

    async fn stop_on_failure(self, task: impl Future<Output = Result<()>>) {
        let ended = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task)).await;
        if let Err(error) = ended.unwrap_or_else(|_| Err(Error::internal("a background task panicked"))) {
            self.failure.get_or_init(|| error);
            self.stopping.cancel();
        }
    }

    /// Runs a request, unless the node is closing. A graceful stop waits for it.
    pub async fn serve<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        // Counted before the check, so that `finish_calls` misses none that passes it.
        let _under_way = self.calls.token();
        if self.closing.is_cancelled() {
            return Err(refusal());
        }
        self.stopping.run_until_cancelled(request).await.unwrap_or_else(|| Err(Error::unknown("the node is stopping")))
    }

    /// Fails, as not applied, from the moment that the node is told to stop.
    pub fn check_staying(&self) -> Result<()> {
        if self.leaving.is_cancelled() { Err(refusal()) } else { Ok(()) }
    }

    pub fn stopping(&self) -> WaitForCancellationFutureOwned {
        self.stopping.clone().cancelled_owned()
    }

    pub(super) fn refuse_clients(&self) {
        self.leaving.cancel();
    }

    /// Refuses every new call, and waits for those under way.
    pub(super) async fn finish_calls(&self) {
        self.closing.cancel();
        self.calls.close();
        self.calls.wait().await;
    }
}
