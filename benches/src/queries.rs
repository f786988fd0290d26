//! The queries: published ones, and ones drawn from the rows.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use concord::api::MatchMode;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::answers::{Truth, words};
use crate::documents::Document;

pub const HITS: usize = 10;
pub const HITS_MAX: usize = 100;

/// How many texts are drawn: ordinary ones, long ones, and ones of very common words.
const TIMED_TEXTS: [usize; 3] = [60, 12, 12];
const WARM_UP_TEXTS: [usize; 3] = [240, 6, 6];
/// An ordinary text has none of this many commonest words.
const COMMON_WORDS: usize = 100;
const VERY_COMMON_WORDS: usize = 20;
const ROWS_SAMPLED: usize = 2000;
const DRAWS_MAX: usize = 100_000;
const PREFIX_LETTERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    OneWord,
    AnyWord,
    AllWords,
    Phrase,
    /// This and the next two take any word.
    Top100,
    Count,
    Filtered,
    Prefix,
}

impl Kind {
    pub const TOP_TEN: [Kind; 4] = [Self::OneWord, Self::AnyWord, Self::AllWords, Self::Phrase];
    pub const OTHERS: [Kind; 4] = [Self::Top100, Self::Count, Self::Filtered, Self::Prefix];

    pub fn is_top_ten(self) -> bool {
        Self::TOP_TEN.contains(&self)
    }

    pub fn mode(self) -> MatchMode {
        match self {
            Self::AllWords => MatchMode::All,
            Self::Phrase => MatchMode::Phrase,
            Self::Prefix => MatchMode::Prefix,
            _ => MatchMode::Any,
        }
    }

    pub fn limit(self) -> usize {
        match self {
            Self::Top100 => HITS_MAX,
            Self::Count => 0,
            _ => HITS,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["one word", "any word", "all words", "phrase", "top 100", "exact count", "filtered", "prefix"];
        f.write_str(names[*self as usize])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Published,
    /// This and the next two are drawn.
    Ordinary,
    Long,
    Common,
}

impl Origin {
    pub const ALL: [Origin; 4] = [Self::Published, Self::Ordinary, Self::Long, Self::Common];

    /// The table has a row for each group.
    pub fn group(self) -> &'static str {
        if self == Self::Published { "published" } else { "drawn" }
    }
}

pub const GROUPS: [&str; 2] = ["published", "drawn"];

pub struct Query {
    pub kind: Kind,
    pub origin: Origin,
    /// Tokens, with spaces between them.
    pub text: String,
    /// The first and the last id that its filter passes.
    pub filter: Option<(i64, i64)>,
    /// Empty until the oracle has been asked.
    pub truth: Rc<Truth>,
}

impl Query {
    pub fn one_word(word: String) -> Self {
        Self { kind: Kind::OneWord, origin: Origin::Ordinary, text: word, filter: None, truth: Rc::default() }
    }
}

pub fn of_kind(queries: &[Query], kind: Kind) -> Vec<&Query> {
    queries.iter().filter(|query| query.kind == kind).collect()
}

pub fn top_ten(queries: &[Query]) -> Vec<&Query> {
    queries.iter().filter(|query| query.kind.is_top_ten()).collect()
}

/// Both lists are in random order, and no query is in both.
pub struct Queries {
    pub timed: Vec<Query>,
    pub warm_ups: Vec<Query>,
    /// The commonest word.
    pub probe: Query,
}

type Text = (Origin, Vec<String>);

impl Queries {
    /// `rows` are in the order of their ids, and there is at least one.
    pub fn new(published: &Path, rows: &[Document], random: &mut StdRng) -> Result<Self> {
        let mut drawing = Drawing::new(rows, random);
        let (mut texts, warm_ups) = (read_published(published)?, drawing.texts(WARM_UP_TEXTS)?);
        texts.extend(drawing.texts(TIMED_TEXTS)?);
        let probe = Query::one_word(drawing.commonest.first().context("the rows have no words")?.clone());

        let (tenth, mut seen) = ((rows[rows.len() / 2].id, rows[rows.len() * 6 / 10].id), HashSet::new());
        let [timed, warm_ups] = [texts, warm_ups].map(|texts| {
            let mut queries: Vec<_> = texts.iter().enumerate().flat_map(|(at, text)| expand(at, text, tenth)).collect();
            queries.retain(|query| seen.insert((query.kind, query.text.clone())));
            queries.shuffle(random);
            queries
        });
        Ok(Self { timed, warm_ups, probe })
    }
}

/// The kinds of query that a text is asked as. The oracle is slow at filters and prefixes, so only some have those.
fn expand(number: usize, (origin, words): &Text, tenth: (i64, i64)) -> Vec<Query> {
    let query = |kind: Kind, text: String| {
        let filter = (kind == Kind::Filtered).then_some(tenth);
        Query { kind, origin: *origin, filter, ..Query::one_word(text) }
    };
    let mut queries: Vec<_> = words.iter().map(|word| query(Kind::OneWord, word.clone())).collect();
    let Some((last, start)) = words.split_last().filter(|(_, start)| !start.is_empty()) else { return queries };
    let kinds = [Kind::AnyWord, Kind::AllWords, Kind::Phrase, Kind::Top100, Kind::Count];
    let kinds = kinds.into_iter().chain(number.is_multiple_of(2).then_some(Kind::Filtered));
    queries.extend(kinds.map(|kind| query(kind, words.join(" "))));
    if number.is_multiple_of(4) && last.len() >= PREFIX_LETTERS {
        let prefix: String = last.chars().take(PREFIX_LETTERS).collect();
        queries.extend([format!("{} {prefix}", start.join(" ")), prefix].map(|text| query(Kind::Prefix, text)));
    }
    queries
}

/// Only the words of each query count, and not its syntax.
fn read_published(path: &Path) -> Result<Vec<Text>> {
    let mut texts = Vec::new();
    for line in std::fs::read_to_string(path).with_context(|| path.display().to_string())?.lines() {
        let json: serde_json::Value = serde_json::from_str(line)?;
        let query = json["query"].as_str().context("a line of the query file has no \"query\"")?;
        let text = (Origin::Published, words(query).concat());
        if !texts.contains(&text) {
            texts.push(text);
        }
    }
    ensure!(texts.iter().any(|(_, words)| words.len() > 1), "the query file needs a query of several words");
    Ok(texts)
}

/// Draws runs of neighbouring words from the bodies of random rows.
struct Drawing<'d> {
    rows: &'d [Document],
    random: &'d mut StdRng,
    commonest: Vec<String>,
}

