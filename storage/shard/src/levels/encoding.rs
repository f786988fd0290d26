//! `FtsLevels` in `ShardMeta`, which is what RocksDB stores and snapshots carry. At feature level
//! 1 an index is only named, in `fts_indexes`; from level 2 on its layout is in `fts_index_metas`.

use std::sync::Arc;

use concord_codec::KeyRange;
use concord_fts::{IndexKey, Parser, TrackedFtsIndexMeta};
use concord_proto::internal::{IndexFiles, Refusal, ShardMeta, TableIndexId};

use super::FtsLevels;
use crate::state::Schemas;

pub(super) fn key_of(id: &TableIndexId) -> IndexKey {
    IndexKey { table_id: id.table_id, index_id: id.index_id }
}

pub(super) fn id_of(key: IndexKey) -> TableIndexId {
    TableIndexId { table_id: key.table_id, index_id: key.index_id }
}

impl FtsLevels {
    pub(crate) fn decode(stored: &ShardMeta, schemas: &Schemas, range: &KeyRange) -> Result<Self, Refusal> {
        // Until `fts_files` says otherwise, nothing of an index is built.
        let table_start = |key: IndexKey| {
            schemas.tables.get(&key.table_id).map(|table| table.range().intersection(range).start.into())
        };
        let mut levels = Self { last_generation: stored.last_generation, ..Self::default() };
        for meta in &stored.fts_index_metas {
            let meta = TrackedFtsIndexMeta::try_from(meta).map_err(Refusal::invalid)?;
            if let Some(definition) = schemas.definition(meta.key()) {
                let parser = Parser::from_name(&definition.parser_type).map_err(Refusal::invalid)?;
                let unbuilt_from = table_start(meta.key());
                levels.track_index_meta(meta, parser, unbuilt_from)?;
            }
        }
        for key in stored.fts_indexes.iter().map(key_of) {
            // A definition of several columns cannot describe `body`, so the index is left to be rebuilt.
            let definition = schemas.definition(key).filter(|definition| definition.logical_col_ids().len() == 1);
            if let Some(definition) = definition.filter(|_| !levels.has_tracked_index(key)) {
                levels.track_legacy_index(key, definition, table_start(key))?;
            }
        }
        for files in &stored.fts_files {
            let tracking = files.index.unwrap_or_default();
            let key = IndexKey { table_id: tracking.table_id, index_id: tracking.index_id };
            if let Some(index) = levels.indexes.get_mut(&key).map(Arc::make_mut) {
                index.parser = Parser::from_name(&files.parser_type).map_err(Refusal::invalid)?;
                index.generation = tracking.generation;
                index.references.clone_from(&files.references);
                index.unbuilt_from.clone_from(&files.unbuilt_from);
            }
        }
        levels.last_generation =
            levels.indexes.values().map(|index| index.generation).fold(stored.last_generation, u64::max);
        levels.untrack_outdated(schemas.definitions()).map_err(Refusal::invalid)?;
        Ok(levels)
    }

    pub(crate) fn encode(&self, stored: &mut ShardMeta, legacy: bool) {
        stored.last_generation = self.last_generation;
        for (&key, index) in &self.indexes {
            if legacy {
                stored.fts_indexes.push(id_of(key));
            } else {
                stored.fts_index_metas.push((&index.meta).into());
            }
            stored.fts_files.push(IndexFiles {
                index: Some(index.tracking()),
                parser_type: index.parser.versioned_name(),
                references: index.references.clone(),
                unbuilt_from: index.unbuilt_from.clone(),
            });
        }
    }
}
