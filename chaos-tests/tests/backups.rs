//! Backups and restores on a cluster that is in trouble. Without a real MinIO, the test of S3 is skipped.

use std::sync::Mutex;

use concord::Client;
use concord::api::{FtsFieldLayout, IndexSpec, Mutation, ScanRequest, StoredRow, WriteOutcome};
use concord::backup::{BackupOptions, Progress, Repository, RestoreOptions};
use concord_chaos::{Cluster, Minio, WAIT_MAX};
use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use walkdir::WalkDir;

use crate::support::{BINARY, BOTH, INDEX, Model, TABLE, Traffic, cluster_of};

async fn stored_rows(client: &Client) -> Vec<StoredRow> {
    let scan = ScanRequest { table: TABLE.into(), limit: Some(10_000), ..ScanRequest::default() };
    client.scan(scan).await.unwrap().rows
}

fn run(cluster: &Cluster, minio: &Minio, arguments: &[&str]) -> Json {
    let output = cluster.command(arguments).arg("--json").envs(minio.environment()).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A client that calls this node for as long as it answers.
fn client_through(cluster: &Cluster, place: usize) -> Client {
    let addresses = format!("{},{}", cluster.nodes[place].address, cluster.addresses());
    Client::connect(&addresses).unwrap().with_timeout(WAIT_MAX)
}

/// Takes a backup that stands still after its first chunk, while shards split and merge, an index is
/// made, and the leader that it reads from is killed.
async fn back_up_through_faults(cluster: &mut Cluster, traffic: &Traffic, repository: &Repository) {
    let leader = cluster.leader_of(0).await.unwrap();
    let reader = client_through(cluster, leader);
    let unharmed = Mutex::new(Some(cluster));
    let interrupt = |progress: Progress| {
        let Some(cluster) = unharmed.lock().unwrap().take_if(|_| progress.done_bytes > 0) else { return };
        let faults = async {
            let (client, shards) = (cluster.client().unwrap().with_timeout(WAIT_MAX), cluster.shards().await.unwrap());
            client.merge_shards(shards[1].id, shards[2].id).await.unwrap();
            client.split_shard(TABLE, 200).await.unwrap();
            client.create_index(IndexSpec::new(TABLE, "titles", &["title"])).await.unwrap();
            client.transfer_leader(shards[0].id, leader as u64 + 1).await.unwrap();
            cluster.nodes[leader].kill();
            traffic.advance().await;
            client.split_shard(TABLE, 1800).await.unwrap();
        };
        block_in_place(|| Handle::current().block_on(faults));
    };
    reader.backup(repository, &BackupOptions::default(), interrupt).await.unwrap();
    assert!(unharmed.lock().unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_through_writes_splits_and_a_death_restores_from_s3_into_a_larger_cluster() {
    let Some(minio) = Minio::from_environment().await.unwrap() else {
        return println!("skipped: CONCORD_MINIO is not set");
    };
    let ((mut source, client), mut model) = (cluster_of(3, &["--flush-size", "48KiB"]).await, Model::new());
    for key in [500, 1000, 1500] {
        model.write(&client, 800).await;
        client.split_shard(TABLE, key).await.unwrap();
    }
    let (quiet_rows, quiet_version) = (stored_rows(&client).await, model.version);
    model.expects_crashes = true;
    let traffic = Traffic::start(&client, model, vec![(INDEX, vec![BOTH])]);
    traffic.advance().await;
    let acknowledged = stored_rows(&client).await;

    // Only the Rust client can be held at a chosen point, and it has no S3 settings in this process.
    let (folder, url) = (TempDir::new().unwrap(), minio.url("nightly"));
    back_up_through_faults(&mut source, &traffic, &Repository::open(folder.path().to_str().unwrap()).unwrap()).await;
    let mut model = traffic.stop().await;
    for entry in WalkDir::new(folder.path()).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let key = format!("nightly/{}", entry.path().strip_prefix(folder.path()).unwrap().display());
            minio.upload(&key, entry.path()).await.unwrap();
        }
    }
    let quiet = run(&source, &minio, &["backup", &url]);
    assert_eq!(quiet["tables"][0]["rows"], json!(model.oracle.rows()));
    drop(source);

    let mut target = Cluster::start(BINARY, 4, &[]).await.unwrap();
    let (client, listed) =
        (target.client().unwrap().with_timeout(WAIT_MAX), run(&target, &minio, &["backup", "list", &url]));
    assert_eq!((listed.as_array().unwrap().len(), &listed[1]["id"]), (2, &quiet["id"]));
    run(&target, &minio, &["restore", &url, "--backup", listed[0]["id"].as_str().unwrap()]);
    for index in [INDEX, "titles"] {
        let status = client.wait_for_index(TABLE, index, |_| {}).await.unwrap();
        assert_eq!(status.layout(), FtsFieldLayout::ColIdString);
    }
    assert_eq!(client.verify_cluster().await.unwrap().problems, Vec::<String>::new());
    // No row is back that was deleted or replaced before the backup began.
    for row in stored_rows(&client).await {
        assert!(row.version > quiet_version || quiet_rows.contains(&row), "{row:?}");
    }
    // Each acknowledged write is there, or a later write or delete of its key is.
    let again = acknowledged.into_iter().map(|row| Mutation::put(row.row.unwrap()).source_version(row.version));
    let results = client.write(TABLE, again.collect()).await.unwrap();
    assert!(results.len() > 500 && results.iter().all(|result| result.outcome() == WriteOutcome::ConditionFailed));

    assert_eq!(run(&target, &minio, &["backup", "prune", &url, "--keep", "1"])["removed"], json!([listed[0]["id"]]));
    assert_eq!(run(&target, &minio, &["backup", "verify", &url])["id"], quiet["id"]);
    run(&target, &minio, &["restore", &url, "--table", TABLE, "--as", "copy"]);
    assert_eq!(run(&target, &minio, &["backup", &url])["tables"][1]["rows"], quiet["tables"][0]["rows"]);
    for table in [TABLE, "copy"] {
        client.drop_table(table).await.unwrap();
    }
    run(&target, &minio, &["restore", &url, "--backup", quiet["id"].as_str().unwrap()]);
    target.settle().await.unwrap();
    model.check_everywhere(&mut target).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_outlives_the_leader_that_takes_its_rows_and_files() {
    let ((mut cluster, client), mut model) = (cluster_of(3, &[]).await, Model::new());
    for key in [700, 1400] {
        model.write(&client, 800).await;
        client.flush(TABLE).await.unwrap();
        client.split_shard(TABLE, key).await.unwrap();
    }
    model.write(&client, 200).await;
    let (rows, folder) = (stored_rows(&client).await, TempDir::new().unwrap());
    let repository = Repository::open(folder.path().to_str().unwrap()).unwrap();
    client.backup(&repository, &BackupOptions::default(), |_| {}).await.unwrap();

    // The first piece's rows and tombstones make two reports. By the third, a node has a file under a lease.
    for fatal_report in [1, 3] {
        client.drop_table(TABLE).await.unwrap();
        // A new table's keys come after all others.
        let last = cluster.settle().await.unwrap().shards.len() - 1;
        let leader = cluster.leader_of(last).await.unwrap();
        let writer = client_through(&cluster, leader);
        {
            let victim = Mutex::new((0_u32, &mut cluster.nodes[leader]));
            let interrupt = |progress: Progress| {
                let mut victim = victim.lock().unwrap();
                victim.0 += u32::from(progress.step == "restoring" && progress.done_bytes > 0);
                if victim.0 == fatal_report {
                    victim.1.kill();
                }
            };
            writer.restore(&repository, &RestoreOptions::default(), interrupt).await.unwrap();
        }
        assert!(!cluster.nodes[leader].is_running());
        let names: Vec<String> = client.tables().await.unwrap().into_iter().map(|table| table.name).collect();
        assert_eq!(names, [TABLE]);
        assert_eq!(stored_rows(&client).await, rows);

        cluster.nodes[leader].start().unwrap();
        cluster.settle().await.unwrap();
        model.check_everywhere(&mut cluster).await;
    }
}
