//! A copy of a stopped node's state, inside its folder. Files that never change are linked, so it
//! takes little time and space.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::node::folder::{Folder, RECOVERY_FOLDER, STATE_FOLDER};

/// All that applying a log entry reads. Index files are not among it.
const COPIED: [&str; 3] = [STATE_FOLDER, "staging", "rows"];
const IMMUTABLE_EXTENSIONS: [&str; 4] = ["sst", "rows", "tombstones", "marks"];

/// Dropping it removes the copy, unless a recovery was committed to it.
pub(super) struct WorkingCopy {
    pub folder: Folder,
}

impl WorkingCopy {
    pub fn make(folder: Folder) -> io::Result<Self> {
        let copy = Self { folder };
        for name in COPIED.into_iter().filter(|name| copy.folder.path.join(name).exists()) {
            copy_tree(&copy.folder.path.join(name), &copy.path().join(name))?;
        }
        Ok(copy)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path.join(RECOVERY_FOLDER)
    }

    pub fn sync(&self) -> io::Result<()> {
        sync_tree(&self.path())?;
        File::open(&self.folder.path)?.sync_all()
    }
}

impl Drop for WorkingCopy {
    fn drop(&mut self) {
        if !self.folder.identity.recovering {
            drop(fs::remove_dir_all(self.path()));
        }
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        let is_immutable =
            from.extension().and_then(OsStr::to_str).is_some_and(|found| IMMUTABLE_EXTENSIONS.contains(&found));
        if from.is_dir() {
            copy_tree(&from, &to)?;
        } else if !is_immutable || fs::hard_link(&from, &to).is_err() {
            fs::copy(&from, &to)?;
        }
    }
    Ok(())
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            sync_tree(&entry?.path())?;
        }
    }
    File::open(path)?.sync_all()
}
