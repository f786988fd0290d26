//! Nodes, writes, scans and the two request forms.

use concord::api::*;
use concord::{ErrorKind, Node, NodeConfig, Source};
use futures::TryStreamExt;
use futures::future::join_all;
use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn a_node_restarts_in_the_same_process_with_its_rows() {
    let folder = TempDir::new().unwrap();
    let node = founded(NodeConfig::new(folder.path())).await;
    node.put("notes", note(1, "flushed kettle")).await.unwrap();
    node.flush("notes").await.unwrap();
    node.put("notes", note(2, "kettle")).await.unwrap();
    assert_eq!(Node::start(NodeConfig::new(folder.path())).await.err().unwrap().kind(), ErrorKind::Conflict);
    let kept = node.client();
    node.shut_down().await.unwrap();
    assert_eq!(kept.get("notes", 1).await.unwrap_err().kind(), ErrorKind::Unreachable);

    let node = Node::start(NodeConfig::new(folder.path())).await.unwrap();
    assert_eq!(node.id(), Some(1));
    assert_eq!(keys(&node.search(SearchRequest::new("notes", "words", "kettle")).await.unwrap()), [2, 1]);
}

#[tokio::test]
async fn a_conditional_put_applies_only_to_the_version_that_it_names() {
    both_ways(async |client| {
        let put_if =
            async |version| client.mutate("notes", Mutation::put(note(1, "kettle")).if_version(version)).await.unwrap();
        let created = put_if(0).await;
        assert_eq!(
            (created.outcome(), put_if(0).await),
            (WriteOutcome::Written, WriteResult { outcome: WriteOutcome::ConditionFailed.into(), ..created })
        );
        let updated = put_if(created.version).await;
        assert!(updated.outcome() == WriteOutcome::Written && updated.version > created.version);
        let stored = client.get("notes", 1).await.unwrap().unwrap();
        assert_eq!((stored.row, stored.version), (Some(note(1, "kettle")), updated.version));
        assert_eq!([client.delete("notes", 1).await.unwrap(), client.delete("notes", 1).await.unwrap()], [true, false]);
    })
    .await;
}

#[tokio::test]
async fn a_batch_is_validated_whole_before_any_of_it_is_written() {
    both_ways(async |client| {
        client.split_shard("notes", 2).await.unwrap();
        let good = || Mutation::put(note(1, "kettle"));
        let big = |id| Mutation::put(note(id, &"x".repeat(7 << 20)));
        let cases = [
            (
                vec![good(), Mutation::put(Row::new().with("id", 2).with("body", 5))],
                "row 2 of the batch: column `body` takes text",
            ),
            (vec![good(), Mutation::default()], "not a put, an update or a delete"),
            (vec![good(), Mutation::delete(Key::default())], "the key is (id), but 0 values"),
            (vec![good(), good().source_version(u64::MAX)], "a source version must be"),
            (vec![good(), Mutation::put(note(2, &"x".repeat(9 << 20)))], "split its text"),
            ((1..=5).map(big).collect(), "send smaller ones"),
            (vec![Mutation::delete(1); 100_001], "the limit is 100000"),
        ];
        for (batch, expected) in cases {
            let error = client.write("notes", batch).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(expected), "{error}");
        }
        assert_eq!(client.get("notes", 1).await.unwrap(), None);
    })
    .await;
}

#[tokio::test]
async fn a_scan_pages_in_key_order_across_shards() {
    both_ways(async |client| {
        let table = CreateTableRequest::new("files").key("folder", ColumnType::Text).key("number", ColumnType::Int);
        client.create_table(table.column("body", ColumnType::Text)).await.unwrap();
        let key = |(folder, number): (&str, i64)| Key::from_iter([folder.into(), number.into()]);
        let sorted = [
            ("", 5),
            ("a", -1),
            ("a", 0),
            ("a\0", -9),
            ("abcdefgh", 1),
            ("abcdefghi", 0),
            ("b", i64::MIN),
            ("é", i64::MAX),
        ];
        // Pages of these rows end early, by size.
        let body = "x".repeat(3 << 20);
        for &(folder, number) in sorted.iter().rev() {
            client
                .put("files", Row::new().with("folder", folder).with("number", number).with("body", &body[..]))
                .await
                .unwrap();
        }
        client.put("notes", note(1, "another table")).await.unwrap();
        client.split_shard("files", "abcdefgh").await.unwrap();

        let scan = async |start: Option<Key>, end: Option<Key>, limit| {
            let (mut request, mut found) = (
                ScanRequest { table: "files".into(), start, end, limit: Some(limit), ..Default::default() },
                Vec::new(),
            );
            loop {
                let page = client.scan(request.clone()).await.unwrap();
                assert!(page.rows.len() <= 3);
                found.extend(page.rows.into_iter().map(|row| row.key.unwrap()));
                let Some(next) = page.next else { return found };
                request.start = Some(next);
            }
        };
        for limit in [1, 100] {
            assert_eq!(scan(None, None, limit).await, sorted.map(key));
            assert_eq!(scan(Some(key(("a", 0))), Some("b".into()), limit).await, sorted.map(key)[2..6]);
        }
        assert_eq!(scan(Some("b".into()), Some("a".into()), 5).await, []);
    })
    .await;
}

