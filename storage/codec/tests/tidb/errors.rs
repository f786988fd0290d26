//! Each fault names its offset and its cause.

use std::io::{self, Read};

use concord_codec::tidb::{Cause, Entries, FileError, Header, tp, writer};
use serde_json::{Value, json};

use crate::rig::*;

const TABLE_INFO_OFFSET: usize = 9;

#[track_caller]
fn assert_fault(error: FileError, offset: usize, words: &str) {
    let message = error.to_string();
    assert!(message.starts_with(&format!("at offset {offset}: ")) && message.contains(words), "{message}");
}

fn fault(bytes: &[u8]) -> FileError {
    decode(bytes, INDEX, None).unwrap_err()
}

/// Puts `bad` after a sound entry of `int_table`.
#[track_caller]
fn assert_bad_entry(bad: Pair, words: &str) {
    let offset = file(&int_table(), &[note(1, "sound")]).len();
    assert_fault(fault(&file(&int_table(), &[note(1, "sound"), bad])), offset, words);
}

#[test]
fn an_unknown_file_version() {
    let mut bytes = file(&int_table(), &[]);
    bytes[0] = 2;
    assert_fault(fault(&bytes), 0, "unknown file version 2");
}

#[test]
fn table_info_that_is_too_long_or_not_sound() {
    assert_fault(fault(&unhex("01 ffffffffffffffff")), 1, "the limit is 16777216");
    assert_fault(fault(&writer::header("{", 1)), TABLE_INFO_OFFSET, "the table info is not valid");
    for (pointer, value, words) in [
        ("/cols", Value::Null, "no columns"),
        ("/cols/1/id", json!(1), "two columns have id 1"),
        ("/cols/0/type/Flag", json!(0), "no column is the primary key"),
        ("/index_info/1/id", json!(2), "two indexes have id 2"),
        ("/index_info/0/idx_cols/0/offset", json!(2), "the column at offset 2"),
    ] {
        let mut table = int_table();
        *table.pointer_mut(pointer).unwrap() = value;
        assert_fault(fault(&file(&table, &[])), TABLE_INFO_OFFSET, words);
    }
}

#[test]
fn an_index_that_is_missing_unsupported_or_without_sharding_columns() {
    let bytes = file(&int_table(), &[]);
    assert_fault(decode(&bytes, 9, None).unwrap_err(), TABLE_INFO_OFFSET, "no index with id 9");
    assert_fault(decode(&bytes, 3, None).unwrap_err(), TABLE_INFO_OFFSET, "index `plain` is of an unsupported type");
    assert_fault(fault(&file(&hybrid(int_table(), &[]), &[])), TABLE_INFO_OFFSET, "`words` has no sharding columns");
}

#[test]
fn lengths_that_overflow_or_exceed_the_limit() {
    let read = |key: u64, value: u64, limit: u64| {
        let lengths = [key.to_be_bytes(), value.to_be_bytes()].concat();
        Entries::new(lengths.as_slice(), 500, limit).next_entry().map(|_| ()).unwrap_err()
    };
    assert_fault(read(u64::MAX, 1, u64::MAX), 500, "overflow");
    assert_fault(read(u64::MAX, 0, u64::MAX), 500, "overflow");
    assert_fault(read(60, 41, 100), 500, "101 bytes, and max_kv_bytes is 100");
    assert_fault(read(60, 40, 100), 500, "cut short");
    // This would abort if the length were allocated on trust.
    assert_fault(read(1 << 60, 0, u64::MAX), 500, "cut short");
}

#[test]
fn a_file_cut_anywhere_but_between_entries() {
    let pairs = [note(1, "one"), note(2, "two")];
    let bytes = file(&int_table(), &pairs);
    let between: Vec<usize> = (0..=2).map(|count| file(&int_table(), &pairs[..count]).len()).collect();
    let starts = [0, 1, TABLE_INFO_OFFSET, between[0] - 8, between[0], between[1]];
    for length in 0..=bytes.len() {
        match between.iter().position(|end| *end == length) {
            Some(count) => assert_eq!(decode(&bytes[..length], INDEX, None).unwrap().len(), count),
            None => {
                let start = starts.into_iter().rfind(|start| *start <= length).unwrap();
                assert_fault(fault(&bytes[..length]), start, "cut short");
            }
        }
    }
}

