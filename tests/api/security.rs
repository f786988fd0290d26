//! Certificates and their renewal, settings that do not fit, and keeping out web pages and the network.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use concord::api::{CreatedToken, Role};
use concord::{CertificateOptions, Client, ClientOptions, ErrorKind, Node, NodeConfig, issue_certificates};
use concord_chaos::eventually;
use concord_raft::Dialer;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tonic::Code;

use crate::security_support::{HOST, Secure, grpc, issue, plain_http};
use crate::support::founded;

#[test]
fn issuing_again_keeps_the_ca_and_the_root_token() {
    let temporary = TempDir::new().unwrap();
    let folder = temporary.path().join("certs");
    let run = |hosts: &[&str], options: CertificateOptions| issue_certificates(&folder, hosts, options);
    let (read, usual) = (|name: &str| fs::read(folder.join(name)).unwrap(), CertificateOptions::default);
    for hosts in [&[][..], &["a", "b:7700"][..], &["../a"][..], &[""][..], &["ca.key"][..]] {
        assert_eq!(run(hosts, usual()).unwrap_err().kind(), ErrorKind::Invalid, "{hosts:?}");
    }
    assert_eq!(run(&["a"], usual().days(0)).unwrap_err().kind(), ErrorKind::Invalid);
    assert!(!folder.exists());

    run(&["a"], usual()).unwrap();
    for secret in ["ca.key", "root.token", "a/node.key"] {
        assert_eq!(fs::metadata(folder.join(secret)).unwrap().permissions().mode() & 0o777, 0o600, "{secret}");
    }
    let (kept, old_key) = (["ca.pem", "ca.key", "root.token", "a/root-token.sha256"], read("a/node.key"));
    let before = kept.map(read);
    run(&["a", "[::1]"], usual()).unwrap();
    assert_eq!((kept.map(read), read("::1/ca.pem")), (before.clone(), read("ca.pem")));
    assert_ne!(read("a/node.key"), old_key);

    run(&["a"], usual().new_root_token(true)).unwrap();
    assert_eq!(read("ca.key"), before[1]);
    assert_ne!(read("a/root-token.sha256"), before[3]);
    fs::remove_file(folder.join("root.token")).unwrap();
    assert_eq!(run(&["a"], usual()).unwrap().root_token, None);
    fs::remove_file(folder.join("ca.key")).unwrap();
    assert_eq!(run(&["a"], usual()).unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_node_takes_up_a_renewed_certificate_and_not_a_bad_one() {
    let secure = Secure::start().await;
    let served = async || secure.connect().await.get_ref().1.peer_certificates().unwrap()[0].to_vec();
    let admin = secure.client(&secure.node.create_token("admin", Role::Admin).await.unwrap());
    // A caller that never starts its handshake holds up nobody.
    let _silent = TcpStream::connect(secure.node.address()).await.unwrap();
    let first = served().await;
    admin.tables().await.unwrap();

    let folder = issue(&secure.certs);
    let renewed = async || Some(served().await).filter(|now| *now != first);
    let second = eventually("the new certificate is served", renewed).await.unwrap();

    fs::copy(issue(&secure.folder.path().join("foreign")).join("node.pem"), folder.join("node.pem")).unwrap();
    fs::remove_file(folder.join("root-token.sha256")).unwrap();
    let root = secure.client(&secure.root_token());
    let refusal = eventually("the root token is revoked", async || root.tables().await.err()).await.unwrap();
    assert_eq!(refusal.kind(), ErrorKind::Unauthenticated);
    assert_eq!(served().await, second);
    assert_eq!(admin.tables().await.unwrap().len(), 1);
}

#[tokio::test]
async fn settings_that_do_not_fit_say_the_way_out() {
    let secure = Secure::start().await;
    let within = |name: &str| secure.folder.path().join(name);
    let plain = founded(NodeConfig::new(within("plain")).listen("127.0.0.1:0")).await;
    let trusting = |ca| ClientOptions::default().ca(ca);
    for (node, options, way_out) in [
        (&secure.node, ClientOptions::default().token(secure.root_token()), "this node uses TLS"),
        (&plain, trusting(secure.certs.join("ca.pem")), "does not use TLS"),
        (&secure.node, trusting(issue(&within("foreign")).join("ca.pem")), "another CA"),
        (&secure.node, trusting(secure.certs.join("ca.pem")), "CONCORD_TOKEN"),
    ] {
        let error = Client::connect_with(node.address(), options).unwrap().tables().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unauthenticated && error.to_string().contains(way_out), "{error}");
    }
    let reply = plain_http(&secure.node, HOST, "GET /healthz", &[]).await;
    assert!(reply.status == 401 && reply.body.contains("https://"), "{reply:?}");

    let misnamed = NodeConfig::new(within("misnamed")).listen("127.0.0.2:0").tls(secure.certs.join(HOST));
    let error = Node::start(misnamed).await.err().unwrap();
    assert!(error.to_string().contains("--hosts 127.0.0.2"), "{error}");
}

#[tokio::test]
async fn a_token_is_neither_printed_nor_sent_over_a_network_in_clear_text() {
    let options = ClientOptions::default().token("secret");
    let created = CreatedToken { info: None, token: "secret".to_owned() };
    assert!(!format!("{options:?} {created:?}").contains("secret"));
    // Making a client connects to nothing.
    let error = Client::connect_with("localhost:1,node.invalid:1", options).err().unwrap();
    assert!(error.to_string().contains("node.invalid:1 in clear text"), "{error}");
}

#[tokio::test]
async fn a_node_without_tls_refuses_to_leave_loopback() {
    let folder = TempDir::new().unwrap();
    let error = Node::start(NodeConfig::new(folder.path()).listen("0.0.0.0:0")).await.err().unwrap();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("--insecure"), "{error}");
}

