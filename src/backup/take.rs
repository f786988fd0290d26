//! Taking a backup. A table is copied a piece at a time, each from one pinned view of one shard,
//! and the next piece starts where the last one ended. The manifest is written last.

use std::collections::HashSet;
use std::time::Duration;

use concord_codec::key::KeyHead;
use concord_proto::internal::BackupManifest;
use concord_proto::internal::backup_manifest::Table as SavedTable;
use concord_proto::v1::{
    BackupChunk, BackupPiece, ChunkRequest, ChunkSource, Lease, ListedChunk, PinRangeRequest, PinnedRange, TableSchema,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::claim::{Claim, Work};
use super::repository::{manifest_path, object_path};
use super::{Backup, Meter, OBJECTS_AT_ONCE, Progress, Repository, chunks, manifest, may_begin_again};
use crate::{Client, Error, ErrorKind, Result};

const PRUNE_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// How to take a backup.
#[derive(Clone, Debug, Default)]
pub struct BackupOptions {
    /// Writes every object anew, which also repairs earlier backups whose copies are damaged.
    pub full: bool,
}

/// A backup that was just taken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taken {
    /// Its id and tables.
    pub backup: Backup,
    /// How many objects the repository did not have.
    pub new_objects: u64,
    /// The compressed size of the new objects.
    pub new_bytes: u64,
}

#[derive(Default)]
struct Stored {
    /// The SHA-256 of each object that the repository has.
    names: HashSet<Vec<u8>>,
    new_objects: u64,
    new_bytes: u64,
}

struct Copier<'c> {
    client: &'c Client,
    repository: &'c Repository,
    stored: Mutex<Stored>,
    meter: Meter<'c>,
}

impl Client {
    /// Backs up every table, with all writes that were acknowledged before the call. Only what
    /// the repository lacks is copied.
    pub async fn backup(
        &self,
        repository: &Repository,
        options: &BackupOptions,
        progress: impl Fn(Progress) + Sync,
    ) -> Result<Taken> {
        let claim = Claim::new(repository, Work::Backup);
        claim.during(take(self, repository, &claim, options, &progress)).await
    }
}

async fn take(
    client: &Client,
    repository: &Repository,
    claim: &Claim<'_>,
    options: &BackupOptions,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Taken> {
    loop {
        let (_, live) = claim.abandoned_and_live().await?;
        if live.iter().all(|found| found.work != Work::Prune) {
            break;
        }
        Meter::start("waiting for a prune", None, progress);
        tokio::time::sleep(PRUNE_POLL_INTERVAL).await;
    }
    let (schemas, mut stored) = (client.tables().await?, Stored::default());
    if !options.full {
        stored.names = repository.objects().await?.into_keys().map(Vec::from).collect();
    }
    let meter = Meter::start("backing up", None, progress);
    let (copier, mut tables) = (Copier { client, repository, stored: Mutex::new(stored), meter }, Vec::new());
    for schema in schemas {
        if !schema.is_restoring() {
            let copied = copier.table(schema.table_id).await;
            tables.extend(copied.map_err(|error| error.within(format!("table `{}`", schema.name)))?);
        }
    }

    let manifest = BackupManifest { id: claim.id.clone(), tables };
    let encoded = manifest::encode(&manifest);
    // A backup is never called finished if a restore would refuse its manifest.
    manifest::decode(&claim.id, &encoded)?;
    claim.check()?;
    repository.put(&manifest_path(&claim.id), encoded).await?;
    let Stored { new_objects, new_bytes, .. } = copier.stored.into_inner();
    Ok(Taken { backup: manifest::summarise(&manifest), new_objects, new_bytes })
}

impl Copier<'_> {
    /// `None` if the table was dropped meanwhile.
    async fn table(&self, table_id: i64) -> Result<Option<SavedTable>> {
        let (mut saved, mut start_key) = (SavedTable::default(), KeyHead::FIRST_TAIL.to_vec());
        while start_key != KeyHead::END_TAIL {
            let Some((schema, piece)) = self.piece(table_id, &start_key).await? else { return Ok(None) };
            if piece.start_key != start_key || piece.end_key <= start_key {
                return Err(Error::internal("a node answered with other keys than were asked for"));
            }
            start_key.clone_from(&piece.end_key);
            // Rows fit any later schema, and a restore builds an index where a piece lacks it.
            saved.schema = Some(schema);
            saved.pieces.push(piece);
        }
        Ok(Some(saved))
    }

    async fn piece(&self, table_id: i64, start_key: &[u8]) -> Result<Option<(TableSchema, BackupPiece)>> {
        let mut attempts = 0;
        loop {
            let request = PinRangeRequest { table_id, start_key: start_key.to_vec() };
            let PinnedRange { lease, table, piece } = match self.client.pin_range(request).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let exists = self.client.tables().await?.iter().any(|table| table.table_id == table_id);
                    return if exists { Err(error) } else { Ok(None) };
                }
                other => other?,
            };
            let lease = lease.unwrap_or_default();
            let filled = self.fill(lease, piece.unwrap_or_default()).await;
            // A lease that stays expires by itself.
            drop(self.client.release_lease(lease).await);
            attempts += 1;
            match filled {
                Err(error) if may_begin_again(&error, attempts) => {}
                other => return other.map(|piece| Some((table.unwrap_or_default(), piece))),
            }
        }
    }

    async fn fill(&self, lease: Lease, mut piece: BackupPiece) -> Result<BackupPiece> {
        piece.rows = self.copy(lease, ChunkSource::Rows, 0).await?;
        piece.tombstones = self.copy(lease, ChunkSource::Tombstones, 0).await?;
        for (place, file) in piece.files.iter_mut().enumerate() {
            file.chunks = self.copy(lease, ChunkSource::File, place as u32).await?;
        }
        Ok(piece)
    }

    /// Makes sure that the repository has all chunks of a source, and lists them.
    async fn copy(&self, lease: Lease, source: ChunkSource, file: u32) -> Result<Vec<BackupChunk>> {
        let at = |position| ChunkRequest { lease: Some(lease), source: source.into(), file, position };
        let (mut copied, mut next) = (Vec::new(), Some(Vec::new()));
        while let Some(position) = next {
            let list = self.client.list_chunks(at(position)).await?;
            let keep = |listed: ListedChunk| self.keep(listed.chunk.unwrap_or_default(), at(listed.position));
            let kept: Vec<BackupChunk> =
                stream::iter(list.chunks).map(keep).buffered(OBJECTS_AT_ONCE).try_collect().await?;
            copied.extend(kept);
            next = list.next_position;
        }
        Ok(copied)
    }

    async fn keep(&self, chunk: BackupChunk, request: ChunkRequest) -> Result<BackupChunk> {
        let is_stored = self.stored.lock().names.contains(&chunk.sha256);
        if !is_stored {
            let (compressed, listed) = (self.client.read_chunk(request).await?.compressed, chunk.clone());
            let checked = spawn_blocking(move || chunks::is_sound(&listed, &compressed).then_some(compressed)).await?;
            let compressed = checked.ok_or_else(|| Error::internal("a chunk was damaged on its way from the node"))?;
            let bytes = compressed.len() as u64;
            self.repository.put(&object_path(&chunk.sha256), compressed).await?;
            let mut stored = self.stored.lock();
            if stored.names.insert(chunk.sha256.clone()) {
                stored.new_objects += 1;
                stored.new_bytes += bytes;
            }
        }
        self.meter.add(chunk.bytes);
        Ok(chunk)
    }
}
