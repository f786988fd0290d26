//! Builds small tables and files, and decodes them.

use concord_codec::tidb::{
    ColumnInfo, Datum, Decoder, Entries, FileError, Header, KV_BYTES_MAX_DEFAULT, RawDoc, TableInfo, datum, tp, writer,
};
use serde_json::{Value, json};

pub const TABLE: i64 = 11;
pub const INDEX: i64 = 2;
pub const COMMIT_TS: u64 = 77;
pub const PRIMARY: u32 = 2;
pub const UNSIGNED: u32 = 32;

/// A key and its value.
pub type Pair = (Vec<u8>, Vec<u8>);

pub fn unhex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

pub fn column(id: i64, code: u8, flag: u32, collation: &str) -> Value {
    json!({"id": id, "name": {"O": format!("c{id}")}, "type": {"Tp": code, "Flag": flag, "Collate": collation}})
}

pub fn column_infos(columns: &Value) -> Vec<ColumnInfo> {
    TableInfo::from_json(json!({"id": TABLE, "cols": columns}).to_string().as_bytes()).unwrap().columns
}

pub fn parts(offsets: &[usize]) -> Value {
    offsets.iter().map(|offset| json!({"offset": offset, "length": -1})).collect()
}

/// `c1 BIGINT PRIMARY KEY, c2 TEXT`, with Fulltext index 2 and ordinary index 3 on `c2`.
pub fn int_table() -> Value {
    json!({
        "id": TABLE, "name": {"O": "notes"}, "pk_is_handle": true,
        "cols": [column(1, tp::BIGINT, PRIMARY, "binary"), column(2, tp::TEXT, 0, "utf8mb4_bin")],
        "index_info": [
            {"id": INDEX, "idx_name": {"O": "words"}, "idx_cols": parts(&[1]),
             "full_text_index": {"parser_type": "STANDARD_V1"}},
            {"id": 3, "idx_name": {"O": "plain"}, "idx_cols": parts(&[1])},
        ],
    })
}

/// As `int_table`, but `c1` is a VARCHAR and index 3 is the clustered primary key.
pub fn common_table(collation: &str, version: u8) -> Value {
    let mut table = int_table();
    table["pk_is_handle"] = json!(false);
    table["is_common_handle"] = json!(true);
    table["common_handle_version"] = json!(version);
    table["cols"][0] = column(1, tp::VARCHAR, PRIMARY, collation);
    table["index_info"][1] = json!({"id": 3, "is_primary": true, "idx_cols": parts(&[0])});
    table
}

/// Makes index 2 Hybrid, sharded by the columns at `offsets`.
pub fn hybrid(mut table: Value, offsets: &[usize]) -> Value {
    table["index_info"][0]["full_text_index"] = Value::Null;
    table["index_info"][0]["hybrid_index"] =
        json!({"fulltext": [{"columns": parts(&[1])}], "sharding_key": {"columns": parts(offsets)}});
    table
}

pub fn int(number: i64) -> Vec<u8> {
    let mut out = Vec::new();
    datum::push_int(&mut out, number);
    out
}

pub fn string(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    datum::push_bytes(&mut out, text.as_bytes());
    out
}

/// A key of index 2.
pub fn key(pieces: &[Vec<u8>]) -> Vec<u8> {
    writer::index_key(None, TABLE, INDEX, &pieces.concat())
}

pub fn row(cells: &[(i64, &str)]) -> Vec<u8> {
    writer::row_v2(&cells.iter().map(|(id, text)| (*id, Some(text.as_bytes()))).collect::<Vec<_>>())
}

pub fn v0(cells: &[(i64, &str)]) -> Vec<u8> {
    writer::value_v0(&row(cells))
}

pub fn v1(cells: &[(i64, &str)]) -> Vec<u8> {
    [unhex("00 7d 01"), row(cells)].concat()
}

/// An entry of `int_table`.
pub fn note(id: i64, text: &str) -> Pair {
    (key(&[int(id), int(id)]), v0(&[(2, text)]))
}

pub fn file(table: &Value, pairs: &[Pair]) -> Vec<u8> {
    let mut bytes = writer::header(&table.to_string(), COMMIT_TS);
    bytes.extend(pairs.iter().flat_map(|(key, value)| writer::entry(key, value)));
    bytes
}

pub fn decode(mut bytes: &[u8], index_id: i64, keyspace_id: Option<u32>) -> Result<Vec<RawDoc>, FileError> {
    let header = Header::read(&mut bytes)?;
    let decoder = Decoder::new(&header, index_id, keyspace_id)?;
    let mut entries = Entries::new(bytes, header.bytes, KV_BYTES_MAX_DEFAULT);
    let mut docs = Vec::new();
    while let Some(entry) = entries.next_entry()? {
        docs.extend(decoder.decode(&entry)?);
    }
    Ok(docs)
}

pub fn decode_one(table: &Value, pair: Pair) -> Result<RawDoc, FileError> {
    Ok(decode(&file(table, &[pair]), INDEX, None)?.remove(0))
}

pub fn shown(datum: Option<&Datum>) -> Value {
    json!(datum.map(|datum| datum.render().into_owned()))
}

/// A document's values by column id.
pub fn cols(doc: &RawDoc) -> Value {
    Value::Object(doc.cols.iter().map(|(id, datum)| (id.to_string(), shown(datum.as_ref()))).collect())
}