#[tokio::test]
async fn a_page_of_another_origin_can_neither_read_nor_change_a_node() {
    let folder = TempDir::new().unwrap();
    let node = founded(NodeConfig::new(folder.path()).listen("127.0.0.1:0")).await;
    let (own, origin) = (node.address(), format!("http://{}", node.address()));
    let link = [("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "navigate"), ("sec-fetch-dest", "document")];
    let foreign = [
        (own, vec![("origin", "http://page.invalid")]),
        (own, vec![("origin", "http://127.0.0.1:1")]),
        (own, vec![("origin", "null")]),
        (own, vec![("sec-fetch-site", "same-site")]),
        (own, link.to_vec()),
        ("page.invalid:7700", vec![("origin", "http://page.invalid:7700"), ("sec-fetch-site", "same-origin")]),
        ("localhost.invalid", vec![]),
    ];
    for (host, headers) in &foreign {
        for line in ["GET /v1/tables", "DELETE /v1/tables/notes", "OPTIONS /v1/tables", "GET /metrics"] {
            let reply = plain_http(&node, host, line, headers).await;
            assert!(reply.status == 403 && !reply.head.contains("access-control"), "{line} {headers:?}: {reply:?}");
        }
    }
    assert_eq!(plain_http(&node, own, "GET /", &link).await.status, 200);
    assert_eq!(plain_http(&node, own, "GET /", &[link[0], link[1], ("sec-fetch-dest", "iframe")]).await.status, 403);
    assert_eq!(plain_http(&node, own, "GET /v1/tables/notes", &[("origin", origin.as_str())]).await.status, 200);
    for host in ["localhost:7700", "LOCALHOST", "[::1]:7700", "[::1]"] {
        assert_eq!(plain_http(&node, host, "GET /v1/tables/notes", &[]).await.status, 200, "{host}");
    }

    let (channel, identify) = (Dialer::default().channel(own).unwrap(), "/concord.internal.Discovery/Identify");
    let as_node = [("content-type", "application/grpc"), ("concord-route", "stranger")];
    assert_eq!(plain_http(&node, own, &format!("POST {identify}"), &as_node).await.status, 404);
    assert_eq!(grpc(&channel, identify, &[]).await.unwrap().code(), Code::PermissionDenied);
    let from_page = grpc(&channel, "/concord.v1.Admin/ListTables", &foreign[0].1).await.unwrap();
    assert_eq!(from_page.code(), Code::PermissionDenied);
    assert_eq!(grpc(&channel, "/concord.v1.Nothing/Get", &[]).await.unwrap().code(), Code::Unimplemented);
}
