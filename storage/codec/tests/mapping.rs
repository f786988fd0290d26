//! From TiDB's tables to Concord's: schemas, keys and rows. The keys in hex are TiDB's.

use std::sync::Arc;

use concord_codec::tidb::mapping::{RowMapper, merge, plan};
use concord_codec::tidb::{
    ColumnInfo, Datum, HandleKind, HybridInfo, HybridText, IndexColumn, IndexInfo, IndexKind, RawDoc, TableInfo, tp,
};
use concord_codec::{EncodedRow, RowError, Table, json};
use concord_proto::v1::{ColumnType, Key, Row, TableSchema};

const BIN: &str = "utf8mb4_bin";
const CI: &str = "utf8mb4_general_ci";

fn column(id: i64, name: &str, tp: u8) -> ColumnInfo {
    let collation = "binary".to_owned();
    ColumnInfo { id, name: name.into(), tp, unsigned: false, flen: -1, decimal: 0, collation, elems: Vec::new() }
}

fn text(id: i64, name: &str, collation: &str) -> ColumnInfo {
    ColumnInfo { collation: collation.into(), ..column(id, name, tp::VARCHAR) }
}

fn whole(col_ids: &[i64]) -> Vec<IndexColumn> {
    col_ids.iter().map(|&col_id| IndexColumn { col_id, prefix_length: None }).collect()
}

fn fulltext(id: i64, col_ids: &[i64]) -> IndexInfo {
    let kind = IndexKind::Fulltext { parser_type: "STANDARD_V1".into(), ngram_size: None };
    IndexInfo { id, name: format!("ft{id}"), columns: whole(col_ids), kind }
}

fn info(columns: Vec<ColumnInfo>, handle: HandleKind, indexes: Vec<IndexInfo>) -> TableInfo {
    TableInfo { id: 118, name: "t".into(), columns, indexes, handle, partition_ids: Vec::new() }
}

/// A table whose common handle is column 1, `k`, and whose index 2 covers `body`.
fn keyed(key: ColumnInfo, prefix_length: Option<u32>) -> TableInfo {
    let handle = HandleKind::Common { parts: vec![IndexColumn { col_id: 1, prefix_length }], version: 1 };
    info(vec![key, text(2, "body", BIN)], handle, vec![fulltext(2, &[2])])
}

/// Index 1 is Hybrid.
fn events(change: impl FnOnce(&mut HybridInfo)) -> TableInfo {
    let part =
        HybridText { col_ids: vec![5], analyzer: None, tokenizer: None, ngram_size: None, token_filters: Vec::new() };
    let mut hybrid = HybridInfo { fulltext: vec![part], has_vector: false, sharding: whole(&[2, 3]) };
    change(&mut hybrid);
    let columns = vec![
        column(1, "id", tp::BIGINT),
        text(2, "tenant", BIN),
        column(3, "ts", tp::DATETIME),
        column(4, "amount", tp::DECIMAL),
        text(5, "msg", BIN),
    ];
    let index = IndexInfo { name: "hy".into(), kind: IndexKind::Hybrid(hybrid), ..fulltext(1, &[2, 3, 4, 5]) };
    info(columns, HandleKind::Int { col_id: 1 }, vec![index])
}

fn schema(info: &TableInfo) -> TableSchema {
    plan(info, None, None).unwrap().remove(0).schema
}

fn table(info: &TableInfo) -> Arc<Table> {
    Arc::new(Table::new(schema(info)))
}

fn row(object: &str) -> Row {
    json::parse_row(object.as_bytes()).unwrap()
}

fn doc(raw: &str, cols: &[(i64, Option<&str>)]) -> RawDoc {
    let cols = cols.iter().map(|&(col_id, text)| (col_id, text.map(|text| Datum::Text(text.into())))).collect();
    RawDoc {
        handle: hex::decode(format!("5f72{raw}")).unwrap(),
        identity_start: 2,
        physical_table_id: 131,
        version: 1,
        cols,
    }
}

fn import(info: &TableInfo, index_id: i64, doc: &RawDoc) -> Result<EncodedRow, RowError> {
    RowMapper::new(table(info), info, index_id).unwrap().encode(doc)
}

fn at(table: &Table, raw: &str) -> Vec<u8> {
    table.encode_key(&Key::from_raw(hex::decode(raw).unwrap())).unwrap()
}

