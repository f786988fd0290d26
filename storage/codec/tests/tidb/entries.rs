//! Sound files: their framing, table info, handles and sharding keys.

use std::io::{self, Read};

use concord_codec::key::sortable;
use concord_codec::tidb::ordinary::{self, HandleValues};
use concord_codec::tidb::writer::{self, FileWriter, TextTable};
use concord_codec::tidb::{Datum, Entries, HandleKind, Header, IndexKind, TableInfo, collation, datum, tp};
use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn written_rows_come_back_for_their_own_index() {
    let columns = vec!["title".to_string(), "body".to_string()];
    let backwards = vec![columns[1].clone(), columns[0].clone()];
    let indexes = vec![(1, "both".to_string(), backwards), (2, "titles".to_string(), columns[..1].to_vec())];
    let table = TextTable { table_id: TABLE, name: "pages".into(), columns, indexes };
    // Longer than a small row and than the reader's buffer.
    let long = "größer ".repeat(100_000);
    let mut out = FileWriter::new(Vec::<u8>::new(), &table, COMMIT_TS).unwrap();
    out.push_row(1, -5, &[None, Some("")]).unwrap();
    out.push_row(2, 6, &[None]).unwrap();
    out.push_row(1, 7, &[Some(long.as_str()), Some("long ")]).unwrap();
    assert!(out.push_row(2, 8, &[None, None]).is_err());
    let bytes = out.finish().unwrap();

    let found = |index_id: i64| decode(&bytes, index_id, None).unwrap().iter().map(cols).collect::<Value>();
    assert_eq!(found(1), json!([{"1": "-5", "2": "", "3": null}, {"1": "7", "2": "long ", "3": long}]));
    assert_eq!(found(2), json!([{"1": "6", "2": null}]));
}

#[test]
fn the_writer_makes_tidbs_bytes() {
    assert_eq!(
        note(42, "").0,
        unhex("74 800000000000000b 5f69 8000000000000002 03800000000000002a 03800000000000002a")
    );
    assert_eq!(v0(&[(3, "\x07"), (2, "hello")]), unhex("00 80 00 0200 0000 02 03 0500 0600 68656c6c6f 07"));
    assert_eq!(writer::value_v0(&writer::row_v2(&[(2, None)])), unhex("02 80 00 0000 0100 02 0000"));
    assert_eq!(row(&[(256, "a")]), unhex("80 01 0100 0000 00010000 01000000 61"));
}

/// Gives three bytes at a time, and is interrupted in between.
struct Trickle<'a>(&'a [u8], bool);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 = !self.1;
        let count = buffer.len().min(3);
        if self.1 { Err(io::ErrorKind::Interrupted.into()) } else { self.0.read(&mut buffer[..count]) }
    }
}

#[test]
fn reading_resumes_at_any_entry_however_the_bytes_arrive() {
    let pairs = [note(1, "one"), note(2, "two"), note(3, "three")];
    let bytes = file(&int_table(), &pairs);
    let header = Header::read(&mut Trickle(&bytes, false)).unwrap();
    assert_eq!((header.bytes, header.commit_ts), (file(&int_table(), &[]).len() as u64, COMMIT_TS));
    for done in 0..=pairs.len() {
        let start = file(&int_table(), &pairs[..done]).len();
        let mut entries = Entries::new(Trickle(&bytes[start..], false), start as u64, 100);
        for pair in &pairs[done..] {
            let offset = entries.offset();
            let entry = entries.next_entry().unwrap().unwrap();
            assert_eq!((entry.offset, entry.key, entry.value), (offset, pair.0.as_slice(), pair.1.as_slice()));
        }
        assert!(entries.next_entry().unwrap().is_none());
        assert_eq!(entries.offset(), bytes.len() as u64);
    }
}

