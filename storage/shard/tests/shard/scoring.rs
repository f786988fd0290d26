//! Scores and matches on each path, and faults that users have met in other systems.

use concord_proto::internal::{Selection, SortKey};
use concord_proto::v1::{Expression, FtsQueryInfo, FullTextIndexDef, Group, Match, MatchMode};
use concord_shard::Settings;
use rand::prelude::*;

use crate::asking::asking;
use crate::rig::*;

/// The same rows, once on each path: read from RocksDB for an index that is not built, in the
/// delta by brute force, in the delta's memory segments, in a flushed file, and in a dedicated one.
pub fn on_every_path(index: FullTextIndexDef, rows: &[(i64, Texts)]) -> Vec<Rig> {
    let path = |name: &str| {
        let unindexed_rows_max = if name == "memory" { 0 } else { usize::MAX };
        let mut rig = Rig::new(1, 2, &Settings { unindexed_rows_max, ..Settings::default() });
        rig.define(if name == "unbuilt" { vec![] } else { vec![index.clone()] });
        rig.write(rows);
        rig.define(vec![index.clone()]);
        if name == "flushed" || name == "dedicated" {
            rig.flush();
        }
        if name == "dedicated" {
            rig.compact(FIRST_SHARD, index.index_id);
        }
        let status = rig.nodes[0].shard(FIRST_SHARD).index_status(key_of(index.index_id));
        let seen = (status.progress < 1.0, status.unindexed_rows > 0, status.levels[0].files, status.levels[1].files);
        assert_eq!(
            seen,
            (
                name == "unbuilt",
                name == "newest" || name == "memory",
                (name == "flushed").into(),
                (name == "dedicated").into()
            )
        );
        rig
    };
    ["unbuilt", "newest", "memory", "flushed", "dedicated"].map(path).into()
}

pub fn row<'t>(id: i64, title: &'t str, body: &'t str) -> (i64, Texts<'t>) {
    (id, Some([Some(title), Some(body), None]))
}

fn both(text: &str) -> FtsQueryInfo {
    request(1, &[TITLE, BODY], text)
}

fn rounded(rig: &Rig, text: &str) -> Vec<String> {
    rig.search(&both(text)).unwrap().0.iter().map(|(id, score)| format!("{id} {score:.4}")).collect()
}

#[test]
fn columns_are_scored_as_one_text_on_every_path() {
    let rows = [
        row(1, "copper wire", "copper pipe"),
        row(2, "copper kettle", "spare lid"),
        row(3, "kettle stand", "steel base"),
    ];
    for rig in on_every_path(modern(1, &[TITLE, BODY]), &rows) {
        assert_eq!(rounded(&rig, "copper kettle"), ["2 0.9400", "1 0.6463", "3 0.4700"]);
        assert_eq!(rig.found(&both("copper kettle")), [2, 1, 3]);
    }
}

#[test]
fn deleted_rows_leave_the_statistics() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE, BODY])]);
    (1..)
        .zip(["copper kettle", "iron pan", "clay pot", "copper wire", "copper pipe"])
        .for_each(|(id, text)| rig.put(id, text, ""));
    rig.flush();
    rig.write(&[(4, None), (5, None)]);
    assert_eq!(rounded(&rig, "copper"), ["1 0.9808"]);
    rig.flush();
    assert_eq!(rounded(&rig, "copper"), ["1 0.9808"]);
}

#[test]
fn equal_rows_score_equally_across_a_split() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE, BODY])]);
    (1..)
        .zip(["copper kettle", "copper wire", "copper kettle", "clay pot"])
        .for_each(|(id, text)| rig.put(id, text, ""));
    rig.flush();
    let before = rounded(&rig, "copper");
    rig.split(3).unwrap();
    assert_eq!(before, ["1 0.3567", "2 0.3567", "3 0.3567"]);
    assert_eq!(rounded(&rig, "copper"), before);
}

