//! One index over a fixed set of rows: a Tantivy segment with one document for each row, in key
//! order, and beside it the keys, exact column lengths, deleted keys, token summaries and values.

mod build;
mod directory;
mod draft;
mod keys;
mod lengths;
mod list;
mod merge;
mod near;
mod pairs;
mod postings;
mod subsets;
pub(crate) mod summary;
mod summary_table;
mod values;

use concord_proto::internal::{Extent, SegmentContents};
use tantivy::directory::OwnedBytes;

pub use self::build::SourceRow;
pub(crate) use self::build::build;
use self::directory::SegmentDirectory;
pub(crate) use self::keys::KeyList;
pub(crate) use self::lengths::Lengths;
pub(crate) use self::list::{END, List, Positions};
pub use self::merge::cut_evenly;
pub(crate) use self::merge::merge;
pub(crate) use self::postings::{Columns, TermInfos, TokenCursor, WINDOW_DOCS, mark, set_bits};
pub(crate) use self::subsets::Subset;
use self::subsets::Subsets;
use self::summary::Summary;
use self::summary_table::SummaryTable;
pub(crate) use self::values::{ValueColumn, Values};
use crate::{FileError, TrackedFtsIndexMeta};

/// An open segment.
pub struct Segment {
    pub(crate) meta: TrackedFtsIndexMeta,
    pub(crate) columns: Columns,
    /// By document id.
    pub(crate) keys: KeyList,
    /// Keys that were deleted, and so hide what older segments have for them.
    pub(crate) deleted_keys: KeyList,
    pub(crate) lengths: Lengths,
    pub(crate) values: Values,
    pub(crate) subsets: Subsets,
    summaries: SummaryTable,
}

impl Segment {
    pub(crate) fn open(
        contents: &SegmentContents,
        meta: &TrackedFtsIndexMeta,
        section: impl Fn(Option<Extent>) -> Result<OwnedBytes, FileError>,
    ) -> Result<Self, FileError> {
        let directory = SegmentDirectory::new(None);
        for file in &contents.tantivy_files {
            directory.insert(file.name.as_ref(), section(file.extent)?);
        }
        let keys = KeyList::open(section(contents.keys)?)?;
        let orders = contents.value_orders.iter().map(|(&col_id, &extent)| Ok((col_id, section(Some(extent))?)));
        Ok(Self {
            meta: meta.clone(),
            columns: Columns::open(directory, meta)?,
            deleted_keys: KeyList::open(section(contents.deleted_keys)?)?,
            lengths: Lengths::open(section(contents.lengths)?, keys.len(), contents.column_tokens.clone())?,
            keys,
            values: Values::open(section(contents.values)?, orders.collect::<Result<_, FileError>>()?)?,
            subsets: Subsets::default(),
            summaries: SummaryTable { slots: section(contents.summary_slots)?, records: section(contents.summaries)? },
        })
    }

    pub fn documents(&self) -> u32 {
        self.keys.len()
    }

    pub(crate) fn windows(&self) -> usize {
        self.documents().div_ceil(WINDOW_DOCS) as usize
    }

    /// The summary of two frequent tokens that stand side by side, if there is one. It has only bounds.
    pub(crate) fn look_up_pair(&self, first: &[u8], second: &[u8]) -> Result<Option<Summary>, FileError> {
        Ok(self.summaries.get(&pairs::key(first, second), self.columns.len())?.map(|(summary, _)| summary))
    }

    /// A token's summary, and where its postings are. A rare token's summary is made now.
    pub(crate) fn look_up(&self, token: &[u8]) -> Result<Option<(Summary, TermInfos)>, FileError> {
        if let Some(stored) = self.summaries.get(token, self.columns.len())? {
            return Ok(Some(stored));
        }
        let infos = self.columns.look_up(token)?;
        if infos.iter().all(Option::is_none) {
            return Ok(None);
        }
        let mut encoded = Vec::with_capacity(256);
        let documents = summary::write(&self.columns, &self.lengths, &infos, &mut encoded);
        Ok(Some((Summary::open(OwnedBytes::new(encoded), documents)?, infos)))
    }
}
