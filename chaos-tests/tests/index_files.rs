//! Index files and builds on running nodes: lost files, leader changes, and freeing the disk.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use concord::ErrorKind;
use concord::api::{AlterTableRequest, ColumnSpec, ColumnType, IndexSpec, IndexState, Mutation};
use concord_chaos::{Cluster, WAIT_MAX, eventually};

use crate::support::*;

#[tokio::test]
async fn a_lost_or_damaged_file_is_fetched_and_one_that_nobody_has_is_built_anew() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let mut model = Model::new();
    model.write(&client, 500).await;
    client.compact(TABLE).await.unwrap();
    for node in &cluster.nodes {
        files_become(node, |count| count == 1).await;
    }
    let file = |cluster: &Cluster, place: usize| cluster.nodes[place].index_files().pop();
    let (name, sound) = (
        file(&cluster, 0).unwrap().file_name().unwrap().to_owned(),
        std::fs::read(file(&cluster, 0).unwrap()).unwrap(),
    );

    cluster.nodes.iter_mut().for_each(|node| node.kill());
    std::fs::remove_file(file(&cluster, 0).unwrap()).unwrap();
    std::fs::write(file(&cluster, 1).unwrap(), [&sound[..100], &[!sound[100]], &sound[101..]].concat()).unwrap();
    cluster.nodes.iter_mut().for_each(|node| node.start().unwrap());
    model.check_everywhere(&mut cluster).await;
    assert!(cluster.nodes.iter().all(|node| std::fs::read(node.data.join("files").join(&name)).unwrap() == sound));

    cluster.nodes.iter_mut().for_each(|node| node.kill());
    (0..3).for_each(|place| std::fs::remove_file(file(&cluster, place).unwrap()).unwrap());
    cluster.nodes.iter_mut().for_each(|node| node.start().unwrap());
    model.check_everywhere(&mut cluster).await;
    client.wait_for_index(TABLE, INDEX, |_| {}).await.unwrap();
    assert_ne!(file(&cluster, 0).unwrap().file_name().unwrap(), name);
}

#[tokio::test]
async fn a_build_lets_writes_go_on_and_survives_its_leader() {
    let mut cluster = Cluster::start(BINARY, 3, &["--flush-size", "1KiB"]).await.unwrap();
    let (client, mut model) =
        (cluster.client().unwrap().with_timeout(WAIT_MAX), Model { expects_crashes: true, ..Model::new() });
    create_table(&client).await;
    model.write(&client, 4000).await;
    let leader = cluster.leader_of(0).await.unwrap();
    assert_eq!(
        client.create_index(IndexSpec::new(TABLE, INDEX, &["title", "body"])).await.unwrap().state(),
        IndexState::Building
    );
    let traffic = Traffic::start(&client, model, vec![(INDEX, vec![BOTH])]);

    let has_files =
        async || client.index(TABLE, INDEX).await.ok().filter(|status| status.shards[0].levels[1].files > 0);
    assert_eq!(eventually("the build has a file", has_files).await.unwrap().state(), IndexState::Building);
    cluster.nodes[leader].kill();
    let mut progress = Vec::new();
    client.wait_for_index(TABLE, INDEX, |done| progress.push(done)).await.unwrap();
    assert!(!progress.is_empty() && progress.iter().all(|done| (0.0..1.0).contains(done)), "{progress:?}");

    cluster.nodes[leader].start().unwrap();
    traffic.stop().await.check_everywhere(&mut cluster).await;
    client.compact(TABLE).await.unwrap();
    for node in &cluster.nodes {
        files_become(node, |count| count == 1).await;
    }
}

fn bytes_in(folder: &Path) -> u64 {
    std::fs::read_dir(folder).unwrap().flatten().filter_map(|entry| entry.metadata().ok()).map(|file| file.len()).sum()
}

