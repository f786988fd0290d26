//! Peers' processes, and watching what any system's processes use.

use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord_chaos::Usage;

const MEMORY_INTERVAL: Duration = Duration::from_millis(50);
const REST_INTERVAL: Duration = Duration::from_millis(500);
/// In each interval, a process at rest works for less than this.
const REST_WORK_MAX: Duration = Duration::from_millis(75);
/// Longer than any of the systems waits before it tidies up after writes.
const REST_TIME: Duration = Duration::from_secs(4);
const UNREST_TIME_MAX: Duration = Duration::from_secs(600);

/// Dropping it kills the process.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("starting {}", command.get_program().display()))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// Each as `127.0.0.1:PORT`.
pub fn free_addresses(count: usize) -> Result<Vec<String>> {
    let listeners = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.to_string())).collect()
}

/// Samples the anonymous memory of some processes, on a thread that ends when this is dropped.
pub struct MemoryWatch {
    peak: Arc<AtomicU64>,
    _stop: mpsc::Sender<()>,
}

impl MemoryWatch {
    pub fn start(processes: Vec<Usage>) -> Self {
        let (peak, (stop, stopped)) = (Arc::new(AtomicU64::new(0)), mpsc::channel::<()>());
        let shared = peak.clone();
        std::thread::spawn(move || {
            loop {
                let most = processes.iter().filter_map(|process| process.anonymous_bytes().ok()).max();
                shared.fetch_max(most.unwrap_or(0), Ordering::Relaxed);
                if stopped.recv_timeout(MEMORY_INTERVAL) != Err(mpsc::RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self { peak, _stop: stop }
    }

    /// The most bytes that any of them has had.
    pub fn peak(&self) -> u64 {
        self.peak.load(Ordering::Relaxed)
    }
}

/// Waits until the processes have finished the work that they do by themselves, such as merges.
pub async fn await_rest(processes: &[Usage]) -> Result<()> {
    let worked = || processes.iter().map(|process| process.processor_time()).collect::<Result<Vec<_>>>();
    let (started, mut resting_since) = (Instant::now(), Instant::now());
    while resting_since.elapsed() < REST_TIME {
        ensure!(started.elapsed() < UNREST_TIME_MAX, "the nodes never came to rest");
        let before = worked()?;
        tokio::time::sleep(REST_INTERVAL).await;
        if worked()?.into_iter().zip(before).any(|(after, before)| after - before > REST_WORK_MAX) {
            resting_since = Instant::now();
        }
    }
    Ok(())
}
