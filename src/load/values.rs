//! Reading a file's text as a column's type. A spelling with one meaning is taken, and one with
//! two is refused, with the option that settles it.

use std::str::FromStr;

use concord_codec::{Table, temporal, timestamp};
use concord_proto::v1::value::Kind;
use concord_proto::v1::{ColumnType, Row, Value};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use super::ReadOptions;
use super::options::column_name;
use crate::{Error, Result};

const DATE_FORMATS: [&str; 13] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%b %d, %Y",
];
const TIME_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
/// What parts thousands without being anybody's decimal sign.
const GROUP_SIGNS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// `None` for text that is no value of the type, and `Err` for the reason why it cannot be taken as one.
type Reading<T> = Result<Option<T>, &'static str>;

/// How a file writes numbers and times.
pub(super) struct Spelling {
    decimal_sign: Option<char>,
    date_format: Option<String>,
    time_zone: Option<TimeZone>,
}

impl Spelling {
    pub fn new(options: &ReadOptions) -> Result<Self> {
        let unknown =
            |name| Error::invalid(format!("there is no time zone `{name}`; write UTC, or as in Europe/Paris"));
        let time_zone =
            options.time_zone.as_ref().map(|name| TimeZone::get(name).map_err(|_| unknown(name))).transpose()?;
        let decimal_sign = options.decimal_comma.then_some(',').or(options.decimal_point.then_some('.'));
        Ok(Self { decimal_sign, date_format: options.date_format.clone(), time_zone })
    }

    /// Whether the user said how numbers are written.
    pub fn is_told(&self) -> bool {
        self.decimal_sign.is_some()
    }

