//! Values as text, for the types that keys and rows encode alike.

use std::borrow::Cow;

use super::time::DateTime;
use super::{Cause, ColumnInfo, collation, scan, tp};
use crate::typed::format_bytes;

/// A value that is not NULL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Datum {
    /// A value of any type, as TiDB prints it. A TIMESTAMP is in UTC, and a BIT is a number.
    Text(String),
    /// A string whose collation is `binary`, or that is not UTF-8.
    Bytes(Vec<u8>),
    /// A string known only by its key, under a collation that does not keep the text.
    SortKey(Vec<u8>),
}

impl Datum {
    /// The text, or `0x` and hex digits if there is none.
    pub fn render(&self) -> Cow<'_, str> {
        match self {
            Datum::Text(text) => Cow::Borrowed(text.as_str()),
            Datum::Bytes(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| Cow::Owned(format_bytes(bytes)), Cow::Borrowed)
            }
            Datum::SortKey(bytes) => Cow::Owned(format_bytes(bytes)),
        }
    }
}

pub(super) fn string(bytes: &[u8], column: &ColumnInfo) -> Datum {
    if column.collation != collation::BINARY
        && let Ok(text) = simdutf8::basic::from_utf8(bytes)
    {
        return Datum::Text(text.to_owned());
    }
    Datum::Bytes(bytes.to_vec())
}

/// Handles are signed, even where they stand for an unsigned column.
pub(super) fn int_handle(number: i64, column: &ColumnInfo) -> String {
    if column.unsigned { (number as u64).to_string() } else { number.to_string() }
}

/// A value of a type that is coded as an unsigned number.
pub(super) fn coded(number: u64, column: &ColumnInfo) -> Result<String, Cause> {
    match column.tp {
        tp::BIT => Ok(number.to_string()),
        tp::DATE => Ok(DateTime::unpack(number)?.date()),
        tp::DATETIME | tp::TIMESTAMP => Ok(DateTime::unpack(number)?.date_and_time(column.decimal)),
        tp::ENUM => {
            let position = usize::try_from(number).ok().and_then(|number| number.checked_sub(1));
            Ok(position.and_then(|position| column.elems.get(position)).cloned().unwrap_or_default())
        }
        tp::SET => {
            let bits = (0..64usize).filter(|bit| (number >> *bit) & 1 == 1);
            let members: Option<Vec<&str>> = bits.map(|bit| column.elems.get(bit).map(String::as_str)).collect();
            Ok(members.ok_or(Cause::Malformed("SET: it has a member that the column lacks"))?.join(","))
        }
        _ => Err(Cause::Malformed("value: it is of another type")),
    }
}

/// `sortable` is the bits of a double, with the top one set if it is not negative, and else all inverted.
pub(super) fn float(sortable: u64, column: &ColumnInfo) -> Result<String, Cause> {
    let number = f64::from_bits(if sortable >> 63 == 1 { sortable ^ (1 << 63) } else { !sortable });
    match column.tp {
        tp::FLOAT if (number as f32).is_finite() => Ok((number as f32).to_string()),
        tp::DOUBLE if number.is_finite() => Ok(number.to_string()),
        _ => Err(Cause::Malformed("float: it is not finite")),
    }
}

/// The length of the vector that `bytes` starts with.
pub(super) fn vector_length(mut bytes: &[u8]) -> Option<usize> {
    scan::u32_le(&mut bytes)?.checked_add(1)?.checked_mul(4)
}

pub(super) fn vector(bytes: &[u8]) -> Result<String, Cause> {
    if vector_length(bytes) != Some(bytes.len()) {
        return Err(Cause::Malformed("vector"));
    }
    let mut text = String::from("[");
    for (position, element) in bytes[4..].as_chunks::<4>().0.iter().enumerate() {
        if position > 0 {
            text.push(',');
        }
        text.push_str(&f32::from_le_bytes(*element).to_string());
    }
    text.push(']');
    Ok(text)
}
