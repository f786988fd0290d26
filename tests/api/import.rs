//! The rows that an import leaves, alone and among other writes.

use std::collections::BTreeMap;

use concord::api::*;
use concord::import::Options;
use concord::{Client, Node};
use concord_codec::tidb::writer::{self, FileWriter, TextTable};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde_json::json;

use crate::import_support::*;
use crate::support::*;

async fn stored(client: &Client, table: &str) -> Vec<StoredRow> {
    client.scan(ScanRequest { table: table.into(), limit: Some(10_000), ..Default::default() }).await.unwrap().rows
}

/// A file with no entries makes the table.
async fn make_table(client: &Client, files: &Files, table: &str) {
    imported(client, &[&files.add("header.bin", &file_bytes([]))], &named(table)).await;
}

#[tokio::test]
async fn imported_rows_give_the_hits_and_scores_of_written_ones() {
    both_ways(async |client| {
        let files = Files::empty();
        let job = imported(client, &[&files.add("a.bin", &file_bytes(-20..300))], &Options::default()).await;
        let [task] = &job.tasks[..] else { panic!("{job:?}") };
        assert_eq!((task.table.as_str(), task.rows, task.done_bytes), ("docs", 320, task.file_bytes));

        put_all(client, "notes", rows(-20..300)).await;
        assert_eq!(all_rows(client, "docs").await, rows(-20..300));
        assert_eq!(client.get("docs", 7).await.unwrap().unwrap().version, COMMIT_TS);
        assert_same_answers(client, "docs", "notes", "words").await;
        assert_sound(client).await;
    })
    .await;
}

#[tokio::test]
async fn unsorted_files_fill_several_shards_over_several_chunks() {
    let ((node, _folder), files) = (chunking_node().await, Files::empty());
    make_table(&node, &files, "docs").await;
    for key in [400, 900] {
        node.split_shard("docs", key).await.unwrap();
    }
    let mut ids: Vec<i64> = (0..1500).collect();
    ids.shuffle(&mut StdRng::seed_from_u64(1));
    files.add("a.bin", &file_bytes(ids[..1000].iter().copied()));
    files.add("more/b.bin", &file_bytes(ids[1000..].iter().copied()));
    files.add(".hidden", b"no import file");
    assert_eq!(imported(&node, &[files.folder()], &Options::default()).await.tasks.len(), 3);

    put_all(&node, "notes", rows(0..1500)).await;
    assert_eq!(all_rows(&node, "docs").await, rows(0..1500));
    assert_same_answers(&node, "docs", "notes", "words").await;
    node.compact("docs").await.unwrap();
    assert_same_answers(&node, "docs", "notes", "words").await;
    assert_sound(&node).await;
}

#[tokio::test]
async fn two_indexes_fill_the_same_rows_in_either_order() {
    let ((node, _folder), files) = (chunking_node().await, Files::empty());
    let indexes = vec![(1, "titles".into(), vec!["title".into()]), (2, "bodies".into(), vec!["body".into()])];
    let table = TextTable { indexes, ..docs() };
    let whole = |id: i64| {
        let known = Row::new().with("id", id).with("title", title(id).filter(|_| id < 200));
        known.with("body", (id >= 100).then(|| body(id)))
    };
    let wanted: Vec<Row> = (0..300).map(whole).collect();
    node.create_index(IndexSpec::new("notes", "titles", &["title"])).await.unwrap();
    node.create_index(IndexSpec::new("notes", "bodies", &["body"])).await.unwrap();
    put_all(&node, "notes", wanted.clone()).await;

    for later in [0, 100] {
        let mut titles = FileWriter::new(Vec::new(), &table, COMMIT_TS).unwrap();
        let mut bodies = FileWriter::new(Vec::new(), &table, COMMIT_TS + later).unwrap();
        for id in 0..200 {
            titles.push_row(1, id, &[title(id).as_deref()]).unwrap();
            bodies.push_row(2, id + 100, &[Some(body(id + 100).as_str())]).unwrap();
        }
        let titles = files.add("titles.bin", &titles.finish().unwrap());
        let bodies = files.add("bodies.bin", &bodies.finish().unwrap());
        let (a, b) = (titles.as_str(), bodies.as_str());
        for (order, jobs) in [vec![vec![a], vec![b]], vec![vec![b], vec![a]], vec![vec![a, b]]].iter().enumerate() {
            let name = format!("docs_{later}_{order}");
            for inputs in jobs {
                imported(&node, inputs, &named(&name)).await;
            }
            assert_eq!(all_rows(&node, &name).await, wanted, "{name}");
            assert_same_answers(&node, &name, "notes", "titles").await;
            assert_same_answers(&node, &name, "notes", "bodies").await;
        }
    }
    assert_sound(&node).await;
}