struct Dropped;

impl Read for Dropped {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

#[test]
fn a_failed_read_is_not_taken_for_a_short_file() {
    assert!(matches!(Header::read(&mut Dropped), Err(FileError { offset: 0, cause: Cause::Io(_) })));
    let sound = writer::entry(b"key", b"value");
    let mut entries = Entries::new(sound.as_slice().chain(Dropped), 0, 100);
    assert!(entries.next_entry().unwrap().is_some());
    assert!(matches!(entries.next_entry(), Err(FileError { offset: 24, cause: Cause::Io(_) })));
}

#[test]
fn a_keyspace_that_does_not_match() {
    let offset = file(&int_table(), &[]).len();
    let (plain, value) = note(1, "a");
    let prefixed = [unhex("78 000102"), plain.clone()].concat();
    for (key, keyspace_id, words) in [
        (prefixed.clone(), None, "pass keyspace id 258"),
        (prefixed, Some(7), "keyspace 258, not of keyspace 7"),
        (plain, Some(0), "lacks the prefix of keyspace 0"),
        (unhex("78 00"), Some(7), "lacks the prefix of keyspace 7"),
    ] {
        let bytes = file(&int_table(), &[(key, value.clone())]);
        assert_fault(decode(&bytes, INDEX, keyspace_id).unwrap_err(), offset, words);
    }
    let too_large = decode(&file(&int_table(), &[]), INDEX, Some(1 << 24));
    assert_fault(too_large.unwrap_err(), TABLE_INFO_OFFSET, "out of range");
}

#[test]
fn missing_column_values() {
    assert_bad_entry((note(2, "").0, unhex("30")), "no restore data");
    assert_bad_entry((note(2, "").0, v0(&[(7, "other")])), "column `c2` is missing");
}

#[test]
fn a_key_that_is_foreign_or_malformed() {
    for (bad, words) in [
        (Vec::new(), "not that of an index entry"),
        (unhex("74 800000000000000b 5f72 8000000000000001"), "not that of an index entry"),
        (writer::index_key(None, 12, INDEX, &[]), "of table 12"),
        (writer::index_key(None, TABLE, 9, &[]), "no index with id 9"),
        (key(&[int(2), unhex("7e 800000000000000c"), int(2)]), "of table 12"),
        (key(&[unhex("fa"), int(2)]), "malformed key datum"),
        (key(&[int(2)]), "no row handle"),
        (key(&[int(2), int(2), vec![0]]), "malformed int handle"),
    ] {
        assert_bad_entry((bad, v0(&[(2, "a")])), words);
    }
}

#[test]
fn a_value_that_is_malformed() {
    for (value, words) in [
        ("", "malformed index value"),
        ("f0 80 00 0100 0000 02 0100 61", "malformed tail"),
        ("00 7d 02 80 00 0100 0000 02 0100 61", "unknown index value version 2"),
        ("00 79 00 0100 0000 02 0100 61", "malformed options"),
        ("00 80 00 0100 0000 02 0200 61", "malformed row"),
        ("00 80 00 0100 0000 02 0100 6161", "malformed row"),
        ("00 80 00 0200 0000 0302 0100 0200 6161", "malformed row"),
        ("00 80 00 0200 0000 0203 0200 0100 61", "malformed row"),
    ] {
        assert_bad_entry((note(2, "").0, unhex(value)), words);
    }
}

#[test]
fn a_malformed_cell_names_its_column() {
    let mut table = int_table();
    table["cols"][1] = column(2, tp::INT, 0, "binary");
    let error = decode_one(&table, note(1, "abc")).unwrap_err();
    assert_fault(error, file(&table, &[]).len(), "column `c2`: malformed integer");
}

#[test]
fn a_count_of_spaces_from_an_older_build() {
    let table = common_table("utf8mb4_bin", 1);
    for text in ["k", ""] {
        let pair = (key(&[string(text), string(text)]), v1(&[(1, "\x02"), (2, "a")]));
        assert_fault(decode_one(&table, pair).unwrap_err(), file(&table, &[]).len(), "`c1` does not match");
    }
}
