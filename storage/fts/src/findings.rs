//! What a search has found so far: its best hits, and its counts. Parts, rows read by brute force
//! and other nodes all add to the one [`Findings`].

use std::cmp::Reverse;

use concord_codec::ordered::Ordered;
use concord_codec::{Corrupt, cells, filter};
use concord_proto::internal::{FindingsReport, RankedHit, Selection, SortKey, Tally, ranked_hit, tally};
use foldhash::HashMap;

use crate::{QueryError, ScoredKey, SearchError, TopHits};

/// Text is sorted by this much of its start, which bounds hits and cursors.
const SORTED_BYTES_MAX: usize = 1024;
/// A part of the matches never has more values than all of them, so this holds whatever the layout.
const COUNTED_VALUES_MAX: usize = 1_000_000;
const COUNTED_BYTES_MAX: usize = 16 << 20;

/// A value that hits are sorted by, in its ordered form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sorted {
    Up(Vec<u8>),
    Down(Reverse<Vec<u8>>),
    Null,
}

impl Sorted {
    pub fn new(value: Option<&[u8]>, descending: bool) -> Self {
        let value = value.map(|value| value[..value.len().min(SORTED_BYTES_MAX)].to_vec());
        value.map_or(Self::Null, |value| if descending { Self::Down(Reverse(value)) } else { Self::Up(value) })
    }

    pub fn value(&self) -> Option<&[u8]> {
        match self {
            Self::Up(value) | Self::Down(Reverse(value)) => Some(value),
            Self::Null => None,
        }
    }
}

/// What orders hits of equal score.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub(crate) sorted: Vec<Sorted>,
    pub key: Vec<u8>,
}

impl Place {
    pub(crate) fn of_key(key: Vec<u8>) -> Self {
        Self { sorted: Vec::new(), key }
    }

    pub(crate) fn of_row(key: Vec<u8>, row: &[u8], sort: &[SortKey]) -> Result<Self, Corrupt> {
        let sorted = |by: &SortKey| {
            let value = cells::find(row, by.col_id)?.map(Ordered::from);
            Ok(Sorted::new(value.as_ref().map(Ordered::bytes), by.descending))
        };
        Ok(Self { sorted: sort.iter().map(sorted).collect::<Result<_, _>>()?, key })
    }
}

impl From<&RankedHit> for ScoredKey<Place> {
    fn from(hit: &RankedHit) -> Self {
        let sorted = hit.sorted.iter().map(|sorted| Sorted::new(sorted.value.as_deref(), sorted.descending)).collect();
        Self { score: hit.score, key: Place { sorted, key: hit.key.to_vec() } }
    }
}

impl From<ScoredKey<Place>> for RankedHit {
    fn from(ScoredKey { score, key: Place { sorted, key } }: ScoredKey<Place>) -> Self {
        let encode = |sorted: &Sorted| ranked_hit::Sorted {
            value: sorted.value().map(|value| value.to_vec().into()),
            descending: matches!(sorted, Sorted::Down(_)),
        };
        Self { score, sorted: sorted.iter().map(encode).collect(), key: key.into() }
    }
}

/// The matching rows with each value of one column.
#[derive(Default)]
pub(crate) struct ValueCounts {
    rows: HashMap<Box<[u8]>, u64>,
    null_rows: u64,
    bytes: usize,
}

impl ValueCounts {
    pub fn add(&mut self, value: Option<&[u8]>, rows: u64) -> Result<(), QueryError> {
        let Some(value) = value else {
            self.null_rows += rows;
            return Ok(());
        };
        if let Some(known) = self.rows.get_mut(value) {
            *known += rows;
            return Ok(());
        }
        self.bytes += value.len();
        if self.rows.len() == COUNTED_VALUES_MAX || self.bytes > COUNTED_BYTES_MAX {
            return Err(QueryError::TooManyValues("1,000,000 different values, or 16 MiB of them,"));
        }
        self.rows.insert(value.into(), rows);
        Ok(())
    }

    pub fn add_row(&mut self, row: &[u8], col_id: i64) -> Result<(), SearchError> {
        Ok(self.add(cells::find(row, col_id)?.map(Ordered::from).as_ref().map(Ordered::bytes), 1)?)
    }

    fn into_tally(self) -> Tally {
        let values = self.rows.into_iter().map(|(value, rows)| tally::Entry { value: Some(value.into()), rows });
        let null = (self.null_rows > 0).then_some(tally::Entry { value: None, rows: self.null_rows });
        Tally { entries: values.chain(null).collect() }
    }
}

pub struct Findings {
    pub(crate) top: TopHits<Place>,
    /// Only hits that come after this one are wanted.
    pub(crate) after: Option<ScoredKey<Place>>,
    /// Of all matches, if the selection asks for it.
    pub(crate) count: u64,
    /// One for each column that the selection counts by.
    pub(crate) value_counts: Vec<ValueCounts>,
}

impl Findings {
    pub fn new(limit: usize, selection: &Selection) -> Self {
        let value_counts = selection.count_by.iter().map(|_| ValueCounts::default()).collect();
        Self { top: TopHits::new(limit), after: selection.after.as_ref().map(Into::into), count: 0, value_counts }
    }

    pub(crate) fn offer(&mut self, score: f64, key: Place) {
        let hit = ScoredKey { score, key };
        if self.after.as_ref().is_none_or(|after| hit > *after) {
            self.top.offer(score, || hit.key);
        }
    }

    /// Takes a row whose text matches.
    pub fn add_row(&mut self, selection: &Selection, key: &[u8], row: &[u8], score: f64) -> Result<(), SearchError> {
        if selection.filter.as_ref().map_or(Ok(true), |predicate| filter::passes(predicate, row))? {
            self.count += 1;
            self.value_counts
                .iter_mut()
                .zip(&selection.count_by)
                .try_for_each(|(counts, &id)| counts.add_row(row, id))?;
            self.offer(score, Place::of_row(key.to_vec(), row, &selection.sort)?);
        }
        Ok(())
    }

    /// Takes what was found among other rows.
    pub fn add_report(&mut self, report: &FindingsReport) -> Result<(), QueryError> {
        self.count += report.count;
        report.hits.iter().map(ScoredKey::from).for_each(|hit| self.offer(hit.score, hit.key));
        for (counts, tally) in self.value_counts.iter_mut().zip(&report.tallies) {
            tally.entries.iter().try_for_each(|entry| counts.add(entry.value.as_deref(), entry.rows))?;
        }
        Ok(())
    }

    /// With the best hit first.
    pub fn into_report(self) -> FindingsReport {
        FindingsReport {
            hits: self.top.into_sorted().into_iter().map(Into::into).collect(),
            count: self.count,
            tallies: self.value_counts.into_iter().map(ValueCounts::into_tally).collect(),
        }
    }
}
