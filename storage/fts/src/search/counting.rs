//! Counting one segment's matches by their values. It counts codes, and reads each value once.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Scope, docs_in};
use crate::segment::ValueColumn;
use crate::{Findings, SearchError};

/// Counts are handed on at this many codes, so that a search with too many is refused early.
const CODES_MAX: usize = 1 << 18;

pub(super) struct Counter<'s> {
    scope: Scope<'s>,
    columns: Vec<(i64, Arc<ValueColumn>, HashMap<u64, u64>)>,
}

impl<'s> Counter<'s> {
    pub fn new(scope: Scope<'s>) -> Result<Self, SearchError> {
        let open = |&col_id: &i64| Ok((col_id, scope.part.segment.values.column(col_id)?, HashMap::default()));
        Ok(Self {
            scope,
            columns: scope.query.selection.count_by.iter().map(open).collect::<Result<_, SearchError>>()?,
        })
    }

    pub fn add(&mut self, window: usize, mask: u64, findings: &mut Findings) -> Result<(), SearchError> {
        for ((col_id, column, rows), counts) in self.columns.iter_mut().zip(&mut findings.value_counts) {
            for doc in docs_in(window, mask) {
                match column.code(doc) {
                    None => counts.add(None, 1)?,
                    code if code == column.long_code => counts.add_row(&self.scope.row(doc)?, *col_id)?,
                    Some(code) => *rows.entry(code).or_default() += 1,
                }
            }
        }
        if self.columns.iter().any(|(.., rows)| rows.len() > CODES_MAX) { self.finish(findings) } else { Ok(()) }
    }

    pub fn finish(&mut self, findings: &mut Findings) -> Result<(), SearchError> {
        for ((_, column, rows), counts) in self.columns.iter_mut().zip(&mut findings.value_counts) {
            let mut coded: Vec<(u64, u64)> = rows.drain().collect();
            coded.sort_unstable();
            let ((codes, rows), mut added): ((Vec<_>, Vec<_>), _) = (coded.into_iter().unzip(), Ok(()));
            column.for_each_value(&codes, |place, value| {
                if added.is_ok() {
                    added = counts.add(Some(value), rows[place]);
                }
            })?;
            added?;
        }
        Ok(())
    }
}
