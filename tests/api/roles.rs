//! Every RPC and HTTP route, called with every kind of token and certificate.

use concord::ErrorKind;
use concord::api::{Role, SearchRequest};
use concord_proto::ALL_DESCRIPTORS;
use prost_reflect::DescriptorPool;
use tonic::Code;

use crate::security_support::{HOST, Secure, greet, grpc, issue};
use crate::support::{keys, note};

const READ: &str = "Search/Search Search/SearchAll Search/Query Search/Analyze Rows/Get Rows/Scan \
    Admin/GetTable Admin/ListTables Admin/GetIndex Admin/GetClusterStatus";
const WRITE: &str = "Rows/Write Rows/DeleteWhere Admin/PrepareLoad";
const ADMIN: &str = "Imports Backups Tokens Admin/InitCluster Admin/UpgradeCluster Admin/ConfigureCluster \
    Admin/RemoveNode Admin/VerifyCluster Admin/SplitShard Admin/MergeShards Admin/MoveShard Admin/TransferLeader \
    Admin/CreateTable Admin/AlterTable Admin/DropTable Admin/CreateIndex Admin/AlterIndex Admin/RebuildIndex \
    Admin/DropIndex Admin/Flush Admin/Compact";
const REFLECTION: [&str; 2] = [
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

fn role_needed(rpc: &str) -> Role {
    let name = rpc.strip_prefix("/concord.v1.").unwrap();
    let has = |list: &str| list.split(' ').any(|listed| listed == name || name.starts_with(&format!("{listed}/")));
    let lists = [(READ, Role::Read), (WRITE, Role::Write), (ADMIN, Role::Admin)];
    lists.into_iter().find(|(list, _)| has(list)).unwrap_or_else(|| panic!("decide which role {rpc} needs")).1
}

/// The public RPCs and the internal ones.
fn rpcs() -> (Vec<String>, Vec<String>) {
    let (pool, mut paths) = (DescriptorPool::decode(ALL_DESCRIPTORS).unwrap(), Vec::new());
    for service in pool.services() {
        paths.extend(service.methods().map(|rpc| format!("/{}/{}", service.full_name(), rpc.name())));
    }
    paths.into_iter().partition(|path| path.starts_with("/concord.v1."))
}

struct Caller {
    name: &'static str,
    authorization: Option<String>,
    role: Option<Role>,
}

impl Caller {
    fn headers(&self) -> Vec<(&str, &str)> {
        self.authorization.iter().map(|value| ("authorization", value.as_str())).collect()
    }

    /// How it is refused in gRPC and in HTTP, if it is.
    fn refusal(&self, needed: Role) -> Option<(Code, u16)> {
        match self.role {
            None => Some((Code::Unauthenticated, 401)),
            Some(role) => (role < needed).then_some((Code::PermissionDenied, 403)),
        }
    }
}

async fn callers(secure: &Secure) -> Vec<Caller> {
    let caller = |name, token: &str, role| Caller { name, authorization: Some(format!("Bearer {token}")), role };
    let revoked = secure.node.create_token("revoked", Role::Admin).await.unwrap();
    secure.node.revoke_token("revoked").await.unwrap();
    let stored_hash = std::fs::read_to_string(secure.certs.join(HOST).join("root-token.sha256")).unwrap();
    let mut callers = vec![
        Caller { name: "no token", authorization: None, role: None },
        caller("nonsense", "letmein", None),
        caller("a wrong token", &format!("concord_{}", "0".repeat(64)), None),
        caller("the root token's hash", &format!("concord_root_{}", stored_hash.trim()), None),
        caller("a revoked token", &revoked, None),
        caller("root", &secure.root_token(), Some(Role::Admin)),
    ];
    for role in [Role::Read, Role::Write, Role::Admin] {
        callers.push(caller(role.word(), &secure.node.create_token(role.word(), role).await.unwrap(), Some(role)));
    }
    callers
}

#[tokio::test]
async fn every_public_rpc_needs_its_role() {
    let secure = Secure::start().await;
    let mut all: Vec<_> = rpcs().0.into_iter().map(|rpc| (role_needed(&rpc), rpc)).collect();
    all.extend(REFLECTION.map(|rpc| (Role::Read, rpc.to_owned())));
    assert!(all.len() > 40);
    let (client, node) = (secure.channel(None), secure.channel(Some(&secure.certs.join(HOST))));
    for caller in callers(&secure).await {
        for (needed, rpc) in &all {
            // A node's certificate adds nothing to a token.
            for channel in [&client, &node] {
                let code = grpc(channel, rpc, &caller.headers()).await.unwrap().code();
                match caller.refusal(*needed) {
                    Some((refusal, _)) => assert_eq!(code, refusal, "{rpc} with {}", caller.name),
                    // It was let in, and found to have no message.
                    None => assert!(matches!(code, Code::Internal | Code::Ok), "{rpc} with {}: {code}", caller.name),
                }
            }
        }
    }
    assert_eq!(grpc(&client, "/grpc.health.v1.Health/Check", &[]).await.unwrap().code(), Code::Internal);
}

#[tokio::test]
async fn every_http_route_needs_its_role() {
    let secure = Secure::start().await;
    let root = format!("Bearer {}", secure.root_token());
    let document = secure.https("GET /openapi.json", &[("authorization", root.as_str())]).await.body;
    let document: serde_json::Value = serde_json::from_str(&document).unwrap();
    let mut routes = vec![(Role::Read, "GET /metrics".to_owned()), (Role::Read, "GET /openapi.json".to_owned())];
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let Some(rpc) = operation["x-rpc"].as_str() else {
                assert!(["/metrics", "/openapi.json", "/healthz", "/readyz"].contains(&path.as_str()), "{path}");
                continue;
            };
            let parts: Vec<&str> = path.split('/').map(|part| if part.starts_with('{') { "9" } else { part }).collect();
            // The bad timeout keeps a request that is let in from doing anything.
            routes.push((role_needed(rpc), format!("{} {}?timeout=never", method.to_uppercase(), parts.join("/"))));
        }
    }
    assert!(routes.len() > 40);
    for caller in callers(&secure).await {
        for (needed, line) in &routes {
            let let_in = if line.contains('?') { 400 } else { 200 };
            let expected = caller.refusal(*needed).map_or(let_in, |(_, status)| status);
            assert_eq!(secure.https(line, &caller.headers()).await.status, expected, "{line} with {}", caller.name);
        }
    }
    for (line, status) in [("GET /healthz", 200), ("GET /", 200), ("GET /nothing", 404)] {
        assert_eq!(secure.https(line, &[]).await.status, status, "{line}");
    }
}

