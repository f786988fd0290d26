//! Reading a whole shard: to measure it, to find its old tombstones, and to check it against its
//! other replicas and itself.

use bytes::Bytes;
use concord_codec::KeyRange;
use concord_fts::{Fingerprint, IndexFile, IndexKey};
use concord_proto::internal::{ExpireTombstones, ReplicaCheck};
use prost::Message;

use crate::apply::Tombstone;
use crate::delta::mark_range;
use crate::store::Family;
use crate::{Fault, ReadError, Shard, ShardView};

/// The most keys that are remembered on the way to the middle one.
const SAMPLES_MAX: usize = 1024;
const EXPIRY_BYTES_MAX: usize = 1 << 20;

/// A shard's rows, counted.
pub struct Measurement {
    pub bytes: u64,
    /// A key with about half of the bytes before it; `None` for fewer than two rows.
    pub middle: Option<Vec<u8>>,
}

impl ShardView {
    pub fn measure(&self) -> Result<Measurement, Fault> {
        let (mut bytes, mut step, mut samples) = (0, 1, Vec::<(u64, Vec<u8>)>::new());
        self.scan(&self.state.range(), |key, _, cells| {
            if bytes >= samples.last().map_or(0, |(before, _)| *before) + step {
                samples.push((bytes, key.to_vec()));
            }
            if samples.len() == SAMPLES_MAX {
                samples = samples.drain(..).step_by(2).collect();
                step = 2 * bytes / SAMPLES_MAX as u64;
            }
            bytes += (key.len() + cells.len()) as u64;
            Ok::<_, Fault>(true)
        })?;
        let middle = samples.into_iter().min_by_key(|(before, _)| before.abs_diff(bytes / 2)).map(|(_, key)| key);
        Ok(Measurement { bytes, middle })
    }

    /// Adds a family's records to a checksum, and counts them.
    fn sum(&self, family: Family, range: &KeyRange, checksum: &mut crc32fast::Hasher) -> Result<u64, Fault> {
        let mut records = 0;
        self.for_each(family, range, |key, value| {
            for part in [&(key.len() as u32).to_le_bytes(), key, &(value.len() as u32).to_le_bytes(), value] {
                checksum.update(part);
            }
            records += 1;
            Ok::<_, Fault>(true)
        })?;
        Ok(records)
    }
}

impl Shard {
    /// The command that removes some tombstones from before this reading of the clock, if there are any.
    pub fn expired_tombstones(&self, deleted_before: u64) -> Result<Option<ExpireTombstones>, Fault> {
        let (view, mut keys, mut bytes) = (self.view(), Vec::new(), 0);
        view.for_each(Family::Tombstones, &view.state.range(), |key, stored| {
            if Tombstone::decode(stored)?.deleted_at < deleted_before {
                keys.push(Bytes::copy_from_slice(key));
                bytes += key.len();
            }
            Ok::<_, Fault>(bytes < EXPIRY_BYTES_MAX)
        })?;
        Ok((!keys.is_empty()).then_some(ExpireTombstones { deleted_before, keys }))
    }

    /// Checksums of a checkpoint's view, which are equal on all replicas, and whatever is wrong
    /// with this replica's indexes now. `None` if the checkpoint has not been applied.
    pub fn check(&self, checkpoint: u64) -> Result<Option<ReplicaCheck>, Fault> {
        let Some(view) = self.take_checkpoint(checkpoint) else { return Ok(None) };
        let (mut rows_sum, mut metadata_sum) = (crc32fast::Hasher::new(), crc32fast::Hasher::new());
        let rows = view.sum(Family::Rows, &view.state.range(), &mut rows_sum)?;
        view.sum(Family::Tombstones, &view.state.range(), &mut rows_sum)?;
        view.sum(Family::Marks, &mark_range(self.id), &mut metadata_sum)?;
        metadata_sum.update(&view.header().encode_to_vec());

        let (files, mut problems) = (&self.engine.files, Vec::new());
        // A restore brings rows ahead of their index files.
        let is_whole = |key: &IndexKey| view.state.table(key.table_id).is_none_or(|table| !table.is_restoring());
        for key in view.state.levels.iter_tracked_indexes().map(|index| index.meta().key()).filter(is_whole) {
            match files.unless_tampered(files.notice_tampering(), || self.check_index(key)) {
                Ok(problem) => problems.extend(problem),
                Err(ReadError::NotTracked(_)) => {}
                Err(error) => problems.push(format!("{key} cannot be read: {error}")),
            }
        }
        Ok(Some(ReplicaCheck {
            rows,
            rows_crc32: rows_sum.finalize(),
            metadata_crc32: metadata_sum.finalize(),
            problems,
        }))
    }

    fn check_index(&self, key: IndexKey) -> Result<Option<String>, ReadError> {
        let pinned = self.pin_index(key)?;
        let (index, tracked) = (&pinned.index, &pinned.index.tracked);
        let _hold = self.engine.files.hold(tracked.references.iter().filter_map(|reference| Some(reference.file?.id)));
        for info in tracked.references.iter().filter_map(|reference| reference.file) {
            // The file was verified when it was opened, but the disk may have changed it since.
            if self.engine.files.is_open(info.id) {
                IndexFile::open(&self.engine.files.path(info.id), &info)?;
            }
        }
        let (mut of_rows, mut of_index) = (Fingerprint::default(), Fingerprint::default());
        let (built, _) = tracked.divide(pinned.view.state.table_range(key.table_id));
        pinned.view.scan(&built, |key, _, cells| {
            of_rows.add_row(tracked.meta(), tracked.parser(), key, cells)?;
            Ok::<_, Fault>(true)
        })?;
        let row = |key: &[u8]| Ok::<_, ReadError>(pinned.view.with_row(key, |_, row| row.to_vec())?);
        index.parts.iter().try_for_each(|part| of_index.add_part(part, row))?;
        for row in &index.unindexed {
            row.text
                .iter()
                .try_for_each(|(cells, _)| of_index.add_row(tracked.meta(), tracked.parser(), &row.key, cells))?;
        }
        Ok((of_rows != of_index)
            .then(|| format!("{key}, with {} rows, differs from the table's {}", of_index.rows, of_rows.rows)))
    }
}
