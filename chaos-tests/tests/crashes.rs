//! A crash at each step of a split, a merge, a move and a snapshot's install. Afterwards every key
//! must be in exactly one serving shard, and no shard frozen. Only debug builds have failpoints.
#![cfg(debug_assertions)]

use concord::Client;
use concord_chaos::{Cluster, eventually};

use crate::sharding::by_hand;
use crate::support::*;

struct Scene {
    cluster: Cluster,
    client: Client,
    model: Model,
}

impl Scene {
    async fn new(nodes: usize) -> Self {
        let (cluster, client) = cluster_of(nodes, &[]).await;
        by_hand(&client).await;
        let mut model = Model { expects_crashes: true, ..Model::new() };
        model.write(&client, 800).await;
        client.flush(TABLE).await.unwrap();
        Self { cluster, client, model }
    }

    /// Restarts these nodes so that they crash at the failpoint, once.
    async fn arm(&mut self, failpoint: &str, places: &[usize]) {
        for &place in places {
            let node = &mut self.cluster.nodes[place];
            node.environment = vec![("CONCORD_FAILPOINTS".into(), failpoint.into())];
            node.restart().unwrap();
            node.environment.clear();
        }
        self.cluster.settle().await.unwrap();
        // Some rows are in the delta when it happens.
        self.model.write(&self.client, 50).await;
    }

    async fn await_crash(&mut self, failpoint: &str) {
        let message = format!("crashing at failpoint {failpoint}");
        let crashed = async || {
            self.cluster
                .nodes
                .iter_mut()
                .position(|node| node.exit_status().is_some() && node.log().trim_end().ends_with(&message))
        };
        eventually(&message, crashed).await.unwrap();
    }

    /// Disarms the nodes by restarting them, and checks that all is well.
    async fn recover(&mut self, places: &[usize]) {
        places.iter().for_each(|&place| self.cluster.nodes[place].restart().unwrap());
        let shards = self.cluster.settle().await.unwrap().shards;
        assert!(
            shards.windows(2).all(|pair| pair[0].end_key == pair[1].start_key)
                && shards.iter().all(|shard| !shard.merging)
        );
        self.model.write(&self.client, 100).await;
        self.model.check_everywhere(&mut self.cluster).await;
    }

    async fn crash_during<T: Send + 'static>(
        &mut self,
        failpoint: &str,
        places: &[usize],
        command: impl Future<Output = T> + Send + 'static,
    ) {
        let command = tokio::spawn(command);
        self.await_crash(failpoint).await;
        command.abort();
        self.recover(places).await;
    }

    /// The first two shards, after a split if there is only one.
    async fn neighbours(&mut self) -> (u64, u64) {
        self.client.split_shard(TABLE, Model::IDS / 2).await.unwrap();
        let shards = self.cluster.settle().await.unwrap().shards;
        (shards[0].id, shards[1].id)
    }
}

const ALL: &[usize] = &[0, 1, 2];

#[tokio::test]
async fn a_split_survives_a_crash_at_each_step() {
    let mut scene = Scene::new(3).await;
    let cases = [
        ("split-before-write", ALL),
        ("split-written", ALL),
        ("split-committed", ALL),
        ("split-before-write", &[1]),
        ("split-written", &[2]),
    ];
    for (number, (failpoint, places)) in (1..).zip(cases) {
        scene.arm(failpoint, places).await;
        let client = scene.client.clone();
        scene.crash_during(failpoint, places, async move { client.split_shard(TABLE, number * 300).await }).await;
        assert_eq!(scene.cluster.shards().await.unwrap().len() as i64, number + 1, "a committed split is never lost");
    }
}

