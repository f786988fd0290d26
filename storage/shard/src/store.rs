//! A node's replicated state: one RocksDB for all of its shards, and their index files.
//!
//! Writes go to RocksDB's write-ahead log unsynced, as the Raft log already has them. A crash may
//! lose a suffix of them, so whoever forgets log entries or files calls [`Store::sync`] first.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use concord_codec::KeyRange;
use concord_hooks::failpoint;
use concord_proto::Newer;
use concord_proto::internal::{Position, SchemaSet, ShardDescriptor, ShardMeta, ShardProgress};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use rocksdb::{Cache, ColumnFamily, ColumnFamilyDescriptor, DB, IngestExternalFileOptions, IteratorMode, WriteBatch};
use tempfile::TempDir;

use crate::compression::Compacting;
use crate::delta::mark_range;
use crate::shard::Writing;
use crate::{Fault, FileStore, RowFiles, Settings, Shard, tuning};

/// RocksDB's column families.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    /// Each shard's [`Record`]s, and the node's own.
    Records,
    Rows,
    /// Row key to the version of its delete.
    Tombstones,
    /// Shard id and sequence number to a `DeltaMark`.
    Marks,
}

impl Family {
    pub const ALL: [Self; 4] = [Self::Records, Self::Rows, Self::Tombstones, Self::Marks];

    pub fn name(self) -> &'static str {
        match self {
            Self::Records => "default",
            Self::Rows => "rows",
            Self::Tombstones => "tombstones",
            Self::Marks => "marks",
        }
    }
}

/// What the `Records` family holds for a shard.
#[derive(Clone, Copy)]
pub(crate) enum Record {
    Meta = b'm' as isize,
    Progress = b'p' as isize,
    PendingInstall = b'i' as isize,
    PendingIngest = b'r' as isize,
    /// The highest replica id that was removed from this node.
    Grave = b'g' as isize,
}

/// The grave of a shard that was merged away.
pub(crate) const EVERY_REPLICA: u64 = u64::MAX;

const SHARD_RECORDS: u8 = b's';
const NODE_RECORDS: u8 = b'n';
/// With the name of an SST file that is yet to be compressed.
pub(crate) const MOVED_IN_RECORDS: u8 = b'u';

impl Record {
    pub fn key(self, shard_id: u64) -> Vec<u8> {
        [&[SHARD_RECORDS][..], &shard_id.to_be_bytes(), &[self as u8]].concat()
    }
}

/// The database and the folders beside it.
pub(crate) struct Engine {
    pub db: DB,
    pub files: Arc<FileStore>,
    pub row_files: Arc<RowFiles>,
    /// SST files on their way into the database.
    pub staging: PathBuf,
    pub settings: Settings,
    /// Key ranges whose rows were dropped, and whose disk space is not yet free.
    pub cleared: Mutex<Vec<KeyRange>>,
    /// Set once a reader has met a row of a newer format.
    pub newer: OnceLock<Newer>,
    /// Last, so that it goes after the database has closed.
    _lock: Box<dyn Send + Sync>,
}

impl Engine {
    fn open(folder: &Path, settings: Settings, lock: Box<dyn Send + Sync>) -> Result<Self, Fault> {
        let options = tuning::database_options(&settings)?;
        let cache = Cache::new_hyper_clock_cache(settings.row_cache_bytes, 0);
        let describe = |family: Family| {
            Ok(ColumnFamilyDescriptor::new(family.name(), tuning::family_options(family, &settings, &cache)?))
        };
        let families = Family::ALL.into_iter().map(describe).collect::<Result<Vec<_>, Fault>>()?;
        let staging = folder.join("staging");
        fs::create_dir_all(&staging)?;
        let db = DB::open_cf_descriptors(&options, folder.join("state"), families)?;
        Ok(Self {
            db,
            files: FileStore::open(&folder.join("files"))?,
            row_files: RowFiles::open(&folder.join("rows"))?,
            staging,
            settings,
            cleared: Default::default(),
            newer: OnceLock::new(),
            _lock: lock,
        })
    }

    pub fn family(&self, family: Family) -> &ColumnFamily {
        self.db.cf_handle(family.name()).expect("every family is opened with the database")
    }

    pub fn record<M: Message + Default>(&self, record: Record, shard_id: u64) -> Result<Option<M>, Fault> {
        let Some(stored) = self.db.get_pinned(record.key(shard_id))? else { return Ok(None) };
        let decoded = M::decode(&stored[..])?;
        Newer::check_whole("a shard's record", &decoded, stored.len())?;
        Ok(Some(decoded))
    }

