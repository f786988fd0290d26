//! Fuzzing the header, the reader and the decoder, with seeded mutations of good input.
//! Nothing may panic, an error must point into the file, and output must stay in proportion to input.
//!
//! `FUZZ_CASES=1000000` runs longer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use concord_codec::tidb::row::decode_cell;
use concord_codec::tidb::{Decoder, Entry, Header, RawDoc, datum, ordinary, tp, writer};
use rand::prelude::*;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::rig::*;
use crate::values::{CELLS, typed};

/// Flags, markers and extreme lengths.
const TELLING_BYTES: [u8; 17] = [0, 1, 2, 3, 4, 5, 6, 8, 0x0a, 0x0c, 0x14, 0x7d, 0x7e, 0x7f, 0x80, 0xf7, 0xff];

fn mutate(random: &mut StdRng, seed: &[u8]) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.random_range(1..4usize) {
        let start = random.random_range(0..=bytes.len());
        let mut end = bytes.len().min(start + 1);
        let new: Vec<u8> = match random.random_range(0..10usize) {
            0 => {
                end = random.random_range(start..=bytes.len());
                Vec::new()
            }
            1 => seed[random.random_range(0..=seed.len())..].iter().take(12).copied().collect(),
            2 => vec![0xff; random.random_range(0..9usize)],
            3..=5 => vec![*TELLING_BYTES.choose(random).unwrap()],
            6 | 7 => bytes[start..end].iter().map(|byte| *byte ^ (1u8 << random.random_range(0..8u32))).collect(),
            _ => vec![random.random::<u8>()],
        };
        bytes.splice(start..end, new);
    }
    bytes
}

/// Calls `check`, which says whether its input was accepted, and requires that many are and many are not.
fn fuzz<T: std::fmt::Debug>(make: impl Fn(&mut StdRng) -> T, check: impl Fn(&T) -> bool) {
    let cases: usize = std::env::var("FUZZ_CASES").map_or(10_000, |cases| cases.parse().unwrap());
    let (mut random, mut accepted) = (StdRng::seed_from_u64(1), 0usize);
    for case in 0..cases {
        let input = make(&mut random);
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&input)));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("case {case}: {input:02x?}")));
    }
    assert!(accepted > cases / 100 && accepted < cases - cases / 100, "{accepted} of {cases} were accepted");
}

/// A Hybrid table with a column for each of `CELLS`, and an entry of it.
fn every_type() -> (Value, Pair) {
    let (mut columns, mut cells) = (vec![column(1, tp::BIGINT, PRIMARY, "binary")], Vec::new());
    for (id, (code, flag, cell, _)) in (2i64..).zip(CELLS) {
        let mut info = column(id, code, flag, "utf8mb4_bin");
        info["type"]["Elems"] = json!(["a", "b", "c"]);
        columns.push(info);
        cells.push((id, unhex(cell)));
    }
    let mut table = hybrid(int_table(), &[1, 10]);
    table["index_info"][0]["idx_cols"] = parts(&(1..columns.len()).collect::<Vec<_>>());
    table["cols"] = Value::Array(columns);
    let cells: Vec<_> = cells.iter().map(|(id, cell)| (*id, Some(cell.as_slice()))).collect();
    (table, (key(&[int(-1), unhex("06 05 03 8c 0032"), int(1)]), writer::value_v0(&writer::row_v2(&cells))))
}

fn seeds() -> Vec<(Value, Pair)> {
    let twice = key(&[string("a long key"), string("a long key")]);
    let unique = [unhex("00 7d 01 7f 000a"), string("k"), row(&[(1, "k "), (2, "text"), (300, "large")])].concat();
    let mut partitioned = int_table();
    partitioned["pk_is_handle"] = json!(false);
    partitioned["partition"] = json!({"definitions": [{"id": 12}]});
    vec![
        (int_table(), note(1, "a text that is long enough to be hit, größer")),
        (partitioned, (key(&[int(1), unhex("7e 800000000000000c"), int(1)]), v0(&[(2, "")]))),
        (common_table("utf8mb4_bin", 1), (twice.clone(), v1(&[(1, "a long key "), (2, "text")]))),
        (common_table("utf8mb4_general_ci", 0), (twice, v0(&[(2, "text")]))),
        (hybrid(common_table("utf8mb4_bin", 1), &[1]), (key(&[string("text")]), unique)),
        every_type(),
    ]
}

fn check_doc(doc: &RawDoc, input_bytes: usize) {
    assert!(doc.identity_start < doc.handle.len());
    let rendered: usize = doc.cols.iter().filter_map(|col| col.1.as_ref()).map(|value| value.render().len()).sum();
    // A double of 8 bytes can take over 300 digits.
    assert!(rendered <= 50 * input_bytes);
}

