//! Building any request from a URL and a JSON body, by its descriptor.
//!
//! JSON is turned into protobuf as it is read, in one pass, and prost then decodes that as it would for gRPC.

use std::fmt::{self, Display};

use concord_codec::Table;
use concord_codec::json::Plain;
use concord_proto::v1::{Key, Row, Value};
use prost::{Message, encoding};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Unexpected, Visitor};

use super::forms::{Form, expectation, push_text};
use super::reply::Failure;

/// How many objects may lie inside each other. serde_json and prost both allow more.
const DEPTH_MAX: usize = 90;
/// The most items in one array.
const ITEMS_MAX: usize = 100_000;

/// A message that is being put together.
pub(super) struct Fields {
    message: MessageDescriptor,
    depth: usize,
    given: Vec<FieldDescriptor>,
    wire: Vec<u8>,
}

impl Fields {
    pub fn new(message: MessageDescriptor) -> Self {
        Self { message, depth: 1, given: Vec::new(), wire: Vec::new() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|field| field.name() == name)
    }

    pub fn field(&self, name: &str) -> Result<FieldDescriptor, String> {
        self.message.get_field_by_name(name).ok_or_else(|| {
            let known: Vec<_> = self.message.fields().map(|field| field.name().to_owned()).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            format!("{} has no member `{name:.80}`; it has {known}", self.message.name())
        })
    }

    /// Adds a parameter of a URL. A list may be given several times, and with commas.
    pub fn add_text(&mut self, field: FieldDescriptor, text: &str, table: Option<&Table>) -> Result<(), String> {
        if field.is_list() && !matches!(Form::of_field(&field), Some(Form::Key | Form::Columns)) {
            text.split(',').try_for_each(|item| push_text(&field, item, table, &mut self.wire))?;
        } else {
            push_text(&field, text, table, &mut self.wire)?;
        }
        if field.is_list() && self.has(field.name()) { Ok(()) } else { self.note(field) }
    }

    /// Adds the members of a JSON object.
    pub fn add_json(&mut self, body: &[u8]) -> Result<(), Failure> {
        read_json(body, self)
    }

    pub fn finish<Q: Message + Default>(self) -> Result<Q, Failure> {
        Q::decode(&self.wire[..]).map_err(Failure::invalid)
    }

    /// Protobuf would let the last of two rival fields win without a word.
    fn note(&mut self, field: FieldDescriptor) -> Result<(), String> {
        let oneof = field.containing_oneof();
        if self.has(field.name()) {
            return Err(format!("`{}` is given twice", field.name()));
        } else if let Some(rival) = self.given.iter().find(|other| oneof.is_some() && other.containing_oneof() == oneof)
        {
            return Err(format!("give `{}` or `{}`, not both", rival.name(), field.name()));
        }
        self.given.push(field);
        Ok(())
    }
}

/// Reads a whole body.
pub(super) fn read_json<'de, V: Visitor<'de>>(body: &'de [u8], visitor: V) -> Result<V::Value, Failure> {
    let mut reader = serde_json::Deserializer::from_slice(body);
    let value = reader.deserialize_any(visitor);
    value.and_then(|value| reader.end().map(|()| value)).map_err(|error| match error.is_data() {
        true => Failure::invalid(error),
        false => Failure::invalid(format!("the body is not valid JSON: {error}")),
    })
}

/// Refuses an array that has grown too long.
pub(super) fn check_length<E: de::Error>(items: usize) -> Result<(), E> {
    if items > ITEMS_MAX { Err(E::custom(format!("an array may have {ITEMS_MAX} items at most"))) } else { Ok(()) }
}