    fn shards_with(&self, record: Record) -> Result<Vec<u64>, Fault> {
        let mut ids = Vec::new();
        for entry in self.db.iterator(IteratorMode::Start) {
            if let Ok([SHARD_RECORDS, id @ .., tag]) = <[u8; 10]>::try_from(&entry?.0[..])
                && tag == record as u8
            {
                ids.push(u64::from_be_bytes(id));
            }
        }
        Ok(ids)
    }

    /// Adds to `batch` the removal of every row and tombstone in `range`.
    pub fn clear(&self, batch: &mut WriteBatch, range: &KeyRange) {
        if !range.is_empty() {
            for family in [Family::Rows, Family::Tombstones] {
                batch.delete_range_cf(self.family(family), &range.start, &range.end);
            }
        }
    }

    /// Moves in a second link to each of a family's SST files, so that the first is there for a repeat.
    pub fn move_in(&self, folder: &Path, family: Family) -> Result<(), Fault> {
        let links = TempDir::new_in(&self.staging)?;
        let mut paths = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.path().extension() == Some(family.name().as_ref()) {
                paths.push(links.path().join(entry.file_name()));
                fs::hard_link(entry.path(), links.path().join(entry.file_name()))?;
            }
        }
        if !paths.is_empty() {
            let mut options = IngestExternalFileOptions::default();
            options.set_move_files(true);
            let ingest = || Ok(self.db.ingest_external_file_cf_opts(self.family(family), &options, paths)?);
            if family == Family::Rows { self.noting_new_files(ingest)? } else { ingest()? }
        }
        Ok(())
    }

    pub fn clear_marks(&self, batch: &mut WriteBatch, shard_id: u64) {
        let marks = mark_range(shard_id);
        batch.delete_range_cf(self.family(Family::Marks), marks.start, marks.end);
    }

    /// Adds to `batch` the removal of all that is recorded of shards, present or removed, but not of their rows.
    pub fn forget_shards(&self, batch: &mut WriteBatch) -> Result<(), Fault> {
        for id in self.shards_with(Record::Meta)? {
            self.clear_marks(batch, id);
        }
        batch.delete_range([SHARD_RECORDS], [SHARD_RECORDS + 1]);
        Ok(())
    }

    /// Adds to `batch` the removal of a replica, but not of its rows.
    pub fn bury(&self, batch: &mut WriteBatch, shard_id: u64, replica: u64) {
        self.clear_marks(batch, shard_id);
        batch.delete(Record::Meta.key(shard_id));
        batch.delete(Record::Progress.key(shard_id));
        batch.put(Record::Grave.key(shard_id), replica.encode_to_vec());
    }

    pub fn sync(&self) -> Result<(), Fault> {
        Ok(self.db.flush_wal(true)?)
    }
}

/// All of a node's shards.
pub struct Store {
    pub(crate) engine: Arc<Engine>,
    /// Locked for writing while keys and files pass from one shard to another.
    pub(crate) shards: RwLock<BTreeMap<u64, Arc<Shard>>>,
    /// The key ranges of the snapshots that are being received.
    pub(crate) claims: Mutex<BTreeMap<u64, KeyRange>>,
    pub(crate) compacting: Mutex<Compacting>,
}

impl Store {
    /// Opens or makes a store in `folder`, and finishes any snapshot install or ingest that a crash cut short.
    /// `lock` is kept until the database has closed, which is when its last view is dropped.
    pub fn open(folder: &Path, settings: Settings, lock: impl Send + Sync + 'static) -> Result<Self, Fault> {
        let engine = Arc::new(Engine::open(folder, settings, Box::new(lock))?);
        for id in engine.shards_with(Record::PendingIngest)? {
            crate::apply::finish_ingest(&engine, id)?;
        }
        for id in engine.shards_with(Record::PendingInstall)? {
            crate::snapshot::finish_install(&engine, id)?;
        }
        let open = |id| Ok::<_, Fault>((id, Arc::new(Shard::open(engine.clone(), id)?)));
        let shards = engine.shards_with(Record::Meta)?.into_iter().map(open).collect::<Result<_, _>>()?;
        for abandoned in fs::read_dir(&engine.staging)? {
            fs::remove_dir_all(abandoned?.path())?;
        }
        Ok(Self { engine, shards: RwLock::new(shards), claims: Mutex::default(), compacting: Mutex::default() })
    }

    pub fn settings(&self) -> &Settings {
        &self.engine.settings
    }

    pub fn files(&self) -> &Arc<FileStore> {
        &self.engine.files
    }

    pub fn row_files(&self) -> &Arc<RowFiles> {
        &self.engine.row_files
    }

    pub fn shards(&self) -> Vec<Arc<Shard>> {
        self.shards.read().values().cloned().collect()
    }

    /// The shard with this id, if the node has it or is receiving it.
    pub fn find(&self, id: u64) -> Option<Arc<Shard>> {
        self.shards.read().get(&id).cloned()
    }

