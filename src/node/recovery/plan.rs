//! From the survivors' reports to the new cluster: its nodes, its shards, and the catalog that says
//! so. The shard map is made from the replicas, as any catalog may be behind them.

use std::collections::BTreeSet;

use concord_codec::Table;
use concord_codec::key::NATIVE_KEYSPACE;
use concord_proto::internal::{CatalogState, NodeRecord, ShardDescriptor, ShardRoute, SurvivorReport};
use concord_proto::v1::{ImportState, NodeState};
use concord_raft::founding_position;
use concord_shard::Refounding;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::report::node_id;
use super::sources::{Candidate, Fate, Piece, candidates_of, cut, fate, last_entry};
use crate::catalog::{Route, name_range};
use crate::{Error, Result};

/// What a recovery does, on all survivors together.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The nodes that go on.
    pub survivors: Vec<u64>,
    /// The nodes that are removed for good.
    pub lost_nodes: Vec<u64>,
    /// The survivor with the most advanced catalog.
    pub catalog_node: u64,
    /// The tables whose newest definition only shards had.
    pub tables_from_shards: Vec<String>,
    /// The import jobs that were running, and fail.
    pub failed_imports: Vec<u64>,
    /// The new shards, in key order.
    pub shards: Vec<PlannedShard>,
    /// Whether the folder that was opened has carried out its part already.
    pub done_here: bool,
    #[serde(skip)]
    pub(super) cluster_id: u64,
    #[serde(skip)]
    pub(super) catalog: CatalogState,
    #[serde(skip)]
    high_water_version: u64,
}

/// A key range, and what becomes of it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PlannedShard {
    /// Its id after the recovery.
    pub id: u64,
    /// The nodes that it starts on.
    pub nodes: Vec<u64>,
    /// How much of it survives.
    pub fate: Fate,
    /// For each table in it, the former shard and the range of the table's keys.
    pub contents: Vec<String>,
    #[serde(skip)]
    descriptor: ShardDescriptor,
    #[serde(skip)]
    source: Option<u64>,
}

/// Stands for all that the plan depends on.
fn new_cluster_id(reports: &[SurvivorReport], candidates: &[Candidate]) -> u64 {
    let nodes = reports.iter().map(|report| {
        (
            report.cluster_id,
            node_id(report),
            last_entry(report.catalog.as_ref().and_then(|state| state.position.as_ref())),
        )
    });
    let replicas = candidates.iter().map(|candidate| (candidate.shard.id, candidate.node, candidate.last));
    let mut hasher = Sha256::new();
    for (owner, node, (term, replica, index)) in nodes.chain(replicas) {
        [owner, node, term, replica, index].into_iter().for_each(|number| hasher.update(number.to_le_bytes()));
    }
    hasher.finalize().iter().take(8).fold(0, |id: u64, &byte| id << 8 | u64::from(byte)).max(1)
}

fn check_reports(reports: &[SurvivorReport]) -> Result<()> {
    for pair in reports.windows(2) {
        let (first, second) = (node_id(&pair[0]), node_id(&pair[1]));
        if pair[0].cluster_id != pair[1].cluster_id {
            return Err(Error::invalid(format!("the reports of nodes {first} and {second} are of different clusters")));
        } else if first == second {
            return Err(Error::invalid(format!("there are two reports of node {first}")));
        }
    }
    Ok(())
}

/// Leaves the survivors as the only members, all of them voters of the catalog. Returns the others.
fn remove_lost_nodes(catalog: &mut CatalogState, reports: &[SurvivorReport]) -> Vec<u64> {
    for node in reports.iter().filter_map(|report| report.node.as_ref()) {
        if catalog.nodes.iter().all(|known| known.id != node.id) {
            catalog.nodes.push(NodeRecord { feature_level: catalog.feature_level, ..node.clone() });
        }
    }
    catalog.nodes.sort_by_key(|node| node.id);
    catalog.catalog_placement = reports.iter().map(node_id).collect();
    catalog.position = Some(founding_position(&catalog.catalog_placement));
    let mut lost = Vec::new();
    for node in &mut catalog.nodes {
        let survives = catalog.catalog_placement.contains(&node.id);
        lost.extend((!survives && node.state() != NodeState::Removed).then_some(node.id));
        node.set_state(if survives { NodeState::Active } else { NodeState::Removed });
    }
    lost
}

/// A job's progress may count rows that are lost, and it would go on to delete their files.
fn fail_imports(catalog: &mut CatalogState) -> Vec<u64> {
    let mut failed = Vec::new();
    for job in catalog.imports.iter_mut().filter(|job| job.state() == ImportState::Running) {
        job.set_state(ImportState::Failed);
        job.error = "the cluster was recovered from a lost majority; import the files again".to_owned();
        failed.push(job.job_id);
    }
    failed
}

