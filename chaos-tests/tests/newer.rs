//! A node stops at what a newer version wrote, and leaves it as it is. The tests stand in for that
//! version: they call the node as another node would, or change its stopped folder.

use std::fs;

use bytes::Bytes;
use concord_chaos::{Cluster, NodeProcess, eventually};
use concord_proto::internal::peer_client::PeerClient;
use concord_proto::internal::raft_client::RaftClient;
use concord_proto::internal::snapshot_part::{Header, Part};
use concord_proto::internal::{
    AppendRequest, CatalogState, LogEntry, LogId, Proposal, Recipient, SnapshotChunk, SnapshotHeader, SnapshotPart,
    Vote,
};
use concord_raft::{Dialer, Outgoing, ROUTE_HEADER, founding_position};
use concord_shard::{Settings, Store};
use futures::stream;
use prost::Message;
use tonic::Request;
use tonic::transport::Channel;

use crate::membership::refusal;
use crate::support::*;

const ADVICE: &str = "needs a newer version of Concord; upgrade this node";
const CATALOG: u64 = 1;
const SHARD: u64 = 2;

/// A connection to a cluster's only node, and a request that says it is from that node itself.
async fn call<T>(cluster: &Cluster, message: T) -> (Channel, Request<T>) {
    let (node, mut request) = (&cluster.nodes[0], Request::new(message));
    let cluster_id = cluster.client().unwrap().cluster_status().await.unwrap().cluster_id;
    request.metadata_mut().insert(ROUTE_HEADER, format!("{cluster_id} 1 1 {}", node.address).parse().unwrap());
    (Dialer::default().channel(&node.address).unwrap(), request)
}

async fn stops_at(node: &mut NodeProcess, what: &str) {
    assert!(!eventually("the node stops", async || node.exit_status()).await.unwrap().success());
    assert!(node.log().contains(&format!("{what}, which {ADVICE}")), "{}", node.log());
}

#[tokio::test]
async fn an_unknown_command_or_field_is_never_skipped() {
    // Field 127 alone, and inside a `SetSize` (5) and a `Place` (14).
    let commands: [(u64, &[u8]); 4] = [
        (SHARD, b"\xfa\x07\x00"),
        (CATALOG, b"\xfa\x07\x00"),
        (SHARD, b"\x2a\x03\xf8\x07\x01"),
        (CATALOG, b"\x72\x03\xf8\x07\x01"),
    ];
    for (group, command) in commands {
        let mut cluster = Cluster::start(BINARY, 1, &[]).await.unwrap();
        let proposal = Proposal { group, command: Bytes::from_static(command), ..Proposal::default() };
        let (channel, request) = call(&cluster, proposal).await;
        assert!(PeerClient::new(channel).propose(request).await.is_err());
        stops_at(&mut cluster.nodes[0], "a log entry with an unknown field").await;
        assert!(refusal(&mut cluster.nodes[0]).await.contains(ADVICE));
    }
}

#[tokio::test]
async fn an_unknown_kind_of_entry_or_snapshot_is_not_taken_in() {
    let (mut cluster, client) = cluster_of(1, &[]).await;
    client.put(TABLE, row(1, "kettle")).await.unwrap();
    let vote = Some(Vote { term: 99, replica: 2, committed: true });

    let entries = vec![LogEntry { id: Some(LogId { term: 99, replica: 2, index: 99 }), payload: None }];
    let append =
        AppendRequest { to: Some(Recipient { group: SHARD, replica: 1 }), vote, entries, ..Default::default() };
    let (channel, request) = call(&cluster, Outgoing::new(stream::iter([append]))).await;
    let _replies = RaftClient::new(channel).append(request).await;
    stops_at(&mut cluster.nodes[0], "a log entry of an unknown kind").await;

    let header = Some(SnapshotHeader { format: 2, ..Default::default() });
    let snapshots = [
        (SHARD, SnapshotChunk { header, ..Default::default() }.encode_to_vec(), "a snapshot of format 2"),
        (CATALOG, CatalogState { format: 2, ..Default::default() }.encode_to_vec(), "a catalog of format 2"),
    ];
    for (group, chunk, what) in snapshots {
        cluster.nodes[0].start().unwrap();
        cluster.settle().await.unwrap();
        let header =
            Header { to: Some(Recipient { group, replica: 1 }), vote, position: Some(founding_position(&[1])) };
        let parts = [Part::Header(header), Part::Chunk(chunk.into())].map(|part| SnapshotPart { part: Some(part) });
        let (channel, request) = call(&cluster, Outgoing::new(stream::iter(parts))).await;
        assert!(RaftClient::new(channel).install_snapshot(request).await.is_err());
        stops_at(&mut cluster.nodes[0], what).await;
    }
    cluster.nodes[0].start().unwrap();
    assert_eq!(ids(&client.search(search("kettle")).await.unwrap()), [1]);
}

#[tokio::test]
async fn a_newer_folder_index_file_or_catalog_is_left_as_it_is() {
    let (mut cluster, client) = cluster_of(1, &[]).await;
    client.put(TABLE, row(1, "kettle")).await.unwrap();
    client.compact(TABLE).await.unwrap();
    let node = &mut cluster.nodes[0];
    files_become(node, |count| count == 1).await;
    node.kill();

    let (identity, index_file) = (node.data.join("node.json"), node.index_files().remove(0));
    let newer_identity = fs::read_to_string(&identity).unwrap().replace("\"format\": 1", "\"format\": 2");
    // Adding CRC-32's own polynomial raises the footer's format, and leaves the checksum right.
    let mut newer_file = fs::read(&index_file).unwrap();
    let before_format = newer_file.len() - 13;
    for (byte, change) in newer_file[before_format..].iter_mut().zip([0x41u8, 0x06, 0x71, 0xdb, 0x01]) {
        *byte ^= change;
    }
    for (path, newer, what) in [
        (identity, newer_identity.into_bytes(), "a data folder of format 2"),
        (index_file, newer_file, "an index file"),
    ] {
        let known = fs::read(&path).unwrap();
        fs::write(&path, &newer).unwrap();
        let said = refusal(node).await;
        assert!(said.contains(what) && said.contains(ADVICE), "{said}");
        assert_eq!(fs::read(&path).unwrap(), newer);
        fs::write(&path, known).unwrap();
    }
    node.start().unwrap();
    assert_eq!(ids(&client.search(search("kettle")).await.unwrap()), [1]);
    node.kill();

    let data = node.data.clone();
    let open = || Store::open(&data, Settings::default(), ()).unwrap();
    let known = CatalogState::decode(&open().node_record("catalog").unwrap().unwrap()[..]).unwrap();
    let mut unknown_type = known.clone();
    unknown_type.tables[0].columns[1].r#type = 99;
    for (newer, what) in [
        (CatalogState { format: 2, ..known.clone() }.encode_to_vec(), "a catalog of format 2"),
        (CatalogState { feature_level: 99, ..known.clone() }.encode_to_vec(), "feature level 99"),
        (unknown_type.encode_to_vec(), "column type 99"),
        ([known.encode_to_vec(), vec![0xf8, 0x07, 0x01]].concat(), "a catalog with an unknown field"),
    ] {
        open().put_node_record("catalog", &newer).unwrap();
        assert!(refusal(node).await.contains(&format!("{what}, which {ADVICE}")));
        assert_eq!(open().node_record("catalog").unwrap(), Some(newer));
    }
}
