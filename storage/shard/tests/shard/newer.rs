//! What a newer version wrote is a fault of this replica, and never a refusal: others would accept it.

use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{FtsUpdate, SchemaSet, SetSchemas, ShardCommand, SnapshotChunk};
use concord_proto::v1::{FtsTrackedIndexMeta, TableSchema};
use concord_shard::{Fault, Settings, SnapshotExport, SnapshotImport};
use prost::Message;

use crate::rig::*;

#[test]
fn an_unknown_value_is_neither_applied_nor_installed() {
    let rig = Rig::with(vec![modern(1, &[TITLE])]);
    let (store, shard) = (&rig.nodes[0].store, rig.nodes[0].shard(FIRST_SHARD));
    let before = shard.view().header();
    let stops = |command| {
        let entry = ShardCommand { command: Some(command) }.encode_to_vec();
        assert!(matches!(store.apply(&shard, Default::default(), Some(entry.into())), Err(Fault::Newer(_))));
    };
    let changes: [fn(&mut u32, &mut TableSchema); 4] = [
        |feature_level, _| *feature_level = 99,
        |_, table| table.columns[1].r#type = 99,
        |_, table| table.fulltext_indexes[0].field_layout = 99,
        |_, table| table.fulltext_indexes[0].parser_type = "STANDARD_V2".into(),
    ];
    for change in changes {
        let mut header = before.clone();
        let schemas = &mut header.meta.as_mut().unwrap().schemas;
        let SchemaSet { feature_level, tables, .. } = schemas.as_mut().unwrap();
        change(feature_level, &mut tables[0]);
        stops(Command::SetSchemas(SetSchemas { epoch: 1, schemas: schemas.clone() }));
        let chunk = SnapshotChunk { header: Some(header), ..Default::default() }.encode_to_vec();
        assert!(matches!(SnapshotImport::new(store.clone(), shard.clone(), chunk.into()), Err(Fault::Newer(_))));
    }
    let meta = FtsTrackedIndexMeta { table_id: TABLE, index_id: 1, col_ids: vec![TITLE], field_layout: 3 };
    stops(Command::FtsUpdate(FtsUpdate { add_tracked_index_metas: vec![meta], ..Default::default() }));
    assert_eq!(shard.view().header(), before);
}

#[test]
fn a_reader_that_meets_a_newer_row_stops_the_node() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE])]);
    rig.write(&[(1, Some([Some("kettle"), None, None]))]);
    let (node, mut export) = (Node::new(&Settings::default()), SnapshotExport::new(&rig.nodes[0].shard(FIRST_SHARD)));
    let (shard, header) = (node.store.shard(FIRST_SHARD).unwrap(), export.next_chunk().unwrap().unwrap());
    let mut import = SnapshotImport::new(node.store.clone(), shard.clone(), header).unwrap();
    let mut rows = SnapshotChunk::decode(export.next_chunk().unwrap().unwrap()).unwrap();
    rows.records[0].value = [&[2][..], &rows.records[0].value[1..]].concat().into();
    import.add_chunk(rows.encode_to_vec().into()).unwrap();
    import.install().unwrap();

    node.store.check_formats().unwrap();
    assert!(matches!(shard.view().with_row(&rig.key(1), |_, _| ()), Err(Fault::Newer(_))));
    assert!(matches!(node.store.check_formats(), Err(Fault::Newer(_))));
}