impl<'de> Visitor<'de> for &mut Fields {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        if self.depth > DEPTH_MAX {
            return Err(de::Error::custom(format!("objects are nested more than {DEPTH_MAX} deep")));
        }
        while let Some(name) = members.next_key::<String>()? {
            let field = self.field(&name).map_err(<A::Error as de::Error>::custom)?;
            let (place, length) = (if field.is_list() { Place::List } else { Place::Single }, self.wire.len());
            members.next_value_seed(Member { field: &field, place, depth: self.depth, wire: &mut self.wire })?;
            // `null` and `[]` are as good as nothing.
            if self.wire.len() > length {
                self.note(field).map_err(<A::Error as de::Error>::custom)?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Single,
    List,
    Item,
}

/// Reads one field's JSON, or one item of it, onto the end of its message.
struct Member<'m> {
    field: &'m FieldDescriptor,
    place: Place,
    depth: usize,
    wire: &'m mut Vec<u8>,
}

impl Member<'_> {
    fn scalar<E: de::Error>(self, fits: bool, found: Unexpected<'_>, text: &str) -> Result<(), E> {
        if !fits || self.place == Place::List {
            return Err(E::invalid_type(found, &self));
        }
        push_text(self.field, text, None, self.wire).map_err(E::custom)
    }

    fn whole_number<E: de::Error>(self, found: Unexpected<'_>, number: impl Display) -> Result<(), E> {
        let kind = self.field.kind();
        let fits = !matches!(kind, Kind::Bool | Kind::String | Kind::Bytes | Kind::Enum(_) | Kind::Message(_));
        self.scalar(fits, found, &number.to_string())
    }

    fn null<E: de::Error>(self) -> Result<(), E> {
        if self.place == Place::Item { Err(E::invalid_type(Unexpected::Other("null"), &self)) } else { Ok(()) }
    }

    fn plain<E: de::Error, M: Message>(self, read: Option<Plain<M>>) -> Result<(), E> {
        let Some(Plain(message)) = read else { return self.null() };
        encoding::message::encode(self.field.number(), &message, self.wire);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Member<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        match Form::of_field(self.field) {
            Some(Form::Columns) => {
                if let Some(Plain(row)) = Option::<Plain<Row>>::deserialize(reader)? {
                    encoding::message::encode_repeated(self.field.number(), &row.fields, self.wire);
                }
                Ok(())
            }
            _ if self.place == Place::List => reader.deserialize_any(self),
            Some(Form::Value) => self.plain(Some(Plain::<Value>::deserialize(reader)?)),
            Some(Form::Key) => self.plain(Option::<Plain<Key>>::deserialize(reader)?),
            Some(Form::Row) => self.plain(Option::<Plain<Row>>::deserialize(reader)?),
            _ => reader.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Member<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Place::List => write!(f, "an array for `{}`", self.field.name()),
            Place::Single | Place::Item => write!(f, "{} for `{}`", expectation(self.field), self.field.name()),
        }
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.null()
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<(), E> {
        let fits = matches!(self.field.kind(), Kind::Bool) || matches!(Form::of_field(self.field), Some(Form::Flag));
        self.scalar(fits, Unexpected::Bool(truth), if truth { "true" } else { "false" })
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.whole_number(Unexpected::Signed(number), number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.whole_number(Unexpected::Unsigned(number), number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        let fits = matches!(self.field.kind(), Kind::Double | Kind::Float);
        self.scalar(fits, Unexpected::Float(number), &number.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        let fits = matches!(self.field.kind(), Kind::String | Kind::Bytes | Kind::Enum(_))
            || matches!(Form::of_field(self.field), Some(Form::Short(..)));
        self.scalar(fits, Unexpected::Other("a string"), text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if self.place != Place::List {
            return Err(de::Error::invalid_type(Unexpected::Other("an array"), &self));
        }
        let (Self { field, depth, wire, .. }, mut count) = (self, 0);
        while items.next_element_seed(Member { field, place: Place::Item, depth, wire: &mut *wire })?.is_some() {
            count += 1;
            check_length::<A::Error>(count)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<(), A::Error> {
        let (Kind::Message(message), Place::Single | Place::Item) = (self.field.kind(), self.place) else {
            return Err(de::Error::invalid_type(Unexpected::Other("an object"), &self));
        };
        let mut inner = Fields { depth: self.depth + 1, ..Fields::new(message) };
        Visitor::visit_map(&mut inner, members)?;
        encoding::bytes::encode(self.field.number(), &inner.wire, self.wire);
        Ok(())
    }
}
