//! The catalog: the Raft group that holds nodes, tables, the shard map and the cluster's settings.
//! Every node has a replica, so requests are resolved and routed without leaving the node. A
//! stale copy is harmless, as shards refuse an old epoch or schema version.

mod cluster;
mod imports;
mod machine;
mod restores;
mod routes;
mod schema;
mod tokens;

use std::collections::HashMap;
use std::sync::Arc;

use concord_codec::key::NATIVE_KEYSPACE;
use concord_codec::{KeyRange, Table, json};
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{CatalogState, NodeRecord, Refusal, ShardDescriptor, ShardRoute};
use concord_proto::v1::{ClusterSettings, ImportJob, ImportState, NodeState};
use concord_shard::range_of;

pub(crate) use self::cluster::{FIRST_NODE, check_level, founding_state, is_in_use};
pub(crate) use self::imports::{TASKS_MAX, is_done};
pub(crate) use self::machine::CatalogMachine;
pub(crate) use self::restores::{name_is_taken, own_index_numbers, restore_is_gone};
pub(crate) use self::routes::Route;
use crate::{Error, Result};

/// The catalog's Raft group. Shards have the ids after it.
pub(crate) const CATALOG_GROUP: u64 = 1;

/// Changes the state, and returns the id of what the command made, if anything.
fn apply(state: &mut CatalogState, command: Command) -> Result<u64, Refusal> {
    match command {
        Command::Join(node) => return cluster::join(state, node),
        Command::ReserveShardId(_) => {
            state.last_shard_id += 1;
            return Ok(state.last_shard_id);
        }
        Command::StartImport(start) => return imports::start(state, start),
        Command::BeginRestore(begin) => return restores::begin(state, begin.tables),
        Command::FinishRestore(tables) => restores::finish(state, &tables.table_ids),
        Command::AbortRestore(tables) => restores::abort(state, &tables.table_ids),
        Command::AdvanceImport(advance) => imports::advance(state, advance),
        Command::AssignImport(assign) => imports::assign(state, assign),
        Command::EndImport(end) => imports::end(state, end),
        Command::CreateToken(token) => tokens::create(state, token),
        Command::RevokeToken(name) => tokens::revoke(state, &name),
        Command::ReportNode(node) => cluster::report_node(state, node),
        Command::DrainNode(node) => cluster::drain_node(state, node),
        Command::RemoveNode(node) => cluster::remove_node(state, node),
        Command::RaiseFeatureLevel(level) => cluster::raise_feature_level(state, level),
        Command::Configure(settings) => cluster::configure(state, settings),
        Command::Place(place) => routes::place(state, place),
        Command::ReportShards(report) => {
            report.routes.into_iter().for_each(|route| routes::report(&mut state.shards, route));
            Ok(())
        }
        Command::CreateTable(request) => schema::create_table(state, request),
        Command::AlterTable(request) => schema::alter_table(state, request),
        Command::DropTable(request) => schema::drop_table(state, &request.table),
        Command::CreateIndex(spec) => schema::create_index(state, spec),
        Command::AlterIndex(spec) => schema::replace_later(state, spec, false),
        Command::RebuildIndex(request) => schema::rebuild_index(state, request),
        Command::DropIndex(request) => schema::drop_index(state, &request),
        Command::ReplaceIndex(switch) => schema::replace_index(state, switch),
    }
    .map(|()| 0)
}

/// The catalog at one point of its log.
#[derive(Default)]
pub(crate) struct Catalog {
    pub state: CatalogState,
    /// In the order of their ids, which is that of their keys.
    tables: Vec<Arc<Table>>,
    tables_by_name: HashMap<String, Arc<Table>>,
    /// Places in `state.shards`.
    routes_by_id: HashMap<u64, usize>,
}

