//! From a TiDB table to Concord's: the schemas that its search indexes need, and their rows.
//! A table has only the columns that the files bring, which are the key and those of the indexes.

mod merge;
mod plan;
mod rows;

use concord_proto::v1::TableSchema;

pub use self::merge::merge;
pub use self::plan::plan;
pub use self::rows::RowMapper;

/// The id of `_tidb_rowid`. TiDB's column ids are below it, and those of columns added in Concord above.
const ROW_ID: i64 = 1 << 20;
/// The id of `_tidb_tid`. Two partitions can have the same row id, so theirs is part of the key.
const PARTITION_ID: i64 = ROW_ID + 1;

/// The table that one TiDB index is imported into.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub index_id: i64,
    /// Its table id, version and field layouts are left to the catalog.
    pub schema: TableSchema,
}
