//! From a row to a Rust value. Nothing is rounded or guessed.

use concord_proto::v1::value::Kind;
use concord_proto::v1::{Field, Row};
use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::Mismatch;
use crate::timestamp;
use crate::typed::parse_bytes;

type Result<T, E = Mismatch> = std::result::Result<T, E>;

/// A row as a struct or a map. Columns that a struct has no field for are passed over.
pub fn from_row<T: DeserializeOwned>(row: Row) -> Result<T, Mismatch> {
    T::deserialize(RowReader { fields: row.fields.into_iter(), names: &[], current: Field::default() })
}

struct RowReader {
    fields: std::vec::IntoIter<Field>,
    /// The struct's own spellings, as the letter case of a column's name does not matter.
    names: &'static [&'static str],
    current: Field,
}

impl<'de> Deserializer<'de> for RowReader {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(Self { names, ..self })
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

fn spelling<'a>(column: &'a str, names: &[&'a str]) -> &'a str {
    if names.contains(&column) {
        return column;
    }
    let folded = column.to_lowercase();
    names.iter().copied().find(|name| name.to_lowercase() == folded).unwrap_or(column)
}

impl<'de> MapAccess<'de> for RowReader {
    type Error = Mismatch;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some(field) = self.fields.next() else { return Ok(None) };
        self.current = field;
        seed.deserialize(StrDeserializer::<Mismatch>::new(spelling(&self.current.column, self.names))).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let kind = self.current.value.take().and_then(|value| value.kind);
        let is_null = kind.is_none();
        seed.deserialize(ValueReader(kind)).map_err(|error| {
            let error = if is_null { Mismatch::new("it is NULL, so its field must be an Option") } else { error };
            error.in_column(&self.current.column)
        })
    }
}

struct ValueReader(Option<Kind>);

impl ValueReader {
    fn bytes(&self) -> Option<Vec<u8>> {
        if let Some(Kind::Text(text)) = &self.0 { parse_bytes(text) } else { None }
    }

    /// Serde's floats take any number, and round it.
    fn check_exact(&self, float: &str, round: fn(f64) -> f64) -> Result<()> {
        let is_exact = match self.0 {
            Some(Kind::Float(number)) => round(number) == number,
            Some(Kind::Int(number)) => round(number as f64) as i128 == i128::from(number),
            Some(Kind::Unsigned(number)) => round(number as f64) as i128 == i128::from(number),
            _ => true,
        };
        if is_exact { Ok(()) } else { Err(Mismatch::new(format!("an {float} cannot hold its value exactly"))) }
    }
}

impl<'de> Deserializer<'de> for ValueReader {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            None => visitor.visit_unit(),
            Some(Kind::Text(text)) => visitor.visit_string(text),
            Some(Kind::Int(number)) => visitor.visit_i64(number),
            Some(Kind::Unsigned(number)) => visitor.visit_u64(number),
            Some(Kind::Float(number)) => visitor.visit_f64(number),
            Some(Kind::Bool(truth)) => visitor.visit_bool(truth),
            Some(Kind::Timestamp(microseconds)) => match timestamp::format(microseconds) {
                Some(text) => visitor.visit_string(text),
                None => visitor.visit_i64(microseconds),
            },
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.check_exact("f32", |number| f64::from(number as f32))?;
        self.deserialize_any(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.check_exact("f64", |number| number)?;
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.0.is_none() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match &self.0 {
            Some(Kind::Text(variant)) => visitor.visit_enum(StrDeserializer::<Mismatch>::new(variant)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_byte_buf(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.bytes() {
            Some(bytes) => visitor.visit_byte_buf(bytes),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.bytes() {
            Some(bytes) => SeqDeserializer::<_, Mismatch>::new(bytes.into_iter()).deserialize_any(visitor),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char str string unit unit_struct tuple_struct map struct identifier
    }
}
