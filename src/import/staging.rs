//! The import files that clients have sent to this node. They are named by ids that it draws, so
//! no caller can make it open a path.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::internal::{InputPiece, ReadInputRequest};
use concord_proto::v1::{ImportState, StageFileRequest, StagedFile};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::catalog::Catalog;
use crate::member::Member;
use crate::{Error, ErrorKind, Result};

/// A file that no job takes up is removed once no file has grown for this long, as a folder is sent file by file.
const SILENCE_MAX: Duration = Duration::from_secs(3600);
const UNUSED_TIME_MAX: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Staging {
    folder: PathBuf,
    /// Every file, and when it last grew.
    written: Mutex<HashMap<u64, Instant>>,
}

impl Staging {
    pub fn open(data: &Path) -> io::Result<Self> {
        let (folder, mut written) = (data.join("imports"), HashMap::new());
        fs::create_dir_all(&folder)?;
        for entry in fs::read_dir(&folder)? {
            let id = entry?.file_name().to_str().and_then(|name| u64::from_str_radix(name, 16).ok());
            written.extend(id.map(|id| (id, Instant::now())));
        }
        Ok(Self { folder, written: Mutex::new(written) })
    }

    fn path(&self, file_id: u64) -> PathBuf {
        self.folder.join(format!("{file_id:016x}"))
    }

    fn existing(&self, file_id: u64) -> Result<PathBuf> {
        let gone = || Error::new(ErrorKind::NotFound, "the node no longer has the staged file; send it again");
        self.written.lock().contains_key(&file_id).then(|| self.path(file_id)).ok_or_else(gone)
    }

    async fn write(&self, piece: StageFileRequest) -> Result<u64> {
        let file_id = piece.file.map_or_else(rand::random, |file| file.file_id);
        let path = if piece.file.is_some() { self.existing(file_id)? } else { self.path(file_id) };
        self.written.lock().insert(file_id, Instant::now());
        let folder = self.folder.clone();
        let write = move || {
            let file = File::options().write(true).create(piece.file.is_none()).truncate(false).open(path)?;
            let bytes = file.metadata()?.len();
            if piece.offset > bytes {
                return Err(Error::invalid(format!("the node has only {bytes} bytes of the file; send it again")));
            }
            file.write_all_at(&piece.data, piece.offset)?;
            if piece.last {
                file.sync_all()?;
                File::open(folder)?.sync_all()?;
            }
            Ok(file_id)
        };
        spawn_blocking(write).await?
    }

    /// As many of the bytes as the file has.
    pub async fn read(&self, request: ReadInputRequest) -> Result<InputPiece> {
        let path = self.existing(request.file_id)?;
        let read = move || {
            let file = File::open(path)?;
            let file_bytes = file.metadata()?.len();
            let bytes = request.bytes.min(file_bytes.saturating_sub(request.offset)).min(2 * MESSAGE_BYTES_MAX as u64);
            let mut data = vec![0; bytes as usize];
            file.read_exact_at(&mut data, request.offset)?;
            Ok(InputPiece { data: data.into(), file_bytes })
        };
        spawn_blocking(read).await?
    }

    /// Removes the files whose jobs have ended, and those that no job has come for.
    pub(super) async fn sweep(&self, catalog: &Catalog) -> Result<()> {
        let mut in_use: HashMap<u64, bool> = HashMap::new();
        for job in catalog.state.imports.iter().filter(|_| !self.written.lock().is_empty()) {
            for file in job.tasks.iter().filter_map(|task| task.input.as_ref()?.staged) {
                *in_use.entry(file.file_id).or_default() |= job.state() == ImportState::Running;
            }
        }
        let is_silent = self.written.lock().values().all(|written| written.elapsed() >= SILENCE_MAX);
        let is_spent = |(id, written): &(&u64, &Instant)| {
            in_use.get(id).map_or_else(|| is_silent || written.elapsed() >= UNUSED_TIME_MAX, |in_use| !in_use)
        };
        let spent: Vec<u64> = self.written.lock().iter().filter(is_spent).map(|(id, _)| *id).collect();
        for file_id in spent {
            match tokio::fs::remove_file(self.path(file_id)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => self.written.lock().remove(&file_id),
            };
        }
        Ok(())
    }
}

impl Member {
    pub async fn stage_input_here(&self, piece: StageFileRequest) -> Result<StagedFile> {
        if self.is_low_on_disk() {
            return Err(Error::exhausted(format!(
                "node {} is nearly out of disk; free some, or import from S3",
                self.id()
            )));
        }
        Ok(StagedFile { node_id: self.id(), file_id: self.staging.write(piece).await? })
    }
}
