//! The first matches of one segment in the order of some columns. They are compared by their
//! codes, and only the winners' values are read.

use std::sync::Arc;

use concord_codec::ordered::successor;
use concord_proto::internal::SortKey;
use smallvec::SmallVec;

use super::{Resumption, Scope, docs_in};
use crate::findings::Sorted;
use crate::segment::{ValueColumn, WINDOW_DOCS};
use crate::{Findings, Place, SearchError, TopHits};

/// For each column a step: twice the code plus one, so that a value which the segment lacks fits between.
type Steps = SmallVec<[i128; 2]>;

const NULL_STEP: i128 = i128::MAX;

fn directed(step: u128, by: &SortKey) -> i128 {
    if by.descending { -(step as i128) } else { step as i128 }
}

pub(super) struct Sorter<'s> {
    scope: Scope<'s>,
    columns: Vec<(Arc<ValueColumn>, &'s SortKey)>,
    /// The first place that comes after the page before.
    from: Option<(Steps, u32)>,
    top: TopHits<(Steps, u32)>,
    /// For each window.
    matches: Vec<u64>,
}

impl<'s> Sorter<'s> {
    pub fn new(scope: Scope<'s>, findings: &Findings) -> Result<Self, SearchError> {
        let open = |by: &'s SortKey| Ok((scope.part.segment.values.column(by.col_id)?, by));
        let columns: Vec<_> = scope.query.selection.sort.iter().map(open).collect::<Result<_, SearchError>>()?;
        let step = |(sorted, (column, by)): (&Sorted, &(Arc<ValueColumn>, &SortKey))| match sorted.value() {
            None => Ok(NULL_STEP),
            Some(value) => {
                Ok(directed(column.lowest_code_from(value)? + column.lowest_code_from(&successor(value))?, by))
            }
        };
        let steps = |after: &Place| after.sorted.iter().zip(&columns).map(step).collect::<std::io::Result<Steps>>();
        let from = findings.after.as_ref().map(|after| steps(&after.key)).transpose()?;
        let from = from.map(|steps| (steps, Resumption::new(scope.part, findings).doc));
        Ok(Self {
            scope,
            columns,
            from,
            top: TopHits::new(scope.query.limit()),
            matches: vec![0; scope.part.segment.windows()],
        })
    }

    pub fn add(&mut self, window: usize, mask: u64) {
        self.matches[window] = mask;
    }

    /// Returns `false` if the first column alone puts the document after all that are kept.
    fn offer(&mut self, doc: u32, findings: &mut Findings) -> Result<bool, SearchError> {
        self.scope.query.go_on()?;
        let mut steps = Steps::new();
        for (column, by) in &self.columns {
            let code = column.code(doc);
            if code.is_some() && code == column.long_code {
                let (key, sort) = (self.scope.part.segment.keys.key(doc), &self.scope.query.selection.sort);
                findings.offer(0.0, Place::of_row(key, &self.scope.row(doc)?, sort)?);
                return Ok(true);
            }
            let step = code.map_or(NULL_STEP, |code| directed(2 * u128::from(code) + 1, by));
            if steps.is_empty() && self.top.worst().is_some_and(|worst| step > worst.key.0[0]) {
                return Ok(false);
            }
            steps.push(step);
        }
        let place = (steps, doc);
        if self.from.as_ref().is_none_or(|from| place >= *from) {
            self.top.offer(0.0, || place);
        }
        Ok(true)
    }

    /// Goes through the first column's order until no later document can win. Says whether it got that far.
    fn offer_in_order(&mut self, matches: &[u64], findings: &mut Findings) -> Result<bool, SearchError> {
        let (column, by) = self.columns[0].clone();
        let is_match = |doc: &u32| matches[(doc / WINDOW_DOCS) as usize] >> (doc % WINDOW_DOCS) & 1 == 1;
        let long = column.long_places();
        long.clone()
            .map(|place| column.doc_at(place))
            .filter(is_match)
            .try_for_each(|doc| self.offer(doc, findings).map(drop))?;

        let places = match self.from.as_ref().and_then(|(steps, _)| steps.first()) {
            None => 0..long.start,
            Some(&NULL_STEP) => 0..0,
            Some(step) if by.descending => 0..column.place_from(step.unsigned_abs().div_ceil(2)).min(long.start),
            Some(step) => column.place_from(step.unsigned_abs() / 2)..long.start,
        };
        let nth = |nth| column.doc_at(if by.descending { places.end - 1 - nth } else { places.start + nth });
        for doc in (0..places.len()).map(nth).filter(is_match) {
            if !self.offer(doc, findings)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn finish(mut self, findings: &mut Findings) -> Result<(), SearchError> {
        let (matches, first) = (std::mem::take(&mut self.matches), self.columns[0].0.clone());
        let count: usize = matches.iter().map(|mask| mask.count_ones() as usize).sum();
        // The winners are then expected after fewer places than there are matches.
        let in_order = count * count > self.scope.query.limit() * first.valued;
        if !(in_order && self.offer_in_order(&matches, findings)?) {
            let docs = matches.iter().enumerate().flat_map(|(window, &mask)| docs_in(window, mask));
            docs.filter(|&doc| !in_order || first.code(doc).is_none())
                .try_for_each(|doc| self.offer(doc, findings).map(drop))?;
        }

        let docs: Vec<u32> = self.top.into_sorted().into_iter().map(|hit| hit.key.1).collect();
        let mut sorted = vec![vec![Sorted::Null; self.columns.len()]; docs.len()];
        for (number, (column, by)) in self.columns.iter().enumerate() {
            let mut coded: Vec<_> =
                docs.iter().zip(0..).filter_map(|(&doc, hit)| Some((column.code(doc)?, hit))).collect();
            coded.sort_unstable();
            let (codes, hits): (Vec<u64>, Vec<usize>) = coded.into_iter().unzip();
            column.for_each_value(&codes, |at, value| {
                sorted[hits[at]][number] = Sorted::new(Some(value), by.descending)
            })?;
        }
        for (doc, sorted) in docs.into_iter().zip(sorted) {
            findings.offer(0.0, Place { sorted, key: self.scope.part.segment.keys.key(doc) });
        }
        Ok(())
    }
}
