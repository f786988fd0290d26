//! The RocksDB that holds every group's log, and the one thread that writes to it. Whatever has
//! queued up during one sync goes into the next, whichever groups it is for.
//!
//! A key is the group, a tag and, for an entry, its index.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use bytes::Bytes;
use concord_proto::internal as pb;
use parking_lot::Mutex;
use prost::Message;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, LogLevel, Options, ReadOptions, WriteBatch, WriteOptions,
};
use tokio::sync::oneshot;

use crate::stats::Counts;
use crate::types::{Entry, LogId, Vote};
use crate::wire::Wire;

const ENTRY: u8 = b'e';
const PURGED: u8 = b'p';
const REPLICA: u8 = b'r';
const VOTE: u8 = b'v';

/// One sync takes no more work once it has this much.
const SYNC_BYTES_MAX: usize = 16 << 20;

fn key(group: u64, tag: u8) -> Vec<u8> {
    [&group.to_be_bytes()[..], &[tag]].concat()
}

fn entry_key(group: u64, index: u64) -> Vec<u8> {
    [&key(group, ENTRY)[..], &index.to_be_bytes()].concat()
}

pub(crate) enum Change {
    Append(Vec<Entry>),
    Vote(Vote),
    TruncateFrom(u64),
    Purge(LogId),
    /// Records which replica of the group this node has.
    Replica(u64),
    /// Removes all that the group has.
    Erase,
    /// Only waits for the changes before it.
    Nothing,
}

struct Task {
    ticket: u64,
    group: u64,
    change: Change,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

pub(crate) struct LogDatabase {
    /// A group's synced entries beyond this many bytes leave memory.
    pub tail_bytes_max: u64,
    pub counts: Arc<Counts>,
    db: Arc<DB>,
    /// The last ticket that was given out, and the writer's queue.
    queue: Mutex<(u64, Option<mpsc::Sender<Task>>)>,
    synced_ticket: Arc<AtomicU64>,
    writer: Option<JoinHandle<()>>,
    /// Last, so that it goes after the database has closed.
    _lock: Box<dyn Send + Sync>,
}

impl LogDatabase {
    pub fn open(folder: &Path, buffer_bytes: usize, lock: impl Send + Sync + 'static) -> io::Result<Self> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(buffer_bytes));
        let mut options = Options::default();
        options.set_block_based_table_factory(&table);
        options.create_if_missing(true);
        // Entries are soon purged, so compressing them is wasted work.
        options.set_compression_type(DBCompressionType::None);
        options.set_write_buffer_size(buffer_bytes);
        options.set_max_write_buffer_number(3);
        // Old entries are seldom read, so many files do less harm than a writer that waits for a compaction.
        options.set_level_zero_slowdown_writes_trigger(200);
        options.set_level_zero_stop_writes_trigger(400);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(3);
        let db = Arc::new(DB::open(&options, folder).map_err(io::Error::other)?);

        let (sender, tasks) = mpsc::channel();
        let synced_ticket = Arc::new(AtomicU64::new(0));
        let counts = Arc::new(Counts::default());
        let (writer_db, writer_ticket, writer_counts) = (db.clone(), synced_ticket.clone(), counts.clone());
        let writer = std::thread::Builder::new()
            .name("raft-log".into())
            .spawn(move || write_all(&writer_db, &tasks, &writer_ticket, &writer_counts))?;
        Ok(Self {
            tail_bytes_max: buffer_bytes as u64 / 2,
            counts,
            db,
            queue: Mutex::new((0, Some(sender))),
            synced_ticket,
            writer: Some(writer),
            _lock: Box::new(lock),
        })
    }

    /// Queues a change, and returns its ticket. `done` is called once it is synced.
    pub fn submit(&self, group: u64, change: Change, done: impl FnOnce(io::Result<()>) + Send + 'static) -> u64 {
        let (ticket, sender) = &mut *self.queue.lock();
        *ticket += 1;
        let task = Task { ticket: *ticket, group, change, done: Box::new(done) };
        if let Some(Err(mpsc::SendError(task))) = sender.as_ref().map(|sender| sender.send(task)) {
            (task.done)(Err(io::Error::other("the log writer has stopped")));
        }
        *ticket
    }

    /// Returns once the change is synced.
    pub async fn write(&self, group: u64, change: Change) -> io::Result<()> {
        let (sender, synced) = oneshot::channel();
        self.submit(group, change, |result| drop(sender.send(result)));
        synced.await.map_err(io::Error::other)?
    }

    /// Every change with this ticket or a lower one is on disk.
    pub fn synced_ticket(&self) -> u64 {
        self.synced_ticket.load(Ordering::Acquire)
    }

    pub fn vote(&self, group: u64) -> io::Result<Option<Vote>> {
        self.get(group, VOTE).map(Wire::from_wire)
    }

    pub fn purged(&self, group: u64) -> io::Result<Option<LogId>> {
        self.get(group, PURGED).map(Wire::from_wire)
    }

    pub fn replica(&self, group: u64) -> io::Result<Option<u64>> {
        self.get(group, REPLICA)
    }

    /// The groups that have anything here.
    pub fn groups(&self) -> io::Result<Vec<u64>> {
        let (mut keys, mut groups) = (self.db.raw_iterator(), Vec::new());
        keys.seek_to_first();
        while let Some(group) = keys.key().and_then(|key| key.first_chunk().copied()).map(u64::from_be_bytes) {
            groups.push(group);
            keys.seek(key(group, u8::MAX));
        }
        keys.status().map_err(io::Error::other)?;
        Ok(groups)
    }

