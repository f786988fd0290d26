//! The test plan and acceptance criteria of the multi-column specification, each under its own
//! words. Those on split and merge are in `reshaping`.

use concord_fts::TrackedFtsFieldLayout::{self, ColIdString, LegacyBody};
use concord_fts::{FileError, FileWriter, LayoutError, Parser, Part, Query, QueryError, TrackedFtsIndexMeta};
use concord_proto::internal::refusal::Kind;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{FtsUpdate, Refusal, ShardMeta};
use concord_proto::v1::{
    ColumnInfo, FtsFieldLayout, FtsQueryInfo, FtsQueryType, FtsTrackedIndexMeta, FullTextIndexDef,
};
use concord_shard::{Fault, Job, ReadError, Settings, ShardState, SnapshotImport, Step, reconcile};
use prost::Message;

use crate::legacy_bytes::{self as bytes, shard_meta};
use crate::rig::*;
use crate::scoring::{on_every_path, row};

const INDEX: i64 = 7;

fn meta(col_ids: &[i64], layout: TrackedFtsFieldLayout) -> TrackedFtsIndexMeta {
    TrackedFtsIndexMeta::new(key_of(INDEX), col_ids.to_vec(), layout).unwrap()
}

fn decode(stored: &[u8]) -> Result<Option<TrackedFtsIndexMeta>, Refusal> {
    let state = ShardState::decode(ShardMeta::decode(stored).unwrap())?;
    Ok(state.levels().get(key_of(INDEX)).map(|index| index.meta().clone()))
}

/// Installs a snapshot of an empty shard on every replica.
fn install(rig: &mut Rig, stored: &[u8]) -> Result<(), Fault> {
    rig.table = concord_codec::Table::new(schema(1, vec![legacy(INDEX, BODY)]));
    let header = || bytes::snapshot_header(stored).into();
    rig.nodes
        .iter()
        .try_for_each(|node| SnapshotImport::new(node.store.clone(), node.shard(FIRST_SHARD), header())?.install())
}

fn update(rig: &mut Rig, parts: &[&[u8]]) -> Result<Option<TrackedFtsIndexMeta>, Refusal> {
    rig.apply_bytes(FIRST_SHARD, bytes::field(3, &parts.concat()))?;
    Ok(rig.tracked(FIRST_SHARD, INDEX))
}

fn untracked(feature_level: u32, definition: FullTextIndexDef) -> Rig {
    let mut rig = Rig::new(2, feature_level, &Settings::default());
    rig.define_only(vec![definition]);
    rig
}

const ROWS: [(i64, Texts); 6] = [
    (1, Some([Some("copper kettle"), Some("spare lid"), None])),
    (2, Some([None, None, None])),
    (3, Some([Some(""), Some("a kettle of copper, and a copper lid"), None])),
    (4, Some([Some("kettle"), None, Some("copper")])),
    (5, Some([Some(""), Some(""), None])),
    (6, Some([Some("stand"), Some("for a kettle"), None])),
];

fn filled(indexes: Vec<FullTextIndexDef>) -> Rig {
    let mut rig = Rig::with(indexes);
    rig.write(&ROWS);
    rig.flush();
    rig
}

fn no_score(col_ids: &[i64], text: &str) -> FtsQueryInfo {
    FtsQueryInfo { query_type: FtsQueryType::NoScore.into(), ..request(INDEX, col_ids, text) }
}

fn segment_of(rig: &Rig, meta: &TrackedFtsIndexMeta) -> Result<concord_fts::Segment, FileError> {
    let file = rig.nodes[0].shard(FIRST_SHARD).view().state().levels().files().next().unwrap();
    rig.nodes[0].store.files().get(&file).unwrap().segment(meta)
}

mod metadata {
    use super::*;

    #[test]
    fn old_snapshots_load_successfully() {
        let mut rig = Rig::new(2, 1, &Settings::default());
        install(&mut rig, &shard_meta(1, bytes::DEFINITION, &[bytes::FTS_INDEXES])).unwrap();
        rig.write(&ROWS);
        rig.build(INDEX);
        assert_eq!(rig.found(&request(INDEX, &[BODY], "kettle")), [6, 3]);
    }

