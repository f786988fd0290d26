//! Short ways to build expressions and filters.

use crate::v1::{
    Clause, Comparison, EveryRow, Expression, Filter, Filters, Group, Match, MatchMode, Occur, OneOf, Operator, Value,
    expression, filter,
};

impl Match {
    /// A text to match in this mode.
    pub fn new(mode: MatchMode, text: impl Into<String>) -> Self {
        Self { text: text.into(), mode: mode.into(), ..Self::default() }
    }

    /// Rows with at least one of the words.
    pub fn any(text: impl Into<String>) -> Self {
        Self::new(MatchMode::Any, text)
    }

    /// Rows with every word.
    pub fn all(text: impl Into<String>) -> Self {
        Self::new(MatchMode::All, text)
    }

    /// Rows with the words in this order, in one column.
    pub fn phrase(text: impl Into<String>) -> Self {
        Self::new(MatchMode::Phrase, text)
    }

    /// Rows with every word, of which the last may go on.
    pub fn prefix(text: impl Into<String>) -> Self {
        Self::new(MatchMode::Prefix, text)
    }

    /// With [`Self::any`]: how many different words a row needs.
    pub fn with_at_least(self, at_least: u32) -> Self {
        Self { at_least, ..self }
    }

    /// With [`Self::phrase`]: how many other words may lie between the first and the last.
    pub fn with_slop(self, slop: u32) -> Self {
        Self { slop, ..self }
    }

    /// Lets a word be up to this many edits away, at most 2.
    pub fn with_typos(self, typos: u32) -> Self {
        Self { typos, ..self }
    }
}

impl Group {
    /// A group with no clauses yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a clause.
    pub fn with(mut self, occur: Occur, expression: impl Into<Expression>) -> Self {
        self.clauses.push(Clause { occur: occur.into(), expression: Some(expression.into()) });
        self
    }

    /// Adds a clause that a row must match.
    pub fn must(self, expression: impl Into<Expression>) -> Self {
        self.with(Occur::Must, expression)
    }

    /// Adds a clause that a row may match, for a better score.
    pub fn should(self, expression: impl Into<Expression>) -> Self {
        self.with(Occur::Should, expression)
    }

    /// Adds a clause that a row must not match.
    pub fn must_not(self, expression: impl Into<Expression>) -> Self {
        self.with(Occur::MustNot, expression)
    }

    /// How many of the [`Self::should`] clauses a row needs.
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

    /// Compares a column with a value, which is never read as syntax.
    pub fn compare(column: impl Into<String>, operator: Operator, value: impl Into<Value>) -> Self {
        let (column, operator, value) = (column.into(), operator.into(), Some(value.into()));
        filter::Kind::Comparison(Comparison { column, operator, value }).into()
    }

    /// The column has this value.
    pub fn equal(column: impl Into<String>, value: impl Into<Value>) -> Self {
        Self::compare(column, Operator::Equal, value)
    }

    /// The column has one of these values.
    pub fn one_of(column: impl Into<String>, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        let values = values.into_iter().map(Into::into).collect();
        filter::Kind::OneOf(OneOf { column: column.into(), values }).into()
    }

    /// The column is NULL.
    pub fn is_null(column: impl Into<String>) -> Self {
        filter::Kind::IsNull(column.into()).into()
    }

    /// All of these hold.
    pub fn and(filters: impl IntoIterator<Item = Filter>) -> Self {
        filter::Kind::And(Filters { filters: filters.into_iter().collect() }).into()
    }

    /// At least one of these holds.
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
