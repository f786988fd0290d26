//! Clusters with TLS: the commands that set one up, what its logs hold, and restarts under load.

use std::fs;
use std::process::Output;

use concord::api::{ColumnType, CreateTableRequest, IndexSpec, Role};
use concord::{CertificateOptions, Client, ClientOptions, ErrorKind, issue_certificates};
use concord_chaos::{Cluster, WAIT_MAX, eventually};
use tokio_util::sync::CancellationToken;

use crate::support::{BINARY, BOTH, INDEX, Model, TABLE, Traffic, create_table, row, search};

/// A cluster whose certificates are in `certs`, with nodes that are defined and not started.
fn secure_cluster(nodes: usize) -> Cluster {
    let mut cluster = Cluster::empty(BINARY, &[]).unwrap();
    let host = cluster.host().to_string();
    cluster.run(&["certs", "certs", "--hosts", &host]).unwrap();
    let folder = cluster.folder().join("certs").join(host);
    for _ in 0..nodes {
        cluster.define_node(&["--tls", folder.to_str().unwrap()]);
    }
    cluster
}

fn text_of(cluster: &Cluster, name: &str) -> String {
    fs::read_to_string(cluster.folder().join(name)).unwrap()
}

fn client_of(cluster: &Cluster, addresses: &str, token: &str) -> Client {
    let options = ClientOptions::default().ca(cluster.folder().join("certs/ca.pem")).token(token);
    Client::connect_with(addresses, options).unwrap().with_timeout(WAIT_MAX)
}

/// Starts the nodes, and returns a client of them all with the root token.
async fn found(cluster: &mut Cluster) -> Client {
    let root = text_of(cluster, "certs/root.token");
    for node in &mut cluster.nodes {
        node.start().unwrap();
    }
    client_of(cluster, &cluster.nodes[0].address, &root).init_cluster().await.unwrap();
    let client = client_of(cluster, &cluster.addresses(), &root);
    client.wait_until_settled(cluster.nodes.len()).await.unwrap();
    create_table(&client).await;
    client.create_index(IndexSpec::new(TABLE, INDEX, &["title", "body"])).await.unwrap();
    client
}

/// Gives the running nodes a certificate of another CA, and makes later clients trust both.
async fn replace_ca(cluster: &Cluster) {
    let (host, certs) = (cluster.host().to_string(), cluster.folder().join("certs"));
    let next = issue_certificates(cluster.folder().join("next"), &[&host], CertificateOptions::default()).unwrap();
    fs::write(certs.join("ca.pem"), text_of(cluster, "certs/ca.pem") + &text_of(cluster, "next/ca.pem")).unwrap();
    for name in ["ca.pem", "node.key", "node.pem"] {
        fs::rename(next.nodes[0].join(name), certs.join(&host).join(name)).unwrap();
    }
    let renewed = async || cluster.nodes.iter().all(|node| node.log().contains("new certificates")).then_some(());
    eventually("every node has the new certificates", renewed).await.unwrap();
}

/// Writes new rows until it is told to stop, and counts them.
async fn keep_writing(client: Client, writer: i64, stop: CancellationToken) -> usize {
    let mut written = 0;
    while !stop.is_cancelled() {
        client.put("events", row(writer * 1_000_000 + written as i64, "event")).await.unwrap();
        written += 1;
    }
    written
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_load_fails_no_call() {
    let mut cluster = secure_cluster(3);
    let root = found(&mut cluster).await;
    root.split_shard(TABLE, Model::IDS / 2).await.unwrap();
    let events = CreateTableRequest::new("events").key("id", ColumnType::Int).column("body", ColumnType::Text);
    root.create_table(events).await.unwrap();
    root.create_index(IndexSpec::new("events", "words", &["body"])).await.unwrap();
    let token = root.create_token("load", Role::Write).await.unwrap();
    // A restarted node then hears from the others only if they dial with what they have reloaded.
    replace_ca(&cluster).await;
    let root = client_of(&cluster, &cluster.addresses(), &text_of(&cluster, "certs/root.token"));

    let (stop, mut writers) = (CancellationToken::new(), Vec::new());
    let mut addresses: Vec<String> = cluster.nodes.iter().map(|node| node.address.clone()).collect();
    for writer in 0..3 {
        let client = client_of(&cluster, &addresses.join(","), &token);
        writers.push(tokio::spawn(keep_writing(client, writer, stop.clone())));
        addresses.rotate_left(1);
    }
    let client = client_of(&cluster, &cluster.addresses(), &token);
    let traffic = Traffic::start(&client, Model::new(), vec![(INDEX, vec![BOTH])]);
    for node in &mut cluster.nodes {
        traffic.advance().await;
        node.terminate().unwrap();
        assert!(eventually("the node has stopped", async || node.exit_status()).await.unwrap().success());
        traffic.advance().await;
        node.start().unwrap();
        root.wait_until_settled(3).await.unwrap();
    }
    traffic.stop().await;
    stop.cancel();

    let mut written = 0;
    for writer in writers {
        written += writer.await.unwrap() as u64;
    }
    let mut events = search("event");
    (events.table, events.index) = ("events".to_owned(), "words".to_owned());
    assert_eq!(client.search(events).await.unwrap().total, Some(written));
    assert_eq!(root.verify_cluster().await.unwrap().problems, Vec::<String>::new());
}

#[tokio::test]
async fn a_token_file_is_read_however_an_editor_saves_it() {
    let mut cluster = secure_cluster(1);
    let token = found(&mut cluster).await.create_token("site", Role::Read).await.unwrap();
    let list_with = |content: String| {
        fs::write(cluster.folder().join("site.token"), content).unwrap();
        cluster.run(&["table", "list", "--ca", "certs/ca.pem", "--token-file", "site.token"])
    };
    assert!(list_with(format!("\u{feff}{token}\r\n")).unwrap().contains(TABLE));
    assert!(list_with("\n".to_owned()).unwrap_err().to_string().contains("is empty"));
}

#[tokio::test]
async fn making_and_revoking_a_token_holds_on_every_node_at_once() {
    let mut cluster = secure_cluster(3);
    let root = found(&mut cluster).await;
    for round in 0..6 {
        if round == 5 {
            root.wait_until_settled(3).await.unwrap();
            cluster.nodes[2].terminate().unwrap();
            eventually("the node has stopped", async || cluster.nodes[2].exit_status()).await.unwrap();
            cluster.nodes.pop();
        }
        let token = root.create_token("brief", Role::Read).await.unwrap();
        let clients: Vec<_> = cluster.nodes.iter().map(|node| client_of(&cluster, &node.address, &token)).collect();
        for client in clients.iter().rev() {
            assert_eq!(client.search(search("kettle")).await.unwrap().total, Some(0));
        }
        root.revoke_token("brief").await.unwrap();
        for client in clients.iter().rev() {
            assert_eq!(client.search(search("kettle")).await.unwrap_err().kind(), ErrorKind::Unauthenticated);
        }
    }
}

#[tokio::test]
async fn a_node_called_by_a_name_that_its_certificate_lacks_is_refused() {
    let mut cluster = Cluster::empty(BINARY, &[]).unwrap();
    cluster.run(&["certs", "certs", "--hosts", "localhost"]).unwrap();
    let folder = cluster.folder().join("certs/localhost");
    // The node is in no cluster, so nothing calls the address that it advertises.
    cluster.define_node(&["--tls", folder.to_str().unwrap(), "--advertise", "localhost:1"]).start().unwrap();
    let client = client_of(&cluster, &cluster.addresses(), &text_of(&cluster, "certs/root.token"));
    let error = client.tables().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unauthenticated && error.to_string().contains("--hosts"), "{error}");
}