    #[test]
    fn old_snapshot_becomes_legacy_body() {
        let mut rig = Rig::new(2, 1, &Settings::default());
        install(&mut rig, &shard_meta(1, bytes::DEFINITION, &[bytes::FTS_INDEXES])).unwrap();
        rig.restart(0);
        assert_eq!(rig.tracked(FIRST_SHARD, INDEX), Some(meta(&[BODY], LegacyBody)));
    }

    #[test]
    fn old_tracked_indexes_are_materialized_as_legacy_body() {
        for level in [1, 2] {
            assert_eq!(
                decode(&shard_meta(level, bytes::DEFINITION, &[bytes::FTS_INDEXES])),
                Ok(Some(meta(&[BODY], LegacyBody)))
            );
        }
        let mut rig = untracked(1, FullTextIndexDef::decode(bytes::DEFINITION).unwrap());
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEXES]), Ok(Some(meta(&[BODY], LegacyBody))));
    }

    #[test]
    fn a_definition_with_only_col_id_has_that_one_column() {
        assert_eq!(FullTextIndexDef::decode(bytes::DEFINITION).unwrap().logical_col_ids(), [BODY]);
        assert_eq!(FullTextIndexDef::decode(bytes::TWO_COLUMN_DEFINITION).unwrap().logical_col_ids(), [BODY, TITLE]);
    }

    #[test]
    fn with_both_encodings_the_layout_metadata_wins() {
        let expected = Ok(Some(meta(&[BODY], ColIdString)));
        for tracked in [[bytes::FTS_INDEXES, bytes::FTS_INDEX_METAS], [bytes::FTS_INDEX_METAS, bytes::FTS_INDEXES]] {
            assert_eq!(decode(&shard_meta(2, bytes::DEFINITION, &tracked)), expected);
        }
        let mut rig = untracked(2, legacy(INDEX, BODY));
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEXES, bytes::ADD_TRACKED_INDEX_METAS]), expected);
    }

    #[test]
    fn new_snapshot_roundtrip_preserves_tracked_metadata() {
        let mut rig = filled(vec![legacy(1, BODY), modern(INDEX, &[NOTES, TITLE, BODY])]);
        let before = rig.meta(FIRST_SHARD);
        (0..2).for_each(|node| rig.move_to_new_node(node));
        assert_eq!(rig.meta(FIRST_SHARD), before);
        assert_eq!(rig.tracked(FIRST_SHARD, INDEX), Some(meta(&[NOTES, TITLE, BODY], ColIdString)));
        assert_eq!(rig.tracked(FIRST_SHARD, 1).unwrap().field_layout(), LegacyBody);
    }

    #[test]
    fn snapshot_and_apply_preserve_tracked_metadata() {
        let mut rig = Rig::new(2, 1, &Settings::default());
        rig.define(vec![legacy(INDEX, BODY)]);
        let steps: [fn(&mut Rig); 7] = [
            |rig| rig.write(&ROWS),
            Rig::flush,
            |rig| rig.move_to_new_node(1),
            |rig| rig.feature_level = 2,
            |rig| rig.define(vec![legacy(INDEX, BODY), modern(8, &[TITLE, BODY])]),
            |rig| rig.compact(FIRST_SHARD, INDEX),
            |rig| rig.restart(0),
        ];
        for step in steps {
            step(&mut rig);
            assert_eq!(rig.tracked(FIRST_SHARD, INDEX), Some(meta(&[BODY], LegacyBody)));
        }
        assert_eq!(rig.found(&request(INDEX, &[BODY], "kettle")), [6, 3]);
    }

    #[test]
    fn fts_update_add_remove_merges_preserve_tracked_metadata() {
        let mut rig = untracked(2, legacy(INDEX, BODY));
        let (old, new) = (Some(meta(&[BODY], LegacyBody)), Some(meta(&[BODY], ColIdString)));
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEXES]), Ok(old.clone()));
        rig.write(&ROWS);
        rig.flush();
        let with_files = rig.meta(FIRST_SHARD);
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEXES]), Ok(old.clone()), "a second add changes nothing");
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEX_METAS]).unwrap_err().kind(), Kind::Conflict);
        assert_eq!(rig.meta(FIRST_SHARD), with_files);

        assert_eq!(
            update(&mut rig, &[bytes::ADD_TRACKED_INDEX_METAS, bytes::REMOVE_TRACKED_INDEXES]),
            Ok(new),
            "removals come first"
        );
        assert!(rig.meta(FIRST_SHARD).fts_files[0].references.is_empty(), "no file outlives its layout");
        assert_eq!(rig.found(&request(INDEX, &[BODY], "kettle")), [6, 3]);
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEXES]).unwrap_err().kind(), Kind::Conflict);
        assert_eq!(update(&mut rig, &[bytes::REMOVE_TRACKED_INDEXES]), Ok(None));
        assert_eq!(update(&mut rig, &[bytes::REMOVE_TRACKED_INDEXES]), Ok(None));
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEXES]), Ok(old));
    }

    #[test]
    fn feature_level_1_writes_only_the_legacy_encodings() {
        let mut rig = untracked(1, legacy(INDEX, BODY));
        assert_eq!(update(&mut rig, &[bytes::ADD_TRACKED_INDEX_METAS]).unwrap_err().kind(), Kind::Conflict);
        let tracking = rig.prepare(FIRST_SHARD, &Job::Track { lost: vec![] }).unwrap();
        assert_eq!(
            FtsUpdate { epoch: 0, leader_term: 0, ..tracking.update.clone() }.encode_to_vec(),
            bytes::ADD_TRACKED_INDEXES
        );
        rig.publish(FIRST_SHARD, tracking).unwrap();
        let ShardMeta { fts_indexes, fts_index_metas, .. } = rig.meta(FIRST_SHARD);
        assert_eq!(
            ShardMeta { fts_indexes, fts_index_metas, ..Default::default() }.encode_to_vec(),
            bytes::FTS_INDEXES
        );
    }

    #[test]
    fn metadata_that_breaks_an_invariant_cannot_be_constructed_decoded_or_applied() {
        let (key, legacy_body, col_id_string) =
            (key_of(INDEX), FtsFieldLayout::LegacyBody as i32, FtsFieldLayout::ColIdString as i32);
        let cases = [
            (vec![], col_id_string, LayoutError::NoColumns(key)),
            (vec![BODY, TITLE, BODY], col_id_string, LayoutError::RepeatedColumn(key, BODY)),
            (vec![BODY, TITLE], legacy_body, LayoutError::LegacyColumns(key, 2)),
            (vec![BODY], 0, LayoutError::UnknownLayout(key, 0)),
        ];
        let mut rig = untracked(2, legacy(INDEX, BODY));
        for (col_ids, field_layout, error) in cases {
            let broken = vec![FtsTrackedIndexMeta { table_id: TABLE, index_id: INDEX, col_ids, field_layout }];
            assert_eq!(TrackedFtsIndexMeta::try_from(&broken[0]).unwrap_err(), error);
            let tracked = ShardMeta { fts_index_metas: broken.clone(), ..Default::default() }.encode_to_vec();
            let stored = shard_meta(2, bytes::DEFINITION, &[bytes::FTS_INDEXES, &tracked]);
            assert_eq!(decode(&stored), Err(Refusal::invalid(&error)));
            assert!(matches!(install(&mut rig, &stored), Err(Fault::Metadata(_))));
            let add = Command::FtsUpdate(FtsUpdate { add_tracked_index_metas: broken, ..Default::default() });
            assert_eq!(rig.apply(FIRST_SHARD, add), Err(Refusal::invalid(&error)));
            assert_eq!(rig.tracked(FIRST_SHARD, INDEX), None);
        }
    }

    #[test]
    fn current_single_column_tests_remain_green() {
        for definition in [legacy(INDEX, BODY), modern(INDEX, &[BODY])] {
            for mut rig in on_every_path(definition, &ROWS) {
                rig.write(&[(3, None), row(2, "", "kettle")]);
                assert_eq!(rig.found(&request(INDEX, &[BODY], "kettle lid")), [1, 2, 6]);
            }
        }
    }
}