#[tokio::test]
async fn a_refusal_says_why_without_the_token_and_is_counted() {
    let secure = Secure::start().await;
    let counts = || {
        let page = secure.node.metrics();
        ["unauthenticated", "forbidden"].map(|reason| {
            let series = format!("concord_access_refusals_total{{reason=\"{reason}\"}} ");
            page.lines().find_map(|line| line.strip_prefix(series.as_str())).unwrap().parse::<u64>().unwrap()
        })
    };
    assert_eq!(counts(), [0, 0]);
    let reader = format!("Bearer {}", secure.node.create_token("site", Role::Read).await.unwrap());
    let wrong = format!("Bearer concord_{}", "0".repeat(64));
    for (shown, status, kind, words) in [
        (None, 401, "unauthenticated", "authorization: Bearer TOKEN"),
        (Some(wrong.as_str()), 401, "unauthenticated", "concord token create"),
        (Some(reader.as_str()), 403, "forbidden", "the role admin, and this one has read"),
    ] {
        let headers: Vec<(&str, &str)> = shown.into_iter().map(|value| ("authorization", value)).collect();
        let reply = secure.https("DELETE /v1/tables/notes", &headers).await;
        let body: serde_json::Value = serde_json::from_str(&reply.body).unwrap();
        assert_eq!((reply.status, body["error"]["kind"].as_str()), (status, Some(kind)));
        assert!(body["error"]["message"].as_str().unwrap().contains(words), "{body}");
        assert!(!reply.body.contains("concord_"), "{body}");
        assert_eq!(reply.head.contains("www-authenticate: bearer"), status == 401);
    }
    let as_reader = [("authorization", reader.as_str())];
    assert_eq!(secure.https("GET /v1/tables/notes", &as_reader).await.status, 200);
    assert_eq!(counts(), [2, 1]);
    grpc(&secure.channel(None), "/concord.v1.Rows/Write", &as_reader).await.unwrap();
    assert_eq!(counts(), [2, 2]);
}

