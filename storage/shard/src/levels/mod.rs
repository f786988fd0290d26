//! `FtsLevels`: the indexes that a shard tracks, each with its fixed layout and its files.
//!
//! An index's file references form one list, newest first, and the newest entry for a key wins.
//! Every tracked index agrees with the shard's definition of it: a schema change untracks the
//! others in the same step.

mod encoding;
mod reconcile;
mod reshape;
mod update;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use concord_codec::KeyRange;
use concord_fts::{IndexKey, Parser, TrackedFtsFieldLayout, TrackedFtsIndexMeta};
use concord_proto::internal::{FileInfo, FileReference, Refusal, Tracking};
use concord_proto::v1::FullTextIndexDef;

pub use self::reconcile::{Step, reconcile};
pub(crate) use self::reshape::narrow;
pub(crate) use self::update::{add_fragments, apply_update, check_term, files_of, tracking_update};

/// The keys that a reference may speak for.
pub(crate) fn bounds_of(reference: &FileReference) -> KeyRange {
    KeyRange::new(&reference.start_key, &reference.end_key)
}

/// One index of one shard.
#[derive(Clone, Debug, PartialEq)]
pub struct TrackedIndex {
    meta: TrackedFtsIndexMeta,
    parser: Parser,
    /// Tells this period of tracking from earlier ones under the same id.
    pub(crate) generation: u64,
    /// Newest first.
    pub(crate) references: Vec<FileReference>,
    /// Rows from this key on are searched by brute force alone, until the build reaches them.
    pub(crate) unbuilt_from: Option<Bytes>,
}

impl TrackedIndex {
    pub fn meta(&self) -> &TrackedFtsIndexMeta {
        &self.meta
    }

    pub fn parser(&self) -> Parser {
        self.parser
    }

    pub fn references(&self) -> &[FileReference] {
        &self.references
    }

    pub fn is_built(&self) -> bool {
        self.unbuilt_from.is_none()
    }

    pub(crate) fn tracking(&self) -> Tracking {
        let IndexKey { table_id, index_id } = self.meta.key();
        Tracking { table_id, index_id, generation: self.generation }
    }

    /// Where these references stand, side by side and unchanged, in the list.
    pub(crate) fn locate(&self, wanted: &[FileReference]) -> Option<Range<usize>> {
        let start = self.references.windows(wanted.len().max(1)).position(|window| window == wanted)?;
        Some(start..start + wanted.len())
    }

    /// Divides the table's keys in this shard into those that are built and those that are not.
    pub(crate) fn divide(&self, table: KeyRange) -> (KeyRange, KeyRange) {
        let border = self.unbuilt_from.as_deref().unwrap_or(&table.end);
        (KeyRange::new(&table.start, border), KeyRange::new(border, &table.end))
    }
}

/// The tracked indexes of a shard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FtsLevels {
    indexes: BTreeMap<IndexKey, Arc<TrackedIndex>>,
    last_generation: u64,
}

impl FtsLevels {
    pub fn has_tracked_index(&self, key: IndexKey) -> bool {
        self.indexes.contains_key(&key)
    }

    pub fn iter_tracked_indexes(&self) -> impl Iterator<Item = &Arc<TrackedIndex>> {
        self.indexes.values()
    }

    pub fn get(&self, key: IndexKey) -> Option<&Arc<TrackedIndex>> {
        self.indexes.get(&key)
    }

    pub fn of_table(&self, table_id: i64) -> impl Iterator<Item = &Arc<TrackedIndex>> {
        let key = |index_id| IndexKey { table_id, index_id };
        self.indexes.range(key(i64::MIN)..=key(i64::MAX)).map(|(_, index)| index)
    }

    /// Every listed file, once for each reference.
    pub fn files(&self) -> impl Iterator<Item = FileInfo> {
        self.indexes.values().flat_map(|index| &index.references).filter_map(|reference| reference.file)
    }

    /// Starts to track an index, with no files and with its rows from `unbuilt_from` on to build.
    /// An index that is tracked alike stays as it is; a layout never changes in place.
    pub fn track_index_meta(
        &mut self,
        meta: TrackedFtsIndexMeta,
        parser: Parser,
        unbuilt_from: Option<Bytes>,
    ) -> Result<(), Refusal> {
        match self.indexes.get(&meta.key()) {
            Some(tracked) if tracked.meta == meta && tracked.parser == parser => Ok(()),
            Some(tracked) => Err(Refusal::conflict(format!(
                "{} is tracked as {}, and cannot become {meta} without a rebuild",
                meta.key(),
                tracked.meta
            ))),
            None => {
                self.last_generation += 1;
                let index = TrackedIndex {
                    meta,
                    parser,
                    generation: self.last_generation,
                    references: Vec::new(),
                    unbuilt_from,
                };
                self.indexes.insert(index.meta.key(), Arc::new(index));
                Ok(())
            }
        }
    }

    /// Tracks an index that legacy metadata names. That names no column and no layout: the layout
    /// is `LegacyBody`, and the column is the only one of the definition.
    pub fn track_legacy_index(
        &mut self,
        key: IndexKey,
        definition: &FullTextIndexDef,
        unbuilt_from: Option<Bytes>,
    ) -> Result<(), Refusal> {
        let meta =
            TrackedFtsIndexMeta::new(key, definition.logical_col_ids().to_vec(), TrackedFtsFieldLayout::LegacyBody);
        let parser = Parser::from_name(&definition.parser_type).map_err(Refusal::invalid)?;
        self.track_index_meta(meta.map_err(Refusal::conflict)?, parser, unbuilt_from)
    }

    /// Forgets an index and its files.
    pub fn untrack(&mut self, key: IndexKey) {
        self.indexes.remove(&key);
    }

    /// The index, if it is still in the period of tracking that a proposal assumed.
    fn assumed(&mut self, tracking: Option<Tracking>) -> Result<&mut TrackedIndex, Refusal> {
        let Tracking { table_id, index_id, generation } = tracking.unwrap_or_default();
        let key = IndexKey { table_id, index_id };
        let index = self.indexes.get_mut(&key).filter(|index| index.generation == generation);
        index.map(Arc::make_mut).ok_or_else(|| Refusal::stale(format!("{key} was dropped or rebuilt meanwhile")))
    }
}
