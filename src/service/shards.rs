//! An operator's commands to shards. Each looks at the map, orders the next step from a shard's
//! leader, and looks again, so it can be repeated until the map shows what was asked for.

use std::sync::Arc;

use bytes::Bytes;
use concord_codec::Table;
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::shard_order::Order;
use concord_proto::internal::{Place, ShardOrder, ShardRoute};
use concord_proto::v1::{MoveShardRequest, NodeState, PrepareLoadRequest, SplitShardRequest};
use concord_raft::Lane;
use futures::{StreamExt, TryStreamExt, stream};

use crate::catalog::{Catalog, Route, name_range};
use crate::deadline::{Deadline, PATIENCE, Pauses};
use crate::member::Member;
use crate::{Error, ErrorKind, Result};

/// How many shards flush or compact at a time for one call.
const FAN_OUT: usize = 8;

fn existing(catalog: &Catalog, shard_id: u64) -> Result<&ShardRoute> {
    let unknown =
        || Error::new(ErrorKind::NotFound, format!("there is no shard {shard_id}; `concord shard list` shows them"));
    catalog.route(shard_id).ok_or_else(unknown)
}

impl Member {
    /// One attempt. Every order may be repeated.
    async fn order(&self, route: &ShardRoute, order: Order, deadline: Deadline) -> Result<()> {
        let order = &ShardOrder { shard_id: route.id(), epoch: route.described().epoch, order: Some(order) };
        let call = |node| async move {
            if node == self.id() {
                return Box::pin(self.obey_order(order.clone())).await;
            }
            Ok(self.peer(node, Lane::Control)?.order(order.clone()).await.map_err(Error::of_peer)?.into_inner().into())
        };
        deadline.limit(self.at_leader(route.id(), call)).await.map_err(Error::repeatable)
    }

    pub(super) async fn tidy(&self, table: &str, compact: bool, deadline: Deadline) -> Result<()> {
        self.fresh_catalog(deadline).await?;
        let attempt = |catalog: Arc<Catalog>, table: Arc<Table>| async move {
            let (table, routes) = (&*table, catalog.routes_in(table.range())?.to_vec());
            let tidy = |route: ShardRoute| async move {
                let order = if compact { Order::Compact(table.table_id) } else { Order::Flush(table.table_id) };
                self.order(&route, order, deadline)
                    .await
                    .map_err(|error| error.within(name_range(table, route.described())))
            };
            stream::iter(routes).map(tidy).buffer_unordered(FAN_OUT).try_collect().await
        };
        self.with_table(table, deadline, attempt).await
    }

    pub(super) async fn split_shard(&self, request: SplitShardRequest, deadline: Deadline) -> Result<()> {
        let key = self
            .fresh_catalog(deadline)
            .await?
            .table(&request.table)?
            .encode_key_prefix(&request.key.unwrap_or_default())?;
        self.split_at(key.into(), deadline).await
    }

    pub(super) async fn split_at(&self, key: Bytes, deadline: Deadline) -> Result<()> {
        let key = &key;
        let attempt = || async move {
            let catalog = self.fresh_catalog(deadline).await?;
            let route = catalog.route_of(key)?;
            if route.described().start_key == key {
                return Ok(());
            }
            self.order(route, Order::SplitAt(key.clone()), deadline).await?;
            self.fresh_catalog(deadline).await.map(drop)
        };
        deadline.within(PATIENCE).retry(attempt).await
    }

    /// Cuts a table into pieces of half the split size, and into enough for every node to have one.
    pub(super) async fn prepare_load(&self, request: PrepareLoadRequest, deadline: Deadline) -> Result<()> {
        let catalog = self.fresh_catalog(deadline).await?;
        let (table, settings) = (catalog.table(&request.table)?, catalog.settings());
        let nodes = catalog.nodes().filter(|node| node.state() == NodeState::Active).count() as u64;
        let for_nodes = if request.bytes >= settings.split_bytes() / 16 {
            nodes.div_ceil(settings.replication_factor().into())
        } else {
            1
        };
        let mut keys: Vec<_> = request.sample.iter().map(|key| table.encode_key(key)).collect::<Result<_, _>>()?;
        let pieces = (request.bytes.div_ceil(settings.split_bytes() / 2).max(for_nodes) as usize).min(keys.len());
        if !settings.automatic() || pieces <= catalog.routes_in(table.range())?.len() {
            return Ok(());
        }
        keys.sort_unstable();
        for piece in 1..pieces {
            self.split_at(keys[piece * keys.len() / pieces].clone().into(), deadline).await?;
        }
        Ok(())
    }

