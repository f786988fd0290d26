//! Bad HTTP requests, and gRPC's standard services.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use concord::{Node, NodeConfig};
use serde_json::{Value as Json, json};
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1alpha::ServerReflectionRequest;
use tonic_reflection::pb::v1alpha::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1alpha::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1alpha::server_reflection_response::MessageResponse;

use crate::http_support::*;
use crate::support::all_rows;

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_is_told_what_is_wrong_and_changes_nothing() {
    let (http, grpc, node, _folder) = serving().await;
    let search = "indexes/words/search";
    let deep = format!("{{\"filter\":{}null{}}}", "{\"not\":".repeat(5000), "}".repeat(5000));
    let long = format!("[{}{{}}]", "{},".repeat(100_000));
    let cases = [
        (search, r#"{"text":"a""#, "not valid JSON"),
        (search, r#"{"text":"a"} {}"#, "not valid JSON"),
        (search, "[]", "a JSON object"),
        (search, r#"{"txet":"a"}"#, "no member `txet`"),
        (search, r#"{"highlight":{"size":1}}"#, "no member `size`"),
        (search, r#"{"text":"a","text":"b"}"#, "`text` is given twice"),
        (search, r#"{"table":"other"}"#, "`table` is given twice"),
        (search, r#"{"text":7}"#, "a string for `text`"),
        (search, r#"{"limit":-1}"#, "`limit` takes a whole number"),
        (search, r#"{"limit":4294967296}"#, "`limit` takes a whole number"),
        (search, r#"{"limit":1.5}"#, "for `limit`"),
        (search, r#"{"count":"yes"}"#, "true or false for `count`"),
        (search, r#"{"mode":"fuzzy"}"#, "any, all, phrase, prefix, boolean"),
        (search, r#"{"select":"title"}"#, "an array for `select`"),
        (search, r#"{"select":[null]}"#, "for `select`"),
        (search, r#"{"sort":["id:up"]}"#, "asc or desc"),
        (search, deep.as_str(), "more than 90 deep"),
        ("indexes/words/search/all", r#"{"count":true}"#, "only hits"),
        ("rows", r#"{"id":1,"id":2}"#, "id"),
        ("rows", r#"{"id":1,"body":["a"]}"#, "body"),
        ("rows", r#"{"id":9223372036854775808}"#, "9223372036854775808"),
        ("rows", r#"[{"id":1},{"id":2,"colour":"red"}]"#, "colour"),
        ("rows", r#"[{"id":1},7]"#, "one JSON object for each row"),
        ("rows", long.as_str(), "100000 items"),
        ("rows?if_versoin=1", r#"{"id":1}"#, "if_versoin"),
        ("rows?if_version=0&source_version=1", r#"{"id":1}"#, "not both"),
        ("rows?timeout=-1", r#"{"id":1}"#, "seconds"),
        ("write", r#"{"mutations":[{"put":{"id":1},"delete":1}]}"#, "not both"),
        ("get", r#"{"key":{"id":1}}"#, "a key cannot hold an object"),
        ("delete", r#"{"filtre":"id = 1"}"#, "no member `filtre`"),
    ];
    for (route, body, words) in cases {
        http.send("POST", &format!("{NOTES}/{route}"), Some(JSON), body).fails(400, "invalid", words);
    }
    for (path, words) in [("rows/seven", "seven"), ("rows/%FF", "UTF-8"), ("rows?limt=1", "limt")] {
        http.call(&format!("GET {NOTES}/{path}"), Json::Null).fails(400, "invalid", words);
    }
    for text in ["caf%E9", "%EF%BF%BD%E9"] {
        http.call(&format!("GET {NOTES}/{search}?q={text}"), Json::Null).fails(400, "invalid", "not UTF-8");
    }
    assert_eq!(http.get(&format!("{NOTES}/{search}?q=caf%C3%A9+%ef%bf%bd"))["hits"], json!([]));
    for content_type in [None, Some("text/plain"), Some("application/x-www-form-urlencoded")] {
        http.send("POST", &format!("{NOTES}/rows"), content_type, r#"{"id":1}"#).fails(415, "invalid", "--json");
    }
    http.send("POST", &format!("{NOTES}/flush"), Some("text/plain"), "").fails(415, "invalid", "--json");
    http.send("GET", "/v1/tabels", None, "").fails(404, "not-found", "openapi.json");
    let wrong = http.send("PUT", "/v1/cluster/verify", None, "");
    wrong.fails(405, "invalid", "PUT");
    assert_eq!(wrong.headers["allow"], "POST");
    assert!(all_rows(&grpc, "notes").await.is_empty());

    let with_charset = Some("Application/JSON; charset=utf-8");
    assert_eq!(http.send("POST", &format!("{NOTES}/rows"), with_charset, r#"{"id":1}"#).status, 200);
    assert_eq!(http.get(&format!("{NOTES}/rows/1"))["row"], json!({ "id": 1, "title": null, "body": null }));
    node.shut_down().await.unwrap();
}

/// Sends a request as it is, with `rest` as its last headers and whatever follows them.
fn exchange(node: &Node, line: &str, rest: &str) -> String {
    let mut socket = TcpStream::connect(node.address()).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let headers = format!("host: {}\r\nconnection: close\r\ncontent-type: {JSON}", node.address());
    socket.write_all(format!("{line} HTTP/1.1\r\n{headers}\r\n{rest}").as_bytes()).unwrap();
    let mut reply = Vec::new();
    // A node that leaves some of a body unread resets the connection after its reply.
    _ = socket.read_to_end(&mut reply);
    String::from_utf8(reply).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn bodies_that_are_too_large_too_late_or_out_of_place_are_refused() {
    let (_http, _grpc, node, _folder) = serving().await;
    let over = (4_usize << 20) + 1;
    let chunked = format!("transfer-encoding: chunked\r\n\r\n{over:x}\r\n{}", " ".repeat(over));
    let cases = [
        ("POST /v1/analyze", format!("content-length: {over}\r\n\r\n"), 413, "4194304 bytes"),
        ("POST /v1/analyze", chunked, 413, "4194304 bytes"),
        ("POST /v1/tables/notes/rows", "content-length: 1000000000\r\n\r\n".to_owned(), 413, "limit"),
        ("POST /v1/tables/notes/rows?timeout=0.05", "content-length: 9\r\n\r\n{".to_owned(), 503, "not-applied"),
        ("DELETE /v1/tables/notes/rows/1", "content-length: 2\r\n\r\n{}".to_owned(), 400, "no body"),
    ];
    for (line, rest, status, words) in cases {
        let reply = exchange(&node, line, &rest);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.contains(words), "{line}: {reply}");
    }
    node.shut_down().await.unwrap();
}

#[tokio::test]
async fn health_follows_readiness_and_reflection_shows_only_the_public_api() {
    let folder = tempfile::tempdir().unwrap();
    let node = Node::start(NodeConfig::new(folder.path()).listen("127.0.0.1:0")).await.unwrap();
    let channel = Channel::from_shared(format!("http://{}", node.address())).unwrap().connect().await.unwrap();
    let about = |service: &str| HealthCheckRequest { service: service.to_owned() };
    let mut health = HealthClient::new(channel.clone());
    let mut changes = health.watch(about("")).await.unwrap().into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    node.init_cluster().await.unwrap();
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    assert_eq!(health.check(about("concord.v1.Rows")).await.unwrap().get_ref().status(), ServingStatus::Serving);
    assert_eq!(health.check(about("concord.internal.Peer")).await.unwrap_err().code(), tonic::Code::NotFound);

    // The manual's grpcurl examples cover v1.
    let list = MessageRequest::ListServices(String::new());
    let requests =
        futures::stream::iter([ServerReflectionRequest { host: String::new(), message_request: Some(list) }]);
    let mut reflection = ServerReflectionClient::new(channel);
    let mut replies = reflection.server_reflection_info(requests).await.unwrap().into_inner();
    let reply = replies.message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(listed)) = reply else { panic!("{reply:?}") };
    assert!(listed.service.iter().any(|service| service.name == "concord.v1.Search"));
    assert!(listed.service.iter().all(|service| !service.name.contains("internal")));

    // The watch is still open.
    node.shut_down().await.unwrap();
}
