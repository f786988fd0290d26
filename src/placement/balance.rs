//! Deciding, from a picture of the cluster, what should move, merge or change its leader.

use std::collections::BTreeMap;

/// Moves for balance wait while this many shards are on their way. Repairs do not.
const MOVES_MAX: usize = 4;
const HAND_OVERS_MAX: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct NodePicture {
    pub zone: String,
    pub up: bool,
    pub low_disk: bool,
    /// It is being removed, or has been down for too long.
    pub leaving: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct GroupPicture {
    pub id: u64,
    pub placement: Vec<u64>,
    pub voters: Vec<u64>,
    pub leader: Option<u64>,
    pub bytes: u64,
    /// Its replicas are where they should be, and it is part of no merge.
    pub steady: bool,
    /// Somebody else has placed it lately.
    pub pinned: bool,
    /// Its range has been the same for long enough.
    pub ripe: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Picture {
    pub nodes: BTreeMap<u64, NodePicture>,
    pub catalog: GroupPicture,
    /// In key order.
    pub shards: Vec<GroupPicture>,
    pub factor: usize,
    pub automatic: bool,
    pub split_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Place { group: u64, from: Vec<u64>, to: Vec<u64> },
    HandOver { shard: u64, to: u64 },
    Merge { left: u64, right: u64 },
}

type Counts = BTreeMap<u64, usize>;

fn count(nodes: impl Iterator<Item = u64>) -> Counts {
    let mut counts = Counts::new();
    nodes.for_each(|node| *counts.entry(node).or_default() += 1);
    counts
}

fn of(counts: &Counts, node: u64) -> usize {
    counts.get(&node).copied().unwrap_or(0)
}

impl Picture {
    pub fn plan(&self) -> Vec<Step> {
        let mut load = count(self.shards.iter().flat_map(|shard| shard.placement.iter().copied()));
        let mut moving = self.shards.iter().filter(|shard| shard.voters != shard.placement).count();
        let mut steps = Vec::new();
        for group in [&self.catalog].into_iter().chain(&self.shards) {
            let is_shard = group.id != self.catalog.id;
            let mut to = self.repaired(group, &load);
            if to == group.placement && self.automatic && group.steady && !group.pinned && moving < MOVES_MAX {
                to = self.improved(group, &load, is_shard).unwrap_or(to);
            }
            if to != group.placement {
                if is_shard {
                    group.placement.iter().for_each(|node| *load.entry(*node).or_insert(1) -= 1);
                    to.iter().for_each(|node| *load.entry(*node).or_default() += 1);
                }
                moving += 1;
                steps.push(Step::Place { group: group.id, from: group.placement.clone(), to });
            }
        }
        if self.automatic && steps.is_empty() {
            steps.extend(self.hand_overs().into_iter().chain(self.merge()));
        }
        steps
    }

    /// Whether every node is up and staying.
    pub fn is_healthy(&self) -> bool {
        self.nodes.values().all(|node| node.up && !node.leaving)
    }

    fn is_up(&self, node: u64) -> bool {
        self.nodes.get(&node).is_some_and(|node| node.up)
    }

    fn is_leaving(&self, node: u64) -> bool {
        self.nodes.get(&node).is_none_or(|node| node.leaving)
    }

    /// How many of `others` share a zone with `node`. Nodes with no zone share none.
    fn zone_mates(&self, node: u64, others: &[u64]) -> usize {
        let zone = |node| self.nodes.get(&node).map(|node| &node.zone).filter(|zone| !zone.is_empty());
        others.iter().filter(|&&other| other != node && zone(node).is_some() && zone(other) == zone(node)).count()
    }

    fn best_addition(&self, to: &[u64], load: &Counts) -> Option<u64> {
        let candidates = self.nodes.keys().copied().filter(|node| {
            !to.contains(node) && self.is_up(*node) && !self.is_leaving(*node) && !self.nodes[node].low_disk
        });
        candidates.min_by_key(|&node| (self.zone_mates(node, to), of(load, node)))
    }

    /// The placement with as many usable nodes as the replication factor asks, as far as there are any.
    fn repaired(&self, group: &GroupPicture, load: &Counts) -> Vec<u64> {
        // A node that went down before it had its copy is not worth waiting for.
        let usable = |node: &u64| !self.is_leaving(*node) && (self.is_up(*node) || group.voters.contains(node));
        let mut to: Vec<u64> = group.placement.iter().copied().filter(usable).collect();
        while to.len() < self.factor
            && let Some(node) = self.best_addition(&to, load)
        {
            to.push(node);
        }
        // With nowhere to go, a copy stays where it is, even one that an earlier placement gave up.
        let mut others: Vec<u64> = group.voters.iter().copied().filter(|node| !to.contains(node)).collect();
        others.sort_by_key(|&node| !self.is_up(node));
        others.truncate(self.factor.saturating_sub(to.len()));
        to.extend(others);
        while to.len() > self.factor {
            let worst = to
                .iter()
                .copied()
                .max_by_key(|&node| (!self.is_up(node), self.zone_mates(node, &to), of(load, node), node));
            to.retain(|&node| Some(node) != worst);
        }
        to.sort_unstable();
        if to.is_empty() { group.placement.clone() } else { to }
    }

    /// The placement with one node exchanged, if that spreads it over more zones or evens the load.
    fn improved(&self, group: &GroupPicture, load: &Counts, for_load: bool) -> Option<Vec<u64>> {
        if !group.placement.iter().all(|&node| self.is_up(node)) {
            return None;
        }
        let exchange = |&from: &u64| {
            let mut rest: Vec<u64> = group.placement.iter().copied().filter(|&node| node != from).collect();
            let to = self.best_addition(&rest, load)?;
            let zones_gained = self.zone_mates(from, &rest).checked_sub(self.zone_mates(to, &rest))?;
            let load_gained = if for_load { of(load, from).saturating_sub(of(load, to) + 1) } else { 0 };
            rest.push(to);
            rest.sort_unstable();
            (zones_gained + load_gained > 0).then_some(((zones_gained, load_gained), rest))
        };
        group.placement.iter().filter_map(exchange).max().map(|(_, placement)| placement)
    }

    fn hand_overs(&self) -> Vec<Step> {
        let mut leading = count(self.shards.iter().filter_map(|shard| shard.leader));
        let hand_over = |shard: &GroupPicture| {
            let from = shard.leader.filter(|_| shard.steady)?;
            let able = shard.voters.iter().copied().filter(|&node| self.is_up(node) && !self.is_leaving(node));
            let to =
                able.min_by_key(|&node| of(&leading, node)).filter(|&to| of(&leading, to) + 1 < of(&leading, from))?;
            *leading.entry(from).or_insert(1) -= 1;
            *leading.entry(to).or_default() += 1;
            Some(Step::HandOver { shard: shard.id, to })
        };
        self.shards.iter().filter_map(hand_over).take(HAND_OVERS_MAX).collect()
    }

    fn merge(&self) -> Option<Step> {
        let fit = |shard: &GroupPicture| {
            shard.steady && shard.ripe && shard.leader.is_some() && shard.voters.iter().all(|&node| self.is_up(node))
        };
        let pairs = self.shards.windows(2).map(|pair| (&pair[0], &pair[1]));
        let small =
            pairs.filter(|(left, right)| fit(left) && fit(right) && left.bytes + right.bytes < self.split_bytes / 4);
        small
            .min_by_key(|(left, right)| left.bytes + right.bytes)
            .map(|(left, right)| Step::Merge { left: left.id, right: right.id })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picture(zones: &[&str], shards: u64) -> Picture {
        let node = |zone: &&str| NodePicture { zone: zone.to_string(), up: true, ..Default::default() };
        let group = |id| GroupPicture {
            id,
            placement: vec![1],
            voters: vec![1],
            leader: Some(1),
            steady: true,
            ..Default::default()
        };
        let (nodes, shards) = ((1..).zip(zones.iter().map(node)).collect(), (2..2 + shards).map(group).collect());
        Picture { nodes, catalog: group(1), shards, factor: 3, automatic: true, split_bytes: 1000 }
    }

    /// Carries out plans until there is nothing left to do.
    fn settle(picture: &mut Picture) {
        for _ in 0..100 {
            let steps = picture.plan();
            if steps.is_empty() {
                return;
            }
            for step in steps {
                let mut groups = picture.shards.iter_mut().chain([&mut picture.catalog]);
                match step {
                    Step::Place { group, to, .. } => {
                        let group = groups.find(|other| other.id == group).unwrap();
                        group.leader = group.leader.filter(|leader| to.contains(leader)).or(Some(to[0]));
                        (group.voters, group.placement) = (to.clone(), to);
                    }
                    Step::HandOver { shard, to } => groups.find(|other| other.id == shard).unwrap().leader = Some(to),
                    Step::Merge { .. } => panic!("nothing is ripe for a merge, or merges are off"),
                }
            }
        }
        panic!("the plans never end");
    }

    fn spread(counts: &Counts) -> usize {
        counts.values().max().unwrap() - counts.values().min().unwrap()
    }

    #[test]
    fn new_nodes_get_an_even_share_of_replicas_and_leaders() {
        let mut cluster = picture(&["", "", ""], 20);
        settle(&mut cluster);
        cluster.nodes = picture(&[""; 5], 0).nodes;
        settle(&mut cluster);
        let replicas = count(cluster.shards.iter().flat_map(|shard| shard.voters.clone()));
        assert_eq!(replicas, (1..=5).map(|node| (node, 12)).collect());
        let leaders = count(cluster.shards.iter().filter_map(|shard| shard.leader));
        assert!(leaders.len() == 5 && spread(&leaders) <= 2, "{leaders:?}");
    }

    #[test]
    fn replicas_spread_over_zones_even_at_the_cost_of_balance() {
        let mut cluster = picture(&["a", "a", "a"], 6);
        settle(&mut cluster);
        cluster.nodes = picture(&["a", "a", "a", "b", "c"], 0).nodes;
        settle(&mut cluster);
        assert!(
            cluster.shards.iter().chain([&cluster.catalog]).all(|group| group.voters[1..] == [4, 5]),
            "{cluster:?}"
        );
    }

    #[test]
    fn a_leaving_node_is_replaced_only_if_there_is_another() {
        let mut cluster = picture(&["", "", ""], 2);
        settle(&mut cluster);
        cluster.nodes.insert(2, NodePicture { leaving: true, ..Default::default() });
        settle(&mut cluster);
        assert!(cluster.shards.iter().all(|shard| shard.voters == [1, 2, 3]));
        cluster.nodes.insert(4, NodePicture { up: true, ..Default::default() });
        settle(&mut cluster);
        assert!(cluster.shards.iter().all(|shard| shard.voters == [1, 3, 4]));
    }

    #[test]
    fn a_leaving_node_keeps_its_vote_if_its_replacement_goes_down_first() {
        let mut cluster = picture(&["", "", ""], 1);
        settle(&mut cluster);
        cluster.nodes.insert(2, NodePicture { leaving: true, ..Default::default() });
        cluster.nodes.insert(4, NodePicture::default());
        cluster.shards[0].placement = vec![1, 3, 4];
        assert_eq!(cluster.plan(), [Step::Place { group: 2, from: vec![1, 3, 4], to: vec![1, 2, 3] }]);
    }

    #[test]
    fn a_placement_takes_back_a_voter_that_was_reported_late() {
        let mut cluster = picture(&["", "", ""], 1);
        settle(&mut cluster);
        cluster.nodes.insert(1, NodePicture::default());
        cluster.shards[0].placement = vec![2, 3];
        assert_eq!(cluster.plan(), [Step::Place { group: 2, from: vec![2, 3], to: vec![1, 2, 3] }]);
    }

    #[test]
    fn the_off_switch_leaves_only_the_replication_factor() {
        let mut cluster = Picture { automatic: false, ..picture(&["", "", ""], 6) };
        cluster.shards.iter_mut().for_each(|shard| shard.ripe = true);
        settle(&mut cluster);
        cluster.nodes = picture(&[""; 5], 0).nodes;
        assert_eq!(cluster.plan(), []);
        assert!(cluster.shards.len() == 6 && cluster.shards.iter().all(|shard| shard.voters == [1, 2, 3]));
    }

    #[test]
    fn only_small_ripe_neighbours_merge() {
        let mut cluster = Picture { factor: 1, ..picture(&[""], 4) };
        for (shard, (bytes, ripe)) in cluster.shards.iter_mut().zip([(200, true), (100, true), (100, true), (0, false)])
        {
            (shard.bytes, shard.ripe) = (bytes, ripe);
        }
        assert_eq!(cluster.plan(), [Step::Merge { left: 3, right: 4 }]);
    }
}
