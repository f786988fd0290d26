//! The types that came with imports: their spelling, their order and their filters.

use concord_codec::cells::{self, Cell};
use concord_codec::ordered::{self, Ordered};
use concord_codec::{RowError, Table, filter, json};
use concord_proto::v1::{Column, ColumnType, Filter, Row, TableSchema, Value};
use rand::prelude::*;

/// Each in its canonical spelling, ascending.
const VALUES: [(ColumnType, &[&str]); 6] = [
    (ColumnType::Unsigned, &["0", "9", "9223372036854775807", "9223372036854775808", "18446744073709551615"]),
    (ColumnType::Decimal, &["-100", "-12.55", "-12.5", "-12", "-0.05", "0", "0.001", "0.1", "9.99", "10", "10.01"]),
    (ColumnType::Date, &["0000-00-00", "0001-01-01", "2024-00-00", "2024-02-31", "2024-12-31", "9999-12-31"]),
    (
        ColumnType::Datetime,
        &["0000-00-00 00:00:00", "2024-05-17 09:30:00", "2024-05-17 09:30:00.000001", "2024-05-17 23:59:59.5"],
    ),
    (ColumnType::Time, &["-838:59:59", "-01:00:00", "-00:00:00.5", "00:00:00", "99:00:00", "100:00:00.25"]),
    (ColumnType::Bytes, &["0x", "0x00", "0x0000", "0x09", "0x0a", "0xff", "0xff00"]),
];

fn table(column_type: ColumnType) -> Table {
    let columns = vec![
        Column { col_id: 1, name: "id".into(), r#type: ColumnType::Int.into() },
        Column { col_id: 2, name: "v".into(), r#type: column_type.into() },
    ];
    Table::new(TableSchema { table_id: 5, columns, key_col_ids: vec![1], ..Default::default() })
}

fn stored(table: &Table, value: Value) -> Result<Vec<u8>, RowError> {
    Ok(table.encode_row(&Row::new().with("id", 1).with("v", value))?.cells)
}

fn shown(table: &Table, row: &[u8]) -> Value {
    table.decode_row(row).unwrap().get("v").unwrap().clone()
}

fn ordered_form(row: &[u8]) -> Vec<u8> {
    Ordered::from(cells::find(row, 2).unwrap().unwrap()).bytes().to_vec()
}

#[test]
fn values_come_back_unchanged_and_sort_by_their_type() {
    for (column_type, texts) in VALUES {
        let (table, mut before) = (table(column_type), Vec::new());
        for text in texts {
            let value = json::parse_bare(&table.columns[1], text);
            let row = stored(&table, value.clone()).unwrap();
            assert_eq!(shown(&table, &row), value);
            let line = json::from_row(&table.decode_row(&row).unwrap()).to_string();
            assert_eq!(table.encode_row(&json::parse_row(line.as_bytes()).unwrap()).unwrap().cells, row);

            let form = ordered_form(&row);
            assert_eq!(ordered::decode(column_type, &form).unwrap(), value);
            assert!(before < form, "{text}");
            before = form;
        }
    }
}

#[test]
fn filters_compare_by_type_and_never_pass_null() {
    for (column_type, texts) in VALUES {
        let table = table(column_type);
        for (border, text) in texts.iter().enumerate() {
            let below = filter::bind(&table, &Filter::text(format!("v < '{text}'"))).unwrap();
            assert!(!filter::passes(&below, &stored(&table, Value::NULL).unwrap()).unwrap());
            for (place, other) in texts.iter().enumerate() {
                let row = stored(&table, json::parse_bare(&table.columns[1], other)).unwrap();
                assert_eq!(filter::passes(&below, &row).unwrap(), place < border, "{other} < {text}");
            }
        }
    }
}

#[test]
fn decimals_sort_as_numbers() {
    let (table, mut random) = (table(ColumnType::Decimal), StdRng::seed_from_u64(7));
    let mut draw = || {
        let number = random.random_range(-999..=999i64) * 10i64.pow(random.random_range(0..8));
        let text =
            format!("{}{}.{:05}", if number < 0 { "-" } else { "" }, number.abs() / 100_000, number.abs() % 100_000);
        (number, ordered_form(&stored(&table, text.into()).unwrap()))
    };
    for _ in 0..5000 {
        let (left, right) = (draw(), draw());
        assert_eq!(left.1.cmp(&right.1), left.0.cmp(&right.0), "{left:?} {right:?}");
    }
}

#[test]
fn other_spellings_become_the_canonical_one() {
    let cases: [(ColumnType, Value, Value); 10] = [
        (ColumnType::Decimal, "+012.500".into(), "12.5".into()),
        (ColumnType::Decimal, "-0.00".into(), "0".into()),
        (ColumnType::Decimal, 0.1.into(), "0.1".into()),
        (ColumnType::Decimal, Value::unsigned(u64::MAX), "18446744073709551615".into()),
        (ColumnType::Unsigned, 7.into(), Value::unsigned(7)),
        (ColumnType::Int, Value::unsigned(7), 7.into()),
        (ColumnType::Datetime, "2024-05-17".into(), "2024-05-17 00:00:00".into()),
        (ColumnType::Datetime, "2024-05-17T09:30:10.250".into(), "2024-05-17 09:30:10.25".into()),
        (ColumnType::Time, "-0:00:00".into(), "00:00:00".into()),
        (ColumnType::Bytes, "0xAB".into(), "0xab".into()),
    ];
    for (column_type, given, canonical) in cases {
        let table = table(column_type);
        assert_eq!(shown(&table, &stored(&table, given).unwrap()), canonical);
    }
}

#[test]
fn a_value_that_would_change_is_refused() {
    let cases: [(ColumnType, Value); 14] = [
        (ColumnType::Unsigned, (-1).into()),
        (ColumnType::Int, Value::unsigned(1 << 63)),
        (ColumnType::Decimal, ".".into()),
        (ColumnType::Decimal, "1e5".into()),
        (ColumnType::Decimal, "9".repeat(82).into()),
        (ColumnType::Decimal, (1.0_f64 / 3.0).into()),
        (ColumnType::Date, "2024-13-01".into()),
        (ColumnType::Date, "2024-05-17 09:30:00".into()),
        (ColumnType::Datetime, "2024-05-17T09:30:00Z".into()),
        (ColumnType::Datetime, "2024-05-17 24:00:00".into()),
        (ColumnType::Time, "839:00:00".into()),
        (ColumnType::Time, "00:00:00.0000001".into()),
        (ColumnType::Bytes, "0xf".into()),
        (ColumnType::Bytes, "ff".into()),
    ];
    for (column_type, value) in cases {
        let error = stored(&table(column_type), value).unwrap_err().to_string();
        assert!(error.starts_with("column `v` takes"), "{error}");
    }
}

#[test]
fn hidden_cells_are_in_no_row() {
    let (table, mut row) = (table(ColumnType::Time), Vec::new());
    let plain = stored(&table, "01:00:00".into()).unwrap();
    cells::push(&mut row, cells::HIDDEN_COL_ID, Cell::Int(9));
    row.extend(&plain);
    assert_eq!(table.decode_row(&row), table.decode_row(&plain));
}
