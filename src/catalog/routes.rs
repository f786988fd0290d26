//! The shard map. Shards report to it, late and in any order, so it keeps for each key the report
//! with the highest epoch. It may have gaps for a moment, but never overlaps.

use std::sync::LazyLock;

use concord_proto::internal::{CatalogState, Place, Position, Refusal, ShardDescriptor, ShardRoute};
use concord_proto::v1::NodeState;
use concord_raft::node_of;

use super::CATALOG_GROUP;

pub(crate) trait Route {
    /// The route of a group that starts at `position`.
    fn founded(descriptor: ShardDescriptor, position: &Position) -> Self;
    fn described(&self) -> &ShardDescriptor;
    fn id(&self) -> u64;
    /// Ascending.
    fn voter_nodes(&self) -> Vec<u64>;
    fn has_replica_on(&self, node: u64) -> bool;
    /// Whether the replicas are where they should be.
    fn is_placed(&self) -> bool;
}

impl Route for ShardRoute {
    fn founded(descriptor: ShardDescriptor, position: &Position) -> Self {
        Self {
            descriptor: Some(descriptor),
            voters: position.membership.iter().flat_map(|membership| &membership.replicas).copied().collect(),
            membership_index: position.membership_log_id.map_or(0, |id| id.index),
            ..Self::default()
        }
    }

    fn described(&self) -> &ShardDescriptor {
        static EMPTY: LazyLock<ShardDescriptor> = LazyLock::new(ShardDescriptor::default);
        self.descriptor.as_ref().unwrap_or_else(|| &EMPTY)
    }

    fn id(&self) -> u64 {
        self.described().id
    }

    fn voter_nodes(&self) -> Vec<u64> {
        let mut nodes: Vec<u64> = self.voters.iter().copied().map(node_of).collect();
        nodes.sort_unstable();
        nodes
    }

    fn has_replica_on(&self, node: u64) -> bool {
        self.voters.iter().chain(&self.learners).any(|&replica| node_of(replica) == node)
    }

    fn is_placed(&self) -> bool {
        self.learners.is_empty() && self.voter_nodes() == self.placement
    }
}

pub(super) fn report(routes: &mut Vec<ShardRoute>, mut new: ShardRoute) {
    new.placement = new.voter_nodes();
    if let Some(old) = routes.iter().find(|old| old.id() == new.id()) {
        let descriptor =
            if old.described().epoch > new.described().epoch { &old.descriptor } else { &new.descriptor }.clone();
        let members = if old.membership_index > new.membership_index { old.clone() } else { new };
        new = ShardRoute { descriptor, placement: old.placement.clone(), ..members };
    }
    let ShardDescriptor { id, epoch, ref start_key, ref end_key, .. } = *new.described();
    let overlaps = |other: &ShardDescriptor| other.id != id && other.start_key < *end_key && *start_key < other.end_key;
    if routes.iter().map(Route::described).any(|other| overlaps(other) && other.epoch >= epoch) {
        // Part of its range has passed on since, so only a later report can be trusted with the rest.
        return;
    }
    routes.retain_mut(|route| match &mut route.descriptor {
        // A shard keeps its first key for life. One that has lost only later keys has split.
        Some(other) if overlaps(other) && other.start_key < *start_key => {
            other.end_key = start_key.clone();
            true
        }
        Some(other) => other.id != id && !overlaps(other),
        None => false,
    });
    let place = routes.partition_point(|route| route.described().start_key < *start_key);
    routes.insert(place, new);
}

fn voting_nodes(position: &Position) -> Vec<u64> {
    let sets = position.membership.iter().flat_map(|membership| &membership.voters);
    sets.flat_map(|set| &set.replicas).copied().map(node_of).collect()
}

pub(super) fn place(state: &mut CatalogState, Place { group, from, mut to }: Place) -> Result<(), Refusal> {
    to.sort_unstable();
    to.dedup();
    let voters = match group {
        CATALOG_GROUP => state.position.as_ref().map(voting_nodes),
        _ => state.shards.iter().find(|route| route.id() == group).map(Route::voter_nodes),
    };
    // A node that is being removed may keep a replica that has nowhere else to go.
    let is_new = |node: &&u64| !from.contains(node) && !voters.as_ref().is_some_and(|voters| voters.contains(node));
    for &node in to.iter().filter(is_new) {
        if super::cluster::member(state, node)?.state() != NodeState::Active {
            return Err(Refusal::conflict(format!("node {node} is being removed, and takes no replicas")));
        }
    }
    let placement = match group {
        CATALOG_GROUP => Some(&mut state.catalog_placement),
        _ => state.shards.iter_mut().find(|route| route.id() == group).map(|route| &mut route.placement),
    };
    match placement {
        Some(placement) if *placement == from && !to.is_empty() => *placement = to,
        _ => return Err(Refusal::stale(format!("the placement of shard {group} has changed"))),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use concord_proto::internal::NodeRecord;

    use super::*;

    fn route(id: u64, epoch: u64, start: &'static str, end: &'static str) -> ShardRoute {
        let descriptor =
            ShardDescriptor { id, epoch, start_key: start.into(), end_key: end.into(), ..Default::default() };
        ShardRoute::founded(descriptor, &concord_raft::founding_position(&[1]))
    }

    #[test]
    fn a_node_that_is_being_removed_may_keep_its_replica_but_takes_no_new_one() {
        let mut state = super::super::founding_state(NodeRecord::default());
        state.nodes.push(NodeRecord { id: 2, ..NodeRecord::default() });
        state.nodes.iter_mut().for_each(|node| node.set_state(NodeState::Draining));
        (state.catalog_placement, state.shards[0].placement) = (vec![3], vec![3]);
        for group in [CATALOG_GROUP, state.shards[0].id()] {
            assert!(place(&mut state, Place { group, from: vec![3], to: vec![2, 3] }).is_err());
            assert_eq!(place(&mut state, Place { group, from: vec![3], to: vec![1, 3] }), Ok(()));
        }
    }

    #[test]
    fn reports_in_any_order_end_in_the_same_map() {
        // Shard 2 splits, its child 3 splits, and 3 is frozen and merged back.
        let history = [
            route(2, 2, "a", "m"),
            route(3, 2, "m", "z"),
            route(3, 3, "m", "t"),
            route(4, 3, "t", "z"),
            route(3, 4, "m", "t"),
            route(2, 5, "a", "t"),
        ];
        for mut permutation in 0..720 {
            let (mut routes, mut reports) = (vec![route(2, 1, "a", "z")], history.to_vec());
            while !reports.is_empty() {
                let next = permutation % reports.len();
                permutation /= reports.len();
                report(&mut routes, reports.remove(next));
                assert!(routes.windows(2).all(|pair| pair[0].described().end_key <= pair[1].described().start_key));
            }
            let described: Vec<_> = routes.iter().map(Route::described).collect();
            assert_eq!(described, [history[5].described(), history[3].described()]);
        }
    }
}
