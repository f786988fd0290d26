//! TiDB's binary JSON as text. Containers find their members by offset, so a damaged value can loop or
//! name one member many times. Limits on depth and on output stop both.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::time::{self, DateTime};
use super::{Cause, scan};

const OBJECT: u8 = 0x01;
const ARRAY: u8 = 0x03;
const LITERAL: u8 = 0x04;
const INT: u8 = 0x09;
const UINT: u8 = 0x0a;
const DOUBLE: u8 = 0x0b;
const STRING: u8 = 0x0c;
const OPAQUE: u8 = 0x0d;
const DATE: u8 = 0x0e;
const DATETIME: u8 = 0x0f;
const TIMESTAMP: u8 = 0x10;
const DURATION: u8 = 0x11;

const KEY_ENTRY_BYTES: usize = 6;
const VALUE_ENTRY_BYTES: usize = 5;
/// TiDB's own limit.
const DEPTH_MAX: usize = 100;
/// Bytes of text for each stored byte. No sound value reaches it: an escaped control character takes 6.
const GROWTH_MAX: usize = 8;

/// The length of the type byte and value that `bytes` starts with.
pub(super) fn length(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    let kind = scan::byte(&mut rest)?;
    take_value(&mut rest, kind).map(|value| 1 + value.len())
}

fn take_value<'a>(rest: &mut &'a [u8], kind: u8) -> Option<&'a [u8]> {
    let start = *rest;
    match kind {
        OBJECT | ARRAY => scan::bytes(rest, scan::u32_le(&mut start.get(4..)?).filter(|size| *size >= 8)?),
        LITERAL => scan::bytes(rest, 1),
        INT | UINT | DOUBLE | DATE | DATETIME | TIMESTAMP => scan::bytes(rest, 8),
        DURATION => scan::bytes(rest, 12),
        STRING => take_string(rest),
        OPAQUE => scan::byte(rest).and_then(|_| take_string(rest)),
        _ => None,
    }?;
    Some(scan::taken(start, rest))
}

fn take_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(scan::uvarint(rest)?).ok()?;
    scan::bytes(rest, length)
}

pub(super) fn render(bytes: &[u8]) -> Result<String, Cause> {
    let mut printer = Printer { out: Vec::new(), bytes_max: bytes.len().saturating_mul(GROWTH_MAX), limit_met: None };
    let printed = match bytes {
        [kind, value @ ..] if length(bytes) == Some(bytes.len()) => printer.value(*kind, value, 0),
        _ => None,
    };
    let cause = Cause::Malformed(printer.limit_met.unwrap_or("JSON"));
    printed.and_then(|()| String::from_utf8(printer.out).ok()).ok_or(cause)
}

struct Printer {
    out: Vec<u8>,
    bytes_max: usize,
    limit_met: Option<&'static str>,
}

impl Printer {
    fn value(&mut self, kind: u8, mut bytes: &[u8], depth: usize) -> Option<()> {
        let mut value = take_value(&mut bytes, kind)?;
        let word = value.first_chunk::<8>().map(|word| u64::from_le_bytes(*word));
        match kind {
            OBJECT | ARRAY => self.container(kind == OBJECT, value, depth),
            LITERAL => self.plain(["null", "true", "false"].get(usize::from(*value.first()?))?),
            INT => self.plain(&(word? as i64).to_string()),
            UINT => self.plain(&word?.to_string()),
            DOUBLE => self.plain(&serde_json::Number::from_f64(f64::from_bits(word?))?.to_string()),
            STRING => self.quoted(str::from_utf8(take_string(&mut value)?).ok()?),
            OPAQUE => {
                let code = scan::byte(&mut value)?;
                self.quoted(&format!("base64:type{code}:{}", STANDARD.encode(take_string(&mut value)?)))
            }
            DATE => self.quoted(&DateTime::unpack_json(word?).ok()?.date()),
            DATETIME | TIMESTAMP => self.quoted(&DateTime::unpack_json(word?).ok()?.date_and_time(6)),
            DURATION => self.quoted(&time::duration(word? as i64, 6).ok()?),
            _ => None,
        }
    }

    fn container(&mut self, is_object: bool, bytes: &[u8], depth: usize) -> Option<()> {
        if depth == DEPTH_MAX {
            self.limit_met = Some("JSON: it is nested more than 100 deep");
            return None;
        }
        let mut rest = bytes;
        let (count, _size) = (scan::u32_le(&mut rest)?, scan::u32_le(&mut rest)?);
        let mut keys = scan::bytes(&mut rest, if is_object { count.checked_mul(KEY_ENTRY_BYTES)? } else { 0 })?;
        let mut values = scan::bytes(&mut rest, count.checked_mul(VALUE_ENTRY_BYTES)?)?;
        self.plain(if is_object { "{" } else { "[" })?;
        for position in 0..count {
            if position > 0 {
                self.plain(", ")?;
            }
            if is_object {
                let (offset, length) = (scan::u32_le(&mut keys)?, scan::u16_le(&mut keys)?);
                self.quoted(str::from_utf8(bytes.get(offset..)?.get(..length)?).ok()?)?;
                self.plain(": ")?;
            }
            let (kind, mut slot) = (scan::byte(&mut values)?, scan::bytes(&mut values, 4)?);
            let member = if kind == LITERAL { slot } else { bytes.get(scan::u32_le(&mut slot)?..)? };
            self.value(kind, member, depth + 1)?;
        }
        self.plain(if is_object { "}" } else { "]" })
    }

    fn plain(&mut self, text: &str) -> Option<()> {
        self.out.extend_from_slice(text.as_bytes());
        self.check_size()
    }

    fn quoted(&mut self, text: &str) -> Option<()> {
        serde_json::to_writer(&mut self.out, text).ok()?;
        self.check_size()
    }

    fn check_size(&mut self) -> Option<()> {
        if self.out.len() > self.bytes_max {
            self.limit_met = Some("JSON: its members overlap");
            return None;
        }
        Some(())
    }
}
