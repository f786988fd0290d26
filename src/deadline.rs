//! How long a request may take, and trying again until then.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::metadata::MetadataMap;

use crate::{Error, Result};

/// How long a node tries before it tells the client, which may know a better node.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// Stands in for no limit.
pub(crate) const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(Instant);

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self(Instant::now() + duration.min(FOREVER))
    }

    /// A little before the caller gives up, so that it hears the cause.
    pub fn of_request(metadata: &MetadataMap) -> Self {
        let parse = |header: &str| {
            let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
            let unit = match unit {
                "H" => Duration::from_secs(3600),
                "M" => Duration::from_secs(60),
                "S" => Duration::from_secs(1),
                "m" => Duration::from_millis(1),
                "u" => Duration::from_micros(1),
                _ => Duration::from_nanos(1),
            };
            unit.checked_mul(count.parse().ok()?)
        };
        let timeout = metadata.get("grpc-timeout").and_then(|header| parse(header.to_str().ok()?)).unwrap_or(FOREVER);
        Self::after(timeout - (timeout / 10).min(Duration::from_millis(200)))
    }

    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// This deadline, or one `duration` from now if that is sooner.
    pub fn within(self, duration: Duration) -> Self {
        self.min(Self::after(duration))
    }

    /// Gives up on work that changes nothing.
    pub async fn limit<T, E: Into<Error>>(self, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        timeout_at(self.0, work).await.map_err(|_| Error::unavailable("no answer came in time"))?.map_err(Into::into)
    }

    /// Gives up on work that may take effect all the same.
    pub async fn limit_change<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(self.0, work).await.map_err(|_| Error::unknown("no answer came in time"))?
    }

    /// Repeats `attempt` for as long as it is refused for now, and returns the last refusal.
    pub async fn retry<T, F: Future<Output = Result<T>>>(self, mut attempt: impl FnMut() -> F) -> Result<T> {
        let mut pauses = Pauses::until(self);
        loop {
            match attempt().await {
                Err(error) => pauses.after(error).await?,
                done => return done,
            }
        }
    }
}

/// Growing pauses between attempts.
pub(crate) struct Pauses {
    deadline: Deadline,
    next: Duration,
}

impl Pauses {
    pub fn until(deadline: Deadline) -> Self {
        Self { deadline, next: PAUSE_MIN }
    }

    /// Pauses if another attempt makes sense, or else gives the error back.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if !error.is_retryable() || self.deadline.remaining() <= 2 * self.next {
            return Err(error);
        }
        sleep(self.next).await;
        self.next = (self.next * 3 / 2).min(PAUSE_MAX);
        Ok(())
    }
}
