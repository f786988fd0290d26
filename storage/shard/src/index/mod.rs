//! An index as one view sees it: its files and its delta, as parts in which every replaced row is dead.
//!
//! Nothing here is replicated, and apply does none of it. The first search after a change brings
//! the parts of the search before up to date, so a shard that nobody searches pays nothing.

mod memory;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use concord_codec::KeyRange;
use concord_fts::{IndexKey, Part};
use concord_proto::internal::FileReference;

use self::memory::{MemoryPart, MemoryParts, UnindexedRow, between, weigh};
use crate::delta::{DeltaBatch, newest_rows};
use crate::levels::bounds_of;
use crate::{Fault, FileStore, ReadError, Shard, ShardState, ShardView, TrackedIndex};

/// Cutting this many new rows takes about as long as a search does.
const QUICK_ROWS_MAX: usize = 64;

/// Every live row of a table in a shard, each in exactly one of three places.
pub(crate) struct IndexView {
    pub tracked: Arc<TrackedIndex>,
    /// Largest first, as those raise a search's floor the most.
    pub parts: Vec<Arc<Part>>,
    /// The newest rows.
    pub unindexed: Vec<Arc<UnindexedRow>>,
    /// Rows here are read from RocksDB.
    pub unbuilt: KeyRange,
    /// Of the view that this belongs to: its newest mark, and its newest flushed one.
    sequences: (u64, u64),
    origin: Origin,
    wants_merge: AtomicBool,
}

/// Parts can be brought up to date only while this stays the same.
#[derive(Clone, Copy, Default, PartialEq)]
struct Origin {
    lineage: u64,
    generation: u64,
    tamperings: u64,
}

impl Origin {
    fn of(view: &ShardView, tracked: &TrackedIndex) -> Self {
        Self { lineage: view.lineage, generation: tracked.generation, tamperings: view.engine().files.tamperings() }
    }
}

impl IndexView {
    /// Whether the view has the same files, so that only its delta can have grown.
    fn has_files_of(&self, view: &ShardView, tracked: &Arc<TrackedIndex>) -> bool {
        (self.sequences.1, self.origin) == (view.sequences().1, Origin::of(view, tracked))
            && Arc::ptr_eq(&self.tracked, tracked)
    }
}

/// A view of a shard, with one index ready to search in it.
#[derive(Clone)]
pub struct PinnedIndex {
    pub(crate) view: Arc<ShardView>,
    pub(crate) index: Arc<IndexView>,
}

impl PinnedIndex {
    pub fn view(&self) -> &Arc<ShardView> {
        &self.view
    }

    /// The live rows that are in a segment.
    pub fn indexed_rows(&self) -> u64 {
        self.index.parts.iter().map(|part| u64::from(part.rows())).sum()
    }

    /// Whether to call [`Shard::merge_delta`] beside the search. Only one search of a view is told so.
    pub fn take_wish_to_merge(&self) -> bool {
        self.index.wants_merge.load(Ordering::Relaxed) && self.index.wants_merge.swap(false, Ordering::Relaxed)
    }
}

impl Shard {
    /// Pins the newest view. This may open files and index the delta.
    pub fn pin_index(&self, key: IndexKey) -> Result<PinnedIndex, ReadError> {
        if !self.view().state.levels.has_tracked_index(key) {
            return Err(ReadError::NotTracked(key));
        }
        let cache = self.indexes.lock().entry(key).or_default().clone();
        // The view is taken under this lock, so the cache never has to go back in time.
        let mut cache = cache.lock();
        cache.pin_if_current(self.view(), key).map_or_else(|| cache.pin(self.view_with_whole_delta(), key), Ok)
    }

    /// Like [`Self::pin_index`], but only if that takes little work and no waiting.
    pub fn try_pin_index(&self, key: IndexKey) -> Option<PinnedIndex> {
        let cache = self.indexes.lock().get(&key)?.clone();
        let mut cache = cache.try_lock()?;
        cache.pin_if_current(self.view(), key).or_else(|| {
            let (view, batches) = self.view_with_whole_delta();
            cache.is_near(&view, &batches, key).then(|| cache.pin((view, batches), key).ok())?
        })
    }

