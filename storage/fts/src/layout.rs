//! The physical layout of a tracked index. It is chosen once, when the index becomes tracked,
//! and there is no way to change a [`TrackedFtsIndexMeta`] or to make one that is not valid.

use std::fmt;

pub use concord_codec::INDEX_COLUMNS_MAX;
use concord_proto::v1::{FtsFieldLayout, FtsTrackedIndexMeta};
use tantivy::schema::{IndexRecordOption, Schema, TextFieldIndexing, TextOptions};

use crate::{FileError, LayoutError};

/// Names one logical index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexKey {
    pub table_id: i64,
    pub index_id: i64,
}

impl fmt::Display for IndexKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "index {} of table {}", self.index_id, self.table_id)
    }
}

/// How columns are named as Tantivy fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackedFtsFieldLayout {
    /// The only column is the field `body`.
    LegacyBody,
    /// Each column is the field named by its id.
    ColIdString,
}

impl From<TrackedFtsFieldLayout> for FtsFieldLayout {
    fn from(layout: TrackedFtsFieldLayout) -> Self {
        match layout {
            TrackedFtsFieldLayout::LegacyBody => Self::LegacyBody,
            TrackedFtsFieldLayout::ColIdString => Self::ColIdString,
        }
    }
}

/// Which columns a tracked index holds, in DDL order, and in which fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrackedFtsIndexMeta {
    key: IndexKey,
    col_ids: Vec<i64>,
    field_layout: TrackedFtsFieldLayout,
}

impl TrackedFtsIndexMeta {
    pub fn new(key: IndexKey, col_ids: Vec<i64>, field_layout: TrackedFtsFieldLayout) -> Result<Self, LayoutError> {
        match col_ids.len() {
            0 => return Err(LayoutError::NoColumns(key)),
            1 => {}
            count if field_layout == TrackedFtsFieldLayout::LegacyBody => {
                return Err(LayoutError::LegacyColumns(key, count));
            }
            count if count > INDEX_COLUMNS_MAX => return Err(LayoutError::TooManyColumns(key, count)),
            _ => {}
        }
        match (1..col_ids.len()).find(|&position| col_ids[..position].contains(&col_ids[position])) {
            Some(position) => Err(LayoutError::RepeatedColumn(key, col_ids[position])),
            None => Ok(Self { key, col_ids, field_layout }),
        }
    }

    pub fn key(&self) -> IndexKey {
        self.key
    }

    pub fn col_ids(&self) -> &[i64] {
        &self.col_ids
    }

    pub fn field_layout(&self) -> TrackedFtsFieldLayout {
        self.field_layout
    }

    /// A column's place in the index, which is also its Tantivy field id.
    pub(crate) fn position(&self, col_id: i64) -> Option<usize> {
        self.col_ids.iter().position(|&indexed| indexed == col_id)
    }

    pub fn field_names(&self) -> Vec<String> {
        match self.field_layout {
            TrackedFtsFieldLayout::LegacyBody => vec!["body".to_owned()],
            TrackedFtsFieldLayout::ColIdString => self.col_ids.iter().map(i64::to_string).collect(),
        }
    }

    pub(crate) fn tantivy_schema(&self) -> Schema {
        // Tantivy's one-byte field norms are left out: segments keep exact lengths beside it.
        let indexing = TextFieldIndexing::default()
            .set_fieldnorms(false)
            .set_index_option(IndexRecordOption::WithFreqsAndPositions);
        let mut schema = Schema::builder();
        for name in self.field_names() {
            schema.add_text_field(&name, TextOptions::default().set_indexing_options(indexing.clone()));
        }
        schema.build()
    }

    pub(crate) fn check_schema(&self, schema: &Schema) -> Result<(), FileError> {
        if *schema == self.tantivy_schema() {
            return Ok(());
        }
        let found = schema.fields().map(|(_, field)| field.name().to_owned()).collect();
        Err(FileError::LayoutMismatch { index: self.key, expected: self.field_names(), found })
    }
}

impl fmt::Display for TrackedFtsIndexMeta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} over columns {:?}", self.field_layout, self.col_ids)
    }
}

impl TryFrom<&FtsTrackedIndexMeta> for TrackedFtsIndexMeta {
    type Error = LayoutError;

    fn try_from(meta: &FtsTrackedIndexMeta) -> Result<Self, LayoutError> {
        let key = IndexKey { table_id: meta.table_id, index_id: meta.index_id };
        let field_layout = match FtsFieldLayout::try_from(meta.field_layout) {
            Ok(FtsFieldLayout::LegacyBody) => TrackedFtsFieldLayout::LegacyBody,
            Ok(FtsFieldLayout::ColIdString) => TrackedFtsFieldLayout::ColIdString,
            Ok(FtsFieldLayout::Unspecified) | Err(_) => return Err(LayoutError::UnknownLayout(key, meta.field_layout)),
        };
        Self::new(key, meta.col_ids.clone(), field_layout)
    }
}

impl From<&TrackedFtsIndexMeta> for FtsTrackedIndexMeta {
    fn from(meta: &TrackedFtsIndexMeta) -> Self {
        Self {
            table_id: meta.key.table_id,
            index_id: meta.key.index_id,
            col_ids: meta.col_ids.clone(),
            field_layout: FtsFieldLayout::from(meta.field_layout).into(),
        }
    }
}
