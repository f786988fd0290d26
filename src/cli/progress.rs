//! Progress bars for work that is measured in bytes.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

/// For when the total is known.
pub fn bounded_style() -> Result<ProgressStyle> {
    Ok(ProgressStyle::with_template("{wide_bar} {msg}, {bytes_per_sec}, {eta} left")?)
}

pub fn bounded_bar(bytes: u64) -> Result<ProgressBar> {
    Ok(ProgressBar::new(bytes).with_style(bounded_style()?))
}
