//! The data folder: its lock, and the file that says which node of which cluster it is.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use concord_hooks::failpoint;
use concord_proto::Newer;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// Covers all that the folder holds. Index files and rows carry their own as well.
const FORMAT: u32 = 1;
const IDENTITY_FILE: &str = "node.json";
const LOCK_FILE: &str = "lock";
pub(crate) const LOG_FOLDER: &str = "raft";
pub(super) const STATE_FOLDER: &str = "state";
const DATABASES: [&str; 2] = [LOG_FOLDER, STATE_FOLDER];
/// Where a recovery makes the databases that replace those.
pub(super) const RECOVERY_FOLDER: &str = "recovery";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u32,
    pub folder_id: u64,
    pub member: Option<Membership>,
    /// The ids that the node's cluster had before each recovery from a lost majority.
    #[serde(default)]
    pub former_cluster_ids: Vec<u64>,
    /// A recovery is decided, and its databases have yet to be moved into place.
    #[serde(default)]
    pub recovering: bool,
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
        let identity = Identity { format: FORMAT, folder_id: rand::random(), ..Identity::default() };
        let mut folder =
            Self { path: path.to_owned(), identity, lock: Arc::new(FolderLock { _file: file, _released: sender }) };
        match fs::read(path.join(IDENTITY_FILE)) {
            Ok(stored) => folder.identity = read_identity(&stored).map_err(|error| error.within(&shown))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => folder.save().map_err(failed)?,
            Err(error) => return Err(failed(error)),
        }
        folder.settle_recovery().map_err(failed)?;
        folder.check_databases()?;
        Ok((folder, released))
    }

    /// Locks the folder of a node that belongs to a cluster, and makes nothing.
    pub(super) fn open_member(path: &Path) -> Result<(Self, Membership)> {
        let no_member = || Error::invalid(format!("{} is not the data folder of a cluster's node", path.display()));
        if !path.join(IDENTITY_FILE).exists() {
            return Err(no_member());
        }
        let (folder, _) = Self::open(path)?;
        let membership = folder.identity.member.clone().ok_or_else(no_member)?;
        Ok((folder, membership))
    }

    /// Makes this a node of the recovered cluster, with the databases in [`RECOVERY_FOLDER`]. Saving
    /// the identity decides that; the next [`Self::open`] finishes whatever a crash has left undone.
    pub(super) fn commit_recovery(&mut self, cluster_id: u64) -> io::Result<()> {
        if let Some(member) = &mut self.identity.member {
            self.identity.former_cluster_ids.push(std::mem::replace(&mut member.cluster_id, cluster_id));
            member.first_peers.clear();
        }
        self.identity.recovering = true;
        self.save()?;
        self.settle_recovery()
    }

    /// Finishes a recovery that was decided, and removes what is left of any.
    fn settle_recovery(&mut self) -> io::Result<()> {
        let recovery = self.path.join(RECOVERY_FOLDER);
        if self.identity.recovering {
            for name in DATABASES.into_iter().filter(|name| recovery.join(name).exists()) {
                remove_if_present(&self.path.join(name))?;
                failpoint("recovery-replacing");
                fs::rename(recovery.join(name), self.path.join(name))?;
                File::open(&self.path)?.sync_all()?;
            }
            self.identity.recovering = false;
            self.save()?;
        }
        remove_if_present(&recovery)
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

fn remove_if_present(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

fn read_identity(stored: &[u8]) -> Result<Identity> {
    /// All that every version's file has in common.
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = |error: serde_json::Error| Error::internal(format!("{IDENTITY_FILE} is damaged: {error}"));
    let Versioned { format } = serde_json::from_slice(stored).map_err(damaged)?;
    Newer::check_format("a data folder", format, FORMAT).map_err(Error::conflict)?;
    serde_json::from_slice(stored).map_err(damaged)
}
