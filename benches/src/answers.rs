//! The oracle's answers, and checking what a system found against them.
//!
//! A score does not depend on a row's id. So an answer names rows by their places in the corpus, and
//! serves every table that has those texts, under whichever ids.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use concord::api::MatchMode;
use concord_fts::Parser;
use concord_oracle::{Oracle, Question, Wish};

use crate::queries::{HITS_MAX, Kind, Query};

const STRAY_ROWS_MAX: u64 = 10;

#[derive(Default)]
pub struct Truth {
    /// Places and scores, best first, as far as any query can need them.
    ranked: Vec<(u32, f64)>,
    pub count: u64,
}

#[derive(Debug, PartialEq)]
pub enum Found {
    /// By Concord: ids and scores, and a count if it was asked for.
    Exactly(Vec<(i64, f64)>, Option<u64>),
    /// By a peer: the number of its hits, or its count.
    Roughly(u64),
}

impl Found {
    pub fn hits(&self) -> u64 {
        match self {
            Self::Exactly(hits, _) => hits.len() as u64,
            Self::Roughly(hits) => *hits,
        }
    }
}

/// One run of a query.
pub struct Run {
    pub time: Duration,
    pub found: Found,
}

/// The oracle's own parser knows too few scripts for real text.
pub fn words(text: &str) -> Vec<Vec<String>> {
    let mut words: Vec<Vec<String>> = Vec::new();
    Parser::Standard.analyze(text, |token| {
        let text = String::from_utf8_lossy(token.text).into_owned();
        match words.last_mut().filter(|_| token.joined) {
            Some(word) => word.push(text),
            None => words.push(vec![text]),
        }
    });
    words
}

/// In no particular order.
pub fn on_all_cores<I: Sync, O: Send>(inputs: &[I], work: impl Fn(&I) -> O + Sync) -> Vec<O> {
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let shares = (0..cores).map(|core| inputs.iter().skip(core).step_by(cores));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| share.map(&work).collect::<Vec<_>>())).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("the oracle panicked")).collect()
    })
}

/// The first `limit` of `ranked`, and all that tie with the last of those.
fn best<K>(ranked: impl Iterator<Item = (K, f64)>, limit: usize) -> Vec<(K, f64)> {
    let mut best: Vec<(K, f64)> = Vec::new();
    for hit in ranked {
        if best.len() >= limit && best.last().is_none_or(|last| last.1 != hit.1) {
            break;
        }
        best.push(hit);
    }
    best
}

fn question(mode: MatchMode, text: &str) -> Question {
    match mode {
        MatchMode::Phrase => Question::new(Wish::Phrase { text: text.to_owned(), slop: 0, typos: 0 }, &[0, 1]),
        MatchMode::Prefix => Question::new(Wish::Prefix { text: text.to_owned(), typos: 0 }, &[0, 1]),
        _ => Question::words(text, mode == MatchMode::All, &[0, 1]),
    }
}

/// Gives each query its truth. The oracle has the row at each place under its id in `ids`.
pub fn ask(oracle: &Oracle<i64>, ids: &[i64], queries: Vec<&mut Query>) {
    let places: HashMap<i64, u32> = ids.iter().copied().zip(0..).collect();
    let mut limits = HashMap::<(MatchMode, String), usize>::new();
    for query in &queries {
        let limit = limits.entry((query.kind.mode(), query.text.clone())).or_insert(HITS_MAX);
        if query.filter.is_some() {
            *limit = usize::MAX;
        }
    }
    let limits: Vec<_> = limits.into_iter().collect();
    let truths = on_all_cores(&limits, |(asked, limit)| {
        let hits = oracle.search(&question(asked.0, &asked.1));
        let ranked = best(hits.iter().map(|(id, score)| (places[id], *score)), *limit);
        (asked.clone(), Truth { ranked, count: hits.len() as u64 })
    });
    let truths: HashMap<_, _> = truths.into_iter().map(|(asked, truth)| (asked, Rc::new(truth))).collect();
    for query in queries {
        query.truth = truths[&(query.kind.mode(), query.text.clone())].clone();
    }
}

