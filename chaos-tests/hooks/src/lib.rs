//! The two ways in which tests reach into a node. A release build has neither.

/// Ends the process, as a kill would, if `CONCORD_FAILPOINTS` lists this name. Debug builds only.
#[inline]
pub fn failpoint(name: &str) {
    static ARMED: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("CONCORD_FAILPOINTS").unwrap_or_default());
    if cfg!(debug_assertions) && ARMED.split(',').any(|armed| armed == name) {
        eprintln!("crashing at failpoint {name}");
        std::process::abort();
    }
}

/// Whether `CONCORD_PLANTED_BUG` names this bug, in a build with the `planted-bugs` feature. The
/// chaos harness must catch each, which shows that its checks can fail.
#[inline]
pub fn planted(bug: &str) -> bool {
    cfg!(feature = "planted-bugs") && std::env::var("CONCORD_PLANTED_BUG").is_ok_and(|planted| planted == bug)
}