#[tokio::test]
async fn importing_twice_changes_nothing() {
    let ((node, _folder), files) = (chunking_node().await, Files::empty());
    let file = files.add("a.bin", &file_bytes(0..400));
    imported(&node, &[&file], &Options::default()).await;
    let before = (node.table("docs").await.unwrap(), stored(&node, "docs").await);
    imported(&node, &[&file], &Options::default()).await;
    assert_eq!((node.table("docs").await.unwrap(), stored(&node, "docs").await), before);

    put_all(&node, "notes", rows(0..400)).await;
    assert_same_answers(&node, "docs", "notes", "words").await;
    assert_sound(&node).await;
}

#[tokio::test]
async fn changes_with_source_versions_end_alike_in_any_order_around_an_import() {
    let ((node, _folder), files) = (embedded().await, Files::empty());
    let file = files.add("a.bin", &file_bytes(0..81));
    // Each id has nothing, a put or a delete at each of four versions. Ids from 81 on are not in the file.
    let (mut changes, mut wanted) = (Vec::new(), BTreeMap::new());
    for id in 0..162_i64 {
        for (step, version) in [COMMIT_TS - 2, COMMIT_TS - 1, COMMIT_TS + 1, COMMIT_TS + 2].into_iter().enumerate() {
            if step == 2 && id < 81 {
                wanted.insert(id, row(id));
            }
            match id / 3_i64.pow(step as u32) % 3 {
                1 => {
                    let changed = note(id, &format!("copper kettle step{step}"));
                    changes.push(Mutation::put(changed.clone()).source_version(version));
                    wanted.insert(id, changed);
                }
                2 => {
                    changes.push(Mutation::delete(id).source_version(version));
                    wanted.remove(&id);
                }
                _ => {}
            }
        }
    }
    let wanted: Vec<Row> = wanted.into_values().collect();
    put_all(&node, "notes", wanted.clone()).await;

    for round in 0..5 {
        let name = format!("docs{round}");
        make_table(&node, &files, &name).await;
        changes.shuffle(&mut StdRng::seed_from_u64(round as u64));
        let (before, after) = changes.split_at(changes.len() * round / 4);
        for batch in before.chunks(100) {
            node.write(&name, batch.to_vec()).await.unwrap();
        }
        imported(&node, &[&file], &named(&name)).await;
        // Some changes come twice.
        for batch in after.chunks(100).chain(before.chunks(20).take(1)) {
            node.write(&name, batch.to_vec()).await.unwrap();
        }
        assert_eq!(all_rows(&node, &name).await, wanted, "{name}");
        assert_same_answers(&node, &name, "notes", "words").await;
    }
    assert_sound(&node).await;
}

#[tokio::test]
async fn a_plain_write_wins_over_an_older_import() {
    let ((node, _folder), files) = (embedded().await, Files::empty());
    let file = files.add("a.bin", &file_bytes(1..6));
    make_table(&node, &files, "docs").await;
    put_all(&node, "docs", vec![note(1, "live"), note(2, "live")]).await;
    assert!(node.delete("docs", 2).await.unwrap());
    imported(&node, &[&file], &Options::default()).await;
    node.put("docs", note(3, "live")).await.unwrap();
    assert!(node.delete("docs", 4).await.unwrap());
    imported(&node, &[&file], &Options::default()).await;

    assert_eq!(all_rows(&node, "docs").await, [note(1, "live"), note(3, "live"), row(5)]);
    for (text, ids) in [("live", vec![1, 3]), ("item1 item2 item3 item4 item5", vec![5])] {
        assert_eq!(keys(&node.search(SearchRequest::new("docs", "words", text)).await.unwrap()), ids);
    }
    assert_sound(&node).await;
}

