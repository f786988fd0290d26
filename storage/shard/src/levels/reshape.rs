//! `FtsLevels` across a split, a merge or a restore. Layouts are copied exactly, and no file is touched.

use std::sync::Arc;

use concord_codec::KeyRange;
use concord_proto::internal::{FileReference, IndexFiles, Refusal};

use super::{FtsLevels, TrackedIndex, bounds_of};

impl FtsLevels {
    /// The share of a shard with `range` in `keyspace`.
    pub(crate) fn narrowed(&self, keyspace: &[u8], range: &KeyRange) -> Self {
        let share = |index: &TrackedIndex| {
            let table = KeyRange::of_table(keyspace, index.meta.key().table_id).intersection(range);
            let references = index.references.iter().filter_map(|reference| narrow(reference, &table)).collect();
            let unbuilt = index.unbuilt_from.as_ref().map(|from| KeyRange::new(from, &table.end).intersection(&table));
            let unbuilt_from = unbuilt.filter(|unbuilt| !unbuilt.is_empty()).map(|unbuilt| unbuilt.start.into());
            (!table.is_empty()).then(|| Arc::new(TrackedIndex { references, unbuilt_from, ..index.clone() }))
        };
        let indexes = self.indexes.iter().filter_map(|(&key, index)| Some((key, share(index)?))).collect();
        Self { indexes, last_generation: self.last_generation }
    }

    /// A hard error if two shards track one index differently.
    pub(crate) fn check_same_layouts(&self, other: &Self) -> Result<(), Refusal> {
        for (key, left) in &self.indexes {
            if let Some(right) =
                other.get(*key).filter(|right| (&right.meta, right.parser) != (&left.meta, left.parser))
            {
                let describe = |index: &TrackedIndex| format!("{} with parser {}", index.meta, index.parser.name());
                return Err(Refusal::conflict(format!(
                    "the shards cannot be merged: {key} is {} in the left one, and {} in the right one; rebuild the index",
                    describe(left),
                    describe(right)
                )));
            }
        }
        Ok(())
    }

    /// Whether both shards track the same indexes of a table, and have built them.
    pub(crate) fn agree_on_table(&self, other: &Self, table_id: i64) -> bool {
        let built =
            |levels: &Self| levels.of_table(table_id).map(|index| index.is_built().then(|| index.meta.key())).collect();
        let (left, right): (Option<Vec<_>>, Option<Vec<_>>) = (built(self), built(other));
        left.is_some() && left == right
    }

    /// Gives each index of a table these files for `range`, in place of what it had there.
    pub(crate) fn replace_range(
        &mut self,
        table_id: i64,
        range: &KeyRange,
        files: &[IndexFiles],
    ) -> Result<(), Refusal> {
        if !self.of_table(table_id).map(|index| Some(index.tracking())).eq(files.iter().map(|files| files.index)) {
            return Err(Refusal::stale("the tracked indexes changed while their files were copied"));
        }
        let outside = [KeyRange::new(b"", &range.start), KeyRange::new(&range.end, [u8::MAX])];
        for files in files {
            // A step of a build that is under way may have seen only some of the range's rows.
            self.last_generation += 1;
            let generation = self.last_generation;
            let index = self.assumed(files.index)?;
            let kept = outside.iter().flat_map(|side| index.references.iter().filter_map(move |old| narrow(old, side)));
            let references = kept.chain(files.references.iter().cloned()).collect();
            let unbuilt_from = index.unbuilt_from.iter().chain(&files.unbuilt_from).min().cloned();
            (index.generation, index.references, index.unbuilt_from) = (generation, references, unbuilt_from);
        }
        Ok(())
    }

    /// Takes in the right neighbour's files. Bounds stay as narrow as they are: a file that both
    /// shards had may hold rows that one of them has deleted and compacted away.
    pub(crate) fn absorb(&mut self, source: &Self) {
        self.last_generation = self.last_generation.max(source.last_generation);
        for (&key, index) in &source.indexes {
            let extend =
                |own: &mut Arc<TrackedIndex>| Arc::make_mut(own).references.extend_from_slice(&index.references);
            self.indexes.entry(key).and_modify(extend).or_insert_with(|| index.clone());
            if let Some(index) = self.indexes.get_mut(&key).filter(|_| concord_hooks::planted("merge-widens-bounds")) {
                Arc::make_mut(index)
                    .references
                    .iter_mut()
                    .for_each(|reference| reference.end_key = vec![u8::MAX].into());
            }
        }
    }
}

/// The part of a reference that lies in `range`, if any does.
pub(crate) fn narrow(reference: &FileReference, range: &KeyRange) -> Option<FileReference> {
    let (before, after) = (bounds_of(reference), bounds_of(reference).intersection(range));
    let narrowed = reference.narrowed || after != before;
    (!after.is_empty()).then(|| FileReference {
        start_key: after.start.into(),
        end_key: after.end.into(),
        narrowed,
        ..reference.clone()
    })
}