/// `None` stands for a word that analyzers might cut differently.
fn plain_words(row: &Document) -> Vec<Option<String>> {
    let plain = |word: &str| {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
        (!word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphabetic())).then(|| word.to_ascii_lowercase())
    };
    row.body.as_deref().unwrap_or_default().split_whitespace().map(plain).collect()
}

impl<'d> Drawing<'d> {
    fn new(rows: &'d [Document], random: &'d mut StdRng) -> Self {
        let mut counts = HashMap::<String, usize>::new();
        for word in rows.choose_multiple(random, ROWS_SAMPLED).flat_map(plain_words).flatten() {
            *counts.entry(word).or_default() += 1;
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        Self { rows, random, commonest: counts.into_iter().take(COMMON_WORDS).map(|(word, _)| word).collect() }
    }

    fn texts(&mut self, [ordinary, long, common]: [usize; 3]) -> Result<Vec<Text>> {
        let wanted = [(Origin::Ordinary, ordinary), (Origin::Long, long), (Origin::Common, common)];
        let origins = wanted.into_iter().flat_map(|(origin, count)| std::iter::repeat_n(origin, count));
        origins.map(|origin| self.text(origin)).collect()
    }

    fn text(&mut self, origin: Origin) -> Result<Text> {
        let lengths: RangeInclusive<usize> = match origin {
            Origin::Long => 8..=16,
            Origin::Common => 2..=3,
            _ => 2..=4,
        };
        let length = self.random.random_range(lengths);
        let words = (0..DRAWS_MAX).find_map(|_| self.try_words(origin, length));
        Ok((origin, words.context("too little plain English text to draw queries from")?))
    }

    fn try_words(&mut self, origin: Origin, length: usize) -> Option<Vec<String>> {
        let all = plain_words(self.rows.choose(self.random)?);
        let start = self.random.random_range(0..=all.len().checked_sub(length)?);
        let words: Vec<String> = all[start..start + length].iter().cloned().collect::<Option<_>>()?;
        let fits = |word: &String| {
            let rank = self.commonest.iter().position(|common| common == word);
            match origin {
                Origin::Ordinary => rank.is_none(),
                Origin::Common => rank.is_some_and(|rank| rank < VERY_COMMON_WORDS),
                _ => true,
            }
        };
        words.iter().all(fits).then_some(words)
    }
}
