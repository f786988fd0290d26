//! Rows are first stored as they are, so that no write waits for their compression. Compactions into
//! the last level compress them, with a dictionary for each file, which wins back what small blocks lose.
//! Here are those settings, and the compactions that RocksDB would not start by itself.

use std::collections::HashSet;
use std::sync::Once;

use rocksdb::{BottommostLevelCompaction, CompactOptions, DBCompressionType, Env, LiveFile, Options};

use crate::store::{Engine, Family, MOVED_IN_RECORDS};
use crate::{Fault, Store};

const LAST_LEVEL: i32 = 6;
/// A flush and three compactions, so that a slow one into the last level holds up none of the new files.
pub(crate) const BACKGROUND_JOBS: i32 = 4;
/// At rest, new files may stay uncompressed up to one part in this many of all.
const NEW_ROWS_SHARE: usize = 32;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Compacting {
    /// RocksDB compacts new files four at a time. A node at rest does not wait for the fourth, if
    /// they are much of what it has.
    at_once: bool,
    /// Only the last level is compressed. This must wait until that has a file, or RocksDB takes
    /// level 0 for the last, and moves its files down as they are.
    spares_middle_levels: bool,
}

/// Starts the threads that compact into the last level, for every RocksDB of the process. They have
/// the calling thread's priority. There is one to spare, so that a node's log never waits for its rows.
pub fn start_last_level_threads() -> Result<(), Fault> {
    static STARTED: Once = Once::new();
    let mut threads = Env::new()?;
    STARTED.call_once(|| threads.set_bottom_priority_background_threads(BACKGROUND_JOBS));
    Ok(())
}

pub(crate) fn in_compactions(mut options: Options) -> Result<Options, Fault> {
    options.set_num_levels(LAST_LEVEL + 1);
    options.set_compression_per_level(&[DBCompressionType::None, DBCompressionType::Zstd]);
    // Samples of 1.5 MiB from the file's first 16 MiB. A larger dictionary makes reads miss the processor's cache.
    let zstd = "level=3; max_dict_bytes=98304; zstd_max_train_bytes=1572864; max_dict_buffer_bytes=16777216";
    Ok(options.get_options_from_string(format!("compression_opts={{{zstd}}}"))?)
}

impl Engine {
    fn files_of(&self, family: Family) -> Result<Vec<LiveFile>, Fault> {
        let mut files = self.db.live_files()?;
        files.retain(|file| file.column_family_name == family.name());
        Ok(files)
    }

    /// Notes the files of rows that `move_in` adds to the last level, where nothing else would rewrite them.
    pub(crate) fn noting_new_files(&self, move_in: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        let known: HashSet<String> = self.files_of(Family::Rows)?.into_iter().map(|file| file.name).collect();
        move_in()?;
        for file in self.files_of(Family::Rows)? {
            if file.level == LAST_LEVEL && !known.contains(&file.name) {
                self.db.put([&[MOVED_IN_RECORDS], file.name.as_bytes()].concat(), [])?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Compresses one file that an import, a restore or a snapshot has brought. Returns whether it has.
    pub fn compress_moved_in_file(&self) -> Result<bool, Fault> {
        let db = &self.engine.db;
        let first = db.prefix_iterator([MOVED_IN_RECORDS]).next().transpose()?;
        let Some((record, _)) = first.filter(|(record, _)| record.starts_with(&[MOVED_IN_RECORDS])) else {
            return Ok(false);
        };
        let find = || {
            let files = self.engine.files_of(Family::Rows)?;
            Ok::<_, Fault>(files.into_iter().find(|file| *file.name.as_bytes() == record[1..]))
        };
        if let Some(LiveFile { start_key, end_key, .. }) = find()? {
            let mut options = CompactOptions::default();
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            db.compact_range_cf_opt(self.engine.family(Family::Rows), start_key, end_key, &options);
            // RocksDB does not say whether it failed, or was stopped.
            if find()?.is_some() {
                return Ok(false);
            }
        }
        db.delete(record)?;
        Ok(true)
    }

    /// Fits the compactions of rows to what the store has now.
    pub fn adjust_compactions(&self, is_resting: bool) -> Result<(), Fault> {
        let (db, rows) = (&self.engine.db, self.engine.family(Family::Rows));
        let files = if is_resting { self.engine.files_of(Family::Rows)? } else { Vec::new() };
        let new_bytes: usize = files.iter().filter(|file| file.level == 0).map(|file| file.size).sum();
        let in_last_level = db.property_value_cf(rows, format!("rocksdb.num-files-at-level{LAST_LEVEL}").as_str())?;
        let wanted = Compacting {
            at_once: new_bytes * NEW_ROWS_SHARE > files.iter().map(|file| file.size).sum(),
            spares_middle_levels: in_last_level.is_some_and(|files| files != "0"),
        };
        let mut current = self.compacting.lock();
        if *current != wanted {
            let (by_level, last) = match wanted.spares_middle_levels {
                true => ("kNoCompression", "kZSTD"),
                false => ("kNoCompression:kZSTD", "kDisableCompressionOption"),
            };
            let trigger = ("level0_file_num_compaction_trigger", if wanted.at_once { "1" } else { "4" });
            db.set_options_cf(rows, &[trigger, ("compression_per_level", by_level), ("bottommost_compression", last)])?;
            *current = wanted;
        }
        Ok(())
    }
}
