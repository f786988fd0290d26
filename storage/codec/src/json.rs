//! Rows and keys as JSON. A row is an object; a key is a value or, with several columns, an array.

use std::fmt;

use concord_proto::v1::value::Kind;
use concord_proto::v1::{Column, ColumnType, Field, Key, Row, Value};
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::Value as Json;

use crate::{RowError, Table, timestamp};

/// How much of a text an error message quotes.
const QUOTED_CHARS_MAX: usize = 40;

/// Reads one object. Types and column names are checked later, against the table.
pub fn parse_row(text: &[u8]) -> Result<Row, RowError> {
    let mut reader = serde_json::Deserializer::from_slice(text);
    let row = reader.deserialize_map(RowVisitor).and_then(|row| reader.end().map(|()| row));
    row.map_err(|error| {
        // The caller knows the line, and serde counts from the start of this text.
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause);
        RowError::Json(match error.is_data() {
            true => cause.to_owned(),
            false => format!("not valid JSON: {cause} at byte {}", error.column()),
        })
    })
}

/// Reads a key column's value as it is typed in a shell.
pub fn parse_bare(column: &Column, text: &str) -> Value {
    let number = text.parse::<i64>().ok().filter(|_| column.r#type() == ColumnType::Int);
    number.map_or_else(|| text.into(), Value::from)
}

/// Reads a key, or its leading columns: one bare value, or for several a JSON array.
pub fn parse_key(table: &Table, text: &str) -> Result<Key, RowError> {
    if let Some(first) = table.key_columns().next()
        && (table.key_columns().len() == 1 || !text.starts_with('['))
    {
        return Ok(parse_bare(first, text).into());
    }
    let values: Vec<Json> = serde_json::from_str(text).map_err(|_| {
        let names = table.column_names(&table.identity_col_ids()).join(", ");
        RowError::Json(format!("a key of table `{}` is a JSON array of {names}, not `{text}`", table.name))
    })?;
    values
        .into_iter()
        .map(|json| scalar(json).map_err(|found| RowError::Json(format!("a key cannot hold {found}"))))
        .collect()
}

pub fn from_value(value: &Value) -> Json {
    match &value.kind {
        None => Json::Null,
        Some(Kind::Text(text)) => text.as_str().into(),
        Some(Kind::Int(number)) => (*number).into(),
        Some(Kind::Float(number)) => (*number).into(),
        Some(Kind::Bool(truth)) => (*truth).into(),
        Some(Kind::Timestamp(microseconds)) => {
            timestamp::format(*microseconds).map_or((*microseconds).into(), Json::from)
        }
    }
}

pub fn from_row(row: &Row) -> Json {
    let member = |field: &Field| (field.column.clone(), field.value.as_ref().map_or(Json::Null, from_value));
    Json::Object(row.fields.iter().map(member).collect())
}

pub fn from_key(key: &Key) -> Json {
    match &key.values[..] {
        [only] => from_value(only),
        several => several.iter().map(from_value).collect(),
    }
}

/// A value as an error message names it.
pub(crate) fn describe(value: &Value) -> String {
    match &value.kind {
        Some(Kind::Text(text)) => {
            let start: String = text.chars().take(QUOTED_CHARS_MAX).collect();
            format!("the text {start:?}{}", if start.len() < text.len() { "…" } else { "" })
        }
        Some(Kind::Int(number)) => format!("the number {number}"),
        Some(Kind::Float(number)) => format!("the number {number:?}"),
        _ => from_value(value).to_string(),
    }
}

fn scalar(json: Json) -> Result<Value, &'static str> {
    match json {
        Json::Null => Ok(Value::NULL),
        Json::Bool(truth) => Ok(truth.into()),
        Json::String(text) => Ok(text.into()),
        Json::Number(number) => Ok(number.as_i64().map_or_else(|| number.as_f64().into(), Value::from)),
        Json::Array(_) => Err("an array"),
        Json::Object(_) => Err("an object"),
    }
}

/// Keeps every member, so that a repeated one is noticed and not silently lost.
struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object for each row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Row, A::Error> {
        let mut fields = Vec::new();
        while let Some((column, json)) = members.next_entry::<String, Json>()? {
            let value = scalar(json).map_err(|found| {
                A::Error::custom(format!("column `{column}` holds {found}; give it a single value"))
            })?;
            fields.push(Field { column, value: Some(value) });
        }
        Ok(Row { fields })
    }
}
