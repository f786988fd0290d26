//! The leader's work on index files. Each job reads a fixed view, writes its files, and ends in an
//! `FtsUpdate` that names what it assumed. Nothing changes until that update is applied.

mod fragments;
mod plan;
mod restore;

use std::sync::Arc;

use bytes::Bytes;
use concord_codec::KeyRange;
use concord_fts::{FileError, FileWriter, IndexKey, SegmentInfo, SourceRow, cut_evenly};
use concord_proto::internal::flush::Output;
use concord_proto::internal::fts_update::Files;
use concord_proto::internal::{BuildStep, Compaction, FileInfo, FileReference, Flush, FtsUpdate};

pub use self::plan::Urgency;
use crate::delta::{DeltaBatch, DeltaRow, newest_rows};
use crate::index::open_part;
use crate::levels::{bounds_of, tracking_update};
use crate::{Fault, FileHold, IncomingFile, ReadError, Shard, ShardView, TrackedIndex};

const FLUSHED_LEVEL: u32 = 0;
const DEDICATED_LEVEL: u32 = 1;
/// Keeps a segment's key list and a merge's tables small, however short the rows.
const FILE_DOCUMENTS_MAX: u64 = 4 << 20;

/// A piece of work for a shard's leader.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// Tracks the indexes that are defined and not tracked, and starts the listed ones anew.
    Track { lost: Vec<IndexKey> },
    /// Moves the oldest part of the delta into one file for all indexes.
    Flush,
    /// Indexes the next rows that an index's build has not reached.
    Build(IndexKey),
    /// Merges references that are neighbours in an index's list.
    Compact { index: IndexKey, inputs: Vec<FileReference> },
}

/// A finished job. Its files must be on a majority before its update is proposed.
#[derive(Default)]
pub struct Prepared {
    pub update: FtsUpdate,
    pub files: Vec<FileInfo>,
    holds: Vec<FileHold>,
}

type Writer = FileWriter<IncomingFile>;

impl Prepared {
    /// Ends a file, and adds it to the node's store.
    fn keep(&mut self, writer: Writer) -> Result<FileInfo, Fault> {
        let (output, file) = writer.finish(rand::random())?;
        self.holds.push(output.commit(&file)?);
        self.files.push(file);
        Ok(file)
    }

    /// Writes one file with the delta's rows in `within`, and returns a reference for each of `indexes`.
    pub(crate) fn write_delta<'i>(
        &mut self,
        view: &ShardView,
        batches: &[Arc<DeltaBatch>],
        indexes: impl Iterator<Item = &'i Arc<TrackedIndex>>,
        within: &KeyRange,
    ) -> Result<Vec<Option<FileReference>>, Fault> {
        self.write_file(view, FLUSHED_LEVEL, |writer| {
            let add = |index: &Arc<TrackedIndex>| {
                let table_id = index.meta().key().table_id;
                let rows = newest_rows(batches, table_id, &view.state.table_range(table_id).intersection(within));
                let rows: Vec<_> = rows.into_iter().map(DeltaRow::source).collect();
                if rows.is_empty() { Ok(None) } else { writer.add_rows(index.meta(), index.parser(), &rows) }
            };
            indexes.map(add).collect()
        })
    }

    /// Writes one file, unless `fill` adds no segment, and returns a reference for each that it adds.
    fn write_file(
        &mut self,
        view: &ShardView,
        level: u32,
        fill: impl FnOnce(&mut Writer) -> Result<Vec<Option<SegmentInfo>>, FileError>,
    ) -> Result<Vec<Option<FileReference>>, Fault> {
        let mut writer = FileWriter::new(view.engine().files.create()?);
        let segments = fill(&mut writer)?;
        let file = if segments.iter().any(Option::is_some) { Some(self.keep(writer)?) } else { None };
        let reference = |SegmentInfo { range, documents, deleted_keys, bytes }| FileReference {
            file,
            start_key: range.start.into(),
            end_key: range.end.into(),
            level,
            run: self.files[0].id,
            documents,
            deleted_keys,
            bytes,
            narrowed: false,
        };
        Ok(segments.into_iter().map(|segment| segment.map(reference)).collect())
    }
}

impl Shard {
    /// Does a job, or returns `None` if there is nothing to do.
    pub fn prepare(&self, job: &Job) -> Result<Option<Prepared>, ReadError> {
        // Otherwise damage could go into a new file, under a checksum that fits it.
        let files = &self.engine.files;
        files.unless_tampered(files.notice_tampering(), || self.run_job(job))
    }

