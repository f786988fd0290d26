//! Reads the files that TiDB's `IMPORT INTO` writes for Fulltext and Hybrid indexes.
//!
//! A file is a [`Header`] that describes one table, then index entries in TiDB's own encoding.
//! [`Entries`] streams them, and a [`Decoder`] turns those of one index into [`RawDoc`]s.
//!
//! Files are not trusted: lengths are checked before anything is allocated, and no input panics.
//! The format has no checksum or trailer, so a file cut exactly between two entries looks whole.

mod binary_json;
pub mod collation;
pub mod datum;
mod decimal;
mod decoder;
mod error;
pub(crate) mod identity;
mod index_entry;
pub mod index_value;
pub mod key;
pub mod mapping;
pub mod ordinary;
mod reader;
mod render;
pub mod row;
mod scan;
mod table_info;
mod table_json;
mod time;
pub mod tp;
#[doc(hidden)]
pub mod writer;

pub use decoder::{Decoder, RawDoc};
pub use error::{Cause, FileError};
pub use reader::{Entries, Entry, Header};
pub use render::Datum;
pub use table_info::{ColumnInfo, HandleKind, HybridInfo, HybridText, IndexColumn, IndexInfo, IndexKind, TableInfo};

/// The most bytes in one entry's key and value together, unless the caller sets another limit.
pub const KV_BYTES_MAX_DEFAULT: u64 = 16 << 20;
/// The most bytes of JSON in a header.
pub const TABLE_INFO_BYTES_MAX: u64 = 16 << 20;
