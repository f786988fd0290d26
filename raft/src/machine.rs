//! What a group replicates, and how openraft drives it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use concord_proto::internal::Position;
use futures::future::BoxFuture;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::log::{READ_BYTES_MAX, size_of_entry};
use crate::types::{Entry, LogId, StoredMembers, Types};
use crate::wire::{Wire, required};

/// A replicated state. Its methods may block. An error from any but `import` stops the node,
/// and one from that does if it is a [`concord_proto::Newer`].
pub trait StateMachine: Send + Sync + 'static {
    /// `None` until the first snapshot is installed.
    fn position(&self) -> Option<Position>;

    /// Applies one entry, stores `position` atomically with its effects, and shows both to readers.
    /// Returns the outcome for the proposer.
    fn apply(&self, position: Position, command: Option<Bytes>) -> io::Result<Bytes>;

    /// Makes all that was applied durable, so that the log before it can go.
    fn sync(&self) -> io::Result<()>;

    /// The state as it is now. This must be cheap: the work belongs in the source.
    fn export(&self) -> (Option<Position>, Box<dyn SnapshotSource>);

    /// Starts to receive a snapshot, or refuses it.
    fn import(&self, first_chunk: Bytes) -> io::Result<Box<dyn SnapshotSink>>;
}

/// The sending side of a snapshot.
pub trait SnapshotSource: Send {
    fn next_chunk(&mut self) -> io::Result<Option<Bytes>>;
}

/// The receiving side of a snapshot. Dropping it changes nothing.
pub trait SnapshotSink: Send {
    fn add_chunk(&mut self, chunk: Bytes) -> io::Result<()>;

    /// Gets from the sending node whatever the snapshot names and this node lacks.
    fn fetch_from(&self, _node: u64) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Replaces the state, durably, and wholly or not at all.
    fn install(self: Box<Self>) -> io::Result<()>;
}

pub(crate) enum SnapshotData {
    /// Says only that the state is durable up to the snapshot's position.
    Synced,
    Outgoing(Box<dyn SnapshotSource>),
    Incoming(Box<dyn SnapshotSink>),
}

/// Runs a state machine's method on a thread that may block. A panic there becomes an error with its message.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await.map_err(|panic| io::Error::other(panic.to_string()))?
}

pub(crate) fn meta_of(position: Option<Position>) -> SnapshotMetaOf<Types> {
    let (last_log_id, last_membership) = required(position);
    openraft::SnapshotMeta { last_log_id, last_membership }
}

/// An entry's command, if it has one. A membership goes into `members` instead.
pub(crate) fn take_command(entry: Entry, members: &mut StoredMembers) -> Option<Bytes> {
    match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(command) => Some(command.0),
        EntryPayload::Membership(new) => {
            *members = StoredMembers::new(Some(entry.log_id), new);
            None
        }
    }
}

#[derive(Clone)]
pub(crate) struct Adapter {
    machine: Arc<dyn StateMachine>,
    members: StoredMembers,
    /// The index up to which readers see the log's effects.
    applied: watch::Sender<u64>,
}

impl Adapter {
    pub fn new(machine: Arc<dyn StateMachine>) -> (Self, watch::Receiver<u64>) {
        let meta = meta_of(machine.position());
        let (applied, watched) = watch::channel(meta.last_log_id.map_or(0, |id| id.index));
        (Self { machine, members: meta.last_membership, applied }, watched)
    }

    async fn apply_step(&mut self, entries: Vec<EntryResponder<Types>>) -> io::Result<()> {
        let mut step = self.clone();
        let apply = move || {
            for (entry, responder) in entries {
                let id = entry.log_id;
                let command = take_command(entry, &mut step.members);
                let outcome = step.machine.apply((Some(id), step.members.clone()).to_wire(), command)?;
                step.applied.send_replace(id.index);
                responder.into_iter().for_each(|responder| responder.send(outcome.clone()));
            }
            io::Result::Ok(step.members)
        };
        self.members = blocking(apply).await?;
        Ok(())
    }
}

impl RaftStateMachine<Types> for Adapter {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembers)> {
        Ok(required(self.machine.position()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut step, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = entries.try_next().await? {
            bytes += size_of_entry(&entry.0);
            step.push(entry);
            if bytes >= READ_BYTES_MAX {
                self.apply_step(std::mem::take(&mut step)).await?;
                bytes = 0;
            }
        }
        if step.is_empty() { Ok(()) } else { self.apply_step(step).await }
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, data: SnapshotData) -> io::Result<()> {
        let SnapshotData::Incoming(sink) = data else {
            return Err(io::Error::other("only a received snapshot can be installed"));
        };
        blocking(move || sink.install()).await?;
        self.members = meta.last_membership.clone();
        self.applied.send_replace(meta.last_log_id.map_or(0, |id| id.index));
        Ok(())
    }

    /// Always a fresh view: none is kept alive, and a new replica replays no old entry.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        let (position, source) = self.machine.export();
        let snapshot = SnapshotData::Outgoing(source);
        Ok(position.is_some().then(|| openraft::Snapshot { meta: meta_of(position), snapshot }))
    }
}

impl RaftSnapshotBuilder<Types> for Adapter {
    type SnapshotData = SnapshotData;

    /// openraft purges only what a snapshot covers. The state itself is ours, once it is synced.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let (meta, machine) = (meta_of(self.machine.position()), self.machine.clone());
        blocking(move || machine.sync()).await?;
        Ok(openraft::Snapshot { meta, snapshot: SnapshotData::Synced })
    }
}