#[test]
fn pruning_holds_when_files_differ_in_average_length() {
    let mut rig = Rig::with(vec![modern(1, &[TITLE, BODY])]);
    for (first, filler) in [(0, 1), (3000, 150)] {
        let text = |id: i64| {
            "kettle ".repeat((id * 7 % 5) as usize)
                + &"lid ".repeat((id % 3) as usize)
                + &"x ".repeat(filler + (id * 13 % 29) as usize)
        };
        let texts: Vec<(i64, String)> = (first..first + 3000).map(|id| (id, text(id))).collect();
        rig.write(&texts.iter().map(|(id, text)| row(*id, "", text)).collect::<Vec<_>>());
        rig.flush();
    }
    for (text, top_k) in [("kettle", 5), ("kettle", 100), ("kettle lid", 5), ("lid x", 20)] {
        assert_eq!(rig.found(&FtsQueryInfo { top_k: Some(top_k), ..both(text) }).len(), top_k as usize);
    }
}

#[test]
fn all_words_may_be_in_different_columns_but_no_phrase_and_null_hides_no_row() {
    let rows = [
        row(1, "spare copper", "kettle lid"),
        (2, Some([Some("copper kettle"), None, None])),
        (3, Some([None; 3])),
        row(4, "copper", ""),
    ];
    let mut all = both("copper kettle");
    all.match_expr.as_mut().unwrap().set_mode(MatchMode::All);
    for rig in on_every_path(modern(1, &[TITLE, BODY]), &rows) {
        assert_eq!(rig.found(&all), [2, 1]);
        assert_eq!(rig.found(&asking(both(""), Match::phrase("copper kettle").with_slop(9))), [2]);
        assert_eq!(rig.found(&both("null")), [0; 0]);
    }
}

#[test]
fn spellings_long_tokens_and_punctuation_are_plain_text() {
    let (long, longer, hex) = ("z".repeat(70_000), "z".repeat(70_001), "0123456789abcdef0123456789abcdef01234567");
    let long_row = format!("{long} kettle");
    let texts = [
        "cr\u{e8}me",
        "cre\u{300}me",
        "ＵＳＢ",
        &long_row,
        hex,
        "size: large",
        "3\" nail",
        "bolts@depot",
        "(boxed",
        "c++",
        "ΟΔΟΣ",
        "新款usb水壶",
        "Lámpara de latón",
    ];
    let rows: Vec<_> = (1..).zip(texts).map(|(id, text)| row(id, "", text)).collect();
    let mut cases =
        vec![("CR\u{c8}ME", vec![1, 2]), ("usb", vec![3, 12]), ("kettle", vec![4]), (hex, vec![5]), ("οδος", vec![11])];
    cases.extend((6..).zip(&texts[5..10]).map(|(id, text)| (*text, vec![id])).chain([
        ("cre\u{300}me", vec![1, 2]),
        ("水壶", vec![12]),
        ("水杯", vec![]),
        ("lampara laton", vec![13]),
        ("???", vec![]),
        ("", vec![]),
        (&longer[..60_000], vec![]),
    ]));
    for rig in on_every_path(modern(1, &[TITLE, BODY]), &rows) {
        for (text, ids) in &cases {
            assert_eq!(rig.found(&both(text)), *ids, "{text:.20}");
        }
    }
}

#[test]
fn a_long_token_is_found_whole_and_a_long_column_has_its_exact_length() {
    let (token, other, long_column) = ("ж".repeat(400), "ж".repeat(399) + "e", "word ".repeat(70_000));
    for rig in on_every_path(
        modern(1, &[TITLE, BODY]),
        &[row(1, &token, ""), row(2, &other, ""), row(3, "word", &long_column)],
    ) {
        assert_eq!(rig.found(&both(&token)), [1]);
        assert_eq!(rig.found(&both("word")), [3]);
    }
}

