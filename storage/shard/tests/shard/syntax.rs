//! Fuzzing the two parsers of users' syntax, with seeded mutations of good input. Nothing may panic,
//! an error must point into the text, and what parses must mean the same on every path.
//!
//! `FUZZ_CASES=1000000` runs longer.

use concord_codec::filter::{self, FilterError};
use concord_fts::QueryError;
use concord_proto::internal::Selection;
use concord_proto::v1::{EveryRow, Match, MatchMode};
use concord_shard::ReadError;
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::asking::asking;
use crate::rig::*;
use crate::scoring::{on_every_path, row};

/// Calls `check`, which says whether the text parsed, and requires that many do and many do not.
fn fuzz(seeds: &[&str], pieces: &str, check: impl Fn(&str) -> bool) {
    let cases: usize = std::env::var("FUZZ_CASES").map_or(10_000, |cases| cases.parse().unwrap());
    let (mut random, pieces, mut parsed) = (StdRng::seed_from_u64(1), pieces.split('|').collect::<Vec<_>>(), 0);
    let mut corpus: Vec<String> = seeds.iter().map(|seed| seed.to_string()).collect();
    for _ in 0..cases {
        let mut text: Vec<char> = corpus.choose(&mut random).unwrap().chars().collect();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..=text.len());
            let end = text.len().min(start + random.random_range(0..4usize).pow(2));
            let new = match random.random_range(0..10) {
                0 => random.random::<char>().to_string(),
                1 => pieces.choose(&mut random).unwrap().repeat(random.random_range(0..40)),
                2 => corpus.choose(&mut random).unwrap().clone(),
                3 => String::new(),
                _ => pieces.choose(&mut random).unwrap().to_string(),
            };
            text.splice(start..end, new.chars());
        }
        let text: String = text.into_iter().collect();
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&text))).expect(&text) {
            parsed += 1;
            corpus.extend((text.len() < 120).then_some(text));
        }
    }
    assert!(parsed > cases / 50 && parsed < cases - cases / 50, "{parsed} of {cases} parsed");
}

fn rigs() -> Vec<Rig> {
    let rows = [row(1, "copper kettle", "a lid"), row(2, "kettle", "copper a kettle 水壶"), row(3, "", "cop e-mail")];
    on_every_path(modern(1, &[TITLE, BODY]), &rows)
}

#[test]
fn the_boolean_parser_survives_fuzzing() {
    let (rigs, seeds) =
        (rigs(), [r#"+copper -lid "a kettle" cop* (水壶 +e-mail)"#, r#"-(+(a "copper kettle" @2) lid)"#, "kettle"]);
    fuzz(&seeds, "+|-|(|)|\"|“|*|@|@1|@99999999999|~|<|>| |\t|\0|\u{301}|kettle|copper|a|水|™|ﷺ", |text| {
        let info = asking(request(1, &[TITLE, BODY], ""), Match::new(MatchMode::Boolean, text));
        match rigs[1].search(&info) {
            Ok(answer) => assert_eq!(rigs[4].search(&info).unwrap(), answer),
            Err(ReadError::Query(QueryError::TooLarge { .. })) => {}
            Err(ReadError::Query(QueryError::Syntax(error))) => {
                assert!(text.chars().nth(error.character - 1).is_some_and(|c| "+-()\"“”*@~<>".contains(c)), "{error}");
                return false;
            }
            Err(other) => panic!("{other}"),
        }
        true
    });
}

#[test]
fn the_filter_parser_survives_fuzzing() {
    let seeds = [
        "id>=2 and (title in ('kettle', \"it's\") or not `body` is null)",
        "price between -1.5 and 2e3 or new != true",
        "id<3",
    ];
    let (rigs, info) = (rigs(), asking(request(1, &[TITLE, BODY], ""), EveryRow {}));
    fuzz(
        &seeds,
        "(|)|'|\"|`|,| |=|<|>|!|not | and id=1| or title>c| is null| in (1)|1|-|.|é|\0|seen<2024-05-17 or ",
        |text| {
            match filter::bind(&rigs[0].table, &concord_proto::v1::Filter::text(text)) {
                Ok(predicate) => {
                    let selection = Selection { filter: Some(predicate), ..Default::default() };
                    let hits = |rig: &Rig| rig.select(0, &info, selection.clone(), rig.table.range()).unwrap().0;
                    assert_eq!(hits(&rigs[1]), hits(&rigs[4]));
                    return true;
                }
                Err(FilterError::Syntax(error)) => assert!(error.character <= text.chars().count() + 1, "{error}"),
                Err(_) => {}
            }
            false
        },
    );
}