#[test]
fn table_info_names_columns_by_id_and_fills_in_collations() {
    let mut table = hybrid(int_table(), &[0]);
    table["charset"] = json!("utf8mb4");
    table["collate"] = json!("utf8mb4_general_ci");
    table["cols"] = json!([column(9, tp::INT, PRIMARY, ""), column(4, tp::TEXT, 0, ""), column(5, tp::CHAR, 0, "")]);
    table["cols"][2]["type"]["Charset"] = json!("latin1");
    table["index_info"][0]["hybrid_index"]["vector"] = json!([{"columns": null}]);
    table["index_info"][0]["hybrid_index"]["fulltext"][0]["index_info"] =
        json!({"tokenizer": {"type": "ngram", "options": {"ngram_token_size": 4}}, "token_filter": ["lowercase"]});
    table["index_info"][1]["full_text_index"] =
        json!({"parser_type": "NGRAM_V1", "parser_config": {"ngram_token_size": 3}});
    let info = TableInfo::from_json(table.to_string().as_bytes()).unwrap();

    assert_eq!(info.handle, HandleKind::Int { col_id: 9 });
    let ids: Vec<_> = info.columns.iter().map(|column| collation::id(&column.collation)).collect();
    assert_eq!(ids, [Some(63), Some(45), Some(47)]);
    assert_eq!(info.indexes[1].kind, IndexKind::Fulltext { parser_type: "NGRAM_V1".into(), ngram_size: Some(3) });
    let IndexKind::Hybrid(both) = &info.indexes[0].kind else { panic!("{info:?}") };
    let text = &both.fulltext[0];
    assert_eq!((both.has_vector, both.sharding[0].col_id, text.col_ids[0]), (true, 9, 4));
    assert_eq!((text.tokenizer.as_deref(), text.ngram_size), (Some("ngram"), Some(4)));
    assert_eq!(text.token_filters, ["lowercase"]);
}

#[test]
fn a_fulltext_document_has_its_rows_record_key() {
    for (keyspace_id, prefix) in [(None, ""), (Some(u32::MAX), ""), (Some(0), "78000000"), (Some(258), "78000102")] {
        let pair = ([unhex(prefix), note(42, "a").0].concat(), note(42, "a").1);
        let doc = decode(&file(&int_table(), &[pair]), INDEX, keyspace_id).unwrap().remove(0);
        assert_eq!(doc.handle, unhex(&format!("{prefix} 74 800000000000000b 5f72 800000000000002a")));
        assert_eq!(doc.handle[doc.identity_start..], sortable(42));
        assert_eq!((doc.version, doc.physical_table_id), (COMMIT_TS, TABLE));
    }
}

#[test]
fn a_hybrid_document_has_one_key_however_its_handle_is_written() {
    let mut table = hybrid(int_table(), &[1]);
    table["cols"][0] = column(1, tp::BIGINT, PRIMARY | UNSIGNED, "binary");
    let unique = [vec![8], row(&[(2, "a")]), unhex("fffffffffffffffe")].concat();
    for pair in [
        (key(&[string("a"), int(-2)]), v0(&[(2, "a")])),
        (key(&[string("a"), unhex("04 fffffffffffffffe")]), v0(&[(2, "a")])),
        (key(&[string("a")]), unique),
    ] {
        let doc = decode_one(&table, pair).unwrap();
        assert_eq!(doc.handle, key(&[string("a"), int(-2)]));
        assert_eq!(doc.identity_start, key(&[]).len());
        assert_eq!(cols(&doc), json!({"1": "18446744073709551614", "2": "a"}));
    }
}

#[test]
fn hidden_row_ids_are_kept_apart_by_partition() {
    let mut table = int_table();
    table["pk_is_handle"] = json!(false);
    table["partition"] = json!({"definitions": [{"id": 12}, {"id": 13}]});
    let (local, partition) =
        (writer::index_key(None, 13, INDEX, &[int(1), int(1)].concat()), unhex("7e800000000000000d"));
    for pair in [
        (local, v0(&[(2, "a")])),
        (key(&[int(1), partition.clone(), int(1)]), v0(&[(2, "a")])),
        (key(&[int(1), int(1)]), [vec![0], partition, row(&[(2, "a")])].concat()),
    ] {
        let doc = decode_one(&table, pair).unwrap();
        assert_eq!(doc.handle, unhex("74 800000000000000d 5f72 8000000000000001"));
        assert_eq!((doc.physical_table_id, cols(&doc)), (13, json!({"2": "a"})));
    }
}

