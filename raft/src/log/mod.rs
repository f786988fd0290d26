//! One group's Raft log.
//!
//! Changes take effect in memory at once, and reach the disk in order through the node's one
//! writer. The newest entries stay in memory, so replication and apply seldom read the disk.

mod database;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;

pub(crate) use self::database::{Change, LogDatabase};

use crate::stats::Counts;
use crate::types::{Entry, LogId, Types, Vote};

/// The most bytes in one message to a follower, and in one step of apply, unless one entry has more.
pub(crate) const READ_BYTES_MAX: u64 = 2 << 20;
/// Makes many small entries count for something.
const ENTRY_OVERHEAD_BYTES: u64 = 256;
/// Sizes are remembered for stretches of the log of about this size.
const STRETCH_BYTES: u64 = 16 << 10;

pub(crate) fn size_of_entry(entry: &Entry) -> u64 {
    ENTRY_OVERHEAD_BYTES + if let EntryPayload::Normal(command) = &entry.payload { command.0.len() as u64 } else { 0 }
}

/// What a read barrier may ask of a replica without waiting for its Raft task. Each part is set
/// before anything that follows from it can be seen by another node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Witness {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    /// Of the last membership entry that was appended since the start.
    pub membership_index: u64,
}

#[derive(Default)]
struct Tail {
    purged: Option<LogId>,
    last: Option<LogId>,
    /// The end of the log, each entry with the ticket of its write.
    cache: BTreeMap<u64, (Entry, u64)>,
    cache_bytes: u64,
    /// The last index and the size of each stretch, oldest first.
    stretches: VecDeque<(u64, u64)>,
}

impl Tail {
    fn evict(&mut self, keep_bytes: u64, synced_ticket: u64) {
        while self.cache_bytes > keep_bytes
            && let Some(oldest) = self.cache.first_entry().filter(|oldest| oldest.get().1 <= synced_ticket)
        {
            self.cache_bytes -= size_of_entry(&oldest.remove().0);
        }
    }

    fn keep_only(&mut self, indexes: impl RangeBounds<u64>) {
        self.cache.retain(|index, _| indexes.contains(index));
        self.cache_bytes = self.cache.values().map(|(entry, _)| size_of_entry(entry)).sum();
    }
}

struct Shared {
    group: u64,
    database: Arc<LogDatabase>,
    tail: Mutex<Tail>,
    witness: Mutex<Witness>,
}

/// A handle to one group's log.
#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

impl Log {
    pub fn open(database: Arc<LogDatabase>, group: u64) -> io::Result<Self> {
        let purged = database.purged(group)?;
        let last = database.last_log_id(group)?.max(purged);
        let mut tail = Tail { purged, last, ..Tail::default() };
        if let Some(last) = last.filter(|&last| Some(last) != purged) {
            let entries = last.index - purged.map_or(0, |purged| purged.index);
            tail.stretches.push_back((last.index, database.approximate_bytes(group) + entries * ENTRY_OVERHEAD_BYTES));
        }
        let witness = Witness { vote: database.vote(group)?, ..Witness::default() };
        Ok(Self(Arc::new(Shared { group, database, tail: Mutex::new(tail), witness: Mutex::new(witness) })))
    }

    /// The index up to which the log is purged, once no crash can bring those entries back.
    pub async fn durably_purged(&self) -> io::Result<u64> {
        let purged = self.0.tail.lock().purged.map_or(0, |id| id.index);
        self.0.database.write(self.0.group, Change::Nothing).await.map(|()| purged)
    }

    pub fn counts(&self) -> &Counts {
        &self.0.database.counts
    }

    pub fn witness(&self) -> Witness {
        *self.0.witness.lock()
    }

    /// Must be called before anyone is told that `committed` is committed.
    pub fn note_committed(&self, committed: Option<LogId>) {
        let mut witness = self.0.witness.lock();
        witness.committed = witness.committed.max(committed);
    }

    /// The size of the log, and the last index before its newest `keep_bytes`.
    pub fn measure(&self, keep_bytes: u64) -> (u64, Option<u64>) {
        let (mut bytes, mut before) = (0, None);
        for &(last_index, size) in self.0.tail.lock().stretches.iter().rev() {
            bytes += size;
            before = before.or((bytes > keep_bytes).then_some(last_index));
        }
        (bytes, before)
    }

