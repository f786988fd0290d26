//! The data folder: its lock, and the file that says which node of which cluster it is.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// Covers all that the folder holds. Index files and rows carry their own as well.
const FORMAT: u32 = 1;
const IDENTITY_FILE: &str = "node.json";
const LOCK_FILE: &str = "lock";
pub(crate) const LOG_FOLDER: &str = "raft";
const DATABASES: [&str; 2] = [LOG_FOLDER, "state"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u32,
    pub folder_id: u64,
    pub member: Option<Membership>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub cluster_id: u64,
    pub node_id: u64,
    /// The nodes' addresses when this one joined, for until it has the catalog.
    pub first_peers: BTreeMap<u64, String>,
}

/// Keeps other processes out of the folder for as long as anything in it is open.
pub(crate) struct FolderLock {
    _file: File,
    _released: oneshot::Sender<()>,
}

pub(crate) struct Folder {
    pub path: PathBuf,
    pub identity: Identity,
    pub lock: Arc<FolderLock>,
}

impl Folder {
    /// Locks the folder, making it if need be. The receiver ends when the lock is released.
    pub fn open(path: &Path) -> Result<(Self, oneshot::Receiver<()>)> {
        let shown = path.display();
        let failed = |error: io::Error| Error::invalid(format!("cannot use the data folder {shown}: {error}"));
        fs::create_dir_all(path).map_err(failed)?;
        let is_foreign = |entry: fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            !(name.starts_with('.') || [LOCK_FILE, "lost+found"].contains(&name.as_str()))
        };
        if !path.join(IDENTITY_FILE).exists() && fs::read_dir(path).map_err(failed)?.flatten().any(is_foreign) {
            return Err(Error::conflict(format!(
                "{shown} is not empty, and has no {IDENTITY_FILE}; give a new node an empty folder"
            )));
        }
        let file = File::create(path.join(LOCK_FILE)).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::conflict(format!("the data folder {shown} is in use by another node")),
            TryLockError::Error(error) => failed(error),
        })?;

        let (sender, released) = oneshot::channel();
        let identity = Identity { format: FORMAT, folder_id: rand::random(), member: None };
        let mut folder =
            Self { path: path.to_owned(), identity, lock: Arc::new(FolderLock { _file: file, _released: sender }) };
        match fs::read(path.join(IDENTITY_FILE)) {
            Ok(stored) => folder.identity = read_identity(&stored).map_err(|error| error.within(&shown))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => folder.save().map_err(failed)?,
            Err(error) => return Err(failed(error)),
        }
        folder.check_databases()?;
        Ok((folder, released))
    }

    fn check_databases(&self) -> Result<()> {
        for database in DATABASES.map(|name| self.path.join(name)) {
            match self.identity.member {
                // A node that forgot its votes or its log could help to lose an acknowledged write.
                Some(_) if !database.join("CURRENT").exists() => {
                    return Err(Error::conflict(format!(
                        "{} is missing or empty; empty the whole data folder, and join as a new node",
                        database.display()
                    )));
                }
                // Left by a founding or joining that was cut short before it was recorded.
                None if database.exists() => fs::remove_dir_all(database)?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn save(&self) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all(&serde_json::to_vec_pretty(&self.identity)?)?;
        file.as_file().sync_all()?;
        file.persist(self.path.join(IDENTITY_FILE))?;
        File::open(&self.path)?.sync_all()
    }
}

fn read_identity(stored: &[u8]) -> Result<Identity> {
    let damaged = |error| Error::internal(format!("{IDENTITY_FILE} is damaged: {error}"));
    let json: serde_json::Value = serde_json::from_slice(stored).map_err(damaged)?;
    if json["format"] != FORMAT {
        return Err(Error::conflict(format!(
            "the data has format {}, which needs a newer version of Concord",
            json["format"]
        )));
    }
    serde_json::from_value(json).map_err(damaged)
}
