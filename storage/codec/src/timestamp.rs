//! Timestamps as text.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

/// Reads RFC 3339, or a bare date as its midnight in UTC. A time without an offset is ambiguous,
/// and one finer than a microsecond cannot be kept, so both give `None`.
pub fn parse(text: &str) -> Option<i64> {
    let time: Timestamp = if text.len() == "2024-05-17".len() {
        text.parse::<Date>().ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp()
    } else {
        text.parse().ok()?
    };
    microseconds(time)
}

/// `None` for a time that is finer than that.
pub fn microseconds(time: Timestamp) -> Option<i64> {
    (time.subsec_nanosecond() % 1000 == 0).then(|| time.as_microsecond())
}

/// RFC 3339 in UTC, or `None` beyond the year 9999.
pub fn format(microseconds: i64) -> Option<String> {
    Some(Timestamp::from_microsecond(microseconds).ok()?.to_string())
}
