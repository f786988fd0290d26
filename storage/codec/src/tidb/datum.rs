//! Values as keys hold them: a flag, then bytes that sort as the value does. The flag gives the length,
//! so a datum can be skipped without a schema.

use super::collation::{self, Class};
use super::{Cause, ColumnInfo, Datum, binary_json, decimal, render, scan, time, tp};
use crate::key::{self, GROUP_BYTES};

const NULL: u8 = 0;
const BYTES: u8 = key::BYTES_FLAG;
const COMPACT_BYTES: u8 = 2;
pub(super) const INT: u8 = key::INT_FLAG;
pub(super) const UINT: u8 = 4;
const FLOAT: u8 = 5;
const DECIMAL: u8 = 6;
const DURATION: u8 = 7;
const VARINT: u8 = 8;
const UVARINT: u8 = 9;
const JSON: u8 = 10;
const VECTOR: u8 = 20;

/// Follows a full group. The last group's marker is this less the bytes of padding.
const MORE: u8 = 0xff;

/// A datum whose extent is known, and whose longer payloads are still encoded.
enum Raw<'a> {
    Null,
    Groups(&'a [u8]),
    Bytes(&'a [u8]),
    Int(i64),
    Uint(u64),
    Float(u64),
    Decimal(&'a [u8]),
    Duration(i64),
    Json(&'a [u8]),
    Vector(&'a [u8]),
}

fn take<'a>(rest: &mut &'a [u8]) -> Option<Raw<'a>> {
    Some(match scan::byte(rest)? {
        NULL => Raw::Null,
        BYTES => Raw::Groups(take_groups(rest)?),
        COMPACT_BYTES => {
            let length = usize::try_from(scan::varint(rest)?).ok()?;
            Raw::Bytes(scan::bytes(rest, length)?)
        }
        INT => Raw::Int(scan::sortable_int(rest)?),
        UINT => Raw::Uint(scan::u64_be(rest)?),
        FLOAT => Raw::Float(scan::u64_be(rest)?),
        DECIMAL => Raw::Decimal(take_measured(rest, decimal::length)?),
        DURATION => Raw::Duration(scan::sortable_int(rest)?),
        VARINT => Raw::Int(scan::varint(rest)?),
        UVARINT => Raw::Uint(scan::uvarint(rest)?),
        JSON => Raw::Json(take_measured(rest, binary_json::length)?),
        VECTOR => Raw::Vector(take_measured(rest, render::vector_length)?),
        // That includes the flag for "maximum", which bounds ranges and is in no row's key.
        _ => return None,
    })
}

fn take_measured<'a>(rest: &mut &'a [u8], length: fn(&[u8]) -> Option<usize>) -> Option<&'a [u8]> {
    let length = length(rest)?;
    scan::bytes(rest, length)
}

fn take_groups<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = *rest;
    loop {
        let group = scan::bytes(rest, GROUP_BYTES)?;
        let padding = usize::from(MORE - scan::byte(rest)?);
        if padding > 0 {
            let used = GROUP_BYTES.checked_sub(padding)?;
            return group[used..].iter().all(|byte| *byte == 0).then_some(scan::taken(start, rest));
        }
    }
}

/// `groups` must come from `take_groups`.
fn join_groups(groups: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(groups.len());
    for group in groups.chunks(GROUP_BYTES + 1) {
        bytes.extend_from_slice(&group[..GROUP_BYTES - usize::from(MORE - group[GROUP_BYTES])]);
    }
    bytes
}

/// Passes over one datum, and returns its bytes with the flag.
pub fn skip<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Cause> {
    let start = *rest;
    take(rest).ok_or(Cause::Malformed("key datum"))?;
    Ok(scan::taken(start, rest))
}

/// Takes one datum that must be a string, and returns its sort key.
pub fn take_bytes(rest: &mut &[u8]) -> Result<Vec<u8>, Cause> {
    match take(rest) {
        Some(Raw::Groups(groups)) => Ok(join_groups(groups)),
        Some(Raw::Bytes(bytes)) => Ok(bytes.to_vec()),
        _ => Err(Cause::Malformed("string in the key")),
    }
}

/// Takes one datum and renders it for its column. `None` is NULL.
pub fn take_text(rest: &mut &[u8], column: &ColumnInfo) -> Result<Option<Datum>, Cause> {
    match take(rest) {
        Some(Raw::Null) => Ok(None),
        Some(raw) => render_raw(raw, column).map(Some),
        None => Err(Cause::Malformed("key datum")),
    }
    .map_err(|cause| cause.in_column(&column.name))
}

fn render_raw(raw: Raw<'_>, column: &ColumnInfo) -> Result<Datum, Cause> {
    let string = |bytes: &[u8]| match collation::class(&column.collation) {
        Class::Opaque => Datum::SortKey(bytes.to_vec()),
        Class::Exact | Class::Trimmed => render::string(bytes, column),
    };
    let is_number = tp::is_integer(column.tp) || column.tp == tp::YEAR;
    Ok(Datum::Text(match (raw, column.tp) {
        (Raw::Groups(groups), code) if tp::is_string(code) => return Ok(string(&join_groups(groups))),
        (Raw::Bytes(bytes), code) if tp::is_string(code) => return Ok(string(bytes)),
        (Raw::Int(number), _) if is_number => render::int_handle(number, column),
        (Raw::Uint(number), _) if is_number => number.to_string(),
        (Raw::Uint(number), _) => render::coded(number, column)?,
        (Raw::Float(bits), tp::FLOAT | tp::DOUBLE) => render::float(bits, column)?,
        (Raw::Decimal(bytes), tp::DECIMAL) => decimal::render(bytes)?,
        (Raw::Duration(nanos), tp::TIME) => time::duration(nanos, column.decimal)?,
        (Raw::Json(bytes), tp::JSON) => binary_json::render(bytes)?,
        (Raw::Vector(bytes), tp::VECTOR) => render::vector(bytes)?,
        _ => return Err(Cause::Malformed("value: it is of another type")),
    }))
}

pub fn push_null(out: &mut Vec<u8>) {
    out.push(NULL);
}

/// `bytes` is the sort key of a string.
pub fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    key::push_bytes_datum(out, bytes);
}

pub fn push_int(out: &mut Vec<u8>, number: i64) {
    key::push_int_datum(out, number);
}

pub fn push_uint(out: &mut Vec<u8>, number: u64) {
    out.push(UINT);
    out.extend(number.to_be_bytes());
}

pub fn push_float(out: &mut Vec<u8>, number: f64) {
    let bits = if number >= 0.0 { number.to_bits() | (1 << 63) } else { !number.to_bits() };
    out.push(FLOAT);
    out.extend(bits.to_be_bytes());
}

pub fn push_duration(out: &mut Vec<u8>, nanos: i64) {
    out.push(DURATION);
    out.extend(key::sortable(nanos));
}

/// Writes a number such as `-12.5`. If it does not fit exactly, returns `None` and writes nothing.
pub fn push_decimal(out: &mut Vec<u8>, text: &str, precision: u8, scale: u8) -> Option<()> {
    let encoded = decimal::encode(text, precision, scale)?;
    out.push(DECIMAL);
    out.extend(encoded);
    Some(())
}
