//! Crashes on demand, for tests. A release build has none of this.

/// Ends the process, as a kill would, if `CONCORD_FAILPOINTS` lists this name.
#[cfg(debug_assertions)]
pub fn failpoint(name: &str) {
    static ARMED: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("CONCORD_FAILPOINTS").unwrap_or_default());
    if ARMED.split(',').any(|armed| armed == name) {
        eprintln!("crashing at failpoint {name}");
        std::process::abort();
    }
}

#[cfg(not(debug_assertions))]
#[inline]
pub fn failpoint(_name: &str) {}