#[tokio::test]
async fn a_merge_survives_a_crash_at_each_step() {
    let mut scene = Scene::new(3).await;
    let everywhere =
        ["merge-begun", "merge-frozen", "merge-confirmed", "merge-before-write", "merge-written", "merge-committed"]
            .map(|name| (name, ALL));
    for (failpoint, places) in everywhere.into_iter().chain([("merge-before-write", &[1][..]), ("merge-written", &[2])])
    {
        let (left, right) = scene.neighbours().await;
        scene.arm(failpoint, places).await;
        let client = scene.client.clone();
        scene.crash_during(failpoint, places, async move { client.merge_shards(left, right).await }).await;
    }
}

#[tokio::test]
async fn an_aborted_merge_survives_a_crash_at_each_step() {
    let mut scene = Scene::new(3).await;
    let (left, right) = scene.neighbours().await;
    for failpoint in ["merge-aborted", "merge-thawed"] {
        scene.arm(failpoint, &[0]).await;
        for shard in [left, right] {
            scene.client.transfer_leader(shard, 1).await.unwrap();
        }
        // Node 3 crashes as it is asked to confirm the freeze, so the merge must be given up.
        let third = &mut scene.cluster.nodes[2];
        third.environment = vec![("CONCORD_FAILPOINTS".into(), "merge-confirming".into())];
        third.restart().unwrap();
        third.environment.clear();
        scene.cluster.settle().await.unwrap();
        let client = scene.client.clone();
        scene.crash_during(failpoint, ALL, async move { client.merge_shards(left, right).await }).await;
        assert_eq!(scene.cluster.shards().await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_move_and_its_snapshot_survive_a_crash_at_each_step() {
    let mut scene = Scene::new(4).await;
    for failpoint in
        ["snapshot-staged", "snapshot-cleared", "snapshot-ingested", "membership-changed", "replica-removed"]
    {
        let everyone = &[0, 1, 2, 3];
        scene.arm(failpoint, everyone).await;
        let before = scene.cluster.shards().await.unwrap().remove(0).replicas;
        let (client, from, to) =
            (scene.client.clone(), before[0], (1..=4).find(|node| !before.contains(node)).unwrap());
        scene.crash_during(failpoint, everyone, async move { client.move_shard(2, from, to).await }).await;
        assert_eq!(scene.cluster.shards().await.unwrap()[0].replicas.len(), 3);
    }
}

#[tokio::test]
async fn a_flush_survives_a_crash_and_leaves_no_file() {
    let mut scene = Scene::new(3).await;
    for failpoint in ["job-prepared", "file-staged"] {
        scene.client.compact(TABLE).await.unwrap();
        scene.arm(failpoint, ALL).await;
        let client = scene.client.clone();
        scene.crash_during(failpoint, ALL, async move { client.flush(TABLE).await }).await;
    }
    scene.client.compact(TABLE).await.unwrap();
    for node in &scene.cluster.nodes {
        files_become(node, |count| count == 1).await;
    }
}

#[tokio::test]
async fn a_node_that_gets_past_a_split_by_snapshot_can_elect_the_childs_first_leader() {
    let (cluster, client) = cluster_of(3, &["--log-retention", "16KiB"]).await;
    by_hand(&client).await;
    let mut scene = Scene { cluster, client, model: Model { expects_crashes: true, ..Model::new() } };
    scene.arm("split-before-write", &[1]).await;
    scene.client.transfer_leader(2, 1).await.unwrap();
    scene.cluster.nodes[2].kill();
    let behind = scene.cluster.shards().await.unwrap()[0].applied_index;
    for _ in 0..12 {
        scene.model.write(&scene.client, 200).await;
    }
    let purged = async || (scene.cluster.shards().await.ok()?[0].purged_index > behind + 2).then_some(());
    eventually("the log is purged", purged).await.unwrap();

    let client = scene.client.clone();
    let split = tokio::spawn(async move { client.split_shard(TABLE, Model::IDS / 2).await });
    scene.await_crash("split-before-write").await;
    scene.cluster.nodes[2].start().unwrap();
    scene.model.write(&scene.client, 200).await;
    scene.model.check_everywhere(&mut scene.cluster).await;
    split.abort();
}
