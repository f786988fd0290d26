//! Imported rows: their versions by column, their row files, and what an ingest may assume.

use std::collections::BTreeMap;

use bytes::Bytes;
use concord_proto::internal::refusal::Kind;
use concord_proto::internal::row_write::Condition::SourceVersion;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{FileInfo, Ingest, RowFile, RowWrite, ShardTable, row_file};
use concord_proto::v1::{Row, Value};
use concord_shard::{Job, ROW_FILE_FORMAT, range_of};
use prost::Message;
use rand::prelude::*;

use crate::rig::*;

impl Rig {
    /// Gives every replica the row file and the fragments of those rows that are in one shard.
    pub fn stage_import(&self, shard_id: u64, version: u64, col_ids: &[i64], rows: &BTreeMap<i64, Row>) -> Ingest {
        let (shard, leader) = (self.descriptor(shard_id), &self.nodes[0]);
        let rows = rows.values().map(|row| self.table.encode_row(row).unwrap());
        let rows = rows.filter(|row| range_of(&shard).contains(&row.key));
        let rows = rows.map(|row| row_file::Row { key: row.key.into(), cells: row.cells.into() }).collect();
        let data =
            Bytes::from(RowFile { format: ROW_FILE_FORMAT, version, col_ids: col_ids.to_vec(), rows }.encode_to_vec());
        let file = FileInfo { id: rand::random(), bytes: data.len() as u64, crc32: crc32fast::hash(&data) };
        let at = ShardTable { shard_id, epoch: shard.epoch, table_id: TABLE, schema_version: self.table.version };
        let (ingest, prepared) = leader.shard(shard_id).view().prepare_ingest(&at, data.clone()).unwrap();
        for (place, node) in self.nodes.iter().enumerate() {
            node.store.row_files().hold(shard_id, file).write(&data).unwrap();
            for info in &prepared.files {
                let _hold = (place > 0).then(|| node.copy_file(leader, info));
                node.store.files().pin(info.id, shard_id, self.term);
            }
        }
        Ingest { row_file: Some(file), leader_term: self.term, ..ingest }
    }

    /// The oracle is not told.
    pub fn import(&mut self, version: u64, col_ids: &[i64], rows: &BTreeMap<i64, Row>) {
        for shard in self.shards() {
            self.apply(shard.id, Command::Ingest(self.stage_import(shard.id, version, col_ids, rows))).unwrap();
        }
    }

    fn stored(&self, id: i64) -> Option<(u64, [Option<String>; 2])> {
        let read = |version, cells: &[u8]| {
            let row = self.table.decode_row(cells).unwrap();
            (version, ["title", "body"].map(|name| row.get(name).and_then(Value::as_text).map(str::to_owned)))
        };
        self.nodes[0].shard(FIRST_SHARD).view().with_row(&self.key(id), read).unwrap()
    }
}

fn kettles() -> BTreeMap<i64, Row> {
    (0..100).map(|id| (id, Row::new().with("id", id).with("title", "kettle"))).collect()
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Import { column: usize, is_null: bool },
    Put,
    Delete,
}

