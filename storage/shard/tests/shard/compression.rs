//! Rows end up compressed, whichever way they came.

use std::time::{Duration, Instant};

use concord_proto::v1::Row;
use concord_shard::Settings;

use crate::rig::*;

const ROWS: i64 = 2000;

fn body(id: i64) -> String {
    format!("kettle {id} has a copper lid, a whistle and a handle of ash. ").repeat(8)
}

fn stored_bytes(rig: &Rig) -> u64 {
    rig.nodes[0].store.usage().table_file_bytes
}

fn assert_whole(rig: &Rig) {
    let view = rig.nodes[0].shard(FIRST_SHARD).view();
    for id in 0..ROWS {
        let row = view.with_row(&rig.key(id), |_, cells| rig.table.decode_row(cells).unwrap()).unwrap().unwrap();
        assert_eq!(row.get("body").unwrap().as_text().unwrap(), body(id));
    }
}

fn write(rig: &mut Rig, first_id: i64) {
    let bodies: Vec<_> = (0..ROWS).map(body).collect();
    rig.write(&(first_id..).zip(&bodies).map(|(id, body)| crate::scoring::row(id, "", body)).collect::<Vec<_>>());
}

fn written() -> Rig {
    let mut rig = Rig::with(vec![]);
    write(&mut rig, 0);
    rig
}

/// Does what a resting node does, and waits for the rows to shrink to a third.
fn assert_compressed(rig: &Rig) {
    let (store, before, started) = (&rig.nodes[0].store, stored_bytes(rig), Instant::now());
    while store.compress_moved_in_file().unwrap() {}
    store.adjust_compactions(true).unwrap();
    while stored_bytes(rig) > before / 3 {
        assert!(started.elapsed() < Duration::from_secs(120), "{} of {before} bytes are left", stored_bytes(rig));
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_whole(rig);
}

#[test]
fn written_rows_are_compressed() {
    let mut rig = Rig::with(vec![]);
    // Into an empty last level, and into one that has a file.
    for first_id in [0, ROWS] {
        write(&mut rig, first_id);
        rig.nodes[0].store.flush();
        assert_compressed(&rig);
    }
}

#[test]
fn a_snapshot_is_compressed() {
    let mut rig = written();
    rig.move_to_new_node(0);
    assert_compressed(&rig);
}

#[test]
fn imported_rows_are_compressed_even_after_a_restart() {
    let mut rig = Rig::new(1, 2, &Settings { flush_bytes: 1 << 20, ..Settings::default() });
    rig.define(vec![]);
    rig.import(5, &[1, BODY], &(0..ROWS).map(|id| (id, Row::new().with("id", id).with("body", body(id)))).collect());
    rig.restart(0);
    assert_compressed(&rig);
}
