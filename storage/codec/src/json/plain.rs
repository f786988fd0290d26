//! Rows, keys and search replies through serde, in the form that the command line and HTTP share.

use concord_proto::v1::{ColumnCounts, Explanation, Hit, Key, Row, SearchResponse, Snippet, TermScore, Value};
use serde::de::{Deserialize, Deserializer, Error as _};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value as Json, json};

use super::{Members, from_key, from_value, parse_raw_key, scalar};

/// Gives a message its plain JSON form.
///
/// A borrowed `Value`, `Row`, `Hit` or `SearchResponse` is written without a copy of the rows' text.
/// An owned `Value`, `Row` or `Key` can be read.
#[derive(Clone, Copy, Debug)]
pub struct Plain<T>(pub T);

impl Serialize for Plain<&Value> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_text() {
            Some(text) => writer.serialize_str(text),
            None => from_value(self.0).serialize(writer),
        }
    }
}

impl Serialize for Plain<&Row> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_map(self.0.fields.iter().map(|field| (&field.column, field.value.as_ref().map(Plain))))
    }
}

impl Serialize for Plain<&Hit> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        let Hit { key, score, row, snippets, explanation } = self.0;
        let mut object = writer.serialize_map(None)?;
        object.serialize_entry("key", &key.as_ref().map(from_key))?;
        add(&mut object, "score", *score)?;
        add(&mut object, "row", row.as_ref().map(Plain))?;
        add(&mut object, "highlights", by_column(snippets, snippet_json))?;
        add(&mut object, "explanation", explanation.as_ref().map(explanation_json))?;
        object.end()
    }
}

impl Serialize for Plain<&SearchResponse> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        let SearchResponse { hits, total, took_us, next, counts } = self.0;
        let mut object = writer.serialize_map(None)?;
        object.serialize_entry("hits", &hits.iter().map(Plain).collect::<Vec<_>>())?;
        add(&mut object, "total", *total)?;
        add(&mut object, "counts", by_column(counts, counts_json))?;
        add(&mut object, "next", next.as_ref())?;
        object.serialize_entry("took_us", took_us)?;
        object.end()
    }
}

fn add<M: SerializeMap>(object: &mut M, name: &str, value: Option<impl Serialize>) -> Result<(), M::Error> {
    value.map_or(Ok(()), |value| object.serialize_entry(name, &value))
}

fn by_column<T>(items: &[T], member: fn(&T) -> (String, Json)) -> Option<Json> {
    (!items.is_empty()).then(|| items.iter().map(member).collect())
}

fn snippet_json(Snippet { column, span, matches, text, html }: &Snippet) -> (String, Json) {
    let span = span.unwrap_or_default();
    let matches: Json = matches.iter().map(|span| json!([span.start, span.end])).collect();
    (column.clone(), json!({ "html": html, "text": text, "start": span.start, "end": span.end, "matches": matches }))
}

fn counts_json(ColumnCounts { column, values, distinct }: &ColumnCounts) -> (String, Json) {
    let values = values.iter().map(|count| json!({ "value": count.value.as_ref().map(Plain), "rows": count.rows }));
    (column.clone(), json!({ "values": values.collect::<Json>(), "distinct": distinct }))
}

fn explanation_json(Explanation { rows, average_length, length, terms }: &Explanation) -> Json {
    let terms: Json = terms.iter().map(term_json).collect();
    json!({ "rows": rows, "average_length": average_length, "length": length, "terms": terms })
}

fn term_json(TermScore { term, rows, idf, frequency, score }: &TermScore) -> Json {
    json!({ "term": term, "rows": rows, "idf": idf, "frequency": frequency, "score": score })
}

impl<'de> Deserialize<'de> for Plain<Value> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let value = scalar(Json::deserialize(reader)?);
        value.map(Plain).map_err(|found| D::Error::custom(format!("a value cannot be {found}")))
    }
}

impl<'de> Deserialize<'de> for Plain<Row> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Members::deserialize(reader)?.into_row(|_| true).map(Plain).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Plain<Key> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let values = match Json::deserialize(reader)? {
            Json::Object(members) if members.len() == 1 && members.get("raw").is_some_and(Json::is_string) => {
                let raw = parse_raw_key(members["raw"].as_str().unwrap_or_default()).map_err(D::Error::custom)?;
                return Ok(Plain(Key::from_raw(raw)));
            }
            Json::Array(values) => values,
            only => vec![only],
        };
        let key: Result<Key, _> = values.into_iter().map(scalar).collect();
        key.map(Plain).map_err(|found| D::Error::custom(format!("a key cannot hold {found}")))
    }
}
