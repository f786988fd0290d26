//! Restoring a backup. All that is needed is verified first. The tables are then filled under
//! names of their own, a piece at a time, and get their real names together at the end.

use concord_codec::key::KeyHead;
use concord_proto::internal::BackupManifest;
use concord_proto::v1::{
    BackupChunk, BackupPiece, BeginRestoreRequest, Lease, RestoreIndexesRequest, RestoreRowsRequest, RestoredTables,
    SendIndexFileRequest, SplitRestoredRequest,
};
use concord_shard::CHUNK_BYTES_MAX;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Backup, Meter, OBJECTS_AT_ONCE, Progress, Repository, manifest, may_begin_again};
use crate::catalog::name_is_taken;
use crate::{Client, Error, ErrorKind, Result};

/// One is read from the repository while the other is applied.
const BATCHES_AT_ONCE: usize = 2;

/// What to restore.
#[derive(Clone, Debug, Default)]
pub struct RestoreOptions {
    /// The backup's id. By default, the newest finished one.
    pub backup: Option<String>,
    /// Only this table.
    pub table: Option<String>,
    /// A new name for that table.
    pub rename: Option<String>,
}

struct Filler<'f> {
    client: &'f Client,
    repository: &'f Repository,
    meter: Meter<'f>,
}

impl Client {
    /// Restores tables that the cluster does not have, and returns them under their new names.
    /// A damaged or unfinished backup is refused before anything changes.
    pub async fn restore(
        &self,
        repository: &Repository,
        options: &RestoreOptions,
        progress: impl Fn(Progress) + Sync,
    ) -> Result<Backup> {
        let manifest = choose(repository.manifest(options.backup.as_deref()).await?, options)?;
        let tables: Vec<_> = manifest.tables.iter().filter_map(|table| table.schema.clone()).collect();
        // The catalog checks this too, but only after the whole backup has been read.
        let existing = self.tables().await?;
        if let Some(taken) = existing.iter().find(|other| tables.iter().any(|table| table.name == other.name)) {
            return Err(name_is_taken(&taken.name).into());
        }
        repository.verify_chunks(&manifest, &progress).await?;

        let total_bytes: u64 = manifest::chunks_of(&manifest.tables).map(|chunk| chunk.bytes).sum();
        let begun = self.begin_restore(BeginRestoreRequest { tables }).await?;
        let filler =
            Filler { client: self, repository, meter: Meter::start("restoring", Some(total_bytes), &progress) };
        if let Err(error) = filler.fill(&manifest, &begun).await {
            // If this fails too, the next restore of the same names takes their place.
            drop(self.abort_restore(begun).await);
            return Err(error);
        }
        Ok(manifest::summarise(&manifest))
    }
}

/// Leaves the tables that are asked for, with the names that they are to get.
fn choose(mut manifest: BackupManifest, options: &RestoreOptions) -> Result<BackupManifest> {
    let Some(name) = &options.table else {
        return match options.rename {
            Some(_) => Err(Error::invalid("only one table can be given a new name; say which")),
            None => Ok(manifest),
        };
    };
    let names: Vec<&str> = manifest.tables.iter().map(manifest::name_of).collect();
    let Some(place) = names.iter().position(|other| other == name) else {
        let message = format!("backup {} has no table `{name:.80}`; it has [{}]", manifest.id, names.join(", "));
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    let mut table = manifest.tables.swap_remove(place);
    if let (Some(schema), Some(new_name)) = (&mut table.schema, &options.rename) {
        schema.name.clone_from(new_name);
    }
    Ok(BackupManifest { tables: vec![table], ..manifest })
}

/// Neighbouring chunks, as many as fit the size of the largest one.
fn batches(chunks: &[BackupChunk]) -> Vec<Vec<BackupChunk>> {
    let (mut batches, mut bytes): (Vec<Vec<BackupChunk>>, u64) = (Vec::new(), 0);
    for chunk in chunks {
        bytes += chunk.bytes;
        match batches.last_mut() {
            Some(batch) if bytes <= CHUNK_BYTES_MAX as u64 => batch.push(chunk.clone()),
            _ => {
                batches.push(vec![chunk.clone()]);
                bytes = chunk.bytes;
            }
        }
    }
    batches
}

impl Filler<'_> {
    async fn fill(&self, manifest: &BackupManifest, begun: &RestoredTables) -> Result<()> {
        for (table, &table_id) in manifest.tables.iter().zip(&begun.table_ids) {
            for piece in &table.pieces {
                let restored = self.piece(table_id, piece).await;
                restored.map_err(|error| error.within(format!("table `{}`", manifest::name_of(table))))?;
            }
        }
        self.client.finish_restore(begun.clone()).await.map(drop)
    }

    async fn piece(&self, table_id: i64, piece: &BackupPiece) -> Result<()> {
        if piece.end_key != KeyHead::END_TAIL {
            self.client.split_restored(SplitRestoredRequest { table_id, key: piece.end_key.clone() }).await?;
        }
        let all = [batches(&piece.rows), batches(&piece.tombstones)].concat();
        let send = |batch: Vec<BackupChunk>| self.send_rows(table_id, batch);
        stream::iter(all).map(send).buffer_unordered(BATCHES_AT_ONCE).try_collect::<()>().await?;

        let mut attempts = 0;
        loop {
            let mut lease = None;
            let sent = self.send_indexes(table_id, piece, &mut lease).await;
            if let Some(lease) = lease {
                // A lease that stays expires by itself.
                drop(self.client.release_lease(lease).await);
            }
            attempts += 1;
            match sent {
                Err(error) if may_begin_again(&error, attempts) => {}
                other => return other,
            }
        }
    }

    async fn send_rows(&self, table_id: i64, batch: Vec<BackupChunk>) -> Result<()> {
        let bytes: u64 = batch.iter().map(|chunk| chunk.bytes).sum();
        let read = |chunk: BackupChunk| async move { self.repository.read_chunk(&chunk).await };
        let chunks = stream::iter(batch).map(read).buffered(OBJECTS_AT_ONCE).try_collect().await?;
        self.client.restore_rows(RestoreRowsRequest { table_id, chunks }).await?;
        self.meter.add(bytes);
        Ok(())
    }

    /// Leaves in `lease` the one that the files were sent under.
    async fn send_indexes(&self, table_id: i64, piece: &BackupPiece, lease: &mut Option<Lease>) -> Result<()> {
        for (place, file) in piece.files.iter().enumerate() {
            let mut offset = 0;
            for chunk in &file.chunks {
                let request = SendIndexFileRequest {
                    lease: *lease,
                    file: place as u32,
                    file_bytes: file.bytes,
                    file_crc32: file.crc32,
                    offset,
                    compressed: self.repository.read_chunk(chunk).await?,
                };
                *lease = Some(self.client.send_index_file(request).await?);
                offset += chunk.bytes;
                self.meter.add(chunk.bytes);
            }
        }
        let (start_key, end_key, indexes) = (piece.start_key.clone(), piece.end_key.clone(), piece.indexes.clone());
        let piece = Some(BackupPiece { start_key, end_key, indexes, ..BackupPiece::default() });
        self.client.restore_indexes(RestoreIndexesRequest { table_id, lease: *lease, piece }).await.map(drop)
    }
}