#[test]
fn a_common_handle_gives_the_columns_that_the_restore_data_lacks() {
    let key_column = |table: Value, sort_key: &str, value: Vec<u8>| {
        let mut doc = decode_one(&table, (key(&[string(sort_key), string(sort_key)]), value)).unwrap();
        assert_eq!(doc.handle[doc.identity_start..].to_vec(), string(sort_key));
        doc.cols.remove(1).1.unwrap()
    };
    let text = |text: &str| Datum::Text(text.into());
    assert_eq!(key_column(common_table("utf8mb4_bin", 1), "k", v1(&[(1, "k  "), (2, "a")])), text("k  "));
    assert_eq!(key_column(common_table("utf8mb4_bin", 0), "k", v0(&[(2, "a")])), text("k"));
    assert_eq!(key_column(common_table("binary", 1), "k", v1(&[(2, "a")])), Datum::Bytes(b"k".to_vec()));
    assert_eq!(key_column(common_table("utf8_general_ci", 1), "\0K", v1(&[(1, "k"), (2, "a")])), text("k"));
    assert_eq!(key_column(common_table("utf8_general_ci", 0), "\0K", v0(&[(2, "a")])), Datum::SortKey(vec![0, 75]));

    let mut by_prefix = common_table("utf8mb4_bin", 1);
    by_prefix["index_info"][1]["idx_cols"][0]["length"] = json!(2);
    assert_eq!(key_column(by_prefix, "ke", v1(&[(1, "kettle"), (2, "a")])), text("kettle"));
}

#[test]
fn a_short_common_handle_keeps_its_padding() {
    let mut table = common_table("binary", 1);
    table["cols"][0] = column(1, tp::DECIMAL, PRIMARY, "binary");
    let mut short = Vec::new();
    datum::push_decimal(&mut short, "1.5", 2, 1).unwrap();
    let padded = unhex("06 02 01 81 05 00000000");
    let unique = [unhex("00 7d 01 7f 0009"), padded.clone(), row(&[(2, "a")])].concat();
    for pair in [(key(&[short.clone(), padded.clone()]), v1(&[(2, "a")])), (key(&[short]), unique)] {
        let doc = decode_one(&table, pair).unwrap();
        assert_eq!(doc.handle[doc.identity_start..].to_vec(), padded);
        assert_eq!(cols(&doc), json!({"1": "1.5", "2": "a"}));
    }
}

#[test]
fn an_ordinary_index_is_read_from_its_key_and_restore_data() {
    let columns = column_infos(&json!([column(2, tp::VARCHAR, 0, "utf8mb4_bin")]));
    let handle_columns = column_infos(&json!([column(1, tp::VARCHAR, 0, "utf8mb4_general_ci")]));
    let texts = |text: &str| vec![Some(Datum::Text(text.into()))];
    for (pieces, value, text) in [
        (vec![string("a"), int(5)], unhex("30"), "a"),
        (vec![string("a")], unhex("0000000000000005"), "a"),
        (vec![string("a")], unhex("0000000000000005 31"), "a"),
        (vec![string("a"), int(5)], v0(&[(2, "a ")]), "a "),
    ] {
        let entry = ordinary::decode(&key(&pieces), &value, &columns, None).unwrap();
        assert_eq!((entry.values, entry.handle), (texts(text), HandleValues::Int(5)));
    }
    let (pieces, v5) = ([string("a"), string("\0K")], v1(&[(1, "k"), (2, "\x02")]));
    let entry = ordinary::decode(&key(&pieces), &v5, &columns, Some(handle_columns.as_slice())).unwrap();
    assert_eq!((entry.values, entry.handle), (texts("a  "), HandleValues::Common(texts("k"))));
}
