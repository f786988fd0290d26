//! The `Backups` service. A call that names a lease is passed to the node that granted it.

mod restore;

use std::time::Duration;

use concord_codec::key::KeyHead;
use concord_proto::internal::backup_step::{Pin, Step};
use concord_proto::internal::{BackupStep, BackupStepReply};
use concord_proto::v1::backups_server::Backups;
use concord_proto::v1::{
    BeginRestoreRequest, ChunkData, ChunkList, ChunkRequest, Done, Lease, PinRangeRequest, PinnedRange,
    RestoreIndexesRequest, RestoreRowsRequest, RestoredTables, SendIndexFileRequest, SplitRestoredRequest,
};
use concord_raft::Lane;

use super::public::{done, service};
use crate::catalog::Route;
use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Detours, Member};
use crate::replica::lease_is_lost;
use crate::{Error, ErrorKind, Result};

/// A node that takes longer over one step is taken to be cut off.
const STEP_TIME_MAX: Duration = Duration::from_secs(120);
/// The same for the step that copies all of a piece's index files to their replicas.
const ATTACH_TIME_MAX: Duration = Duration::from_secs(3600);

service!(Backups, |member, request, deadline| {
    pin_range(PinRangeRequest) -> PinnedRange = member.pin_range(request, deadline);
    list_chunks(ChunkRequest) -> ChunkList = member.list_chunks(request, deadline);
    read_chunk(ChunkRequest) -> ChunkData = member.read_chunk(request, deadline);
    release_lease(Lease) -> Done = done(member.release_lease(request, deadline));

    begin_restore(BeginRestoreRequest) -> RestoredTables = member.begin_restore(request, deadline);
    split_restored(SplitRestoredRequest) -> Done = done(member.split_restored(request, deadline));
    restore_rows(RestoreRowsRequest) -> Done = done(member.restore_rows(request, deadline));
    send_index_file(SendIndexFileRequest) -> Lease = member.send_index_file(request, deadline);
    restore_indexes(RestoreIndexesRequest) -> Done = done(member.restore_indexes(request, deadline));
    finish_restore(RestoredTables) -> Done = done(member.finish_restore(request, deadline));
    abort_restore(RestoredTables) -> Done = done(member.abort_restore(request, deadline));
});

impl Member {
    pub(super) async fn take_backup_step(&self, step: Step, deadline: Deadline) -> Result<BackupStepReply> {
        let mut reply = BackupStepReply::default();
        match step {
            Step::Pin(pin) => reply.pinned = Some(self.pin_here(pin, deadline).await?),
            Step::List(request) => reply.list = Some(self.list_chunks_here(request).await?),
            Step::Read(request) => reply.data = Some(self.read_chunk_here(request).await?),
            Step::Release(lease) => self.leases.release(lease.id),
            Step::Receive(request) => reply.lease = Some(self.receive_index_file_here(request).await?),
            Step::RestoreIndexes(request) => self.restore_indexes_here(request, deadline).await?,
        }
        Ok(reply)
    }

    async fn step_on(&self, node: u64, step: Step, deadline: Deadline) -> Result<BackupStepReply> {
        let time = if matches!(step, Step::RestoreIndexes(_)) { ATTACH_TIME_MAX } else { STEP_TIME_MAX };
        let taken = async move {
            if node == self.id() {
                return Box::pin(self.take_backup_step(step, deadline)).await;
            }
            let (mut peer, step) = (self.peer(node, Lane::Bulk)?, BackupStep { step: Some(step) });
            Ok(peer.take_backup_step(step).await.map_err(Error::of_peer)?.into_inner())
        };
        deadline.within(time).limit(taken).await
    }

    /// Without a lease, the step is this node's.
    async fn step_under(&self, lease: Option<Lease>, step: Step, deadline: Deadline) -> Result<BackupStepReply> {
        let node = lease.map_or(self.id(), |lease| lease.node_id);
        self.step_on(node, step, deadline).await.map_err(|error| match error.repeatable() {
            // Waiting for a node that may be dead is slower than beginning the piece again on another.
            error if node != self.id() && error.kind() == ErrorKind::Unavailable => {
                lease_is_lost().within(format!("node {node}: {error}"))
            }
            error => error,
        })
    }

    async fn pin_range(&self, request: PinRangeRequest, deadline: Deadline) -> Result<PinnedRange> {
        let (request, detours) = (&request, &Detours::default());
        let attempt = || async move {
            let catalog = self.fresh_catalog(deadline).await?;
            let unknown = || Error::new(ErrorKind::NotFound, format!("there is no table {}", request.table_id));
            let table = catalog.table_by_id(request.table_id).ok_or_else(unknown)?;
            let start = KeyHead::of(table.table_id).key(&request.start_key);
            if !table.range().contains(&start) {
                return Err(Error::invalid("the key lies outside the table"));
            }
            let route = catalog.route_of(&start)?;
            let node = detours.choose(self, route, |_| false);
            let (shard_id, epoch) = (route.id(), route.described().epoch);
            let pin = Pin { shard_id, epoch, schema_version: table.version, range: Some(request.clone()) };
            let reply = self.step_on(node, Step::Pin(pin), deadline).await;
            Ok(reply.map_err(|error| detours.failed(self, node, table, route, error))?.pinned.unwrap_or_default())
        };
        deadline.within(PATIENCE).retry(attempt).await
    }

    async fn list_chunks(&self, request: ChunkRequest, deadline: Deadline) -> Result<ChunkList> {
        Ok(self.step_under(request.lease, Step::List(request), deadline).await?.list.unwrap_or_default())
    }

    async fn read_chunk(&self, request: ChunkRequest, deadline: Deadline) -> Result<ChunkData> {
        Ok(self.step_under(request.lease, Step::Read(request), deadline).await?.data.unwrap_or_default())
    }

    async fn release_lease(&self, lease: Lease, deadline: Deadline) -> Result<()> {
        self.step_under(Some(lease), Step::Release(lease), deadline.within(PATIENCE)).await.map(drop)
    }

    async fn send_index_file(&self, request: SendIndexFileRequest, deadline: Deadline) -> Result<Lease> {
        Ok(self.step_under(request.lease, Step::Receive(request), deadline).await?.lease.unwrap_or_default())
    }

    async fn restore_indexes(&self, request: RestoreIndexesRequest, deadline: Deadline) -> Result<()> {
        self.step_under(request.lease, Step::RestoreIndexes(request), deadline).await.map(drop)
    }
}
