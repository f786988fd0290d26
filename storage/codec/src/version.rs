//! Row versions, in TiDB's timestamp format: milliseconds since the Unix epoch, shifted over an
//! 18-bit counter.

use std::time::{SystemTime, UNIX_EPOCH};

const COUNTER_BITS: u32 = 18;

/// The highest version that a writer may bring. The room above it keeps versions growing.
pub const SOURCE_VERSION_MAX: u64 = i64::MAX as u64;

/// The lowest version of a moment.
pub fn at(time: SystemTime) -> u64 {
    let milliseconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    u64::try_from(milliseconds << COUNTER_BITS).map_or(SOURCE_VERSION_MAX, |version| version.min(SOURCE_VERSION_MAX))
}