mod reads_and_writes {
    use super::*;

    #[test]
    fn existing_old_index_with_body_remains_searchable() {
        let mut rig = filled(vec![legacy(INDEX, BODY)]);
        rig.restart(0);
        let old_request = FtsQueryInfo::decode(bytes::QUERY).unwrap();
        assert_eq!(rig.search(&old_request).unwrap(), rig.expected(&request(INDEX, &[BODY], "kettle"), |_| true));
    }

    #[test]
    fn old_body_indexes_still_read_correctly() {
        let (rig, layout) = (filled(vec![legacy(INDEX, BODY)]), meta(&[BODY], LegacyBody));
        assert_eq!(layout.field_names(), ["body"]);
        assert_eq!(segment_of(&rig, &layout).unwrap().documents(), 6);
        assert_eq!(rig.found(&request(INDEX, &[BODY], "copper lid")), [3, 1]);
    }

    #[test]
    fn new_single_column_tracked_index_with_col_id_is_searchable() {
        let rig = filled(vec![modern(INDEX, &[BODY])]);
        assert_eq!(rig.tracked(FIRST_SHARD, INDEX).unwrap().field_names(), ["3"]);
        assert_eq!(rig.found(&request(INDEX, &[BODY], "copper lid")), [3, 1]);
        assert_eq!(rig.search(&FtsQueryInfo::decode(bytes::QUERY).unwrap()).unwrap().1, 2);
    }