#[test]
fn the_exact_word_ranks_before_its_misspellings() {
    let rows =
        [row(1, "kettel", ""), row(2, "kettle", ""), row(3, "cattle", ""), row(4, "battles", ""), row(5, "ox", "")];
    for rig in on_every_path(modern(1, &[TITLE, BODY]), &rows) {
        let found = |text, typos| rig.found(&asking(both(""), Match::any(text).with_typos(typos)));
        assert_eq!([found("kettle", 1), found("kettle", 2), found("ax", 2)], [vec![2, 1], vec![2, 1, 3], vec![]]);
    }
}

#[test]
fn a_prefix_is_never_cut_short() {
    let texts: Vec<String> = (0..1500).map(|number| format!("part{number}")).collect();
    for rig in on_every_path(
        modern(1, &[TITLE, BODY]),
        &(0..).zip(&texts).map(|(id, text)| row(id, text, "")).collect::<Vec<_>>(),
    ) {
        assert_eq!(rig.found(&FtsQueryInfo { top_k: Some(5000), ..asking(both(""), Match::prefix("pa")) }).len(), 1500);
    }
}

#[test]
fn each_parser_finds_the_same_rows_with_the_same_scores_on_every_path() {
    let texts = [
        "The cook's kettles were boiling",
        "to be or not to be",
        "数据库管理系统",
        "データベースを開く",
        "문서를 저장합니다",
        "ภาษาไทยง่าย",
        "teakettle",
    ];
    let rows: Vec<_> = (1..).zip(texts).map(|(id, text)| row(id, "", text)).collect();
    let cases: [(&str, Match, &[i64]); 19] = [
        ("ENGLISH_V1", Match::all("the boiled kettle of cooks"), &[1]),
        ("ENGLISH_V1", Match::any("not a kettle"), &[1]),
        ("ENGLISH_V1", Match::all("to be"), &[2]),
        ("ENGLISH_V1", Match::phrase("cook kettle"), &[1]),
        ("ENGLISH_V1", Match::phrase("be not"), &[]),
        ("ENGLISH_V1", Match::prefix("boiling"), &[1]),
        ("ENGLISH_V1", Match::prefix("the ket"), &[1]),
        ("STANDARD_V1", Match::any("据库 ベース 문서 ไทย"), &[3, 4, 5, 6]),
        ("STANDARD_V1", Match::any("库据"), &[]),
        ("MULTILINGUAL_V1", Match::any("系统 データベース 문서 ไทย"), &[3, 4, 5, 6]),
        ("MULTILINGUAL_V1", Match::all("系统管理"), &[3]),
        ("MULTILINGUAL_V1", Match::any("理系"), &[]),
        ("MULTILINGUAL_V1", Match::prefix("デ"), &[4]),
        ("NGRAM_V1", Match::any("kettle"), &[1, 7]),
        ("NGRAM_V1", Match::any("理系 ベース 저장"), &[3, 4, 5]),
        ("NGRAM_V1", Match::any("管"), &[3]),
        ("NGRAM_V1", Match::any("kettel"), &[]),
        ("NGRAM_V1(3)", Match::phrase("to be"), &[2]),
        ("NGRAM_V1(3)", Match::any("akett"), &[7]),
    ];
    for cases in cases.chunk_by(|a, b| a.0 == b.0) {
        let rigs =
            on_every_path(FullTextIndexDef { parser_type: cases[0].0.into(), ..modern(1, &[TITLE, BODY]) }, &rows);
        for (parser, words, ids) in cases {
            let answers: Vec<_> =
                rigs.iter().map(|rig| rig.search(&asking(both(""), words.clone())).unwrap()).collect();
            let mut found: Vec<_> = answers[0].0.iter().map(|(id, _)| *id).collect();
            found.sort_unstable();
            assert!(
                found == *ids && answers.iter().all(|answer| *answer == answers[0]),
                "{parser} {words:?}: {answers:?}"
            );
        }
    }
}