#[tokio::test]
async fn both_request_forms_search_by_ids() {
    both_ways(async |client| {
        let rows = "{\"id\":1,\"title\":\"kettle\"}\n{\"id\":2,\"body\":\"copper kettle\"}\n";
        assert_eq!(client.load("notes", vec![Source::stream("rows", rows.as_bytes())], |_| {}).await.unwrap(), 2);
        let by_ids = FtsQueryInfo {
            query_type: FtsQueryType::WithScore.into(),
            index_id: Some(client.index("notes", "words").await.unwrap().index_id),
            ..Default::default()
        };
        let query = async |info| {
            client.query(QueryRequest { table: "notes".into(), info: Some(info), ..Default::default() }).await
        };
        let by_name = SearchRequest::new("notes", "words", "kettle");

        let legacy = FtsQueryInfo {
            query_text: "kettle".into(),
            columns: vec![ColumnInfo { column_id: Some(3), tp: 252 }],
            ..by_ids.clone()
        };
        let found = query(legacy.clone()).await.unwrap();
        assert_eq!(
            (keys(&found), found.hits),
            (vec![2], client.search(by_name.clone().with_column("body", 1.0)).await.unwrap().hits)
        );

        let expression = |col_ids: &[i64]| {
            let fields = col_ids.iter().map(|&col_id| FtsMatchField { col_id, weight: None }).collect();
            FtsQueryInfo {
                match_expr: Some(FtsMatchExpr { fields, text: "kettle".into(), ..Default::default() }),
                ..by_ids.clone()
            }
        };
        let found = query(expression(&[3, 2])).await.unwrap();
        assert_eq!((keys(&found), found.hits), (vec![1, 2], client.search(by_name).await.unwrap().hits));
        assert_eq!(query(expression(&[1])).await.unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(query(FtsQueryInfo { index_id: Some(99), ..legacy }).await.unwrap_err().kind(), ErrorKind::NotFound);
    })
    .await;
}

#[tokio::test]
async fn a_reply_past_its_limit_is_refused_and_keys_alone_are_not() {
    both_ways(async |client| {
        let body = "kettle".to_owned() + &" ".repeat(7 << 20);
        for id in 0..10 {
            client.put("notes", note(id, &body)).await.unwrap();
        }
        let search = SearchRequest::new("notes", "words", "kettle");
        assert!(client.search(search.clone()).await.unwrap_err().to_string().contains("ask for keys only"));
        let pages: Vec<_> = client.search_all(search.clone()).try_collect().await.unwrap();
        assert!(pages.iter().flat_map(keys).eq(0..10), "a stream makes its pages smaller");
        let found = client.search(SearchRequest { keys_only: true, ..search }).await.unwrap();
        assert!(keys(&found).len() == 10 && found.hits[0].row.is_none());
    })
    .await;
}

#[tokio::test]
async fn an_overloaded_node_says_retry_later_and_a_client_does() {
    let folder = TempDir::new().unwrap();
    let mut config = NodeConfig::new(folder.path()).listen("127.0.0.1:0");
    config.requests_max = 2;
    let node = founded(config).await;
    let bare = rows_client::RowsClient::connect(format!("http://{}", node.address())).await.unwrap();
    let write = |id| {
        let (mut bare, mutations) = (bare.clone(), vec![Mutation::put(note(id, "kettle"))]);
        async move { bare.write(WriteRequest { table: "notes".into(), mutations }).await }
    };
    let refusals: Vec<_> = join_all((0..200).map(write)).await.into_iter().filter_map(Result::err).collect();
    assert!(
        !refusals.is_empty() && refusals.iter().all(|status| status.code() == tonic::Code::ResourceExhausted),
        "{refusals:?}"
    );
    let count = async || node.search(SearchRequest::new("notes", "words", "kettle").with_count()).await.unwrap().total;
    assert_eq!(count().await, Some(200 - refusals.len() as u64), "a refused write changes nothing");

    assert!(join_all((0..200).map(|id| node.put("notes", note(id, "kettle")))).await.iter().all(Result::is_ok));
    assert_eq!(count().await, Some(200));
}

#[tokio::test]
async fn settings_that_could_not_work_are_refused_before_the_folder_is_made() {
    let folder = TempDir::new().unwrap();
    let spoilers: [fn(&mut NodeConfig); 5] = [
        |config| config.storage.flush_bytes = 0,
        |config| config.storage.file_bytes_max = 0,
        |config| config.storage.delta_bytes_max = 1,
        |config| config.requests_max = 0,
        |config| config.feature_level = 0,
    ];
    for spoil in spoilers {
        let mut config = NodeConfig::new(folder.path().join("data"));
        spoil(&mut config);
        assert_eq!(Node::start(config).await.err().unwrap().kind(), ErrorKind::Invalid);
        assert!(!folder.path().join("data").exists());
    }
}
