//! What can be wrong with an import file.

use super::TABLE_INFO_BYTES_MAX;

/// A fault and its place. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
#[error("at offset {offset}: {cause}")]
pub struct FileError {
    /// Where the entry, or the field of the header, starts.
    pub offset: u64,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("reading failed: {0}")]
    Io(std::io::Error),
    #[error("unknown file version {0}; only version 1 of TiDB's import files can be read")]
    UnknownVersion(u8),
    #[error("the file is cut short; copy or export it again")]
    CutShort,
    #[error("the table info is said to be {0} bytes, and the limit is {TABLE_INFO_BYTES_MAX}")]
    TableInfoTooLarge(u64),
    #[error("the table info is not valid: {0}")]
    TableInfo(String),
    #[error("the table info has no index with id {0}")]
    MissingIndex(i64),
    #[error("index `{0}` is of an unsupported type; only Fulltext and Hybrid indexes can be imported")]
    UnsupportedIndex(String),
    #[error("Hybrid index `{0}` has no sharding columns; give it a sharding key in TiDB")]
    NoShardingColumns(String),
    #[error("the lengths of the key ({key}) and the value ({value}) overflow; the file is damaged")]
    LengthOverflow { key: u64, value: u64 },
    #[error("the entry is {bytes} bytes, and max_kv_bytes is {limit}; raise it if rows are that large")]
    EntryTooLarge { bytes: u64, limit: u64 },
    #[error("keyspace id {0} is out of range; the largest is 16777215")]
    KeyspaceOutOfRange(u32),
    #[error("the key has the prefix of keyspace {0}, but no keyspace was given; pass keyspace id {0}")]
    KeyspaceNeeded(u32),
    #[error("the key lacks the prefix of keyspace {0}; pass no keyspace id if the cluster has no keyspaces")]
    KeyspaceMissing(u32),
    #[error("the key has the prefix of keyspace {found}, not of keyspace {expected}; pass keyspace id {found}")]
    KeyspaceMismatch { expected: u32, found: u32 },
    #[error("the key is not that of an index entry")]
    NotIndexKey,
    #[error("the entry is of table {0}, which is neither the header's table nor one of its partitions")]
    OtherTable(i64),
    #[error("the entry has no row handle in its key or its value")]
    MissingHandle,
    #[error("unknown index value version {0}")]
    UnknownValueVersion(u8),
    #[error("the entry has no restore data, so its column values are missing")]
    NoRestoreData,
    #[error("the value of column `{0}` is missing from the entry")]
    MissingColumn(String),
    #[error(
        "the value of key column `{0}` does not match the row handle; older builds of TiDB wrote a count of spaces \
         there, so export again with a newer one"
    )]
    KeyMismatch(String),
    #[error("type {0} is not supported")]
    UnsupportedType(u8),
    /// Names the piece that does not follow its encoding.
    #[error("malformed {0}")]
    Malformed(&'static str),
    #[error("column `{column}`: {cause}")]
    InColumn { column: String, cause: Box<Cause> },
}

impl Cause {
    pub(super) fn at(self, offset: u64) -> FileError {
        FileError { offset, cause: self }
    }

    pub(super) fn in_column(self, column: &str) -> Cause {
        Cause::InColumn { column: column.to_owned(), cause: Box::new(self) }
    }
}
