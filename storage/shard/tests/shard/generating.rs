//! Random rows, expressions and filters, and what a filter or a sort means for plain values.

use std::cmp::Ordering;

use concord_proto::v1::value::Kind;
use concord_proto::v1::*;
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::rig::COLUMNS;

const ODD_WORDS: [&str; 8] = ["Crème", "cre\u{300}me", "ＵＳＢ", "水壶", "壶", "新款usb水壶", "ΟΔΟΣ", "x\u{2014}y"];

pub struct Generator {
    pub random: StdRng,
    pub ids: i64,
    pub words: u32,
}

impl Generator {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.random.random_bool(chance)
    }

    /// A few words are very common, and most are rare. Many are an edit or two apart.
    fn word(&mut self) -> String {
        let number = f64::from(self.words).powf(self.random.random()) as u32;
        if self.chance(0.025) {
            self.pick(&ODD_WORDS).to_owned()
        } else {
            format!("{}{number}", ["w", "wor", "words"][number as usize % 3])
        }
    }

    fn words(&mut self, count: usize) -> String {
        (0..count).map(|_| self.word()).collect::<Vec<_>>().join(", ")
    }

    /// Not NULL.
    fn value(&mut self, column: usize, words_max: usize) -> Value {
        match COLUMNS[column] {
            ("id", _) => self.random.random_range(-5..self.ids).into(),
            (_, ColumnType::Int) if self.chance(0.02) => self.pick(&[i64::MIN, -1, i64::MAX]).into(),
            (_, ColumnType::Int) => self.random.random_range(1990..2010i64).into(),
            (_, ColumnType::Float) if self.chance(0.3) => self.pick(&[-0.0, 0.0, f64::MIN, f64::MAX, 5e-324]).into(),
            (_, ColumnType::Float) => (f64::from(self.random.random_range(-40..40)) / 8.0).into(),
            (_, ColumnType::Bool) => self.chance(0.3).into(),
            (_, ColumnType::Timestamp) => Value::timestamp(self.random.random_range(-9..9) * 86_400_000_000),
            (name, _) => {
                let count = self.random.random_range(0..=if name == "body" { words_max } else { 2 });
                self.words(count).into()
            }
        }
    }

    /// Each column is named with the chance `named`. A long body is too long to be among a segment's values.
    pub fn row(&mut self, id: i64, words_max: usize, named: f64) -> Row {
        let mut row = Row::new().with("id", id);
        for (column, (name, _)) in COLUMNS.into_iter().enumerate().skip(1) {
            if self.chance(named) {
                row = row.with(name, if self.chance(0.85) { self.value(column, words_max) } else { Value::NULL });
            }
        }
        row
    }

    pub fn plain(&mut self) -> Match {
        let count = self.pick(&[1, 1, 2, 2, 3, 7]);
        Match::new(self.pick(&[MatchMode::Any, MatchMode::All]), self.words(count))
    }

    pub fn expression(&mut self, depth: usize) -> Expression {
        let (few, typos) = (self.pick(&[1, 2, 2, 3]), self.pick(&[0, 0, 0, 1, 2]));
        match self.random.random_range(0..if depth < 3 { 15 } else { 11 }) {
            0..2 => self.plain().with_typos(typos).into(),
            2..4 => Match::any(self.words(2 * few)).with_at_least(self.pick(&[2, 3])).with_typos(typos).into(),
            4..7 => {
                Match::phrase(self.words(few)).with_slop(self.pick(&[0, 0, 1, 3, u32::MAX])).with_typos(typos).into()
            }
            7..10 => {
                let mut text = self.words(few);
                (0..self.pick(&[0, 1, 2])).for_each(|_| _ = text.pop());
                Match::prefix(text).with_typos(typos).into()
            }
            10 => self.pick(&[EveryRow {}.into(), EveryRow {}.into(), Match::any("???").into()]),
            _ => {
                let mut group = Group::new().with_at_least(self.pick(&[0, 0, 1, 2]));
                for _ in 0..=few {
                    let occur = self.pick(&[Occur::Should, Occur::Should, Occur::Must, Occur::MustNot]);
                    group = group.with(occur, self.expression(depth + 1));
                }
                group.into()
            }
        }
    }

    /// A text in boolean syntax, and what it means.
    pub fn boolean(&mut self, depth: usize, typos: u32) -> (String, Group) {
        let (mut text, mut group) = (String::new(), Group::new());
        for _ in 0..self.pick(&[1, 2, 3]) {
            let (word, words) = (self.word(), self.words(2));
            let (operand, meaning): (_, Expression) = match self.random.random_range(0..if depth < 2 { 7 } else { 6 }) {
                0..3 => (word.clone(), Match::phrase(word).with_typos(typos).into()),
                3 => (format!("{word}*"), Match::prefix(word).into()),
                4 => (format!("\"{words}\""), Match::phrase(words).into()),
                5 => (format!("\"{words}\" @2"), Match::phrase(words).with_slop(2).into()),
                _ => {
                    let (text, group) = self.boolean(depth + 1, typos);
                    (format!("({text})"), group.into())
                }
            };
            let (sign, occur) =
                self.pick(&[("", Occur::Should), ("", Occur::Should), ("+", Occur::Must), ("-", Occur::MustNot)]);
            text += &format!("{sign}{operand} ");
            group = group.with(occur, meaning);
        }
        (text, group)
    }

    /// A place in `COLUMNS`.
    pub fn column(&mut self) -> usize {
        self.random.random_range(0..COLUMNS.len())
    }

    pub fn filter(&mut self, depth: usize) -> Filter {
        let (column, count) = (self.column(), self.pick(&[0, 1, 2, 3]));
        let name = COLUMNS[column].0;
        match self.random.random_range(0..if depth < 3 { 10 } else { 6 }) {
            0..4 => Filter::compare(
                name,
                Operator::try_from(self.random.random_range(0..6)).unwrap(),
                self.value(column, 40),
            ),
            4 => Filter::one_of(name, (0..2 * count).map(|_| self.value(column, 2))),
            5 => Filter::is_null(name),
            6 => Filter::and((0..count).map(|_| self.filter(depth + 1))),
            7 => Filter::or((0..count).map(|_| self.filter(depth + 1))),
            _ => !self.filter(depth + 1),
        }
    }
}