/// Each gets a new id, so that nothing that is known of a former shard applies to it.
fn plan_shards(candidates: &[Candidate], catalog: &CatalogState) -> Vec<PlannedShard> {
    let known = || candidates.iter().map(|found| &found.shard).chain(catalog.shards.iter().map(Route::described));
    let first_id = known().map(|shard| shard.id).fold(catalog.last_shard_id, u64::max) + 1;
    let epoch = known().map(|shard| shard.epoch).max().unwrap_or(0) + 1;
    let tables: Vec<Table> = catalog.tables.iter().cloned().map(Table::new).collect();
    let survivors = &catalog.catalog_placement;
    let plan = |(id, piece): (u64, Piece)| {
        let Piece { range, best, former_id } = piece;
        let best = best.map(|place| &candidates[place]);
        let nodes = match best {
            Some(best) => {
                let equal =
                    candidates.iter().filter(|other| (other.shard.id, other.last) == (best.shard.id, best.last));
                equal.map(|other| other.node).collect()
            }
            None => vec![survivors[id as usize % survivors.len()]],
        };
        let (start_key, end_key) = (range.start.clone().into(), range.end.clone().into());
        let descriptor = ShardDescriptor { id, epoch, keyspace: NATIVE_KEYSPACE.into(), start_key, end_key };
        let former = ShardDescriptor { id: former_id.unwrap_or(id), ..descriptor.clone() };
        let tables = tables.iter().filter(|table| table.range().overlaps(&range));
        PlannedShard {
            id,
            nodes,
            fate: best.map_or(Fate::Lost, |best| fate(best, &range, candidates, &catalog.shards)),
            contents: tables.map(|table| name_range(table, &former)).collect(),
            descriptor,
            source: best.map(|best| best.shard.id),
        }
    };
    (first_id..).zip(cut(candidates, &catalog.shards)).map(plan).collect()
}

impl Plan {
    pub(super) fn new(mut reports: Vec<SurvivorReport>) -> Result<Self> {
        reports.sort_by_key(node_id);
        check_reports(&reports)?;
        let catalogs = reports.iter().filter_map(|report| Some((node_id(report), report.catalog.as_ref()?)));
        let (catalog_node, catalog) = catalogs
            .max_by_key(|(_, catalog)| last_entry(catalog.position.as_ref()))
            .ok_or_else(|| Error::conflict("no survivor has a copy of the catalog; restore a backup instead"))?;
        let candidates = candidates_of(&reports);

        let mut catalog = catalog.clone();
        let schemas = candidates.iter().filter_map(|candidate| candidate.replica.schemas.as_ref());
        let tables_from_shards = super::schemas::catch_up(&mut catalog, schemas);
        let (lost_nodes, failed_imports) = (remove_lost_nodes(&mut catalog, &reports), fail_imports(&mut catalog));
        let shards = plan_shards(&candidates, &catalog);
        let route = |shard: &PlannedShard| ShardRoute {
            placement: shard.nodes.clone(),
            ..ShardRoute::founded(shard.descriptor.clone(), &founding_position(&shard.nodes))
        };
        catalog.shards = shards.iter().map(route).collect();
        catalog.last_shard_id = shards.last().map_or(catalog.last_shard_id, |last| last.id);
        Ok(Self {
            survivors: catalog.catalog_placement.clone(),
            lost_nodes,
            catalog_node,
            tables_from_shards,
            failed_imports,
            shards,
            done_here: false,
            cluster_id: new_cluster_id(&reports, &candidates),
            catalog,
            high_water_version: candidates.iter().map(|found| found.replica.high_water_version).max().unwrap_or(0),
        })
    }

    /// Refuses unless the operator has named the lost nodes, and has allowed any shard to be emptied.
    pub(super) fn check_consent(&self, lost_nodes: &[u64], empty_lost_shards: bool) -> Result<()> {
        if self.lost_nodes.is_empty() {
            return Err(Error::conflict("no node is lost, so there is nothing to recover; start the nodes"));
        } else if !lost_nodes.iter().collect::<BTreeSet<_>>().into_iter().eq(&self.lost_nodes) {
            return Err(Error::invalid(format!(
                "the nodes without a report are {:?}, not {lost_nodes:?}; give every survivor's report, and name all others",
                self.lost_nodes
            )));
        }
        let lost: Vec<&PlannedShard> = self.shards.iter().filter(|shard| shard.fate == Fate::Lost).collect();
        if lost.is_empty() || empty_lost_shards {
            return Ok(());
        }
        let names: Vec<String> = lost.into_iter().map(PlannedShard::name).collect();
        Err(Error::conflict(format!(
            "no replica survives of {}; to go on without those rows, add --empty-lost-shards",
            names.join(", ")
        )))
    }