fn check_file(bytes: &[u8]) -> bool {
    match decode(bytes, INDEX, None) {
        Ok(docs) => {
            for doc in &docs {
                check_doc(doc, bytes.len());
            }
            true
        }
        Err(error) => {
            assert!(error.offset <= bytes.len() as u64, "{error}");
            false
        }
    }
}

#[test]
fn files_with_changed_bytes() {
    let files: Vec<Vec<u8>> = seeds().into_iter().map(|(table, pair)| file(&table, &[pair.clone(), pair])).collect();
    assert!(files.iter().all(|bytes| check_file(bytes)));
    let make = |random: &mut StdRng| {
        let seed = files.choose(random).unwrap();
        // Most changes to the JSON only break its syntax, so often leave it be.
        let header_bytes = 17 + u64::from_be_bytes(seed[1..9].try_into().unwrap()) as usize;
        let (kept, rest) = seed.split_at(if random.random_bool(0.5) { header_bytes } else { 0 });
        [kept.to_vec(), mutate(random, rest)].concat()
    };
    fuzz(make, |bytes: &Vec<u8>| check_file(bytes));
}

/// Replaces some member of `value`, at any depth.
fn replace_member(random: &mut StdRng, value: &mut Value, new: Value) {
    let members: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    match members.into_iter().choose(random) {
        Some(member) if (member.is_array() || member.is_object()) && random.random_bool(0.9) => {
            replace_member(random, member, new)
        }
        Some(member) => *member = new,
        None => {}
    }
}

#[test]
fn headers_with_changed_fields() {
    let seeds = seeds();
    let others =
        json!([null, true, false, -1, 0, 1, 2, 7, 15, 34, 245, 246, 248, 255, 4294967295u32, "", "binary", [], {}]);
    let make = |random: &mut StdRng| {
        let (mut table, pair) = seeds.choose(random).unwrap().clone();
        for _ in 0..random.random_range(1..3usize) {
            let new = others.as_array().unwrap().choose(random).unwrap().clone();
            replace_member(random, &mut table, new);
        }
        file(&table, &[pair])
    };
    fuzz(make, |bytes: &Vec<u8>| check_file(bytes));
}

#[test]
fn entries_with_changed_keys_and_values() {
    let seeds = seeds();
    let headers: Vec<Header> =
        seeds.iter().map(|seed| Header::read(&mut file(&seed.0, &[]).as_slice()).unwrap()).collect();
    let decoders: Vec<Decoder> = headers.iter().map(|header| Decoder::new(header, INDEX, None).unwrap()).collect();
    let make = |random: &mut StdRng| {
        let seed = random.random_range(0..seeds.len());
        let (key, value) = seeds[seed].1.clone();
        let pair = if random.random_bool(0.3) { (mutate(random, &key), value) } else { (key, mutate(random, &value)) };
        (seed, pair)
    };
    fuzz(make, |(seed, (key, value)): &(usize, Pair)| {
        let columns = &headers[*seed].table.columns;
        for handle_columns in [None, Some(&columns[..1])] {
            let _ = ordinary::decode(key, value, &columns[..1], handle_columns);
        }
        let outcome = decoders[*seed].decode(&Entry { offset: 5, key, value });
        match &outcome {
            Ok(Some(doc)) => check_doc(doc, key.len() + value.len()),
            Ok(None) => {}
            Err(error) => assert_eq!(error.offset, 5),
        }
        outcome.is_ok()
    });
}

#[test]
fn changed_values_of_every_type() {
    let columns: Vec<_> = CELLS.iter().map(|cell| typed(cell.0, cell.1)).collect();
    let make = |random: &mut StdRng| {
        let seed = random.random_range(0..CELLS.len());
        (seed, *TELLING_BYTES.choose(random).unwrap(), mutate(random, &unhex(CELLS[seed].2)))
    };
    fuzz(make, |(seed, flag, cell): &(usize, u8, Vec<u8>)| {
        let in_key = [vec![*flag], cell.clone()].concat();
        let (mut skipped, mut taken) = (in_key.as_slice(), in_key.as_slice());
        if datum::take_text(&mut taken, &columns[*seed]).is_ok() {
            datum::skip(&mut skipped).unwrap();
            assert_eq!(skipped, taken);
        }
        let Ok(value) = decode_cell(cell, &columns[*seed]) else { return false };
        if columns[*seed].tp == tp::JSON {
            serde_json::from_str::<Value>(&value.render()).unwrap();
        }
        true
    });
}
