//! A filter as text, much like a `WHERE` clause. A value is read by its column's type, and needs
//! quotes only if it has a space or one of `()=<>!,'"`.

use concord_proto::v1::{Column, Filter, Operator, Value};

use super::{DEPTH_MAX, FilterError, at_most};
use crate::{SyntaxError, Table, json};

const PUNCTUATION: &str = "()=<>!,'\"`";
/// Longer spellings first.
const OPERATORS: [(&str, Operator); 8] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<>", Operator::NotEqual),
    ("<=", Operator::LessOrEqual),
    (">=", Operator::GreaterOrEqual),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::Greater),
];

type Parsed<T = Filter> = Result<T, FilterError>;

pub(super) fn parse(table: &Table, text: &str) -> Parsed {
    let mut reader = Reader { table, text, rest: text.trim_start() };
    let filter = reader.alternatives(1)?;
    if reader.rest.is_empty() { Ok(filter) } else { reader.expected("`and`, `or` or the end") }
}

struct Reader<'t> {
    table: &'t Table,
    text: &'t str,
    /// Never starts with a space.
    rest: &'t str,
}

fn joined(mut filters: Vec<Filter>, join: fn(Vec<Filter>) -> Filter) -> Filter {
    if filters.len() == 1 { filters.remove(0) } else { join(filters) }
}

impl<'t> Reader<'t> {
    fn alternatives(&mut self, depth: usize) -> Parsed {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.keyword("or") {
            let mut conditions = vec![self.condition(depth)?];
            while self.keyword("and") {
                conditions.push(self.condition(depth)?);
            }
            alternatives.push(joined(conditions, Filter::and));
        }
        Ok(joined(alternatives, Filter::or))
    }

    fn condition(&mut self, depth: usize) -> Parsed {
        at_most("levels", depth, DEPTH_MAX)?;
        if self.keyword("not") {
            return Ok(!self.condition(depth + 1)?);
        } else if self.symbol("(") {
            let inner = self.alternatives(depth + 1)?;
            return if self.symbol(")") { Ok(inner) } else { self.expected("`and`, `or` or `)`") };
        }
        let column = self.table.column(&self.word("`\"", "a column")?)?;
        if let Some((_, operator)) = OPERATORS.into_iter().find(|(spelling, _)| self.symbol(spelling)) {
            return Ok(Filter::compare(&column.name, operator, self.value(column)?));
        }
        let (is, negated) = (self.keyword("is"), self.keyword("not"));
        let filter = match is {
            true if self.keyword("null") => Filter::is_null(&column.name),
            true => return self.expected("`null`"),
            false if self.keyword("in") => Filter::one_of(&column.name, self.list(column)?),
            false if self.keyword("between") => self.between(column)?,
            false => return self.expected("a comparison, `in`, `between` or `is null`"),
        };
        Ok(if negated { !filter } else { filter })
    }

    fn list(&mut self, column: &Column) -> Parsed<Vec<Value>> {
        if !self.symbol("(") {
            return self.expected("`(`");
        }
        let mut values = vec![self.value(column)?];
        while self.symbol(",") {
            values.push(self.value(column)?);
        }
        if self.symbol(")") { Ok(values) } else { self.expected("`,` or `)`") }
    }

    fn between(&mut self, column: &Column) -> Parsed {
        let from = Filter::compare(&column.name, Operator::GreaterOrEqual, self.value(column)?);
        if !self.keyword("and") {
            return self.expected("`and`");
        }
        Ok(Filter::and([from, Filter::compare(&column.name, Operator::LessOrEqual, self.value(column)?)]))
    }

    fn value(&mut self, column: &Column) -> Parsed<Value> {
        Ok(if self.keyword("null") { Value::NULL } else { json::parse_bare(column, &self.word("'\"", "a value")?) })
    }

    /// A bare word, or text in one of `quotes`, in which a doubled quote stands for one.
    fn word(&mut self, quotes: &str, what: &str) -> Parsed<String> {
        let Some(quote) = self.rest.chars().next().filter(|&first| quotes.contains(first)) else {
            let word = self.bare_word();
            return if !word.is_empty() && self.symbol(word) { Ok(word.to_owned()) } else { self.expected(what) };
        };
        let (mut pieces, mut rest) = (Vec::new(), self.rest);
        while let Some(inside) = rest.strip_prefix(quote) {
            let unclosed = || SyntaxError::new(self.text, self.rest, "this quote is never closed");
            let (piece, after) = inside.split_once(quote).ok_or_else(unclosed)?;
            pieces.push(piece);
            rest = after;
        }
        self.rest = rest.trim_start();
        Ok(pieces.join(&quote.to_string()))
    }

    fn bare_word(&self) -> &'t str {
        self.rest.split(|c: char| c.is_whitespace() || PUNCTUATION.contains(c)).next().unwrap_or_default()
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.bare_word().eq_ignore_ascii_case(keyword) && self.symbol(self.bare_word())
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        Err(SyntaxError::new(self.text, self.rest, format!("expected {what}")).into())
    }
}
