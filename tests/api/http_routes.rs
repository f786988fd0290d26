//! Every HTTP route, against what gRPC says.

use std::collections::BTreeSet;

use concord::api::*;
use concord::{Client, Node, NodeConfig};
use concord_codec::json::{Plain, from_row};
use serde_json::{Value as Json, json};

use crate::http_support::*;
use crate::import_support::file_bytes;
use crate::support::all_rows;

const NONE: Json = Json::Null;
const SHOP: &str = "/v1/tables/shop";

fn outcomes(reply: &Json) -> Vec<&str> {
    let results = reply["results"].as_array().unwrap().iter();
    results.map(|result| result["outcome"].as_str().unwrap().trim_start_matches("WRITE_OUTCOME_")).collect()
}

fn keys_of(items: &Json) -> Json {
    items.as_array().unwrap().iter().map(|item| item["key"].clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_works_and_agrees_with_grpc() {
    let folder = tempfile::tempdir().unwrap();
    let node = Node::start(NodeConfig::new(folder.path()).listen("127.0.0.1:0")).await.unwrap();
    let (http, grpc) = (Http::of(&node), Client::connect(node.address()).unwrap());
    let readiness = || ["/healthz", "/readyz"].map(|path| http.send("GET", path, None, "").status);
    assert_eq!(readiness(), [200, 503]);
    http.call("GET /v1/tables", NONE).fails(503, "no-cluster", "");
    assert_eq!(http.ok("POST /v1/cluster/init", NONE)["nodes"][0]["address"], node.address());
    assert_eq!(readiness(), [200, 200]);

    make_shop(&http, &grpc).await;
    change_rows(&http, &grpc).await;
    searches(&http, &grpc).await;
    shards(&http, &grpc).await;
    imports(&http, &grpc).await;
    tokens(&http);
    change_schemas(&http, &grpc).await;

    let paths = http.document["paths"].as_object().unwrap().values();
    let operations = paths.flat_map(|path| path.as_object().unwrap().values());
    let all: BTreeSet<String> = operations.filter_map(|it| it["operationId"].as_str().map(str::to_owned)).collect();
    assert_eq!(all, *http.called.borrow());
    assert!(http.send("GET", "/metrics", None, "").text.contains("concord_"));
    node.shut_down().await.unwrap();
}

async fn make_shop(http: &Http, grpc: &Client) {
    let columns = json!([{ "name": "title", "type": "text" }, { "name": "year", "type": "COLUMN_TYPE_INT" }]);
    let table = json!({ "table": "shop", "key": [{ "name": "id", "type": "int" }], "columns": columns });
    let made = http.ok("POST /v1/tables", table.clone());
    assert_eq!(made["table_id"], grpc.table("shop").await.unwrap().table_id);
    assert_eq!((&made["columns"][2]["type"], &made["shard_col_ids"]), (&json!("COLUMN_TYPE_INT"), &json!([])));
    assert_eq!((http.get(SHOP), http.get("/v1/tables")), (made.clone(), json!({ "tables": [made] })));
    http.call("POST /v1/tables", table).fails(409, "already-exists", "shop");

    http.ok(&format!("POST {SHOP}/indexes"), json!({ "index": "words", "columns": ["title"] }));
    let index = grpc.wait_for_index("shop", "words", |_| {}).await.unwrap();
    let shown = http.get(&format!("{SHOP}/indexes/words"));
    assert_eq!((&shown["index_id"], &shown["state"]), (&json!(index.index_id), &json!("INDEX_STATE_READY")));
}

async fn change_rows(http: &Http, grpc: &Client) {
    let titles = ["copper kettle", "steel kettle", "copper pan with a lid", "clay <b>pot</b>", "old", "older"];
    let rows: Json =
        titles.iter().zip(1..).map(|(title, id)| json!({ "id": id, "title": title, "year": 2000 + id })).collect();
    let (put, update) = (format!("POST {SHOP}/rows"), format!("PATCH {SHOP}/rows"));
    assert_eq!(outcomes(&http.ok(&put, rows.clone())), ["WRITTEN"; 6]);
    assert_eq!(all_rows(grpc, "shop").await.iter().map(from_row).collect::<Json>(), rows);

    let version = grpc.get("shop", 5).await.unwrap().unwrap().version;
    assert_eq!(http.get(&format!("{SHOP}/rows/5")), json!({ "key": 5, "row": rows[4], "version": version }));
    let stale = format!("if_version={}", version - 1);
    http.call(&format!("{put}?{stale}"), json!({ "id": 5 })).fails(409, "conflict", &version.to_string());
    http.call(&format!("DELETE {SHOP}/rows/5?{stale}"), NONE).fails(409, "conflict", "nothing was written");
    assert_eq!(outcomes(&http.ok(&format!("{put}?{stale}"), json!([{ "id": 5 }]))), ["CONDITION_FAILED"]);
    http.ok(&format!("{update}?if_version={version}"), json!({ "id": 5, "year": i64::MAX }));
    let found = http.ok(&format!("POST {SHOP}/get"), json!({ "key": 5, "read": "local" }));
    assert_eq!(found["row"], json!({ "id": 5, "title": "old", "year": i64::MAX }));
    http.call(&update, json!({ "id": 99, "year": 1 })).fails(404, "not-found", "no row");

    let page = http.get(&format!("{SHOP}/rows?start=2&limit=2"));
    assert_eq!((keys_of(&page["rows"]), &page["next"]), (json!([2, 3]), &json!(4)));
    let page = http.ok(&format!("POST {SHOP}/scan"), json!({ "start": page["next"], "filter": "year < 3000" }));
    assert_eq!((keys_of(&page["rows"]), page.get("next")), (json!([4, 6]), None));

    let mutations = json!([{ "put": { "id": 7 }, "if_version": 0 }, { "update": { "id": 8 } }, { "delete": 6 }]);
    let written = http.ok(&format!("POST {SHOP}/write"), json!({ "mutations": mutations }));
    assert_eq!(outcomes(&written), ["WRITTEN", "ABSENT", "DELETED"]);
    assert_eq!(outcomes(&http.ok(&format!("DELETE {SHOP}/rows/5"), NONE)), ["DELETED"]);
    let deleted = http.ok(&format!("POST {SHOP}/delete"), json!({ "filter": { "is_null": "title" } }));
    assert_eq!(deleted, json!({ "deleted": 1 }));
    http.call(&format!("GET {SHOP}/rows/7"), NONE).fails(404, "not-found", "no row");
    assert_eq!(all_rows(grpc, "shop").await.len(), 4);
}

fn assert_same_hits(mut found: Json, expected: SearchResponse) {
    assert!(!expected.hits.is_empty());
    found["took_us"] = expected.took_us.into();
    assert_eq!(found, json!(Plain(&expected)));
}

async fn searches(http: &Http, grpc: &Client) {
    let (path, text) = (format!("{SHOP}/indexes/words/search"), |text: &str| SearchRequest::new("shop", "words", text));
    let clause = |occur: &str, text: &str| json!({ "occur": occur, "expression": { "match": { "text": text } } });
    let cursor = grpc.search(text("copper").with_limit(1)).await.unwrap().next.unwrap();
    let cases = [
        (json!({ "text": "pot", "highlight": true, "explain": true }), text("pot").with_highlight().with_explain()),
        (json!({ "text": "kett", "mode": "prefix" }), text("kett").with_mode(MatchMode::Prefix)),
        (json!({ "text": "ketle", "typos": 1, "keys_only": true }), text("ketle").with_typos(1).with_keys_only()),
        (json!({ "text": "pan", "columns": ["title^2.5"] }), text("pan").with_column("title", 2.5)),
        (
            json!({ "text": "pan", "columns": [{ "name": "title", "weight": 2 }] }),
            text("pan").with_column("title", 2.0),
        ),
        (json!({ "text": "copper", "after": cursor }), text("copper").with_after(cursor.clone())),
        (
            json!({ "text": "kettle", "filter": { "one_of": { "column": "year", "values": [2002, 2003] } } }),
            text("kettle").with_filter(Filter::one_of("year", [2002, 2003])),
        ),
        (
            json!({ "expression": { "group": { "clauses": [clause("must", "copper"), clause("must_not", "pan")] } } }),
            SearchRequest::matching(
                "shop",
                "words",
                Group::new().must(Match::any("copper")).must_not(Match::any("pan")),
            ),
        ),
        (
            json!({ "sort": ["year:desc"], "count": true, "count_by": ["year"] }),
            SearchRequest::matching("shop", "words", EveryRow {})
                .with_sort("year", true)
                .with_count()
                .with_count_by("year"),
        ),
    ];
    for (body, request) in cases {
        assert_same_hits(http.ok(&format!("POST {path}"), body), grpc.search(request).await.unwrap());
    }
    let by_url = http.get(&format!("{path}?q=copper+kettle&count&select=title,year&select=id&filter=year%3E2001"));
    let request = text("copper kettle").with_count().with_select(["title", "year", "id"]);
    assert_same_hits(by_url, grpc.search(request.with_filter(Filter::text("year>2001"))).await.unwrap());
    assert_eq!(http.get(&format!("{path}?q="))["hits"], json!([]));

    let streamed = http.call(&format!("POST {path}/all"), json!({ "limit": 1 })).lines();
    assert_eq!(keys_of(&Json::Array(streamed)), json!([1, 2, 3, 4]));
    assert_eq!(http.call(&format!("GET {path}/all?q=nothing"), NONE).text, "");
    http.call(&format!("GET {SHOP}/indexes/other/search/all"), NONE).fails(404, "not-found", "other");

    let index = grpc.table("shop").await.unwrap().fulltext_indexes.remove(0);
    let wanted = json!({ "fields": [{ "col_id": index.col_id }], "text": "kettle" });
    let info = json!({ "query_type": "with_score", "index_id": index.index_id, "match_expr": wanted });
    let found = http.ok(&format!("POST {SHOP}/query"), json!({ "info": info }));
    assert_same_hits(found, grpc.search(text("kettle")).await.unwrap());
    let analysis = http.ok("POST /v1/analyze", json!({ "text": "Kettles", "parser": "english" }));
    assert_eq!(analysis["tokens"], json!([{ "text": "kettl", "span": { "start": 0, "end": 7 }, "joined": false }]));
}

async fn shards(http: &Http, grpc: &Client) {
    assert_eq!(http.ok("PATCH /v1/cluster", json!({ "automatic": false }))["settings"]["automatic"], false);
    assert_eq!(http.ok(&format!("POST {SHOP}/split"), json!({ "key": 3 })), json!({}));
    let status = grpc.wait_until_settled(1).await.unwrap();
    let [.., left, right] = &status.shards[..] else { panic!("there was no split") };
    let shown = http.get("/v1/cluster")["shards"][status.shards.len() - 1].clone();
    assert_eq!((&shown["id"], &shown["start_key"]), (&json!(right.id), &json!(hex::encode(&right.start_key))));
    assert_eq!(shown["start"], json!({ "table": "shop", "key": 3 }));

    // One node has nowhere to move anything to, so these show only that their requests arrive.
    let (shard, node) = (left.id, status.nodes[0].id);
    let refusals = [
        (
            format!("POST /v1/shards/{shard}/move"),
            json!({ "from": node, "to": 9 }),
            grpc.move_shard(shard, node, 9).await,
        ),
        (format!("POST /v1/shards/{shard}/leader"), json!({ "to": 9 }), grpc.transfer_leader(shard, 9).await),
        ("DELETE /v1/nodes/9".to_owned(), NONE, grpc.remove_node(9).await),
    ];
    for (line, body, expected) in refusals {
        assert_eq!(http.call(&line, body).json()["error"]["message"], expected.unwrap_err().to_string());
    }

    http.ok("POST /v1/shards/merge", json!({ "left": left.id, "right": right.id }));
    assert_eq!(grpc.cluster_status().await.unwrap().shards.len(), status.shards.len() - 1);
    http.ok(&format!("POST {SHOP}/prepare-load"), json!({ "bytes": 100, "sample": [1, 2] }));
    for action in ["flush", "compact"] {
        http.ok(&format!("POST {SHOP}/{action}?timeout=50"), NONE);
        assert_eq!(grpc.index("shop", "words").await.unwrap().shards[0].unindexed_rows, 0);
    }
    assert_eq!(http.ok("POST /v1/cluster/upgrade", NONE)["feature_level"], status.feature_level);
    let verified = http.ok("POST /v1/cluster/verify", NONE);
    assert_eq!((&verified["rows"], &verified["problems"]), (&json!(4), &json!([])));
}

async fn imports(http: &Http, grpc: &Client) {
    let piece = StageFileRequest { data: file_bytes(0..20), last: true, ..Default::default() };
    let StagedFile { node_id, file_id } = grpc.stage_file(piece).await.unwrap();
    let inputs = json!([{ "name": "a.bin", "staged": { "node_id": node_id, "file_id": file_id } }]);
    let job_id = http.ok("POST /v1/imports", json!({ "inputs": inputs }))["job_id"].as_u64().unwrap();
    concord::import::wait(grpc, job_id, |_| {}).await.unwrap();
    let job = http.get(&format!("/v1/imports/{job_id}"));
    assert_eq!((&job["state"], &job["tasks"][0]["rows"]), (&json!("IMPORT_STATE_SUCCEEDED"), &json!(20)));
    assert_eq!(http.get("/v1/imports"), json!({ "jobs": [job] }));
    http.call("POST /v1/imports/999999/cancel", NONE).fails(404, "not-found", "999999");
}

fn tokens(http: &Http) {
    let made = http.ok("POST /v1/tokens", json!({ "name": "app", "role": "write" }));
    assert_eq!(made["info"]["role"], "ROLE_WRITE");
    assert_eq!(http.get("/v1/tokens"), json!({ "tokens": [made["info"]] }));
    http.ok("DELETE /v1/tokens/app", NONE);
    assert_eq!(http.get("/v1/tokens"), json!({ "tokens": [] }));
}

async fn change_schemas(http: &Http, grpc: &Client) {
    let index = format!("{SHOP}/indexes/words");
    http.ok(&format!("PATCH {SHOP}"), json!({ "add_columns": [{ "name": "body", "type": "text" }] }));
    http.ok(&format!("PATCH {index}"), json!({ "columns": ["body", "title"] }));
    assert_eq!(grpc.wait_for_index("shop", "words", |_| {}).await.unwrap().columns, ["body", "title"]);
    http.ok(&format!("POST {index}/rebuild"), NONE);
    grpc.wait_for_index("shop", "words", |_| {}).await.unwrap();
    http.ok(&format!("DELETE {index}"), NONE);
    assert!(grpc.table("shop").await.unwrap().fulltext_indexes.is_empty());
    http.ok(&format!("DELETE {SHOP}"), NONE);
    http.call(&format!("GET {SHOP}"), NONE).fails(404, "not-found", "shop");
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_in_urls_are_read_by_their_columns_types() {
    let (http, grpc, node, _folder) = serving().await;
    grpc.create_table(CreateTableRequest::new("files").key("path", ColumnType::Text)).await.unwrap();
    for (key, in_url) in [("a/b c", "a%2Fb%20c"), ("007", "007"), ("[1]", "%5B1%5D"), ("壶+", "%E5%A3%B6+")] {
        grpc.put("files", Row::new().with("path", key)).await.unwrap();
        assert_eq!(http.get(&format!("/v1/tables/files/rows/{in_url}"))["key"], key);
    }
    http.call("GET /v1/tables/files/rows/7", NONE).fails(404, "not-found", "no row");
    http.call("POST /v1/tables/files/get", json!({ "key": 7 })).fails(400, "invalid", "path");

    let table = CreateTableRequest::new("tickets").key("id", ColumnType::Int).column("tenant", ColumnType::Text);
    grpc.create_table(table.shard_by("tenant")).await.unwrap();
    http.ok("POST /v1/tables/tickets/rows", json!([{ "tenant": "1", "id": i64::MIN }, { "tenant": "a,b", "id": 2 }]));
    assert_eq!(http.get("/v1/tables/tickets/rows/%5B%22a,b%22,2%5D")["key"], json!(["a,b", 2]));
    assert_eq!(keys_of(&http.get("/v1/tables/tickets/rows?within=tenant=1")["rows"]), json!([["1", i64::MIN]]));
    let page = http.ok("POST /v1/tables/tickets/scan", json!({ "within": { "tenant": "a,b" } }));
    assert_eq!(keys_of(&page["rows"]), json!([["a,b", 2]]));
    node.shut_down().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_document_has_the_protos_comments_and_every_reference_resolves() {
    let (http, _grpc, node, _folder) = serving().await;
    let text = http.document.to_string();
    let references: Vec<&str> = text.split("\"$ref\":\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.len() > 100);
    references.into_iter().for_each(|reference| _ = http.resolve(reference));
    let scan = &http.document["paths"]["/v1/tables/{table}/scan"]["post"];
    assert_eq!(scan["description"], "Reads one page of rows in key order.");
    assert_eq!(scan["security"], json!([{ "token": ["read"] }]));
    assert!(!text.contains("concord.internal"));
    node.shut_down().await.unwrap();
}
