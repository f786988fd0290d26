//! How users spell what is not simply an object of a message's fields, and one field's value from text.

use std::str::FromStr;

use concord_codec::{Table, json};
use concord_proto::v1::{CountBy, Field, Filter, ImportInput, SearchColumn, SortColumn};
use prost::{Message, encoding};
use prost_reflect::{EnumDescriptor, EnumValueDescriptor, FieldDescriptor, Kind, MessageDescriptor};

/// Reads a message's short spelling, and encodes the message.
type Shorthand = fn(&str) -> Result<Vec<u8>, &'static str>;

/// What a message is in JSON.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Object,
    Value,
    Key,
    Row,
    /// A list of `Field`, which is written as a row is.
    Columns,
    /// An object, or a string such as the example.
    Short(Shorthand, &'static str),
    /// An object, or `true` for an empty one.
    Flag,
}

impl Form {
    pub fn of(message: &MessageDescriptor) -> Self {
        match message.name() {
            "Value" => Self::Value,
            "Key" => Self::Key,
            "Row" => Self::Row,
            "Field" => Self::Columns,
            "Highlight" => Self::Flag,
            "Filter" => Self::Short(|text| Ok(Filter::text(text).encode_to_vec()), "year >= 2000"),
            "SearchColumn" => Self::Short(parsed::<SearchColumn>, "title^2"),
            "SortColumn" => Self::Short(parsed::<SortColumn>, "year:desc"),
            "CountBy" => Self::Short(parsed::<CountBy>, "year:20"),
            "ImportInput" => Self::Short(
                |name| Ok(ImportInput { name: name.to_owned(), staged: None }.encode_to_vec()),
                "s3://bucket/folder/",
            ),
            _ => Self::Object,
        }
    }

    /// `None` unless the field holds messages.
    pub fn of_field(field: &FieldDescriptor) -> Option<Self> {
        field.kind().as_message().map(Self::of)
    }
}

fn parsed<M: Message + FromStr<Err = &'static str>>(text: &str) -> Result<Vec<u8>, &'static str> {
    text.parse::<M>().map(|message| message.encode_to_vec())
}

/// `must_not` for `OCCUR_MUST_NOT`.
pub(super) fn word_of(value: &EnumValueDescriptor) -> String {
    // The prefix has the letters of the enum's name, and an underscore for each of its words.
    let family = value.parent_enum().name();
    let prefix = family.len() + family.bytes().filter(u8::is_ascii_uppercase).count();
    let split = value.name().split_at_checked(prefix);
    let word = split.filter(|(prefix, _)| same_letters(prefix, family)).map_or(value.name(), |(_, word)| word);
    word.to_ascii_lowercase()
}

/// Whether two names differ only in case and underscores.
pub(super) fn same_letters(underscored: &str, camel: &str) -> bool {
    let letters = underscored.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters.eq(camel.bytes().map(|byte| byte.to_ascii_lowercase()))
}

fn enum_number(values: &EnumDescriptor, text: &str) -> Option<i32> {
    let found = values.get_value_by_name(text).or_else(|| values.values().find(|value| word_of(value) == text));
    found.map(|value| value.number())
}

/// What one value of a field must be, for an error message.
pub(super) fn expectation(field: &FieldDescriptor) -> String {
    let whole = |min: i64, max: u64| format!("a whole number from {min} to {max}");
    match field.kind() {
        Kind::Double | Kind::Float => "a number".to_owned(),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => whole(i32::MIN.into(), i32::MAX as u64),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => whole(i64::MIN, i64::MAX as u64),
        Kind::Uint32 | Kind::Fixed32 => whole(0, u32::MAX.into()),
        Kind::Uint64 | Kind::Fixed64 => whole(0, u64::MAX),
        Kind::Bool => "true or false".to_owned(),
        Kind::String => "a string".to_owned(),
        Kind::Bytes => "pairs of hex digits".to_owned(),
        Kind::Enum(values) => {
            let words = values.values().map(|value| word_of(&value)).filter(|word| word != "unspecified");
            format!("one of {}", words.collect::<Vec<_>>().join(", "))
        }
        Kind::Message(message) => match Form::of(&message) {
            Form::Short(_, example) => format!("an object, or a string such as \"{example}\""),
            Form::Flag => "true, false or an object".to_owned(),
            Form::Value | Form::Key => "a plain value".to_owned(),
            Form::Object | Form::Row | Form::Columns => "an object in the body".to_owned(),
        },
    }
}

