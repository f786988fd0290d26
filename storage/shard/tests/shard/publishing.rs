//! Jobs that finish late, and files that nothing needs.

use concord_proto::internal::refusal::Kind;
use concord_proto::internal::shard_command::Command;
use concord_shard::{Job, ReadError};

use crate::rig::*;

/// Two flushed files of index 1, one row in the delta, and index 2 still to build.
fn busy_shard() -> Rig {
    let mut rig = Rig::with(vec![modern(1, &[TITLE, BODY])]);
    for id in 1..=2 {
        rig.put(id, "copper", "kettle");
        rig.flush();
    }
    rig.define(vec![modern(1, &[TITLE, BODY]), modern(2, &[BODY])]);
    rig.put(3, "copper", "pot");
    rig
}

/// Checks that every replica has exactly the files that are listed, and returns how many.
fn swept(rig: &Rig) -> usize {
    let view = rig.nodes[0].shard(FIRST_SHARD).view();
    let listed: std::collections::BTreeSet<_> =
        view.state().levels().files().map(|file| format!("{:016x}.fts", file.id)).collect();
    for node in &rig.nodes {
        node.store.remove_unused_files().unwrap();
        assert!(node.file_names().iter().eq(&listed), "{:?} is not {listed:?}", node.file_names());
    }
    listed.len()
}

fn late_jobs_are_refused_and_leave_no_file(meanwhile: impl Fn(&mut Rig)) {
    let jobs: [fn(&Rig) -> Job; 3] =
        [|_| Job::Flush, |_| Job::Build(key_of(2)), |rig| rig.whole_compaction(FIRST_SHARD, 1).unwrap()];
    for job in jobs {
        let mut rig = busy_shard();
        let prepared = rig.prepare(FIRST_SHARD, &job(&rig)).unwrap();
        assert_eq!(prepared.files.len(), 1);
        meanwhile(&mut rig);
        let before = rig.meta(FIRST_SHARD);
        assert_eq!(rig.publish(FIRST_SHARD, prepared).unwrap_err().kind(), Kind::Stale);
        assert_eq!(rig.meta(FIRST_SHARD), before);
        swept(&rig);
    }
}

#[test]
fn a_job_that_finishes_after_its_index_was_dropped_is_refused() {
    late_jobs_are_refused_and_leave_no_file(|rig| rig.define(vec![]));
}

#[test]
fn a_job_that_finishes_after_its_index_was_rebuilt_is_refused() {
    late_jobs_are_refused_and_leave_no_file(|rig| rig.define(vec![modern(1, &[BODY, TITLE]), modern(2, &[TITLE])]));
}

#[test]
fn a_job_that_finishes_after_its_index_was_tracked_anew_alike_is_refused() {
    late_jobs_are_refused_and_leave_no_file(|rig| {
        let anew = rig.prepare(FIRST_SHARD, &Job::Track { lost: vec![key_of(1), key_of(2)] }).unwrap();
        rig.publish(FIRST_SHARD, anew).unwrap();
    });
}

#[test]
fn a_job_that_finishes_under_a_new_leader_is_refused() {
    late_jobs_are_refused_and_leave_no_file(|rig| rig.term += 1);
}

#[test]
fn a_staged_file_stays_until_a_later_term_shows_that_its_proposal_is_lost() {
    let rig = busy_shard();
    let (prepared, store) = (rig.prepare(FIRST_SHARD, &Job::Flush).unwrap(), &rig.nodes[0].store);
    store.files().pin(prepared.files[0].id, FIRST_SHARD, 1);
    drop(prepared);
    store.files().decide_before_term(FIRST_SHARD, 1);
    store.remove_unused_files().unwrap();
    assert_eq!(rig.nodes[0].file_names().len(), 3);
    store.files().decide_before_term(FIRST_SHARD, 2);
    assert_eq!(swept(&rig), 2);
}

#[test]
fn compaction_and_dropping_free_their_files() {
    let mut rig = busy_shard();
    rig.compact(FIRST_SHARD, 1);
    assert_eq!(swept(&rig), 1);
    rig.define(vec![]);
    assert_eq!(swept(&rig), 0);
}

