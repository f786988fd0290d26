//! Small writes that wait for the same shard go into its log as one entry. An entry costs far more
//! than a row does. A write never waits unless others of this node are already on their way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use concord_proto::internal::row_write::Condition;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{RowWrite, Write};
use concord_proto::v1::WriteResult;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::{Error, Result};

/// With one more, the next entry is sent while the last is being synced.
const ENTRIES_UNDER_WAY_MAX: usize = 2;
const SMALL_WRITE_BYTES_MAX: usize = 16 << 10;
const WAITING_MAX: usize = 256;

/// A write that has waited this long goes alone, as the entries under way may be stuck.
const WAIT_MAX: Duration = Duration::from_millis(50);

/// A shard refuses all writes that agree in these, or none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Destination {
    shard_id: u64,
    epoch: u64,
    table_id: i64,
    schema_version: u64,
    /// Only such writes are refused on a full disk.
    adds_rows: bool,
}

struct Waiting {
    id: u64,
    write: Write,
    deadline: Deadline,
    done: oneshot::Sender<Result<Vec<WriteResult>>>,
}

#[derive(Default)]
struct Queue {
    under_way: usize,
    waiting: Vec<Waiting>,
}

/// Has a destination only while an entry is under way to it.
#[derive(Default)]
pub(crate) struct WriteQueues(Mutex<HashMap<Destination, Queue>>);

impl WriteQueues {
    /// Queues a write, or gives it back as one more entry under way.
    fn enter(&self, destination: Destination, write: Waiting) -> Option<Waiting> {
        let mut queues = self.0.lock();
        let queue = queues.entry(destination).or_default();
        if queue.under_way < ENTRIES_UNDER_WAY_MAX || queue.waiting.len() >= WAITING_MAX {
            queue.under_way += 1;
            return Some(write);
        }
        queue.waiting.push(write);
        None
    }

    /// Takes a write back, unless it was sent.
    fn leave(&self, destination: Destination, id: u64) -> Option<Waiting> {
        let mut queues = self.0.lock();
        let waiting = &mut queues.get_mut(&destination)?.waiting;
        waiting.iter().position(|write| write.id == id).map(|place| waiting.remove(place))
    }
}

/// A write that is merged with a stored row can be refused for its size, and must not take others with it.
fn can_share(write: &Write) -> bool {
    let merges =
        |row: &RowWrite| !row.updated_col_ids.is_empty() || matches!(row.condition, Some(Condition::SourceVersion(_)));
    let bytes = |row: &RowWrite| row.key.len() + row.cells.as_ref().map_or(0, |cells| cells.len());
    write.only_if.is_none()
        && !write.rows.iter().any(merges)
        && write.rows.iter().map(bytes).sum::<usize>() <= SMALL_WRITE_BYTES_MAX
}

/// An entry that is under way. When it ends, however that is, those that wait are sent in its place.
struct Turn {
    member: Arc<Member>,
    destination: Destination,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut queues = self.member.write_queues.0.lock();
        let Some(queue) = queues.get_mut(&self.destination) else { return };
        let waiting = std::mem::take(&mut queue.waiting);
        if waiting.is_empty() {
            queue.under_way -= 1;
            if queue.under_way == 0 {
                queues.remove(&self.destination);
            }
            return;
        }
        drop(queues);
        let next = Self { member: self.member.clone(), destination: self.destination };
        self.member.lifetime.spawn(next.send_together(waiting));
    }
}

impl Turn {
    async fn send_together(self, mut waiting: Vec<Waiting>) {
        waiting.retain(|waiting| !waiting.done.is_closed());
        let Some(deadline) = waiting.iter().map(|waiting| waiting.deadline).max() else { return };
        let Destination { shard_id, epoch, table_id, schema_version, .. } = self.destination;
        let mut together = Write { epoch, table_id, schema_version, ..Write::default() };
        let mut shares = Vec::with_capacity(waiting.len());
        for Waiting { write, done, .. } in waiting {
            shares.push((write.rows.len(), done));
            together.clock = together.clock.max(write.clock);
            together.rows.extend(write.rows);
        }
        let mut results = self.member.send_write(shard_id, together, deadline).await.map(Vec::into_iter);
        for (rows, done) in shares {
            drop(
                done.send(results.as_mut().map(|results| results.take(rows).collect()).map_err(|error| error.clone())),
            );
        }
    }
}

impl Member {
    /// One attempt to have a shard apply a write.
    pub(super) async fn write_to_shard(
        self: &Arc<Self>,
        shard_id: u64,
        write: Write,
        deadline: Deadline,
    ) -> Result<Vec<WriteResult>> {
        if !can_share(&write) {
            return self.send_write(shard_id, write, deadline).await;
        }
        let Write { epoch, table_id, schema_version, .. } = write;
        let adds_rows = write.rows.iter().any(|row| row.cells.is_some());
        let (destination, id) = (Destination { shard_id, epoch, table_id, schema_version, adds_rows }, rand::random());
        let (deadline, (done, mut outcome)) = (deadline.within(PATIENCE), oneshot::channel());
        if let Some(first) = self.write_queues.enter(destination, Waiting { id, write, deadline, done }) {
            let _turn = Turn { member: self.clone(), destination };
            return self.send_write(shard_id, first.write, deadline).await;
        }
        if let Ok(outcome) = tokio::time::timeout(WAIT_MAX.min(deadline.remaining() / 2), &mut outcome).await {
            return outcome.map_err(Error::unknown)?;
        }
        match self.write_queues.leave(destination, id) {
            Some(alone) => self.send_write(shard_id, alone.write, deadline).await,
            None => deadline.limit_change(async { outcome.await.map_err(Error::unknown)? }).await,
        }
    }

    async fn send_write(&self, shard_id: u64, write: Write, deadline: Deadline) -> Result<Vec<WriteResult>> {
        Ok(self.change_shard(shard_id, Command::Write(write), deadline).await?.results)
    }
}
