//! A shard as a Raft state machine.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use concord_proto::internal::{IngestOnly, Position, RowFileCopy};
use concord_raft::{PayloadFetch, SnapshotSink, SnapshotSource, StateMachine};
use concord_shard::{Shard, SnapshotExport, SnapshotImport, Store, range_of};
use futures::future::BoxFuture;
use prost::Message;
use tokio::sync::Notify;

use super::{Transfers, ingest};
use crate::catalog::{CATALOG_GROUP, CatalogMachine, Route};

/// What the state machines of a node share.
#[derive(Clone)]
pub(crate) struct Machines {
    pub store: Arc<Store>,
    pub catalog: CatalogMachine,
    pub transfers: Arc<Transfers>,
    /// Tells the upkeep that there may be work.
    pub wake: Arc<Notify>,
}

impl concord_raft::Machines for Machines {
    fn machine(&self, group: u64) -> io::Result<Arc<dyn StateMachine>> {
        Ok(match group {
            CATALOG_GROUP => Arc::new(self.catalog.clone()),
            _ => Arc::new(ShardMachine { shard: self.store.shard(group)?, node: self.clone() }),
        })
    }

    fn was_removed(&self, group: u64, replica: u64) -> io::Result<bool> {
        Ok(self.store.was_removed(group, replica)?)
    }

    fn expects_split(&self, group: u64) -> bool {
        let (catalog, shards) = (self.catalog.current(), self.store.shards());
        let mut local = shards.iter().map(|shard| shard.view().state().range()).filter(|range| !range.is_empty());
        match catalog.route(group) {
            Some(route) => local.any(|range| range.overlaps(&range_of(route.described()))),
            // A child with no leader cannot report itself, and is a gap in the map.
            None => {
                group == CATALOG_GROUP || catalog.is_tiled() || local.any(|range| catalog.routes_in(&range).is_err())
            }
        }
    }

    fn fetch_payload(&self, group: u64, command: &Bytes, leader: u64) -> Option<PayloadFetch> {
        let ingest = IngestOnly::decode(command.clone()).ok().filter(|_| group != CATALOG_GROUP)?.ingest?;
        let wanted = RowFileCopy { shard_id: group, file: ingest.row_file, data: Bytes::new() };
        let obtained = ingest::obtain(self.store.row_files().clone(), self.transfers.peers.clone(), wanted, leader);
        Some(Box::pin(async { Ok(Box::new(obtained.await.map_err(io::Error::other)?) as Box<dyn Send>) }))
    }
}

struct ShardMachine {
    shard: Arc<Shard>,
    node: Machines,
}

impl StateMachine for ShardMachine {
    fn position(&self) -> Option<Position> {
        self.shard.view().position().cloned()
    }

    fn apply(&self, position: Position, command: Option<Bytes>) -> io::Result<Bytes> {
        let Machines { store, wake, .. } = &self.node;
        // Every leader's first entry has no command.
        if let (None, Some(applied)) = (&command, position.applied) {
            store.files().decide_before_term(self.shard.id(), applied.term);
        }
        let is_ripe = || self.shard.delta_load().bytes >= store.settings().flush_bytes;
        let was_ripe = is_ripe();
        let outcome = store.apply(&self.shard, position, command)?;
        if outcome.results.is_empty() || (is_ripe() && !was_ripe) {
            wake.notify_one();
        }
        Ok(outcome.encode_to_vec().into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(self.node.store.sync()?)
    }

    fn export(&self) -> (Option<Position>, Box<dyn SnapshotSource>) {
        let export = SnapshotExport::new(&self.shard);
        (export.view().position().cloned(), Box::new(Export(export)))
    }

    fn import(&self, first_chunk: Bytes) -> io::Result<Box<dyn SnapshotSink>> {
        let import = SnapshotImport::new(self.node.store.clone(), self.shard.clone(), first_chunk)?;
        Ok(Box::new(Import { import, node: self.node.clone() }))
    }
}

struct Export(SnapshotExport);

impl SnapshotSource for Export {
    fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        Ok(self.0.next_chunk()?)
    }
}

struct Import {
    import: SnapshotImport,
    node: Machines,
}

impl SnapshotSink for Import {
    fn add_chunk(&mut self, chunk: Bytes) -> io::Result<()> {
        Ok(self.import.add_chunk(chunk)?)
    }

    /// A file that cannot be had now is no reason to refuse the rows: the upkeep goes on trying.
    fn fetch_from(&self, node: u64) -> BoxFuture<'static, ()> {
        let (files, transfers): (Vec<_>, _) =
            (self.import.state().levels().files().collect(), self.node.transfers.clone());
        Box::pin(async move {
            for file in files {
                if let Err(error) = transfers.obtain(file, &[node]).await {
                    tracing::warn!(file = %format!("{:016x}", file.id), %error, "a snapshot came without an index file");
                }
            }
        })
    }

    fn install(self: Box<Self>) -> io::Result<()> {
        self.import.install()?;
        self.node.wake.notify_one();
        Ok(())
    }
}
