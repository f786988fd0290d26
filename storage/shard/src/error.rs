//! Faults of this replica, and reasons why a read cannot be answered.

use std::io;

use concord_codec::Corrupt;
use concord_fts::{FileError, IndexKey, QueryError, SearchError};
use concord_proto::Newer;
use concord_proto::internal::Refusal;

/// Trouble on this node. It is never recorded as the outcome of a command.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("RocksDB failed: {0}")]
    RocksDb(#[from] rocksdb::Error),
    #[error("a file operation failed: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Newer(#[from] Newer),
    #[error("the snapshot overlaps this node's replica of shard {0}")]
    Overlap(u64),
    #[error("this node's replica of shard {0} was removed")]
    Removed(u64),
    #[error("a merge was committed, but this node lacks the frozen replica of shard {0}")]
    NoMergeSource(u64),
    #[error("stored or received shard metadata is not valid: {0}")]
    Metadata(Refusal),
}

impl From<prost::DecodeError> for Fault {
    fn from(_: prost::DecodeError) -> Self {
        Corrupt("record").into()
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Newer(newer) => newer.into(),
            other => io::Error::other(other),
        }
    }
}

/// Why this replica cannot search an index, or work on its files, now.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the shard has no tracked layout for {0}")]
    NotTracked(IndexKey),
    #[error("index file {0:016x} is missing on this node, and is being fetched")]
    MissingFile(u64),
    #[error("an index file was changed while it was being read")]
    Tampered,
    #[error("the search names no shard")]
    NoShard,
    #[error("the request was cancelled")]
    Cancelled,
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl From<SearchError> for ReadError {
    fn from(error: SearchError) -> Self {
        match error {
            SearchError::Cancelled => Self::Cancelled,
            SearchError::Query(error) => error.into(),
            SearchError::File(error) => error.into(),
        }
    }
}

macro_rules! read_error_from_fault {
    ($($source:ty),*) => {$(
        impl From<$source> for ReadError {
            fn from(error: $source) -> Self {
                Self::Fault(error.into())
            }
        }
    )*};
}
read_error_from_fault!(FileError, Corrupt, io::Error);
