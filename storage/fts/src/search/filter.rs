//! A search's filter over one segment, which compares codes and so reads no row.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use concord_codec::ordered::Ordered;
use concord_codec::{cells, filter};
use concord_proto::internal::predicate::Test;
use concord_proto::internal::{Predicate, ValueTest};

use super::{Scope, docs_in};
use crate::SearchError;
use crate::segment::{ValueColumn, WINDOW_DOCS};

/// A filter's documents are looked up if that takes no more than this many steps for each window.
const STEPS_PER_WINDOW_MAX: usize = 4;
/// About what finding one border in a column's order costs.
const STEPS_PER_BORDER: usize = 64;

pub(super) struct Filter<'s> {
    scope: Scope<'s>,
    /// `None` passes everything.
    check: Option<Check<'s>>,
}

enum Check<'s> {
    /// `borders` are those of `test`, as codes.
    Value {
        column: Arc<ValueColumn>,
        borders: Vec<u128>,
        test: &'s ValueTest,
    },
    Null {
        column: Arc<ValueColumn>,
        wanted: bool,
    },
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl<'s> Filter<'s> {
    pub fn new(scope: Scope<'s>) -> Result<Self, SearchError> {
        let check = scope.query.selection.filter.as_ref().map(|predicate| Check::new(scope, predicate));
        Ok(Self { scope, check: check.transpose()? })
    }

    /// The documents of `among` that pass. They must be live.
    #[inline]
    pub fn select(&self, window: usize, among: u64) -> Result<u64, SearchError> {
        self.check.as_ref().map_or(Ok(among), |check| check.select(self.scope, window, among))
    }

    /// Sets the bytes of windows where no document passes to 0, as far as that is quickly known.
    pub fn narrow<'p>(&self, possible: Option<Cow<'p, [u8]>>) -> Option<Cow<'p, [u8]>> {
        let own = self.check.as_ref().and_then(|check| check.possible_windows(self.scope.part.segment.windows()));
        match (own, possible) {
            (Some(own), Some(possible)) => {
                Some(own.into_iter().zip(&possible[..]).map(|(own, &other)| own.min(other)).collect())
            }
            (own, possible) => own.map(Cow::Owned).or(possible),
        }
    }

    pub fn passes(&self, doc: u32) -> Result<bool, SearchError> {
        Ok(self.select((doc / WINDOW_DOCS) as usize, 1 << (doc % WINDOW_DOCS))? != 0)
    }
}

impl<'s> Check<'s> {
    fn new(scope: Scope<'s>, predicate: &'s Predicate) -> Result<Self, SearchError> {
        let values = &scope.part.segment.values;
        let all = |list: &'s [Predicate]| list.iter().map(|inner| Self::new(scope, inner)).collect::<Result<_, _>>();
        Ok(match &predicate.test {
            Some(Test::Value(test)) => {
                let column = values.column(test.col_id)?;
                let code = |border: &[u8]| scope.query.go_on().and_then(|()| Ok(column.lowest_code_from(border)?));
                let borders = test.borders.iter().map(|border| code(border)).collect::<Result<_, _>>()?;
                Self::Value { column, borders, test }
            }
            Some(Test::IsNull(col_id)) => Self::Null { column: values.column(*col_id)?, wanted: true },
            Some(Test::IsNotNull(col_id)) => Self::Null { column: values.column(*col_id)?, wanted: false },
            Some(Test::All(list)) => Self::All(all(&list.predicates)?),
            Some(Test::Any(list)) => Self::Any(all(&list.predicates)?),
            None => Self::Any(Vec::new()),
        })
    }

    fn possible_windows(&self, windows: usize) -> Option<Vec<u8>> {
        let join = |pick: fn(u8, u8) -> u8| {
            move |mut joined: Vec<u8>, more: Vec<u8>| {
                joined.iter_mut().zip(more).for_each(|(joined, more)| *joined = pick(*joined, more));
                joined
            }
        };
        let (column, borders) = match self {
            Self::Null { .. } => return None,
            Self::All(checks) => {
                return checks.iter().filter_map(|check| check.possible_windows(windows)).reduce(join(u8::min));
            }
            Self::Any(checks) => {
                let add = |joined, check: &Self| Some(join(u8::max)(joined, check.possible_windows(windows)?));
                return checks.iter().try_fold(vec![0; windows], add);
            }
            Self::Value { column, borders, .. } => (column, borders),
        };
        let steps_left =
            (STEPS_PER_WINDOW_MAX * windows + 4 * STEPS_PER_BORDER).checked_sub(STEPS_PER_BORDER * borders.len())?;
        let place = |border: Option<&u128>| border.map_or(column.valued, |&border| column.place_from(border));
        let ranges =
            borders.chunks(2).map(|ends| place(ends.first())..place(ends.get(1))).chain([column.long_places()]);
        let ranges: Vec<Range<usize>> = ranges.filter(|places| !places.is_empty()).collect();
        let (mut possible, window) = (vec![0; windows], |place| (column.doc_at(place) / WINDOW_DOCS) as usize);
        if column.ascends() {
            ranges.into_iter().for_each(|places| possible[window(places.start)..=window(places.end - 1)].fill(1));
        } else {
            steps_left.checked_sub(ranges.iter().map(Range::len).sum())?;
            ranges.into_iter().flatten().for_each(|place| possible[window(place)] = 1);
        }
        Some(possible)
    }

    fn select(&self, scope: Scope, window: usize, among: u64) -> Result<u64, SearchError> {
        let bit = |doc: u32, passes: bool| u64::from(passes) << (doc % WINDOW_DOCS);
        match self {
            Self::All(checks) => checks.iter().try_fold(among, |among, check| check.select(scope, window, among)),
            Self::Any(checks) => {
                checks.iter().try_fold(0, |passed, check| Ok(passed | check.select(scope, window, among & !passed)?))
            }
            Self::Null { column, wanted } => {
                Ok(docs_in(window, among).map(|doc| bit(doc, column.code(doc).is_none() == *wanted)).sum())
            }
            Self::Value { column, borders, test } => docs_in(window, among).try_fold(0, |passed, doc| {
                let passes = match column.code(doc) {
                    None => false,
                    code if code == column.long_code => cells::find(&scope.row(doc)?, test.col_id)?
                        .is_some_and(|cell| filter::admits(test, Ordered::from(cell).bytes())),
                    Some(code) => borders.partition_point(|&border| border <= code.into()) % 2 == 1,
                };
                Ok(passed | bit(doc, passes))
            }),
        }
    }
}
