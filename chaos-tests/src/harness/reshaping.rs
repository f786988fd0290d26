//! Keeps shards splitting, merging, moving, flushing and compacting under the other workloads.

use std::time::Duration;

use rand::prelude::*;

use super::history::Clients;
use super::{registers, search, source};

const SHARDS_MAX: usize = 7;
/// So many more when there is an imported table too.
const IMPORTED_SHARDS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(4);

pub async fn reshape(clients: &Clients, with_import: bool, mut random: StdRng) {
    let shards_max = SHARDS_MAX + if with_import { IMPORTED_SHARDS } else { 0 };
    while clients.pace(700, &mut random).await {
        let (client, status) = (clients.any(&mut random).with_timeout(TIMEOUT), clients.last_status());
        let Some(shard) = status.shards.choose(&mut random) else { continue };
        let replica = shard.replicas.choose(&mut random).copied().unwrap_or(0);
        let outsider =
            status.nodes.iter().map(|node| node.id).filter(|node| !shard.replicas.contains(node)).choose(&mut random);
        let choice = if status.shards.len() >= shards_max { 4 } else { random.random_range(0..10) };
        match (choice, status.shards.windows(2).choose(&mut random), outsider) {
            (4..7, Some([left, right]), _) => {
                clients
                    .call(
                        "reshaping",
                        format!("merge {} {}", left.id, right.id),
                        client.merge_shards(left.id, right.id),
                    )
                    .await
            }
            (7..9, _, Some(to)) => {
                clients
                    .call(
                        "reshaping",
                        format!("move {} {replica} {to}", shard.id),
                        client.move_shard(shard.id, replica, to),
                    )
                    .await
            }
            (9, ..) => {
                clients
                    .call(
                        "reshaping",
                        format!("lead {} {replica}", shard.id),
                        client.transfer_leader(shard.id, replica),
                    )
                    .await
            }
            _ => {
                let (table, keys) = if with_import && random.random_bool(0.4) {
                    (source::TABLE, source::KEYS)
                } else if random.random_bool(0.7) {
                    (search::TABLE, search::KEYS)
                } else {
                    (registers::TABLE, registers::KEYS)
                };
                let key = random.random_range(0..keys);
                clients.call("reshaping", format!("split {table} {key}"), client.split_shard(table, key)).await
            }
        };
    }
}

pub async fn tidy(clients: &Clients, with_import: bool, mut random: StdRng) {
    while clients.pace(3000, &mut random).await {
        let client = clients.any(&mut random).with_timeout(TIMEOUT);
        let table = if with_import && random.random_bool(0.4) { source::TABLE } else { search::TABLE };
        match random.random_bool(0.7) {
            true => clients.call("reshaping", format!("flush {table}"), client.flush(table)).await,
            false => clients.call("reshaping", format!("compact {table}"), client.compact(table)).await,
        };
    }
}
