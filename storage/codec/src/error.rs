//! What can be wrong with a user's row, and with a stored one.

use concord_proto::internal::Refusal;

use crate::{KEY_BYTES_MAX, ROW_BYTES_MAX};

/// A row or key that does not fit its table.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RowError {
    #[error(transparent)]
    UnknownColumn(#[from] Refusal),
    #[error("column `{0}` is given twice")]
    RepeatedColumn(String),
    #[error("key column `{0}` is missing or null")]
    MissingKey(String),
    #[error("the key is ({columns}), but {given} values were given")]
    KeyLength { columns: String, given: usize },
    #[error("column `{column}` takes {expected} values, not {found}")]
    WrongType { column: String, expected: &'static str, found: String },
    #[error("column `{column}` takes a time with its UTC offset, such as 2024-05-17T09:30:00Z, or a date, not {found}")]
    BadTimestamp { column: String, found: String },
    #[error("column `{column}` takes {expected}, not {found}")]
    BadSpelling { column: String, expected: &'static str, found: String },
    #[error("cannot compute TiDB's key from column `{column}`: {cause}; use the raw key that a search or scan shows")]
    KeyNotComputable { column: String, cause: String },
    #[error("the raw key is not a whole key of this table; give it as a search or scan shows it")]
    BadRawKey,
    #[error("key column `{0}` does not agree with the raw key; to change a row's key, delete it and put a new one")]
    RawKeyDiffers(String),
    #[error(
        "the row's key, {0}, is not the one that its values give, so a later write would duplicate it; \
         if TiDB runs without new collations, create the table in Concord first and import into that"
    )]
    UnexpectedKey(String),
    #[error("only the start of column `{0}` is in the key, so `within` cannot tell its values apart; use a filter")]
    WithinPrefix(String),
    #[error("the row is {0} bytes, and the limit is {ROW_BYTES_MAX}; split its text over several rows")]
    RowTooLarge(usize),
    #[error("the key is {0} bytes, and the limit is {KEY_BYTES_MAX}")]
    KeyTooLarge(usize),
    #[error("`within` takes the leading sharding columns, each once; the table has {0}")]
    Within(String),
    #[error("column `{column:.80}` holds {found}; give it a single value")]
    Nested { column: String, found: &'static str },
    #[error("{0}")]
    Json(String),
}

/// Stored bytes that this build did not write.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a stored {0} is damaged, or was written by a newer version of Concord")]
pub struct Corrupt(pub &'static str);
