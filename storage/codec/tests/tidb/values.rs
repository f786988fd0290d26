//! Every column type, in rows and in keys.

use concord_codec::tidb::row::{Row, decode_cell};
use concord_codec::tidb::{Cause, ColumnInfo, Datum, datum, tp};
use serde_json::json;

use crate::rig::{UNSIGNED, column, column_infos, unhex};

/// A type, its flags, a cell and its text. Times have three digits of fraction.
pub const CELLS: [(u8, u32, &str, &str); 21] = [
    (tp::TINYINT, 0, "ff", "-1"),
    (tp::TINYINT, UNSIGNED, "ff", "255"),
    (tp::INT, 0, "00000080", "-2147483648"),
    (tp::BIGINT, UNSIGNED, "ffffffffffffffff", "18446744073709551615"),
    (tp::YEAR, UNSIGNED, "e807", "2024"),
    (tp::BIT, UNSIGNED, "0081", "33024"),
    (tp::DOUBLE, 0, "c008000000000000", "3"),
    (tp::DOUBLE, 0, "4007ffffffffffff", "-1.5"),
    (tp::FLOAT, 0, "bff19999a0000000", "1.1"),
    (tp::DECIMAL, 0, "05 03 8c 0032", "12.050"),
    (tp::DATE, 0, "0000000000bab219", "2024-02-29"),
    (tp::DATETIME, 0, "00", "0000-00-00 00:00:00.000"),
    (tp::TIMESTAMP, 0, "080a0c464106b919", "2026-02-03 04:05:06.789"),
    (tp::TIME, 0, "00d197a6", "-00:00:01.500"),
    (tp::ENUM, 0, "02", "b"),
    (tp::ENUM, 0, "00", ""),
    (tp::SET, 0, "05", "a,c"),
    (tp::VECTOR, 0, "02000000 0000c03f 000000c0", "[1.5,-2]"),
    (tp::JSON, 0, "01 01000000 16000000 13000000 0100 0c14000000 6b 010a", r#"{"k": "\n"}"#),
    (tp::JSON, 0, "03 02000000 1a000000 0402000000 0b12000000 0000000000000840", "[false, 3.0]"),
    (tp::TEXT, 0, "61ff", "0x61ff"),
];

pub fn typed(code: u8, flag: u32) -> ColumnInfo {
    let mut info = column_infos(&json!([column(1, code, flag, "utf8mb4_bin")])).remove(0);
    info.decimal = 3;
    info.elems = vec!["a".into(), "b".into(), "c".into()];
    info
}

#[test]
fn cells_are_rendered_by_their_columns_type() {
    for (code, flag, cell, text) in CELLS {
        assert_eq!(decode_cell(&unhex(cell), &typed(code, flag)).unwrap().render(), text);
    }
}

#[test]
fn cells_that_no_value_encodes_to_are_refused() {
    for (code, cell) in [
        (tp::INT, ""),
        (tp::DOUBLE, "fff8000000000000"),
        (tp::DECIMAL, "01 00 8a"),
        (tp::DECIMAL, "01 02 81"),
        (tp::DECIMAL, "01 00 81 00"),
        (tp::DATETIME, "ffffff00"),
        (tp::TIME, "0000000000000080"),
        (tp::SET, "08"),
        (tp::VECTOR, "ffffffff"),
        (tp::JSON, "03 ffffffff 08000000"),
        (tp::JSON, "04 03"),
        (tp::GEOMETRY, "00"),
    ] {
        assert!(decode_cell(&unhex(cell), &typed(code, 0)).is_err(), "type {code}: {cell}");
    }
}

#[test]
fn key_datums_come_back() {
    let mut key = Vec::new();
    datum::push_int(&mut key, i64::MIN);
    datum::push_uint(&mut key, 3);
    datum::push_float(&mut key, -0.25);
    datum::push_duration(&mut key, 3_600_000_000_000);
    datum::push_bytes(&mut key, b"12345678");
    key.extend(unhex("08 03  09 8001  02 02 61  0a 04 01  14 00000000"));
    datum::push_null(&mut key);
    let mut rest = key.as_slice();
    for (code, text) in [
        (tp::BIGINT, "-9223372036854775808"),
        (tp::ENUM, "c"),
        (tp::DOUBLE, "-0.25"),
        (tp::TIME, "01:00:00.000"),
        (tp::CHAR, "12345678"),
        (tp::INT, "-2"),
        (tp::INT, "128"),
        (tp::CHAR, "a"),
        (tp::JSON, "true"),
        (tp::VECTOR, "[]"),
    ] {
        assert_eq!(datum::take_text(&mut rest, &typed(code, 0)).unwrap(), Some(Datum::Text(text.into())));
    }
    assert_eq!(datum::take_text(&mut rest, &typed(tp::INT, 0)).unwrap(), None);
    assert!(rest.is_empty());
    assert!(datum::take_text(&mut key.as_slice(), &typed(tp::CHAR, 0)).is_err());
}

fn decimal(text: &str, precision: u8, scale: u8) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    datum::push_decimal(&mut out, text, precision, scale).map(|()| out)
}

#[test]
fn decimals_come_back_and_sort() {
    assert_eq!(decimal("-1234567890.1234", 14, 4), Some(unhex("06 0e 04 7ef204c72dfb2d")));
    assert_eq!(decimal("-0", 3, 1), decimal("+000.00", 3, 1));
    let mut previous = Vec::<u8>::new();
    for text in ["-99999999999.9999999999", "-0.0000000001", "0.0000000000", "0.1000000000", "1000000000.0000000001"] {
        let encoded = decimal(text, 21, 10).unwrap();
        let back = datum::take_text(&mut encoded.as_slice(), &typed(tp::DECIMAL, 0)).unwrap();
        assert_eq!(back, Some(Datum::Text(text.into())));
        assert!(previous < encoded, "{text}");
        previous = encoded;
    }
    for text in ["100", "0.01", "", ".", "-", "1e1", "1.2.3", "--1"] {
        assert_eq!(decimal(text, 3, 1), None, "{text}");
    }
}

#[test]
fn a_rows_checksums_are_passed_over() {
    for checksum in ["00 01020304", "08 01020304 05060708"] {
        let bytes = unhex(&format!("80 02 0100 0100 05 06 0100 61 {checksum}"));
        let row = Row::parse(&bytes).unwrap();
        assert_eq!([row.cell(5), row.cell(6), row.cell(7)], [Some(Some(b"a".as_slice())), Some(None), None]);
    }
}

/// Arrays within arrays. All `width` members of each are the same bytes.
fn nested(depth: usize, width: u32) -> Result<Datum, Cause> {
    let mut value = unhex("00000000 08000000");
    for _ in 1..depth {
        let offset = 8 + 5 * width;
        let member = [vec![3u8], offset.to_le_bytes().to_vec()].concat();
        let sizes = [width.to_le_bytes(), (offset + value.len() as u32).to_le_bytes()].concat();
        value = [sizes, member.repeat(width as usize), value].concat();
    }
    decode_cell(&[vec![3u8], value].concat(), &typed(tp::JSON, 0))
}

#[test]
fn json_is_limited_in_depth_and_in_output() {
    assert_eq!(nested(100, 1).unwrap().render(), format!("{}{}", "[".repeat(100), "]".repeat(100)));
    assert!(nested(101, 1).unwrap_err().to_string().contains("nested more than 100 deep"));
    assert!(nested(60, 2).unwrap_err().to_string().contains("overlap"));
    let holds_itself = unhex("03 01000000 0d000000 0300000000");
    assert!(decode_cell(&holds_itself, &typed(tp::JSON, 0)).is_err());
}