    pub async fn merge_shards(&self, left: u64, right: u64, deadline: Deadline) -> Result<()> {
        let catalog = self.fresh_catalog(deadline).await?;
        let border = existing(&catalog, right)?.described().start_key.clone();
        if existing(&catalog, left)?.described().end_key != border {
            return Err(Error::invalid(format!(
                "shard {right} is not the right neighbour of shard {left}; `concord shard list` shows their order"
            )));
        }
        // Bringing the replicas together takes as long as it takes; the merge itself should be quick.
        let mut pauses = Pauses::until(deadline.within(3 * PATIENCE));
        loop {
            let catalog = self.fresh_catalog(deadline).await?;
            let Some(source) = catalog.route(right) else { return Ok(()) };
            let target = existing(&catalog, left)?;
            let attempt = if source.placement != target.placement {
                self.place(source, target.placement.clone(), deadline).await
            } else if !(source.is_placed() && target.is_placed()) {
                pauses = Pauses::until(deadline.within(3 * PATIENCE));
                self.await_placed(left, deadline).await.and(self.await_placed(right, deadline).await)
            } else {
                self.order(target, Order::Absorb(source.clone()), deadline).await
            };
            if let Err(error) = attempt {
                pauses.after(error.repeatable()).await?;
            }
        }
    }

    async fn place(&self, route: &ShardRoute, to: Vec<u64>, deadline: Deadline) -> Result<()> {
        let place = Place { group: route.id(), from: route.placement.clone(), to };
        // A stale refusal is for the caller, who must look again.
        self.change_catalog_once(Command::Place(place), deadline).await.map(drop)
    }

    /// Waits until a shard's replicas are where they should be, or it is gone.
    async fn await_placed(&self, shard_id: u64, deadline: Deadline) -> Result<()> {
        let mut changes = self.watch_catalog();
        let placed = async {
            changes
                .wait_for(|catalog| catalog.route(shard_id).is_none_or(Route::is_placed))
                .await
                .map(drop)
                .map_err(Error::internal)
        };
        deadline
            .limit(placed)
            .await
            .map_err(|_| Error::unknown(format!("the replicas of shard {shard_id} are still on their way")))
    }

    pub(super) async fn move_shard(
        &self,
        MoveShardRequest { shard, from, to }: MoveShardRequest,
        deadline: Deadline,
    ) -> Result<()> {
        let attempt = || async move {
            let catalog = self.fresh_catalog(deadline).await?;
            let route = existing(&catalog, shard)?;
            match (route.placement.contains(&from), route.placement.contains(&to)) {
                (false, true) if catalog.node(from).is_some() => Ok(()),
                (false, _) => Err(Error::invalid(format!(
                    "shard {shard} has no replica on node {from}; it is on {:?}",
                    route.placement
                ))),
                (true, true) => Err(Error::invalid(format!("shard {shard} already has a replica on node {to}"))),
                (true, false) if catalog.node(to).is_some() && !self.survey(&catalog).await.is_up(to) => {
                    Err(Error::conflict(format!("node {to} is down, and can take no replica")))
                }
                (true, false) => {
                    let moved = route.placement.iter().map(|&node| if node == from { to } else { node }).collect();
                    self.place(route, moved, deadline).await.map_err(Error::repeatable)
                }
            }
        };
        deadline.within(PATIENCE).retry(attempt).await?;
        self.fresh_catalog(deadline).await.map_err(Error::unknown)?;
        self.await_placed(shard, deadline).await?;
        match self.catalog().route(shard) {
            Some(route) if !route.placement.contains(&to) => {
                Err(Error::conflict(format!("the move was given up: node {to} went down")))
            }
            _ => Ok(()),
        }
    }

    pub async fn hand_over(&self, shard: u64, to: u64, deadline: Deadline) -> Result<()> {
        let attempt = || async move {
            let catalog = self.fresh_catalog(deadline).await?;
            let route = existing(&catalog, shard)?;
            if !route.voter_nodes().contains(&to) {
                return Err(Error::invalid(format!(
                    "shard {shard} has no replica on node {to}; it is on {:?}",
                    route.voter_nodes()
                )));
            }
            self.order(route, Order::HandOverTo(to), deadline).await
        };
        deadline.within(PATIENCE).retry(attempt).await
    }
}