#[test]
fn an_overwrite_during_a_flush_stays_in_the_delta() {
    let mut rig = busy_shard();
    let flush = rig.prepare(FIRST_SHARD, &Job::Flush).unwrap();
    rig.put(3, "iron", "pan");
    rig.publish(FIRST_SHARD, flush).unwrap();
    rig.restart(0);
    assert_eq!(rig.nodes[0].shard(FIRST_SHARD).index_status(key_of(1)).unindexed_rows, 1);
    assert_eq!(rig.found(&request(1, &[TITLE, BODY], "pot pan")), [3]);
    assert_eq!(rig.found(&request(1, &[TITLE, BODY], "pot")), [0; 0]);
}

#[test]
fn a_delete_outlives_compaction_while_a_build_may_still_add_its_row() {
    let mut rig = busy_shard();
    let step = rig.prepare(FIRST_SHARD, &Job::Build(key_of(2))).unwrap();
    rig.delete(1);
    rig.flush();
    rig.compact(FIRST_SHARD, 2);
    rig.publish(FIRST_SHARD, step).unwrap();
    assert_eq!(rig.found(&request(2, &[BODY], "kettle")), [2]);
}

#[test]
fn a_file_that_is_damaged_while_open_or_closed_is_noticed_before_it_is_searched() {
    [false, true].into_iter().for_each(damage_and_search);
}

fn damage_and_search(restart: bool) {
    let mut rig = busy_shard();
    assert_eq!(rig.found(&request(1, &[TITLE], "copper")), [1, 2, 3]);
    let path = rig.nodes[1].folder.path().join("files").join(&rig.nodes[1].file_names()[0]);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&path, bytes).unwrap();

    if restart {
        rig.restart(1);
    } else {
        assert_eq!(rig.nodes[1].store.files().notice_tampering(), 1);
    }
    assert!(matches!(
        rig.search_in(1, &request(1, &[TITLE], "copper"), rig.table.range()),
        Err(ReadError::MissingFile(_))
    ));
    assert!(!path.exists());
}

#[test]
fn whatever_comes_of_reading_a_file_while_it_is_damaged_is_void() {
    let endings: [fn() -> Result<(), ReadError>; 3] =
        [|| Ok(()), || Err(std::io::Error::other("not a segment").into()), || panic!("a decoder gave up")];
    for ending in endings {
        let rig = busy_shard();
        let (node, files) = (&rig.nodes[1], rig.nodes[1].store.files());
        let read = || {
            std::fs::write(node.folder.path().join("files").join(&node.file_names()[0]), "damage").unwrap();
            ending()
        };
        assert!(matches!(files.unless_tampered(files.notice_tampering(), read), Err(ReadError::Tampered)));
    }
}

#[test]
fn the_check_notices_an_index_that_does_not_fit_its_rows() {
    let mut rig = busy_shard();
    let mut flush = rig.prepare(FIRST_SHARD, &Job::Flush).unwrap();
    rig.put(3, "copper", "pan");
    // A flush that claims the overwrite too, which it does not have.
    if let Some(concord_proto::internal::fts_update::Files::Flush(flush)) = &mut flush.update.files {
        flush.sequence += 1;
    }
    rig.publish(FIRST_SHARD, flush).unwrap();
    rig.apply(FIRST_SHARD, Command::Checkpoint(1)).unwrap();
    let problems = rig.nodes[0].shard(FIRST_SHARD).check(1).unwrap().unwrap().problems;
    assert_eq!(problems, ["index 1 of table 1, with 3 rows, differs from the table's 3"]);
}

#[test]
fn a_cancelled_search_stops_at_every_step() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    let rows = [crate::scoring::row(1, "copper kettle", ""), crate::scoring::row(2, "kettle", "")];
    for rig in crate::scoring::on_every_path(modern(1, &[TITLE]), &rows) {
        let (pinned, cancelled) =
            (rig.nodes[0].shard(FIRST_SHARD).pin_index(key_of(1)).unwrap(), Arc::new(AtomicBool::new(false)));
        let bind = |pinned: &concord_shard::PinnedIndex| {
            Ok(pinned.bind(&request(1, &[TITLE], "copper kettle"))?.cancelled_by(cancelled.clone()))
        };
        let mut search = concord_shard::ShardSearch::new(vec![pinned], rig.table.range().clone(), bind).unwrap();
        let statistics = search.statistics().unwrap();
        cancelled.store(true, Ordering::Relaxed);
        let shown = search.present(&[rig.key(1)], &Default::default(), &statistics, |_| Ok(()));
        let steps = [search.find(&statistics).map(drop), search.statistics().map(drop), shown];
        assert!(steps.iter().all(|step| matches!(step, Err(ReadError::Cancelled))), "{steps:?}");
    }
}
