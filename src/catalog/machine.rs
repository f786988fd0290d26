//! The catalog as a Raft state machine. It is stored as one record, which is also its snapshot.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use concord_codec::Corrupt;
use concord_proto::internal::{CatalogCommand, CatalogState, Outcome, Position};
use concord_raft::{SnapshotSink, SnapshotSource, StateMachine};
use concord_shard::Store;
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
    let state = CatalogState::decode(bytes).ok().filter(|state| state.format == FORMAT);
    state.ok_or_else(|| io::Error::other(Corrupt("catalog")))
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
            // Skipping a command that this build does not know would fork the replica.
            let command =
                CatalogCommand::decode(command)?.command.ok_or_else(|| io::Error::other(Corrupt("log entry")))?;
            match super::apply(&mut state, command) {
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