#[test]
fn values_give_the_keys_that_tidb_writes() {
    let of = |tp| column(1, "k", tp);
    let listed = |tp| ColumnInfo { elems: vec!["a".into(), "b".into(), "c".into()], ..of(tp) };
    let cases = [
        (of(tp::INT), None, "-1", "037fffffffffffffff"),
        (ColumnInfo { unsigned: true, ..of(tp::BIGINT) }, None, "18446744073709551615", "04ffffffffffffffff"),
        (of(tp::DOUBLE), None, "1.8", "05bffccccccccccccd"),
        (of(tp::FLOAT), None, "1.1", "05bff19999a0000000"),
        (ColumnInfo { flen: 14, decimal: 4, ..of(tp::DECIMAL) }, None, "-1234567890.1234", "060e047ef204c72dfb2d"),
        (ColumnInfo { flen: 2, ..of(tp::DECIMAL) }, None, "7", "060200870000000000"),
        (of(tp::DATETIME), None, "2026-02-03 04:05:06.789", "0419b90641460c0a08"),
        (of(tp::DATE), None, "0000-00-00", "040000000000000000"),
        (of(tp::TIME), None, "-00:00:01", "077fffffffc4653600"),
        (listed(tp::ENUM), None, "b", "040000000000000002"),
        (listed(tp::SET), None, "a,c", "040000000000000005"),
        (of(tp::VARCHAR), None, "0xff20", "01ff20000000000000f9"),
        (text(1, "k", BIN), None, "a  ", "016100000000000000f8"),
        (text(1, "k", "utf8mb4_0900_bin"), None, "a ", "016120000000000000f9"),
        (text(1, "k", BIN), Some(2), "é x", "01c3a9000000000000f9"),
        (text(1, "k", CI), None, "Zh ", "01005a004800000000fb"),
    ];
    for (key, prefix_length, value, raw) in cases {
        let is_raw = prefix_length.is_some() || key.collation == CI;
        let table = table(&keyed(key, prefix_length));
        let encoded = table.encode_key(&json::parse_key(&table, value).unwrap()).unwrap();
        assert_eq!(encoded, at(&table, raw), "{value}");
        let decoded = table.decode_key(&encoded).unwrap();
        assert_eq!(decoded.values.is_empty(), is_raw, "{value}");
        assert_eq!(table.encode_key(&decoded).unwrap(), encoded, "{value}");
    }
}

#[test]
fn an_unsigned_handle_is_written_as_a_signed_one() {
    let columns = vec![ColumnInfo { unsigned: true, ..column(1, "id", tp::BIGINT) }, text(2, "body", BIN)];
    let info = info(columns, HandleKind::Int { col_id: 1 }, vec![fulltext(1, &[2])]);
    let imported = import(&info, 1, &doc("7fffffffffffffff", &[(2, None), (1, Some("18446744073709551615"))])).unwrap();
    assert_eq!(json::from_key(&table(&info).decode_key(&imported.key).unwrap()), u64::MAX);
}