    fn run_job(&self, job: &Job) -> Result<Option<Prepared>, ReadError> {
        let (view, mut batches) = self.view_with_delta(if *job == Job::Flush { 0 } else { u64::MAX });
        let tracked = |key: &IndexKey| view.state.levels.get(*key).ok_or(ReadError::NotTracked(*key));
        let mut prepared = Prepared::default();
        match job {
            Job::Track { lost } => prepared.update = tracking_update(&view.state, lost).unwrap_or_default(),
            Job::Flush => {
                let mut bytes = 0;
                batches.retain(|batch| {
                    bytes += batch.bytes;
                    bytes - batch.bytes < self.engine.settings.flush_bytes
                });
                prepared.update.files = flush(&view, &batches, &mut prepared)?.map(Files::Flush);
            }
            Job::Build(key) => {
                prepared.update.files = build(&view, tracked(key)?, &mut prepared)?.map(Files::BuildStep)
            }
            Job::Compact { index, inputs } => {
                prepared.update.files = compact(&view, tracked(index)?, inputs, &mut prepared)?.map(Files::Compaction);
            }
        }
        if prepared.update == FtsUpdate::default() {
            return Ok(None);
        }
        prepared.update.epoch = view.state.descriptor.epoch;
        Ok(Some(prepared))
    }
}

fn flush(view: &ShardView, batches: &[Arc<DeltaBatch>], prepared: &mut Prepared) -> Result<Option<Flush>, Fault> {
    let Some(last) = batches.last() else { return Ok(None) };
    let indexes = || view.state.levels.iter_tracked_indexes();
    let references = prepared.write_delta(view, batches, indexes(), &view.state.range())?;
    let outputs =
        indexes().zip(references).map(|(index, reference)| Output { index: Some(index.tracking()), reference });
    Ok(Some(Flush { after_sequence: view.state.flushed_sequence, sequence: last.sequence, outputs: outputs.collect() }))
}

fn build(view: &ShardView, index: &TrackedIndex, prepared: &mut Prepared) -> Result<Option<BuildStep>, Fault> {
    let Some(start_key) = index.unbuilt_from.clone() else { return Ok(None) };
    let (_, unbuilt) = index.divide(view.state.table_range(index.meta().key().table_id));
    // Keys and cells lie end to end in one buffer.
    let (mut buffer, mut ends, mut next_key) = (Vec::new(), Vec::new(), None);
    view.scan(&unbuilt, |key, _, cells| {
        if buffer.len() + ends.len() * size_of::<SourceRow>() >= view.engine().settings.flush_bytes {
            next_key = Some(Bytes::copy_from_slice(key));
            return Ok::<_, Fault>(false);
        }
        let start = buffer.len();
        buffer.extend_from_slice(key);
        buffer.extend_from_slice(cells);
        ends.push((start, start + key.len(), buffer.len()));
        Ok(true)
    })?;
    let row = |&(start, middle, end): &(usize, usize, usize)| SourceRow {
        key: &buffer[start..middle],
        cells: Some(&buffer[middle..end]),
    };
    let rows: Vec<_> = ends.iter().map(row).collect();
    let fill = |writer: &mut Writer| Ok(vec![writer.add_rows(index.meta(), index.parser(), &rows)?]);
    let output = prepared.write_file(view, DEDICATED_LEVEL, fill)?.pop().flatten();
    Ok(Some(BuildStep { index: Some(index.tracking()), start_key, next_key, output }))
}

fn compact(
    view: &ShardView,
    index: &TrackedIndex,
    references: &[FileReference],
    prepared: &mut Prepared,
) -> Result<Option<Compaction>, ReadError> {
    let Some(place) = index.locate(references) else { return Ok(None) };
    let older = &index.references[place.end..];
    let (engine, mut parts) = (view.engine(), Vec::new());
    for reference in references {
        let mut part = open_part(&engine.files, index, reference, bounds_of(reference))?;
        parts.iter().for_each(|newer: &Arc<_>| part.hide_under(newer));
        parts.push(part);
    }

    // A deleted key must go on hiding older files, and those that the build has yet to add.
    let table = view.state.table_range(index.meta().key().table_id);
    let beneath: Vec<KeyRange> = older.iter().map(bounds_of).chain([index.divide(table.clone()).1]).collect();
    let keep_deleted = |key: &[u8]| beneath.iter().any(|range| range.contains(key));

    let sum = |field: fn(&FileReference) -> u64| references.iter().map(field).sum::<u64>();
    let bytes_each = sum(|reference| reference.bytes).div_ceil(sum(|reference| reference.documents).max(1));
    let documents_max = (engine.settings.file_bytes_max / bytes_each.max(1)).clamp(1, FILE_DOCUMENTS_MAX);
    let mut outputs = Vec::new();
    for range in cut_evenly(&parts, &table, documents_max) {
        let scratch = engine.files.folder();
        let fill =
            |writer: &mut Writer| Ok(vec![writer.add_merged(index.meta(), &parts, &range, keep_deleted, scratch)?]);
        outputs.extend(prepared.write_file(view, DEDICATED_LEVEL, fill)?.into_iter().flatten());
    }
    Ok(Some(Compaction { index: Some(index.tracking()), inputs: references.to_vec(), outputs }))
}
