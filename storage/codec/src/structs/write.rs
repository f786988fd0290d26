//! From a Rust value to a row.

use concord_proto::v1::{Row, Value};
use serde::ser::{self, Impossible, Serialize, Serializer};

use super::Mismatch;
use crate::typed::format_bytes;

type Result<T, E = Mismatch> = std::result::Result<T, E>;
type Refused = Impossible<Written, Mismatch>;

/// A struct or a map as a row, with a column for each field.
pub fn to_row<T: Serialize + ?Sized>(value: &T) -> Result<Row, Mismatch> {
    match value.serialize(Writer)? {
        Written::Row(row) => Ok(row),
        _ => Err(Mismatch::new("a row is a struct with named fields, or a map")),
    }
}

fn not_single(found: &str) -> Mismatch {
    Mismatch::new(format!("a column holds a single value, not {found}"))
}

/// What a Rust value turns out to be.
enum Written {
    Value(Value),
    /// A number, unless it is in a sequence.
    Byte(u8),
    Row(Row),
}

impl Written {
    fn into_value(self) -> Result<Value> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Byte(byte) => Ok(i64::from(byte).into()),
            Self::Row(_) => Err(not_single("a struct or a map")),
        }
    }
}

fn single(value: impl Into<Value>) -> Result<Written> {
    Ok(Written::Value(value.into()))
}

fn wide(number: impl TryInto<i64> + TryInto<u64> + Copy + std::fmt::Display) -> Result<Written> {
    match (TryInto::<i64>::try_into(number), TryInto::<u64>::try_into(number)) {
        (Ok(signed), _) => single(signed),
        (_, Ok(unsigned)) => single(unsigned),
        _ => Err(Mismatch::new(format!("{number} has more than 64 bits; write it as text, to a decimal column"))),
    }
}

macro_rules! singles {
    ($($method:ident($source:ty) as $target:ty),*) => {$(
        fn $method(self, value: $source) -> Result<Written> {
            single(<$target>::from(value))
        }
    )*};
}

struct Writer;

impl Serializer for Writer {
    type Ok = Written;
    type Error = Mismatch;
    type SerializeSeq = Bytes;
    type SerializeTuple = Bytes;
    type SerializeTupleStruct = Refused;
    type SerializeTupleVariant = Refused;
    type SerializeMap = Fields;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Refused;

    singles!(
        serialize_bool(bool) as Value,
        serialize_i8(i8) as i64,
        serialize_i16(i16) as i64,
        serialize_i32(i32) as i64,
        serialize_i64(i64) as Value,
        serialize_u16(u16) as i64,
        serialize_u32(u32) as i64,
        serialize_u64(u64) as Value,
        serialize_f32(f32) as f64,
        serialize_f64(f64) as Value,
        serialize_char(char) as String,
        serialize_str(&str) as Value
    );

    fn serialize_u8(self, byte: u8) -> Result<Written> {
        Ok(Written::Byte(byte))
    }

    fn serialize_i128(self, number: i128) -> Result<Written> {
        wide(number)
    }

    fn serialize_u128(self, number: u128) -> Result<Written> {
        wide(number)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Written> {
        single(format_bytes(bytes))
    }

    fn serialize_none(self) -> Result<Written> {
        single(Value::NULL)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Written> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<Written> {
        single(Value::NULL)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<Written> {
        single(Value::NULL)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<Written> {
        single(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<Written> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: &T,
    ) -> Result<Written> {
        Err(not_single("a variant with fields"))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Bytes> {
        Ok(Bytes::default())
    }

    fn serialize_tuple(self, _: usize) -> Result<Bytes> {
        Ok(Bytes::default())
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Refused> {
        Err(not_single("a tuple struct"))
    }

    fn serialize_tuple_variant(self, _: &'static str, _: u32, _: &'static str, _: usize) -> Result<Refused> {
        Err(not_single("a variant with fields"))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Fields> {
        Ok(Fields::default())
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Fields> {
        Ok(Fields::default())
    }

    fn serialize_struct_variant(self, _: &'static str, _: u32, _: &'static str, _: usize) -> Result<Refused> {
        Err(not_single("a variant with fields"))
    }
}

/// Serde gives a `Vec<u8>` or a `[u8; N]` one element at a time.
#[derive(Default)]
struct Bytes(Vec<u8>);

impl ser::SerializeSeq for Bytes {
    type Ok = Written;
    type Error = Mismatch;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Result<()> {
        let Written::Byte(byte) = element.serialize(Writer)? else { return Err(not_single("a list")) };
        self.0.push(byte);
        Ok(())
    }

    fn end(self) -> Result<Written> {
        single(format_bytes(&self.0))
    }
}

impl ser::SerializeTuple for Bytes {
    type Ok = Written;
    type Error = Mismatch;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Result<()> {
        ser::SerializeSeq::serialize_element(self, element)
    }

    fn end(self) -> Result<Written> {
        ser::SerializeSeq::end(self)
    }
}

#[derive(Default)]
struct Fields {
    row: Row,
    /// The key of a map whose value comes next.
    next_column: String,
}

impl Fields {
    fn push<T: Serialize + ?Sized>(&mut self, column: String, value: &T) -> Result<()> {
        let value = value.serialize(Writer).and_then(Written::into_value).map_err(|error| error.in_column(&column))?;
        self.row = std::mem::take(&mut self.row).with(column, value);
        Ok(())
    }
}

impl ser::SerializeStruct for Fields {
    type Ok = Written;
    type Error = Mismatch;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        self.push(name.to_owned(), value)
    }

    fn end(self) -> Result<Written> {
        Ok(Written::Row(self.row))
    }
}

impl ser::SerializeMap for Fields {
    type Ok = Written;
    type Error = Mismatch;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let key = key.serialize(Writer)?.into_value()?;
        let column = key.as_text().ok_or_else(|| Mismatch::new("a map's keys name columns, so they must be text"))?;
        self.next_column = column.to_owned();
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let column = std::mem::take(&mut self.next_column);
        self.push(column, value)
    }

    fn end(self) -> Result<Written> {
        Ok(Written::Row(self.row))
    }
}