impl Catalog {
    fn new(state: CatalogState) -> Self {
        let tables: Vec<_> = state.tables.iter().map(|schema| Arc::new(Table::new(schema.clone()))).collect();
        let tables_by_name = tables.iter().map(|table| (table.name.clone(), table.clone())).collect();
        let routes_by_id = state.shards.iter().enumerate().map(|(place, route)| (route.id(), place)).collect();
        Self { state, tables, tables_by_name, routes_by_id }
    }

    pub fn settings(&self) -> ClusterSettings {
        self.state.settings.unwrap_or_default()
    }

    pub fn node(&self, id: u64) -> Option<&NodeRecord> {
        self.state.nodes.iter().find(|node| node.id == id)
    }

    /// The nodes that were not removed.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeRecord> {
        self.state.nodes.iter().filter(|node| node.state() != NodeState::Removed)
    }

    pub fn table(&self, name: &str) -> Result<&Arc<Table>> {
        self.tables_by_name.get(name).ok_or_else(|| schema::no_table(name).into())
    }

    pub fn table_by_id(&self, table_id: i64) -> Option<&Arc<Table>> {
        self.tables.binary_search_by_key(&table_id, |table| table.table_id).ok().map(|place| &self.tables[place])
    }

    pub fn tables(&self) -> &[Arc<Table>] {
        &self.tables
    }

    pub fn tables_in<'c>(&'c self, range: &'c KeyRange) -> impl Iterator<Item = &'c Table> {
        let first = self.tables.partition_point(|table| table.range().end <= range.start);
        self.tables[first..].iter().map(|table| &**table).take_while(|table| table.range().overlaps(range))
    }

    pub fn import(&self, job_id: u64) -> Result<&ImportJob> {
        self.state.imports.iter().find(|job| job.job_id == job_id).ok_or_else(|| imports::no_job(job_id).into())
    }

    pub fn running_imports(&self) -> impl Iterator<Item = &ImportJob> {
        self.state.imports.iter().filter(|job| job.state() == ImportState::Running)
    }

    pub fn route(&self, shard_id: u64) -> Option<&ShardRoute> {
        self.routes_by_id.get(&shard_id).map(|&place| &self.state.shards[place])
    }

    /// Whether the map has a shard for every key.
    pub fn is_tiled(&self) -> bool {
        self.routes_in(&KeyRange::of_keyspace(NATIVE_KEYSPACE)).is_ok()
    }

    /// The shard that has a key.
    pub fn route_of(&self, key: &[u8]) -> Result<&ShardRoute> {
        let place = self.state.shards.partition_point(|route| route.described().end_key <= key);
        self.state.shards.get(place).filter(|route| route.described().start_key <= key).ok_or_else(gap)
    }

    /// The shards that cover `range` exactly once, in key order.
    pub fn routes_in(&self, range: &KeyRange) -> Result<&[ShardRoute]> {
        let shards = &self.state.shards;
        let first = shards.partition_point(|route| route.described().end_key <= range.start);
        let end = shards.partition_point(|route| route.described().start_key < range.end).max(first);
        let mut covered = &range.start[..];
        for descriptor in shards[first..end].iter().map(Route::described) {
            if descriptor.start_key > covered {
                return Err(gap());
            }
            covered = &descriptor.end_key;
        }
        if covered < &range.end[..] { Err(gap()) } else { Ok(&shards[first..end]) }
    }
}

fn gap() -> Error {
    Error::unavailable("the shard map is changing")
}

/// Names a shard and its part of a table, for an error message.
pub(crate) fn name_range(table: &Table, shard: &ShardDescriptor) -> String {
    let range = range_of(shard);
    let border = |key: &[u8], outer: &str| {
        let decoded = table.decode_key(key).ok().filter(|key| !(key.values.is_empty() && key.raw.is_empty()));
        decoded.map_or_else(|| outer.to_owned(), |key| format!("key {}", json::from_key(&key)))
    };
    format!(
        "shard {} (table `{}` from {} to {})",
        shard.id,
        table.name,
        border(&range.start, "its start"),
        border(&range.end, "its end")
    )
}
