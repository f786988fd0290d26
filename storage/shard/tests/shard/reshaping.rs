//! Split and merge, and snapshots that meet them.

use concord_proto::internal::refusal::Kind;
use concord_proto::internal::shard_command::Command;
use concord_proto::v1::FullTextIndexDef;
use concord_shard::{Fault, Job, Settings};

use crate::rig::*;

const LEFT: u64 = FIRST_SHARD;

fn both_layouts() -> Vec<FullTextIndexDef> {
    vec![legacy(1, BODY), modern(2, &[BODY, TITLE])]
}

/// Rows 1 to 8, of which 4 and 8 are in the delta.
fn eight_rows(indexes: Vec<FullTextIndexDef>) -> Rig {
    let mut rig = Rig::with(indexes);
    [1, 2, 3, 5, 6, 7].into_iter().for_each(|id| rig.put(id, "copper", "kettle"));
    rig.flush();
    [4, 8].into_iter().for_each(|id| rig.put(id, "copper", "kettle"));
    rig
}

#[track_caller]
fn assert_rows(rig: &Rig, ids: &[i64]) {
    for index in &rig.table.fulltext_indexes {
        assert_eq!(rig.found(&request(index.index_id, index.logical_col_ids(), "copper kettle")), ids);
    }
}

const ALL: [i64; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

#[test]
fn split_preserves_tracked_metadata() {
    let mut rig = eight_rows(both_layouts());
    let (before, files) = (rig.meta(LEFT).fts_index_metas, rig.nodes[0].file_names());
    let right = rig.split(5).unwrap();
    rig.restart(1);
    assert_eq!(before.len(), 2);
    assert_eq!((rig.meta(LEFT).fts_index_metas, rig.meta(right).fts_index_metas), (before.clone(), before));
    assert_eq!(rig.nodes[0].file_names(), files, "no file is copied");
    assert_rows(&rig, &ALL);
}

#[test]
fn split_leaves_out_the_indexes_of_tables_outside_a_child() {
    let mut rig = eight_rows(both_layouts());
    let split = concord_proto::internal::Split {
        epoch: 1,
        key: rig.table.range().end.clone().into(),
        child_id: 9,
        membership_index: 10,
        child_position: None,
    };
    rig.apply(LEFT, Command::Split(split)).unwrap();
    assert_eq!((rig.meta(LEFT).fts_index_metas.len(), rig.meta(9).fts_index_metas.len()), (2, 0));
}

#[test]
fn merge_preserves_tracked_metadata() {
    let mut rig = eight_rows(both_layouts());
    let before = rig.meta(LEFT).fts_index_metas;
    let right = rig.split(5).unwrap();
    rig.merge(LEFT, right).unwrap();
    rig.restart(1);
    assert_eq!(rig.meta(LEFT).fts_index_metas, before);
    assert!(
        rig.nodes
            .iter()
            .all(|node| node.store.find(right).is_none() && node.store.was_removed(right, 1 << 40).unwrap())
    );
    assert_rows(&rig, &ALL);
    rig.flush();
    rig.verify();
}

#[test]
fn split_and_merge_keep_the_legacy_encoding_at_feature_level_1() {
    let mut rig = Rig::new(2, 1, &Settings::default());
    rig.define(vec![legacy(1, BODY)]);
    (1..=8).for_each(|id| rig.put(id, "", "kettle"));
    rig.flush();
    let right = rig.split(5).unwrap();
    assert!(rig.meta(right).fts_index_metas.is_empty() && rig.meta(right).fts_indexes.len() == 1);
    rig.merge(LEFT, right).unwrap();
    assert!(rig.meta(LEFT).fts_index_metas.is_empty() && rig.meta(LEFT).fts_indexes.len() == 1);
    assert_rows(&rig, &ALL);
}

#[test]
fn split_delete_compact_merge_brings_nothing_back() {
    for (deleted, kept) in [(2, [1, 3, 4, 5, 6, 7, 8]), (6, [1, 2, 3, 4, 5, 7, 8])] {
        let mut rig = eight_rows(both_layouts());
        let right = rig.split(5).unwrap();
        rig.delete(deleted);
        rig.flush();
        (1..=2).for_each(|index_id| rig.compact(if deleted < 5 { LEFT } else { right }, index_id));
        rig.merge(LEFT, right).unwrap();
        assert_rows(&rig, &kept);
        (1..=2).for_each(|index_id| rig.compact(LEFT, index_id));
        assert_rows(&rig, &kept);
    }
}

#[test]
fn conflicting_layouts_or_column_orders_are_a_hard_error_on_every_replica() {
    let conflicts = [
        (
            vec![modern(1, &[BODY]), modern(2, &[BODY, TITLE])],
            "index 1 of table 1 is LegacyBody over columns [3]",
            "ColIdString over columns [3]",
        ),
        (
            vec![legacy(1, BODY), modern(2, &[TITLE, BODY])],
            "index 2 of table 1 is ColIdString over columns [3, 2]",
            "ColIdString over columns [2, 3]",
        ),
    ];
    for (injected, left_layout, right_layout) in conflicts {
        let mut rig = eight_rows(both_layouts());
        let right = rig.split(5).unwrap();
        rig.set_schema(right, schema(rig.table.version, injected));
        rig.run_everywhere(&Job::Track { lost: Vec::new() });
        (1..=2).for_each(|index_id| rig.build(index_id));
        let state = |rig: &Rig| {
            let indexes = [LEFT, right]
                .map(|shard| rig.meta(shard))
                .map(|meta| (meta.fts_index_metas, meta.fts_files, meta.merge));
            (indexes, rig.nodes.iter().map(Node::file_names).collect::<Vec<_>>())
        };
        let before = state(&rig);

        let refusal = rig.merge(LEFT, right).unwrap_err();
        assert_eq!(refusal.kind(), Kind::Conflict);
        assert!(refusal.message.contains(left_layout) && refusal.message.contains(right_layout), "{refusal}");
        assert_eq!(state(&rig), before);
        rig.write(&[(1, None), (8, None)]);
        assert_rows(&rig, &ALL[1..7]);
    }
}

#[test]
fn an_index_tracked_on_one_side_or_half_built_delays_a_merge_and_hides_no_row() {
    let mut rig = eight_rows(vec![legacy(1, BODY)]);
    let right = rig.split(5).unwrap();
    rig.define_only(both_layouts());
    let steps = [
        (LEFT, Job::Track { lost: vec![] }),
        (right, Job::Track { lost: vec![] }),
        (LEFT, Job::Build(key_of(2))),
        (right, Job::Build(key_of(2))),
    ];
    for (shard, job) in steps {
        let prepared = rig.prepare(shard, &job).unwrap();
        rig.publish(shard, prepared).unwrap();
        if job != Job::Build(key_of(2)) || shard == LEFT {
            assert_eq!(rig.merge(LEFT, right).unwrap_err().kind(), Kind::Stale);
        }
    }
    rig.merge(LEFT, right).unwrap();
    assert_rows(&rig, &ALL);
}

#[test]
fn a_split_in_the_middle_of_a_build_leaves_each_half_its_part() {
    let mut rig = Rig::new(2, 2, &Settings { flush_bytes: 150, ..Settings::default() });
    rig.define(vec![]);
    (1..=8).for_each(|id| rig.put(id, "copper", "kettle"));
    rig.define(both_layouts());
    let step = rig.prepare(LEFT, &Job::Build(key_of(2))).unwrap();
    rig.publish(LEFT, step).unwrap();
    rig.split(2).unwrap();
    rig.split(6).unwrap();
    assert_rows(&rig, &ALL);
    rig.build(2);
    assert_rows(&rig, &ALL);
}

#[test]
fn a_frozen_source_takes_no_write_and_a_late_freeze_is_refused() {
    let mut rig = eight_rows(both_layouts());
    let right = rig.split(5).unwrap();
    let (merge, commit) = rig.freeze(LEFT, right);
    let write = rig.write_command(right, vec![rig.row_write(6, None)]);
    assert_eq!(rig.apply(right, Command::Write(write)).unwrap_err().kind(), Kind::Stale);
    assert_eq!(rig.split(3).unwrap_err().kind(), Kind::Stale, "the target is locked");
    rig.abort(LEFT, right, merge.clone());
    assert_eq!(rig.apply(LEFT, commit).unwrap_err().kind(), Kind::Stale);
    assert_eq!(rig.apply(right, Command::Freeze(merge)).unwrap_err().kind(), Kind::Stale);

    let overtaken = rig.attempt(LEFT, right);
    rig.apply(LEFT, Command::BeginMerge(overtaken.clone())).unwrap();
    rig.abort(LEFT, right, overtaken.clone());
    assert_eq!(rig.apply(right, Command::Freeze(overtaken)).unwrap_err().kind(), Kind::Stale);
    rig.delete(6);
    assert_rows(&rig, &[1, 2, 3, 4, 5, 7, 8]);
}

#[test]
fn snapshots_from_either_side_of_a_split_never_overlap_on_a_node() {
    let mut rig = eight_rows(both_layouts());
    let (behind, empty) = (rig.nodes.pop().unwrap(), Node::new(&Settings::default()));
    let held = empty.receive(&rig.nodes[0], LEFT).unwrap();
    let right = rig.split(5).unwrap();
    for node in [&behind, &empty] {
        assert!(matches!(node.receive(&rig.nodes[0], right), Err(Fault::Overlap(LEFT))));
    }
    held.install().unwrap();
    rig.delete(6);
    for node in [behind, empty] {
        [LEFT, right].into_iter().for_each(|shard| node.receive(&rig.nodes[0], shard).unwrap().install().unwrap());
        rig.nodes.push(node);
    }
    assert_rows(&rig, &[1, 2, 3, 4, 5, 7, 8]);
    rig.verify();
}

#[test]
fn a_snapshot_from_after_a_merge_replaces_the_frozen_source() {
    let mut rig = eight_rows(both_layouts());
    let right = rig.split(5).unwrap();
    let (_, commit) = rig.freeze(LEFT, right);
    let behind = rig.nodes.pop().unwrap();
    rig.apply(LEFT, commit).unwrap();
    rig.delete(6);
    behind.receive(&rig.nodes[0], LEFT).unwrap().install().unwrap();
    assert!(behind.store.find(right).is_none());
    rig.nodes.push(behind.restart());
    assert_rows(&rig, &[1, 2, 3, 4, 5, 7, 8]);
    rig.verify();
}

#[test]
fn a_removed_replica_takes_only_its_own_rows_and_files() {
    let mut rig = eight_rows(both_layouts());
    let right = rig.split(5).unwrap();
    let node = rig.nodes.pop().unwrap();
    node.store.remove(right, 5).unwrap();
    node.store.remove_unused_files().unwrap();
    let node = node.restart();
    assert_eq!((node.store.was_removed(right, 5).unwrap(), node.store.was_removed(right, 6).unwrap()), (true, false));
    let has = |id| node.shard(LEFT).view().with_row(&rig.key(id), |_, _| ()).unwrap().is_some();
    assert_eq!((has(4), has(5), node.file_names().len()), (true, false, 1));
}