/// `None` if either is NULL.
pub fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left.kind.as_ref()?, right.kind.as_ref()?) {
        (Kind::Text(left), Kind::Text(right)) => Some(left.cmp(right)),
        (Kind::Int(left), Kind::Int(right)) | (Kind::Timestamp(left), Kind::Timestamp(right)) => Some(left.cmp(right)),
        (Kind::Float(left), Kind::Float(right)) => left.partial_cmp(right),
        (Kind::Bool(left), Kind::Bool(right)) => Some(left.cmp(right)),
        other => panic!("two types: {other:?}"),
    }
}

/// With NULL last.
pub fn order(left: &Value, right: &Value, descending: bool) -> Ordering {
    let known = if descending { compare(right, left) } else { compare(left, right) };
    known.unwrap_or(left.kind.is_none().cmp(&right.kind.is_none()))
}

pub fn value_in<'r>(row: &'r Row, column: &str) -> &'r Value {
    static NULL: Value = Value::NULL;
    row.get(column).unwrap_or(&NULL)
}

/// In SQL's logic, where `None` is unknown.
pub fn truth(filter: &Filter, row: &Row) -> Option<bool> {
    let any_is = |wanted: bool, filters: &[Filter]| {
        let truths: Vec<_> = filters.iter().map(|filter| truth(filter, row)).collect();
        if truths.contains(&Some(wanted)) { Some(wanted) } else { (!truths.contains(&None)).then_some(!wanted) }
    };
    match filter.kind.as_ref().unwrap() {
        filter::Kind::Comparison(Comparison { column, operator, value }) => {
            let found = compare(value_in(row, column), value.as_ref().unwrap())?;
            Some(
                [found.is_eq(), found.is_ne(), found.is_lt(), found.is_le(), found.is_gt(), found.is_ge()]
                    [*operator as usize],
            )
        }
        filter::Kind::OneOf(OneOf { column, values }) => {
            let own = Some(value_in(row, column)).filter(|own| own.kind.is_some())?;
            Some(values.contains(own))
        }
        filter::Kind::IsNull(column) => Some(value_in(row, column).kind.is_none()),
        filter::Kind::And(list) => any_is(false, &list.filters),
        filter::Kind::Or(list) => any_is(true, &list.filters),
        filter::Kind::Not(inner) => truth(inner, row).map(|truth| !truth),
        filter::Kind::Text(_) => panic!("the oracle parses no syntax"),
    }
}
