//! Full-text indexes: layouts, analysis, files, queries and scoring. This crate knows nothing of
//! RocksDB, Raft or async code.
//!
//! A [`Segment`] indexes a fixed set of rows. A [`Part`] is a segment as one view sees it, less
//! the rows that are out of range or were replaced. A search first gathers [`Statistics`] from
//! every part and from rows in no segment ([`RowMatcher`]), and then scores with their sum. So a
//! score depends on the live rows and the query, and on nothing else.

mod analysis;
mod brute_force;
mod cut_row;
mod error;
mod file;
mod findings;
mod fingerprint;
mod highlight;
mod layout;
mod part;
mod query;
mod score;
mod search;
mod segment;
mod simd;
mod top_hits;

pub use analysis::{Parser, Token};
pub use brute_force::RowMatcher;
pub use cut_row::CutRow;
pub use error::{FileError, LayoutError, QueryError, SearchError};
pub use file::{FileWriter, IndexFile, SegmentInfo};
pub use findings::{Findings, Place};
pub use fingerprint::Fingerprint;
pub use layout::{INDEX_COLUMNS_MAX, IndexKey, TrackedFtsFieldLayout, TrackedFtsIndexMeta};
pub use part::Part;
pub use query::{Expands, HITS_MAX, Outline, Query};
pub use score::{Scorer, Statistics};
pub use search::{PartSearch, RowSource};
pub use segment::{Segment, SourceRow, cut_evenly};
pub use top_hits::{ScoredKey, TopHits};