#[tokio::test]
async fn the_commands_set_up_a_cluster_and_no_secret_is_logged_or_stored() {
    let mut cluster = secure_cluster(1);
    cluster.nodes[0].environment.push(("CONCORD_LOG".to_owned(), "trace".to_owned()));
    cluster.nodes[0].start().unwrap();
    let root = ["--ca", "certs/ca.pem", "--token-file", "certs/root.token", "--timeout", "60"];
    let admin = |line: &str| cluster.run(&[line.split(' ').collect(), root.to_vec()].concat()).unwrap();
    admin("cluster init");
    admin("table create wiki --key id:int --columns body:text");
    admin("index create wiki content --columns body");
    let (writer, reader) = (admin("token create feed --role write"), admin("token create site --role read"));

    let mut errors = String::new();
    let mut run = |token: &str, line: &str| {
        let mut command = cluster.command(&line.split(' ').collect::<Vec<_>>());
        command.env("CONCORD_CA", "certs/ca.pem").env("CONCORD_TOKEN", token.trim());
        let Output { status, stdout, stderr } = command.output().unwrap();
        errors += &String::from_utf8(stderr).unwrap();
        status.success().then(|| String::from_utf8(stdout).unwrap())
    };
    fs::write(cluster.folder().join("rows.jsonl"), r#"{"id":7,"body":"copper kettle"}"#).unwrap();
    assert_eq!(run(&reader, "load wiki rows.jsonl"), None);
    assert!(run(&writer, "load wiki rows.jsonl").is_some());
    assert!(run(&reader, "search wiki content kettle").unwrap().contains("copper kettle"));
    assert_eq!(run(&writer, "token list"), None);
    admin("token revoke feed");
    assert_eq!(run(&writer, "get wiki 7"), None);
    let listed = admin("token list");
    assert!(listed.contains("site") && !listed.contains("feed"), "{listed}");

    let key_file = format!("certs/{}/node.key", cluster.host());
    let key = text_of(&cluster, &key_file).lines().nth(2).unwrap().to_owned();
    fs::write(cluster.folder().join(key_file), format!("-----BEGIN PRIVATE KEY-----{key}\n")).unwrap();
    let complained = async || cluster.nodes[0].log().contains("node.key is not a whole private key").then_some(());
    eventually("the node reports its damaged key", complained).await.unwrap();
    admin("cluster status");

    let root_token = text_of(&cluster, "certs/root.token");
    let mut secrets = [&root_token, &writer, &reader].map(|token| token.trim().rsplit('_').next().unwrap()).to_vec();
    secrets.push(&key);
    cluster.nodes[0].kill();
    let mut written = vec![cluster.nodes[0].log().into_bytes(), errors.into_bytes(), listed.into_bytes()];
    assert!(cluster.nodes[0].log().contains("TRACE"));
    let stored = walkdir::WalkDir::new(&cluster.nodes[0].data).into_iter().flatten();
    written.extend(stored.filter_map(|entry| fs::read(entry.path()).ok()));
    for secret in secrets {
        assert!(written.iter().all(|bytes| memchr::memmem::find(bytes, secret.as_bytes()).is_none()));
    }
}
