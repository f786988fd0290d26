//! Short ways to build expressions and filters.

use crate::v1::{
    Clause, Comparison, EveryRow, Expression, Filter, Filters, Group, Match, MatchMode, Occur, OneOf, Operator, Value,
    expression, filter,
};

impl Match {
    pub fn new(mode: MatchMode, text: impl Into<String>) -> Self {
        Self { text: text.into(), mode: mode.into(), ..Self::default() }
    }

    pub fn any(text: impl Into<String>) -> Self {
        Self::new(MatchMode::Any, text)
    }

    pub fn all(text: impl Into<String>) -> Self {
        Self::new(MatchMode::All, text)
    }

    pub fn phrase(text: impl Into<String>) -> Self {
        Self::new(MatchMode::Phrase, text)
    }

    pub fn prefix(text: impl Into<String>) -> Self {
        Self::new(MatchMode::Prefix, text)
    }

    pub fn with_at_least(self, at_least: u32) -> Self {
        Self { at_least, ..self }
    }

    pub fn with_slop(self, slop: u32) -> Self {
        Self { slop, ..self }
    }

    pub fn with_typos(self, typos: u32) -> Self {
        Self { typos, ..self }
    }
}

impl Group {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with(mut self, occur: Occur, expression: impl Into<Expression>) -> Self {
        self.clauses.push(Clause { occur: occur.into(), expression: Some(expression.into()) });
        self
    }

    pub fn must(self, expression: impl Into<Expression>) -> Self {
        self.with(Occur::Must, expression)
    }

    pub fn should(self, expression: impl Into<Expression>) -> Self {
        self.with(Occur::Should, expression)
    }

    pub fn must_not(self, expression: impl Into<Expression>) -> Self {
        self.with(Occur::MustNot, expression)
    }

    pub fn with_at_least(self, at_least: u32) -> Self {
        Self { at_least, ..self }
    }
}

macro_rules! expression_from {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Expression {
            fn from(kind: $kind) -> Self {
                Self { kind: Some(expression::Kind::$kind(kind)) }
            }
        }
    )*};
}
expression_from!(Match, Group, EveryRow);

impl From<filter::Kind> for Filter {
    fn from(kind: filter::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl Filter {
    /// One in the syntax of `--filter`. Put users' values in with [`Self::compare`], and not into this text.
    pub fn text(text: impl Into<String>) -> Self {
        filter::Kind::Text(text.into()).into()
    }

    pub fn compare(column: impl Into<String>, operator: Operator, value: impl Into<Value>) -> Self {
        let (column, operator, value) = (column.into(), operator.into(), Some(value.into()));
        filter::Kind::Comparison(Comparison { column, operator, value }).into()
    }

    pub fn one_of(column: impl Into<String>, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        let values = values.into_iter().map(Into::into).collect();
        filter::Kind::OneOf(OneOf { column: column.into(), values }).into()
    }

    pub fn is_null(column: impl Into<String>) -> Self {
        filter::Kind::IsNull(column.into()).into()
    }

    pub fn and(filters: impl IntoIterator<Item = Filter>) -> Self {
        filter::Kind::And(Filters { filters: filters.into_iter().collect() }).into()
    }

    pub fn or(filters: impl IntoIterator<Item = Filter>) -> Self {
        filter::Kind::Or(Filters { filters: filters.into_iter().collect() }).into()
    }
}

impl std::ops::Not for Filter {
    type Output = Self;

    fn not(self) -> Self {
        filter::Kind::Not(Box::new(self)).into()
    }
}