#[test]
fn a_key_that_cannot_be_computed_is_refused_and_its_raw_form_works() {
    let (info, raw) = (keyed(text(1, "k", CI), None), "010045000000000000f9");
    let (table, imported) = (table(&info), import(&info, 2, &doc(raw, &[(2, Some("x")), (1, Some("é"))])).unwrap());
    let same = row(r#"{"k":"é","body":"x"}"#);
    let error = table.encode_row(&same).unwrap_err().to_string();
    assert!(error.contains(CI) && error.contains("raw key"), "{error}");

    let key = table.decode_key(&imported.key).unwrap();
    assert_eq!(json::parse_key(&table, &json::from_key(&key).to_string()).unwrap(), key);
    let put = table.encode_row_at(&same, &key.raw).unwrap();
    assert_eq!((put.key, put.cells), (imported.key, imported.cells));
    assert!(matches!(table.encode_row_at(&row(r#"{"k":"z"}"#), &key.raw), Err(RowError::RawKeyDiffers(_))));
    for bad in [key.raw[..5].to_vec(), [&key.raw[..], &[0]].concat()] {
        assert!(matches!(table.encode_row_at(&same, &bad), Err(RowError::BadRawKey)));
    }
}

#[test]
fn a_row_that_writes_would_miss_is_not_imported() {
    let unweighted = doc("016100000000000000f8", &[(2, None), (1, Some("a"))]);
    assert!(matches!(import(&keyed(text(1, "k", CI), None), 2, &unweighted), Err(RowError::UnexpectedKey(_))));
}

#[test]
fn a_hybrid_index_is_a_sharded_table_with_real_types() {
    let (info, raw) = (events(|_| {}), "0161636d6500000000fb00038000000000000008");
    let cols = [(2, Some("acme ")), (3, None), (4, Some("-12.50")), (5, Some("disk full")), (1, Some("8"))];
    let (table, imported) = (table(&info), import(&info, 1, &doc(raw, &cols)).unwrap());
    let object = r#"{"id":8,"tenant":"acme ","ts":null,"amount":"-12.5","msg":"disk full"}"#;
    assert_eq!(json::from_row(&table.decode_row(&imported.cells).unwrap()).to_string(), object);
    assert_eq!(table.encode_row(&row(object)).unwrap().key, at(&table, raw));
    assert_eq!(json::from_key(&table.decode_key(&imported.key).unwrap()).to_string(), r#"["acme",null,8]"#);
    assert!(table.range_within(&row(r#"{"tenant":"acme"}"#).fields).unwrap().contains(&imported.key));
    assert!(matches!(table.encode_row(&row(r#"{"id":8,"tenant":"acme"}"#)), Err(RowError::MissingKey(_))));
}

#[test]
fn a_sharding_column_of_the_primary_key_is_written_twice() {
    let table = table(&events(|hybrid| hybrid.sharding = whole(&[1])));
    let key = table.encode_key(&8.into()).unwrap();
    assert_eq!(key, at(&table, "038000000000000008038000000000000008"));
    assert_eq!(table.decode_key(&key).unwrap(), Key::from(8));
}

#[test]
fn within_refuses_a_column_that_the_key_cuts_short() {
    let table = table(&events(|hybrid| hybrid.sharding[0].prefix_length = Some(2)));
    assert!(matches!(table.range_within(&row(r#"{"tenant":"acme"}"#).fields), Err(RowError::WithinPrefix(_))));
}

#[test]
fn partitions_keep_equal_row_ids_apart() {
    let unpartitioned = info(vec![text(3, "body", "binary")], HandleKind::Hidden, vec![fulltext(2, &[3])]);
    let info = TableInfo { partition_ids: vec![131, 132], ..unpartitioned };
    let (table, imported) = (table(&info), import(&info, 2, &doc("8000000000000001", &[(3, Some("first"))])).unwrap());
    let shown = json::from_row(&table.decode_row(&imported.cells).unwrap());
    assert_eq!(shown.to_string(), r#"{"body":"first","_tidb_rowid":1,"_tidb_tid":131}"#);
    assert_eq!(table.encode_key(&json::parse_key(&table, "[1,131]").unwrap()).unwrap(), imported.key);
}

#[test]
fn fulltext_indexes_share_a_table_and_each_brings_its_columns() {
    let mut info = events(|_| {});
    info.indexes.extend([fulltext(2, &[5]), fulltext(3, &[2])]);
    let targets = plan(&info, None, Some("log")).unwrap();
    assert_eq!(targets.iter().map(|target| &target.schema.name[..]).collect::<Vec<_>>(), ["log_hy", "log", "log"]);
    assert_eq!(targets[1].schema, targets[2].schema);
    let table = Arc::new(Table::new(targets[1].schema.clone()));
    assert_eq!(RowMapper::new(table.clone(), &info, 2).unwrap().col_ids(), [1, 5]);
    assert_eq!(RowMapper::new(table, &info, 3).unwrap().col_ids(), [1, 2]);
}

#[test]
fn what_cannot_be_served_is_named() {
    let mut geometry = events(|_| {});
    geometry.columns[3].tp = tp::GEOMETRY;
    let cases = [
        (events(|hybrid| hybrid.has_vector = true), "vector"),
        (events(|hybrid| hybrid.sharding.clear()), "no sharding columns"),
        (events(|hybrid| hybrid.fulltext[0].analyzer = Some("klingon".into())), "klingon"),
        (events(|hybrid| hybrid.fulltext[0].token_filters.push("soundex".into())), "soundex"),
        (TableInfo { indexes: Vec::new(), ..events(|_| {}) }, "no Fulltext or Hybrid index"),
        (geometry, "geometry"),
    ];
    for (info, cause) in cases {
        let message = plan(&info, None, None).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_later_file_adds_to_its_table_and_no_other() {
    let mut info = keyed(text(1, "k", BIN), None);
    let first = schema(&info);
    assert_eq!(merge(&first, &first).unwrap(), first);
    info.columns.push(text(3, "a title", BIN));
    info.indexes.push(fulltext(3, &[3]));
    assert_eq!(merge(&first, &schema(&info)).unwrap(), schema(&info));
    assert_eq!(schema(&info).columns[2].name, "a_title");

    let refusal = |other: TableInfo| merge(&first, &schema(&other)).unwrap_err().message;
    assert!(refusal(TableInfo { id: 119, ..info }).contains("table 119"));
    assert!(refusal(keyed(text(1, "k", CI), None)).contains("collations"));
}

#[test]
fn a_table_made_in_concord_is_matched_by_names_and_keeps_its_own_keys() {
    let info = keyed(text(1, "k", CI), None);
    let mut own = TableSchema { origin: None, key_col_ids: vec![11], ..schema(&info) };
    own.columns.iter_mut().for_each(|column| column.col_id += 10);
    assert_eq!(merge(&own, &schema(&info)).unwrap(), own);
    let table = Arc::new(Table::new(own.clone()));
    let mapper = RowMapper::new(table.clone(), &info, 2).unwrap();
    let imported = mapper.encode(&doc("010045000000000000f9", &[(2, None), (1, Some("é"))])).unwrap();
    assert_eq!(imported.key, table.encode_key(&"é".into()).unwrap());
    assert_eq!(mapper.col_ids(), [11, 12]);

    own.columns[1].set_type(ColumnType::Int);
    assert!(merge(&own, &schema(&info)).unwrap_err().message.contains("`body` is int"));
}
