//! The catalog leader's loop: it surveys the nodes, carries out what [`Picture::plan`] decides,
//! retires drained nodes, and gives a built replacement its index's name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{Place, ReplaceIndex};
use concord_proto::v1::{IndexState, NodeState};
use concord_raft::{Group, Membership};
use futures::future::join_all;
use tokio::sync::Mutex;

use super::balance::{GroupPicture, NodePicture, Picture, Step};
use super::{Goal, next_move};
use crate::Result;
use crate::catalog::{CATALOG_GROUP, Catalog, Route};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::service::Survey;

const INTERVAL: Duration = Duration::from_secs(1);
/// The pace while something is under way.
const BUSY_INTERVAL: Duration = Duration::from_millis(50);
const MERGE_TIME_MAX: Duration = Duration::from_secs(600);

/// What a steward has seen since it took over.
#[derive(Default)]
struct Memory {
    last_up: HashMap<u64, Instant>,
    /// Each shard's epoch, and since when it has had it.
    epochs: HashMap<u64, (u64, Instant)>,
    /// Each shard's placement, and when somebody else last changed it.
    placements: HashMap<u64, (Vec<u64>, Option<Instant>)>,
    merging: Arc<Mutex<()>>,
}

impl Memory {
    /// `membership` is the catalog's. A survey may find the catalog without a leader, and so without voters.
    fn picture(&mut self, catalog: &Catalog, membership: &Membership, survey: &Survey) -> Picture {
        let (settings, now) = (catalog.settings(), Instant::now());
        let passed = |since: Instant, seconds: u64| since.elapsed() >= Duration::from_secs(seconds);
        let nodes = catalog.nodes().map(|node| {
            let (up, last_up) = (survey.is_up(node.id), self.last_up.entry(node.id).or_insert(now));
            *last_up = if up { now } else { *last_up };
            let dead = !up && settings.automatic() && passed(*last_up, settings.dead_node_seconds());
            (
                node.id,
                NodePicture {
                    zone: node.zone.clone(),
                    up,
                    low_disk: node.low_disk,
                    leaving: dead || node.state() == NodeState::Draining,
                },
            )
        });
        let nodes = nodes.collect();

        let group = |id: u64, placement: &Vec<u64>, voters: Vec<u64>| {
            let leader = survey.leader(id);
            let steady = voters == *placement && leader.is_some_and(|(_, status)| status.stable && !status.merging);
            let (bytes, leader) = (leader.map_or(0, |(_, status)| status.bytes), leader.map(|(node, _)| node));
            GroupPicture { id, placement: placement.clone(), voters, leader, bytes, steady, pinned: false, ripe: false }
        };
        self.epochs.retain(|&id, _| catalog.route(id).is_some());
        self.placements.retain(|&id, _| catalog.route(id).is_some());
        let shards = catalog.state.shards.iter().map(|route| {
            let (epoch, since) = self.epochs.entry(route.id()).or_insert((0, now));
            if std::mem::replace(epoch, route.described().epoch) != route.described().epoch {
                *since = now;
            }
            let (placement, placed_at) =
                self.placements.entry(route.id()).or_insert_with(|| (route.placement.clone(), None));
            if *placement != route.placement {
                (*placement, *placed_at) = (route.placement.clone(), Some(now));
            }
            let pinned = placed_at.is_some_and(|at| !passed(at, settings.settle_seconds()));
            GroupPicture {
                pinned,
                ripe: passed(*since, settings.settle_seconds()),
                ..group(route.id(), &route.placement, route.voter_nodes())
            }
        });
        Picture {
            nodes,
            shards: shards.collect(),
            catalog: group(CATALOG_GROUP, &catalog.state.catalog_placement, membership.voter_nodes()),
            factor: settings.replication_factor() as usize,
            automatic: settings.automatic(),
            split_bytes: settings.split_bytes(),
        }
    }
}

impl Member {
    pub async fn steward(self: Arc<Self>) -> Result<()> {
        let (mut memory, mut changes) = (Memory::default(), self.watch_catalog());
        loop {
            let mut busy = false;
            // A node that is stopping would count itself as up, and have leaders moved to itself.
            let is_staying = self.lifetime.check_staying().is_ok();
            match self.host.group(CATALOG_GROUP).filter(|group| is_staying && group.leading_term().is_some()) {
                Some(group) => match self.tend(&group, &mut memory).await {
                    Ok(under_way) => busy = under_way,
                    Err(error) => tracing::debug!(%error, "the steward will try again"),
                },
                None => memory = Memory::default(),
            }
            tokio::time::sleep(BUSY_INTERVAL).await;
            if !busy {
                drop(tokio::time::timeout(INTERVAL, changes.changed()).await);
            }
        }
    }