    /// Gives a row the table's names and types. A value that fits no type stays, for the table to refuse.
    pub fn adapt(&self, table: &Table, row: &mut Row) -> Result<()> {
        for field in &mut row.fields {
            if !table.columns.iter().any(|column| column.name == field.column) {
                field.column = column_name(&field.column);
            }
            let hint = |unknown| {
                Error::invalid(format!("{unknown}; add it to the table, or leave it out with --skip-columns"))
            };
            let column_type = table.column(&field.column).map_err(hint)?.r#type();
            match (column_type, field.value.as_ref().and_then(|value| value.kind.as_ref())) {
                (ColumnType::Text, Some(Kind::Int(number))) => field.value = Some(number.to_string().into()),
                (ColumnType::Text, Some(Kind::Unsigned(number))) => field.value = Some(number.to_string().into()),
                (ColumnType::Text, _) => {}
                (_, Some(Kind::Text(text))) => {
                    let refuse =
                        |why| Error::invalid(format!("column `{}` has {text:.60?}, which {why}", field.column));
                    if let Some(value) = self.read(column_type, text).map_err(refuse)? {
                        field.value = Some(value);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn read(&self, column_type: ColumnType, text: &str) -> Reading<Value> {
        let text = text.trim();
        Ok(match column_type {
            _ if text.is_empty() => Some(Value::NULL),
            ColumnType::Int => self.number(text)?.and_then(|plain| whole::<i64>(&plain)).map(Value::from),
            ColumnType::Unsigned => self.number(text)?.and_then(|plain| whole(&plain)).map(Value::unsigned),
            ColumnType::Decimal => self.number(text)?.map(Value::from),
            ColumnType::Float => self.number(text)?.and_then(|plain| fraction(&plain)).map(Value::from),
            ColumnType::Bool => match &text.to_ascii_lowercase()[..] {
                "true" | "t" | "yes" | "y" | "1" => Some(true.into()),
                "false" | "f" | "no" | "n" | "0" => Some(false.into()),
                _ => None,
            },
            ColumnType::Timestamp => self.time(text)?.map(Value::timestamp),
            ColumnType::Date | ColumnType::Datetime => self.without_zone(text)?.map(Value::from),
            ColumnType::Time | ColumnType::Bytes => Some(text.into()),
            ColumnType::Text | ColumnType::Unspecified => None,
        })
    }

    /// The number as programs write it. A point alone is a decimal point, unless told otherwise.
    fn number(&self, text: &str) -> Reading<String> {
        let read = |decimal_sign| ungrouped(&text.replace('−', "-"), decimal_sign);
        match self.decimal_sign {
            Some(decimal_sign) => Ok(read(decimal_sign)),
            None if !text.contains(',') => Ok(read('.').or_else(|| read(','))),
            None => match (read('.'), read(',')) {
                (Some(_), Some(_)) => Err("can be read in two ways; add --decimal-point or --decimal-comma"),
                (point, comma) => Ok(point.or(comma)),
            },
        }
    }

    /// A date, with its time if it has one, as a table takes it.
    fn without_zone(&self, text: &str) -> Reading<String> {
        let found = match self.date_format.as_ref().and_then(|format| BrokenDownTime::parse(format, text).ok()) {
            Some(given) if given.offset().is_some() => return Err("has a UTC offset, and the column has no time zone"),
            Some(given) => given.to_date().ok().map(|date| (date, given.hour().and(given.to_time().ok()))),
            None if temporal::parse_datetime(text).is_some() => return Ok(Some(text.to_owned())),
            None => civil(text)?,
        };
        Ok(found.map(|(date, time)| time.map_or_else(|| date.to_string(), |time| format!("{date} {time}"))))
    }

    /// In microseconds. A date alone is its midnight, by default in UTC.
    fn time(&self, text: &str) -> Reading<i64> {
        let given = self.date_format.as_ref().and_then(|format| BrokenDownTime::parse(format, text).ok());
        let exact = given.as_ref().map_or_else(|| text.parse::<Timestamp>().ok(), |given| given.to_timestamp().ok());
        if let Some(exact) = exact {
            return Ok(timestamp::microseconds(exact));
        }
        let in_utc = text.strip_suffix("UTC").or(text.strip_suffix('Z')).map(str::trim_end);
        let (date, time) = match given {
            Some(given) => (given.to_date().ok(), given.hour().and(given.to_time().ok())),
            None => civil(in_utc.unwrap_or(text))?.map_or((None, None), |(date, time)| (Some(date), time)),
        };
        let Some(date) = date else { return Ok(None) };
        let zone = match &self.time_zone {
            Some(zone) if in_utc.is_none() => zone,
            None if in_utc.is_none() && time.is_some() => {
                return Err("names no time zone; add one, as in --time-zone UTC");
            }
            _ => &TimeZone::UTC,
        };
        let found = zone.to_ambiguous_timestamp(DateTime::from_parts(date, time.unwrap_or_default())).unambiguous();
        found.map(timestamp::microseconds).map_err(|_| "that time zone's clocks skip or repeat; write its UTC offset")
    }
}

/// Takes out the signs between thousands, if they are where they belong.
fn ungrouped(text: &str, decimal_sign: char) -> Option<String> {
    let group_sign = if decimal_sign == '.' { ',' } else { '.' };
    let (whole, decimals) = text.split_once(decimal_sign).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split(|c| c == group_sign || GROUP_SIGNS.contains(&c)).collect();
    let (first, is_group) = (groups[0].trim_start_matches(['-', '+']), |group: &&str| group.len() == 3);
    let is_grouped = (1..=3).contains(&first.len()) && !first.starts_with('0') && groups[1..].iter().all(is_group);
    let plain = groups.concat() + &decimals.map_or(String::new(), |decimals| format!(".{decimals}"));
    ((groups.len() == 1 || is_grouped) && plain.parse::<f64>().is_ok()).then_some(plain)
}

/// `1.000` may be a thousand, and a spreadsheet's `1.23E+17` has lost its digits.
fn whole<T: FromStr>(plain: &str) -> Option<T> {
    let (digits, decimals) = plain.split_once('.').unwrap_or((plain, ""));
    digits.parse().ok().filter(|_| decimals.len() != 3 && decimals.bytes().all(|digit| digit == b'0'))
}

/// Refuses a number that would be clamped to infinity or zero, and a whole one that would change.
fn fraction(plain: &str) -> Option<f64> {
    let number = plain.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let vanished =
        number == 0.0 && plain.bytes().take_while(|c| !b"eE".contains(c)).any(|c| (b'1'..=b'9').contains(&c));
    let changed = plain.parse::<i128>().is_ok_and(|whole| whole != number as i128);
    (!vanished && !changed).then_some(number)
}

fn civil(text: &str) -> Reading<(Date, Option<Time>)> {
    let read = |format: &&str| {
        let (date, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        // With a year of two digits, the century would be a guess.
        let date = date.to_date().ok().filter(|date| date.year() >= 1000 || text.starts_with(&date.to_string()))?;
        let rest = text.get(length..)?;
        let time = || {
            let rest = rest.strip_prefix(['T', ' ', ','])?.trim_start();
            TIME_FORMATS.iter().find_map(|format| Time::strptime(format, rest).ok())
        };
        Some((date, if rest.is_empty() { None } else { Some(time()?) }))
    };
    let mut readings = DATE_FORMATS.iter().filter_map(read);
    let first = readings.next();
    match readings.all(|other| Some(other) == first) {
        true => Ok(first),
        false => Err("may have the day or the month first; say which, as in --date-format %d/%m/%Y"),
    }
}
