//! The vectors and sample files in `../shared/tidb`, if that folder is there.

use std::fs;
use std::path::{Path, PathBuf};

use concord_codec::key::sortable;
use concord_codec::tidb::index_value::IndexValue;
use concord_codec::tidb::key::TableKey;
use concord_codec::tidb::ordinary::{self, HandleValues};
use concord_codec::tidb::row::{Row, decode_cell};
use concord_codec::tidb::{Cause, Datum, Header, RawDoc, datum};
use serde_json::{Value, json};

use crate::rig::{cols, column_infos, decode, file, shown, unhex};

fn shared(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/tidb").join(name);
    if !path.exists() {
        println!("skipped: there is no {}", path.display());
        return None;
    }
    Some(path)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn keyspace(holder: &Value) -> Option<u32> {
    holder["keyspace"].as_u64().map(|id| id as u32)
}

fn all_shown(values: &[Option<Datum>]) -> Value {
    values.iter().map(|value| shown(value.as_ref())).collect()
}

fn doc_json(index_id: i64, doc: &RawDoc) -> Value {
    json!({"index_id": index_id, "sharding_key_hex": hex::encode(&doc.handle), "cols": cols(doc)})
}

#[test]
fn every_sample_decodes_to_its_documents() {
    let Some(folder) = shared("samples") else { return };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let samples: Vec<PathBuf> = paths.filter(|path| path.extension().is_none_or(|ending| ending != "json")).collect();
    assert!(!samples.is_empty());
    for path in samples {
        let (bytes, expected) = (fs::read(&path).unwrap(), read_json(&path.with_extension("expected.json")));
        let header = Header::read(&mut bytes.as_slice()).unwrap();
        let mut docs = Vec::new();
        for index in header.table.search_indexes() {
            for doc in decode(&bytes, index.id, keyspace(&expected)).unwrap() {
                let mut found = doc_json(index.id, &doc);
                found["version"] = json!(doc.version);
                docs.push(found);
            }
        }
        assert_eq!(Value::Array(docs), expected["docs"], "{}", path.display());
    }
}

#[test]
fn every_vector_passes() {
    let Some(path) = shared("vectors.json") else { return };
    let all = read_json(&path);
    let vectors = all["vectors"].as_array().unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        let (name, mut expected) = (&vector["name"], vector["expected"].clone());
        let found = run(vector);
        if expected["error"] == true {
            assert!(found.is_err(), "{name}: {found:?}");
            continue;
        }
        let mut found = found.unwrap_or_else(|cause| panic!("{name}: {cause}"));
        if let Some(compare) = vector["compare"].as_str() {
            assert_eq!(compare, "parsed_json", "{name}");
            for values in [&mut found["values"], &mut expected["values"]] {
                for value in values.as_array_mut().unwrap() {
                    *value = with_floats(serde_json::from_str(value.as_str().unwrap()).unwrap());
                }
            }
        }
        assert_eq!(found, expected, "{name}");
    }
}

/// Makes 3 equal to 3.0.
fn with_floats(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) => items.into_iter().map(with_floats).collect(),
        Value::Object(members) => {
            Value::Object(members.into_iter().map(|(name, member)| (name, with_floats(member))).collect())
        }
        other => other,
    }
}

/// What we make of a vector, in the shape of its `expected`.
fn run(vector: &Value) -> Result<Value, Cause> {
    let (key, value) = (unhex(vector["key_hex"].as_str().unwrap()), unhex(vector["value_hex"].as_str().unwrap()));
    let columns = || column_infos(&vector["columns"]);
    match vector["kind"].as_str().unwrap() {
        "index_kv" => ordinary_entry(vector, &key, &value),
        "tici_kv" => search_entry(vector, key, value),
        "key" => key_alone(vector, &key),
        "index_version" => Ok(json!({"version": IndexValue::parse(&value)?.version})),
        "row_cell" => Ok(json!({"values": all_shown(&[Some(decode_cell(&value, &columns()[0])?)])})),
        "row_v2" => {
            let row = Row::parse(&value)?;
            let values = columns().iter().map(|column| row.value(column)).collect::<Result<Vec<_>, _>>()?;
            Ok(json!({"values": all_shown(&values)}))
        }
        "byte_groups" => {
            let encoded = [vec![1u8], key].concat();
            let bytes = datum::take_bytes(&mut encoded.as_slice())?;
            let mut again = Vec::new();
            datum::push_bytes(&mut again, &bytes);
            assert_eq!(again, encoded);
            Ok(json!({"bytes_hex": hex::encode(bytes)}))
        }
        kind => panic!("{} is of the unknown kind {kind}", vector["name"]),
    }
}

fn ordinary_entry(vector: &Value, key: &[u8], value: &[u8]) -> Result<Value, Cause> {
    let handle_columns = vector["handle_columns"].is_array().then(|| column_infos(&vector["handle_columns"]));
    let entry = ordinary::decode(key, value, &column_infos(&vector["columns"]), handle_columns.as_deref())?;
    let mut found = json!({
        "table_id": entry.table_id, "index_id": entry.index_id, "partition_id": entry.partition_id,
        "values": all_shown(&entry.values),
    });
    match entry.handle {
        HandleValues::Int(handle) => found["int_handle"] = json!(handle),
        HandleValues::Common(values) => found["handle_values"] = all_shown(&values),
    }
    Ok(found)
}

fn search_entry(vector: &Value, key: Vec<u8>, value: Vec<u8>) -> Result<Value, Cause> {
    let mut table = vector["table"].clone();
    table["cols"] = vector["columns"].clone();
    let prefix_bytes: usize = if keyspace(vector).is_some() { 4 } else { 0 };
    let TableKey { table_id, index_id, .. } = TableKey::parse(&key[prefix_bytes..]).unwrap();
    // The vectors leave out the list of partitions that a header has.
    if table["id"] != table_id {
        table["partition"] = json!({"definitions": [{"id": table_id}]});
    }
    let index_id = index_id.unwrap();
    let docs = decode(&file(&table, &[(key, value)]), index_id, keyspace(vector)).map_err(|error| error.cause)?;
    Ok(doc_json(index_id, &docs[0]))
}

fn key_alone(vector: &Value, key: &[u8]) -> Result<Value, Cause> {
    let TableKey { table_id, index_id, mut rest } = TableKey::parse(key).ok_or(Cause::Malformed("key"))?;
    let mut values = Vec::new();
    if vector["columns"] != json!([]) {
        for column in column_infos(&vector["columns"]) {
            values.push(datum::take_text(&mut rest, &column)?);
        }
    }
    let mut found = json!({"table_id": table_id, "index_id": index_id, "values": all_shown(&values)});
    if !rest.is_empty() {
        // Only an index key has a flag before the handle.
        let bytes = if index_id.is_some() { rest.strip_prefix(b"\x03").unwrap() } else { rest };
        let handle = i64::from_be_bytes(bytes.try_into().unwrap()) ^ i64::MIN;
        assert_eq!(sortable(handle).as_slice(), bytes);
        found["int_handle"] = json!(handle);
    }
    Ok(found)
}
