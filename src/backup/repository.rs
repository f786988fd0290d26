//! Where backups are kept. `objects/` has each chunk once, under its SHA-256, and `backups/` has a
//! manifest for each finished backup. `claims/` tells of backups and prunes that are running.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use concord_proto::internal::BackupManifest;
use concord_proto::v1::BackupChunk;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::task::spawn_blocking;

use super::chunks::{self, DIGEST_BYTES};
use super::claim::Work;
use super::{Backup, BackupState, Meter, OBJECTS_AT_ONCE, Progress, manifest};
use crate::s3::{open_folder, without_body};
use crate::{Error, ErrorKind, Result};

const OBJECTS: &str = "objects";
const MANIFESTS: &str = "backups";

/// A folder, or a folder in an S3 bucket, that holds backups.
#[derive(Clone)]
pub struct Repository {
    store: Arc<dyn ObjectStore>,
    location: String,
}

impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Repository").field(&self.location).finish()
    }
}

pub(super) fn object_path(sha256: &[u8]) -> Path {
    let name = hex::encode(sha256);
    Path::from_iter([OBJECTS, name.get(..2).unwrap_or_default(), &name])
}

pub(super) fn manifest_path(id: &str) -> Path {
    Path::from_iter([MANIFESTS, id])
}

/// Makes a folder, and syncs its entry and those of the folders above it that are new.
fn create_folder(folder: &std::path::Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(new).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Repository {
    /// Opens `s3://BUCKET/FOLDER`, with the `AWS_*` settings of this process, or a folder that exists.
    pub fn open(location: &str) -> Result<Self> {
        let store: Arc<dyn ObjectStore> = match location.split_once("://") {
            Some(("s3", _)) => Arc::new(open_folder(location)?),
            Some(_) => return Err(Error::invalid("backups are kept in a folder, or at s3://BUCKET/FOLDER")),
            None if !std::path::Path::new(location).is_dir() => {
                return Err(Error::new(ErrorKind::NotFound, format!("there is no folder `{location}`")));
            }
            None => Arc::new(LocalFileSystem::new_with_prefix(location).map_err(Error::invalid)?.with_fsync(true)),
        };
        Ok(Self { store, location: location.to_owned() })
    }

    /// Like [`Self::open`], but makes the folder if there is none.
    pub fn create(location: &str) -> Result<Self> {
        if !location.contains("://") {
            let failed = |error| Error::invalid(format!("cannot make the folder `{location}`: {error}"));
            create_folder(location.as_ref()).map_err(failed)?;
        }
        Self::open(location)
    }

    /// The backups, oldest first. This reads only their manifests.
    pub async fn list(&self) -> Result<Vec<Backup>> {
        let unfinished = |id: &str, state| Backup { id: id.to_owned(), state, tables: Vec::new() };
        let mut backups = BTreeMap::new();
        for claim in self.claims().await?.into_iter().filter(|claim| claim.work == Work::Backup) {
            backups.insert(claim.id.clone(), unfinished(&claim.id, BackupState::Unfinished));
        }
        for id in self.finished_ids().await? {
            let Some(stored) = self.get(&manifest_path(&id)).await? else { continue };
            let backup = match manifest::decode(&id, &stored) {
                Ok(manifest) => manifest::summarise(&manifest),
                Err(error) => unfinished(&id, BackupState::Unreadable(error.to_string())),
            };
            backups.insert(id, backup);
        }
        Ok(backups.into_values().collect())
    }

    /// Reads all of a backup, by default the newest finished one, and fails unless it is sound.
    pub async fn verify(&self, id: Option<&str>, progress: impl Fn(Progress) + Sync) -> Result<Backup> {
        let manifest = self.manifest(id).await?;
        self.verify_chunks(&manifest, &progress).await?;
        Ok(manifest::summarise(&manifest))
    }

    pub(super) async fn verify_chunks(
        &self,
        manifest: &BackupManifest,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<()> {
        let mut wanted: Vec<BackupChunk> = manifest::chunks_of(&manifest.tables).cloned().collect();
        wanted.sort_unstable_by(|a, b| a.sha256.cmp(&b.sha256));
        wanted.dedup();
        let meter = &Meter::start("verifying", Some(wanted.iter().map(|chunk| chunk.bytes).sum()), progress);
        let verify = |chunk: BackupChunk| async move { self.read_chunk(&chunk).await.map(|_| meter.add(chunk.bytes)) };
        let verified: Result<()> = stream::iter(wanted).map(verify).buffered(OBJECTS_AT_ONCE).try_collect().await;
        verified.map_err(|error| error.within(format!("backup {}", manifest.id)))
    }

    /// Of the backups that have a manifest, oldest first.
    pub(super) async fn finished_ids(&self) -> Result<Vec<String>> {
        let listed = self.list_folder(MANIFESTS).await?;
        let named = listed.iter().filter_map(|object| object.location.filename());
        let mut ids: Vec<String> = named.filter(|name| is_id(name)).map(str::to_owned).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub(super) fn no_backup(&self, id: &str) -> Error {
        let message = format!("`{}` has no backup {id:.80}; `concord backup list` shows them", self.location);
        Error::new(ErrorKind::NotFound, message)
    }

    /// By default that of the newest finished backup.
    pub(super) async fn manifest(&self, id: Option<&str>) -> Result<BackupManifest> {
        let none = || Error::new(ErrorKind::NotFound, format!("`{}` has no finished backup", self.location));
        let id = match id {
            Some(id) if !is_id(id) => return Err(self.no_backup(id)),
            Some(id) => id.to_owned(),
            None => self.finished_ids().await?.pop().ok_or_else(none)?,
        };
        if let Some(stored) = self.get(&manifest_path(&id)).await? {
            manifest::decode(&id, &stored)
        } else if self.claims().await?.iter().any(|claim| claim.id == id) {
            Err(Error::conflict(format!("backup {id} is unfinished: it is running, or was killed")))
        } else {
            Err(self.no_backup(&id))
        }
    }

    /// The stored size of each object, by its SHA-256. Other files in their folder are not ours.
    pub(super) async fn objects(&self) -> Result<HashMap<[u8; DIGEST_BYTES], u64>> {
        let (mut listed, mut objects) = (self.store.list(Some(&Path::from(OBJECTS))), HashMap::new());
        while let Some(object) = listed.try_next().await.map_err(|error| self.failed(error))? {
            let mut sha256 = [0; DIGEST_BYTES];
            let is_named = hex::decode_to_slice(object.location.filename().unwrap_or_default(), &mut sha256).is_ok();
            if is_named && object.location == object_path(&sha256) {
                objects.insert(sha256, object.size);
            }
        }
        Ok(objects)
    }

    /// A chunk's stored form, verified.
    pub(super) async fn read_chunk(&self, chunk: &BackupChunk) -> Result<Vec<u8>> {
        let (path, chunk) = (object_path(&chunk.sha256), chunk.clone());
        let stored = self.get(&path).await?.ok_or_else(|| Error::invalid(format!("{path} is missing")))?;
        let checked = spawn_blocking(move || chunks::is_sound(&chunk, &stored).then(|| Vec::from(stored))).await?;
        checked.ok_or_else(|| Error::invalid(format!("{path} is damaged")))
    }

    /// Without the folders in it, one of which may be another repository.
    pub(super) async fn list_folder(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        let listed = self.store.list_with_delimiter(Some(&Path::from(folder))).await;
        Ok(listed.map_err(|error| self.failed(error))?.objects)
    }

    async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.store.get(path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| self.failed(error)),
        }
    }

    /// The object appears whole or not at all, and is durable when this returns.
    pub(super) async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        self.store.put(path, bytes.into()).await.map(drop).map_err(|error| self.failed(error))
    }

    pub(super) async fn delete(&self, path: &Path) -> Result<()> {
        match self.store.delete(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            other => other.map_err(|error| self.failed(error)),
        }
    }

    fn failed(&self, error: object_store::Error) -> Error {
        let error = match error {
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
                Error::conflict("S3 refused the credentials; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
            }
            error => Error::unavailable(without_body(&error.to_string())),
        };
        error.within(&self.location)
    }
}

/// The time in UTC to the millisecond, and a number that tells two clients apart.
pub(super) fn new_id() -> String {
    format!("{}-{:04x}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"), rand::random::<u16>())
}

/// Whether a name has the shape of an id. Any other file beside the manifests is left alone.
pub(super) fn is_id(name: &str) -> bool {
    const SHAPE: &str = "00000000T000000.000Z-0000";
    let fits = |(given, shape): (u8, u8)| if shape == b'0' { given.is_ascii_hexdigit() } else { given == shape };
    name.len() == SHAPE.len() && name.bytes().zip(SHAPE.bytes()).all(fits)
}
