//! Reading a value as its column's type.

use concord_proto::v1::value::Kind;
use concord_proto::v1::{Column, ColumnType, Value};

use crate::cells::Cell;
use crate::{RowError, decimal, json, temporal, timestamp};

/// The largest size up to which a float holds every integer.
const FLOAT_EXACT_MAX: u64 = 1 << f64::MANTISSA_DIGITS;

/// A cell that may own its text.
#[derive(Clone, Debug)]
pub(crate) enum Typed<'a> {
    Cell(Cell<'a>),
    Text(String),
    Decimal(String),
}

/// What a row says of a column. The outer option says that it names the column, and the inner that it is not NULL.
pub(crate) type Given<'a> = Option<Option<Typed<'a>>>;

pub(crate) fn cell_of<'g>(given: &'g Given<'_>) -> Option<Option<Cell<'g>>> {
    given.as_ref().map(|typed| typed.as_ref().map(|typed| typed.cell()))
}

impl<'a> Typed<'a> {
    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Cell(cell) => *cell,
            Self::Text(text) => Cell::Text(text),
            Self::Decimal(ordered) => Cell::Decimal(ordered),
        }
    }

    pub fn bytes(bytes: &[u8]) -> Self {
        Self::Text(format_bytes(bytes))
    }

    /// Reads a value from its spelling.
    pub fn parse(column_type: ColumnType, text: &'a str) -> Option<Self> {
        let cell = match column_type {
            ColumnType::Text => Cell::Text(text),
            ColumnType::Int => Cell::Int(text.parse().ok()?),
            ColumnType::Unsigned => Cell::Unsigned(text.parse().ok()?),
            ColumnType::Float => Cell::Float(text.parse().ok().filter(|number: &f64| number.is_finite())?),
            ColumnType::Date => Cell::Date(temporal::parse_date(text)?),
            ColumnType::Datetime => Cell::Datetime(temporal::parse_datetime(text)?),
            ColumnType::Time => Cell::Time(temporal::parse_time(text)?),
            ColumnType::Decimal => return decimal::parse(text).map(Self::Decimal),
            ColumnType::Bytes => return parse_bytes(text).map(|bytes| Self::bytes(&bytes)),
            ColumnType::Bool | ColumnType::Timestamp | ColumnType::Unspecified => return None,
        };
        Some(Self::Cell(cell))
    }
}

pub(crate) fn format_bytes(bytes: &[u8]) -> String {
    format!("0x{}", hex::encode(bytes))
}

pub(crate) fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("0x")?).ok()
}

/// The value as the column's type, where that loses nothing and guesses nothing.
pub(crate) fn coerce<'a>(column: &Column, value: &'a Value) -> Result<Option<Typed<'a>>, RowError> {
    let Some(kind) = &value.kind else { return Ok(None) };
    convert(column.r#type(), kind).map(Some).ok_or_else(|| misfit(column, value))
}

fn convert(column_type: ColumnType, kind: &Kind) -> Option<Typed<'_>> {
    let cell = match (column_type, kind) {
        (ColumnType::Text, Kind::Text(text)) => Cell::Text(text),
        (ColumnType::Int, _) => Cell::Int(whole(kind)?.try_into().ok()?),
        (ColumnType::Unsigned, _) => Cell::Unsigned(whole(kind)?.try_into().ok()?),
        (ColumnType::Float, &Kind::Float(number)) if number.is_finite() => Cell::Float(number),
        (ColumnType::Float, &Kind::Int(number)) if number.unsigned_abs() <= FLOAT_EXACT_MAX => {
            Cell::Float(number as f64)
        }
        // JSON has no other spelling for a float of 19 or 20 digits.
        (ColumnType::Float, &Kind::Unsigned(number)) if number <= FLOAT_EXACT_MAX || number > i64::MAX as u64 => {
            Cell::Float(number as f64)
        }
        (ColumnType::Bool, &Kind::Bool(truth)) => Cell::Bool(truth),
        (ColumnType::Timestamp, &Kind::Timestamp(microseconds)) => {
            Cell::Timestamp(timestamp::format(microseconds).map(|_| microseconds)?)
        }
        (ColumnType::Timestamp, Kind::Text(text)) => Cell::Timestamp(timestamp::parse(text)?),
        (
            ColumnType::Decimal | ColumnType::Date | ColumnType::Datetime | ColumnType::Time | ColumnType::Bytes,
            Kind::Text(text),
        ) => return Typed::parse(column_type, text),
        (ColumnType::Decimal, Kind::Float(number)) => {
            // A float with more digits may not have the ones that were written.
            let text = number.to_string();
            let digits = text.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
            return decimal::parse(&text).filter(|_| digits <= f64::DIGITS as usize).map(Typed::Decimal);
        }
        (ColumnType::Decimal, _) => return decimal::parse(&whole(kind)?.to_string()).map(Typed::Decimal),
        _ => return None,
    };
    Some(Typed::Cell(cell))
}

fn whole(kind: &Kind) -> Option<i128> {
    match *kind {
        Kind::Int(number) => Some(number.into()),
        Kind::Unsigned(number) => Some(number.into()),
        // Programs that hold every number as a float write 1999 as 1999.0.
        Kind::Float(number) if number.fract() == 0.0 && number.abs() < FLOAT_EXACT_MAX as f64 => Some(number as i128),
        _ => None,
    }
}

/// A clock's own reading usually is.
fn is_too_fine(text: &str) -> bool {
    text.parse::<jiff::Timestamp>().is_ok_and(|time| timestamp::microseconds(time).is_none())
}

/// Why a column does not take a value.
pub(crate) fn misfit(column: &Column, value: &Value) -> RowError {
    let (column_type, column, found) = (column.r#type(), column.name.clone(), json::describe(value));
    let expected = match column_type {
        ColumnType::Timestamp if value.as_text().is_some_and(is_too_fine) => "a time in whole microseconds",
        ColumnType::Timestamp => return RowError::BadTimestamp { column, found },
        ColumnType::Decimal => "a decimal such as \"-12.5\", as text if it has over 15 digits",
        ColumnType::Date => "a date such as 2024-05-17",
        ColumnType::Datetime => "a date and time with no zone, such as \"2024-05-17 09:30:00\"",
        ColumnType::Time => "a time such as 09:30:00, from -838:59:59 to 838:59:59",
        ColumnType::Bytes => "bytes in hex, such as 0x00ff",
        _ => return RowError::WrongType { column, expected: column_type.name(), found },
    };
    RowError::BadSpelling { column, expected, found }
}
