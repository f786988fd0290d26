//! Dates and times that have no zone, with MySQL's ranges. A date is packed as TiDB packs it, into
//! a number that sorts as it does. Any day from 0 to 31 goes with any month from 0 to 12, since
//! TiDB can hold all of those.

use std::ops::RangeInclusive;

const MICROSECOND_BITS: u32 = 24;
const DAY_SHIFT: u32 = MICROSECOND_BITS + 17;
const MICROSECONDS: u64 = 1_000_000;
const FRACTION_DIGITS: usize = 6;
const HOURS_MAX: u64 = 838;

fn number(text: &str, digits: RangeInclusive<usize>, max: u64) -> Option<u64> {
    let is_plain = digits.contains(&text.len()) && text.bytes().all(|c| c.is_ascii_digit());
    text.parse().ok().filter(|&number| is_plain && number <= max)
}

/// Hours, minutes, seconds and microseconds. The seconds may be left out.
fn parse_clock(text: &str, hours_max: u64) -> Option<[u64; 4]> {
    let (hours, rest) = text.split_once(':')?;
    let (minutes, rest) = rest.split_once(':').unwrap_or((rest, "00"));
    let (seconds, fraction) = rest.split_once('.').unwrap_or((rest, "0"));
    let nanoseconds = number(fraction, 1..=9, u64::MAX)? * 10u64.pow(9 - fraction.len() as u32);
    let microseconds = nanoseconds.is_multiple_of(1000).then_some(nanoseconds / 1000)?;
    Some([number(hours, 1..=3, hours_max)?, number(minutes, 2..=2, 59)?, number(seconds, 2..=2, 59)?, microseconds])
}

fn format_clock([hours, minutes, seconds, microseconds]: [u64; 4]) -> String {
    let fraction = format!(".{microseconds:0FRACTION_DIGITS$}");
    format!("{hours:02}:{minutes:02}:{seconds:02}{}", fraction.trim_end_matches(['0', '.']))
}

/// Reads `2024-05-17`.
pub fn parse_date(text: &str) -> Option<u64> {
    let (year, rest) = text.split_once('-')?;
    let (month, day) = rest.split_once('-')?;
    let months = number(year, 4..=4, 9999)? * 13 + number(month, 2..=2, 12)?;
    Some(((months << 5) | number(day, 2..=2, 31)?) << DAY_SHIFT)
}

/// Reads `2024-05-17 09:30:00.25`, also with a `T` for the space. A date alone is its midnight.
pub fn parse_datetime(text: &str) -> Option<u64> {
    let Some((date, clock)) = text.split_once([' ', 'T']) else { return parse_date(text) };
    let [hours, minutes, seconds, microseconds] = parse_clock(clock, 23)?;
    Some(parse_date(date)? | (((hours << 12) | (minutes << 6) | seconds) << MICROSECOND_BITS) | microseconds)
}

/// Reads `-09:30:00.25`, as microseconds.
pub fn parse_time(text: &str) -> Option<i64> {
    let (sign, clock) = text.strip_prefix('-').map_or((1, text), |clock| (-1, clock));
    let [hours, minutes, seconds, microseconds] = parse_clock(clock, HOURS_MAX)?;
    Some(sign * (((hours * 60 + minutes) * 60 + seconds) * MICROSECONDS + microseconds) as i64)
}

pub fn format_date(packed: u64) -> String {
    let (months, day) = (packed >> (DAY_SHIFT + 5), (packed >> DAY_SHIFT) & 31);
    format!("{:04}-{:02}-{day:02}", months / 13, months % 13)
}

pub fn format_datetime(packed: u64) -> String {
    let (clock, microseconds) = (packed >> MICROSECOND_BITS, packed & ((1 << MICROSECOND_BITS) - 1));
    let clock = format_clock([(clock >> 12) & 31, (clock >> 6) & 63, clock & 63, microseconds]);
    format!("{} {clock}", format_date(packed))
}

pub fn format_time(microseconds: i64) -> String {
    let (seconds, fraction) = (microseconds.unsigned_abs() / MICROSECONDS, microseconds.unsigned_abs() % MICROSECONDS);
    let clock = format_clock([seconds / 3600, seconds / 60 % 60, seconds % 60, fraction]);
    if microseconds < 0 { format!("-{clock}") } else { clock }
}