#[test]
fn each_column_ends_at_its_highest_version_in_any_order() {
    let (mut rig, mut random) = (Rig::with(vec![modern(1, &[TITLE]), modern(2, &[BODY])]), StdRng::seed_from_u64(7));
    for id in 0..150 {
        let event = |random: &mut StdRng| match random.random_range(0..5) {
            0 => Event::Put,
            1 => Event::Delete,
            _ => Event::Import { column: random.random_range(0..2), is_null: random.random_bool(0.2) },
        };
        let mut events: Vec<(u64, Event)> =
            (1..=random.random_range(1..=5)).map(|version| (version, event(&mut random))).collect();
        let mut expected = None;
        for &(version, event) in &events {
            let (text, [title, body]) =
                (Some(format!("v{version}")), expected.take().map_or([None, None], |(_, texts)| texts));
            expected = match event {
                Event::Import { column: 0, is_null } => Some((version, [text.filter(|_| !is_null), body])),
                Event::Import { is_null, .. } => Some((version, [title, text.filter(|_| !is_null)])),
                Event::Put => Some((version, [text, None])),
                Event::Delete => None,
            };
        }
        events.push(*events.choose(&mut random).unwrap());
        events.shuffle(&mut random);
        for &(version, event) in &events {
            let text = format!("v{version}");
            if let Event::Import { column, is_null } = event {
                let row = Row::new().with("id", id).with(["title", "body"][column], (!is_null).then_some(&text[..]));
                rig.import(version, &[1, [TITLE, BODY][column]], &BTreeMap::from([(id, row)]));
            } else {
                let texts = matches!(event, Event::Put).then_some([Some(&text[..]), None, None]);
                let write = RowWrite { condition: Some(SourceVersion(version)), ..rig.row_write(id, texts) };
                rig.apply(FIRST_SHARD, Command::Write(rig.write_command(FIRST_SHARD, vec![write]))).unwrap();
            }
        }
        assert_eq!(rig.stored(id), expected, "{events:?}");
    }
    rig.verify();
}

#[test]
fn a_copied_update_leaves_its_other_columns_to_an_older_import() {
    let mut rig = Rig::with(vec![]);
    for (version, title, updated_col_ids) in [(10, "put", vec![]), (30, "updated", vec![1, TITLE])] {
        let row = rig.row_write(7, Some([Some(title), None, None]));
        let write = RowWrite { condition: Some(SourceVersion(version)), updated_col_ids, ..row };
        rig.apply(FIRST_SHARD, Command::Write(rig.write_command(FIRST_SHARD, vec![write]))).unwrap();
    }
    let row = Row::new().with("id", 7).with("title", "imported").with("body", "imported");
    rig.import(20, &[1, TITLE, BODY], &BTreeMap::from([(7, row)]));
    assert_eq!(rig.stored(7), Some((30, [Some("updated".into()), Some("imported".into())])));
}

#[test]
fn importing_twice_changes_nothing_and_a_later_write_wins() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE])]);
    rig.import(1 << 60, &[1, TITLE], &kettles());
    let state = |rig: &Rig| (rig.meta(FIRST_SHARD), rig.nodes[0].shard(FIRST_SHARD).view().sequences());
    let before = state(&rig);
    assert_eq!(before.1, (0, 0), "new rows pass the delta by");
    rig.import(1 << 60, &[1, TITLE], &kettles());
    assert_eq!(state(&rig), before);

    rig.put(7, "pot", "iron");
    rig.import(1 << 60, &[1, TITLE], &kettles());
    assert_eq!(rig.stored(7), Some(((1 << 60) + 1, [Some("pot".into()), Some("iron".into())])));
    rig.verify();
}

#[test]
fn an_ingest_is_refused_whole_once_its_range_indexes_or_term_have_changed() {
    let changes: [fn(&mut Rig); 3] = [
        |rig| _ = rig.split(50).unwrap(),
        |rig| {
            rig.publish(FIRST_SHARD, rig.prepare(FIRST_SHARD, &Job::Track { lost: vec![key_of(1)] }).unwrap()).unwrap()
        },
        |rig| rig.term += 1,
    ];
    for change in changes {
        let mut rig = Rig::with(vec![modern(1, &[TITLE])]);
        let ingest = rig.stage_import(FIRST_SHARD, 5, &[1, TITLE], &kettles());
        change(&mut rig);
        assert_eq!(rig.apply(FIRST_SHARD, Command::Ingest(ingest)).unwrap_err().kind(), Kind::Stale);
        assert_eq!(rig.stored(7), None);
    }
}

#[test]
fn a_row_file_that_does_not_match_its_checksum_is_not_stored() {
    let rig = Rig::with(vec![]);
    let hold =
        rig.nodes[0].store.row_files().hold(FIRST_SHARD, FileInfo { id: 1, bytes: 4, crc32: crc32fast::hash(b"rows") });
    assert!(hold.write(b"cows").is_err() && !hold.is_here().unwrap());
    assert!(hold.write(b"rows").is_ok() && hold.is_here().unwrap());
}
