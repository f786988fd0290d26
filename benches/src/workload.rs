//! The corpus, the queries, and the oracle's answer to each.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use concord::api::MatchMode;
use concord_fts::Parser;
use concord_oracle::{Oracle, Question};
use serde::Deserialize;
use tempfile::TempDir;

use crate::features::{Corpus, Trial};

pub const HITS: usize = 10;
/// Features are timed on about this many of the queries, and writes on this many titles.
const SAMPLES: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    OneWord,
    AnyWord,
    AllWords,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Self::OneWord, Self::AnyWord, Self::AllWords];

    pub fn mode(self) -> MatchMode {
        if self == Self::AllWords { MatchMode::All } else { MatchMode::Any }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["one word", "any word", "all words"][*self as usize])
    }
}

#[derive(Deserialize)]
pub struct Document {
    pub id: i64,
    pub title: Option<String>,
    pub body: Option<String>,
}

pub struct Query {
    pub kind: Kind,
    /// Tokens, with spaces between them.
    pub text: String,
    pub hits: Vec<(i64, f64)>,
    pub count: u64,
}

impl Query {
    pub fn check(&self, hits: &[(i64, f64)]) -> Result<()> {
        ensure!(hits == self.hits, "wrong answer to {} of \"{}\": {hits:?}, not {:?}", self.kind, self.text, self.hits);
        Ok(())
    }

    /// Peers cut words and score a little differently, so only the number of their hits is checked.
    pub fn check_peer(&self, peer: &str, hits: usize) -> Result<()> {
        ensure!(
            hits == HITS || self.count < 2 * HITS as u64,
            "{peer} found {hits} of {} rows for \"{}\"",
            self.count,
            self.text
        );
        Ok(())
    }
}

/// The rows that have one title.
pub struct Article {
    pub title: String,
    pub ids: Vec<i64>,
}

pub struct Workload {
    /// Uncompressed.
    pub corpus: PathBuf,
    pub rows: u64,
    /// Ascending.
    pub ids: Vec<i64>,
    pub queries: Vec<Query>,
    pub articles: Vec<Article>,
    trials: Vec<Trial>,
    _folder: TempDir,
}

pub fn documents(corpus: &Path) -> Result<impl Iterator<Item = Result<(String, Document)>> + use<>> {
    let lines = BufReader::new(File::open(corpus).with_context(|| corpus.display().to_string())?).lines();
    Ok(lines.map(|line| {
        let line = line?;
        serde_json::from_str(&line)
            .map(|document| (line, document))
            .context("a row of the corpus needs id, title and body")
    }))
}

/// The oracle's own parser knows too few scripts for real text.
fn words(text: &str) -> Vec<Vec<String>> {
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

/// Each query's words as "any word" and as "all words", and each of its words alone.
fn read_queries(path: &Path) -> Result<BTreeSet<(Kind, String)>> {
    let mut queries = BTreeSet::new();
    for line in std::fs::read_to_string(path).with_context(|| path.display().to_string())?.lines() {
        let json: serde_json::Value = serde_json::from_str(line)?;
        let words = words(json["query"].as_str().context("a line of the query file has no \"query\"")?).concat();
        queries.extend(words.iter().map(|word| (Kind::OneWord, word.clone())));
        if words.len() > 1 {
            queries.extend([Kind::AnyWord, Kind::AllWords].map(|kind| (kind, words.join(" "))));
        }
    }
    ensure!(queries.iter().any(|(kind, _)| *kind == Kind::AllWords), "the query file needs a query of several words");
    Ok(queries)
}

/// In no particular order.
fn on_all_cores<I: Sync, O: Send>(inputs: &[I], work: impl Fn(&I) -> O + Sync) -> Vec<O> {
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let shares = (0..cores).map(|core| inputs.iter().skip(core).step_by(cores));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| share.map(&work).collect::<Vec<_>>())).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("the oracle panicked")).collect()
    })
}

impl Workload {
    /// Without the oracle, queries have no hits or counts.
    pub fn read(corpus: &Path, queries: &Path, with_oracle: bool, with_features: bool) -> Result<Self> {
        let (folder, mut corpus, texts) = (TempDir::new()?, corpus.to_owned(), read_queries(queries)?);
        if corpus.extension().is_some_and(|extension| extension == "xz") {
            let mut compressed = liblzma::read::XzDecoder::new_multi_decoder(
                File::open(&corpus).with_context(|| corpus.display().to_string())?,
            );
            corpus = folder.path().join("corpus.jsonl");
            io::copy(&mut compressed, &mut File::create(&corpus)?)?;
        }

        eprintln!("{}", if with_oracle { "asking the oracle" } else { "reading the corpus" });
        let (mut oracle, mut ids, mut titles) = (Oracle::cutting_with(words), BTreeSet::new(), HashMap::new());
        for document in documents(&corpus)? {
            let (_, document) = document?;
            if with_oracle {
                oracle.put(document.id, &[document.title.as_deref(), document.body.as_deref()]);
            }
            ensure!(ids.insert(document.id), "the corpus has id {} twice", document.id);
            titles.extend(document.title.map(|title| (document.id, title)));
        }
        let answer = |(kind, text): &(Kind, String)| {
            let mut hits = oracle.search(&Question::words(text, *kind == Kind::AllWords, &[0, 1]));
            let count = hits.len() as u64;
            hits.truncate(HITS);
            hits.shrink_to_fit();
            Query { kind: *kind, text: text.clone(), hits, count }
        };
        let texts: Vec<_> = texts.into_iter().collect();
        let (queries, ids) = (on_all_cores(&texts, answer), ids.into_iter().collect::<Vec<_>>());

        let several: Vec<_> = texts.iter().filter(|(kind, _)| with_features && *kind == Kind::AnyWord).collect();
        let sampled: Vec<_> = several.iter().step_by(several.len().div_ceil(SAMPLES).max(1)).collect();
        let known = Corpus { oracle: &oracle, titles: &titles, ids: &ids };
        let trials = on_all_cores(&sampled, |(_, text)| known.trials(text)).into_iter().flatten().collect();
        let chosen: BTreeSet<_> =
            ids.iter().step_by(ids.len().div_ceil(SAMPLES).max(1)).filter_map(|id| titles.get(id)).collect();
        let article = |title: &String| Article {
            title: title.clone(),
            ids: ids.iter().copied().filter(|id| titles.get(id) == Some(title)).collect(),
        };
        let articles = chosen.into_iter().map(article).collect();
        Ok(Self { corpus, rows: ids.len() as u64, ids, queries, articles, trials, _folder: folder })
    }

    /// The trials of each feature.
    pub fn features(&self) -> Vec<Vec<&Trial>> {
        let mut features: Vec<Vec<&Trial>> = Vec::new();
        for trial in &self.trials {
            match features.iter_mut().find(|trials| trials[0].feature == trial.feature) {
                Some(trials) => trials.push(trial),
                None => features.push(vec![trial]),
            }
        }
        features
    }

    /// The query that finds the most rows or, without the oracle, the longest that takes any word.
    pub fn common_query(&self) -> Result<&Query> {
        let reach = |query: &&Query| (query.count, query.kind == Kind::AnyWord, query.text.len());
        self.queries.iter().max_by_key(reach).context("there are no queries")
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<&Query> {
        self.queries.iter().filter(|query| query.kind == kind).collect()
    }
}

/// Of the rounds' mean times, the middle one.
pub fn median(mut rounds: Vec<Duration>) -> Duration {
    rounds.sort_unstable();
    rounds.get(rounds.len() / 2).copied().unwrap_or_default()
}