    fn get<M: Message + Default>(&self, group: u64, tag: u8) -> io::Result<Option<M>> {
        let stored = self.db.get_pinned(key(group, tag)).map_err(io::Error::other)?;
        Ok(stored.map(|stored| M::decode(&stored[..])).transpose()?)
    }

    fn iterate(&self, group: u64, indexes: Range<u64>) -> rocksdb::DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(entry_key(group, indexes.start)..entry_key(group, indexes.end));
        options.fill_cache(false);
        self.db.raw_iterator_opt(options)
    }

    pub fn last_log_id(&self, group: u64) -> io::Result<Option<LogId>> {
        let mut entries = self.iterate(group, 0..u64::MAX);
        entries.seek_to_last();
        entries.status().map_err(io::Error::other)?;
        Ok(entries.value().map(decode).transpose()?.map(|entry| entry.log_id))
    }

    /// The entries in `indexes`, for as long as `fits` says so.
    pub fn entries(
        &self,
        group: u64,
        indexes: Range<u64>,
        mut fits: impl FnMut(&Entry) -> bool,
    ) -> io::Result<Vec<Entry>> {
        let (mut stored, mut entries) = (self.iterate(group, indexes), Vec::new());
        stored.seek_to_first();
        while let Some(entry) = stored.value().map(decode).transpose()?.filter(&mut fits) {
            entries.push(entry);
            stored.next();
        }
        stored.status().map_err(io::Error::other)?;
        Ok(entries)
    }

    /// One of RocksDB's figures about itself.
    pub fn property(&self, name: &str) -> u64 {
        self.db.property_int_value(name).ok().flatten().unwrap_or(0)
    }

    pub fn approximate_bytes(&self, group: u64) -> u64 {
        let (start, end) = (entry_key(group, 0), entry_key(group, u64::MAX));
        self.db.get_approximate_sizes(&[rocksdb::Range::new(&start, &end)]).iter().sum()
    }

    /// Gives a group's purged entries' space back now, and not whenever RocksDB next compacts.
    pub fn reclaim_space(&self, group: u64) {
        self.db.compact_range(Some(key(group, 0)), Some(key(group, u8::MAX)));
    }
}

impl Drop for LogDatabase {
    fn drop(&mut self) {
        self.queue.get_mut().1 = None;
        drop(self.writer.take().map(JoinHandle::join));
    }
}

fn decode(stored: &[u8]) -> io::Result<Entry> {
    let entry = pb::LogEntry::decode(Bytes::copy_from_slice(stored))?;
    concord_proto::Newer::check_whole("a log entry", &entry, stored.len())?;
    crate::wire::check_known(&entry)?;
    Ok(Entry::from_wire(entry))
}

fn write_all(db: &DB, tasks: &mpsc::Receiver<Task>, synced_ticket: &AtomicU64, counts: &Counts) {
    let mut synced = WriteOptions::default();
    synced.set_sync(!concord_hooks::planted("ack-before-fsync"));
    let (mut batch, mut buffer) = (WriteBatch::default(), Vec::new());
    // After a failure nothing more is written, as that would leave a hole in some log.
    let mut failure: Option<String> = None;
    while let Ok(first) = tasks.recv() {
        let mut taken = Vec::new();
        for task in [first].into_iter().chain(tasks.try_iter()) {
            add(&mut batch, &mut buffer, &task);
            taken.push(task);
            if batch.size_in_bytes() >= SYNC_BYTES_MAX {
                break;
            }
        }
        let write = || db.write_opt(std::mem::take(&mut batch), &synced);
        failure = failure.or_else(|| counts.time_sync(write).err().map(rocksdb::Error::into_string));
        batch.clear();
        for task in taken {
            if failure.is_none() {
                synced_ticket.store(task.ticket, Ordering::Release);
            }
            (task.done)(failure.as_deref().map_or(Ok(()), |failure| Err(io::Error::other(failure))));
            if let (None, Change::Purge(last)) = (&failure, task.change) {
                // Most purged entries fill whole files, which need no compaction to go.
                drop(db.delete_file_in_range(entry_key(task.group, 0), entry_key(task.group, last.index)));
            }
        }
    }
}

fn add(batch: &mut WriteBatch, buffer: &mut Vec<u8>, &Task { group, ref change, .. }: &Task) {
    match change {
        Change::Append(entries) => {
            for entry in entries {
                buffer.clear();
                entry.to_wire().encode_raw(buffer);
                batch.put(entry_key(group, entry.log_id.index), &buffer);
            }
        }
        Change::Vote(vote) => batch.put(key(group, VOTE), vote.to_wire().encode_to_vec()),
        Change::TruncateFrom(index) => batch.delete_range(entry_key(group, *index), entry_key(group, u64::MAX)),
        Change::Purge(last) => {
            batch.put(key(group, PURGED), last.to_wire().encode_to_vec());
            batch.delete_range(entry_key(group, 0), entry_key(group, last.index + 1));
        }
        Change::Replica(replica) => batch.put(key(group, REPLICA), replica.encode_to_vec()),
        Change::Nothing => {}
        Change::Erase => batch.delete_range(key(group, 0), key(group, u8::MAX)),
    }
}
