//! Versions by column. An import may bring only some of a row's columns, so an imported row notes
//! which version each has. In each column the highest version wins, whatever the order of arrival.
//!
//! The notes are integer cells of column 0: the version of all other columns, and then for each
//! listed one its id and how far its version is below the row's. A row without them has one version.

use bytes::Bytes;
use concord_codec::cells::{self, Cell};
use concord_codec::{Corrupt, ROW_BYTES_MAX, RowError};
use concord_proto::internal::Refusal;

use super::Stop;
use crate::Fault;

const NOTES: i64 = cells::HIDDEN_COL_ID;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Versions {
    others: u64,
    /// Column ids, each with a version above `others`.
    listed: Vec<(i64, u64)>,
}

/// What a write or an import has for one row.
#[derive(Clone, Copy)]
pub(super) struct Incoming<'r> {
    pub version: u64,
    /// `None` if it speaks for every column.
    pub col_ids: Option<&'r [i64]>,
    pub cells: &'r [u8],
}

pub(super) struct Merged {
    pub version: u64,
    pub cells: Bytes,
    pub changes_values: bool,
}

impl Versions {
    /// Of a key whose last change spoke for every column.
    pub fn uniform(version: u64) -> Self {
        Self { others: version, listed: Vec::new() }
    }

    pub fn of_row(version: u64, row_cells: &[u8]) -> Result<Self, Corrupt> {
        let mut notes = Vec::new();
        cells::for_each(row_cells, |col_id, cell| {
            if let (NOTES, Cell::Int(number)) = (col_id, cell) {
                notes.push(number);
            }
        })?;
        let Some((&others, listed)) = notes.split_first() else { return Ok(Self::uniform(version)) };
        let listed = listed.as_chunks().0.iter().map(|&[col_id, below]| (col_id, version.wrapping_sub(below as u64)));
        Ok(Self { others: others as u64, listed: listed.collect() })
    }

    pub fn is_uniform(&self) -> bool {
        self.listed.is_empty()
    }

    fn of(&self, col_id: i64) -> u64 {
        self.listed.iter().find(|(listed, _)| *listed == col_id).map_or(self.others, |(_, version)| *version)
    }

    fn highest(&self) -> u64 {
        self.listed.iter().map(|(_, version)| *version).fold(self.others, u64::max)
    }

    pub fn raised(&self, version: u64, col_ids: Option<&[i64]>) -> Self {
        let mut raised = self.clone();
        match col_ids {
            Some(col_ids) => {
                for &col_id in col_ids.iter().filter(|&&col_id| version > self.of(col_id)) {
                    raised.listed.retain(|(listed, _)| *listed != col_id);
                    raised.listed.push((col_id, version));
                }
                raised.listed.sort_unstable();
            }
            None => {
                raised.others = version.max(self.others);
                raised.listed.retain(|(_, listed)| *listed > version);
            }
        }
        raised
    }

    /// The cells that go before a row's values.
    pub fn notes(&self) -> Vec<u8> {
        let highest = self.highest();
        let listed = self.listed.iter().flat_map(|&(col_id, version)| [col_id, (highest - version) as i64]);
        let mut notes = Vec::new();
        for number in (!self.is_uniform()).then_some(self.others as i64).into_iter().chain(listed) {
            cells::push(&mut notes, NOTES, Cell::Int(number));
        }
        notes
    }

    /// The row with these versions and the cells `old`, after `incoming`. `None` if that is older in every column.
    pub fn merge(&self, old: &[u8], incoming: Incoming<'_>) -> Result<Option<Merged>, Stop> {
        let raised = self.raised(incoming.version, incoming.col_ids);
        if raised == *self {
            return Ok(None);
        }
        let (mut kept, mut replaced, mut taken) = (Vec::new(), Vec::new(), Vec::new());
        let wins = |col_id| raised.of(col_id) > self.of(col_id);
        cells::for_each(old, |col_id, cell| match col_id {
            NOTES => {}
            _ if wins(col_id) => replaced.push((col_id, cell)),
            _ => kept.push((col_id, cell)),
        })
        .and_then(|()| cells::for_each(incoming.cells, |id, cell| taken.extend(wins(id).then_some((id, cell)))))
        .map_err(Fault::from)?;
        let changes_values = replaced != taken;
        kept.append(&mut taken);
        kept.sort_by_key(|(col_id, _)| *col_id);
        let mut merged = raised.notes();
        let notes_bytes = merged.len();
        kept.into_iter().for_each(|(col_id, cell)| cells::push(&mut merged, col_id, cell));
        match merged.len() - notes_bytes {
            bytes if bytes > ROW_BYTES_MAX => Err(Refusal::invalid(RowError::RowTooLarge(bytes)).into()),
            _ => Ok(Some(Merged { version: raised.highest(), cells: merged.into(), changes_values })),
        }
    }
}