    #[test]
    fn new_single_column_indexes_can_use_col_id_safely() {
        let (old, new) = (filled(vec![legacy(INDEX, BODY)]), filled(vec![modern(INDEX, &[BODY])]));
        let wrong = [
            (&old, meta(&[BODY], ColIdString)),
            (&new, meta(&[BODY], LegacyBody)),
            (&new, meta(&[TITLE], ColIdString)),
        ];
        for (rig, layout) in wrong {
            assert!(matches!(segment_of(rig, &layout), Err(FileError::LayoutMismatch { .. })), "opened as {layout}");
        }
        let part = Part::new(segment_of(&old, &meta(&[BODY], LegacyBody)).unwrap().into(), old.table.range().clone());
        let merged = FileWriter::new(Vec::new()).add_merged(
            &meta(&[BODY], ColIdString),
            &[part.into()],
            old.table.range(),
            |_| true,
            old.nodes[0].folder.path(),
        );
        assert!(matches!(merged, Err(FileError::LayoutMismatch { .. })));
    }

    #[test]
    fn no_change_in_behavior_for_legacy_body() {
        let paths =
            on_every_path(legacy(INDEX, BODY), &ROWS).into_iter().zip(on_every_path(modern(INDEX, &[BODY]), &ROWS));
        for (old, new) in paths {
            for info in [
                request(INDEX, &[BODY], "copper kettle lid"),
                no_score(&[BODY], "a"),
                FtsQueryInfo::decode(bytes::QUERY).unwrap(),
            ] {
                let answer = old.search(&info).unwrap();
                assert!(answer.1 >= 2 && answer == new.search(&info).unwrap());
            }
        }
    }

    #[test]
    fn multi_column_no_score_search_works_on_indexed_files() {
        for rig in on_every_path(modern(INDEX, &[TITLE, BODY]), &ROWS).split_off(3) {
            assert_eq!(rig.found(&no_score(&[TITLE, BODY], "kettle")), [1, 3, 4, 6]);
        }
    }

    #[test]
    fn multi_column_no_score_search_works_on_fallback_data() {
        for rig in &on_every_path(modern(INDEX, &[TITLE, BODY]), &ROWS)[..3] {
            assert_eq!(rig.found(&no_score(&[TITLE, BODY], "kettle")), [1, 3, 4, 6]);
            assert_eq!(rig.found(&no_score(&[TITLE, BODY], "copper kettle lid")), [1, 3, 4, 6], "one hit for each row");
        }
    }

    #[test]
    fn doc_id_alignment_remains_correct() {
        let mut rig = filled(vec![modern(INDEX, &[TITLE, BODY])]);
        rig.write(&[(0, Some([None; 3])), (4, Some([None; 3])), (2, None)]);
        rig.flush();
        rig.compact(FIRST_SHARD, INDEX);
        assert_eq!(segment_of(&rig, &meta(&[TITLE, BODY], ColIdString)).unwrap().documents(), 6);
        assert_eq!(rig.found(&no_score(&[TITLE, BODY], "stand spare")), [1, 6]);
    }

    #[test]
    fn mixed_old_and_new_tracked_indexes_in_the_same_shard_both_work() {
        let rig = filled(vec![legacy(1, BODY), modern(INDEX, &[TITLE, BODY])]);
        assert_eq!(rig.nodes[0].file_names().len(), 1, "one flush packs both");
        assert_eq!(rig.found(&request(1, &[BODY], "copper")), [3]);
        assert_eq!(rig.found(&request(INDEX, &[TITLE, BODY], "copper")), [3, 1]);
    }

