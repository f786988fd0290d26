//! Dates, times and durations as text. As in MySQL, a year, month or day may be zero.

use super::Cause;

const FRACTION_DIGITS_MAX: i32 = 6;
const DURATION_HOURS_MAX: u64 = 838;

pub(super) struct DateTime {
    year: u64,
    month: u64,
    day: u64,
    hour: u64,
    minute: u64,
    second: u64,
    micros: u64,
}

impl DateTime {
    /// From the packing of keys and rows.
    pub(super) fn unpack(bits: u64) -> Result<DateTime, Cause> {
        let field = |offset: u32, width: u32| (bits >> offset) & ((1u64 << width) - 1);
        let (year, month, day) = (field(46, 18) / 13, field(46, 18) % 13, field(41, 5));
        let (hour, minute, second, micros) = (field(36, 5), field(30, 6), field(24, 6), field(0, 24));
        DateTime { year, month, day, hour, minute, second, micros }.checked()
    }

    /// From the packing of binary JSON.
    pub(super) fn unpack_json(bits: u64) -> Result<DateTime, Cause> {
        let field = |offset: u32, width: u32| (bits >> offset) & ((1u64 << width) - 1);
        let (year, month, day) = (field(50, 14), field(46, 4), field(41, 5));
        let (hour, minute, second, micros) = (field(36, 5), field(30, 6), field(24, 6), field(4, 20));
        DateTime { year, month, day, hour, minute, second, micros }.checked()
    }

    fn checked(self) -> Result<DateTime, Cause> {
        let is_time = self.hour < 24 && self.minute < 60 && self.second < 60 && self.micros < 1_000_000;
        if is_time && self.year <= 9999 && self.month <= 12 { Ok(self) } else { Err(Cause::Malformed("date or time")) }
    }

    pub(super) fn date(&self) -> String {
        format!("{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }

    pub(super) fn date_and_time(&self, fraction_digits: i32) -> String {
        let text = format!("{} {:02}:{:02}:{:02}", self.date(), self.hour, self.minute, self.second);
        with_fraction(text, self.micros, fraction_digits)
    }
}

pub(super) fn duration(nanos: i64, fraction_digits: i32) -> Result<String, Cause> {
    let micros = nanos.unsigned_abs() / 1000;
    let seconds = micros / 1_000_000;
    if seconds / 3600 > DURATION_HOURS_MAX {
        return Err(Cause::Malformed("duration"));
    }
    let sign = if nanos < 0 { "-" } else { "" };
    let text = format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    Ok(with_fraction(text, micros % 1_000_000, fraction_digits))
}

fn with_fraction(mut text: String, micros: u64, digits: i32) -> String {
    if digits > 0 {
        text.push('.');
        text.push_str(&format!("{micros:06}")[..digits.min(FRACTION_DIGITS_MAX) as usize]);
    }
    text
}
