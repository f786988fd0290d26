//! Building and reading values, keys, rows and mutations.

use crate::v1::mutation::{Action, Condition};
use crate::v1::value::Kind;
use crate::v1::{Field, Key, Mutation, Row, Value};

impl Value {
    /// No value.
    pub const NULL: Value = Value { kind: None };

    /// A point in time, in microseconds since the Unix epoch.
    pub fn timestamp(microseconds: i64) -> Self {
        Self { kind: Some(Kind::Timestamp(microseconds)) }
    }

    /// A value of an `unsigned` column.
    pub fn unsigned(number: u64) -> Self {
        Self { kind: Some(Kind::Unsigned(number)) }
    }

    /// The text, which is also how decimals, dates, times and bytes travel.
    pub fn as_text(&self) -> Option<&str> {
        match &self.kind {
            Some(Kind::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// The value of an `int` column.
    pub fn as_int(&self) -> Option<i64> {
        match self.kind {
            Some(Kind::Int(number)) => Some(number),
            _ => None,
        }
    }

    /// The value of an `unsigned` column.
    pub fn as_unsigned(&self) -> Option<u64> {
        match self.kind {
            Some(Kind::Unsigned(number)) => Some(number),
            _ => None,
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $kind:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self { kind: Some(Kind::$kind(value.into())) }
            }
        }
    )*};
}
value_from!(String => Text, &str => Text, &String => Text, f64 => Float, bool => Bool);
value_from!(i64 => Int, i32 => Int, u32 => Int, u64 => Unsigned);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::NULL, Into::into)
    }
}

impl<T: Into<Value>> From<T> for Key {
    fn from(value: T) -> Self {
        Self { values: vec![value.into()], raw: Vec::new() }
    }
}

macro_rules! key_from_tuple {
    ($($value:ident: $source:ident),*) => {
        impl<$($source: Into<Value>),*> From<($($source),*)> for Key {
            fn from(($($value),*): ($($source),*)) -> Self {
                Self { values: vec![$($value.into()),*], raw: Vec::new() }
            }
        }
    };
}
key_from_tuple!(a: A, b: B);
key_from_tuple!(a: A, b: B, c: C);
key_from_tuple!(a: A, b: B, c: C, d: D);

impl FromIterator<Value> for Key {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self { values: values.into_iter().collect(), raw: Vec::new() }
    }
}

impl Key {
    /// A key as it is stored, which the hits and rows of some imported tables carry.
    pub fn from_raw(raw: impl Into<Vec<u8>>) -> Self {
        Self { values: Vec::new(), raw: raw.into() }
    }
}

impl Row {
    /// A row with no columns yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a column's value.
    pub fn with(mut self, column: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.push(Field { column: column.into(), value: Some(value.into()) });
        self
    }

    /// A column's value, or `None` if the row does not have the column.
    pub fn get(&self, column: &str) -> Option<&Value> {
        self.fields.iter().find(|field| field.column == column)?.value.as_ref()
    }
}

impl Mutation {
    /// Writes a row in place of any with its key.
    pub fn put(row: Row) -> Self {
        Self { action: Some(Action::Put(row)), ..Self::default() }
    }

    /// Changes only the columns that `row` names, in the row with its key.
    pub fn update(row: Row) -> Self {
        Self { action: Some(Action::Update(row)), ..Self::default() }
    }

    /// Deletes the row with this key.
    pub fn delete(key: impl Into<Key>) -> Self {
        Self { action: Some(Action::Delete(key.into())), ..Self::default() }
    }

    /// Puts or updates the row with this [`Key::raw`].
    pub fn at_raw_key(self, raw_key: impl Into<Vec<u8>>) -> Self {
        Self { raw_key: raw_key.into(), ..self }
    }

    /// Applies only if the row has this version; 0 means only if there is no row.
    pub fn if_version(self, version: u64) -> Self {
        Self { condition: Some(Condition::IfVersion(version)), ..self }
    }

    /// Applies only if this version is newer than the row's or its tombstone's, and keeps it.
    pub fn source_version(self, version: u64) -> Self {
        Self { condition: Some(Condition::SourceVersion(version)), ..self }
    }
}
