//! Updates, and deletes by filter.

use concord::ErrorKind;
use concord::api::*;
use futures::future::join_all;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn updates_of_different_columns_lose_nothing() {
    both_ways(async |client| {
        let set = |column: &str, text: Option<&str>| Row::new().with("id", 1).with(column, text);
        assert_eq!(client.update("notes", set("title", Some("ghost"))).await.unwrap(), None);
        assert_eq!(client.get("notes", 1).await.unwrap(), None);
        for round in 0..20 {
            let (title, body) = (format!("title{round}"), format!("body{round}"));
            client.put("notes", note(1, "old")).await.unwrap();
            join_all([set("title", Some(&title)), set("BODY", Some(&body))].map(|row| client.update("notes", row)))
                .await;
            let both = SearchRequest::new("notes", "words", format!("{title} {body}")).with_mode(MatchMode::All);
            assert_eq!(keys(&client.search(both).await.unwrap()), [1]);
        }

        let batch = vec![
            Mutation::put(note(1, "kettle")),
            Mutation::update(set("title", Some("tin"))),
            Mutation::update(set("body", None)),
            Mutation::update(set("title", Some("lost"))).if_version(1),
        ];
        assert_eq!(client.write("notes", batch).await.unwrap()[3].outcome(), WriteOutcome::ConditionFailed);
        assert_eq!(all_rows(client, "notes").await, [set("title", Some("tin")).with("body", Value::NULL)]);

        let half = "x".repeat(5 << 20);
        client.update("notes", set("title", Some(&half))).await.unwrap();
        assert!(
            client.update("notes", set("body", Some(&half))).await.unwrap_err().to_string().contains("split its text")
        );
        assert_eq!(all_rows(client, "notes").await[0].get("body"), Some(&Value::NULL));
    })
    .await;
}

#[tokio::test]
async fn rows_are_deleted_by_filter_and_by_sharding_column_with_and_without_an_index() {
    let (node, _folder) = embedded().await;
    for name in ["indexed", "plain"] {
        let table = CreateTableRequest::new(name).key("id", ColumnType::Int).column("tenant", ColumnType::Text);
        node.create_table(table.column("body", ColumnType::Text).shard_by("tenant")).await.unwrap();
        if name == "indexed" {
            node.create_index(IndexSpec::new(name, "words", &["body"])).await.unwrap();
        }
        let row = |id: i64| {
            Row::new()
                .with("id", id)
                .with("tenant", ["a", "ab", "b"][id as usize % 3])
                .with("body", (id % 10 > 0).then_some("x"))
        };
        node.write(name, (0..18_000).map(|id| Mutation::put(row(id))).collect()).await.unwrap();
        node.split_shard(name, "ab").await.unwrap();

        let delete = async |filter: Option<&str>, tenant: Option<&str>| {
            let within = tenant.into_iter().map(|tenant| Field { column: "tenant".into(), value: Some(tenant.into()) });
            node.delete_where(DeleteWhereRequest {
                table: name.into(),
                filter: filter.map(Filter::text),
                within: within.collect(),
            })
            .await
        };
        for filter in [None, Some(""), Some("id > x"), Some("body = null")] {
            assert_eq!(delete(filter, None).await.unwrap_err().kind(), ErrorKind::Invalid);
        }
        assert_eq!(delete(Some("id >= 3000 and body != y"), None).await, Ok(13_500));
        assert_eq!(delete(None, Some("a")).await, Ok(1500));
        assert_eq!(delete(Some("body is null"), Some("b")).await, Ok(600));
        assert_eq!(all_rows(&node, name).await.len(), 2400);
    }
}

#[tokio::test]
async fn writes_that_share_a_log_entry_each_get_their_own_outcome() {
    let (node, _folder) = embedded().await;
    let entries = async || node.cluster_status().await.unwrap().shards[0].applied_index;
    let before = entries().await;
    let claim = |writer: i64| Mutation::put(note(writer % 50, &format!("writer{writer}"))).if_version(0);
    let results = join_all((0..200).map(|writer| node.mutate("notes", claim(writer)))).await;
    assert!(entries().await - before < 200);

    let mut winners = 0;
    for (writer, result) in (0..).zip(results) {
        let (result, stored) = (result.unwrap(), node.get("notes", writer % 50).await.unwrap().unwrap());
        let has_won = stored.row.unwrap().get("body") == Some(&format!("writer{writer}").into());
        assert_eq!((result.outcome() == WriteOutcome::Written, result.version), (has_won, stored.version));
        winners += i64::from(has_won);
    }
    assert_eq!(winners, 50);
}

#[tokio::test]
async fn writes_that_nobody_polls_hold_up_no_other() {
    let (node, _folder) = embedded().await;
    let mut parked: Vec<_> = (0..4).map(|id| Box::pin(node.put("notes", note(id, "parked")))).collect();
    parked.iter_mut().for_each(|put| assert!(futures::FutureExt::now_or_never(put).is_none()));
    node.put("notes", note(9, "free")).await.unwrap();
    assert!(join_all(parked).await.iter().all(Result::is_ok));
    assert_eq!(all_rows(&node, "notes").await.len(), 5);
}
