//! Rows and keys as JSON. A row is an object; a key is a value or, with several columns, an array.
//! A raw key is `{"raw":"<hex>"}`.

mod plain;

use std::fmt;

use concord_proto::v1::value::Kind;
use concord_proto::v1::{Column, ColumnType, Field, Key, Row, Value};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value as Json;

pub use self::plain::Plain;
use crate::{RowError, Table, timestamp};

/// How much of a text an error message quotes.
const QUOTED_CHARS_MAX: usize = 40;

/// Reads one object. Types and column names are checked later, against the table.
pub fn parse_row(text: &[u8]) -> Result<Row, RowError> {
    serde_json::from_slice::<Members>(text).map_err(invalid)?.into_row(|_| true)
}

/// Reads the object that `text` starts with, and says how long it is. `None` if the text ends first.
pub fn parse_first_row(text: &[u8], keeps: impl Fn(&str) -> bool) -> Result<Option<(Row, usize)>, RowError> {
    let mut objects = serde_json::Deserializer::from_slice(text).into_iter::<Members>();
    match objects.next() {
        Some(Ok(members)) => Ok(Some((members.into_row(keeps)?, objects.byte_offset()))),
        Some(Err(error)) if !error.is_eof() => Err(invalid(error)),
        _ => Ok(None),
    }
}

fn invalid(error: serde_json::Error) -> RowError {
    // The caller knows the line, and serde counts from the start of this text.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause);
    RowError::Json(match error.line() {
        _ if error.is_data() => format!("{cause:.200}"),
        ..=1 => format!("not valid JSON: {cause} at byte {}", error.column()),
        line => format!("not valid JSON: {cause} in line {line} of the object"),
    })
}

/// Reads a value as it is typed in a shell. One that does not fit the column stays text, for the table to refuse.
pub fn parse_bare(column: &Column, text: &str) -> Value {
    let typed = match column.r#type() {
        ColumnType::Int => text.parse::<i64>().ok().map(Value::from),
        ColumnType::Unsigned => text.parse().ok().map(Value::unsigned),
        ColumnType::Float => text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::from),
        ColumnType::Bool => text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

/// Reads a raw key as [`from_key`] writes it, or its bare hex.
pub fn parse_raw_key(text: &str) -> Result<Vec<u8>, RowError> {
    let digits = raw_member(text).unwrap_or_else(|| text.to_owned());
    let raw = hex::decode(digits).ok().filter(|raw| !raw.is_empty());
    raw.ok_or_else(|| RowError::Json(format!("a raw key is pairs of hex digits, not `{text:.80}`")))
}

fn raw_member(text: &str) -> Option<String> {
    let members: serde_json::Map<String, Json> = serde_json::from_str(text).ok()?;
    Some(members.get("raw").filter(|_| members.len() == 1)?.as_str()?.to_owned())
}

/// Reads a key, or its leading columns: one bare value, or for several a JSON array. An imported
/// table also takes a raw key; in any other, such text may be a key's value.
#[doc(hidden)]
pub fn parse_key(table: &Table, text: &str) -> Result<Key, RowError> {
    if table.origin.is_some() && raw_member(text).is_some() {
        return parse_raw_key(text).map(Key::from_raw);
    }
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

/// A value as JSON. A timestamp is RFC 3339 in UTC.
pub fn from_value(value: &Value) -> Json {
    match &value.kind {
        None => Json::Null,
        Some(Kind::Text(text)) => text.as_str().into(),
        Some(Kind::Int(number)) => (*number).into(),
        Some(Kind::Unsigned(number)) => (*number).into(),
        Some(Kind::Float(number)) => (*number).into(),
        Some(Kind::Bool(truth)) => (*truth).into(),
        Some(Kind::Timestamp(microseconds)) => {
            timestamp::format(*microseconds).map_or((*microseconds).into(), Json::from)
        }
    }
}

/// A row as an object.
pub fn from_row(row: &Row) -> Json {
    let member = |field: &Field| (field.column.clone(), field.value.as_ref().map_or(Json::Null, from_value));
    Json::Object(row.fields.iter().map(member).collect())
}

/// A key as its one value, an array of several, or `{"raw":"<hex>"}`.
pub fn from_key(key: &Key) -> Json {
    match &key.values[..] {
        _ if !key.raw.is_empty() => serde_json::json!({ "raw": hex::encode(&key.raw) }),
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
        Some(Kind::Unsigned(number)) => format!("the number {number}"),
        Some(Kind::Float(number)) => format!("the number {number:?}"),
        _ => from_value(value).to_string(),
    }
}

fn scalar(json: Json) -> Result<Value, &'static str> {
    match json {
        Json::Null => Ok(Value::NULL),
        Json::Bool(truth) => Ok(truth.into()),
        Json::String(text) => Ok(text.into()),
        Json::Number(number) => {
            let whole = number.as_i64().map(Value::from).or_else(|| number.as_u64().map(Value::unsigned));
            Ok(whole.unwrap_or_else(|| number.as_f64().into()))
        }
        Json::Array(_) => Err("an array"),
        Json::Object(_) => Err("an object"),
    }
}

/// Keeps every member, so that a repeated one is noticed and not silently lost.
struct Members(Vec<(String, Result<Value, &'static str>)>);

impl Members {
    fn into_row(self, keeps: impl Fn(&str) -> bool) -> Result<Row, RowError> {
        let field = |(column, value): (String, Result<Value, &'static str>)| match value {
            Ok(value) => Ok(Field { column, value: Some(value) }),
            Err(found) => Err(RowError::Nested { column, found }),
        };
        Ok(Row { fields: self.0.into_iter().filter(|(column, _)| keeps(column)).map(field).collect::<Result<_, _>>()? })
    }
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object for each row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((column, json)) = members.next_entry::<String, Json>()? {
            self.0.push((column, scalar(json)));
        }
        Ok(self)
    }
}
