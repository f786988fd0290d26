//! Backups in a folder, and restores from them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use concord::api::backups_client::BackupsClient;
use concord::api::*;
use concord::backup::{BackupOptions, BackupState, Repository, RestoreOptions, Retention, Taken};
use concord::{Client, ErrorKind, Node, NodeConfig, import};
use concord_chaos::eventually;
use concord_codec::tidb::writer::{FileWriter, TextTable};
use concord_proto::internal::RecordChunk;
use prost::Message;
use rand::prelude::*;
use tempfile::TempDir;
use tonic::Code;
use walkdir::WalkDir;

use crate::support::*;

const QUERIES: [&str; 4] = ["w1", "w2 w3", "changed w5", "late"];

fn repository() -> (Repository, TempDir) {
    let folder = TempDir::new().unwrap();
    (Repository::open(folder.path().to_str().unwrap()).unwrap(), folder)
}

async fn empty_node(feature_level: u32) -> (Node, TempDir) {
    let folder = TempDir::new().unwrap();
    let mut config = NodeConfig::new(folder.path());
    config.feature_level = feature_level;
    let node = Node::start(config).await.unwrap();
    node.init_cluster().await.unwrap();
    (node, folder)
}

async fn back_up(client: &Client, repository: &Repository) -> Taken {
    client.backup(repository, &BackupOptions::default(), |_| {}).await.unwrap()
}

fn renaming(table: &str, new_name: &str) -> RestoreOptions {
    RestoreOptions { backup: None, table: Some(table.to_owned()), rename: Some(new_name.to_owned()) }
}

async fn put_notes(client: &Client, ids: impl Iterator<Item = i64>, word: &str) {
    let row = |id: i64| note(id, &format!("{word} w{} w{} w{}", id % 3, id % 7, id % 11));
    client.write("notes", ids.map(|id| Mutation::put(row(id))).collect()).await.unwrap();
}

/// With their versions.
async fn stored_rows(client: &Client, table: &str) -> Vec<StoredRow> {
    let scan = ScanRequest { table: table.into(), limit: Some(10_000), ..ScanRequest::default() };
    client.scan(scan).await.unwrap().rows
}

async fn answers(client: &Client, table: &str, index: &str) -> Vec<(Vec<Hit>, Option<u64>)> {
    let mut answers = Vec::new();
    for text in QUERIES {
        let found = client.search(SearchRequest::new(table, index, text).with_limit(100).with_count()).await.unwrap();
        answers.push((found.hits, found.total));
    }
    assert!(!answers[0].0.is_empty());
    answers
}

