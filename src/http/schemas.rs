//! JSON Schemas of the public messages, made from their descriptors and comments.

use std::collections::BTreeMap;

use prost_reflect::{EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value as Json, json};

use super::forms::{Form, word_of};

/// The schemas that have been referred to, by name.
#[derive(Default)]
pub(super) struct Schemas(pub BTreeMap<String, Json>);

/// Adds the comment above a definition, if it has one.
pub(super) fn described(mut schema: Json, file: &FileDescriptor, path: &[i32]) -> Json {
    let mut locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let comment = locations.find(|location| location.path == path).and_then(|found| found.leading_comments.as_ref());
    if let Some(comment) = comment {
        schema["description"] = comment.split_whitespace().collect::<Vec<_>>().join(" ").into();
    }
    schema
}

pub(super) fn reference(name: &str) -> Json {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

pub(super) fn object(properties: Json) -> Json {
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

pub(super) fn array(items: Json) -> Json {
    json!({ "type": "array", "items": items })
}

fn by_column(values: Json) -> Json {
    json!({ "type": "object", "additionalProperties": values })
}

fn scalar() -> Json {
    json!({ "type": ["string", "number", "boolean", "null"] })
}

fn enumeration(values: &EnumDescriptor) -> Json {
    let names: Vec<String> = values.values().flat_map(|value| [value.name().to_owned(), word_of(&value)]).collect();
    json!({ "type": "string", "enum": names })
}

impl Schemas {
    pub fn field(&mut self, field: &FieldDescriptor) -> Json {
        let one = match field.kind() {
            Kind::Double | Kind::Float => json!({ "type": "number" }),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => json!({ "type": "integer", "format": "int32" }),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => json!({ "type": "integer", "format": "int64" }),
            Kind::Uint32 | Kind::Fixed32 => json!({ "type": "integer", "format": "uint32", "minimum": 0 }),
            Kind::Uint64 | Kind::Fixed64 => json!({ "type": "integer", "format": "uint64", "minimum": 0 }),
            Kind::Bool => json!({ "type": "boolean" }),
            Kind::String => json!({ "type": "string" }),
            Kind::Bytes => json!({ "type": "string", "contentEncoding": "base16" }),
            Kind::Enum(values) => {
                let schema = described(enumeration(&values), &values.parent_file(), values.path());
                self.0.insert(values.name().to_owned(), schema);
                reference(values.name())
            }
            Kind::Message(message) => self.message(&message),
        };
        let is_array = field.is_list() && !matches!(Form::of_field(field), Some(Form::Columns));
        described(if is_array { array(one) } else { one }, &field.parent_file(), field.path())
    }

    /// A reference to the message's schema.
    pub fn message(&mut self, message: &MessageDescriptor) -> Json {
        if !self.0.contains_key(message.name()) {
            // It holds the place while a message that contains itself is defined.
            self.0.insert(message.name().to_owned(), Json::Null);
            let schema = described(self.define(message), &message.parent_file(), message.path());
            self.0.insert(message.name().to_owned(), schema);
        }
        reference(message.name())
    }

    pub fn members(&mut self, fields: impl Iterator<Item = FieldDescriptor>) -> Json {
        let members: Map<String, Json> = fields.map(|field| self.member(&field)).collect();
        object(Json::Object(members))
    }

    /// Hits have a few members that are not as in the proto; see `concord_codec::json::Plain`.
    fn member(&mut self, field: &FieldDescriptor) -> (String, Json) {
        let integer = json!({ "type": "integer" });
        match field.full_name() {
            "concord.v1.Hit.snippets" => {
                let snippet = object(json!({
                    "html": { "type": "string", "description": "Escaped, with `<mark>` around each match." },
                    "text": { "type": "string" },
                    "start": integer,
                    "end": integer,
                    "matches": array(array(integer.clone())),
                }));
                ("highlights".to_owned(), described(by_column(snippet), &field.parent_file(), field.path()))
            }
            "concord.v1.SearchResponse.counts" => {
                let values = array(object(json!({ "value": scalar(), "rows": integer })));
                let counts = by_column(object(json!({ "values": values, "distinct": integer })));
                ("counts".to_owned(), described(counts, &field.parent_file(), field.path()))
            }
            _ => (field.name().to_owned(), self.field(field)),
        }
    }

    fn define(&mut self, message: &MessageDescriptor) -> Json {
        match Form::of(message) {
            Form::Value => scalar(),
            Form::Key => {
                json!({ "anyOf": [scalar(), array(scalar()), object(json!({ "raw": { "type": "string" } }))] })
            }
            Form::Row | Form::Columns => by_column(scalar()),
            Form::Object => self.members(message.fields()),
            Form::Flag => json!({ "anyOf": [{ "type": "boolean" }, self.members(message.fields())] }),
            Form::Short(_, example) => {
                json!({ "anyOf": [{ "type": "string", "examples": [example] }, self.members(message.fields())] })
            }
        }
    }
}
