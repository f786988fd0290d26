//! Real `concord node` processes on loopback, for tests and benchmarks. This crate sees only the
//! binary and the client, and signals only the processes that it started.

mod cluster;
mod minio;
mod process;
mod s3;

use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use minio::Minio;
pub use process::{NodeProcess, Usage};
pub use s3::s3_environment;

/// Long enough for a loaded machine; only a test that is going to fail waits this long.
pub const WAIT_MAX: Duration = Duration::from_secs(60);

/// Asks `probe` again and again until it gives a value, or fails with `what`.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return Ok(value);
        }
        anyhow::ensure!(started.elapsed() < WAIT_MAX, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
