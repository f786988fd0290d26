//! Imports that are refused, fail or are cancelled, and sending files.

use concord::api::*;
use concord::import::{self, Options};
use concord::{Client, ErrorKind};
use concord_codec::tidb::writer::{self, FileWriter, TextTable};
use serde_json::{Value as Json, json};

use crate::import_support::*;
use crate::support::*;

/// All that a refused import must leave alone.
async fn catalog(client: &Client) -> (Vec<TableSchema>, Vec<ImportJob>) {
    (client.tables().await.unwrap(), client.list_imports(ListImportsRequest {}).await.unwrap().jobs)
}

#[tokio::test]
async fn a_file_cut_short_fails_its_job_and_the_whole_file_completes_it() {
    let ((node, _folder), files) = (chunking_node().await, Files::empty());
    let (whole, offset) = (file_bytes(0..500), file_bytes(0..300).len());
    let file = files.add("a.bin", &whole[..offset + 20]);
    let job = run(&node, &[&file], &Options::default()).await.unwrap();
    assert_eq!(job.state(), ImportState::Failed);
    assert!(job.error.contains(&file) && job.error.contains(&format!("offset {offset}")), "{}", job.error);
    assert_eq!((job.tasks[0].rows, job.tasks[0].done_bytes), (300, offset as u64));
    assert_eq!(all_rows(&node, "docs").await, rows(0..300));

    imported(&node, &[&files.add("a.bin", &whole)], &Options::default()).await;
    put_all(&node, "notes", rows(0..500)).await;
    assert_eq!(all_rows(&node, "docs").await, rows(0..500));
    assert_same_answers(&node, "docs", "notes", "words").await;
    let states: Vec<_> = catalog(&node).await.1.iter().map(ImportJob::state).collect();
    assert_eq!(states, [ImportState::Failed, ImportState::Succeeded]);
}

#[tokio::test]
async fn a_large_file_is_sent_in_pieces_and_its_entries_are_held_to_the_limit() {
    both_ways(async |client| {
        let (files, text) = (Files::empty(), "kettle ".repeat(150_000));
        let mut writer = FileWriter::new(Vec::new(), &docs(), COMMIT_TS).unwrap();
        (0..5).for_each(|id| writer.push_row(1, id, &[None, Some(text.as_str())]).unwrap());
        let bytes = writer.finish().unwrap();
        let inputs = [files.add("a.bin", &bytes)];

        let tight = Options { max_kv_bytes: Some(1000), ..Options::default() };
        let job = run(client, &[&inputs[0]], &tight).await.unwrap();
        assert!(job.state() == ImportState::Failed && job.error.contains("1000"), "{}", job.error);

        let mut sent = Vec::new();
        let job = import::start(client, &inputs, &Options::default(), |bytes| sent.push(bytes)).await.unwrap();
        assert!(sent.len() > 1 && sent.last() == Some(&(bytes.len() as u64)));
        assert_eq!(import::wait(client, job.job_id, |_| {}).await.unwrap().state(), ImportState::Succeeded);
        assert!(all_rows(client, "docs").await == (0..5).map(|id| note(id, &text)).collect::<Vec<_>>());
    })
    .await;
}

