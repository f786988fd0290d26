//! A node's faulty disk and clock, and what a power cut leaves of its files.

use std::ffi::CStr;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use concord_chaos::NodeProcess;
use rand::prelude::*;
use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use walkdir::WalkDir;

use super::control::*;

/// How much of a file is on the disk even if the node never synced it.
const WRITTEN_BACK_ATTRIBUTE: &CStr = c"user.concord.written-back";

/// The control file of one node's preloaded library.
pub struct Machine(File);

impl Machine {
    pub fn install(node: &mut NodeProcess, shim: &Path, source: Ipv4Addr) -> Result<Self> {
        let path = node.data.with_extension("control");
        let control = File::options().read(true).write(true).create_new(true).open(&path)?;
        control.set_len(size_of::<[i64; 2 * KNOBS]>() as u64)?;
        fsetxattr(&control, SYNCED_ATTRIBUTE, &[0; 8], XattrFlags::empty())
            .context("the temporary folder has no extended attributes; set TMPDIR to one that has")?;
        let shim = fs::canonicalize(shim).with_context(|| shim.display().to_string())?;
        let paths = [("LD_PRELOAD", &shim), (CONTROL_VARIABLE, &path), (FOLDER_VARIABLE, &node.data)];
        let paths = paths.map(|(name, path)| (name.to_owned(), path.display().to_string()));
        node.environment.extend(paths.into_iter().chain([(SOURCE_VARIABLE.to_owned(), source.to_string())]));
        Ok(Self(control))
    }

    pub fn set(&self, knob: Knob, setting: i64) -> Result<()> {
        Ok(self.0.write_all_at(&setting.to_ne_bytes(), 8 * knob as u64)?)
    }

    /// How often a fault has acted on the node.
    pub fn acted(&self, knob: Knob) -> Result<u64> {
        let mut word = [0; 8];
        self.0.read_exact_at(&mut word, 8 * (KNOBS + knob as usize) as u64)?;
        Ok(u64::from_ne_bytes(word))
    }
}

/// The files in a folder, at any depth. A running node may remove some meanwhile.
fn files_in(folder: &Path) -> impl Iterator<Item = File> {
    WalkDir::new(folder).into_iter().flatten().filter_map(|entry| File::options().write(true).open(entry.path()).ok())
}

fn stored_length(file: &File, attribute: &CStr) -> u64 {
    let mut length = [0; 8];
    fgetxattr(file, attribute, &mut length).map_or(0, |_| u64::from_le_bytes(length))
}

fn keep_length(file: &File, length: u64) -> Result<()> {
    Ok(fsetxattr(file, WRITTEN_BACK_ATTRIBUTE, &length.to_le_bytes(), XattrFlags::empty())?)
}

/// Takes all that a node has written so far to be on its disk, as the kernel sees to after a while.
pub fn write_back(folder: &Path) -> Result<()> {
    files_in(folder).try_for_each(|file| keep_length(&file, file.metadata()?.len()))
}

/// Cuts each file of a dead node back to what was synced, or to some point after that. All of a
/// node's files are only ever appended to. Returns the bytes that were lost.
pub fn lose_unsynced(folder: &Path, random: &mut StdRng) -> Result<u64> {
    let mut lost = 0;
    for file in files_in(folder) {
        let length = file.metadata()?.len();
        let safe = stored_length(&file, SYNCED_ATTRIBUTE).max(stored_length(&file, WRITTEN_BACK_ATTRIBUTE)).min(length);
        let kept = if random.random_bool(0.7) { safe } else { random.random_range(safe..=length) };
        file.set_len(kept)?;
        keep_length(&file, kept)?;
        lost += length - kept;
    }
    Ok(lost)
}

/// Flips bits in one of a node's index files, or removes it. Returns whether there was one.
pub fn spoil_index_file(node: &NodeProcess, remove: bool, random: &mut StdRng) -> bool {
    let files =
        node.index_files().into_iter().filter(|path| path.extension().is_some_and(|extension| extension == "fts"));
    let Some(path) = files.choose(random) else { return false };
    let mut flip = || {
        let (file, mut byte) = (File::options().read(true).write(true).open(&path)?, [0]);
        let offset = random.random_range(0..file.metadata()?.len().max(1));
        file.read_exact_at(&mut byte, offset)?;
        file.write_all_at(&[!byte[0]], offset)
    };
    if remove { fs::remove_file(&path) } else { flip() }.is_ok()
}