async fn assert_sound(client: &Client) {
    assert_eq!(client.verify_cluster().await.unwrap().problems, Vec::<String>::new());
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

/// A level 2 node whose table has a `LegacyBody` index from level 1, and a `ColIdString` one.
async fn upgraded_node() -> (Node, TempDir) {
    let (node, folder) = empty_node(1).await;
    let table = CreateTableRequest::new("notes").key("id", ColumnType::Int).column("title", ColumnType::Text);
    node.create_table(table.column("body", ColumnType::Text)).await.unwrap();
    node.create_index(IndexSpec::new("notes", "old", &["body"])).await.unwrap();
    node.shut_down().await.unwrap();
    let node = Node::start(NodeConfig::new(folder.path())).await.unwrap();
    eventually("the node has reported its level", async || node.upgrade_cluster().await.ok()).await.unwrap();
    node.create_index(IndexSpec::new("notes", "words", &["title", "body"])).await.unwrap();
    (node, folder)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_table_comes_back_with_the_same_hits_scores_versions_and_layouts() {
    let ((source, _data), (repository, _folder)) = (upgraded_node().await, repository());
    source.create_table(CreateTableRequest::new("empty").key("id", ColumnType::Int)).await.unwrap();
    put_notes(&source, 0..900, "first").await;
    source.flush("notes").await.unwrap();
    put_notes(&source, (0..900).step_by(4), "changed").await;
    source.write("notes", (0..900_i64).step_by(9).map(Mutation::delete).collect()).await.unwrap();
    source.flush("notes").await.unwrap();
    for key in [300, 600] {
        source.split_shard("notes", key).await.unwrap();
    }
    put_notes(&source, (1..1000).step_by(50), "late").await;
    source.delete("notes", 2).await.unwrap();
    let taken = back_up(&source, &repository).await;

    // Another table takes the id that the backup's has.
    let (target, _data) = empty_node(2).await;
    target.create_table(CreateTableRequest::new("other").key("id", ColumnType::Int)).await.unwrap();
    assert_eq!(target.restore(&repository, &RestoreOptions::default(), |_| {}).await.unwrap(), taken.backup);
    let rows = stored_rows(&source, "notes").await;
    assert_eq!(taken.backup.tables[0].rows, rows.len() as u64);
    assert_eq!((stored_rows(&target, "notes").await, stored_rows(&target, "empty").await), (rows, vec![]));
    for (index, layout) in [("old", FtsFieldLayout::LegacyBody), ("words", FtsFieldLayout::ColIdString)] {
        let status = target.index("notes", index).await.unwrap();
        assert_eq!((status.layout(), status.state(), status.shards.len()), (layout, IndexState::Ready, 3));
        assert_eq!(answers(&target, "notes", index).await, answers(&source, "notes", index).await);
    }
    assert_sound(&target).await;

    let from_before_the_delete = Mutation::put(note(9, "ghost")).source_version(1);
    assert_eq!(target.mutate("notes", from_before_the_delete).await.unwrap().outcome(), WriteOutcome::ConditionFailed);
    for node in [&source, &target] {
        put_notes(node, (0..900).step_by(5), "after").await;
        node.create_index(IndexSpec::new("notes", "new", &["body"])).await.unwrap();
        node.compact("notes").await.unwrap();
    }
    for index in ["old", "words", "new"] {
        assert_eq!(answers(&target, "notes", index).await, answers(&source, "notes", index).await);
    }
    assert_sound(&target).await;

    let (legacy, _data) = empty_node(1).await;
    let refused = legacy.restore(&repository, &RestoreOptions::default(), |_| {}).await.unwrap_err();
    assert!(refused.to_string().contains("needs feature level 2"), "{refused}");
    assert!(legacy.tables().await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_is_restored_under_a_new_name_and_never_over_another() {
    both_ways(async |client| {
        let (repository, _folder) = repository();
        put_notes(client, 0..100, "first").await;
        let (rows, found) = (stored_rows(client, "notes").await, answers(client, "notes", "words").await);
        let first = back_up(client, &repository).await.backup.id;
        put_notes(client, 50..150, "changed").await;
        back_up(client, &repository).await;
        let current = stored_rows(client, "notes").await;

        for (options, kind) in [
            (RestoreOptions::default(), ErrorKind::AlreadyExists),
            (renaming("notes", "notes"), ErrorKind::AlreadyExists),
            (renaming("notes", "no name"), ErrorKind::Invalid),
            (renaming("absent", "copy"), ErrorKind::NotFound),
        ] {
            assert_eq!(client.restore(&repository, &options, |_| {}).await.unwrap_err().kind(), kind);
        }
        assert_eq!(client.tables().await.unwrap().len(), 1);
        let options = RestoreOptions { backup: Some(first), ..renaming("notes", "copy") };
        client.restore(&repository, &options, |_| {}).await.unwrap();
        assert_eq!((stored_rows(client, "copy").await, answers(client, "copy", "words").await), (rows, found));
        assert_eq!(stored_rows(client, "notes").await, current);
        assert_sound(client).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_imported_table_keeps_its_origin() {
    let ((node, data), (repository, _folder)) = (embedded().await, repository());
    let columns = vec!["body".to_owned()];
    let indexes = vec![(1, "words".to_owned(), columns.clone())];
    let table = TextTable { table_id: 120, name: "articles".to_owned(), columns, indexes };
    let mut writer = FileWriter::new(Vec::new(), &table, 1 << 40).unwrap();
    for id in 0..50 {
        writer.push_row(1, id, &[Some(format!("w{} w{}", id % 3, id % 7).as_str())]).unwrap();
    }
    let file = data.path().join("articles.bin");
    fs::write(&file, writer.finish().unwrap()).unwrap();
    let job = import::start(&node, &[file.display().to_string()], &import::Options::default(), |_| {}).await.unwrap();
    import::wait(&node, job.job_id, |_| {}).await.unwrap();

    back_up(&node, &repository).await;
    node.restore(&repository, &renaming("articles", "copy"), |_| {}).await.unwrap();
    assert_eq!(node.table("copy").await.unwrap().origin, node.table("articles").await.unwrap().origin);
    assert_eq!(stored_rows(&node, "copy").await, stored_rows(&node, "articles").await);
    assert_eq!(answers(&node, "copy", "words").await, answers(&node, "articles", "words").await);
    assert_sound(&node).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_backup_adds_only_what_changed_and_outlives_the_first() {
    let ((node, _data), (repository, folder)) = (embedded().await, repository());
    let filler = vec![ColumnSpec::new("filler", ColumnType::Text)];
    node.alter_table(AlterTableRequest { table: "notes".into(), add_columns: filler, ..Default::default() })
        .await
        .unwrap();
    let mut random = StdRng::seed_from_u64(1);
    for batch in 0..8 {
        let row = |id: i64| {
            let mut filler = [0_u8; 4096];
            random.fill_bytes(&mut filler);
            Mutation::put(note(id, "w1").with("filler", hex::encode(filler)))
        };
        node.write("notes", (batch * 300..(batch + 1) * 300).map(row).collect()).await.unwrap();
    }
    node.compact("notes").await.unwrap();
    let (first, unchanged) = (back_up(&node, &repository).await, back_up(&node, &repository).await);
    assert_eq!((first.new_objects > 5, unchanged.new_objects), (true, 0));
    // A row at the start would move every border that was set by size.
    node.put("notes", note(-1, "late")).await.unwrap();
    let last = back_up(&node, &repository).await;
    assert!(last.new_objects <= 4 && 2 * last.new_bytes < first.new_bytes, "{last:?} after {first:?}");
    let all = [first.backup, unchanged.backup, last.backup];
    assert_eq!(repository.list().await.unwrap(), all);

    // While a backup runs, its objects are in no manifest.
    let running = "20200101T000000.000Z-0000";
    let claim = folder.path().join(format!("claims/{running}.backup"));
    fs::write(&claim, "").unwrap();
    let pruned = repository.prune(&Retention::AllBut(vec![all[0].id.clone()])).await.unwrap();
    assert_eq!(
        (pruned.backups, pruned.objects, pruned.running.as_deref()),
        (vec![all[0].id.clone()], 0, Some(running))
    );
    assert_eq!(repository.prune(&Retention::Newest(1)).await.unwrap().objects, 0);
    assert_eq!(repository.prune(&Retention::Newest(0)).await.unwrap_err().kind(), ErrorKind::Invalid);

    fs::File::options().write(true).open(&claim).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let objects = files_in(&folder.path().join("objects")).len() as u64;
    let pruned = repository.prune(&Retention::Newest(1)).await.unwrap();
    assert_eq!((pruned.backups, pruned.objects > 0), (vec![running.to_owned()], true));
    assert_eq!(files_in(&folder.path().join("objects")).len() as u64, objects - pruned.objects);
    assert_eq!(repository.list().await.unwrap(), all[2..]);
    node.restore(&repository, &renaming("notes", "copy"), |_| {}).await.unwrap();
    assert_eq!(answers(&node, "copy", "words").await, answers(&node, "notes", "words").await);
    assert_sound(&node).await;
}

#[tokio::test]
async fn a_prune_is_not_misled_by_a_claim_from_the_future_or_a_repository_inside_its_own() {
    let (repository, folder) = repository();
    let write = |path: &str| {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::File::create(path).unwrap()
    };
    let running = "20200101T000000.000Z-0001";
    write(&format!("claims/{running}.backup"));
    write(&format!("objects/ab/{}", "ab".repeat(32)));
    write("backups/backups/20200101T000000.000Z-0002");
    let future = SystemTime::now() + Duration::from_secs(3600);
    write("claims/20200101T000000.000Z-0003.prune").set_modified(future).unwrap();

    let files = files_in(folder.path());
    let pruned = repository.prune(&Retention::Newest(1)).await.unwrap();
    assert_eq!((pruned.backups.len(), pruned.objects, pruned.running.as_deref()), (0, 0, Some(running)));
    assert_eq!(files_in(folder.path()), files);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replacement_that_was_being_built_is_finished_by_the_restored_cluster() {
    let ((source, data), (repository, _folder)) = (embedded().await, repository());
    let row = |id: i64| {
        let (title, body) = (format!("w{}", id % 5), format!("w{}", id % 3));
        Mutation::put(Row::new().with("id", id).with("title", title).with("body", body))
    };
    source.write("notes", (0..300).map(row).collect()).await.unwrap();
    source.split_shard("notes", 150).await.unwrap();
    source.shut_down().await.unwrap();

    // A node that is low on disk builds nothing, and still takes deletes.
    let mut config = NodeConfig::new(data.path());
    config.disk_reserve_bytes = Some(1 << 60);
    let source = Node::start(config).await.unwrap();
    source.alter_index(IndexSpec::new("notes", "words", &["title"])).await.unwrap();
    source.write("notes", (0..300_i64).step_by(4).map(Mutation::delete).collect()).await.unwrap();
    back_up(&source, &repository).await;
    let replacement = source.index("notes", "words").await.unwrap().replacement.unwrap();
    assert_eq!(replacement.state(), IndexState::Building);

    let (target, _data) = empty_node(2).await;
    target.restore(&repository, &RestoreOptions::default(), |_| {}).await.unwrap();
    let finished = target.wait_for_index("notes", "words", |_| {}).await.unwrap();
    assert_eq!((finished.index_id, finished.columns), (replacement.index_id, vec!["title".to_owned()]));
    let found = target.search(SearchRequest::new("notes", "words", "w1").with_limit(100)).await.unwrap();
    assert_eq!(keys(&found), (0..300).filter(|id| id % 5 == 1 && id % 4 != 0).collect::<Vec<i64>>());
    assert_sound(&target).await;

    // The next replacement must not get the id of this one.
    target.rebuild_index("notes", "words").await.unwrap();
    assert!(target.wait_for_index("notes", "words", |_| {}).await.unwrap().index_id > replacement.index_id);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_damage_is_refused_before_anything_changes() {
    let ((source, _data), (repository, folder)) = (embedded().await, repository());
    put_notes(&source, 0..100, "first").await;
    source.split_shard("notes", 50).await.unwrap();
    source.delete("notes", 7).await.unwrap();
    let id = back_up(&source, &repository).await.backup.id;
    let (target, _data) = empty_node(2).await;
    let options = RestoreOptions { backup: Some(id.clone()), ..RestoreOptions::default() };
    let assert_refused = async |cause: &str| {
        let verified = repository.verify(Some(&id), |_| {}).await;
        for refused in [verified, target.restore(&repository, &options, |_| {}).await].map(Result::unwrap_err) {
            assert!(refused.to_string().contains(cause), "{refused}");
        }
    };

    let manifest = folder.path().join("backups").join(&id);
    for file in files_in(folder.path()) {
        let sound = fs::read(&file).unwrap();
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 0xff;
        for damaged in [&flipped[..], &sound[..sound.len() - 1], &[]] {
            fs::write(&file, damaged).unwrap();
            assert_refused("is damaged").await;
        }
        fs::remove_file(&file).unwrap();
        assert_refused(if file == manifest { "has no backup" } else { "is missing" }).await;
        fs::write(&file, sound).unwrap();
    }

    let sound = fs::read(&manifest).unwrap();
    fs::write(&manifest, [&sound[..8], &[9], &sound[9..]].concat()).unwrap();
    assert_refused("newer version").await;
    assert!(matches!(repository.list().await.unwrap()[0].state, BackupState::Unreadable(_)));
    assert!(repository.prune(&Retention::Newest(1)).await.is_err());
    fs::rename(&manifest, folder.path().join(format!("claims/{id}.backup"))).unwrap();
    assert_refused("is unfinished").await;
    assert_eq!(repository.list().await.unwrap()[0].state, BackupState::Unfinished);
    fs::write(&manifest, sound).unwrap();

    // No attempt has so much as taken a table id.
    target.restore(&repository, &options, |_| {}).await.unwrap();
    assert_eq!(
        (target.table("notes").await.unwrap().table_id, target.cluster_status().await.unwrap().shards.len()),
        (1, 2)
    );

    source.compact("notes").await.unwrap();
    let before = files_in(&folder.path().join("objects"));
    before.iter().for_each(|object| fs::write(object, "").unwrap());
    source.backup(&repository, &BackupOptions { full: true }, |_| {}).await.unwrap();
    repository.verify(None, |_| {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_refuses_bad_pieces_and_builds_an_index_that_a_piece_lacks() {
    let data = TempDir::new().unwrap();
    let node = founded(NodeConfig::new(data.path()).listen("127.0.0.1:0")).await;
    put_notes(&node, 0..100, "first").await;
    let mut calls = BackupsClient::connect(format!("http://{}", node.address())).await.unwrap();
    let pin = PinRangeRequest { table_id: node.table("notes").await.unwrap().table_id, start_key: b"_".to_vec() };
    let PinnedRange { lease, table, piece } = calls.pin_range(pin).await.unwrap().into_inner();
    let read = ChunkRequest { lease, ..ChunkRequest::default() };
    let mut chunks = Vec::new();
    for listed in calls.list_chunks(read.clone()).await.unwrap().into_inner().chunks {
        let read = ChunkRequest { position: listed.position, ..read.clone() };
        chunks.push(calls.read_chunk(read).await.unwrap().into_inner().compressed);
    }
    calls.release_lease(lease.unwrap()).await.unwrap();
    assert_eq!(calls.read_chunk(read).await.unwrap_err().code(), Code::NotFound);

    // The first is left unfinished, as by a client that was killed.
    let begin = BeginRestoreRequest { tables: vec![TableSchema { name: "copy".into(), ..table.unwrap() }] };
    calls.begin_restore(begin.clone()).await.unwrap();
    let begun = calls.begin_restore(begin).await.unwrap().into_inner();
    let (table_id, piece) = (begun.table_ids[0], piece.unwrap());
    assert_eq!(node.table("copy").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(node.put("copy (restoring)", note(1, "early")).await.is_err());

    let junk = zstd::bulk::compress(b"no rows", 1).unwrap();
    for chunks in [vec![b"no frame".to_vec()], vec![junk.clone()], [&chunks[..], &chunks[..]].concat()] {
        let refused = calls.restore_rows(RestoreRowsRequest { table_id, chunks }).await.unwrap_err();
        assert_eq!(refused.code(), Code::InvalidArgument);
    }
    let into_finished = RestoreRowsRequest { table_id: 1, chunks: chunks.clone() };
    assert_eq!(calls.restore_rows(into_finished).await.unwrap_err().code(), Code::FailedPrecondition);
    let no_file = SendIndexFileRequest { file_bytes: 7, compressed: junk, ..SendIndexFileRequest::default() };
    assert_eq!(calls.send_index_file(no_file).await.unwrap_err().code(), Code::InvalidArgument);
    // Just the footer of a newer format. In one of its own files, that would stop the node.
    let newer = [&[0, 0, 0, 0, 99, 0, 0, 0][..], &b"CNCRDFTS"[..]].concat();
    let newer = SendIndexFileRequest {
        file_bytes: newer.len() as u64,
        file_crc32: crc32fast::hash(&newer),
        compressed: zstd::bulk::compress(&newer, 1).unwrap(),
        ..SendIndexFileRequest::default()
    };
    assert_eq!(calls.send_index_file(newer).await.unwrap_err().code(), Code::InvalidArgument);
    let mut last_version = RecordChunk::decode(&zstd::decode_all(&chunks[0][..]).unwrap()[..]).unwrap();
    last_version.records[0].version = u64::MAX;
    let last_version = vec![zstd::bulk::compress(&last_version.encode_to_vec(), 1).unwrap()];
    let refused = calls.restore_rows(RestoreRowsRequest { table_id, chunks: last_version }).await.unwrap_err();
    assert!(refused.message().contains("a version is out of range"), "{refused}");
    let files_not_sent = RestoreIndexesRequest { table_id, lease: None, piece: Some(piece.clone()) };
    assert_eq!(calls.restore_indexes(files_not_sent).await.unwrap_err().code(), Code::InvalidArgument);

    calls.restore_rows(RestoreRowsRequest { table_id, chunks }).await.unwrap();
    assert_sound(&node).await;
    node.split_shard("copy (restoring)", 40).await.unwrap();
    let piece = Some(BackupPiece { indexes: Vec::new(), ..piece });
    calls.restore_indexes(RestoreIndexesRequest { table_id, lease: None, piece }).await.unwrap();
    calls.finish_restore(begun).await.unwrap();
    node.wait_for_index("copy", "words", |_| {}).await.unwrap();
    assert_eq!(answers(&node, "copy", "words").await, answers(&node, "notes", "words").await);
    assert_eq!(node.tables().await.unwrap().len(), 2);
    assert_sound(&node).await;
}