/// Appends one value of a field to an encoded message. Keys and `within` need the table, for their types.
pub(super) fn push_text(
    field: &FieldDescriptor,
    text: &str,
    table: Option<&Table>,
    wire: &mut Vec<u8>,
) -> Result<(), String> {
    let tag = field.number();
    match (Form::of_field(field), table) {
        (Some(Form::Short(shorthand, _)), _) => encoding::bytes::encode(tag, &shorthand(text)?, wire),
        (Some(Form::Key), Some(table)) => {
            let key = json::parse_key(table, text).map_err(|error| error.to_string())?;
            encoding::message::encode(tag, &key, wire);
        }
        (Some(Form::Columns), Some(table)) => {
            let (name, value) = text.split_once('=').ok_or("`within` takes COLUMN=VALUE, such as tenant=acme")?;
            let column = table.column(name).map_err(|refusal| refusal.message)?;
            let field = Field { column: column.name.clone(), value: Some(json::parse_bare(column, value)) };
            encoding::message::encode(tag, &field, wire);
        }
        _ => push_scalar(field, text, wire)
            .ok_or_else(|| format!("`{}` takes {}, not `{text:.80}`", field.name(), expectation(field)))?,
    }
    Ok(())
}

fn push_scalar(field: &FieldDescriptor, text: &str, wire: &mut Vec<u8>) -> Option<()> {
    let tag = field.number();
    // In a URL, `?count` says `count=true`.
    let truth = || if text.is_empty() { Some(true) } else { text.parse::<bool>().ok() };
    match field.kind() {
        Kind::Double => encoding::double::encode(tag, &text.parse().ok().filter(|n: &f64| n.is_finite())?, wire),
        Kind::Float => encoding::float::encode(tag, &text.parse().ok().filter(|n: &f32| n.is_finite())?, wire),
        Kind::Int32 => encoding::int32::encode(tag, &text.parse::<i32>().ok()?, wire),
        Kind::Int64 => encoding::int64::encode(tag, &text.parse::<i64>().ok()?, wire),
        Kind::Uint32 => encoding::uint32::encode(tag, &text.parse::<u32>().ok()?, wire),
        Kind::Uint64 => encoding::uint64::encode(tag, &text.parse::<u64>().ok()?, wire),
        Kind::Sint32 => encoding::sint32::encode(tag, &text.parse::<i32>().ok()?, wire),
        Kind::Sint64 => encoding::sint64::encode(tag, &text.parse::<i64>().ok()?, wire),
        Kind::Fixed32 => encoding::fixed32::encode(tag, &text.parse::<u32>().ok()?, wire),
        Kind::Fixed64 => encoding::fixed64::encode(tag, &text.parse::<u64>().ok()?, wire),
        Kind::Sfixed32 => encoding::sfixed32::encode(tag, &text.parse::<i32>().ok()?, wire),
        Kind::Sfixed64 => encoding::sfixed64::encode(tag, &text.parse::<i64>().ok()?, wire),
        Kind::Bool => encoding::bool::encode(tag, &truth()?, wire),
        Kind::String => encoding::string::encode(tag, &text.to_owned(), wire),
        Kind::Bytes => encoding::bytes::encode(tag, &hex::decode(text).ok()?, wire),
        Kind::Enum(values) => encoding::int32::encode(tag, &enum_number(&values, text)?, wire),
        Kind::Message(message) => match (Form::of(&message), truth()?) {
            (Form::Flag, true) => encoding::bytes::encode(tag, &Vec::<u8>::new(), wire),
            (Form::Flag, false) => {}
            _ => return None,
        },
    }
    Some(())
}