    /// Frees the memory of all synced entries.
    pub fn empty_cache(&self) {
        self.0.tail.lock().evict(0, self.0.database.synced_ticket());
    }

    /// Entries in `range`, up to about `bytes_max` but at least one.
    async fn read(&self, range: Range<u64>, bytes_max: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let mut fits = move |entry: &Entry| {
            let fits = bytes < bytes_max;
            bytes += size_of_entry(entry);
            fits
        };
        let (on_disk, cached) = {
            let tail = self.0.tail.lock();
            let start = range.start.max(tail.purged.map_or(0, |purged| purged.index + 1));
            let end = range.end.min(tail.last.map_or(0, |last| last.index + 1)).max(start);
            let border = tail.cache.keys().next().map_or(end, |&first| first.clamp(start, end));
            let cached = tail.cache.range(border..end).map(|(_, (entry, _))| entry.clone());
            (start..border, cached.take_while(fits).collect::<Vec<_>>())
        };
        if on_disk.is_empty() {
            return Ok(cached);
        }
        let log = self.0.clone();
        let read = move || {
            let mut entries = log.database.entries(log.group, on_disk, &mut fits)?;
            entries.extend(cached.into_iter().take_while(fits));
            Ok(entries)
        };
        tokio::task::spawn_blocking(read).await?
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&last) => start..last.saturating_add(1),
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.read(half_open(range), u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES_MAX).await
    }

    /// Reads in steps, so that a replica that is far behind applies in bounded memory.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        let steps = stream::try_unfold((self.clone(), half_open(range)), |(log, range)| async move {
            let entries = log.read(range.clone(), READ_BYTES_MAX).await?;
            let rest = entries.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries.into_iter().map(Ok)), (log, rest))))
        });
        Box::pin(steps.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.witness().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let tail = self.0.tail.lock();
        Ok(LogState { last_purged_log_id: tail.purged, last_log_id: tail.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let before = self.0.witness.lock().vote.replace(*vote);
        self.counts().leader_changes.add(u64::from(vote.committed && before != Some(*vote)));
        self.0.database.write(self.0.group, Change::Vote(*vote)).await
    }

    /// Kept in memory only: after a restart the leader says it again.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.note_committed(committed);
        Ok(())
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        synced: IOFlushed<Types>,
    ) -> io::Result<()> {
        let Shared { group, database, tail, witness } = &*self.0;
        let entries: Vec<Entry> = entries.into_iter().collect();
        if let Some(entry) = entries.iter().rfind(|entry| matches!(entry.payload, EntryPayload::Membership(_))) {
            witness.lock().membership_index = entry.log_id.index;
        }
        let mut tail = tail.lock();
        let ticket = database.submit(*group, Change::Append(entries.clone()), |result| synced.io_completed(result));
        for entry in entries {
            let (index, bytes) = (entry.log_id.index, size_of_entry(&entry));
            match tail.stretches.back_mut() {
                Some(newest) if newest.1 < STRETCH_BYTES => *newest = (index, newest.1 + bytes),
                _ => tail.stretches.push_back((index, bytes)),
            }
            tail.last = Some(entry.log_id);
            tail.cache_bytes += bytes;
            tail.cache.insert(index, (entry, ticket));
        }
        tail.evict(database.tail_bytes_max, database.synced_ticket());
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        {
            let (mut tail, mut witness) = (self.0.tail.lock(), self.0.witness.lock());
            tail.last = tail.last.filter(|kept| kept.index < from).or(last).max(tail.purged);
            tail.keep_only(..from);
            tail.stretches.retain(|&(last_index, _)| last_index < from);
            witness.membership_index = if witness.membership_index < from { witness.membership_index } else { 0 };
        }
        self.0.database.write(self.0.group, Change::TruncateFrom(from)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut tail = self.0.tail.lock();
        tail.purged = Some(last);
        tail.last = tail.last.filter(|kept| kept.index > last.index).or(Some(last));
        tail.keep_only(last.index + 1..);
        tail.stretches.retain(|&(last_index, _)| last_index > last.index);
        // Nothing waits for this. If it fails, so does the writer, and with it the next append.
        self.0.database.submit(self.0.group, Change::Purge(last), drop);
        Ok(())
    }
}
