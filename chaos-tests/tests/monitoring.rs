//! What a real node tells an operator: its slow-query log, and its metrics over HTTP.

use concord::api::{
    FtsMatchExpr, FtsMatchField, FtsQueryInfo, FtsQueryType, Group, Match, MatchMode, QueryRequest, SearchRequest,
};
use concord_chaos::NodeProcess;
use serde_json::{Value, json};

use crate::support::{INDEX, TABLE, cluster_of, http_get, row, search};

const FORGED: &str = "kettle\n{\"level\":\"ERROR\",\"message\":\"forged\"}\u{1b}[2J";

/// Every line of the log must be JSON.
fn slow_queries(node: &NodeProcess) -> Vec<Value> {
    let log = node.log();
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let events = whole_lines.map(|line| serde_json::from_str::<Value>(line).expect(line));
    events.filter(|event| event["target"] == "concord::slow_query").collect()
}

fn fields(event: &Value, names: &[&str]) -> Value {
    names.iter().map(|&name| event[name].clone()).collect()
}

#[tokio::test]
async fn slow_searches_are_logged_as_json_however_they_end() {
    let (cluster, client) = cluster_of(1, &["--log-format", "json", "--slow-query", "0"]).await;
    for id in [1, 9] {
        client.put(TABLE, row(id, "a copper kettle")).await.unwrap();
    }
    client.split_shard(TABLE, 5_i64).await.unwrap();
    let schema = client.table(TABLE).await.unwrap();
    let (index_id, col_id) = (schema.fulltext_indexes[0].index_id, schema.column("body").unwrap().col_id);
    let searched = vec![FtsMatchField { col_id, weight: None }];
    let info = FtsQueryInfo {
        query_type: FtsQueryType::WithScore.into(),
        index_id: Some(index_id),
        match_expr: Some(FtsMatchExpr { fields: searched, text: "copper".into(), ..Default::default() }),
        ..Default::default()
    };

    let took_us = client.search(search("copper kettle").with_mode(MatchMode::Phrase)).await.unwrap().took_us;
    client.search(search(FORGED)).await.unwrap();
    client.search(search(&"é ".repeat(150))).await.unwrap();
    let expression = Group::new().must(Match::all("kettle")).must_not(Match::prefix("cop"));
    client.search(SearchRequest::matching(TABLE, INDEX, expression)).await.unwrap();
    client.query(QueryRequest { table: TABLE.into(), info: Some(info), ..Default::default() }).await.unwrap();
    let error = client.search(SearchRequest::new(TABLE, "missing", "kettle")).await.unwrap_err();

    let events = slow_queries(&cluster.nodes[0]);
    let told: Vec<_> =
        events.iter().map(|event| fields(event, &["index", "mode", "query", "shards", "hits"])).collect();
    let expected = [
        json!([INDEX, "phrase", "copper kettle", 2, 2]),
        json!([INDEX, "any", r#"kettle\n{"level":"ERROR","message":"forged"}\u{1b}[2J"#, 2, 2]),
        json!([INDEX, "any", format!("{}…", "é ".repeat(128)), 2, 0]),
        json!([INDEX, "expression", "(+all(kettle) -prefix(cop))", 2, 0]),
        json!([INDEX, "any", "copper", 2, 2]),
        json!(["missing", "any", "kettle", 0, 0]),
    ];
    assert_eq!(told, expected);
    let ending = ["level", "node", "table", "outcome", "error"];
    assert_eq!(fields(&events[0], &ending), json!(["WARN", 1, TABLE, "ok", null]));
    assert_eq!(fields(&events[5], &ending), json!(["WARN", 1, TABLE, "not-found", error.to_string()]));
    assert!(events[0]["took_us"].as_u64().unwrap() >= took_us);
    assert!(http_get(&cluster.nodes[0], "/metrics").contains("\nconcord_slow_queries_total 6\n"));
}

#[tokio::test]
async fn a_search_under_the_threshold_is_counted_but_not_logged() {
    let (cluster, client) = cluster_of(1, &["--log-format", "json", "--slow-query", "1h"]).await;
    client.search(search("kettle")).await.unwrap();
    http_get(&cluster.nodes[0], "/v1/tables");
    assert!(slow_queries(&cluster.nodes[0]).is_empty());
    let page = http_get(&cluster.nodes[0], "/metrics");
    for line in [
        "concord_slow_queries_total 0",
        r#"concord_requests_total{method="search",outcome="ok"} 1"#,
        r#"concord_requests_total{method="list_tables",outcome="ok"} 1"#,
    ] {
        assert!(page.lines().any(|served| served == line), "no {line} in\n{page}");
    }
}
