//! The catalog as a Raft state machine. It is stored as one record, which is also its snapshot.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use concord_codec::Corrupt;
use concord_proto::Newer;
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{CatalogCommand, CatalogState, Outcome, Position, Refusal};
use concord_proto::v1::{ImportState, NodeState};
use concord_raft::{SnapshotSink, SnapshotSource, StateMachine};
use concord_shard::{Store, check_known_schemas};
use prost::Message;
use tokio::sync::watch;

use super::Catalog;

pub(super) const FORMAT: u32 = 1;
const RECORD: &str = "catalog";

#[derive(Clone)]
pub(crate) struct CatalogMachine {
    store: Arc<Store>,
    current: watch::Sender<Arc<Catalog>>,
}

fn decode(bytes: &[u8]) -> io::Result<CatalogState> {
    let damaged = || io::Error::other(Corrupt("catalog"));
    let state = CatalogState::decode(bytes).map_err(|_| damaged())?;
    Newer::check_format("a catalog", state.format, FORMAT)?;
    Newer::check_whole("a catalog", &state, bytes.len())?;
    check_known_schemas(state.feature_level, &state.tables)?;
    state.nodes.iter().try_for_each(|node| Newer::check_value::<NodeState>("node state", node.state))?;
    state.imports.iter().try_for_each(|job| Newer::check_value::<ImportState>("import state", job.state))?;
    if state.format == FORMAT { Ok(state) } else { Err(damaged()) }
}

/// Skipping a command that this build does not know, or a part of one, would fork the replica.
fn decode_command(bytes: Bytes) -> io::Result<Command> {
    let length = bytes.len();
    let decoded = CatalogCommand::decode(bytes)?;
    Newer::check_whole("a log entry", &decoded, length)?;
    let command = decoded.command.ok_or_else(|| Newer::new("a log entry of an unknown kind"))?;
    if let Command::EndImport(end) = &command {
        Newer::check_value::<ImportState>("import state", end.state)?;
    }
    Ok(command)
}

impl CatalogMachine {
    pub fn open(store: Arc<Store>) -> io::Result<Self> {
        let state = store.node_record(RECORD)?.as_deref().map(decode).transpose()?.unwrap_or_default();
        Ok(Self { store, current: watch::Sender::new(Arc::new(Catalog::new(state))) })
    }

    pub fn current(&self) -> Arc<Catalog> {
        self.current.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.current.subscribe()
    }

    pub fn replace(&self, state: CatalogState) -> io::Result<()> {
        self.store.put_node_record(RECORD, &state.encode_to_vec())?;
        self.current.send_replace(Arc::new(Catalog::new(state)));
        Ok(())
    }
}

impl StateMachine for CatalogMachine {
    fn position(&self) -> Option<Position> {
        self.current().state.position.clone()
    }

    fn apply(&self, position: Position, command: Option<Bytes>) -> io::Result<Bytes> {
        let (before, mut outcome) = (self.current(), Outcome::default());
        let mut state = before.state.clone();
        if let Some(command) = command {
            let applied = super::apply(&mut state, decode_command(command)?);
            // From a higher level on, a request that this build would refuse may be one that others accept.
            check_known_schemas(state.feature_level, &[])?;
            // Up to then, an unknown value is bad input, which would stop every shard if it got in.
            let known = check_known_schemas(state.feature_level, &state.tables).map_err(Refusal::invalid);
            match applied.and_then(|created_id| known.map(|()| created_id)) {
                Ok(created_id) => outcome.created_id = created_id,
                Err(refusal) => (state, outcome) = (before.state.clone(), refusal.into()),
            }
        }
        self.replace(CatalogState { position: Some(position), ..state })?;
        Ok(outcome.encode_to_vec().into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(self.store.sync()?)
    }

    fn export(&self) -> (Option<Position>, Box<dyn SnapshotSource>) {
        let catalog = self.current();
        (catalog.state.position.clone(), Box::new(Export(Some(catalog))))
    }

    fn import(&self, first_chunk: Bytes) -> io::Result<Box<dyn SnapshotSink>> {
        Ok(Box::new(Import(self.clone(), decode(&first_chunk)?)))
    }
}

struct Export(Option<Arc<Catalog>>);

impl SnapshotSource for Export {
    fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        Ok(self.0.take().map(|catalog| catalog.state.encode_to_vec().into()))
    }
}

struct Import(CatalogMachine, CatalogState);

impl SnapshotSink for Import {
    fn add_chunk(&mut self, _: Bytes) -> io::Result<()> {
        Err(io::Error::other(Corrupt("snapshot")))
    }

    fn install(self: Box<Self>) -> io::Result<()> {
        self.0.replace(self.1)?;
        self.0.sync()
    }
}
