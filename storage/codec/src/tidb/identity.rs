//! The keys of an imported table, which are TiDB's own. A write finds an imported row only if it
//! computes the same bytes, so a value whose bytes are in any doubt is refused.

use std::borrow::Cow;

use concord_proto::v1::key_part::Form;
use concord_proto::v1::{Column, ColumnType, Key, KeyPart, TableSchema, Value};

use super::collation::{self, BINARY, Class};
use super::index_entry::COMMON_HANDLE_BYTES_MIN;
use super::{ColumnInfo, Datum, datum, tp};
use crate::cells::Cell;
use crate::typed::{Typed, misfit, parse_bytes};
use crate::{RowError, decimal, key};

const INT_HANDLE_BYTES: usize = 8;
const FRACTION_DIGITS: u32 = 6;

/// What a collation's sort key is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SortKey {
    Bytes,
    /// The bytes without trailing spaces.
    Trimmed,
    /// Two bytes of weight for each character, without trailing spaces. Those of ASCII need no table.
    General,
    Unknown,
}

impl SortKey {
    fn of(collation: &str) -> Self {
        match collation::class(collation) {
            Class::Exact => Self::Bytes,
            Class::Trimmed => Self::Trimmed,
            Class::Opaque if matches!(collation, "utf8mb4_general_ci" | "utf8_general_ci") => Self::General,
            Class::Opaque => Self::Unknown,
        }
    }
}

/// Keeps only what decides the bytes, so that a column which TiDB has widened is still the same part.
pub(super) fn key_part(column: &ColumnInfo, form: Form, prefix_length: Option<u32>) -> KeyPart {
    let part = KeyPart { col_id: column.id, form: form.into(), type_code: column.tp.into(), ..KeyPart::default() };
    let length = u32::try_from(column.flen).unwrap_or(0);
    match column.tp {
        code if tp::is_integer(code) => KeyPart { type_code: tp::BIGINT.into(), unsigned: column.unsigned, ..part },
        tp::DECIMAL => KeyPart { length, scale: u32::try_from(column.decimal).unwrap_or(0), ..part },
        tp::DATETIME | tp::TIMESTAMP | tp::TIME => KeyPart { scale: FRACTION_DIGITS, ..part },
        tp::ENUM | tp::SET => KeyPart { elements: column.elems.clone(), ..part },
        code if tp::is_string(code) => KeyPart {
            type_code: tp::VARCHAR.into(),
            length: if code == tp::CHAR && column.collation == BINARY { length.min(u8::MAX.into()) } else { 0 },
            collation: column.collation.clone(),
            prefix_length,
            ..part
        },
        _ => part,
    }
}

/// A decoded value as a column's type. `None` if only its sort key is known.
pub(super) fn typed<'d>(column: &Column, datum: &'d Datum) -> Result<Option<Typed<'d>>, RowError> {
    let unfit = || misfit(column, &Value::from(datum.render().into_owned()));
    match (column.r#type(), datum) {
        (_, Datum::SortKey(_)) => Ok(None),
        (ColumnType::Bytes, Datum::Bytes(bytes)) => Ok(Some(Typed::bytes(bytes))),
        (ColumnType::Bytes, Datum::Text(text)) => Ok(Some(Typed::bytes(text.as_bytes()))),
        (ColumnType::Text, Datum::Bytes(bytes)) => Ok(Some(Typed::Text(String::from_utf8_lossy(bytes).into_owned()))),
        (column_type, Datum::Text(text)) => Typed::parse(column_type, text).map(Some).ok_or_else(unfit),
        (_, Datum::Bytes(_)) => Err(unfit()),
    }
}

#[derive(Debug)]
pub(crate) struct Identity {
    parts: Vec<Part>,
    /// How many of the parts come before the handle.
    sharding: usize,
}

#[derive(Debug)]
struct Part {
    /// Of its column, among the values of a [`Key`].
    place: usize,
    column: Column,
    info: ColumnInfo,
    form: Form,
    sort_key: SortKey,
    prefix_length: Option<usize>,
    nullable: bool,
}

impl Identity {
    /// `None` for a table that was not imported.
    pub fn of(schema: &TableSchema) -> Option<Self> {
        let (origin, col_ids) = (schema.origin.as_ref()?, schema.identity_col_ids());
        let part = |part: &KeyPart| {
            let column = schema.column_by_id(part.col_id)?.clone();
            let info = ColumnInfo {
                id: part.col_id,
                name: column.name.clone(),
                tp: part.type_code as u8,
                unsigned: part.unsigned,
                flen: part.length.into(),
                decimal: part.scale as i32,
                collation: part.collation.clone(),
                elems: part.elements.clone(),
            };
            Some(Part {
                place: col_ids.iter().position(|&col_id| col_id == part.col_id)?,
                column,
                info,
                form: part.form(),
                sort_key: SortKey::of(&part.collation),
                prefix_length: part.prefix_length.map(|length| length as usize),
                nullable: !schema.key_col_ids.contains(&part.col_id),
            })
        };
        let parts = origin.sharding.iter().chain(&origin.handle).map(part).collect::<Option<_>>()?;
        Some(Self { parts, sharding: origin.sharding.len() })
    }

