//! Which surviving replica each key is taken from, and how much of its history that has.

use std::collections::BTreeSet;

use concord_codec::KeyRange;
use concord_codec::key::NATIVE_KEYSPACE;
use concord_proto::internal::{LogId, Position, ShardDescriptor, ShardRoute, SurvivingReplica, SurvivorReport};
use concord_raft::node_of;
use concord_shard::range_of;
use serde::Serialize;

use super::report::node_id;
use crate::catalog::Route;

/// How much of a shard survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// Every majority had a survivor in it, so no acknowledged write is lost.
    Whole,
    /// Writes that only lost nodes had received are gone.
    MayLackWrites,
    /// The replica is from before a later split or merge, and lacks the writes since.
    Outdated,
    /// No replica survives.
    Lost,
}

/// Orders the entries of one log as Raft does.
fn rank(entry: Option<LogId>) -> (u64, u64, u64) {
    entry.map_or((0, 0, 0), |entry| (entry.term, entry.replica, entry.index))
}

pub(super) fn last_entry(position: Option<&Position>) -> (u64, u64, u64) {
    rank(position.and_then(|position| position.applied))
}

/// One survivor's replica.
pub(super) struct Candidate<'r> {
    pub node: u64,
    pub shard: ShardDescriptor,
    pub last: (u64, u64, u64),
    pub replica: &'r SurvivingReplica,
}

pub(super) fn candidates_of(reports: &[SurvivorReport]) -> Vec<Candidate<'_>> {
    let mut candidates = Vec::new();
    for report in reports {
        candidates.extend(report.replicas.iter().map(|replica| Candidate {
            node: node_id(report),
            shard: replica.descriptor.clone().unwrap_or_default(),
            last: last_entry(replica.position.as_ref()),
            replica,
        }));
    }
    candidates
}

impl Candidate<'_> {
    /// Whether `other` has a later history of the same log, or shows that a merge was aborted.
    /// A split or merge that was never committed must not win by its epoch.
    fn is_overruled_by(&self, other: &Self) -> bool {
        let has_thawed = |source: &ShardDescriptor| other.shard.id == source.id && other.shard.epoch > source.epoch + 1;
        (other.shard.id == self.replica.origin_shard && other.last > rank(self.replica.origin_entry))
            || self.replica.absorbed.iter().any(has_thawed)
    }
}

/// The place of the replica that a key is taken from.
fn best_for(candidates: &[Candidate], key: &[u8]) -> Option<usize> {
    let covering: Vec<usize> =
        (0..candidates.len()).filter(|&place| range_of(&candidates[place].shard).contains(key)).collect();
    covering.iter().copied().max_by_key(|&place| {
        let candidate = &candidates[place];
        let stands = !covering.iter().any(|&other| candidate.is_overruled_by(&candidates[other]));
        (stands, candidate.shard.epoch, candidate.last, candidate.shard.id)
    })
}

/// Keys that have one origin.
pub(super) struct Piece {
    pub range: KeyRange,
    pub best: Option<usize>,
    pub former_id: Option<u64>,
}

pub(super) fn cut(candidates: &[Candidate], routes: &[ShardRoute]) -> Vec<Piece> {
    let all = KeyRange::of_keyspace(NATIVE_KEYSPACE);
    let shards = candidates.iter().map(|candidate| &candidate.shard).chain(routes.iter().map(Route::described));
    let borders: BTreeSet<Vec<u8>> =
        shards.map(range_of).chain([all]).flat_map(|range| [range.start, range.end]).collect();
    let mut pieces: Vec<Piece> = Vec::new();
    for (start, end) in borders.iter().zip(borders.iter().skip(1)) {
        let best = best_for(candidates, start);
        let routed = || routes.iter().find(|route| range_of(route.described()).contains(start)).map(Route::id);
        let former_id = best.map(|place| candidates[place].shard.id).or_else(routed);
        match pieces.last_mut() {
            Some(last) if (last.best, last.former_id) == (best, former_id) => last.range.end.clone_from(end),
            _ => pieces.push(Piece { range: KeyRange::new(start, end), best, former_id }),
        }
    }
    pieces
}

pub(super) fn fate(best: &Candidate, range: &KeyRange, candidates: &[Candidate], routes: &[ShardRoute]) -> Fate {
    let is_later = |shard: &ShardDescriptor| shard.epoch > best.shard.epoch && range_of(shard).overlaps(range);
    let survives = |voter: u64| {
        candidates.iter().any(|candidate| candidate.shard.id == best.shard.id && candidate.node == node_of(voter))
    };
    let membership = best.replica.position.as_ref().and_then(|position| position.membership.as_ref());
    let mut voter_sets = membership.into_iter().flat_map(|membership| &membership.voters);
    if *range != range_of(&best.shard) || routes.iter().map(Route::described).any(is_later) {
        Fate::Outdated
    } else if voter_sets
        .all(|set| 2 * set.replicas.iter().filter(|&&voter| survives(voter)).count() >= set.replicas.len())
    {
        Fate::Whole
    } else {
        Fate::MayLackWrites
    }
}
