//! TiDB's row format v2, which index values use for their restore data.
//!
//! ```text
//! 80 | flags | u16 values | u16 nulls | ids of values | ids of nulls | ends of values | data | [checksum]
//! ```
//!
//! Numbers are little-endian. Ids take 1 byte and ends 2, or both take 4 in a large row.

use super::{Cause, ColumnInfo, Datum, binary_json, decimal, render, scan, time, tp};

pub(super) const ROW_FLAG: u8 = 0x80;
pub(super) const LARGE: u8 = 1;
const HAS_CHECKSUM: u8 = 2;
const SECOND_CHECKSUM: u8 = 8;

/// Unsigned numbers of one width.
#[derive(Clone, Copy, Debug)]
struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
    count: usize,
}

impl<'a> Numbers<'a> {
    fn take(rest: &mut &'a [u8], count: usize, width: usize) -> Option<Numbers<'a>> {
        Some(Numbers { bytes: scan::bytes(rest, count * width)?, width, count })
    }

    fn at(self, position: usize) -> usize {
        let bytes = &self.bytes[position * self.width..][..self.width];
        bytes.iter().rev().fold(0, |number, byte| (number << 8) | usize::from(*byte))
    }

    fn all(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |position| self.at(position))
    }

    fn search(self, wanted: usize) -> Option<usize> {
        let (mut low, mut high) = (0usize, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.at(middle) < wanted { low = middle + 1 } else { high = middle }
        }
        (low < self.count && self.at(low) == wanted).then_some(low)
    }
}

/// A row whose ids ascend, and whose ends ascend to the length of its data.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    ids: Numbers<'a>,
    null_ids: Numbers<'a>,
    ends: Numbers<'a>,
    data: &'a [u8],
}

impl<'a> Row<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Row<'a>, Cause> {
        Row::split(bytes).ok_or(Cause::Malformed("row in the restore data"))
    }

    fn split(mut rest: &'a [u8]) -> Option<Row<'a>> {
        let [first, flags] = scan::array::<2>(&mut rest)?;
        if first != ROW_FLAG || flags & !(LARGE | HAS_CHECKSUM) != 0 {
            return None;
        }
        let (values, nulls) = (scan::u16_le(&mut rest)?, scan::u16_le(&mut rest)?);
        let (id_width, end_width) = if flags & LARGE != 0 { (4, 4) } else { (1, 2) };
        let ids = Numbers::take(&mut rest, values, id_width)?;
        let null_ids = Numbers::take(&mut rest, nulls, id_width)?;
        let ends = Numbers::take(&mut rest, values, end_width)?;
        let data = scan::bytes(&mut rest, values.checked_sub(1).map_or(0, |last| ends.at(last)))?;
        if flags & HAS_CHECKSUM != 0 {
            let length = if scan::byte(&mut rest)? & SECOND_CHECKSUM != 0 { 8 } else { 4 };
            scan::bytes(&mut rest, length)?;
        }
        let ascends = |ids: Numbers<'_>| ids.all().is_sorted_by(|left, right| left < right);
        let is_sound = rest.is_empty() && ascends(ids) && ascends(null_ids) && ends.all().is_sorted();
        is_sound.then_some(Row { ids, null_ids, ends, data })
    }

    /// The bytes of a column: `None` if the row lacks it, and `Some(None)` if it is NULL.
    pub fn cell(&self, col_id: i64) -> Option<Option<&'a [u8]>> {
        let id = usize::try_from(col_id).ok()?;
        let Some(position) = self.ids.search(id) else {
            return self.null_ids.search(id).map(|_| None);
        };
        let start = position.checked_sub(1).map_or(0, |before| self.ends.at(before));
        self.data.get(start..self.ends.at(position)).map(Some)
    }

    /// The value of a column that the row must have. `None` is NULL.
    pub fn value(&self, column: &ColumnInfo) -> Result<Option<Datum>, Cause> {
        let cell = self.cell(column.id).ok_or_else(|| Cause::MissingColumn(column.name.clone()))?;
        cell.map(|bytes| decode_cell(bytes, column)).transpose()
    }
}

pub fn decode_cell(bytes: &[u8], column: &ColumnInfo) -> Result<Datum, Cause> {
    if tp::is_string(column.tp) {
        return Ok(render::string(bytes, column));
    }
    cell_text(bytes, column).map(Datum::Text).map_err(|cause| cause.in_column(&column.name))
}

fn cell_text(bytes: &[u8], column: &ColumnInfo) -> Result<String, Cause> {
    match column.tp {
        code if tp::is_integer(code) && column.unsigned => Ok(unsigned(bytes)?.to_string()),
        // YEAR is flagged as unsigned, but stored with a sign.
        code if tp::is_integer(code) || code == tp::YEAR => Ok(signed(bytes)?.to_string()),
        tp::DATE | tp::DATETIME | tp::TIMESTAMP | tp::ENUM | tp::SET | tp::BIT => {
            render::coded(unsigned(bytes)?, column)
        }
        tp::TIME => time::duration(signed(bytes)?, column.decimal),
        tp::FLOAT | tp::DOUBLE => {
            let bits = bytes.try_into().map_err(|_| Cause::Malformed("float"))?;
            render::float(u64::from_be_bytes(bits), column)
        }
        tp::DECIMAL => decimal::render(bytes),
        tp::JSON => binary_json::render(bytes),
        tp::VECTOR => render::vector(bytes),
        code => Err(Cause::UnsupportedType(code)),
    }
}

pub(super) fn unsigned(bytes: &[u8]) -> Result<u64, Cause> {
    if !matches!(bytes.len(), 1 | 2 | 4 | 8) {
        return Err(Cause::Malformed("integer"));
    }
    Ok(bytes.iter().rev().fold(0, |number, byte| (number << 8) | u64::from(*byte)))
}

fn signed(bytes: &[u8]) -> Result<i64, Cause> {
    let number = unsigned(bytes)?;
    let unused_bits = 64 - 8 * bytes.len();
    Ok(((number << unused_bits) as i64) >> unused_bits)
}
