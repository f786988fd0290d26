//! Applying an `FtsUpdate`, which is refused whole if anything that it assumed has changed.

use bytes::Bytes;
use concord_fts::{IndexKey, Parser, TrackedFtsFieldLayout, TrackedFtsIndexMeta};
use concord_proto::internal::flush::Output;
use concord_proto::internal::fts_update::Files;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{BuildStep, Compaction, FileInfo, Flush, FtsUpdate, Ingest, Refusal, Tracking};

use super::encoding::{id_of, key_of};
use super::{FtsLevels, Step, reconcile};
use crate::ShardState;

/// The update that tracks what is defined and not yet tracked, and builds `lost` anew.
pub(crate) fn tracking_update(state: &ShardState, lost: &[IndexKey]) -> Option<FtsUpdate> {
    let steps = reconcile(state.schemas.definitions(), &state.levels).ok()?;
    let new = steps.values().filter_map(|step| if let Step::Track(meta) = step { Some(meta) } else { None });
    let lost = lost.iter().filter_map(|&key| state.levels.get(key)).map(|index| &index.meta);

    let remove_tracked_indexes = lost.clone().map(|meta| id_of(meta.key())).collect();
    let mut update = FtsUpdate { remove_tracked_indexes, ..FtsUpdate::default() };
    for meta in new.chain(lost) {
        if state.schemas.is_legacy() {
            update.add_tracked_indexes.push(id_of(meta.key()));
        } else {
            update.add_tracked_index_metas.push(meta.into());
        }
    }
    (update != FtsUpdate::default()).then_some(update)
}

/// The ids of the new files that a command would list.
pub(crate) fn files_of(command: &Command) -> Vec<u64> {
    let of_outputs = |outputs: &[Output]| outputs.iter().filter_map(|output| output.reference.as_ref()?.file).collect();
    let files: Vec<FileInfo> = match command {
        Command::FtsUpdate(update) => match &update.files {
            Some(Files::Flush(flush)) => of_outputs(&flush.outputs),
            Some(Files::Compaction(compaction)) => compaction.outputs.iter().filter_map(|output| output.file).collect(),
            Some(Files::BuildStep(step)) => step.output.iter().filter_map(|output| output.file).collect(),
            None => Vec::new(),
        },
        Command::Ingest(ingest) => of_outputs(&ingest.fragments),
        Command::AttachFiles(attach) => {
            attach.indexes.iter().flat_map(|index| &index.references).filter_map(|reference| reference.file).collect()
        }
        _ => Vec::new(),
    };
    files.iter().map(|file| file.id).collect()
}

/// The state after an update in an entry of `term`. `first_key` gives where a table's build must
/// start, or `None` if it has no rows.
pub(crate) fn apply_update(
    state: &ShardState,
    update: &FtsUpdate,
    term: u64,
    first_key: impl Fn(i64) -> Option<Bytes>,
) -> Result<ShardState, Refusal> {
    state.check_epoch(if update.epoch == 0 { state.descriptor.epoch } else { update.epoch })?;
    check_term(update.leader_term, term)?;
    let mut next = state.clone();
    update.remove_tracked_indexes.iter().for_each(|id| next.levels.untrack(key_of(id)));
    track(&mut next, update, first_key)?;
    match &update.files {
        Some(Files::Flush(flush)) => apply_flush(&mut next, flush)?,
        Some(Files::Compaction(compaction)) => apply_compaction(&mut next.levels, compaction)?,
        Some(Files::BuildStep(step)) => apply_build_step(&mut next.levels, step)?,
        None => {}
    }
    Ok(next)
}

/// Files are kept for a proposal only until a later term begins.
pub(crate) fn check_term(leader_term: u64, term: u64) -> Result<(), Refusal> {
    if leader_term != 0 && leader_term != term {
        return Err(Refusal::stale(format!("the work was begun in term {leader_term}, and this is term {term}")));
    }
    Ok(())
}

fn track(state: &mut ShardState, update: &FtsUpdate, first_key: impl Fn(i64) -> Option<Bytes>) -> Result<(), Refusal> {
    let ShardState { schemas, levels, .. } = state;
    let definition = |key| schemas.definition(key).ok_or_else(|| Refusal::stale(format!("{key} is not defined")));
    let mut added = Vec::new();
    for meta in &update.add_tracked_index_metas {
        let meta = TrackedFtsIndexMeta::try_from(meta).map_err(Refusal::invalid)?;
        let key = meta.key();
        if schemas.is_legacy() && meta.field_layout() != TrackedFtsFieldLayout::LegacyBody {
            return Err(Refusal::conflict(format!("{key} cannot be tracked as {meta} at feature level 1")));
        }
        let parser = Parser::from_name(&definition(key)?.parser_type).map_err(Refusal::invalid)?;
        levels.track_index_meta(meta, parser, first_key(key.table_id))?;
        added.push(key);
    }
    for key in update.add_tracked_indexes.iter().map(key_of) {
        if !added.contains(&key) {
            levels.track_legacy_index(key, definition(key)?, first_key(key.table_id))?;
            added.push(key);
        }
    }
    if added.is_empty() {
        return Ok(());
    }
    let steps = reconcile(schemas.definitions(), levels).map_err(Refusal::invalid)?;
    match added.iter().find(|key| steps.get(key) != Some(&Step::Keep)) {
        Some(key) => Err(Refusal::conflict(format!("the layout offered for {key} does not fit its definition"))),
        None => Ok(()),
    }
}

fn apply_flush(state: &mut ShardState, flush: &Flush) -> Result<(), Refusal> {
    if flush.after_sequence != state.flushed_sequence {
        return Err(Refusal::stale("another flush came first"));
    }
    let tracked = state.levels.iter_tracked_indexes().map(|index| index.tracking()).collect();
    add_newest(&mut state.levels, tracked, &flush.outputs)?;
    state.flushed_sequence = flush.sequence;
    Ok(())
}

pub(crate) fn add_fragments(levels: &mut FtsLevels, ingest: &Ingest) -> Result<(), Refusal> {
    let tracked = levels.of_table(ingest.table_id).map(|index| index.tracking()).collect();
    add_newest(levels, tracked, &ingest.fragments)
}

/// Lists a new file in each of the `tracked` indexes, all of which it must have been built for.
fn add_newest(levels: &mut FtsLevels, tracked: Vec<Tracking>, outputs: &[Output]) -> Result<(), Refusal> {
    if !tracked.into_iter().map(Some).eq(outputs.iter().map(|output| output.index)) {
        return Err(Refusal::stale("the tracked indexes changed while the file was built"));
    }
    for output in outputs {
        if let Some(reference) = &output.reference {
            levels.assumed(output.index)?.references.insert(0, reference.clone());
        }
    }
    Ok(())
}

fn apply_compaction(levels: &mut FtsLevels, compaction: &Compaction) -> Result<(), Refusal> {
    let index = levels.assumed(compaction.index)?;
    let place =
        index.locate(&compaction.inputs).ok_or_else(|| Refusal::stale("the inputs changed during the compaction"))?;
    index.references.splice(place, compaction.outputs.iter().cloned());
    Ok(())
}

fn apply_build_step(levels: &mut FtsLevels, step: &BuildStep) -> Result<(), Refusal> {
    let index = levels.assumed(step.index)?;
    if index.unbuilt_from.as_ref() != Some(&step.start_key) {
        return Err(Refusal::stale("another step of the build came first"));
    }
    // Every write since tracking began is in the delta or a newer file, so this goes in as the oldest.
    index.references.extend(step.output.clone());
    index.unbuilt_from.clone_from(&step.next_key);
    Ok(())
}
