//! How RocksDB lays out and caches what it stores.

use std::sync::LazyLock;

use rocksdb::{BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, LogLevel, Options};

use crate::compression;
use crate::store::Family;
use crate::{Fault, Settings};

/// A search reads single rows from all over a table.
const BLOCK_BYTES: usize = 1 << 10;

/// For files that are written outside the database and then moved into it.
pub(crate) static SST_OPTIONS: LazyLock<Options> = LazyLock::new(|| file_options(None));

pub(crate) fn database_options(settings: &Settings) -> Result<Options, Fault> {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    // This also bounds what the write buffers of all families hold together.
    options.set_max_total_wal_size((settings.row_buffer_bytes as u64).saturating_mul(4));
    options.set_max_background_jobs(compression::BACKGROUND_JOBS);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(3);
    // Recovery must stop where a power cut has taken the end of one log file, though a later one survived.
    // A log that is seldom synced gains nothing from space that is set aside for it.
    Ok(options.get_options_from_string("track_and_verify_wals=true; allow_fallocate=false")?)
}

pub(crate) fn family_options(family: Family, settings: &Settings, cache: &Cache) -> Result<Options, Fault> {
    let mut options = file_options(Some(cache));
    options.set_write_buffer_size(settings.row_buffer_bytes);
    // Nearly every row that is looked up is there, so the last level needs no filter.
    options.set_optimize_filters_for_hits(family == Family::Rows);
    let table = "block_based_table_factory={
        index_block_search_type=kAuto; uniform_cv_threshold=0.2; enable_index_compression=false;
        metadata_cache_options={unpartitioned_pinning=kAll}
    }";
    Ok(compression::in_compactions(options)?.get_options_from_string(table)?)
}

fn file_options(cache: Option<&Cache>) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_size(BLOCK_BYTES);
    table.set_bloom_filter(10.0, false);
    // In pieces, and in the cache, or they would take memory in proportion to the rows.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_index_block_restart_interval(8);
    table.set_partition_filters(true);
    table.set_cache_index_and_filter_blocks(true);
    if let Some(cache) = cache {
        table.set_block_cache(cache);
    }
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    options
}
