//! Conditions, versions, tombstones and refusals.

use concord_proto::internal::refusal::Kind;
use concord_proto::internal::row_write::Condition::{self, IfVersion, SourceVersion};
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{RowWrite, Write};
use concord_proto::v1::WriteOutcome::{self, Absent, ConditionFailed, Deleted, Written};

use crate::rig::*;

const PUT: Texts = Some([Some("kettle"), None, None]);

fn write(rig: &mut Rig, rows: &[(Texts, Option<Condition>)]) -> Vec<(WriteOutcome, u64)> {
    let rows = rows.iter().map(|&(texts, condition)| RowWrite { condition, ..rig.row_write(7, texts) }).collect();
    let outcome = rig.apply(FIRST_SHARD, Command::Write(rig.write_command(FIRST_SHARD, rows))).unwrap();
    outcome.results.iter().map(|result| (result.outcome(), result.version)).collect()
}

#[test]
fn conditions_see_earlier_writes_of_their_own_batch() {
    let mut rig = Rig::with(vec![]);
    let batch = [
        (None, None),
        (PUT, Some(IfVersion(0))),
        (PUT, Some(IfVersion(0))),
        (PUT, Some(IfVersion(1001))),
        (None, Some(IfVersion(1002))),
    ];
    assert_eq!(
        write(&mut rig, &batch),
        [(Absent, 1000), (Written, 1001), (ConditionFailed, 1001), (Written, 1002), (Deleted, 1003)]
    );
}

#[test]
fn versions_only_grow_even_if_the_clock_does_not() {
    let mut rig = Rig::with(vec![]);
    assert_eq!(write(&mut rig, &[(PUT, Some(SourceVersion(5000)))]), [(Written, 5000)]);
    rig.restart(0);
    assert_eq!(
        write(&mut rig, &[(PUT, None), (PUT, Some(SourceVersion(5001)))]),
        [(Written, 5001), (ConditionFailed, 5001)]
    );
}

#[test]
fn a_tombstone_keeps_older_versions_out_until_it_expires() {
    let mut rig = Rig::with(vec![]);
    assert_eq!(write(&mut rig, &[(None, Some(SourceVersion(50)))]), [(Absent, 50)]);
    assert_eq!(write(&mut rig, &[(PUT, Some(SourceVersion(40)))]), [(ConditionFailed, 50)]);
    let shard = rig.nodes[0].shard(FIRST_SHARD);
    // It ages from the time of the delete, whatever its version.
    assert_eq!(shard.expired_tombstones(1000).unwrap(), None);
    rig.apply(FIRST_SHARD, Command::ExpireTombstones(shard.expired_tombstones(1001).unwrap().unwrap())).unwrap();
    assert_eq!(write(&mut rig, &[(PUT, Some(SourceVersion(40)))]), [(Written, 40)]);
}

#[test]
fn a_stale_write_is_refused_whole() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE])]);
    let sound = rig.write_command(FIRST_SHARD, vec![rig.row_write(1, PUT)]);
    for stale in [
        Write { epoch: 9, ..sound.clone() },
        Write { schema_version: 9, ..sound.clone() },
        Write { table_id: 9, ..sound },
    ] {
        assert_eq!(rig.apply(FIRST_SHARD, Command::Write(stale)).unwrap_err().kind(), Kind::Stale);
    }
    assert_eq!(rig.found(&request(1, &[TITLE], "kettle")), [0; 0]);
}

#[test]
fn a_command_from_a_newer_version_stops_the_replica() {
    let rig = Rig::with(vec![]);
    let (node, unknown_field) = (&rig.nodes[0], vec![0xfa, 0x07, 0x00]);
    let error = node.store.apply(&node.shard(FIRST_SHARD), Default::default(), Some(unknown_field.into())).unwrap_err();
    assert!(error.to_string().contains("newer version"), "{error}");
}

#[test]
fn a_row_written_while_the_table_had_no_index_outranks_an_older_mark() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE])]);
    rig.put(1, "dull", "");
    rig.define(vec![]);
    rig.put(1, "shiny", "");
    rig.define(vec![modern(2, &[TITLE])]);
    rig.build(2);
    rig.flush();
    assert_eq!(rig.found(&request(2, &[TITLE], "dull")), [0; 0]);
    assert_eq!(rig.found(&request(2, &[TITLE], "shiny")), [1]);
}

#[test]
fn a_delete_by_filter_keeps_a_row_that_no_longer_passes() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE])]);
    rig.put(1, "old", "");
    rig.put(2, "rewritten", "");
    let only_if = concord_codec::filter::bind(&rig.table, &concord_proto::v1::Filter::text("title = old")).ok();
    let deletes = rig.write_command(FIRST_SHARD, (1..=3).map(|id| rig.row_write(id, None)).collect());
    let outcome =
        rig.apply(FIRST_SHARD, Command::Write(concord_proto::internal::Write { only_if, ..deletes })).unwrap();
    let outcomes: Vec<_> = outcome.results.iter().map(|result| result.outcome()).collect();
    assert_eq!(outcomes, [Deleted, ConditionFailed, ConditionFailed]);
    rig.oracle.delete(&1);
    assert_eq!(rig.found(&request(1, &[TITLE], "old rewritten")), [2]);
}
