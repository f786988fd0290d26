//! The Tantivy directory of one segment: slices of an index file, or pieces on their way into one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tantivy::Directory;
use tantivy::directory::error::{DeleteError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    AntiCallToken, FileHandle, OwnedBytes, TerminatingWrite, WatchCallback, WatchHandle, WritePtr,
};

const WRITE_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct SegmentDirectory {
    files: Arc<Mutex<BTreeMap<PathBuf, OwnedBytes>>>,
    /// Where new pieces are kept, in unnamed files; in memory if `None`.
    scratch: Option<PathBuf>,
}

impl SegmentDirectory {
    pub fn new(scratch: Option<&Path>) -> Self {
        Self { files: Arc::default(), scratch: scratch.map(Path::to_owned) }
    }

    pub fn insert(&self, path: &Path, bytes: OwnedBytes) {
        self.files.lock().insert(path.to_owned(), bytes);
    }

    pub fn files(&self) -> BTreeMap<PathBuf, OwnedBytes> {
        self.files.lock().clone()
    }

    fn get(&self, path: &Path) -> Result<OwnedBytes, OpenReadError> {
        self.files.lock().get(path).cloned().ok_or_else(|| OpenReadError::FileDoesNotExist(path.to_owned()))
    }
}

impl Directory for SegmentDirectory {
    fn get_file_handle(&self, path: &Path) -> Result<Arc<dyn FileHandle>, OpenReadError> {
        Ok(Arc::new(self.get(path)?))
    }

    fn delete(&self, path: &Path) -> Result<(), DeleteError> {
        self.files.lock().remove(path).map(drop).ok_or_else(|| DeleteError::FileDoesNotExist(path.to_owned()))
    }

    fn exists(&self, path: &Path) -> Result<bool, OpenReadError> {
        Ok(self.files.lock().contains_key(path))
    }

    fn open_write(&self, path: &Path) -> Result<WritePtr, OpenWriteError> {
        let spill = self.scratch.as_ref().map(tempfile::tempfile_in).transpose();
        let spill = spill.map_err(|error| OpenWriteError::wrap_io_error(error, path.to_owned()))?;
        let piece = Piece { directory: self.clone(), path: path.to_owned(), memory: Vec::new(), spill };
        Ok(BufWriter::with_capacity(WRITE_BUFFER_BYTES, Box::new(piece)))
    }

    fn atomic_read(&self, path: &Path) -> Result<Vec<u8>, OpenReadError> {
        Ok(self.get(path)?.to_vec())
    }

    fn atomic_write(&self, path: &Path, data: &[u8]) -> io::Result<()> {
        self.insert(path, OwnedBytes::new(data.to_vec()));
        Ok(())
    }

    /// The index file is synced as a whole.
    fn sync_directory(&self) -> io::Result<()> {
        Ok(())
    }

    fn watch(&self, _: WatchCallback) -> tantivy::Result<WatchHandle> {
        Ok(WatchHandle::empty())
    }
}

/// A piece that is being written. It enters the directory when it is complete.
struct Piece {
    directory: SegmentDirectory,
    path: PathBuf,
    memory: Vec<u8>,
    spill: Option<File>,
}

impl Write for Piece {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.spill {
            Some(file) => file.write(bytes),
            None => self.memory.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl TerminatingWrite for Piece {
    fn terminate_ref(&mut self, _: AntiCallToken) -> io::Result<()> {
        let bytes = match &self.spill {
            Some(file) => crate::file::map(file)?,
            None => OwnedBytes::new(std::mem::take(&mut self.memory)),
        };
        self.directory.insert(&self.path, bytes);
        Ok(())
    }
}