    /// Appends the parts that the first `count` key columns give. A NULL must be named: a sharding
    /// column that was only forgotten would put a second row beside the one that was meant.
    pub fn encode<'a>(
        &self,
        key: &mut Vec<u8>,
        count: usize,
        value: impl Fn(usize) -> Option<Option<Cell<'a>>>,
    ) -> Result<(), RowError> {
        let mut handle_start = key.len();
        for (number, part) in self.parts.iter().enumerate() {
            if part.place >= count {
                return Ok(());
            } else if number == self.sharding {
                handle_start = key.len();
            }
            part.push(key, value(part.place).ok_or_else(|| part.missing())?)?;
        }
        key.resize(self.padded_end(handle_start, key.len()), 0);
        Ok(())
    }

    fn padded_end(&self, handle_start: usize, end: usize) -> usize {
        let is_common = self.parts.last().is_some_and(|part| part.form == Form::Datum);
        if is_common { end.max(handle_start + COMMON_HANDLE_BYTES_MIN) } else { end }
    }

    /// The values of a key or its start, if it holds them whole.
    pub fn decode(&self, mut raw: &[u8]) -> Option<Key> {
        let mut values = Vec::new();
        for part in &self.parts {
            if raw.is_empty() {
                break;
            }
            let value = part.take(&mut raw)?;
            if part.place == values.len() {
                values.push(value?);
            }
        }
        Some(values.into_iter().collect())
    }

    /// Checks that a raw key is whole, and agrees with each value whose bytes can be computed.
    pub fn check_raw<'a>(&self, raw: &[u8], value: impl Fn(usize) -> Option<Option<Cell<'a>>>) -> Result<(), RowError> {
        let (mut rest, mut handle_start) = (raw, 0);
        for (number, part) in self.parts.iter().enumerate() {
            let start = raw.len() - rest.len();
            if number == self.sharding {
                handle_start = start;
            }
            part.take(&mut rest).ok_or(RowError::BadRawKey)?;
            let mut computed = Vec::new();
            let is_computed = value(part.place).is_some_and(|cell| part.push(&mut computed, cell).is_ok());
            if is_computed && computed != raw[start..raw.len() - rest.len()] {
                return Err(RowError::RawKeyDiffers(part.column.name.clone()));
            }
        }
        let is_padding = self.padded_end(handle_start, raw.len() - rest.len()) == raw.len();
        if is_padding && rest.iter().all(|&byte| byte == 0) { Ok(()) } else { Err(RowError::BadRawKey) }
    }

    /// Checks that the first `count` sharding columns are in the key whole.
    pub fn check_within(&self, count: usize) -> Result<(), RowError> {
        let cut = self.parts.iter().take(count).find(|part| part.prefix_length.is_some());
        cut.map_or(Ok(()), |part| Err(RowError::WithinPrefix(part.column.name.clone())))
    }
}

impl Part {
    fn missing(&self) -> RowError {
        RowError::MissingKey(self.column.name.clone())
    }

    fn refuse(&self, cause: impl Into<String>) -> RowError {
        RowError::KeyNotComputable { column: self.column.name.clone(), cause: cause.into() }
    }