    #[test]
    fn a_request_is_validated_by_the_one_constructor() {
        let (old, new) = (FtsQueryInfo::decode(bytes::QUERY).unwrap(), request(INDEX, &[BODY], "kettle"));
        let with_columns = |columns: &[(Option<i64>, i32)]| FtsQueryInfo {
            columns: columns.iter().map(|&(column_id, tp)| ColumnInfo { column_id, tp }).collect(),
            ..old.clone()
        };
        let cases = [
            (FtsQueryInfo { query_type: 0, ..old.clone() }, QueryError::UnsupportedType(0)),
            (FtsQueryInfo { query_type: 9, ..new.clone() }, QueryError::UnsupportedType(9)),
            (FtsQueryInfo { index_id: None, ..old.clone() }, QueryError::NoIndex),
            (with_columns(&[]), QueryError::LegacyColumns),
            (with_columns(&[(Some(BODY), 15), (Some(TITLE), 15)]), QueryError::LegacyColumns),
            (with_columns(&[(Some(BODY), 8)]), QueryError::LegacyColumns),
            (with_columns(&[(None, 15)]), QueryError::LegacyColumns),
            (FtsQueryInfo { query_text: "pot".into(), ..new }, QueryError::BothForms),
            (request(INDEX, &[], "kettle"), QueryError::NoFields),
        ];
        for (info, error) in cases {
            assert_eq!(Query::validate_info(&info).err().as_ref(), Some(&error));
            let bound = Query::new_with_index_layout(&info, &meta(&[BODY], LegacyBody), Parser::Standard);
            assert_eq!(bound.err(), Some(error));
        }
    }

    #[test]
    fn a_missing_or_incompatible_layout_is_an_error_on_every_path() {
        let other_parser =
            FtsQueryInfo { query_tokenizer: "MULTILINGUAL_V1".into(), ..request(INDEX, &[BODY], "kettle") };
        for mut rig in on_every_path(legacy(INDEX, BODY), &ROWS) {
            assert!(matches!(
                rig.search(&request(INDEX, &[TITLE, BODY], "kettle")),
                Err(ReadError::Query(QueryError::ColumnNotIndexed { .. }))
            ));
            assert!(matches!(rig.search(&other_parser), Err(ReadError::Query(QueryError::OtherParser { .. }))));
            update(&mut rig, &[bytes::REMOVE_TRACKED_INDEXES]).unwrap();
            assert!(matches!(rig.search(&request(INDEX, &[BODY], "kettle")), Err(ReadError::NotTracked(_))));
        }
    }
}

mod rebuilds {
    use super::*;

    /// Changes a definition under its id, and checks that the index is tracked anew as `expected`.
    fn assert_rebuilds(from: FullTextIndexDef, to: FullTextIndexDef, expected: TrackedFtsIndexMeta) {
        let mut rig = filled(vec![from]);
        let view = rig.nodes[0].shard(FIRST_SHARD).view();
        let steps = reconcile([(key_of(INDEX), &to)].into_iter(), view.state().levels()).unwrap();
        assert_eq!(steps[&key_of(INDEX)], Step::Rebuild);
        rig.define(vec![to]);
        assert!(rig.meta(FIRST_SHARD).fts_files[0].references.is_empty());
        let info = request(INDEX, expected.col_ids(), "copper kettle");
        let before_the_build = rig.found(&info);
        rig.build(INDEX);
        assert!(!before_the_build.is_empty() && rig.found(&info) == before_the_build);
        assert_eq!(rig.tracked(FIRST_SHARD, INDEX), Some(expected));
    }

    #[test]
    fn changing_col_ids_forces_rebuild() {
        assert_rebuilds(
            modern(INDEX, &[TITLE, BODY]),
            modern(INDEX, &[TITLE, NOTES]),
            meta(&[TITLE, NOTES], ColIdString),
        );
        assert_rebuilds(legacy(INDEX, BODY), legacy(INDEX, TITLE), meta(&[TITLE], LegacyBody));
    }

    #[test]
    fn changing_column_order_forces_rebuild() {
        assert_rebuilds(
            modern(INDEX, &[TITLE, BODY]),
            modern(INDEX, &[BODY, TITLE]),
            meta(&[BODY, TITLE], ColIdString),
        );
    }