fn expected_hits(query: &Query, ids: &[i64]) -> Vec<(i64, f64)> {
    let ranked = query.truth.ranked.iter().map(|&(place, score)| (ids[place as usize], score));
    let passing = ranked.filter(|(id, _)| query.filter.is_none_or(|(first, last)| (first..=last).contains(id)));
    let mut hits = best(passing, query.kind.limit());
    hits.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    hits.truncate(query.kind.limit());
    hits
}

/// Of a peer's runs of one kind.
#[derive(Default)]
struct Totals {
    runs: u64,
    found: u64,
    expected: u64,
}

/// Checks runs against a table whose row at each place has its id in `ids`. Peers cut words and score a
/// little differently, so they only have to find about as many rows, over the runs of each kind.
pub fn check<'r>(ids: &[i64], runs: impl Iterator<Item = (&'r Query, &'r Run)>) -> Result<()> {
    let mut totals = HashMap::<Kind, Totals>::new();
    for (query, run) in runs {
        let (Query { kind, text, truth, .. }, right) = (query, expected_hits(query, ids));
        match &run.found {
            Found::Exactly(hits, count) => {
                ensure!(*hits == right, "wrong answer to {kind} of \"{text}\": {hits:?}, not {right:?}");
                ensure!(count.is_none_or(|count| count == truth.count), "wrong count for {kind} of \"{text}\"");
            }
            Found::Roughly(rows) => {
                let total = totals.entry(*kind).or_default();
                total.runs += 1;
                total.found += rows;
                total.expected += if *kind == Kind::Count { truth.count } else { right.len() as u64 };
            }
        }
    }
    for (kind, Totals { runs, found, expected }) in totals {
        // Among many queries with few hits, a few stray ones can be more than a tenth.
        let is_close = found.abs_diff(expected) <= expected / 10 + (runs / 10).min(STRAY_ROWS_MAX);
        ensure!(is_close, "for {kind}, a peer found {found} rows, and the oracle {expected}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_holds_for_other_ids() {
        let text = |place: usize| if place.is_multiple_of(50) { "kettle" } else { "copper kettle" };
        let oracle = |ids: &[i64]| {
            let mut oracle = Oracle::cutting_with(words);
            ids.iter().enumerate().for_each(|(place, &id)| oracle.put(id, &[None, Some(text(place))]));
            oracle
        };
        let (given, reversed): (Vec<i64>, Vec<i64>) = ((1..=300).collect(), (1..=300).rev().collect());
        let mut query = Query::one_word("kettle".to_owned());
        ask(&oracle(&given), &given, vec![&mut query]);

        let hits = oracle(&reversed).search(&question(MatchMode::Any, "kettle"))[..10].to_vec();
        let run = Run { time: Duration::ZERO, found: Found::Exactly(hits, Some(300)) };
        assert!(check(&reversed, [(&query, &run)].into_iter()).is_ok());
        assert!(check(&given, [(&query, &run)].into_iter()).is_err());
    }

    #[test]
    fn a_peer_must_find_the_rows_of_each_kind() {
        let (ids, truth) = ([1, 2], Rc::new(Truth { ranked: vec![(0, 2.0), (1, 1.0)], count: 2 }));
        let query = |kind| Query { kind, truth: truth.clone(), ..Query::one_word(String::new()) };
        let run = |rows| Run { time: Duration::ZERO, found: Found::Roughly(rows) };
        let (word, phrase, both, none) = (query(Kind::OneWord), query(Kind::Phrase), run(2), run(0));
        let words = || std::iter::repeat_n((&word, &both), 100);
        assert!(check(&ids, words().chain([(&phrase, &both)])).is_ok());
        assert!(check(&ids, words().chain([(&phrase, &none)])).is_err());
    }
}