/// A text of five words, in which neighbours depend on the row.
fn of_few_words(seed: i64, length: i64) -> String {
    let word =
        |place: i64| ["of", "the", "and", "in", "kettle"][((seed * 31 + place * place * (seed % 7)) % 11 % 5) as usize];
    (0..length).map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn common_words_are_found_by_their_masks_and_pairs_as_by_their_postings() {
    // Whole blocks of postings, and one document more.
    for rows in [1024, 1025] {
        let mut rig = Rig::with(vec![modern(1, &[TITLE, BODY])]);
        let texts: Vec<_> = (0..rows).map(|id| (of_few_words(id + 1, id % 3), of_few_words(id, 1 + id % 40))).collect();
        rig.write(&(0..).zip(&texts).map(|(id, (title, body))| row(id, title, body)).collect::<Vec<_>>());
        rig.flush();
        rig.compact(FIRST_SHARD, 1);
        for deleted in [5000, 77] {
            rig.delete(deleted);
            let mut found = 0;
            for text in (0..60).map(|seed| of_few_words(seed, 2 + seed % 4)) {
                for words in
                    [Match::phrase(&text), Match::phrase(&text).with_slop(1), Match::any(&text), Match::all(&text)]
                {
                    found += rig.found(&asking(request(1, &[TITLE, BODY], ""), words.clone())).len();
                    found += rig.found(&asking(request(1, &[TITLE], ""), words)).len();
                }
            }
            assert!(found > 2000, "{found}");
        }
    }
}

#[test]
fn strong_documents_and_the_bounds_of_phrases_lose_no_hit() {
    let (mut rig, mut random) = (Rig::with(vec![modern(1, &[TITLE, BODY])]), StdRng::seed_from_u64(11));
    // From a word in most rows down to one in a few.
    let word = |random: &mut StdRng| format!("w{}", (random.random::<f64>().powi(4) * 9.0).exp() as u32 % 3000);
    let mut text = |words_max: usize| {
        (0..random.random_range(0..=words_max)).map(|_| word(&mut random)).collect::<Vec<_>>().join(" ")
    };
    // The second file has longer rows, so the first's bounds must be widened.
    for (ids, words_max) in [(0..4000, 12), (3900..4400, 60)] {
        let texts: Vec<_> = ids.map(|id| (id, text(2), text(words_max))).collect();
        rig.write(&texts.iter().map(|(id, title, body)| row(*id, title, body)).collect::<Vec<_>>());
        rig.flush();
        let rare = texts.iter().filter_map(|(.., body)| body.splitn(3, ' ').nth(2).filter(|end| end.len() > 8));
        let common = ["w1 w2", "w2 w1 w3", "w3 w4", "w1 w1", "w5 w2 w2", "w4 w1 w3 w2"];
        let mut found = 0;
        for words in common.into_iter().chain(rare.filter(|end| end.len() < 12).take(20)) {
            for words in [Match::any(words), Match::all(words), Match::phrase(words)] {
                let asked = |top_k| asking(FtsQueryInfo { top_k: Some(top_k), ..both("") }, words.clone());
                found += [1, 10, 60, 300].into_iter().map(|top_k| rig.found(&asked(top_k)).len()).sum::<usize>();
            }
        }
        assert!(found > 1500, "{found}");
    }
}

#[test]
fn words_that_seldom_share_a_row_lose_no_hit() {
    let (mut rig, mut random) = (Rig::with(vec![modern(1, &[TITLE, BODY])]), StdRng::seed_from_u64(12));
    // Word `n` is in one body of `SHARES[n]`, so most windows have several words, and few rows do.
    const SHARES: [u32; 8] = [3, 9, 12, 30, 40, 50, 80, 300];
    let mut text = |rarity: u32| {
        let words = SHARES.iter().enumerate().filter(|(_, share)| random.random_ratio(1, rarity * **share));
        let words: String = words.map(|(number, _)| format!("w{number} ")).collect();
        words.repeat(1 + usize::from(random.random_ratio(1, 9))) + &"x ".repeat(random.random_range(0..9))
    };
    let texts: Vec<_> = (0..12_000).map(|id| (id, text(6), text(1))).collect();
    rig.write(&texts.iter().map(|(id, title, body)| row(*id, title, body)).collect::<Vec<_>>());
    rig.flush();
    for is_split in [false, true] {
        if is_split {
            rig.split(5_003).unwrap();
        }
        for words in ["w3 w4", "w1 w2", "w5 w6 w7", "w0 w2 w4 w6", "w4 w4 w5 w1", "w0 w1 w2 w3 w4 w5 w6 w7"] {
            let one_required = Group::new().must(Match::any("w3")).should(Match::any(words));
            for expression in [Expression::from(Match::any(words)), Match::all(words).into(), one_required.into()] {
                for (columns, top_k) in [(&[TITLE, BODY][..], 5), (&[TITLE, BODY], 20), (&[BODY], 10)] {
                    let info = FtsQueryInfo { top_k: Some(top_k), ..request(1, columns, "") };
                    assert!(!rig.found(&asking(info, expression.clone())).is_empty() || words.len() > 5);
                }
            }
        }
    }
}

#[test]
fn short_values_of_a_column_of_prose_take_no_room_and_still_sort() {
    let index_bytes = |long_one_in: i64| {
        let mut rig = Rig::with(vec![modern(1, &[TITLE])]);
        let body = |id: i64| format!("{:x}", id * 7919 % 400).repeat(if id % long_one_in == 0 { 200 } else { 30 });
        let mut bodies: Vec<_> = (0..400).map(|id| (body(id), id)).collect();
        rig.write(&bodies.iter().map(|(body, id)| row(*id, "pot", body)).collect::<Vec<_>>());
        rig.flush();
        let selection = Selection { sort: vec![SortKey { col_id: BODY, descending: false }], ..Selection::default() };
        let info = FtsQueryInfo { top_k: Some(50), ..request(1, &[TITLE], "pot") };
        let (hits, _) = rig.select(0, &info, selection, rig.table.range()).unwrap();
        bodies.sort();
        assert!(hits.iter().map(|hit| hit.0).eq(bodies.iter().take(50).map(|body| body.1)));
        rig.verify();
        rig.nodes[0].shard(FIRST_SHARD).view().state().levels().files().map(|file| file.bytes).sum::<u64>()
    };
    assert!(2 * index_bytes(2) < index_bytes(20));
}

#[test]
fn merging_the_delta_beside_writes_and_flushes_changes_no_answer() {
    for unindexed_rows_max in [0, 16] {
        merge_beside_writes(Rig::new(1, 2, &Settings { unindexed_rows_max, ..Settings::default() }));
    }
}

fn merge_beside_writes(mut rig: Rig) {
    rig.define(vec![modern(1, &[TITLE, BODY])]);
    let (shard, (writing, ended)) = (rig.nodes[0].shard(FIRST_SHARD), std::sync::mpsc::channel::<()>());
    let merger = std::thread::spawn(move || {
        while ended.try_recv() != Err(std::sync::mpsc::TryRecvError::Disconnected) {
            shard.merge_delta(key_of(1)).unwrap();
            std::thread::yield_now();
        }
    });
    for turn in 0..400 {
        match turn % 7 {
            3 => rig.delete(turn * 5 % 60),
            _ => rig.put(turn * 13 % 60, "pot", &of_few_words(turn, 1 + turn % 9)),
        }
        if turn % 150 == 149 {
            rig.flush();
        }
        assert!(!rig.found(&request(1, &[TITLE, BODY], "pot kettle")).is_empty());
    }
    drop(writing);
    merger.join().unwrap();
}