    fn view_with_whole_delta(&self) -> (Arc<ShardView>, Vec<Arc<DeltaBatch>>) {
        self.view_with_delta(if concord_hooks::planted("search-omits-delta") { u64::MAX } else { 0 })
    }

    /// Whether [`Self::merge_delta`] is running.
    pub fn is_merging_delta(&self) -> bool {
        self.merging.is_locked()
    }

    /// Makes one segment in memory of an index's newest rows and segments, if that is due. Searches go on meanwhile.
    pub fn merge_delta(&self, key: IndexKey) -> Result<(), Fault> {
        let (Some(_only_one), Some(cache)) = (self.merging.try_lock(), self.indexes.lock().get(&key).cloned()) else {
            return Ok(());
        };
        let due = |cache: &IndexCache| {
            Some((cache.current.as_ref()?.tracked.clone(), cache.origin, cache.memory.due_merge()?))
        };
        let Some((tracked, origin, (marks, range))) = due(&cache.lock()) else { return Ok(()) };
        let (_, batches) = self.view_with_delta(marks.after);
        let Some(mut merged) = MemoryPart::new(&tracked, marks, &batches, &range)? else { return Ok(()) };

        let mut cache = cache.lock();
        let (view, later) = self.view_with_delta(marks.last);
        // Otherwise some of the batches, those merged or those since, may be gone.
        if cache.origin == origin && view.lineage == origin.lineage && view.state.flushed_sequence <= marks.after {
            let hiding = newest_rows(between(&later, marks.last, cache.hidden_sequence), key.table_id, &range);
            merged.part.hide_keys(hiding.into_iter().map(|row| &row.key[..]));
            cache.memory.replace(merged);
        }
        Ok(())
    }

    /// Lets go of dropped indexes, replaced files and flushed rows, even if no search comes.
    pub(crate) fn release_outdated_indexes(&self, state: &ShardState) {
        self.indexes.lock().retain(|&key, cache| {
            let Some(tracked) = state.levels.get(key) else { return false };
            if let Some(mut cache) = cache.try_lock() {
                cache.release_outdated(tracked, state.flushed_sequence);
            }
            true
        });
    }
}

/// One file reference, as the cache last saw it.
struct FilePart {
    file_id: u64,
    part: Arc<Part>,
}

/// The parts of one index, kept from one search to the next.
#[derive(Default)]
pub(crate) struct IndexCache {
    origin: Origin,
    /// Newest first.
    files: Vec<FilePart>,
    memory: MemoryParts,
    /// Keys written up to this mark are dead in all older parts.
    hidden_sequence: u64,
    current: Option<Arc<IndexView>>,
}

impl IndexCache {
    fn pin_if_current(&self, view: Arc<ShardView>, key: IndexKey) -> Option<PinnedIndex> {
        let tracked = view.state.levels.get(key)?;
        let index = self
            .current
            .clone()
            .filter(|index| index.sequences == view.sequences() && index.has_files_of(&view, tracked))?;
        Some(PinnedIndex { view, index })
    }

    /// Whether the view has only a few more rows than the last, which need no segment yet.
    fn is_near(&self, view: &ShardView, batches: &[Arc<DeltaBatch>], key: IndexKey) -> bool {
        let written = between(batches, self.hidden_sequence, u64::MAX).iter().flat_map(|batch| &batch.rows);
        let (weight, tracked) = (weigh(written.take(QUICK_ROWS_MAX + 1)), view.state.levels.get(key));
        self.current.as_ref().zip(tracked).is_some_and(|(index, tracked)| index.has_files_of(view, tracked))
            && weight <= QUICK_ROWS_MAX
            && self.memory.unindexed_weight + weight <= view.engine().settings.unindexed_rows_max
    }

    fn pin(
        &mut self,
        (view, batches): (Arc<ShardView>, Vec<Arc<DeltaBatch>>),
        key: IndexKey,
    ) -> Result<PinnedIndex, ReadError> {
        let tracked = view.state.levels.get(key).ok_or(ReadError::NotTracked(key))?;
        let index = self.advance(&view, tracked, &batches).inspect_err(|_| *self = Self::default())?;
        Ok(PinnedIndex { view, index })
    }

