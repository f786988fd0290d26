//! The state machine of a shard, on RocksDB. This crate knows nothing of Raft or the network.
//!
//! A [`Store`] holds all of a node's shards. [`Store::apply`] is deterministic: it returns a
//! refusal where every replica would, and a [`Fault`] where only this one is in trouble. Readers
//! pin a [`ShardView`], which never changes. The leader turns [`Job`]s into index files, and
//! publishes each through the log.

mod apply;
mod backup;
mod compression;
mod delta;
mod error;
mod files;
mod index;
mod jobs;
mod levels;
mod newer;
mod row_files;
mod search;
mod settings;
mod shard;
mod snapshot;
mod state;
mod store;
mod survey;
mod tuning;
mod usage;
mod view;

pub use apply::Refounding;
pub use backup::{CHUNK_BYTES_MAX, Chunk, PinnedPiece, RECORD_CHUNK_FORMAT, unpack_records};
pub use compression::start_last_level_threads;
pub use delta::DeltaLoad;
pub use error::{Fault, ReadError};
pub use files::{FileHold, FileStore, IncomingFile};
pub use index::PinnedIndex;
pub use jobs::{Job, Prepared, Urgency};
pub use levels::{FtsLevels, Step, TrackedIndex, reconcile};
pub use newer::check_known_schemas;
pub use row_files::{IdleRowFile, ROW_FILE_FORMAT, RowFileHold, RowFiles};
pub use search::ShardSearch;
pub use settings::Settings;
pub use shard::Shard;
pub use snapshot::{SnapshotExport, SnapshotImport};
pub use state::{ShardState, range_of};
pub use store::Store;
pub use survey::Measurement;
pub use usage::Usage;
pub use view::ShardView;