    /// One round. Returns whether the next should come soon.
    async fn tend(self: &Arc<Self>, group: &Group, memory: &mut Memory) -> Result<bool> {
        let (catalog, deadline) = (self.catalog(), Deadline::after(PATIENCE));
        let Some(membership) = group.membership() else { return Ok(true) };
        let everyone: Vec<u64> = catalog.nodes().map(|node| node.id).collect();
        let goal = Goal::new(&catalog, &catalog.state.catalog_placement, &everyone);
        if let Some(step) = next_move(&membership, self.id(), goal) {
            return self.make_move(group, &membership, step).await.map(|()| true);
        }
        let replacing = self.finish_replacements(&catalog).await?;
        self.retire_drained(&catalog, &membership, deadline).await?;

        let picture = memory.picture(&catalog, &membership, &self.survey(&catalog).await);
        let mut hand_overs = Vec::new();
        for step in picture.plan() {
            match step {
                // A merge puts two shards on the same nodes for a while, which balancing must not undo.
                Step::Place { group, from, .. }
                    if memory.merging.try_lock().is_err()
                        && group != CATALOG_GROUP
                        && picture.is_healthy()
                        && from.len() >= picture.factor => {}
                Step::Place { group, from, to } => {
                    self.change_catalog_once(Command::Place(Place { group, from, to: to.clone() }), deadline).await?;
                    memory.placements.insert(group, (to, None));
                }
                Step::HandOver { shard, to } => hand_overs.push(self.hand_over(shard, to, deadline.within(INTERVAL))),
                Step::Merge { left, right } => self.start_merge(left, right, memory),
            }
        }
        let handed_over = join_all(hand_overs).await.iter().any(Result::is_ok);
        Ok(replacing || handed_over || (picture.is_healthy() && !picture.catalog.steady))
    }

    fn start_merge(self: &Arc<Self>, left: u64, right: u64, memory: &Memory) {
        let (Ok(turn), member) = (memory.merging.clone().try_lock_owned(), self.clone()) else { return };
        self.lifetime.spawn(async move {
            if let Err(error) = member.merge_shards(left, right, Deadline::after(MERGE_TIME_MAX)).await {
                tracing::warn!(shard = left, source = right, %error, "could not merge shards");
                tokio::time::sleep(PATIENCE).await;
            }
            drop(turn);
        });
    }

    /// Returns whether any replacement is still being built.
    async fn finish_replacements(&self, catalog: &Catalog) -> Result<bool> {
        let mut building = false;
        for table in catalog.tables() {
            // Its indexes look built before their files have come.
            if table.is_restoring() {
                continue;
            }
            for index in table.fulltext_indexes.iter().filter(|index| index.replacement) {
                // A shard that is down must not hold up the repairs that would bring it back.
                let status = self.index_status(table, index, Deadline::after(INTERVAL)).await;
                if status.is_ok_and(|status| status.state() == IndexState::Ready) {
                    let switch = ReplaceIndex { table_id: table.table_id, replacement_id: index.index_id };
                    self.change_catalog(Command::ReplaceIndex(switch), Deadline::after(PATIENCE)).await?;
                } else {
                    building = true;
                }
            }
        }
        Ok(building)
    }

    async fn retire_drained(&self, catalog: &Catalog, membership: &Membership, deadline: Deadline) -> Result<()> {
        let tiled = catalog.is_tiled();
        for node in catalog.nodes().filter(|node| tiled && node.state() == NodeState::Draining) {
            let votes = membership.members.iter().any(|member| member.node == node.id && member.voter);
            if !votes && !crate::catalog::is_in_use(&catalog.state, node.id) {
                self.change_catalog_once(Command::RemoveNode(node.id), deadline).await?;
                // The node should hear of it before it is cut off from the catalog.
                tokio::time::sleep(4 * BUSY_INTERVAL).await;
            }
        }
        Ok(())
    }
}
