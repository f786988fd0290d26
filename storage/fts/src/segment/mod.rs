//! One index over a fixed set of rows: a Tantivy segment with one document for each row, in key
//! order, and beside it the keys, exact column lengths, deleted keys and token summaries.

mod build;
mod directory;
mod draft;
mod keys;
mod lengths;
mod merge;
mod postings;
pub(crate) mod summary;

use concord_proto::internal::{Extent, SegmentContents};
use tantivy::directory::{FileSlice, OwnedBytes};
use tantivy::termdict::TermDictionary;

pub use self::build::SourceRow;
pub(crate) use self::build::build;
use self::directory::SegmentDirectory;
pub(crate) use self::keys::KeyList;
pub(crate) use self::lengths::Lengths;
pub use self::merge::cut_evenly;
pub(crate) use self::merge::merge;
pub(crate) use self::postings::{Columns, TermInfos, TokenCursor, WINDOW_DOCS, set_bits};
use self::summary::Summary;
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
    summary_dictionary: TermDictionary,
    summaries: OwnedBytes,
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
        let dictionary = FileSlice::new(std::sync::Arc::new(section(contents.summary_dictionary)?));
        Ok(Self {
            meta: meta.clone(),
            columns: Columns::open(directory, meta)?,
            deleted_keys: KeyList::open(section(contents.deleted_keys)?)?,
            lengths: Lengths::open(section(contents.lengths)?, keys.len(), contents.column_tokens.clone())?,
            keys,
            summary_dictionary: TermDictionary::open(dictionary)?,
            summaries: section(contents.summaries)?,
        })
    }

    pub fn documents(&self) -> u32 {
        self.keys.len()
    }

    pub(crate) fn windows(&self) -> usize {
        self.documents().div_ceil(WINDOW_DOCS) as usize
    }

    /// The summary that was stored for a frequent token.
    pub(crate) fn stored_summary(&self, token: &[u8]) -> Result<Option<Summary>, FileError> {
        let Some(info) = self.summary_dictionary.get(token)? else { return Ok(None) };
        if info.postings_range.end > self.summaries.len() {
            return Err(FileError::Damaged("a summary lies outside its section"));
        }
        Summary::open(self.summaries.slice(info.postings_range), info.doc_freq).map(Some)
    }
}
