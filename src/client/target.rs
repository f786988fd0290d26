//! Where a client's calls go, and trying again when nothing was applied.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use concord_raft::{Dialer, is_tls_mismatch};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::deadline::{Deadline, FOREVER, Pauses};
use crate::service::Service;
use crate::{Error, ErrorKind, Result};

/// How long a call is tried again if the client has no timeout.
pub(super) const RETRY_TIME: Duration = Duration::from_secs(30);
/// The same, while no node has ever answered: the address is then likelier wrong than busy.
const FIRST_CONTACT_TIME: Duration = Duration::from_secs(3);

/// A channel in clear text, which connects when it is used.
pub(crate) fn connect(address: &str) -> Result<Channel> {
    dial(&Dialer::default(), address)
}

pub(crate) fn dial(dialer: &Dialer, address: &str) -> Result<Channel> {
    dialer.channel(address).ok_or_else(|| {
        Error::invalid(format!("`{address}` is not an address; write HOST:PORT, such as 127.0.0.1:7700"))
    })
}

/// One way to a node.
#[derive(Clone)]
pub(super) enum Door {
    Embedded(Service),
    Remote(Channel),
}

/// Whether a call may be repeated when its outcome is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeat {
    Harmless,
    OnlyIfNotApplied,
}

pub(super) struct Target {
    doors: Vec<(String, Door)>,
    authorization: Option<AsciiMetadataValue>,
    /// The door that last worked.
    current: AtomicUsize,
    has_answered: AtomicBool,
}

impl Target {
    pub fn new(doors: Vec<(String, Door)>, authorization: Option<AsciiMetadataValue>) -> Arc<Self> {
        Arc::new(Self { doors, authorization, current: AtomicUsize::new(0), has_answered: AtomicBool::new(false) })
    }

    pub fn nodes(&self) -> usize {
        self.doors.len()
    }

    fn request<Q>(&self, message: Q) -> Request<Q> {
        let mut request = Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }

    pub async fn call<Q: Clone, R, F>(
        &self,
        request: &Q,
        repeat: Repeat,
        timeout: Option<Duration>,
        send: impl Fn(Door, Request<Q>) -> F,
    ) -> Result<R>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let (deadline, first_contact) =
            (Deadline::after(timeout.unwrap_or(FOREVER)), Deadline::after(timeout.unwrap_or(FIRST_CONTACT_TIME)));
        let (mut pauses, mut telling): (Option<Pauses>, Option<Error>) = (None, None);
        let mut mismatches = 0;
        loop {
            let current = self.current.load(Ordering::Relaxed);
            let (address, door) = &self.doors[current];
            let mut attempt = self.request(request.clone());
            let result = match timeout {
                Some(_) => {
                    attempt.set_timeout(deadline.remaining());
                    deadline.limit_change(async { Ok(send(door.clone(), attempt).await) }).await
                }
                None => Ok(send(door.clone(), attempt).await),
            };
            let error = match result {
                Ok(Ok(response)) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok(response.into_inner());
                }
                Ok(Err(status)) => {
                    mismatches = if is_tls_mismatch(&status) { mismatches + 1 } else { 0 };
                    Error::from(status)
                }
                Err(late) => late,
            };
            // One node may have a bad certificate. If all seem to, waiting does not help.
            if mismatches >= self.doors.len() {
                return Err(Error::unauthenticated(error).within(address));
            }
            let error = if repeat == Repeat::Harmless { error.repeatable() } else { error };
            if error.is_retryable() || error.kind() == ErrorKind::OutcomeUnknown {
                self.current.store((current + 1) % self.doors.len(), Ordering::Relaxed);
            }

            // A node's own account says more than that another could not be reached.
            let error = match (error.kind(), &telling) {
                (ErrorKind::Unreachable, Some(told)) => told.clone(),
                (ErrorKind::Unreachable, None) if address.is_empty() => return Err(error),
                (ErrorKind::Unreachable, None) => {
                    let error = error.within(address);
                    if !self.has_answered.load(Ordering::Relaxed) && first_contact.remaining().is_zero() {
                        return Err(error);
                    }
                    error
                }
                _ => telling.insert(error).clone(),
            };
            // An attempt with almost no time left would only hide this error behind a timeout.
            let last_start = || {
                Deadline::after(timeout.map_or(RETRY_TIME, |timeout| deadline.remaining().saturating_sub(timeout / 6)))
            };
            pauses.get_or_insert_with(|| Pauses::until(last_start())).after(error).await?;
        }
    }
}
