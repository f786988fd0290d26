//! Long work that no request is waiting for gives way to requests when cores are short.

use std::panic::resume_unwind;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};

/// Added to a thread's nice value. Beside a busy thread it then gets a tenth of the core, so it never starves.
const NICENESS: i32 = 10;
/// With this it gets a seventieth.
const NICENESS_MAX: i32 = 19;
/// From Linux 6.12, a thread that wakes need not wait for one whose time slice is longer than its own.
const TIME_SLICE: Duration = Duration::from_millis(5);

/// Like [`spawn_blocking`], at a lower priority.
pub(crate) fn spawn_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    spawn_lowered(NICENESS, work)
}

/// The same for work that writes will soon wait for. It only has the longer time slice.
pub(crate) fn spawn_pressing<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    spawn_lowered(0, work)
}

/// The same at the lowest priority, for work that only saves disk.
pub(crate) fn spawn_lowest<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    spawn_lowered(NICENESS_MAX, work)
}

fn spawn_lowered<T: Send + 'static>(niceness: i32, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let lowered = move || {
        lower_own_priority(niceness);
        work()
    };
    // A priority cannot be raised again, so the pool's threads keep theirs.
    spawn_blocking(move || std::thread::spawn(lowered).join().unwrap_or_else(|panic| resume_unwind(panic)))
}

fn own_niceness() -> i32 {
    rustix::process::getpriority_process(None).unwrap_or(0)
}

/// Where the system refuses, the work only runs at the usual priority.
#[allow(unsafe_code)]
fn lower_own_priority(niceness: i32) {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_BATCH as u32,
        sched_flags: 0,
        sched_nice: (own_niceness() + niceness).min(NICENESS_MAX),
        sched_priority: 0,
        sched_runtime: TIME_SLICE.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the call only reads `attributes`, which has the size that it states.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_work_has_a_lower_priority() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let seen = runtime.block_on(async {
            (spawn_background(own_niceness).await.unwrap(), spawn_blocking(own_niceness).await.unwrap())
        });
        assert_eq!(seen, ((own_niceness() + NICENESS).min(NICENESS_MAX), own_niceness()));
    }
}
