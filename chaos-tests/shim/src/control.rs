//! What the harness and the preloaded library agree on. The control file is an array of `i64`.

/// Names the control file, the node's data folder, and the address that its connections come from.
pub const CONTROL_VARIABLE: &str = "CONCORD_SHIM_CONTROL";
pub const FOLDER_VARIABLE: &str = "CONCORD_SHIM_FOLDER";
pub const SOURCE_VARIABLE: &str = "CONCORD_SHIM_SOURCE";

/// The extended attribute in which a file keeps its length as of its last sync.
pub const SYNCED_ATTRIBUTE: &std::ffi::CStr = c"user.concord.synced";

/// The faults. Word `n` holds fault `n`'s setting, 0 being off, and word `KNOBS + n` how often it has acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    /// Seconds that are added to the time of day.
    ClockOffset,
    /// The disk says that almost no space is left.
    NearlyFull,
    /// Writes fail with `ENOSPC`.
    Full,
    /// One in this many reads, writes and syncs fails with `EIO`.
    IoErrors,
}

pub const KNOBS: usize = 4;