    /// Removes a replica and its rows, durably, and remembers that. It must apply nothing more.
    pub fn remove(&self, id: u64, replica: u64) -> Result<(), Fault> {
        if let Some(shard) = self.find(id) {
            let mut writing = shard.writing.lock();
            if std::mem::replace(&mut *writing, Writing::Retired) == Writing::Open {
                let (mut batch, range) = (WriteBatch::default(), shard.view().state.range());
                self.engine.clear(&mut batch, &range);
                self.engine.bury(&mut batch, id, replica);
                self.engine.db.write(batch)?;
                failpoint("replica-removed");
                self.shards.write().remove(&id);
                self.engine.cleared.lock().push(range);
            }
        }
        self.sync()
    }

    /// Whether the node's replica of a shard was frozen and then taken into its neighbour.
    pub fn was_merged_away(&self, id: u64) -> Result<bool, Fault> {
        self.was_removed(id, EVERY_REPLICA)
    }

    /// Whether this replica, or a later one of its shard, was removed from the node.
    pub fn was_removed(&self, id: u64, replica: u64) -> Result<bool, Fault> {
        Ok(self.engine.record::<u64>(Record::Grave, id)?.is_some_and(|removed| replica <= removed))
    }

    /// The shard with this id. If the node has none, it is an empty one that waits for a snapshot.
    pub fn shard(&self, id: u64) -> Result<Arc<Shard>, Fault> {
        let mut shards = self.shards.write();
        if let Some(shard) = shards.get(&id) {
            return Ok(shard.clone());
        }
        let shard = Arc::new(Shard::open(self.engine.clone(), id)?);
        shards.insert(id, shard.clone());
        Ok(shard)
    }

    /// Makes the first replica of a cluster's first shard.
    pub fn found_shard(&self, descriptor: ShardDescriptor, position: Position) -> Result<Arc<Shard>, Fault> {
        let id = descriptor.id;
        let meta =
            ShardMeta { descriptor: Some(descriptor), schemas: Some(SchemaSet::default()), ..ShardMeta::default() };
        let progress = ShardProgress { position: Some(position), ..ShardProgress::default() };
        let mut batch = WriteBatch::default();
        batch.put(Record::Meta.key(id), meta.encode_to_vec());
        batch.put(Record::Progress.key(id), progress.encode_to_vec());
        self.engine.db.write(batch)?;
        self.shards.write().remove(&id);
        self.shard(id)
    }

    /// Reads a record that belongs to the node and to no shard.
    pub fn node_record(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.engine.db.get([&[NODE_RECORDS], name.as_bytes()].concat())?)
    }

    pub fn put_node_record(&self, name: &str, value: &[u8]) -> Result<(), Fault> {
        Ok(self.engine.db.put([&[NODE_RECORDS], name.as_bytes()].concat(), value)?)
    }

    /// Makes everything that was applied so far durable.
    pub fn sync(&self) -> Result<(), Fault> {
        self.engine.sync()
    }

    /// Unlinks the index files that nothing lists, holds or is about to publish.
    pub fn remove_unused_files(&self) -> Result<(), Fault> {
        // A file is listed before it is unpinned, so looking in the other order misses none.
        let mut unused: HashSet<u64> = self.engine.files.unpinned();
        for shard in self.shards.read().values() {
            for file in shard.view().state().levels().files() {
                unused.remove(&file.id);
            }
        }
        if !unused.is_empty() {
            self.sync()?;
            self.engine.files.remove(unused)?;
        }
        Ok(())
    }

    /// Lets RocksDB forget what idle shards' views keep alive.
    pub fn renew_views(&self) {
        self.shards().iter().for_each(|shard| shard.renew_view());
    }

    /// Frees the space of dropped rows.
    pub fn reclaim_space(&self) {
        let mut cleared = std::mem::take(&mut *self.engine.cleared.lock());
        cleared.retain(|range| !range.is_empty());
        if cleared.is_empty() {
            return;
        }
        self.renew_views();
        for range in cleared {
            for family in [Family::Rows, Family::Tombstones] {
                self.engine.db.compact_range_cf(self.engine.family(family), Some(&range.start), Some(&range.end));
            }
        }
        self.flush();
    }

    /// Ends RocksDB's compactions for good, so that none holds up closing.
    pub fn stop_compactions(&self) {
        self.engine.db.cancel_all_background_work(false);
    }

    /// Grows with every write to any shard.
    pub fn writes(&self) -> u64 {
        self.engine.db.latest_sequence_number()
    }

    /// Frees the write buffers, and the write-ahead log, which stays until every family that wrote to it is flushed.
    pub fn flush(&self) {
        for family in Family::ALL {
            if let Err(error) = self.engine.db.flush_cf(self.engine.family(family)) {
                tracing::warn!(%error, "could not flush the rows");
            }
        }
    }
}
