//! Copying a whole replica in bounded memory: a header with the full metadata, then the rows,
//! tombstones and delta marks. The receiver fetches the index files that it lacks by itself.
//!
//! The receiver stages the records as SST files. RocksDB cannot ingest them atomically with a
//! write batch, so a synced `PendingInstall` record comes first, and a restart finishes the job.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::sync::Arc;

use bytes::Bytes;
use concord_codec::{Corrupt, KeyRange};
use concord_hooks::failpoint;
use concord_proto::Newer;
use concord_proto::internal::snapshot_chunk::Record as ChunkRecord;
use concord_proto::internal::{PendingInstall, ShardMeta, SnapshotChunk, SnapshotHeader};
use prost::Message;
use rocksdb::{SstFileWriter, WriteBatch};
use tempfile::TempDir;

use crate::delta::mark_range;
use crate::shard::Writing;
use crate::store::{EVERY_REPLICA, Engine, Family, Record};
use crate::tuning::SST_OPTIONS;
use crate::{Fault, FileHold, Shard, ShardState, ShardView, Store, range_of};

pub(crate) const SNAPSHOT_FORMAT: u32 = 1;
const CHUNK_BYTES: usize = 1 << 20;
const SST_BYTES_MAX: u64 = 64 << 20;
const FAMILIES: [Family; 3] = [Family::Rows, Family::Tombstones, Family::Marks];

const DAMAGED: Corrupt = Corrupt("snapshot");

fn records_of(family: Family, shard_id: u64, range: &KeyRange) -> KeyRange {
    if family == Family::Marks { mark_range(shard_id) } else { range.clone() }
}

fn decode_chunk(bytes: Bytes) -> Result<SnapshotChunk, Fault> {
    let length = bytes.len();
    let chunk = SnapshotChunk::decode(bytes)?;
    Newer::check_format("a snapshot", chunk.header.as_ref().map_or(0, |header| header.format), SNAPSHOT_FORMAT)?;
    Newer::check_whole("a snapshot", &chunk, length)?;
    Ok(chunk)
}

/// The chunks of one view of a shard.
pub struct SnapshotExport {
    view: Arc<ShardView>,
    header_sent: bool,
    remaining: VecDeque<(Family, KeyRange)>,
    _files: FileHold,
}

impl SnapshotExport {
    pub fn new(shard: &Shard) -> Self {
        let view = shard.view();
        let range = view.state.range();
        let remaining = FAMILIES.into_iter().map(|family| (family, records_of(family, shard.id, &range))).collect();
        let files = shard.engine.files.hold(view.state.levels.files().map(|file| file.id));
        Self { view, header_sent: false, remaining, _files: files }
    }

    pub fn view(&self) -> &ShardView {
        &self.view
    }

    pub fn next_chunk(&mut self) -> Result<Option<Bytes>, Fault> {
        let mut chunk = SnapshotChunk::default();
        if !std::mem::replace(&mut self.header_sent, true) {
            let header = chunk.header.insert(self.view.header());
            if let Some(meta) = header.meta.as_mut().filter(|_| concord_hooks::planted("snapshot-drops-layout")) {
                self.view.state.levels.encode(meta, true);
                meta.fts_index_metas.clear();
            }
        } else if let Some((family, range)) = self.remaining.pop_front() {
            chunk.family = family.name().to_owned();
            let mut bytes = 0;
            self.view.for_each(family, &range, |key, value| {
                if bytes >= CHUNK_BYTES {
                    self.remaining.push_front((family, KeyRange::new(key, &range.end)));
                    return Ok::<_, Fault>(false);
                }
                bytes += key.len() + value.len();
                chunk
                    .records
                    .push(ChunkRecord { key: Bytes::copy_from_slice(key), value: Bytes::copy_from_slice(value) });
                Ok(true)
            })?;
        } else {
            return Ok(None);
        }
        Ok(Some(chunk.encode_to_vec().into()))
    }
}

/// A snapshot that is being received. Dropping it leaves the shard as it was.
pub struct SnapshotImport {
    claim: Claim,
    shard: Arc<Shard>,
    header: SnapshotHeader,
    state: ShardState,
    folder: TempDir,
    open: Option<(Family, SstFileWriter<'static>)>,
    files_written: usize,
    _files: FileHold,
}

impl SnapshotImport {
    /// Starts from a snapshot's first chunk, if its metadata is valid and its keys are free on this node.
    pub fn new(store: Arc<Store>, shard: Arc<Shard>, first_chunk: Bytes) -> Result<Self, Fault> {
        let header =
            decode_chunk(first_chunk)?.header.filter(|header| header.format == SNAPSHOT_FORMAT).ok_or(DAMAGED)?;
        header.meta.iter().try_for_each(crate::newer::check_meta)?;
        let state = ShardState::decode(header.meta.clone().ok_or(DAMAGED)?).map_err(Fault::Metadata)?;
        if state.descriptor.id != shard.id {
            return Err(DAMAGED.into());
        }
        let claim = Claim::new(store, shard.id, state.range())?;
        let files = shard.engine.files.hold(state.levels.files().map(|file| file.id));
        let folder = TempDir::new_in(&shard.engine.staging)?;
        Ok(Self { claim, shard, header, state, folder, open: None, files_written: 0, _files: files })
    }

    /// What the shard will be.
    pub fn state(&self) -> &ShardState {
        &self.state
    }

