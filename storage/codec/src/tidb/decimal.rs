//! MySQL's binary decimal: precision, scale, then the digits in big-endian chunks of up to nine.
//! A negative number has its chunks inverted. Then the first bit is flipped, so that the bytes sort.

use std::iter;

use super::{Cause, scan};
use crate::decimal::split_at_point;

const CHUNK_DIGITS: usize = 9;
/// The bytes of a chunk, by its digits.
const CHUNK_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
/// What TiDB's decimals can hold. Columns stop at 65.
const PRECISION_MAX: u8 = 81;

/// The digits in each chunk. The short ones are those farthest from the point.
fn chunks(precision: u8, scale: u8) -> Option<impl Iterator<Item = usize>> {
    if !(1..=PRECISION_MAX).contains(&precision) {
        return None;
    }
    let (whole, fraction) = (usize::from(precision.checked_sub(scale)?), usize::from(scale));
    let full = iter::repeat_n(CHUNK_DIGITS, whole / CHUNK_DIGITS + fraction / CHUNK_DIGITS);
    Some(iter::once(whole % CHUNK_DIGITS).chain(full).chain([fraction % CHUNK_DIGITS]).filter(|digits| *digits > 0))
}

/// The length of the decimal that `bytes` starts with.
pub(super) fn length(mut bytes: &[u8]) -> Option<usize> {
    let [precision, scale] = scan::array::<2>(&mut bytes)?;
    Some(2 + chunks(precision, scale)?.map(|digits| CHUNK_BYTES[digits]).sum::<usize>())
}

pub(super) fn render(bytes: &[u8]) -> Result<String, Cause> {
    decode(bytes).ok_or(Cause::Malformed("decimal"))
}

fn decode(mut rest: &[u8]) -> Option<String> {
    let [precision, scale] = scan::array::<2>(&mut rest)?;
    let is_negative = *rest.first()? < 0x80;
    let inverted: u8 = if is_negative { 0xff } else { 0 };
    let mut sign_bit = 0x80;
    let mut digits = String::with_capacity(precision.into());
    for count in chunks(precision, scale)? {
        let mut chunk = 0u32;
        for byte in scan::bytes(&mut rest, CHUNK_BYTES[count])? {
            chunk = (chunk << 8) | u32::from(*byte ^ inverted ^ std::mem::replace(&mut sign_bit, 0u8));
        }
        if chunk >= 10u32.pow(count as u32) {
            return None;
        }
        digits.extend((0..count as u32).rev().map(|place| char::from(b'0' + (chunk / 10u32.pow(place) % 10) as u8)));
    }
    let (whole, fraction) = digits.split_at(usize::from(precision - scale));
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let sign = if is_negative && digits.bytes().any(|digit| digit != b'0') { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    rest.is_empty().then(|| [sign, whole, point, fraction].concat())
}

/// `None` if `text` is not a plain number, or has digits that do not fit.
pub(super) fn encode(text: &str, precision: u8, scale: u8) -> Option<Vec<u8>> {
    let counts = chunks(precision, scale)?;
    let (whole, fraction) = split_at_point(text)?;
    let leading_zeros = usize::from(precision - scale).checked_sub(whole.len())?;
    if fraction.len() > usize::from(scale) {
        return None;
    }
    let is_negative = text.starts_with('-') && !(whole.is_empty() && fraction.is_empty());
    let mut digits =
        iter::repeat_n(b'0', leading_zeros).chain(whole.bytes()).chain(fraction.bytes()).chain(iter::repeat(b'0'));
    let mut out = vec![precision, scale];
    for count in counts {
        let chunk = digits.by_ref().take(count).fold(0u32, |chunk, digit| chunk * 10 + u32::from(digit - b'0'));
        let chunk = if is_negative { !chunk } else { chunk };
        out.extend_from_slice(&chunk.to_be_bytes()[4 - CHUNK_BYTES[count]..]);
    }
    *out.get_mut(2)? ^= 0x80;
    Some(out)
}
