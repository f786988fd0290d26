//! Exact decimals, kept as ASCII that sorts as their values do. Zero is `1`. Any other number is
//! `2`, where its point is, and its significant digits. A negative one has each of these digits
//! taken from 9, with `0` before them and `~` after them, so that more digits sort first.

/// On each side of the point. TiDB's decimals never have more.
const DIGITS_MAX: usize = 81;
/// Makes the point's place three digits.
const POINT_BIAS: usize = 500;
const ZERO: &str = "1";

fn complement(digits: &str) -> String {
    digits.bytes().map(|digit| char::from(b'9' - digit.saturating_sub(b'0').min(9))).collect()
}

/// The digits before and after the point of text such as `-12.50`, without leading and trailing zeros.
pub(crate) fn split_at_point(text: &str) -> Option<(&str, &str)> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|c| c.is_ascii_digit()) {
        return None;
    }
    Some((whole.trim_start_matches('0'), fraction.trim_end_matches('0')))
}

/// The ordered form of text such as `-12.50`.
pub(crate) fn parse(text: &str) -> Option<String> {
    let (whole, fraction) = split_at_point(text)?;
    if whole.len().max(fraction.len()) > DIGITS_MAX {
        return None;
    }
    let all = [whole, fraction].concat();
    let digits = all.trim_start_matches('0');
    let point = POINT_BIAS + whole.len() - (all.len() - digits.len());
    let body = format!("{point}{}", digits.trim_end_matches('0'));
    Some(match text.starts_with('-') {
        _ if digits.is_empty() => ZERO.to_owned(),
        true => format!("0{}~", complement(&body)),
        false => format!("2{body}"),
    })
}

/// The shortest spelling that has no exponent.
pub(crate) fn format(ordered: &str) -> String {
    let (sign, body) = match ordered.split_at_checked(1) {
        Some(("0", body)) => ("-", complement(body.trim_end_matches('~'))),
        Some(("2", body)) => ("", body.to_owned()),
        _ => return "0".to_owned(),
    };
    let (point, digits) = body.split_at_checked(3).unwrap_or_default();
    let point: usize = point.parse().unwrap_or(POINT_BIAS);
    let width = point.saturating_sub(POINT_BIAS);
    match digits.split_at_checked(width) {
        _ if width == 0 => format!("{sign}0.{}{digits}", "0".repeat(POINT_BIAS - point)),
        Some((whole, fraction)) if !fraction.is_empty() => format!("{sign}{whole}.{fraction}"),
        _ => format!("{sign}{digits:0<width$}"),
    }
}
