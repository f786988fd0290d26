//! The ordered form of a value: bytes that sort as the values of one type do. Text, bytes and decimals
//! are the text of their cells, and anything else is eight bytes.

use concord_proto::v1::{ColumnType, Value};

use crate::Corrupt;
use crate::cells::Cell;

const SIGN_BIT: u64 = 1 << 63;

#[derive(Clone, Copy, Debug)]
pub enum Ordered<'a> {
    Text(&'a str),
    /// Big-endian.
    Number([u8; 8]),
}

impl<'a> From<Cell<'a>> for Ordered<'a> {
    fn from(cell: Cell<'a>) -> Self {
        let code = match cell {
            Cell::Text(text) | Cell::Decimal(text) => return Self::Text(text),
            Cell::Int(number) | Cell::Timestamp(number) | Cell::Time(number) => number as u64 ^ SIGN_BIT,
            Cell::Unsigned(code) | Cell::Date(code) | Cell::Datetime(code) => code,
            Cell::Bool(truth) => u64::from(truth) ^ SIGN_BIT,
            Cell::Float(number) if number < 0.0 => !number.to_bits(),
            // This makes the two zeros one.
            Cell::Float(number) => number.to_bits() | SIGN_BIT,
        };
        Self::Number(code.to_be_bytes())
    }
}

impl Ordered<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Number(bytes) => bytes,
        }
    }
}

/// The least bytes that sort after these.
pub fn successor(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0]].concat()
}

pub fn decode(column_type: ColumnType, bytes: &[u8]) -> Result<Value, Corrupt> {
    const DAMAGED: Corrupt = Corrupt("value");
    let code = || bytes.try_into().map(u64::from_be_bytes).map_err(|_| DAMAGED);
    let text = || str::from_utf8(bytes).map_err(|_| DAMAGED);
    let cell = match column_type {
        ColumnType::Text | ColumnType::Bytes | ColumnType::Unspecified => Cell::Text(text()?),
        ColumnType::Decimal => Cell::Decimal(text()?),
        ColumnType::Unsigned => Cell::Unsigned(code()?),
        ColumnType::Date => Cell::Date(code()?),
        ColumnType::Datetime => Cell::Datetime(code()?),
        ColumnType::Time => Cell::Time((code()? ^ SIGN_BIT) as i64),
        ColumnType::Int => Cell::Int((code()? ^ SIGN_BIT) as i64),
        ColumnType::Timestamp => Cell::Timestamp((code()? ^ SIGN_BIT) as i64),
        ColumnType::Bool => Cell::Bool(code()? != SIGN_BIT),
        ColumnType::Float if code()? < SIGN_BIT => Cell::Float(f64::from_bits(!code()?)),
        ColumnType::Float => Cell::Float(f64::from_bits(code()? ^ SIGN_BIT)),
    };
    Ok(cell.into())
}