#[tokio::test]
async fn a_table_made_by_hand_is_filled_and_keeps_its_schema() {
    let ((node, _folder), files) = (embedded().await, Files::empty());
    let table = CreateTableRequest::new("mine").key("id", ColumnType::Int).column("year", ColumnType::Int);
    node.create_table(table.column("body", ColumnType::Text).column("title", ColumnType::Text)).await.unwrap();
    node.create_index(IndexSpec::new("mine", "own", &["title", "body"])).await.unwrap();
    let schema = node.table("mine").await.unwrap();

    imported(&node, &[&files.add("a.bin", &file_bytes(0..50))], &named("mine")).await;
    assert_eq!(node.table("mine").await.unwrap(), schema);
    let found = node.search(SearchRequest::new("mine", "own", "item17")).await.unwrap();
    let wanted = Row::new().with("id", 17).with("year", Value::NULL).with("body", body(17)).with("title", title(17));
    assert_eq!((keys(&found), &found.hits[0].row), (vec![17], &Some(wanted)));
    assert_eq!(all_rows(&node, "mine").await.len(), 50);
    assert_sound(&node).await;
}

#[tokio::test]
async fn a_partitioned_table_is_searched_as_one() {
    let ((node, _folder), files) = (embedded().await, Files::empty());
    // Hidden row ids may repeat from one partition to the next.
    for (name, pk_is_handle, handles) in [("keyed", true, [1_u64, 2]), ("hidden", false, [1, 1])] {
        let partitions = json!({ "enable": true, "definitions": [{ "id": 131 }, { "id": 132 }] });
        let index = json!({ "full_text_index": { "parser_type": "STANDARD_V1" } });
        let mut bytes = writer::header(&parts_json(pk_is_handle, partitions, index), COMMIT_TS);
        for ((partition, text), handle) in [(131, "copper kettle"), (132, "iron kettle")].into_iter().zip(handles) {
            let datum = [vec![3], (handle | (1 << 63)).to_be_bytes().to_vec()].concat();
            let value = [vec![0], writer::row_v2(&[(2, Some(text.as_bytes()))])].concat();
            bytes.extend(writer::entry(&writer::index_key(None, partition, 1, &datum.repeat(2)), &value));
        }
        imported(&node, &[&files.add("a.bin", &bytes)], &named(name)).await;

        assert_eq!(node.search(SearchRequest::new(name, "words", "kettle")).await.unwrap().hits.len(), 2);
        let key: Key = if pk_is_handle { 2.into() } else { [1, 132].into_iter().map(Value::from).collect() };
        assert!(node.delete(name, key).await.unwrap());
        let left = node.search(SearchRequest::new(name, "words", "kettle")).await.unwrap().hits;
        let texts: Vec<_> = left.iter().map(|hit| hit.row.as_ref().unwrap().get("body").unwrap().as_text()).collect();
        assert_eq!(texts, [Some("copper kettle")]);
    }
}

#[tokio::test]
async fn imported_rows_outlive_a_restart() {
    let ((node, folder), files) = (chunking_node().await, Files::empty());
    let job = imported(&node, &[&files.add("a.bin", &file_bytes(0..500))], &Options::default()).await;
    put_all(&node, "notes", rows(0..500)).await;
    node.shut_down().await.unwrap();
    drop(files);

    let node = Node::start(small_chunks(folder.path())).await.unwrap();
    assert_eq!(all_rows(&node, "docs").await, rows(0..500));
    assert_same_answers(&node, "docs", "notes", "words").await;
    assert_eq!(node.get_import(ImportRequest { job_id: job.job_id }).await.unwrap().state(), ImportState::Succeeded);
    assert_sound(&node).await;
}

#[tokio::test]
async fn a_short_column_is_merged_into_more_long_rows_than_one_step_takes() {
    let ((node, _folder), files) = (chunking_node().await, Files::empty());
    let indexes = vec![(1, "titles".into(), vec!["title".into()]), (2, "bodies".into(), vec!["body".into()])];
    let (table, long) = (TextTable { indexes, ..docs() }, format!("iron{}", " ".repeat(4 << 20)));
    for (index_id, text) in [(2, &long[..]), (1, "kettle")] {
        let mut file = FileWriter::new(Vec::new(), &table, COMMIT_TS).unwrap();
        (0..18).for_each(|id| file.push_row(index_id, id, &[Some(text)]).unwrap());
        imported(&node, &[&files.add("a.bin", &file.finish().unwrap())], &Options::default()).await;
    }
    for (index, word) in [("titles", "kettle"), ("bodies", "iron")] {
        let search = SearchRequest { keys_only: true, ..SearchRequest::new("docs", index, word).with_count() };
        assert_eq!(node.search(search).await.unwrap().total, Some(18));
    }
}
