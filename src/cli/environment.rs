//! Reading settings from variables, and from small files that people write.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytes;

const FILE_BYTES_MAX: u64 = 1 << 20;

/// An empty variable counts as one that is not set. Clap's own `env` would refuse it.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|text| !text.is_empty())
}

/// The path of a flag, or else that of a variable.
pub fn path_or_variable(flag: Option<PathBuf>, name: &str) -> Option<PathBuf> {
    flag.or_else(|| variable(name).map(PathBuf::from))
}

/// UTF-8, or what a byte order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    DecodeReaderBytes::new(File::open(path)?).take(FILE_BYTES_MAX + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= FILE_BYTES_MAX, "it is larger than {FILE_BYTES_MAX} bytes");
    Ok(text)
}