    pub fn add_chunk(&mut self, chunk: Bytes) -> Result<(), Fault> {
        let chunk = decode_chunk(chunk)?;
        let family = FAMILIES.into_iter().find(|family| family.name() == chunk.family).ok_or(DAMAGED)?;
        let range = records_of(family, self.shard.id, &self.state.range());
        if !chunk.records.iter().all(|record| range.contains(&record.key)) {
            return Err(DAMAGED.into());
        } else if chunk.records.is_empty() {
            return Ok(());
        }
        if self.open.as_ref().is_some_and(|(open, writer)| *open != family || writer.file_size() >= SST_BYTES_MAX) {
            self.close_file()?;
        }
        let (_, writer) = match &mut self.open {
            Some(open) => open,
            none => {
                let writer = SstFileWriter::create(&SST_OPTIONS);
                writer.open(self.folder.path().join(format!("{:06}.{}", self.files_written, family.name())))?;
                self.files_written += 1;
                none.insert((family, writer))
            }
        };
        Ok(chunk.records.iter().try_for_each(|record| writer.put(&record.key, &record.value))?)
    }

    fn close_file(&mut self) -> Result<(), Fault> {
        Ok(self.open.take().map_or(Ok(()), |(_, mut writer)| writer.finish())?)
    }

    /// Replaces the shard's state with the snapshot, durably.
    pub fn install(mut self) -> Result<(), Fault> {
        self.close_file()?;
        let (shard, engine) = (&self.shard, &self.shard.engine);
        for folder in [self.folder.path(), &engine.staging] {
            File::open(folder)?.sync_all()?;
        }
        let writing = shard.writing.lock();
        if *writing == Writing::Retired {
            return Err(Fault::Removed(shard.id));
        }
        let store = &self.claim.store;
        let absorbed = absorbed_by(store, shard.id, &self.state.range())?;
        let mut absorbed_writing: Vec<_> = absorbed.iter().map(|source| source.writing.lock()).collect();

        let folder = self.folder.keep().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let pending = PendingInstall {
            header: Some(self.header),
            folder,
            absorbed: absorbed.iter().map(|source| source.id).collect(),
        };
        failpoint("snapshot-staged");
        engine.db.put(Record::PendingInstall.key(shard.id), pending.encode_to_vec())?;
        engine.sync()?;
        finish_install(engine, shard.id)?;

        shard.reload()?;
        absorbed_writing.iter_mut().for_each(|writing| **writing = Writing::Retired);
        store.shards.write().retain(|id, _| !pending.absorbed.contains(id));
        Ok(())
    }
}

/// Keeps other snapshots out of a key range, as one node never has a key in two replicas.
struct Claim {
    store: Arc<Store>,
    shard_id: u64,
}

impl Claim {
    fn new(store: Arc<Store>, shard_id: u64, range: KeyRange) -> Result<Self, Fault> {
        let mut claims = store.claims.lock();
        if let Some((&other, _)) =
            claims.iter().find(|(other, claimed)| **other == shard_id || claimed.overlaps(&range))
        {
            return Err(Fault::Overlap(other));
        }
        absorbed_by(&store, shard_id, &range)?;
        claims.insert(shard_id, range);
        drop(claims);
        Ok(Self { store, shard_id })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.store.claims.lock().remove(&self.shard_id);
    }
}

/// The other local replicas in the range of a shard's snapshot. Each must be frozen for a merge
/// into that shard, as only then does the snapshot prove that it is gone.
fn absorbed_by(store: &Store, shard_id: u64, range: &KeyRange) -> Result<Vec<Arc<Shard>>, Fault> {
    let shards = store.shards.read();
    let overlapping =
        shards.values().filter(|other| other.id != shard_id && other.view().state.range().overlaps(range));
    let absorbed = |other: &Arc<Shard>| match other.view().state.frozen_by().and_then(|merge| merge.target.as_ref()) {
        Some(target) if target.id == shard_id => Ok(other.clone()),
        _ => Err(Fault::Overlap(other.id)),
    };
    overlapping.map(absorbed).collect()
}

/// Carries out a shard's pending install, if it has one. It can be repeated after a crash at any step.
pub(crate) fn finish_install(engine: &Engine, shard_id: u64) -> Result<(), Fault> {
    let Some(pending) = engine.record::<PendingInstall>(Record::PendingInstall, shard_id)? else { return Ok(()) };
    let Some(SnapshotHeader { meta: Some(meta), progress: Some(progress), .. }) = pending.header else {
        return Err(DAMAGED.into());
    };
    let mut batch = WriteBatch::default();
    for id in pending.absorbed.iter().copied().chain([shard_id]) {
        let replaced: ShardMeta = engine.record(Record::Meta, id)?.unwrap_or_default();
        engine.clear(&mut batch, &range_of(&replaced.descriptor.unwrap_or_default()));
        engine.clear_marks(&mut batch, id);
    }
    engine.clear(&mut batch, &range_of(&meta.descriptor.clone().unwrap_or_default()));
    engine.db.write(batch)?;
    failpoint("snapshot-cleared");

    let folder = engine.staging.join(pending.folder);
    FAMILIES.into_iter().try_for_each(|family| engine.move_in(&folder, family))?;

    failpoint("snapshot-ingested");
    let mut batch = WriteBatch::default();
    pending.absorbed.iter().for_each(|&id| engine.bury(&mut batch, id, EVERY_REPLICA));
    batch.put(Record::Meta.key(shard_id), meta.encode_to_vec());
    batch.put(Record::Progress.key(shard_id), progress.encode_to_vec());
    batch.delete(Record::PendingInstall.key(shard_id));
    engine.db.write(batch)?;
    engine.sync()?;
    Ok(fs::remove_dir_all(folder)?)
}
