//! Streaming a snapshot to another node. Only a few chunks are in memory at a time, and nothing is
//! installed before the last has arrived and the checksum holds.

use concord_proto::Newer;
use concord_proto::internal::raft_client::RaftClient;
use concord_proto::internal::snapshot_part::{End, Header, Part};
use concord_proto::internal::{Recipient, SnapshotPart};
use futures::{StreamExt, stream};
use openraft::type_config::alias::SnapshotOf;
use tokio::task::spawn_blocking;
use tonic::{Status, Streaming};

use crate::machine::{SnapshotData, blocking, meta_of};
use crate::types::{Types, Vote};
use crate::wire::{Wire, required};
use crate::{Host, Lane, Outgoing, Peers, node_of};

pub(crate) async fn send(
    peers: &Peers,
    to: Recipient,
    vote: Vote,
    snapshot: SnapshotOf<Types, SnapshotData>,
) -> Result<Vote, Status> {
    let SnapshotData::Outgoing(source) = snapshot.snapshot else {
        return Err(Status::internal("only an exported snapshot can be sent"));
    };
    let position = (snapshot.meta.last_log_id, snapshot.meta.last_membership).to_wire();
    let header = Part::Header(Header { to: Some(to), vote: Some(vote.to_wire()), position: Some(position) });
    // The source keeps the files that the snapshot names, so it lives until the receiver answers.
    let source = std::sync::Arc::new(parking_lot::Mutex::new(source));
    let rest = stream::unfold(Some((source.clone(), crc32fast::Hasher::new())), |state| async move {
        let (source, mut checksum) = state?;
        let reader = source.clone();
        match spawn_blocking(move || reader.lock().next_chunk()).await.ok()? {
            Ok(Some(chunk)) => {
                checksum.update(&chunk);
                Some((Part::Chunk(chunk), Some((source, checksum))))
            }
            Ok(None) => Some((Part::End(End { crc32: checksum.finalize() }), None)),
            Err(error) => {
                tracing::error!(%error, "could not read a snapshot");
                None
            }
        }
    });
    let parts = Outgoing::new(stream::iter([header]).chain(rest).map(|part| SnapshotPart { part: Some(part) }));
    let reply = RaftClient::new(peers.channel(node_of(to.replica), Lane::Bulk)?).install_snapshot(parts).await?;
    drop(source);
    Ok(Wire::from_wire(reply.into_inner()))
}

pub(crate) async fn receive(host: &Host, sender: u64, mut parts: Streaming<SnapshotPart>) -> Result<Vote, Status> {
    let cut_short = || Status::data_loss("the snapshot is incomplete or damaged");
    let mut next = async || parts.message().await?.and_then(|part| part.part).ok_or_else(cut_short);
    let (Part::Header(header), Part::Chunk(first_chunk)) = (next().await?, next().await?) else {
        return Err(cut_short());
    };
    let (to, vote, meta) = (header.to.unwrap_or_default(), required::<Vote>(header.vote), meta_of(header.position));
    // A leader that was deposed can have exported a later leader's entries, on which openraft panics.
    if meta.last_log_id.is_none_or(|last| last.leader_id > vote.leader_id) {
        return Err(Status::failed_precondition("the snapshot is newer than its sender's term"));
    }

    // Otherwise the replica might replay a merge that it had no part in, or its addition might never commit.
    if meta.last_membership.get_node(&to.replica).is_none() {
        return Err(Status::unavailable("the snapshot is from before its recipient was added"));
    }

    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&first_chunk);
    let receiving = host.begin_receiving(to).await?;
    let machine = receiving.machine.clone();
    let stop_if_newer = |error: &std::io::Error| Newer::inside(error).into_iter().for_each(|newer| host.stop_at(newer));
    let mut sink = blocking(move || machine.import(first_chunk)).await.inspect_err(stop_if_newer)?;
    loop {
        match next().await? {
            Part::Chunk(chunk) => {
                checksum.update(&chunk);
                sink = blocking(move || sink.add_chunk(chunk).map(|()| sink)).await.inspect_err(stop_if_newer)?;
            }
            Part::End(end) if end.crc32 == checksum.clone().finalize() => break,
            _ => return Err(cut_short()),
        }
    }
    sink.fetch_from(sender).await;

    let group = host.start(to.group, Some(to.replica), receiving.machine.clone()).await?;
    let snapshot = openraft::Snapshot { meta, snapshot: SnapshotData::Incoming(sink) };
    // The install goes on, and keeps others out, even if the sender hangs up.
    let install = tokio::spawn(async move { (group.raft.install_full_snapshot(vote, snapshot).await, receiving) });
    let installed = install.await.map_err(std::io::Error::from)?.0;
    host.database.counts.snapshots_received.add(u64::from(installed.is_ok()));
    tracing::info!(group = to.group, from = sender, "received a snapshot");
    Ok(installed.map_err(|fatal| Status::unavailable(fatal.to_string()))?.vote)
}
