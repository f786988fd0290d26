//! Keys, rows and their JSON form. This crate knows nothing of storage, search or async code.
//!
//! A [`Table`] checks a user's row against a schema, and turns it into a key that sorts as its
//! values do and into cells that name their columns by id. Cells can be read without a schema,
//! so adding or dropping a column rewrites no row.

pub mod cells;
mod decimal;
mod error;
pub mod filter;
pub mod json;
pub mod key;
pub mod ordered;
pub mod structs;
mod syntax;
mod table;
pub mod temporal;
pub mod tidb;
pub mod timestamp;
mod typed;
pub mod version;

use std::ops::RangeInclusive;

pub use error::{Corrupt, RowError};
pub use key::KeyRange;
pub use syntax::SyntaxError;
pub use table::{EncodedRow, Table};

/// The most characters in the name of a table, column or index.
pub const NAME_CHARS_MAX: usize = 64;
/// Replacements, and indexes added to an imported table, get ids above this, where TiDB's never are.
pub const REPLACEMENT_IDS: i64 = 1 << 48;
/// The most bytes in one encoded row.
pub const ROW_BYTES_MAX: usize = 8 << 20;
/// The most bytes in the encoded values of one key.
pub const KEY_BYTES_MAX: usize = 4096;
/// The most columns in one index.
pub const INDEX_COLUMNS_MAX: usize = 64;
/// How many characters the tokens of an n-gram parser can have.
pub const NGRAM_SIZES: RangeInclusive<u8> = 1..=10;
/// The size of an n-gram parser that names none.
pub const NGRAM_SIZE_DEFAULT: u8 = 2;
