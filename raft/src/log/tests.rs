use bytes::Bytes;
use concord_proto::internal as pb;
use futures::StreamExt;
use openraft::storage::{EntryResponder, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{RaftSnapshotBuilder, StorageError};
use tempfile::TempDir;

use super::*;
use crate::types::{Command, StoredMembers};
use crate::wire::Wire;

/// The suite needs a state machine beside the log. This one has no state but its position.
#[derive(Clone, Default)]
struct Positions {
    applied: Arc<Mutex<SnapshotMetaOf<Types>>>,
    snapshot: Arc<Mutex<Option<SnapshotMetaOf<Types>>>>,
}

impl RaftSnapshotBuilder<Types> for Positions {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        let meta = self.applied.lock().clone();
        *self.snapshot.lock() = Some(meta.clone());
        Ok(openraft::Snapshot { meta, snapshot: () })
    }
}

impl RaftStateMachine<Types> for Positions {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembers)> {
        let applied = self.applied.lock();
        Ok((applied.last_log_id, applied.last_membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut applied = self.applied.lock();
            applied.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(members) = entry.payload {
                applied.last_membership = StoredMembers::new(Some(entry.log_id), members);
            }
            responder.into_iter().for_each(|responder| responder.send(Bytes::new()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        *self.applied.lock() = meta.clone();
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Ok(self.snapshot.lock().clone().map(|meta| openraft::Snapshot { meta, snapshot: () }))
    }
}

fn open(folder: &TempDir, group: u64) -> Log {
    Log::open(Arc::new(LogDatabase::open(folder.path(), 32 << 20, ()).unwrap()), group).unwrap()
}

struct Fresh;

impl StoreBuilder<Types, Log, Positions, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Positions), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let log = open(&folder, 7);
        Ok((folder, log, Positions::default()))
    }
}

#[tokio::test]
async fn passes_openrafts_storage_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

fn id(term: u64, index: u64) -> LogId {
    LogId::from_wire(pb::LogId { term, replica: 1, index })
}

fn entries(term: u64, indexes: Range<u64>) -> Vec<Entry> {
    let entry = |index| Entry {
        log_id: id(term, index),
        payload: EntryPayload::Normal(Command(vec![index as u8; 300_000].into())),
    };
    indexes.map(entry).collect()
}

#[tokio::test]
async fn appends_truncation_purge_and_vote_survive_a_restart() {
    let folder = TempDir::new().unwrap();
    let mut log = open(&folder, 7);
    let mut neighbour = Log::open(log.0.database.clone(), 8).unwrap();
    neighbour.blocking_append(entries(5, 1..3)).await.unwrap();
    log.blocking_append(entries(1, 1..60)).await.unwrap();
    log.truncate_after(Some(id(1, 49))).await.unwrap();
    log.blocking_append(entries(2, 50..55)).await.unwrap();
    log.purge(id(1, 9)).await.unwrap();
    log.save_vote(&Vote::new_committed(2, 1)).await.unwrap();

    let expected = [entries(1, 10..50), entries(2, 50..55)].concat();
    let streamed: Vec<Entry> = log.entries_stream(..).await.map(Result::unwrap).collect().await;
    assert_eq!(streamed, expected, "partly from disk and partly from memory");
    drop((log, neighbour));

    let mut log = open(&folder, 7);
    assert_eq!(log.try_get_log_entries(..).await.unwrap(), expected);
    assert_eq!(log.limited_get_log_entries(10, 55).await.unwrap(), expected[..7], "about two megabytes");
    assert_eq!(log.read_vote().await.unwrap(), Some(Vote::new_committed(2, 1)));
    let state = log.get_log_state().await.unwrap();
    assert_eq!((state.last_purged_log_id, state.last_log_id), (Some(id(1, 9)), Some(id(2, 54))));
    let mut neighbour = Log::open(log.0.database.clone(), 8).unwrap();
    assert_eq!(neighbour.try_get_log_entries(..).await.unwrap(), entries(5, 1..3));
}