    #[test]
    fn changing_the_layout_forces_rebuild() {
        assert_rebuilds(legacy(INDEX, BODY), modern(INDEX, &[BODY]), meta(&[BODY], ColIdString));
    }

    #[test]
    fn trying_to_reuse_legacy_body_for_multi_column_logical_schema_is_rejected() {
        let two_columns = FullTextIndexDef::decode(bytes::TWO_COLUMN_DEFINITION).unwrap();
        assert_rebuilds(legacy(INDEX, BODY), two_columns.clone(), meta(&[BODY, TITLE], ColIdString));
        assert_eq!(decode(&shard_meta(2, bytes::TWO_COLUMN_DEFINITION, &[bytes::FTS_INDEXES])), Ok(None));
        let refusal = update(&mut untracked(2, two_columns), &[bytes::ADD_TRACKED_INDEXES]).unwrap_err();
        assert!(refusal.message.contains("LegacyBody layout holds exactly one"), "{refusal}");
    }

    #[test]
    fn a_single_column_index_keeps_its_layout_whatever_the_schema_would_choose() {
        let mut rig = filled(vec![modern(INDEX, &[BODY])]);
        let before = rig.meta(FIRST_SHARD).fts_files;
        rig.define(vec![legacy(INDEX, BODY)]);
        assert_eq!(
            (rig.tracked(FIRST_SHARD, INDEX), rig.meta(FIRST_SHARD).fts_files),
            (Some(meta(&[BODY], ColIdString)), before)
        );
    }

    #[test]
    fn an_index_that_the_schema_no_longer_has_is_dropped() {
        let mut rig = filled(vec![legacy(INDEX, BODY)]);
        rig.define_only(vec![]);
        let stored = rig.meta(FIRST_SHARD);
        assert!(stored.fts_index_metas.is_empty() && stored.fts_indexes.is_empty() && stored.fts_files.is_empty());
    }
}

mod scoring {
    use super::*;

    fn scored() -> FtsQueryInfo {
        request(INDEX, &[TITLE, BODY], "copper kettle")
    }

    fn paths() -> Vec<Rig> {
        on_every_path(modern(INDEX, &[TITLE, BODY]), &ROWS)
    }

    #[test]
    fn indexed_multi_column_score_ordering_is_stable() {
        paths()[3..].iter().for_each(|rig| (0..3).for_each(|_| assert_eq!(rig.found(&scored()), [1, 3, 4, 6])));
    }

    #[test]
    fn fallback_multi_column_score_ordering_is_stable() {
        paths()[..3].iter().for_each(|rig| (0..3).for_each(|_| assert_eq!(rig.found(&scored()), [1, 3, 4, 6])));
    }

    #[test]
    fn indexed_and_fallback_scored_behavior_are_consistent() {
        let bits = |rig: &Rig| {
            rig.search(&scored()).unwrap().0.iter().map(|(id, score)| (*id, score.to_bits())).collect::<Vec<_>>()
        };
        let all: Vec<_> = paths().iter().map(bits).collect();
        assert!(all[0].len() == 4 && all.iter().all(|path| *path == all[0]), "{all:?}");
    }

    #[test]
    fn bm25_stats_aggregation_across_fields_does_not_panic_or_silently_drop_fields() {
        // A token in every column of every row, and a column that is always NULL.
        let rows =
            [row(1, "kettle", "kettle"), row(2, "kettle pot", "kettle kettle"), row(3, "kettle", "kettle lid lid lid")];
        for rig in on_every_path(modern(INDEX, &[NOTES, TITLE, BODY]), &rows) {
            assert_eq!(rig.found(&request(INDEX, &[NOTES, TITLE, BODY], "kettle")), [1, 2, 3]);
            assert_eq!(rig.found(&request(INDEX, &[NOTES, TITLE, BODY], "pot lid")), [3, 2]);
            assert_eq!(rig.found(&request(INDEX, &[NOTES], "kettle")), [0; 0]);
        }
    }

    #[test]
    fn scored_multi_column_search_works_end_to_end() {
        let mut rig = filled(vec![modern(INDEX, &[TITLE, BODY])]);
        rig.write(&[row(7, "copper", "kettle"), (1, None)]);
        rig.move_to_new_node(1);
        assert_eq!(rig.found(&scored()), [7, 3, 4, 6]);
    }
}
