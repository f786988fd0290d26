//! The one place where logical definitions meet tracked layouts.

use std::collections::BTreeMap;

use concord_fts::{IndexKey, LayoutError, Parser, TrackedFtsIndexMeta};
use concord_proto::v1::{FtsFieldLayout, FtsTrackedIndexMeta, FullTextIndexDef};

use super::FtsLevels;

/// What an index needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Keep,
    Track(TrackedFtsIndexMeta),
    /// Untrack it, files and all, and track it anew.
    Rebuild,
    Drop,
}

/// A step for each index that is defined or tracked.
pub fn reconcile<'d>(
    definitions: impl Iterator<Item = (IndexKey, &'d FullTextIndexDef)>,
    levels: &FtsLevels,
) -> Result<BTreeMap<IndexKey, Step>, LayoutError> {
    let mut steps: BTreeMap<_, _> = levels.indexes.keys().map(|&key| (key, Step::Drop)).collect();
    for (key, definition) in definitions {
        let col_ids = definition.logical_col_ids();
        let names_layout = definition.field_layout != FtsFieldLayout::Unspecified as i32;
        let field_layout = match col_ids {
            _ if names_layout => definition.field_layout,
            [_] => FtsFieldLayout::LegacyBody.into(),
            _ => FtsFieldLayout::ColIdString.into(),
        };
        let IndexKey { table_id, index_id } = key;
        let wanted = FtsTrackedIndexMeta { table_id, index_id, col_ids: col_ids.to_vec(), field_layout };
        let (wanted, parser) = (TrackedFtsIndexMeta::try_from(&wanted)?, Parser::from_name(&definition.parser_type)?);

        let step = match levels.get(key) {
            None => Step::Track(wanted),
            Some(tracked) => {
                // A definition that names no layout has no say in the layout of a tracked index.
                let same_layout = !names_layout || tracked.meta.field_layout() == wanted.field_layout();
                let same = same_layout && tracked.meta.col_ids() == col_ids && tracked.parser == parser;
                if same { Step::Keep } else { Step::Rebuild }
            }
        };
        steps.insert(key, step);
    }
    Ok(steps)
}

impl FtsLevels {
    /// Untracks the indexes that are no longer defined, or whose definitions need a rebuild.
    pub(crate) fn untrack_outdated<'d>(
        &mut self,
        definitions: impl Iterator<Item = (IndexKey, &'d FullTextIndexDef)>,
    ) -> Result<(), LayoutError> {
        for (key, step) in reconcile(definitions, self)? {
            if matches!(step, Step::Drop | Step::Rebuild) {
                self.untrack(key);
            }
        }
        Ok(())
    }
}