    pub(super) fn refounding(&self, shard: &PlannedShard) -> Refounding {
        Refounding {
            descriptor: shard.descriptor.clone(),
            position: founding_position(&shard.nodes),
            source: shard.source,
            high_water_version: self.high_water_version,
        }
    }
}

impl PlannedShard {
    /// What it was, for people.
    pub fn name(&self) -> String {
        if self.contents.is_empty() { "a range with no known table".to_owned() } else { self.contents.join(", ") }
    }
}

#[cfg(test)]
mod tests {
    use concord_codec::KeyRange;
    use concord_proto::internal::{LogId, Position, SurvivingReplica};

    use super::*;

    fn key(letter: &str) -> bytes::Bytes {
        let all = KeyRange::of_keyspace(NATIVE_KEYSPACE);
        match letter {
            "<" => all.start.into(),
            ">" => all.end.into(),
            _ => [&all.start[..], letter.as_bytes()].concat().into(),
        }
    }

    /// A replica of a shard with voters on nodes 1 to 5, whose last entry has this term and index.
    fn replica(id: u64, epoch: u64, [start, end]: [&str; 2], (term, index): (u64, u64)) -> SurvivingReplica {
        let last = Some(LogId { term, replica: 0, index });
        let descriptor = ShardDescriptor { id, epoch, start_key: key(start), end_key: key(end), ..Default::default() };
        SurvivingReplica {
            descriptor: Some(descriptor),
            position: Some(Position { applied: last, ..founding_position(&[1, 2, 3, 4, 5]) }),
            origin_shard: id,
            origin_entry: last,
            ..Default::default()
        }
    }

    /// For each new shard: its source, its nodes and its fate. The survivors are nodes 1, 2 and so on.
    fn plan(survivors: Vec<Vec<SurvivingReplica>>) -> Vec<(Option<u64>, Vec<u64>, Fate)> {
        let report = |(id, replicas): (u64, Vec<SurvivingReplica>)| SurvivorReport {
            node: Some(NodeRecord { id, ..Default::default() }),
            catalog: Some(crate::catalog::founding_state(NodeRecord::default())),
            replicas,
            ..Default::default()
        };
        let plan = Plan::new((1..).zip(survivors).map(report).collect()).unwrap();
        plan.shards.into_iter().map(|shard| (shard.source, shard.nodes, shard.fate)).collect()
    }

    #[test]
    fn the_most_advanced_replicas_go_on_and_half_of_the_voters_have_everything() {
        let at = |term, index| vec![replica(2, 1, ["<", ">"], (term, index))];
        assert_eq!(plan(vec![at(2, 90), at(3, 50)]), [(Some(2), vec![2], Fate::MayLackWrites)]);
        assert_eq!(plan(vec![at(3, 50), at(3, 40), at(3, 50)]), [(Some(2), vec![1, 3], Fate::Whole)]);
    }

    #[test]
    fn a_parent_from_before_a_split_stands_in_for_the_lost_half_only() {
        let (old, left) = (replica(2, 1, ["<", ">"], (2, 20)), replica(2, 2, ["<", "m"], (2, 30)));
        let expected = [(Some(2), vec![2], Fate::MayLackWrites), (Some(2), vec![1], Fate::Outdated)];
        assert_eq!(plan(vec![vec![old], vec![left.clone()]]), expected);
        assert_eq!(plan(vec![vec![left]])[1], (None, vec![1], Fate::Lost));
    }

    #[test]
    fn a_split_or_merge_that_was_never_committed_loses_despite_its_epoch() {
        let parent = replica(2, 2, ["<", "m"], (2, 21));
        let child = replica(3, 2, ["m", ">"], (1, 10));
        let child = SurvivingReplica { origin_shard: 2, origin_entry: parent.origin_entry, ..child };
        let later = replica(2, 1, ["<", ">"], (3, 40));
        assert_eq!(plan(vec![vec![parent, child], vec![later]]), [(Some(2), vec![2], Fate::MayLackWrites)]);

        let absorbed = Vec::from_iter(replica(3, 2, ["m", ">"], (2, 15)).descriptor);
        let merged = SurvivingReplica { absorbed, ..replica(2, 9, ["<", ">"], (2, 30)) };
        let [frozen, thawed] = [3, 4].map(|epoch| replica(3, epoch, ["m", ">"], (2, 15 + epoch)));
        assert_eq!(plan(vec![vec![merged.clone()], vec![frozen]]), [(Some(2), vec![1], Fate::MayLackWrites)]);
        let expected = [(Some(2), vec![1], Fate::Outdated), (Some(3), vec![2], Fate::MayLackWrites)];
        assert_eq!(plan(vec![vec![merged], vec![thawed]]), expected);
    }
}