    fn release_outdated(&mut self, tracked: &Arc<TrackedIndex>, flushed_sequence: u64) {
        self.current.take_if(|index| !Arc::ptr_eq(&index.tracked, tracked) || index.sequences.1 != flushed_sequence);
        self.files.retain(|kept| tracked.references.iter().any(|reference| file_id(reference) == kept.file_id));
        self.memory.forget_flushed(flushed_sequence);
    }

    /// `batches` are the view's whole delta.
    fn advance(
        &mut self,
        view: &ShardView,
        tracked: &Arc<TrackedIndex>,
        batches: &[Arc<DeltaBatch>],
    ) -> Result<Arc<IndexView>, ReadError> {
        let origin = Origin::of(view, tracked);
        if self.origin != origin {
            *self = Self { origin, ..Self::default() };
        }
        // With no reader left, parts are then changed in place and not copied.
        self.current = None;
        let table_id = tracked.meta().key().table_id;
        let (built, unbuilt) = tracked.divide(view.state.table_range(table_id));
        let arrived = self.list_files(tracked, &built, &view.engine().files)?;

        let written = newest_rows(between(batches, self.hidden_sequence, u64::MAX), table_id, &built);
        self.memory.forget_flushed(view.state.flushed_sequence);
        let known_files = self.files.iter_mut().zip(&arrived).filter(|(_, arrived)| !**arrived);
        for part in known_files.map(|(file, _)| &mut file.part).chain(self.memory.parts_mut()) {
            part.hide_keys(written.iter().map(|row| &row.key[..]));
        }
        self.hidden_sequence = view.progress.sequence;

        self.memory.catch_up(tracked, batches, &built, view.engine().settings.unindexed_rows_max)?;
        self.hide_around_new_files(&arrived);

        let files = self.files.iter().map(|file| &file.part);
        let mut parts: Vec<_> = files.chain(self.memory.parts()).filter(|part| part.rows() > 0).cloned().collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.rows()));
        let index = Arc::new(IndexView {
            tracked: tracked.clone(),
            parts,
            unindexed: self.memory.unindexed.clone(),
            unbuilt,
            sequences: view.sequences(),
            origin,
            wants_merge: self.memory.due_merge().is_some().into(),
        });
        Ok(self.current.insert(index).clone())
    }

    /// Makes `files` follow the index's references, and says of each whether it is new.
    fn list_files(
        &mut self,
        tracked: &TrackedIndex,
        built: &KeyRange,
        store: &FileStore,
    ) -> Result<Vec<bool>, ReadError> {
        let mut known = std::mem::take(&mut self.files);
        let mut arrived = Vec::with_capacity(tracked.references.len());
        for reference in &tracked.references {
            let (file_id, range) = (file_id(reference), bounds_of(reference).intersection(built));
            let kept = known.iter().position(|file| file.file_id == file_id && *file.part.range() == range);
            arrived.push(kept.is_none());
            self.files.push(match kept {
                Some(position) => known.remove(position),
                None => FilePart { file_id, part: open_part(store, tracked, reference, range)? },
            });
        }
        Ok(arrived)
    }

    /// A new file hides what is older, and is hidden by what is newer.
    fn hide_around_new_files(&mut self, arrived: &[bool]) {
        if !arrived.contains(&true) {
            return;
        }
        for older in 0..self.files.len() {
            let (newer_files, rest) = self.files.split_at_mut(older);
            let part = &mut rest[0].part;
            for (newer, _) in newer_files.iter().zip(arrived).filter(|(_, new)| **new || arrived[older]) {
                part.hide_under(&newer.part);
            }
            if arrived[older] {
                self.memory.parts().for_each(|newer| part.hide_under(newer));
                part.hide_keys(self.memory.unindexed.iter().map(|row| &row.key[..]));
            }
        }
    }
}

fn file_id(reference: &FileReference) -> u64 {
    reference.file.map_or(0, |file| file.id)
}

/// A reference's documents in `range`, none of them hidden yet.
pub(crate) fn open_part(
    store: &FileStore,
    tracked: &TrackedIndex,
    reference: &FileReference,
    range: KeyRange,
) -> Result<Arc<Part>, ReadError> {
    let segment = store.get(&reference.file.unwrap_or_default())?.segment(tracked.meta())?;
    Ok(Arc::new(Part::new(Arc::new(segment), range)))
}
