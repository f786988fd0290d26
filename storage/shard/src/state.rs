//! The part of a shard's state that only schema changes and file updates touch, and its encoding.

use std::collections::BTreeMap;
use std::sync::Arc;

use concord_codec::{KeyRange, Table};
use concord_fts::IndexKey;
use concord_proto::FEATURE_LEVEL_MULTI_COLUMN;
use concord_proto::internal::{Merge, Refusal, SchemaSet, ShardDescriptor, ShardMeta};
use concord_proto::v1::FullTextIndexDef;

use crate::FtsLevels;

/// The keys that a shard has.
pub fn range_of(descriptor: &ShardDescriptor) -> KeyRange {
    KeyRange::new(&descriptor.start_key, &descriptor.end_key)
}

/// A shard's copy of the catalog's tables.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schemas {
    pub version: u64,
    pub feature_level: u32,
    pub tables: BTreeMap<i64, Arc<Table>>,
}

impl Schemas {
    /// Keeps the tables that can have rows in `range`.
    pub fn new(set: SchemaSet, range: &KeyRange) -> Self {
        let tables = set.tables.into_iter().map(Table::new).filter(|table| table.range().overlaps(range));
        let tables = tables.map(|table| (table.table_id, Arc::new(table))).collect();
        Self { version: set.version, feature_level: set.feature_level, tables }
    }

    pub fn definition(&self, key: IndexKey) -> Option<&FullTextIndexDef> {
        self.tables.get(&key.table_id)?.index_by_id(key.index_id)
    }

    pub fn definitions(&self) -> impl Iterator<Item = (IndexKey, &FullTextIndexDef)> {
        self.tables.values().flat_map(|table| {
            let key = |index_id| IndexKey { table_id: table.table_id, index_id };
            table.fulltext_indexes.iter().map(move |definition| (key(definition.index_id), definition))
        })
    }

    /// Whether nodes that know only legacy metadata may still read this shard.
    pub fn is_legacy(&self) -> bool {
        self.feature_level < FEATURE_LEVEL_MULTI_COLUMN
    }
}

/// A shard's range, schemas and indexes.
#[derive(Clone, Debug, Default)]
pub struct ShardState {
    pub(crate) descriptor: ShardDescriptor,
    pub(crate) schemas: Schemas,
    pub(crate) levels: FtsLevels,
    /// Delta marks up to this one are in files.
    pub(crate) flushed_sequence: u64,
    pub(crate) merge: Option<Merge>,
}

impl ShardState {
    pub fn decode(mut meta: ShardMeta) -> Result<Self, Refusal> {
        let descriptor = meta.descriptor.take().unwrap_or_default();
        let range = range_of(&descriptor);
        let schemas = Schemas::new(meta.schemas.take().unwrap_or_default(), &range);
        let levels = FtsLevels::decode(&meta, &schemas, &range)?;
        Ok(Self { descriptor, schemas, levels, flushed_sequence: meta.flushed_sequence, merge: meta.merge })
    }

    pub fn encode(&self) -> ShardMeta {
        let Schemas { version, feature_level, ref tables } = self.schemas;
        let tables = tables.values().map(|table| (***table).clone()).collect();
        let mut meta = ShardMeta {
            descriptor: Some(self.descriptor.clone()),
            schemas: Some(SchemaSet { version, feature_level, tables }),
            flushed_sequence: self.flushed_sequence,
            merge: self.merge.clone(),
            ..ShardMeta::default()
        };
        self.levels.encode(&mut meta, self.schemas.is_legacy());
        meta
    }

    pub fn descriptor(&self) -> &ShardDescriptor {
        &self.descriptor
    }

    pub(crate) fn covers(&self, key: &[u8]) -> bool {
        self.descriptor.start_key <= key && self.descriptor.end_key > key
    }

    pub fn range(&self) -> KeyRange {
        range_of(&self.descriptor)
    }

    pub fn levels(&self) -> &FtsLevels {
        &self.levels
    }

    pub fn has_untracked_indexes(&self) -> bool {
        self.schemas.definitions().any(|(key, _)| !self.levels.has_tracked_index(key))
    }

    /// The merge that this shard is the target of.
    pub fn merging(&self) -> Option<&Merge> {
        self.merge.as_ref().filter(|_| self.frozen_by().is_none())
    }

    /// The merge that this shard is the source of. It serves nothing until that is aborted.
    pub fn frozen_by(&self) -> Option<&Merge> {
        self.merge.as_ref().filter(|merge| merge.source.as_ref().is_some_and(|source| source.id == self.descriptor.id))
    }

    pub fn table(&self, table_id: i64) -> Option<&Arc<Table>> {
        self.schemas.tables.get(&table_id)
    }

    /// Whether the catalog's tables in this shard's range, as of `version`, are news to it.
    pub fn lags_behind<'t>(&self, version: u64, feature_level: u32, tables: impl Iterator<Item = &'t Table>) -> bool {
        let versions = |table: &Table| (table.table_id, table.version);
        let same = self.schemas.tables.values().map(|table| versions(table)).eq(tables.map(versions));
        version >= self.schemas.version && !(same && feature_level == self.schemas.feature_level)
    }

    /// Refuses a request that was made for another version of a table.
    pub fn check_table(&self, table_id: i64, schema_version: u64) -> Result<&Arc<Table>, Refusal> {
        self.schemas.tables.get(&table_id).filter(|table| table.version == schema_version).ok_or_else(|| {
            Refusal::stale(format!(
                "shard {} does not have version {schema_version} of table {table_id}",
                self.descriptor.id
            ))
        })
    }

    /// Refuses a request that was routed by another key range, and any while the shard is frozen.
    pub fn check_epoch(&self, epoch: u64) -> Result<(), Refusal> {
        let ShardDescriptor { id, epoch: current, .. } = self.descriptor;
        match self.frozen_by() {
            Some(_) => Err(Refusal::stale(format!("shard {id} is being merged"))),
            None if epoch != current => Err(Refusal::stale(format!("shard {id} is at epoch {current}, not {epoch}"))),
            None => Ok(()),
        }
    }

    /// The keys of one table in this shard.
    pub fn table_range(&self, table_id: i64) -> KeyRange {
        KeyRange::of_table(&self.descriptor.keyspace, table_id).intersection(&self.range())
    }
}