#[tokio::test]
async fn dropping_frees_the_metadata_and_the_disk_on_every_replica() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let noise = || (0..100).map(|_| format!("{:x} ", rand::random::<u64>())).collect::<String>();
    client.write(TABLE, (0..2000).map(|id| Mutation::put(row(id, &noise()))).collect()).await.unwrap();
    client.flush(TABLE).await.unwrap();
    for node in &cluster.nodes {
        files_become(node, |count| count == 1).await;
        assert!(bytes_in(&node.data.join("state")) > 3 << 20);
    }

    cluster.nodes[2].kill();
    client.drop_index(TABLE, INDEX).await.unwrap();
    assert!(client.search(search("kettle")).await.unwrap_err().to_string().contains("has no index `content`"));
    assert!(client.get(TABLE, 7).await.unwrap().is_some());
    client.drop_table(TABLE).await.unwrap();
    cluster.nodes[2].start().unwrap();
    for node in &cluster.nodes {
        files_become(node, |count| count == 0).await;
        eventually("the rows' space is free", async || (bytes_in(&node.data.join("state")) < 1 << 20).then_some(()))
            .await
            .unwrap();
    }
    create_table(&client).await;
    assert_eq!(client.get(TABLE, 7).await.unwrap(), None);
    assert_eq!(client.verify_cluster().await.unwrap().rows, 0);
}

#[tokio::test]
async fn a_column_that_is_added_is_known_at_once_on_every_node() {
    let (cluster, client) = cluster_of(3, &[]).await;
    client.split_shard(TABLE, 10).await.unwrap();
    for round in 0..9 {
        let (name, nodes) =
            (format!("extra{round}"), [round % 3, (round + 1) % 3].map(|place| cluster.nodes[place].client().unwrap()));
        let add_columns = vec![ColumnSpec::new(&name, ColumnType::Int)];
        let drop_columns = round.checked_sub(1).map(|last| format!("extra{last}")).into_iter().collect();
        nodes[0].alter_table(AlterTableRequest { table: TABLE.into(), add_columns, drop_columns }).await.unwrap();
        nodes[1].put(TABLE, row(round as i64 * 2, "kettle").with(&name, 5)).await.unwrap();
        let first = nodes[1].get(TABLE, 0).await.unwrap().unwrap().row.unwrap();
        assert_eq!((first.fields.len(), first.get(&name).unwrap().as_int()), (4, (round == 0).then_some(5)));
    }
}

#[tokio::test]
async fn a_file_that_is_damaged_or_removed_under_a_running_node_heals() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    let mut model = Model::new();
    model.write(&client, 500).await;
    client.compact(TABLE).await.unwrap();
    model.check_everywhere(&mut cluster).await;
    for node in &cluster.nodes {
        files_become(node, |count| count == 1).await;
    }
    let [damaged, removed] = [0, 1].map(|place| cluster.nodes[place].index_files().remove(0));
    let sound = std::fs::read(&damaged).unwrap();
    std::fs::File::options().write(true).open(&damaged).unwrap().write_all(&vec![0x55; sound.len() / 2]).unwrap();
    std::fs::remove_file(&removed).unwrap();
    model.check_everywhere(&mut cluster).await;
    assert!([damaged, removed].iter().all(|path| std::fs::read(path).unwrap() == sound));
}

#[tokio::test]
async fn a_nearly_full_disk_refuses_rows_still_serves_reads_and_drops_and_recovers() {
    let (mut cluster, client) = cluster_of(3, &[]).await;
    client.write(TABLE, (1..=2).map(|id| Mutation::put(row(id, "kettle"))).collect()).await.unwrap();
    let follower = (cluster.leader_of(0).await.unwrap() + 1) % 3;
    cluster.nodes[follower].arguments.push("--disk-reserve=1000PB".into());
    cluster.nodes[follower].restart().unwrap();

    let hasty = client.with_timeout(Duration::from_secs(1));
    let refused =
        async || hasty.put(TABLE, row(1, "kettle")).await.err().filter(|error| error.kind() == ErrorKind::Exhausted);
    assert!(
        eventually("rows are refused", refused)
            .await
            .unwrap()
            .to_string()
            .contains(&format!("node {} is nearly out of disk", follower + 1))
    );
    assert!(client.delete(TABLE, 2).await.unwrap());
    assert_eq!(ids(&cluster.nodes[follower].client().unwrap().search(search("kettle")).await.unwrap()), [1]);
    client.drop_index(TABLE, INDEX).await.unwrap();

    cluster.nodes[follower].arguments.pop();
    cluster.nodes[follower].restart().unwrap();
    eventually("rows are taken again", async || client.put(TABLE, row(3, "pot")).await.ok()).await.unwrap();
}