    fn push(&self, key: &mut Vec<u8>, cell: Option<Cell<'_>>) -> Result<(), RowError> {
        let Some(cell) = cell else {
            datum::push_null(key);
            return if self.nullable { Ok(()) } else { Err(self.missing()) };
        };
        match (self.form, cell) {
            (Form::IntHandle, Cell::Int(number)) => key::push_int_handle(key, number),
            (Form::IntHandle, Cell::Unsigned(number)) => key::push_int_handle(key, number as i64),
            (Form::FlaggedIntHandle, Cell::Unsigned(number)) => datum::push_int(key, number as i64),
            (_, Cell::Int(number)) => datum::push_int(key, number),
            (_, Cell::Unsigned(number) | Cell::Date(number) | Cell::Datetime(number)) => datum::push_uint(key, number),
            (_, Cell::Time(microseconds)) => datum::push_duration(key, microseconds * 1000),
            (_, Cell::Float(number)) if self.info.tp == tp::FLOAT => datum::push_float(key, f64::from(number as f32)),
            (_, Cell::Float(number)) => datum::push_float(key, number),
            (_, Cell::Decimal(ordered)) => {
                let (text, precision, scale) =
                    (decimal::format(ordered), self.info.flen as u8, self.info.decimal as u8);
                datum::push_decimal(key, &text, precision, scale)
                    .ok_or_else(|| self.refuse(format!("{text} does not fit DECIMAL({precision},{scale})")))?;
            }
            (_, Cell::Text(text)) if matches!(self.info.tp, tp::ENUM | tp::SET) => {
                let number = self.element_number(text);
                let number = number.ok_or_else(|| self.refuse(format!("{text:.40?} is not among its elements")))?;
                datum::push_uint(key, number);
            }
            (_, Cell::Text(text)) if self.info.tp == tp::VARCHAR => datum::push_bytes(key, &self.sorted(text)?),
            _ => return Err(self.refuse("its type has no known encoding")),
        }
        Ok(())
    }

    /// An ENUM's number from 1, or a SET's bits. Empty text is 0.
    fn element_number(&self, text: &str) -> Option<u64> {
        let place = |name: &str| self.info.elems.iter().position(|element| element == name);
        match place(text) {
            None if text.is_empty() => Some(0),
            found if self.info.tp == tp::ENUM => Some(found? as u64 + 1),
            _ => text.split(',').try_fold(0, |bits: u64, name| Some(bits | 1u64.checked_shl(place(name)? as u32)?)),
        }
    }

    /// The sort key of a string, cut to the prefix length.
    fn sorted<'t>(&self, text: &'t str) -> Result<Cow<'t, [u8]>, RowError> {
        let collation = &self.info.collation;
        let is_utf8 = collation.starts_with("utf8");
        if self.column.r#type() == ColumnType::Text && !is_utf8 && text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.refuse(format!("under collation {collation}, U+FFFD may stand for any bytes")));
        } else if collation == BINARY {
            let mut bytes = match self.column.r#type() {
                ColumnType::Bytes => parse_bytes(text).unwrap_or_default(),
                _ => text.as_bytes().to_vec(),
            };
            // BINARY(n) is filled up with zeros.
            bytes.resize(bytes.len().max(self.info.flen as usize), 0);
            bytes.truncate(self.prefix_length.unwrap_or(usize::MAX));
            return Ok(bytes.into());
        }
        let end = self.prefix_length.and_then(|length| text.char_indices().nth(length));
        let text = end.map_or(text, |(end, _)| &text[..end]);
        let beyond_ascii = || self.refuse(format!("under collation {collation}, only that of ASCII text is known"));
        match self.sort_key {
            SortKey::Unknown => Err(self.refuse(format!("the weights of collation {collation} are not known"))),
            // Versions of TiDB differ on whether such a prefix counts bytes or characters.
            _ if !is_utf8 && self.prefix_length.is_some() && !text.is_ascii() => Err(beyond_ascii()),
            SortKey::Bytes => Ok(text.as_bytes().into()),
            SortKey::Trimmed => Ok(text.trim_end_matches(' ').as_bytes().into()),
            SortKey::General if text.is_ascii() => {
                Ok(text.trim_end_matches(' ').bytes().flat_map(|c| [0, c.to_ascii_uppercase()]).collect())
            }
            SortKey::General => Err(beyond_ascii()),
        }
    }

    /// Takes this part off a key. The inner option is `None` if the key does not hold the whole value.
    fn take(&self, rest: &mut &[u8]) -> Option<Option<Value>> {
        if self.form == Form::Datum {
            let Some(datum) = datum::take_text(rest, &self.info).ok()? else { return Some(Some(Value::NULL)) };
            let is_whole = self.info.tp != tp::VARCHAR
                || (self.prefix_length.is_none() && matches!(self.sort_key, SortKey::Bytes | SortKey::Trimmed));
            let found = typed(&self.column, &datum).ok().flatten().filter(|_| is_whole);
            return Some(found.map(|found| found.cell().into()));
        } else if self.form == Form::FlaggedIntHandle && rest.split_off_first() != Some(&key::INT_FLAG) {
            return None;
        }
        let number = int_handle(rest.split_off(..INT_HANDLE_BYTES)?)?;
        Some(Some(if self.info.unsigned { Value::unsigned(number as u64) } else { number.into() }))
    }
}

/// The integer handle that these bytes end with.
pub(super) fn int_handle(bytes: &[u8]) -> Option<i64> {
    bytes.last_chunk::<INT_HANDLE_BYTES>().map(|bytes| i64::from_be_bytes(*bytes) ^ i64::MIN)
}
