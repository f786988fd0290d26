//! Deciding, from state alone, which job is due.

use std::ops::Range;
use std::time::Duration;

use concord_proto::internal::FileReference;

use super::{DEDICATED_LEVEL, Job};
use crate::levels::tracking_update;
use crate::{DeltaLoad, Settings, ShardState, TrackedIndex};

/// A shard with no write for this long is tidied for the searches' sake.
const QUIET: Duration = Duration::from_secs(2);
/// No row stays in the delta, which every replica has to index for itself, much longer than this.
const DELTA_AGE_MAX: Duration = Duration::from_secs(10);

/// While writes go on, runs are merged this many at a time, so that a row is rewritten seldom.
const BUSY_FAN_IN: usize = 8;
/// When it is quiet, a run takes in the newer ones once they reach this fraction of it.
const QUIET_RATIO: u64 = 8;
/// Runs with fewer entries cost the same to search, and count as equal.
const RUN_ENTRIES_MIN: u64 = 1024;
const RUNS_MAX: usize = 32;

/// How hard compaction should work for fewer files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Busy,
    Quiet,
}

impl DeltaLoad {
    pub fn urgency(&self) -> Urgency {
        if self.quiet >= QUIET { Urgency::Quiet } else { Urgency::Busy }
    }
}

impl Job {
    /// The short job that is due, which writes may be waiting for.
    pub fn next_short(state: &ShardState, delta: DeltaLoad, settings: &Settings) -> Option<Job> {
        if tracking_update(state, &[]).is_some() {
            return Some(Job::Track { lost: Vec::new() });
        }
        let ripe = delta.urgency() == Urgency::Quiet || delta.age >= DELTA_AGE_MAX;
        (delta.bytes >= settings.flush_bytes || (delta.bytes > 0 && ripe)).then_some(Job::Flush)
    }

    /// The compaction that leaves an index as one run with no dead rows, unless it is that already.
    pub fn compact_whole(index: &TrackedIndex) -> Option<Job> {
        let first = index.references.first()?;
        let is_tidy = |file: &FileReference| {
            file.run == first.run && file.level == DEDICATED_LEVEL && file.deleted_keys == 0 && !file.narrowed
        };
        (!index.references.iter().all(is_tidy))
            .then(|| Job::Compact { index: index.meta().key(), inputs: index.references.clone() })
    }

    /// The long job that is due: a compaction or a step of a build.
    pub fn next_long(state: &ShardState, urgency: Urgency) -> Option<Job> {
        let indexes = || state.levels.iter_tracked_indexes();
        let compaction = indexes().find_map(|index| {
            // A build adds files as fast as a load does.
            let urgency = if index.is_built() { urgency } else { Urgency::Busy };
            let inputs = choose_inputs(&index.references, urgency)?;
            Some(Job::Compact { index: index.meta().key(), inputs: index.references[inputs].to_vec() })
        });
        compaction.or_else(|| indexes().find(|index| !index.is_built()).map(|index| Job::Build(index.meta().key())))
    }
}

/// Neighbouring references that are worth merging. A run, the output of one job, stays together.
fn choose_inputs(references: &[FileReference], urgency: Urgency) -> Option<Range<usize>> {
    let runs: Vec<&[FileReference]> = references.chunk_by(|a, b| a.run == b.run).collect();
    // A deleted key weighs as much as a row, so that deletes too get old files rewritten.
    let entries = |run: &&[FileReference]| run.iter().map(|file| file.documents + file.deleted_keys).sum::<u64>();
    let sizes: Vec<u64> = runs.iter().map(|run| entries(run).max(RUN_ENTRIES_MIN)).collect();
    // A file that a split left shared is rewritten, so that a node does not keep rows that have moved.
    let shared =
        || runs.iter().position(|run| run.iter().any(|file| file.narrowed)).filter(|_| urgency == Urgency::Quiet);
    let chosen = choose_runs(&sizes, urgency).or_else(|| shared().map(|run| run..run + 1))?;
    let references_before = |run: usize| runs[..run].iter().map(|run| run.len()).sum();
    Some(references_before(chosen.start)..references_before(chosen.end))
}

fn choose_runs(sizes: &[u64], urgency: Urgency) -> Option<Range<usize>> {
    let worthwhile = (0..sizes.len()).find_map(|start| {
        let (mut sum, mut largest) = (sizes[start], sizes[start]);
        let joins = |&&size: &&u64| {
            let joins = if urgency == Urgency::Quiet { size <= QUIET_RATIO * sum } else { size <= 2 * largest };
            (sum, largest) = (sum + size, largest.max(size));
            joins
        };
        let count = 1 + sizes[start + 1..].iter().take_while(joins).count();
        let inputs = &sizes[start..start + count];
        // Small runs behind a large one join it only once they amount to something.
        let (sum, largest) = (inputs.iter().sum::<u64>(), inputs.iter().max()?);
        let enough = match urgency {
            Urgency::Quiet => (sum - largest) * QUIET_RATIO >= *largest,
            Urgency::Busy => count >= BUSY_FAN_IN && sum >= 2 * largest,
        };
        enough.then_some(start..start + count)
    });
    worthwhile.or_else(|| {
        let windows = sizes.windows(BUSY_FAN_IN).enumerate().filter(|_| sizes.len() > RUNS_MAX);
        windows.min_by_key(|(_, window)| window.iter().sum::<u64>()).map(|(start, _)| start..start + BUSY_FAN_IN)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds `flushes` equal runs, compacting as due. Returns the rewrites of each row, and the most runs.
    fn simulate(flushes: u64, urgency: Urgency) -> (f64, usize) {
        let (mut sizes, mut rewritten, mut most_runs) = (Vec::new(), 0, 0);
        for _ in 0..flushes {
            sizes.insert(0, RUN_ENTRIES_MIN);
            while let Some(inputs) = choose_runs(&sizes, urgency) {
                let merged = sizes[inputs.clone()].iter().sum();
                sizes.splice(inputs, [merged]);
                rewritten += merged;
            }
            most_runs = most_runs.max(sizes.len());
        }
        (rewritten as f64 / (flushes * RUN_ENTRIES_MIN) as f64, most_runs)
    }

    #[test]
    fn a_long_load_rewrites_each_row_a_few_times() {
        let (rewrites, most_runs) = simulate(5000, Urgency::Busy);
        assert!(rewrites <= 5.0 && most_runs <= RUNS_MAX, "{rewrites} rewrites, {most_runs} runs");
    }

    #[test]
    fn a_quiet_shard_keeps_few_runs() {
        assert!(simulate(5000, Urgency::Quiet).1 <= 4);
    }

    #[test]
    fn a_small_run_does_not_rewrite_a_large_one_on_either_side() {
        assert_eq!(choose_runs(&[1024, 1_000_000], Urgency::Quiet), None);
        assert_eq!(choose_runs(&[1_000_000, 1024], Urgency::Quiet), None);
        assert_eq!(choose_runs(&[1024, 1024, 1_000_000], Urgency::Quiet), Some(0..2));
    }
}