#[tokio::test]
async fn only_a_certificate_of_the_cluster_reaches_the_internal_rpcs() {
    let secure = Secure::start().await;
    let (client, node) = (secure.channel(None), secure.channel(Some(&secure.certs.join(HOST))));
    let foreign = secure.channel(Some(&issue(&secure.folder.path().join("foreign"))));
    let root = format!("Bearer {}", secure.root_token());
    let headers = [("authorization", root.as_str()), ("concord-route", "stranger")];
    let internal = rpcs().1;
    assert!(internal.len() >= 20);
    for rpc in &internal {
        let refusal = grpc(&client, rpc, &headers).await.unwrap();
        assert!(refusal.code() == Code::PermissionDenied && refusal.message().contains("--tls"), "{rpc}: {refusal}");
        assert!(grpc(&foreign, rpc, &headers).await.is_none(), "{rpc}");
        let let_in = grpc(&node, rpc, &headers[1..]).await.unwrap();
        assert!(let_in.code() != Code::Unauthenticated && !let_in.message().contains("--tls"), "{rpc}: {let_in}");
        assert_eq!(secure.https(&format!("POST {rpc}"), &headers).await.status, 404, "{rpc}");
    }
}

#[tokio::test]
async fn a_client_does_what_its_token_allows_until_that_is_revoked() {
    let secure = Secure::start().await;
    let root = secure.client(&secure.root_token());
    let reader = secure.client(&root.create_token("site", Role::Read).await.unwrap());
    let token = root.create_token("feed", Role::Write).await.unwrap();
    let writer = secure.client(&token);
    let kettle = || SearchRequest::new("notes", "words", "kettle");

    writer.put("notes", note(1, "copper kettle")).await.unwrap();
    assert_eq!(reader.put("notes", note(2, "steel kettle")).await.unwrap_err().kind(), ErrorKind::Forbidden);
    assert_eq!(writer.drop_table("notes").await.unwrap_err().kind(), ErrorKind::Forbidden);
    assert_eq!(keys(&reader.search(kettle()).await.unwrap()), [1]);

    assert_eq!(root.create_token("feed", Role::Admin).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(root.create_token("roleless", Role::Unspecified).await.unwrap_err().kind(), ErrorKind::Invalid);
    for name in ["", "two words", "..", token.as_str()] {
        assert_eq!(root.create_token(name, Role::Read).await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert!(!root.revoke_token(&token).await.unwrap_err().to_string().contains(&token));
    let listed = root.tokens().await.unwrap();
    let listed: Vec<_> = listed.iter().map(|token| (token.name.as_str(), token.role())).collect();
    assert_eq!(listed, [("feed", Role::Write), ("site", Role::Read)]);

    root.revoke_token("feed").await.unwrap();
    assert_eq!(writer.search(kettle()).await.unwrap_err().kind(), ErrorKind::Unauthenticated);
    assert_eq!(root.revoke_token("feed").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(keys(&reader.search(kettle()).await.unwrap()), [1]);
}

#[tokio::test]
async fn only_a_node_of_the_cluster_can_open_a_link() {
    let secure = Secure::start().await;
    let (own, foreign) = (secure.certs.join(HOST), issue(&secure.folder.path().join("foreign")));
    let as_node = async |route: &str| greet(secure.connect_as(Some(&own)).await, route).await;
    let misdirected = as_node("0 1 2 127.0.0.1:1").await.unwrap().refusal.unwrap();
    let cluster = misdirected.strip_prefix("this is node 1 of cluster ").unwrap().split(',').next().unwrap();
    let route = format!("{cluster} 1 1 {}", secure.node.address());
    assert_eq!(as_node(&route).await.unwrap().refusal, None);
    assert_eq!(as_node(&format!("{route}{}", "0".repeat(5000))).await, None);

    let clear_text = tokio::net::TcpStream::connect(secure.node.address()).await.unwrap();
    for answer in [greet(clear_text, &route).await, greet(secure.connect().await, &route).await] {
        assert!(answer.unwrap().refusal.unwrap().contains("--tls"));
    }
    assert_eq!(greet(secure.connect_as(Some(&foreign)).await, &route).await, None);
}
