//! Filters: checking one against a table, and testing rows with the [`Predicate`] that comes of it.

mod text;

use concord_proto::internal::predicate::Test;
use concord_proto::internal::{Predicate, Predicates, Refusal, ValueTest};
use concord_proto::v1::filter::Kind;
use concord_proto::v1::{Column, Filter, Operator, Value};

use crate::ordered::{Ordered, successor};
use crate::typed::coerce;
use crate::{Corrupt, RowError, SyntaxError, Table, cells};

const DEPTH_MAX: usize = 32;
const TESTS_MAX: usize = 1024;
const VALUES_MAX: usize = 65_536;
const TEXT_BYTES_MAX: usize = 1 << 20;

/// A filter that cannot be run.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FilterError {
    #[error("in the filter: {0}")]
    Syntax(#[from] SyntaxError),
    #[error("in the filter: {0}")]
    Column(#[from] Refusal),
    #[error("in the filter: {0}")]
    Value(#[from] RowError),
    #[error("the filter compares `{0}` with NULL, which never holds; test it with `is null`")]
    Null(String),
    #[error("a part of the filter is empty, or of a kind that this version of Concord does not know")]
    Empty,
    #[error("the filter has over {limit} {what}, which is the limit")]
    TooLarge { what: &'static str, limit: usize },
}

fn at_most(what: &'static str, found: usize, limit: usize) -> Result<(), FilterError> {
    if found > limit { Err(FilterError::TooLarge { what, limit }) } else { Ok(()) }
}

pub fn bind(table: &Table, filter: &Filter) -> Result<Predicate, FilterError> {
    Binder { table, tests: 0, values: 0 }.bind(filter, false, 1)
}

struct Binder<'t> {
    table: &'t Table,
    tests: usize,
    values: usize,
}

impl Binder<'_> {
    fn bind(&mut self, filter: &Filter, negated: bool, depth: usize) -> Result<Predicate, FilterError> {
        self.tests += 1;
        at_most("levels", depth, DEPTH_MAX)?;
        at_most("parts", self.tests, TESTS_MAX)?;
        let kind = filter.kind.as_ref().ok_or(FilterError::Empty)?;
        let test = match kind {
            Kind::Text(text) => {
                at_most("bytes of text", text.len(), TEXT_BYTES_MAX)?;
                return self.bind(&text::parse(self.table, text)?, negated, depth);
            }
            Kind::Not(inner) => return self.bind(inner, !negated, depth + 1),
            Kind::IsNull(name) if negated => Test::IsNotNull(self.table.column(name)?.col_id),
            Kind::IsNull(name) => Test::IsNull(self.table.column(name)?.col_id),
            Kind::And(list) | Kind::Or(list) => {
                let bound = list.filters.iter().map(|filter| self.bind(filter, negated, depth + 1));
                let predicates = Predicates { predicates: bound.collect::<Result<_, _>>()? };
                if matches!(kind, Kind::And(_)) != negated { Test::All(predicates) } else { Test::Any(predicates) }
            }
            Kind::Comparison(comparison) => {
                let column = self.table.column(&comparison.column)?;
                let value = self.ordered(column, comparison.value.as_ref().unwrap_or(&Value::NULL))?;
                let (least, next) = (Vec::new(), successor(&value));
                let borders = match Operator::try_from(comparison.operator).map_err(|_| FilterError::Empty)? {
                    Operator::Equal => vec![value, next],
                    Operator::NotEqual => vec![least, value, next],
                    Operator::Less => vec![least, value],
                    Operator::LessOrEqual => vec![least, next],
                    Operator::Greater => vec![next],
                    Operator::GreaterOrEqual => vec![value],
                };
                value_test(column, borders, negated)
            }
            Kind::OneOf(list) => {
                let column = self.table.column(&list.column)?;
                let values = list.values.iter().map(|value| self.ordered(column, value));
                let mut values = values.collect::<Result<Vec<_>, _>>()?;
                values.sort_unstable();
                values.dedup();
                let borders = values.iter().flat_map(|value| [value.clone(), successor(value)]).collect();
                value_test(column, borders, negated)
            }
        };
        Ok(Predicate { test: Some(test) })
    }

    fn ordered(&mut self, column: &Column, value: &Value) -> Result<Vec<u8>, FilterError> {
        self.values += 1;
        at_most("values", self.values, VALUES_MAX)?;
        let typed = coerce(column, value)?.ok_or_else(|| FilterError::Null(column.name.clone()))?;
        Ok(Ordered::from(typed.cell()).bytes().to_vec())
    }
}

/// One more border, below every value, turns a test around.
fn value_test(column: &Column, borders: Vec<Vec<u8>>, negated: bool) -> Test {
    let borders = negated.then(Vec::new).into_iter().chain(borders).map(Into::into).collect();
    Test::Value(ValueTest { col_id: column.col_id, borders })
}

/// Whether a value, in its ordered form, passes a test.
pub fn admits(test: &ValueTest, value: &[u8]) -> bool {
    test.borders.partition_point(|border| &border[..] <= value) % 2 == 1
}

/// Whether a row's cells pass a predicate.
pub fn passes(predicate: &Predicate, row: &[u8]) -> Result<bool, Corrupt> {
    let mut values = Vec::new();
    cells::for_each(row, |col_id, cell| values.push((col_id, Ordered::from(cell))))?;
    Ok(holds(predicate, &values))
}

fn holds(predicate: &Predicate, values: &[(i64, Ordered)]) -> bool {
    let value = |col_id: i64| values.iter().find(|(id, _)| *id == col_id).map(|(_, value)| value.bytes());
    match &predicate.test {
        Some(Test::Value(test)) => value(test.col_id).is_some_and(|value| admits(test, value)),
        Some(Test::IsNull(col_id)) => value(*col_id).is_none(),
        Some(Test::IsNotNull(col_id)) => value(*col_id).is_some(),
        Some(Test::All(list)) => list.predicates.iter().all(|predicate| holds(predicate, values)),
        Some(Test::Any(list)) => list.predicates.iter().any(|predicate| holds(predicate, values)),
        None => false,
    }
}
