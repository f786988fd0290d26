//! Keys and rows, there and back.

use concord_codec::{KeyRange, RowError, Table, cells, json};
use concord_proto::v1::ColumnType::{self, Bool, Float, Int, Text, Timestamp};
use concord_proto::v1::{Column, Field, Key, Row, TableSchema, Value};
use rand::prelude::*;

/// Columns are named `c1`, `c2` and so on.
fn table(types: &[ColumnType], key_col_ids: &[i64], shard_col_ids: &[i64]) -> Table {
    let column = |(col_id, column_type): (i64, &ColumnType)| Column {
        col_id,
        name: format!("c{col_id}"),
        r#type: (*column_type).into(),
    };
    let (key_col_ids, shard_col_ids) = (key_col_ids.to_vec(), shard_col_ids.to_vec());
    Table::new(TableSchema {
        table_id: 5,
        columns: (1..).zip(types).map(column).collect(),
        key_col_ids,
        shard_col_ids,
        ..Default::default()
    })
}

#[test]
fn keys_have_tidbs_bytes() {
    let encode = |table: Table, values: &[Value]| table.encode_key(&values.iter().cloned().collect()).unwrap();
    assert_eq!(
        encode(table(&[Int], &[1], &[]), &[(-1).into()]),
        b"ct\x80\0\0\0\0\0\0\x05_r\x7f\xff\xff\xff\xff\xff\xff\xff"
    );
    assert_eq!(encode(table(&[Text], &[1], &[]), &["abc".into()]), b"ct\x80\0\0\0\0\0\0\x05_r\x01abc\0\0\0\0\0\xfa");
    assert_eq!(
        encode(table(&[Int, Text], &[1], &[2]), &["12345678".into(), 2.into()]),
        b"ct\x80\0\0\0\0\0\0\x05_i\x80\0\0\0\0\0\0\x01\x0112345678\xff\0\0\0\0\0\0\0\0\xf7\x03\x80\0\0\0\0\0\0\x02"
    );
}

#[test]
fn keys_sort_as_their_values_and_a_tenants_range_holds_only_its_rows() {
    let (table, mut random) = (table(&[Int, Text], &[1], &[2]), StdRng::seed_from_u64(1));
    let mut pair = || {
        let text: String =
            (0..random.random_range(0..10)).map(|_| *['\0', 'a', 'é'].choose(&mut random).unwrap()).collect();
        (text, *[i64::MIN, -1, 0, 255, i64::MAX].choose(&mut random).unwrap())
    };
    let key = |(text, number): &(String, i64)| Key::from_iter([text[..].into(), (*number).into()]);
    for _ in 0..20_000 {
        let (left, right) = (pair(), pair());
        let [left_key, right_key] = [&left, &right].map(|pair| table.encode_key(&key(pair)).unwrap());
        assert_eq!(left_key.cmp(&right_key), left.cmp(&right));
        assert_eq!(table.decode_key(&left_key).unwrap(), key(&left));
        let tenant = table.range_within(&[Field { column: "C2".into(), value: Some(left.0[..].into()) }]).unwrap();
        assert!(table.range().covers(&tenant) && tenant.contains(&right_key) == (left.0 == right.0));
    }
    assert_eq!(KeyRange::of_prefix(vec![1, 255, 255]).end, [2]);
}

#[test]
fn rows_keep_every_type_and_tell_null_from_empty() {
    let table = table(&[Int, Text, Text, Float, Bool, Timestamp], &[1], &[]);
    let text = r#"{"c1":-9223372036854775808,"c2":"","c3":null,"c4":0.30000000000000004,"c5":true,"c6":"1969-12-31T23:59:59.000001Z"}"#;
    let encoded = table.encode_row(&json::parse_row(text.as_bytes()).unwrap()).unwrap().cells;
    assert_eq!(json::from_row(&table.decode_row(&encoded).unwrap()).to_string(), text);
    for cut in 0..encoded.len() {
        let mut whole = 0;
        assert!(cells::for_each(&encoded[..cut], |_, _| whole += 1).is_err() || whole < 5);
    }
}

#[test]
fn a_value_is_never_guessed_at_or_rounded() {
    let table = table(&[Int, Float, Timestamp, Text], &[1], &[]);
    let stored = |column: &str, value: Value| {
        let encoded = table.encode_row(&Row::new().with("c1", 1).with(column, value))?;
        Ok::<_, RowError>(json::from_value(table.decode_row(&encoded.cells).unwrap().get(column).unwrap()).to_string())
    };
    assert_eq!(stored("c2", 3.into()).unwrap(), "3.0");
    assert_eq!(stored("c3", "2024-05-17".into()).unwrap(), r#""2024-05-17T00:00:00Z""#);
    assert_eq!(stored("c3", "2024-05-17 11:30:00+02".into()).unwrap(), r#""2024-05-17T09:30:00Z""#);
    for refused in [i64::MAX.into(), f64::NAN.into(), f64::INFINITY.into(), "1.5".into()] {
        assert!(matches!(stored("c2", refused), Err(RowError::WrongType { .. })));
    }
    for refused in ["2024-05-17T09:30:00".into(), "2024-02-30".into(), 1715938200.into(), Value::timestamp(i64::MAX)] {
        assert!(matches!(stored("c3", refused), Err(RowError::BadTimestamp { .. })));
    }
    assert!(matches!(stored("c3", "2024-05-17T09:30:00.0000001Z".into()), Err(RowError::BadSpelling { .. })));
    assert!(matches!(stored("c4", 7.into()), Err(RowError::WrongType { .. })));
}

#[test]
fn a_key_past_the_limit_is_refused() {
    assert!(matches!(table(&[Text], &[1], &[]).encode_key(&"k".repeat(5000).into()), Err(RowError::KeyTooLarge(_))));
}