#[tokio::test]
async fn what_cannot_be_served_is_refused_before_the_job_starts() {
    let ((node, _folder), files) = (embedded().await, Files::empty());
    let part = json!({ "columns": [body_column()], "index_info": null });
    let hybrid = json!({ "fulltext": [part], "vector": [part], "sharding_key": { "columns": [body_column()] } });
    let vector = writer::header(&parts_json(true, Json::Null, json!({ "hybrid_index": hybrid })), COMMIT_TS);
    let (good, before) = (files.add("good.bin", &file_bytes(0..5)), catalog(&node).await);

    for (bytes, cause) in [(vector.clone(), "vector"), (vec![9; 40], "version"), (Vec::new(), "offset 0")] {
        let (inputs, options) = ([good.clone(), files.add("bad.bin", &bytes)], Options::default());
        let error = import::start(&node, &inputs, &options, |_| panic!("a file was sent")).await.unwrap_err();
        assert!(error.to_string().contains(&inputs[1]) && error.to_string().contains(cause), "{error}");
    }
    let keyspace = Options { keyspace_id: Some(7), ..Options::default() };
    assert!(run(&node, &[&good], &keyspace).await.unwrap_err().to_string().contains("keyspace"));
    let nothing = Files::empty();
    for input in [nothing.folder().to_owned(), format!("{}/missing.bin", nothing.folder())] {
        assert!(run(&node, &[&input], &Options::default()).await.unwrap_err().to_string().contains(&input));
    }

    // The node checks too, for clients that do not.
    let staged = node.stage_file(StageFileRequest { file: None, offset: 0, data: vector, last: true }).await.unwrap();
    let inputs = vec![ImportInput { name: "sent.bin".into(), staged: Some(staged) }];
    let error = node.start_import(StartImportRequest { inputs, ..Default::default() }).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("vector"), "{error}");
    assert!(error.to_string().starts_with("sent.bin: at offset 9: "), "{error}");
    assert_eq!(catalog(&node).await, before);
}

#[tokio::test]
async fn a_table_that_differs_is_refused_before_the_job_starts() {
    let ((node, _folder), files) = (embedded().await, Files::empty());
    let table = CreateTableRequest::new("mine").key("id", ColumnType::Int).column("title", ColumnType::Int);
    node.create_table(table.column("body", ColumnType::Text)).await.unwrap();
    let file = files.add("a.bin", &file_bytes(0..5));
    imported(&node, &[&file], &Options::default()).await;
    let other = FileWriter::new(Vec::new(), &TextTable { table_id: 977, ..docs() }, COMMIT_TS).unwrap();
    let (other, before) = (files.add("b.bin", &other.finish().unwrap()), catalog(&node).await);

    for (input, table, difference) in [(&file, "mine", "title"), (&other, "docs", "977")] {
        let error = run(&node, &[input], &named(table)).await.unwrap_err();
        assert!(!error.is_retryable() && error.to_string().contains(difference), "{error}");
    }
    assert_eq!(catalog(&node).await, before);
}

#[tokio::test]
async fn a_node_opens_no_file_on_a_callers_word() {
    let ((node, _folder), files) = (embedded().await, Files::empty());
    let (file, before) = (files.add("a.bin", &file_bytes(0..5)), catalog(&node).await);
    for name in [file.clone(), format!("file://{file}"), format!("{}/", files.folder()), String::new()] {
        let inputs = vec![ImportInput { name, staged: None }];
        let request = StartImportRequest { inputs, delete_inputs: true, ..Default::default() };
        assert_eq!(node.start_import(request).await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(catalog(&node).await, before);
    assert!(std::fs::exists(file).unwrap());
}

#[tokio::test]
async fn a_cancelled_job_keeps_its_rows_and_another_completes_it() {
    let ((node, _folder), files) = (chunking_node().await, Files::empty());
    let inputs = [files.add("a.bin", &file_bytes(0..4000))];
    let job_id = import::start(&node, &inputs, &Options::default(), |_| {}).await.unwrap().job_id;
    let cancelled = node.cancel_import(ImportRequest { job_id }).await.map(|job| job.state());
    let job = import::wait(&node, job_id, |_| {}).await.unwrap();
    // The job has dozens of chunks to go, but nothing keeps it from ending first.
    match job.state() {
        ImportState::Succeeded => assert!(job.tasks[0].rows == 4000 && cancelled != Ok(ImportState::Cancelled)),
        state => assert_eq!((state, cancelled), (ImportState::Cancelled, Ok(ImportState::Cancelled))),
    }
    assert!(all_rows(&node, "docs").await.starts_with(&rows(0..job.tasks[0].rows as i64)));

    imported(&node, &[&inputs[0]], &Options::default()).await;
    assert_eq!(all_rows(&node, "docs").await, rows(0..4000));
    assert_eq!(node.cancel_import(ImportRequest { job_id: 999_999 }).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(import::wait(&node, 999_999, |_| {}).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_sound(&node).await;
}
