//! The cluster of a run, with a proxy in front of each node and a faulty disk under it, and its S3.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use concord::api::{ClusterSettings, ColumnType, CreateTableRequest, IndexSpec};
use concord_chaos::{Cluster, WAIT_MAX, s3_environment};
use rand::prelude::*;

use super::disk::{Machine, write_back};
use super::network::Network;
use super::s3::S3;
use super::{registers, search};
use crate::Options;

/// Small enough for snapshots and flushes to happen all the time.
const NODE_ARGUMENTS: [&str; 4] = ["--log-retention", "24KiB", "--flush-size", "48KiB"];
pub const LEVEL_CAP: &str = "--feature-level=1";

pub struct Stage {
    pub cluster: Cluster,
    pub network: Network,
    pub machines: Vec<Machine>,
    pub s3: Arc<S3>,
    /// How the seed has set the cluster up.
    pub description: String,
}

impl Stage {
    pub async fn set_up(options: &Options, random: &mut StdRng) -> Result<Self> {
        let drawn = if random.random_bool(0.35) { 5 } else { 3 };
        let count = options.nodes.as_deref().map_or(Ok(drawn), str::parse)?;
        let factor = if random.random_bool(0.25) { count } else { 3 };
        let (starts_at_level_1, automatic) = (random.random_bool(0.3), random.random_bool(0.5));

        let mut cluster = Cluster::empty(&options.binary, &[])?;
        (0..count).for_each(|_| _ = cluster.define_node(&[]));
        let [a, b, c, _] = cluster.host().octets();
        let network =
            Network::start(cluster.host(), cluster.nodes.iter().map(|node| node.address.clone()).collect()).await?;
        let (mut machines, s3) = (Vec::new(), S3::start(cluster.host()).await?);
        for (place, node) in cluster.nodes.iter_mut().enumerate() {
            let (advertise, join) = (
                format!("--advertise={}", network.addresses[place]),
                format!("--join={}", network.addresses.join(",")),
            );
            node.arguments = NODE_ARGUMENTS.map(String::from).into_iter().chain([advertise, join]).collect();
            node.arguments.extend(starts_at_level_1.then(|| LEVEL_CAP.to_owned()));
            machines.push(Machine::install(node, &options.shim, Ipv4Addr::new(a, b, c, place as u8 + 1))?);
            node.environment.extend(options.plant.map(|bug| ("CONCORD_PLANTED_BUG".to_owned(), bug.to_string())));
            node.environment.extend(s3_environment(&s3.address, "unchecked"));
            node.start()?;
        }
        cluster.nodes[0].client()?.with_timeout(WAIT_MAX).init_cluster().await?;

        let client = cluster.client()?.with_timeout(WAIT_MAX);
        let settings = ClusterSettings {
            replication_factor: Some(factor as u32),
            automatic: Some(automatic),
            split_bytes: Some(16 << 10),
            settle_seconds: Some(5),
            dead_node_seconds: Some(3),
        };
        client.configure_cluster(settings).await?;
        cluster.settle().await?;
        let table = |name| CreateTableRequest::new(name).key("id", ColumnType::Int);
        client.create_table(table(registers::TABLE).column("value", ColumnType::Int)).await?;
        client
            .create_table(table(search::TABLE).column("title", ColumnType::Text).column("body", ColumnType::Text))
            .await?;
        client
            .create_index(IndexSpec::new(
                search::TABLE,
                search::INDEX,
                if starts_at_level_1 { &["body"] } else { &["title", "body"] },
            ))
            .await?;

        cluster.nodes.iter().try_for_each(|node| write_back(&node.data))?;

        let (level, care) = (if starts_at_level_1 { 1 } else { 2 }, if automatic { "on" } else { "off" });
        let description =
            format!("{count} nodes, {factor} replicas, from feature level {level}, automatic care {care}");
        Ok(Self { cluster, network, machines, s3, description })
    }
}
