//! A group that fails for good is reported, and is never left silently dead.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use concord_proto::internal::Position;
use concord_raft::{
    Host, HostSettings, Machines, Peers, ProposeError, SnapshotSink, SnapshotSource, StateMachine, founding_position,
};
use parking_lot::Mutex;

/// Echoes commands, but for "fail" and "panic".
#[derive(Clone)]
struct Fragile(Arc<Mutex<Position>>);

impl StateMachine for Fragile {
    fn position(&self) -> Option<Position> {
        Some(self.0.lock().clone())
    }

    fn apply(&self, position: Position, command: Option<Bytes>) -> io::Result<Bytes> {
        match command.as_deref() {
            Some(b"fail") => return Err(io::Error::other("the disk is on fire")),
            Some(b"panic") => panic!("a bug"),
            _ => *self.0.lock() = position,
        }
        Ok(command.unwrap_or_default())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn export(&self) -> (Option<Position>, Box<dyn SnapshotSource>) {
        (self.position(), Box::new(self.clone()))
    }

    fn import(&self, _: Bytes) -> io::Result<Box<dyn SnapshotSink>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl SnapshotSource for Fragile {
    fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        Ok(None)
    }
}

impl Machines for Fragile {
    fn machine(&self, _: u64) -> io::Result<Arc<dyn StateMachine>> {
        Ok(Arc::new(self.clone()))
    }

    fn was_removed(&self, _: u64, _: u64) -> io::Result<bool> {
        Ok(false)
    }

    fn expects_split(&self, _: u64) -> bool {
        false
    }
}

#[tokio::test]
async fn a_fault_or_a_panic_in_apply_is_reported_with_its_cause() {
    for (command, cause) in [("fail", "the disk is on fire"), ("panic", "a bug")] {
        let (folder, machine) = (tempfile::tempdir().unwrap(), Fragile(Arc::new(Mutex::new(founding_position(&[1])))));
        let peers = Arc::new(Peers::new(1, 1, String::new()));
        let host = Host::open(folder.path(), (), peers, Arc::new(machine), HostSettings::default()).unwrap();
        let group = host.start_group(7).await.unwrap();
        group.watch_applied().wait_for(|&applied| applied > 10).await.unwrap();
        assert_eq!(group.propose("echo".into()).await.unwrap(), "echo");

        assert!(matches!(group.propose(command.into()).await, Err(ProposeError::Unknown(_))));
        let failure = host.failed().await;
        assert!(failure.contains("group 7") && failure.contains(cause), "{failure}");
        host.shut_down().await;
    }
}
